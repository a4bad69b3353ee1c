"""The one event loop, which lasts as long as the process, so that a client can serve every run.

Its own thread only waits for sockets and timers. Each run's callbacks go down a *lane* to that
run's thread, which takes the loop's lock for each, and lets go of it whenever it has to block. So
callbacks still run one at a time, and neither a commit nor a plain activity stops the loop.
"""

from __future__ import annotations

import asyncio
import os
import select
import selectors
import sys
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from queue import SimpleQueue
from typing import Any, TypeVar

from ... import _greenlets
from ..._native import set_held
from ..state import STEP, THREAD, Cancelled, Unwind, leaving_the_loop, new_thread, start_apart
from . import numbered

_T = TypeVar("_T")

LANE: ContextVar[Lane | None] = ContextVar("libqueue.lane", default=None)


class Lane:
    """Takes a run's callbacks to its thread, by way of `post`."""

    def __init__(self, post: Callable[[Callable[[], None]], None]) -> None:
        self.loop = the_loop()
        self._post = post
        self._handles: deque[asyncio.Handle] = deque()
        self._is_closed = False

    def accept(self, handle: asyncio.Handle, callback: object, context: Context) -> bool:
        """What a step has left running is no longer its run's."""
        if self._is_closed or ((step := context.get(STEP)) and not step.is_running):
            return False
        self._handles.append(handle)
        self._post(self._run_next)
        if self._is_closed:
            self.close()
        return True

    def workflow(self) -> Any:
        """What makes tasks, futures and timers, if this code is a workflow's own."""

    def close(self) -> None:
        self._is_closed = True
        with suppress(IndexError):
            while True:
                self.loop.run_on_own_thread(self._handles.popleft())

    def _run_next(self) -> None:
        if self._handles:
            self.run_handle(self._handles.popleft())

    def run_handle(self, handle: asyncio.Handle) -> None:
        self.loop.run_here(handle)


class Hold:
    """A thread's hold on the loop, for one callback."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._task: asyncio.Task[Any] | None = None

    def acquire(self) -> None:
        self._loop.lock.acquire()
        if self._task is not None:
            asyncio._enter_task(self._loop, self._task)
        THREAD.hold = self
        set_held(self)

    def release(self) -> None:
        THREAD.hold = None
        set_held(None)
        if task := asyncio.current_task(self._loop):
            asyncio._leave_task(self._loop, task)
        self._task = task
        self._loop.lock.release()


class _Selector(selectors.DefaultSelector):
    def __init__(self, lock: threading.RLock) -> None:
        super().__init__()
        self._lock = lock
        self._readiness = select.poll()
        self._readiness.register(self.fileno(), select.POLLIN)

    def select(self, timeout: float | None = None) -> Any:
        """Takes the events only once it has the lock again, or they could be stale by then."""
        self._lock.release()
        try:
            self._readiness.poll(None if timeout is None else timeout * 1000)
        finally:
            self._lock.acquire()
        return super().select(0)


def _workflow() -> Any:
    return (lane := LANE.get()) and lane.workflow()


class Loop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self.lock = threading.RLock()
        super().__init__(_Selector(self.lock))
        self._thread = new_thread("event loop", self._serve)
        start_apart(self._thread)

    def _serve(self) -> None:
        with self.lock:
            while True:
                # These end a loop, and this one has to outlast what a run has left running.
                with suppress(SystemExit, KeyboardInterrupt):
                    self.run_forever()

    def run_here(self, handle: asyncio.Handle) -> None:
        outer, hooks, hold = asyncio._get_running_loop(), sys.get_asyncgen_hooks(), Hold(self)
        # Since Python 3.14 a thread has one current task, whatever its loop.
        callers_task = asyncio.current_task(outer) if outer not in (None, self) else None
        if callers_task:
            asyncio._leave_task(callers_task.get_loop(), callers_task)
        asyncio._set_running_loop(self)
        sys.set_asyncgen_hooks(self._asyncgen_firstiter_hook, self._asyncgen_finalizer_hook)  # type: ignore[attr-defined]
        try:
            hold.acquire()
            _run(handle)
        finally:
            if THREAD.hold is hold:
                hold.release()
            sys.set_asyncgen_hooks(*hooks)
            asyncio._set_running_loop(outer)
            if callers_task:
                asyncio._enter_task(callers_task.get_loop(), callers_task)

    def run_on_own_thread(self, handle: asyncio.Handle) -> None:
        super().call_soon_threadsafe(_run, handle, context=Context())

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> asyncio.Handle:  # type: ignore[override]
        context = copy_context() if context is None else context
        if lane := context.get(LANE):
            handle = asyncio.Handle(callback, args, self, context)
            if lane.accept(handle, callback, context):
                return handle
        if threading.current_thread() is self._thread:
            return super().call_soon(callback, *args, context=context)
        return super().call_soon_threadsafe(callback, *args, context=context)

    call_soon_threadsafe = call_soon  # type: ignore[assignment]

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        if workflow := _workflow():
            return workflow.call_at(when, callback, args, context)
        with self.lock:
            timer = super().call_at(when, callback, *args, context=context)
        if threading.current_thread() is not self._thread:
            super().call_soon_threadsafe(int, context=Context())
        return timer

    def time(self) -> float:
        return workflow.time() if (workflow := _workflow()) else super().time()

    def create_task(self, coro: Any, **options: Any) -> Any:
        if workflow := _workflow():
            return workflow.create_task(coro, **options)
        return super().create_task(coro, **options)

    def create_future(self) -> Any:
        return workflow.create_future() if (workflow := _workflow()) else super().create_future()

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        if executor is None and (workflow := _workflow()):
            executor = workflow.executor
        return super().run_in_executor(executor, func, *args)

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        if not isinstance(context.get("exception"), (Unwind, Cancelled)):
            super().call_exception_handler(context)

    def _check_thread(self) -> None:
        """Debug mode would take a run's thread for a stranger."""

    def __reduce__(self) -> tuple[Any, ...]:
        """A queue or an event that a step changes names its loop."""
        return numbered.running_loop, ()


def _run(handle: asyncio.Handle) -> None:
    if not handle.cancelled():
        handle._run()


_loops: dict[int, Loop] = {}
"""By process, since a forked child has not the loop's thread."""
_making = threading.Lock()


def the_loop() -> Loop:
    if (pid := os.getpid()) not in _loops:
        with _making:
            _loops[pid] = _loops.get(pid) or Context().run(Loop)
    return _loops[pid]


def is_running() -> bool:
    return isinstance(asyncio._get_running_loop(), Loop)


def run(coroutine: Coroutine[Any, Any, _T]) -> _T:
    """Is `asyncio.run` on the one loop, for a coroutine whose order of events does not matter."""
    if _greenlets.has_patched("selectors"):
        return asyncio.run(coroutine)
    jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
    lane, context = Lane(jobs.put), copy_context()
    context.run(LANE.set, lane)
    with leaving_the_loop():
        with lane.loop.lock:
            task = context.run(asyncio.Task, coroutine, loop=lane.loop)
        try:
            while not task.done():
                jobs.get()()
        finally:
            # After Ctrl-C, it may clean up.
            with lane.loop.lock:
                task.cancel()
            while not task.done():
                jobs.get()()
            lane.close()
            if not task.cancelled():
                task.exception()
    return task.result()
