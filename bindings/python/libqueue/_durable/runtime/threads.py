"""Thread pools in a workflow's own code: each call that is submitted is a branch.

It has a real thread, which gives up its turn during an activity, and wherever it would wait for
another: at a lock, or at a `threading.Condition`, of which futures, queues and events are made.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from concurrent.futures.thread import BrokenThreadPool
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any, NamedTuple

from ..._native import callee
from ..state import Unwind, hide_frames, hooked_execution, join_the_run, start_apart
from .branches import MAX_SPINS, REST_SECONDS, Scheduler, Waiter
from .flights import Timer
from .numbered import Numbered


class _Future(Numbered, Future):  # type: ignore[type-arg]
    def __init__(self, scheduler: Scheduler) -> None:
        self.take_a_number(scheduler)
        self._spins = 0
        super().__init__()

    def done(self) -> bool:
        """A loop that only asks this would keep the turn for ever, so now and then it sleeps."""
        if not super().done() and (execution := hooked_execution(or_explicit=True)):
            self._spins += 1
            if self._spins % MAX_SPINS == 0:
                execution.sleep(REST_SECONDS)
        return super().done()


class _Item(NamedTuple):
    future: _Future
    call: Callable[[], Any]
    context: Context
    """libqueue's own variables, which lead its callbacks back to the submitter's lane."""
    is_cleanup: bool
    """It was submitted by a branch that knew of the run's cancellation."""


class Pool:
    """Stands in for an executor's own threads."""

    def __init__(self, scheduler: Scheduler, executor: Any, size: int) -> None:
        self._scheduler = scheduler
        self._executor = executor
        self._room = size
        self._items: deque[_Item] = deque()
        self._idle: list[Waiter] = []
        self._unfinished = 0
        self._changed = threading.Condition()
        self._is_over = False

    def submit(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Future[Any]:
        scheduler = self._scheduler
        scheduler.allow_overlap()
        is_cleanup = scheduler.has_cancelled and not scheduler.holder.is_owed_cancellation
        future = _Future(scheduler)

        def call() -> Any:
            return callee(function)(*args, **kwargs)

        self._items.append(_Item(future, call, join_the_run(Context()), is_cleanup))
        self._unfinished += 1
        if self._idle:
            scheduler.ready.append(partial(scheduler.wake, self._idle.pop()))
        elif self._room:
            self._room -= 1
            scheduler.ready.append(self._start_a_thread)
        return future

    def shut_down(self, wait: bool, cancel_futures: bool) -> None:
        for item in list(self._items) if cancel_futures else ():
            item.future.cancel()
        with self._changed:
            self._changed.wait_for(lambda: not (wait and self._unfinished))
        self.dismiss()
        if not self._unfinished:
            del self._scheduler.pools[self._executor]

    def dismiss(self) -> None:
        """Lets the idle threads end, which needs no turn."""
        self._is_over = True
        while self._idle:
            self._idle.pop().gate.release()

    def _start_a_thread(self) -> None:
        scheduler = self._scheduler
        waiter = Waiter(scheduler.between)
        waiter.thread = scheduler.new_thread("branch", partial(self._work, waiter))
        waiter.is_parked = True
        start_apart(waiter.thread)
        scheduler.wake(waiter)

    def _work(self, waiter: Waiter) -> None:
        scheduler, set_up = self._scheduler, _initializer_of(self._executor)
        while waiter.gate.acquire() and waiter.is_woken:
            while self._items:
                with suppress(Unwind):
                    self._do(self._items.popleft(), set_up)
                set_up = None
                with self._changed:
                    self._unfinished -= 1
                    if not self._unfinished:
                        self._changed.notify_all()
            waiter = Waiter(scheduler.between)
            waiter.is_parked = True
            self._idle.append(waiter)
            if self._is_over:
                self.dismiss()
            scheduler.pass_turn()

    def _do(self, item: _Item, set_up: Callable[[], object] | None) -> None:
        scheduler, future = self._scheduler, item.future
        branch = scheduler.new_branch(scheduler.has_cancelled and not item.is_cleanup)
        scheduler.give_turn(branch)
        for variable, value in item.context.items():
            variable.set(value)
        try:
            if set_up:
                self._set_up(set_up)
            if future.set_running_or_notify_cancel():
                self._settle(future, item.call)
        finally:
            scheduler.end_branch(branch)

    def _set_up(self, set_up: Callable[[], object]) -> None:
        try:
            set_up()
        except Unwind:
            raise
        except BaseException as error:
            self._executor._broken = f"A thread initializer failed, with {error!r}"

    def _settle(self, future: _Future, call: Callable[[], Any]) -> None:
        try:
            if self._executor._broken:
                raise BrokenThreadPool(self._executor._broken)
            self._scheduler.check_cancellation()
            result = call()
        except BaseException as error:
            hide_frames(error)
            future.set_exception(error)
        else:
            future.set_result(result)


def _initializer_of(executor: Any) -> Callable[[], object] | None:
    if hasattr(executor, "_create_worker_context"):
        context = executor._create_worker_context()
        function, args = context.initializer, context.initargs
    else:
        function, args = executor._initializer, executor._initargs
    return function and (lambda: callee(function)(*args))


def pool_for(scheduler: Scheduler, executor: Any) -> Pool:
    if executor not in scheduler.pools:
        # By default it depends on the machine.
        size = scheduler.execution.step(
            "ThreadPoolExecutor", lambda: executor._max_workers, only_reads=True
        )
        scheduler.pools[executor] = Pool(scheduler, executor, size)
    return scheduler.pools[executor]


class _Notice:
    """Stands for a waiting thread's lock, which `Condition.notify` releases."""

    has_come = False

    def __init__(self, scheduler: Scheduler, waiter: Waiter) -> None:
        self._scheduler = scheduler
        self._waiter = waiter

    def release(self) -> None:
        self.has_come = True
        self._scheduler.schedule(partial(self._scheduler.wake, self._waiter))


def wait_for_notice(scheduler: Scheduler, condition: Any, timeout: float | None) -> bool:
    """Is `Condition.wait`."""
    scheduler.check_cancellation()
    waiter = Waiter(scheduler.holder)
    notice = _Notice(scheduler, waiter)
    timer = None if timeout is None else Timer(scheduler, timeout, partial(scheduler.wake, waiter))
    condition._waiters.append(notice)
    state = condition._release_save()
    try:
        scheduler.block(waiter, heeds_cancellation=True)
        return notice.has_come
    finally:
        condition._acquire_restore(state)
        if timer:
            timer.land()
        if not notice.has_come:
            condition._waiters.remove(notice)
