"""`Store.work`: how a Python function is called for the core's worker of messages."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from inspect import iscoroutine
from typing import Any

from . import _greenlets
from ._durable.rules.attempts import ends_the_worker, until_it_rings
from ._durable.state import as_text, hide_frames
from ._errors import InterruptedError, Reject
from ._native import Consumer, Job, Message, Store
from ._records import Duration

_log = logging.getLogger("libqueue")


class Worker:
    def __init__(self, function: Callable[[Message], Any], to: str | None) -> None:
        # A mistake here would otherwise fail, or silently consume, every job in turn.
        if not callable(function):
            raise TypeError(f"work needs a function, and {function!r} is not")
        self._function = function
        self._to = to
        self._unreported: BaseException | None = None

    def run(
        self,
        store: Store,
        queues: Sequence[str],
        lease: Duration | None,
        timeout: Duration | None,
        until_empty: bool,
        is_stopped: Callable[[], bool],
    ) -> None:
        consumer = Consumer(store, queues, self._to, lease, timeout, until_empty, self._report)
        with closing(consumer), suppress(InterruptedError):
            while not is_stopped() and (
                job := _greenlets.wait_for(consumer.next, store._interrupt)
            ):
                with closing(job):
                    self._do(job)

    def _do(self, job: Job) -> None:
        try:
            result = _greenlets.caller_for(job.alarm)(self._function, (job.message,), None)
            if iscoroutine(result):
                from ._durable.runtime import event_loop

                result = event_loop.run(until_it_rings(job.alarm, result))
            job.succeed(None if self._to is None else result)
        except Reject as rejection:
            job.reject(as_text(str(rejection)))
        except BaseException as error:
            if job.has_ended or ends_the_worker(error):
                raise
            hide_frames(error)
            self._unreported = error
            job.fail(as_text(f"{type(error).__name__}: {error}"))

    def _report(self, line: str) -> None:
        """The core's first line after a failure is about that, and gets its traceback."""
        error, self._unreported = self._unreported, None
        _log.log(logging.WARNING if error is None else logging.ERROR, "%s", line, exc_info=error)
