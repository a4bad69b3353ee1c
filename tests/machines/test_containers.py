"""Containers and sandboxes, which change or hide what a process can learn of its machine."""

import os
import shlex

import pytest

BOOT_ID = "/proc/sys/kernel/random/boot_id"
CONTAINERS = {
    "with a boot id of its own": f"echo 0c0ffee0 >id; mount --bind id {BOOT_ID}",
    "with no /proc/sys": "mount -t tmpfs none /proc/sys",
}


def contained(setup, script):
    return f"unshare --map-root-user --mount sh -ec {shlex.quote(f'{setup}; {script}')}"


@pytest.mark.parametrize("setup", CONTAINERS.values(), ids=CONTAINERS)
def test_receipts_last_between_a_machine_and_its_container(sh, setup):
    sh("seq 2 | lq enqueue jobs --lines; lq dequeue jobs --hold one >outer")
    sh(contained(setup, "lq ls; lq dequeue jobs --hold two >inner"))
    sh("lq ls; lq commit $(cat inner)")
    sh(contained(setup, "lq commit $(cat outer)"))
    assert sh("cat one two; lq check") == "12ok: 1 queue, 0 messages and 0 table rows\n"


def test_a_file_system_without_fallocate_gets_its_reserve_written(sh):
    lq = "strace -fqqo/dev/null -einject=fallocate:error=EOPNOTSUPP lq"
    assert sh(f"head -c 3M /dev/zero | {lq} enqueue jobs; {lq} dequeue jobs") == "\0" * (3 << 20)
    assert (sh.folder / "store/data.mdb").stat().st_blocks * 512 >= (3 + 8) << 20


def test_a_sandboxs_own_disk_is_told_from_a_real_9p_mount(sh):
    def on_9p(options):
        device = sh.folder.stat().st_dev
        line = f"1 0 {os.major(device)}:{os.minor(device)} / / rw - 9p none {options}\n"
        (sh.folder / "mounts").write_text(line)
        lie = "strace -Dqqo/dev/null -einject=fstatfs:poke_exit=@arg2=9719020100000000"
        return contained("mount --bind mounts /proc/$$/mountinfo", f"exec {lie} lq enqueue jobs")

    sh.fails(on_9p("rw,trans=tcp,port=564"), 1, "9P")
    sh(on_9p("rw,trans=fd,rfdno=4,wfdno=4,aname=/,dcache=1000,cache=remote_revalidating"))
    assert sh("lq check").startswith("ok: 1 queue, 1 message")
