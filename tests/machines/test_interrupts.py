"""Ctrl-C in the middle of a copy leaves no part of it behind."""

import signal

import libqueue
import pytest

COPIES = ["export", "backup copy", "compact", "import --store new export.jsonl"]


@pytest.mark.parametrize("command", COPIES)
@pytest.mark.parametrize("fatal", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_copy_is_removed(sh, command, fatal):
    sh("seq -f %020000.0f 1500 | lq enqueue jobs --lines; lq export >export.jsonl; mkdir tmp new")
    sh("lq --store new config jobs paused=no; lq --store new rm jobs --yes")
    with libqueue.open(sh.folder / "store"):
        before = sh("find . | sort")
        # The third of LMDB's commits is well into the copy.
        interrupt = f"strace -Dqqo/dev/null -einject=fdatasync:signal={fatal.name}:when=3"
        ended = sh.run(f"TMPDIR=tmp exec {interrupt} lq {command} >/dev/null")
        assert ended.returncode == -fatal, ended
        assert sh("find . | sort") == before
