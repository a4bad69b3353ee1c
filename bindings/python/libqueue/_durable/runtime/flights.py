"""A step of a branch, from when it is asked for until it finishes. Others go on meanwhile."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ... import _errors
from ..._native import Run
from ..state import Unwind
from .branches import Job, Scheduler, Waiter

if TYPE_CHECKING:
    from typing_extensions import Self

NOT_YET: Any = object()


class Flight:
    """One that waits. If the workflow gives that up, the journal has nothing of it."""

    def __init__(self, scheduler: Scheduler) -> None:
        scheduler.allow_overlap()
        self.scheduler = scheduler
        self.branch = scheduler.holder
        self.run = scheduler.execution.run.overlapping()
        self.interruption: BaseException | None = None
        self._wake: Job = int
        scheduler.flights[self.run.ticket] = self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.land()

    def land(self) -> None:
        if (
            self.scheduler.flights.pop(self.run.ticket, None)
            and not self.scheduler.execution.halted
        ):
            self.run.drop_ticket()

    def ask(self, call: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        """`call` is a method of the core's run. After `NOT_YET`, wait and ask again."""
        try:
            return self.scheduler.execution.ask(call, (self.run, *args), may_be_put_off=True)
        except _errors.ParkedError:
            return NOT_YET

    def wake(self) -> None:
        self._wake()

    def is_overdue(self) -> bool:
        """By the real clock."""
        return False

    def interrupt(self, error: BaseException) -> None:
        self.interruption = self.interruption or error
        self.scheduler.ready.append(self.wake)

    def heed_cancellation(self) -> None:
        """Of the whole run."""
        if self.branch.is_owed_cancellation:
            self.branch.is_owed_cancellation = False
            self.interrupt(self.scheduler.cancellation())

    def block(self) -> None:
        waiter = Waiter(self.branch)
        self._wake, self.branch.blocked_in = lambda: self.scheduler.wake(waiter), self
        try:
            self.scheduler.block(waiter, heeds_cancellation=False)
        finally:
            self.branch.blocked_in = None
        self._raise_if_interrupted()

    async def wait(self) -> None:
        """Is `block`, for a coroutine."""
        asyncio = sys.modules["asyncio"]
        while True:
            future = asyncio.Future()
            self._wake = lambda future=future: future.done() or future.set_result(None)  # type: ignore[misc]
            try:
                await future
                return self._raise_if_interrupted()
            except asyncio.CancelledError as error:
                if self.scheduler.execution.halted:
                    raise Unwind from None
                if self._ends_at(error):
                    raise

    def _ends_at(self, error: BaseException) -> bool:
        return True

    def _raise_if_interrupted(self) -> None:
        if self.interruption is not None:
            raise self.interruption


class ActivityFlight(Flight):
    """It may have been running when it was given up, so only its step says how it ends."""

    def interrupt(self, error: BaseException) -> None:
        self.interruption = self.interruption or error
        self.run.ask_again()

    def heed_cancellation(self) -> None:
        if self.branch.is_owed_cancellation:
            self.interrupt(self.scheduler.cancellation())

    def _ends_at(self, error: BaseException) -> bool:
        self.interrupt(error)
        return False

    def _raise_if_interrupted(self) -> None:
        pass


class Timer(Flight):
    """Makes `job` ready after `delay`, while its branch goes on."""

    def __init__(
        self, scheduler: Scheduler, delay: float, job: Job, on_cancellation: Job | None = None
    ) -> None:
        super().__init__(scheduler)
        self._due_at = time.monotonic() + delay
        self._job = job
        self._on_cancellation = on_cancellation

    def wake(self) -> None:
        if self.ask(Run.sleep, (max(0.0, self._due_at - time.monotonic()),)) is not NOT_YET:
            self.ring_now()

    def is_overdue(self) -> bool:
        return self._due_at <= time.monotonic()

    def ring_now(self) -> None:
        self.land()
        self.scheduler.ready.append(self._job)

    def heed_cancellation(self) -> None:
        if self._on_cancellation and self.branch.is_owed_cancellation:
            self.branch.is_owed_cancellation = False
            self.land()
            self._on_cancellation()


def wait(scheduler: Scheduler, call: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    with Flight(scheduler) as flight:
        while (answer := flight.ask(call, args)) is NOT_YET:
            flight.block()
    return answer


async def wait_async(scheduler: Scheduler, call: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    with Flight(scheduler) as flight:
        while (answer := flight.ask(call, args)) is NOT_YET:
            await flight.wait()
    return answer
