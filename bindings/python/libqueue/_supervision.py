"""The two halves of a command-line worker: the supervisor, and each process that it starts."""

from __future__ import annotations

import argparse
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import closing
from typing import Any

from . import _native
from ._durable.crew import MAX_CONCURRENCY
from ._durable.worker import Worker
from ._errors import InvalidError
from ._store import Store


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--queues",
        type=_names,
        default=[],
        metavar="A,B",
        help="in order of preference (default: all, in turn)",
    )
    parser.add_argument("--jobs", "-j", type=int, default=1, help="how many processes (default: 1)")
    parser.add_argument(
        "--concurrency",
        type=int,
        default=1,
        metavar="N",
        help="how many runs each process executes at once (default: 1)",
    )
    parser.add_argument(
        "--grace",
        type=_seconds,
        metavar="TIME",
        help="after SIGTERM, stop at the next step, and give the work back after this long",
    )
    parser.add_argument(
        "--max-runs", type=int, metavar="N", help="replace a process after it has taken so many"
    )
    parser.add_argument("--until-idle", action="store_true", help="exit once no run is ready")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _seconds(text: str) -> float:
    try:
        return _native.parse_duration(text)
    except InvalidError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def check_flags(flags: argparse.Namespace) -> None:
    if flags.jobs < 1:
        raise ValueError("--jobs is at least 1")
    if not 1 <= flags.concurrency <= MAX_CONCURRENCY:
        raise ValueError(f"--concurrency is from 1 to {MAX_CONCURRENCY}")
    if flags.max_runs is not None and flags.max_runs < 1:
        raise ValueError("--max-runs is at least 1")


def serve(
    flags: argparse.Namespace,
    load: Callable[[], tuple[Store, list[Any]]],
    can_pickle: bool = True,
    between_runs: Callable[[], object] | None = None,
) -> None:
    """Only the supervised processes `load` the store and the functions."""
    if (line := _take_socket()) is None:
        sys.exit(_supervise(flags.jobs, flags.grace))
    store, functions = load()
    if not logging.root.handlers:
        logging.getLogger("libqueue").addHandler(logging.StreamHandler())
    # Alarms are rung with this, even if the user's modules have set a handler of their own.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    supervision = line, flags.grace, flags.max_runs
    worker = Worker(
        store, functions, flags.queues, can_pickle, flags.until_idle, supervision, flags.concurrency
    )
    worker.between_runs = between_runs
    with closing(worker):
        signal.signal(signal.SIGTERM, lambda *_: worker.stop())
        # A job's own processes must still die of it, as `multiprocessing` expects.
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
        worker.work(is_stopped=lambda: False)


def _take_socket() -> int | None:
    """The descriptor that leads to the supervisor, if this process has one. Its children do not."""
    if (number := os.environ.pop(_native.SUPERVISOR_VARIABLE, None)) is None:
        return None
    os.set_inheritable(int(number), False)
    return int(number)


def _supervise(count: int, grace: float | None) -> int:
    """Runs this command again in `count` processes, and returns the status to exit with."""
    signals, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.fileno())
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGCHLD):
        signal.signal(number, lambda *_: None)
    return _native.supervise([sys.executable, *sys.orig_argv[1:]], count, grace, signals.fileno())
