#!/usr/bin/env bash
# vim and tar, which go by modification times. Run it at the top of a tree.
set -Eeu
trap 'echo "mtimes.sh failed at line $LINENO, called from ${BASH_LINENO[*]}"' ERR
work=$(mktemp -d)

is() { [[ $1 == "$2" ]] || { echo "expected '$2', and got '$1'"; false; }; }
has() { [[ $(<"$1") == *"$2"* ]] || { echo "expected '$2' in '$(<"$1")'"; false; }; }
mtimes() { stat -c '%n %y %z' "$@"; }

q=queues/edited t=transactions/edited
mkdir $q $t
echo 1 >$t/tables/edited/row
touch $t/commit/edited
mkdir $t
echo claimed >$q/enqueue/held
touch $q/commit/held $q/dequeue/held
echo 'Dear Ann' >$q/tags/to=bob/enqueue/letter
echo priority=1 >$q/meta/letter
edited=("$q/meta/letter" "$q/enqueue/letter" "$q/config" "$t/tables/edited/row")
others=(. queues "$q" "$q/status" "$q/wait" "$q/dequeue/held" tables/edited/row)
before=$(mtimes "${others[@]}")
touch "$work/before"

# vim forgives a second's difference, so more than that passes between reading and saving.
# Left to itself, it would make no backup of a file under /tmp.
cat >"$work/commands" <<'END'
set hidden backupskip= backupdir=.,/tmp
argdo echo
sleep 2100m
argdo %s/Ann/Bob/e | %s/^priority=1/priority=7/e | %s/^max_length=.*/max_length=9/e | %s/^1$/2/e
wall
qall!
END
vim -u NONE -i NONE -N -es -S "$work/commands" "${edited[@]}" </dev/null
is "$(<$q/enqueue/letter) $(<$t/tables/edited/row)" "Dear Bob 2"
has $q/config max_length=9

# What has changed is newer, and the rest is as it was.
for file in "${edited[@]}" $q/enqueue; do
    (($(stat -c %Y "$file") > $(stat -c %Y "$work/before"))) || { echo "$file is old"; false; }
done
is "$(mtimes "${others[@]}")" "$before"

tar -cf "$work/tree.tar" .
is "$(tar -xOf "$work/tree.tar" ./$q/dequeue/held ./tables/edited/row)" $'claimed\n1'

# The letter has kept its options, though vim moved it aside as a backup.
touch $q/commit/letter $q/dequeue/letter
has $q/meta/letter $'priority=7\ntag.name=letter\ntag.to=bob'
echo "mtimes.sh passed"
