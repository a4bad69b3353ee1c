#!/usr/bin/env bash
# Runs in the virtual machine: mounts a new store in each way, and runs the scripts there.
set -eu
scripts=${scripts:?}
echo secret >token

for client in "9p2000.L unix:lq.sock /host-bin" "9p2000 tcp://127.0.0.1:0 /host-bin" \
    "9p2000.L tcp://127.0.0.1:0 /busybox" "9p2000 unix:lq.sock /busybox"; do
    read -r dialect address tools <<<"$client"
    : >log
    lq --store "$(mktemp -d)" --no-sync serve --listen "$address" --token-file token 2>log &
    until mount=$(grep -o 'mount -t .*' log); do sleep 0.1; done
    eval "${mount/9p2000.L/$dialect}"
    echo "== $dialect $tools"
    # Only its owner can set a file's mode, and 9P2000 has no way to name the user as that.
    owner=root
    [[ $dialect == 9p2000 ]] || owner=user
    shell="cd /mnt && PATH=$tools:$PATH /bin/bash -e"
    su "$owner" -c "$shell $scripts/rules" || cat log
    su user -c "$shell $scripts/manual" || cat log
    su "$owner" -c "$shell $scripts/mtimes" || cat log
    umount /mnt
    kill $!
    wait $!
done

echo "== FUSE without root"
chmod 666 /dev/fuse
chmod u+s /host-bin/fusermount3
ln -s /proc/mounts /etc/mtab
su user -c "set -e; mkdir tree; lq --store store --no-sync mount tree 2>fuse.log &
    until [ -d tree/queues ]; do kill -0 \$!; sleep 0.1; done
    cd tree; bash $scripts/rules; bash -e $scripts/manual; bash $scripts/mtimes
    kill \$!; wait \$!" || cat fuse.log
rmdir tree
