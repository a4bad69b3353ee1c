"""The two halves of a command-line worker: the supervisor, and each process that it starts."""

from __future__ import annotations

import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING

from . import _native

if TYPE_CHECKING:
    from ._durable.worker import Worker


def take_socket() -> int | None:
    """The descriptor that leads to the supervisor, if this process has one. Its children do not."""
    if (number := os.environ.pop(_native.SUPERVISOR_VARIABLE, None)) is None:
        return None
    os.set_inheritable(int(number), False)
    return int(number)


def supervise(count: int, grace: float | None) -> int:
    """Runs this command again in `count` processes, and returns the status to exit with."""
    signals, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.fileno())
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGCHLD):
        signal.signal(number, lambda *_: None)
    return _native.supervise([sys.executable, *sys.orig_argv[1:]], count, grace, signals.fileno())


def work(make: Callable[[], Worker]) -> None:
    """Works until the supervisor or a SIGTERM says to stop."""
    # Alarms are rung with this, even if the user's modules have set a handler of their own.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with closing(make()) as worker:
        signal.signal(signal.SIGTERM, lambda *_: worker.stop())
        # A job's own processes must still die of it, as `multiprocessing` expects.
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
        worker.work(is_stopped=lambda: False)
