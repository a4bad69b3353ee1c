"""A process that is stopped while it syncs the log for everyone."""

import os
import signal
import time
from pathlib import Path

import libqueue
from servers import PATIENCE, eventually


def test_the_others_pause_once_and_not_at_every_commit(sh):
    with libqueue.open(sh.folder / "store") as store:
        store.enqueue("jobs", "first")
        stop_in_sync = "strace -Dqqo/dev/null -P store/log -einject=fdatasync:signal=STOP:when=1"
        stopped = sh.start(f"{stop_in_sync} lq enqueue jobs </dev/null")
        eventually(lambda: is_stopped(stopped))
        # A pause is a second, so these would take 100.
        deadline = time.monotonic() + PATIENCE / 2
        for _ in range(100):
            store.enqueue("jobs", "next")
            assert time.monotonic() < deadline
        assert is_stopped(stopped)
        eventually(lambda: os.kill(stopped.pid, signal.SIGCONT) or stopped.poll() == 0)
        assert store.stats("jobs").ready == 102


def is_stopped(process):
    """As opposed to held by strace at some call, it has the lock of the syncer too."""
    state = Path(f"/proc/{process.pid}/stat").read_text().rsplit(") ")[1][0]
    with open(f"/proc/{process.pid}/cwd/store/index", "rb") as index:
        return state in "Tt" and any(index.read(72)[64:])
