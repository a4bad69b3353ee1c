"""`Store.work`: how a Python function is called for the core's worker of messages."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from inspect import iscoroutinefunction

from ._durable.rules.attempts import ends_the_worker
from ._durable.state import as_text, hide_frames
from ._errors import InterruptedError, Reject
from ._native import Consumer, Job, Message, Store
from ._records import Data, Duration

_log = logging.getLogger("libqueue")


class Worker:
    def __init__(self, function: Callable[[Message], Data | None], to: str | None) -> None:
        # A mistake here would otherwise fail, or silently consume, every job in turn.
        if not callable(function) or iscoroutinefunction(function):
            raise TypeError("work needs an ordinary function; in asyncio, await a watch")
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
            while not is_stopped() and (job := consumer.next()):
                with closing(job):
                    self._do(job)

    def _do(self, job: Job) -> None:
        try:
            result = job.alarm.call(self._function, (job.message,), None)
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
