"""asyncio in a workflow's own code: each task is a branch, and each timer is a step."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context, ContextVar, copy_context
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

from ... import _greenlets
from ..._native import Frameless
from ..state import CURRENT, STEP, Unwind, join_the_run
from . import event_loop
from .branches import MAX_SPINS, REST_SECONDS, Branch, Scheduler, Waiter
from .event_loop import LANE, Lane
from .flights import Timer
from .numbered import Numbered

if TYPE_CHECKING:
    from .execution import Execution

_T = TypeVar("_T")

_THREADS = 32
_ENDS_A_SLEEP = asyncio.futures._set_result_unless_cancelled  # type: ignore[attr-defined]


class _Family:
    """The tasks and timers of one `asyncio.run`, which end with it."""

    def __init__(self) -> None:
        self.tasks: dict[_Task, None] = {}
        self.ending: set[_Task] = set()
        self.timers: dict[Timer, None] = {}
        self.main: _Task
        self.on_end: Callable[[], object] = int
        self.exit: BaseException | None = None


_FAMILY: ContextVar[_Family] = ContextVar("libqueue.family")


class _Future(Numbered, asyncio.Future):  # type: ignore[type-arg]
    def __init__(self, lane: Coroutines) -> None:
        self.take_a_number(lane.scheduler)
        super().__init__(loop=lane.loop)


class _Task(Numbered, asyncio.Task):  # type: ignore[type-arg]
    """One that is blocked in a plain call, such as `receive`, is cancelled there."""

    spins = 0
    _own_cancellations = 0

    def __init__(self, lane: Coroutines, branch: Branch, coro: Any, **options: Any) -> None:
        self.take_a_number(lane.scheduler)
        self.branch = branch
        super().__init__(coro, loop=lane.loop, **options)

    def cancel(self, msg: Any = None) -> bool:
        if (flight := self.branch.blocked_in) is None:
            return super().cancel(msg)
        self._own_cancellations += 1
        flight.interrupt(asyncio.CancelledError(*[msg] * (msg is not None)))
        return True

    if sys.version_info >= (3, 11):

        def cancelling(self) -> int:
            return super().cancelling() + self._own_cancellations

        def uncancel(self) -> int:
            if self._own_cancellations:
                self._own_cancellations -= 1
            else:
                super().uncancel()
            return self.cancelling()


class _TimerHandle(asyncio.TimerHandle):
    forget: Callable[[], None]

    def cancel(self) -> None:
        self.forget()
        super().cancel()


class Coroutines(Lane):
    """The lane of a workflow. The callbacks of its own code are jobs of its scheduler."""

    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__(scheduler.arrivals.put)
        self.scheduler = scheduler
        self._execution = scheduler.execution
        self._tasks: dict[_Task, None] = {}
        self._has_unwound = False

    def workflow(self) -> Coroutines | None:
        return self if self._execution.is_in_workflow() and not self._is_closed else None

    def accept(self, handle: asyncio.Handle, callback: object, context: Context) -> bool:
        is_own = context.get(CURRENT) is self._execution.face and context.get(STEP) is None
        if self._is_closed or not is_own:
            return super().accept(handle, callback, context)
        scheduler, task = self.scheduler, getattr(callback, "__self__", None)
        if not isinstance(task, _Task):
            scheduler.schedule(partial(self._run, scheduler.between, handle))
            return True
        job = partial(self._run, task.branch, handle)
        task.spins += task is asyncio.current_task(self.loop)
        if task.spins > MAX_SPINS and scheduler.flights and not self._execution.halted:
            task.spins = 0
            Timer(scheduler, REST_SECONDS, job)
        else:
            scheduler.schedule(job)
        return True

    def _run(self, branch: Branch, handle: asyncio.Handle) -> None:
        self.scheduler.give_turn(branch)
        self.run_handle(handle)

    def run_handle(self, handle: asyncio.Handle) -> None:
        try:
            super().run_handle(handle)
        except SystemExit as ending:
            family = handle._context.get(_FAMILY)  # type: ignore[attr-defined]
            if family is None or self._execution.is_interruption(ending):
                raise
            family.exit = family.exit or ending
            self._as_the_workflow(family.main.cancel)

    def _as_the_workflow(self, call: Callable[[], object]) -> None:
        self.loop.run_here(asyncio.Handle(call, (), self.loop, self.scheduler.context.copy()))

    def unwind(self) -> None:
        """An activity is cancelled once, and may then take its time to clean up."""
        for task in list(self._tasks):
            if not (self._has_unwound and task.branch.attempt) and task.branch.blocked_in is None:
                self._as_the_workflow(task.cancel)
        self._has_unwound = True
        for flight in list(self.scheduler.flights.values()):
            if isinstance(flight, Timer):
                flight.ring_now()

    # What the loop asks for

    def time(self) -> float:
        return self._execution.run.clock()

    @cached_property
    def executor(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(_THREADS)

    def create_future(self) -> asyncio.Future[Any]:
        return _Future(self)

    def create_task(
        self, coro: Any, *, name: str | None = None, context: Context | None = None, **_: object
    ) -> asyncio.Task[Any]:
        if not asyncio.iscoroutine(coro):
            raise TypeError(f"a coroutine was expected, got {coro!r}")
        scheduler = self.scheduler
        try:
            branch = scheduler.new_branch(scheduler.holder.is_owed_cancellation)
        except Unwind:
            coro.close()
            raise
        options = {} if context is None else {"context": join_the_run(context)}
        name = name or f"Task-{branch.number + 1}"
        return self._adopt(_Task(self, branch, coro, name=name, **options))

    def _adopt(self, task: _Task) -> _Task:
        family = _FAMILY.get()
        self._tasks[task] = family.tasks[task] = None
        task.add_done_callback(partial(self._end, family))
        return task

    def _end(self, family: _Family, task: _Task) -> None:
        del self._tasks[task], family.tasks[task]
        if task is not family.main:
            self.scheduler.end_branch(task.branch)
        family.ending.discard(task)
        if family.main not in family.tasks and not family.ending:
            # As they end, they may leave others in turn.
            family.ending.update(family.tasks)
            for other in list(family.tasks):
                if self._execution.halted or not other.branch.is_cleaning_up:
                    other.cancel()
        if not family.tasks:
            for timer in family.timers:
                timer.land()
            self.scheduler.ready.append(family.on_end)

    def call_at(
        self, when: float, callback: Any, args: tuple[Any, ...], context: Context | None
    ) -> asyncio.TimerHandle:
        scheduler, timers, cancel = self.scheduler, _FAMILY.get().timers, None
        if callback is _ENDS_A_SLEEP:
            scheduler.check_cancellation()
            cancel = partial(self._cancel_sleep, args[0])
        handle = _TimerHandle(when, callback, args, self.loop, context)

        def ring() -> None:
            timers.pop(timer, None)
            if not self._execution.halted:
                self._run(scheduler.between, handle)

        def forget() -> None:
            timers.pop(timer, None)
            timer.land()

        timer = Timer(scheduler, when - self.time(), ring, cancel)
        timers[timer], handle.forget = None, forget
        return handle

    def _cancel_sleep(self, future: asyncio.Future[None]) -> None:
        if not future.done():
            future.set_exception(self.scheduler.cancellation())

    def run(self, coroutine: Coroutine[Any, Any, _T]) -> _T:
        scheduler, family, context = self.scheduler, _Family(), copy_context()
        waiter = Waiter(scheduler.holder)
        family.on_end = partial(scheduler.wake, waiter)

        def begin() -> None:
            LANE.set(self)
            _FAMILY.set(family)
            family.main = self._adopt(_Task(self, waiter.branch, coroutine, name="Task-1"))

        with self.loop.lock:
            context.run(begin)
        scheduler.drive(waiter)
        if self._execution.halted:
            if not family.main.cancelled():
                family.main.exception()
            raise Unwind
        if family.exit is not None:
            raise family.exit
        return family.main.result()  # type: ignore[no-any-return]


def run(execution: Execution, coroutine: Coroutine[Any, Any, _T]) -> _T:
    """Is `asyncio.run`, in a workflow."""
    if not execution.is_guarded or _greenlets.has_patched("selectors"):
        return event_loop.run(coroutine)
    scheduler = execution.need_scheduler()
    if scheduler.coroutines is None:
        scheduler.coroutines = Coroutines(scheduler)
    return scheduler.coroutines.run(coroutine)


def check_loop(execution: Execution, name: str) -> None:
    if not event_loop.is_running():
        execution.refuse(
            f"calls {name}() outside libqueue's event loop, where calls that overlap have no "
            "repeatable order; call it in a coroutine that asyncio.run() runs"
        )


class AtOnce:
    """Enters and leaves a client's `async with` while the run stands still. How often that has
    to wait depends on the client's connections, of which a replay has none."""

    def __init__(self, client: Any) -> None:
        self._client = client

    @Frameless
    async def __aenter__(self) -> Any:
        return event_loop.run(_awaited(self._client.__aenter__))

    @Frameless
    async def __aexit__(self, *exception: object) -> Any:
        return event_loop.run(_awaited(self._client.__aexit__, *exception))


async def _awaited(method: Callable[..., Any], *args: object) -> Any:
    return await method(*args)
