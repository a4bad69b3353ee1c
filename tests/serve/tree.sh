#!/usr/bin/env bash
# The tree's rules, as a shell meets them. Run it at the top of an empty store's tree.
set -Eeu
trap 'echo "tree.sh failed at line $LINENO, called from ${BASH_LINENO[*]}"' ERR
work=$(mktemp -d)

is() { [[ $1 == "$2" ]] || { echo "expected '$2', and got '$1'"; false; }; }
has() { [[ $(<"$1") == *"$2"* ]] || { echo "expected '$2' in '$(<"$1")'"; false; }; }
fails() { if "${@:2}" 2>"$work/error"; then echo "succeeded: ${*:2}"; false; else has "$work/error" "$1"; fi; }
# Linux's 9P2000 client knows no words for ESTALE.
is_stale() { fails "" "$@"; [[ $(<"$work/error") == *"error 526"* ]] || has "$work/error" Stale; }
put() { echo "$2" >>"$1"; }
names() (shopt -s nullglob; cd "$1"; echo ./*)

is "$(ls)" $'queues\nrpc\nruns\ntables\ntransactions'
mkdir queues/q
q=queues/q

# Nothing shows before the commit, and every touch acts or fails.
echo one >$q/enqueue/a
fails "No data" touch $q/dequeue/m
touch $q/commit/a
fails "No such file" touch $q/commit/a
fails "No such file" touch $q/rollback/a
is "$(names $q/commit) $(names $q/enqueue)" " "
fails "not empty" rmdir $q
touch $q/dequeue/m
fails "" touch $q/dequeue/m
fails "" put $q/dequeue/m changed
is "$(stat -c %s $q/dequeue/m) $(cat $q/dequeue/m)" "4 one"
has $q/meta/m $'attempt=1\npriority=0\ntag.name=a'
has $q/status $'ready=0\nclaimed=1'
touch $q/extend/m
rm $q/dequeue/m

# One commit both consumes and enqueues, and leaves the open files stale.
touch $q/dequeue/m
has $q/meta/m attempt=2
exec 3<$q/dequeue/m
echo two >$q/enqueue/m
touch $q/commit/m
is_stale cat <&3
exec 3<&-
touch $q/dequeue/m
is "$(<$q/dequeue/m)" two
touch $q/commit/m

# A new message is an ordinary file.
echo 'a long first draft' >"$work/draft"
cp -p "$work/draft" $q/enqueue/copy
mv "$work/draft" $q/enqueue/moved
rm $q/enqueue/copy
echo 'Dear Ann' >$q/enqueue/moved
echo 'Bye' >>$q/enqueue/moved
printf '\xef\xbb\xbfPriority = 3\r\n\r\ntag.to=a%%0Ab é\r\n' >$q/meta/moved
fails "Invalid" put $q/meta/moved colour=red
sed -i s/Ann/Bob/ $q/enqueue/moved
mv $q/enqueue/moved "$q/enqueue/new name"
is "$(names $q/enqueue)" "./new name"
touch "$q/commit/new name" $q/dequeue/m
is "$(<$q/dequeue/m)" $'Dear Bob\nBye'
has $q/meta/m $'priority=3\ntag.name=new name\ntag.to=a%0Ab é'
touch $q/commit/m

# Bodies are bytes, of any length.
dd if=/dev/urandom of="$work/noise" bs=300001 count=1 2>/dev/null
cp "$work/noise" $q/enqueue/big
touch $q/enqueue/empty $q/commit/big $q/commit/empty $q/dequeue/big $q/dequeue/empty
cmp "$work/noise" $q/dequeue/big
is "$(stat -c %s $q/dequeue/empty)" 0
touch $q/commit/big $q/commit/empty

# A wait ends for a match, can be killed, and holds up nobody.
fails "" timeout 0.2 cat $q/wait 2>/dev/null
cat "$q/tags/path=x*/wait" &
echo other >$q/tags/path=y/enqueue/1
echo match >$q/tags/path=x%2F1,n=1/enqueue/2
touch $q/commit/1 $q/commit/2
wait $!
touch "$q/tags/path=x*/dequeue/m"
is "$(<$q/dequeue/m)" match
fails "No data" mkdir $q/tags/n=1/dequeue/all
touch $q/commit/m

# A full queue refuses the whole commit.
echo max_length=1 >$q/config
echo extra >$q/enqueue/e
fails "No space" touch $q/commit/e
fails "Invalid" put $q/config max_length=many
echo max_length=default >$q/config

# In a transaction, commit/N only frees the name, and rollback/N undoes one operation.
t=transactions/t
mkdir $t $t/$q
touch $t/$q/dequeue/m $t/$q/commit/m
for body in first second; do
    echo $body >$t/$q/enqueue/m
    touch $t/$q/commit/m
done
touch $t/$q/enqueue/no $t/$q/rollback/no
echo 1 >$t/tables/x/a%2Fb
echo 2 >$t/tables/x/gone
rm $t/tables/x/gone
has $q/status $'ready=0\nclaimed=1'
is "$(names tables)" ""
touch $t/commit/t
is "$(names transactions) $(names tables/x)" "./commit ./rollback ./a%2Fb"
fails "" put tables/x/a%2Fb 2
fails "exists" mkdir transactions/commit
mkdir $q/dequeue/all
is "$(cat $q/dequeue/all/*)" $'first\nsecond'
touch $q/rollback/all

# A conflict or a rollback undoes all of it.
mkdir $t $t/$q transactions/u
touch $t/$q/dequeue/m
echo t >>$t/tables/x/a%2Fb
echo u >>transactions/u/tables/x/a%2Fb
touch transactions/commit/u
fails "temporarily" touch transactions/commit/t
mkdir $t $t/$q
touch $t/$q/dequeue/m $t/$q/enqueue/m transactions/rollback/t
is "$(<tables/x/a%2Fb)" $'1\nu'
has $q/status $'ready=2\nclaimed=0'

# A group's second message waits behind its first, which an id finds again with its failure.
g=queues/grouped
mkdir $g
for body in first second old new; do
    echo $body >$g/enqueue/m
    case $body in
        old | new) printf '%s\n' key=k replace=yes at=2130-01-31T09:00Z >$g/meta/m ;;
        *) echo group=a%0Ab >$g/meta/m ;;
    esac
    touch $g/commit/m
done
has $g/status $'delayed=1\nretrying=0\nbehind=1\nenqueued=4'
touch $g/dequeue/m
fails "No data" touch $g/dequeue/n
id=$(sed -n s/^id=//p $g/meta/m)
touch $g/rollback/m "$g/ids/$id/dequeue/m"
has $g/meta/m $'group=a%0Ab\ntag.name=m\nfailure='
touch $g/commit/m
fails "No such file" touch "$g/ids/$id/dequeue/m"
fails "Invalid" put $g/config rate=5/

# What is left alone expires, and no part of it can be committed.
mkdir queues/brief
echo lease=1s >queues/brief/config
mkdir $t $t/$q
touch $t/$q/enqueue/m
mkdir $t/queues/brief
: >queues/brief/enqueue/m
while [[ -e $t || -e queues/brief/enqueue/m ]]; do sleep 0.1; done
is_stale mkdir $t
is_stale touch transactions/commit/t
is_stale touch queues/brief/commit/m
rmdir queues/brief
echo "tree.sh passed"
