"""What an activity and a task share: which failures get another attempt, and ending one early."""

from __future__ import annotations

import traceback
from collections.abc import Awaitable
from contextvars import copy_context
from dataclasses import dataclass, field
from itertools import pairwise
from types import FrameType
from typing import Any, TypeAlias, TypeVar

from ..._errors import Reject
from ..._native import Alarm, check_step_options
from ..._records import Duration

_T = TypeVar("_T")

Errors: TypeAlias = type[BaseException] | tuple[type[BaseException], ...]


@dataclass(frozen=True)
class Policy:
    """How a call is attempted."""

    options: dict[str, Any] | None = field(default=None, hash=False)
    """Those that the core knows, and that are not its defaults."""
    retry_on: Errors = BaseException

    @classmethod
    def of(
        cls,
        retries: int,
        backoff: Duration | None,
        max_backoff: Duration | None,
        retry_on: Errors,
        timeout: Duration | None,
        repeatable: bool,
    ) -> Policy:
        if not isinstance(retries, int) or retries < 0:
            raise ValueError(f"retries is a count, and {retries!r} is not")
        classes = retry_on if isinstance(retry_on, tuple) else (retry_on,)
        if not all(isinstance(it, type) and issubclass(it, BaseException) for it in classes):
            raise TypeError(f"retry_on is an exception class or a tuple of them, not {retry_on!r}")
        given = {"retries": retries or None, "backoff": backoff, "max_backoff": max_backoff}
        given |= {"timeout": timeout, "repeatable": None if repeatable is True else repeatable}
        options = {name: value for name, value in given.items() if value is not None}
        check_step_options(options)
        return cls(options or None, retry_on)

    @property
    def has_retries(self) -> bool:
        return "retries" in (self.options or ())

    def kind_of(self, error: BaseException) -> str:
        if isinstance(error, Reject):
            return "rejected"
        return "transient" if isinstance(error, self.retry_on) else "permanent"


async def until_it_rings(alarm: Alarm | None, awaitable: Awaitable[_T]) -> _T:
    """Is `Alarm.call`, for what is awaited."""
    import asyncio

    task = asyncio.current_task() if asyncio._get_running_loop() else None
    if alarm is None or task is None:
        return await awaitable
    is_over = has_cancelled = False

    def cancel() -> None:
        nonlocal has_cancelled
        has_cancelled = not is_over and task.cancel()

    context = copy_context()
    alarm.on_ring(lambda: task.get_loop().call_soon_threadsafe(cancel, context=context))
    try:
        return await awaitable
    except asyncio.CancelledError as error:
        if has_cancelled and (reason := alarm.reason()):
            raise reason.with_traceback(error.__traceback__) from None
        raise
    finally:
        is_over = True
        if has_cancelled and hasattr(task, "uncancel"):
            task.uncancel()


def ends_the_worker(error: BaseException | None) -> bool:
    """Ctrl-C does, and so does an exit in a signal handler. A job's own exit only fails it."""
    if not isinstance(error, SystemExit):
        return isinstance(error, KeyboardInterrupt)
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return any(_was_given(callee, caller) for caller, callee in pairwise(frames))


def _was_given(callee: FrameType, caller: FrameType) -> bool:
    """A signal handler is given the frame that it interrupts, by name or among its `*args`."""
    values = [*callee.f_locals.values()]
    values += [item for value in values if type(value) is tuple for item in value]
    return any(value is caller for value in values)
