"""The calls of asyncio and of thread pools, which make branches of a run."""

from __future__ import annotations

import sys
import time
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from ...._native import Frameless, Run, callee
from ...codec.classes import Adapter, adapt
from ...instrument.names import is_standard, name_of_class, receiver_of
from ...instrument.patches import after_import, around
from ...rules.table import Kind, define, handles
from ...runtime import backstop, numbered
from ...runtime.branches import Branch
from ...runtime.calls import as_activity
from ...state import Cancelled, hooked_execution

if TYPE_CHECKING:
    from ...runtime.branches import Scheduler
    from ...runtime.execution import Execution

define(
    Kind.PURE,
    """
    asyncio.taskgroups asyncio.timeouts asyncio.Future asyncio.Task asyncio.current_task
    asyncio.futures.wrap_future asyncio.base_futures.isfuture concurrent.futures
    asyncio.base_events.BaseEventLoop.call_later asyncio.tasks._AsCompletedIterator
    concurrent.futures.thread.ThreadPoolExecutor.__init__
    """,
    since=2,
)
define(Kind.CONCURRENT, "concurrent.futures.process concurrent.futures.interpreter", since=2)
adapt(name_of_class(numbered.Numbered), Adapter(reduce=numbered.reduced))
# Whoever takes one gives it back, so a record of its count could only be wrong.
adapt("asyncio.locks.Semaphore asyncio.locks.Lock threading.Semaphore", Adapter(state=()))


def _crowded_scheduler() -> Scheduler | None:
    """That of the workflow whose own code this is, if it has other branches."""
    execution = hooked_execution(or_explicit=True)
    return execution.crowd() if execution else None


# asyncio


@handles("asyncio.runners.run", since=2, like=Kind.PURE)
def _run(execution: Execution, function: Any, /, main: Any, **options: Any) -> Any:
    """runs a coroutine, whose tasks are branches"""
    from ...runtime import coroutines

    asyncio = sys.modules["asyncio"]
    if asyncio._get_running_loop() or options.get("loop_factory") or not asyncio.iscoroutine(main):
        return function(main, **options)
    return coroutines.run(execution, main)


@handles("asyncio.base_events.BaseEventLoop.run_until_complete", since=2, like=Kind.PURE)
def _run_until_complete(execution: Execution, function: Any, /, future: Any) -> Any:
    """runs a coroutine, whose tasks are branches"""
    return _run(execution, function, future)


@handles(
    """
    asyncio.tasks.gather asyncio.tasks.create_task asyncio.tasks.ensure_future asyncio.tasks.wait
    asyncio.tasks.wait_for asyncio.tasks.as_completed asyncio.tasks.shield asyncio.timeouts.timeout
    asyncio.timeouts.timeout_at asyncio.taskgroups.TaskGroup.__init__
    """,
    since=2,
    like=Kind.PURE,
)
def _overlap(execution: Execution, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """makes branches, in which each call is a step of its own"""
    from ...runtime import coroutines

    coroutines.check_loop(execution, f"asyncio.{function.__name__}")
    if args and function.__name__ in ("wait", "as_completed"):
        return _with_tasks(function, execution.iterable(args[0]), *args[1:], **kwargs)
    return function(*args, **kwargs)


def _with_tasks(function: Any, /, fs: Any, *args: Any, **kwargs: Any) -> Any:
    """It would make them itself, in the order of the coroutines' addresses."""
    asyncio = sys.modules["asyncio"]
    makes_tasks = function.__name__ == "as_completed" or sys.version_info < (3, 11)
    is_a_mistake = asyncio.isfuture(fs) or asyncio.iscoroutine(fs)
    if makes_tasks and not is_a_mistake and hooked_execution(or_explicit=True):
        fs = [asyncio.ensure_future(it) for it in dict.fromkeys(fs)]
    return function(fs, *args, **kwargs)


@after_import("asyncio")
def _order_tasks(asyncio: Any) -> None:
    """For explicit workflows, whose calls no rule sees."""
    around(asyncio, "as_completed", _with_tasks)


def _abort(original: Any, group: Any) -> None:
    tasks = group._tasks
    group._tasks = {it for it in tasks if not _is_cleaning_up(it)}
    try:
        original(group)
    finally:
        group._tasks = tasks


def _is_cleaning_up(task: Any) -> bool:
    branch = getattr(task, "branch", None)
    return isinstance(branch, Branch) and branch.is_cleaning_up


def _is_base_error(original: Any, group: Any, error: BaseException) -> bool:
    """Such an error comes out of the group as it is, and in no exception group."""
    return isinstance(error, Cancelled) or bool(original(group, error))


@after_import("asyncio.taskgroups")
def _let_groups_clean_up(taskgroups: Any) -> None:
    around(taskgroups.TaskGroup, "_abort", _abort)
    around(taskgroups.TaskGroup, "_is_base_error", _is_base_error)


@handles("asyncio.tasks.sleep", since=2)
async def _sleep(execution: Execution, function: Any, /, delay: float, result: Any = None) -> Any:
    """a durable sleep"""
    if execution.is_in_workflow() and delay > 0:
        await execution.wait_for_async(Run.sleep, delay)
        return result
    return await function(delay, result)


@handles("asyncio.threads.to_thread", since=2, like=Kind.ACTIVITY)
def _to_thread(execution: Execution, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """an activity, or a branch if its function has steps of its own"""
    if args and _makes_its_own_steps(args[0]):
        return function(callee(args[0]), *args[1:], **kwargs)
    return as_activity(execution, function, args, kwargs)


@handles("libqueue._durable.runtime.event_loop.Loop.run_in_executor", since=2, like=Kind.ACTIVITY)
def _in_executor(
    execution: Execution, function: Any, /, executor: Any, func: Any, *args: Any
) -> Any:
    """an activity, or a branch if its function has steps of its own"""
    asyncio, threads = sys.modules["asyncio"], sys.modules["concurrent.futures"].ThreadPoolExecutor
    if _makes_its_own_steps(func) and (executor is None or type(executor) is threads):
        return function(executor, func, *args)

    async def run_in_executor(func: Any, *args: Any) -> Any:
        return await function(executor, func, *args)

    run_in_executor.__qualname__, run_in_executor.__module__ = "run_in_executor", "asyncio"
    return asyncio.ensure_future(as_activity(execution, run_in_executor, (func, *args), {}))


def _makes_its_own_steps(function: Any) -> bool:
    function = getattr(function, "func", function)
    function = getattr(function, "__func__", function)
    return type(function) is Frameless or str(function.__module__).startswith("libqueue")


# Threads


@handles("thread.lock.acquire thread.RLock.acquire", since=2, like=Kind.PURE)
def _acquire(execution: Execution, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """pure, and other branches go on while it waits for one of them"""
    if (lock := receiver_of(function)) is None:
        return function(*args, **kwargs)
    return execution.locks.acquire(lock, *args, **kwargs)


@handles("thread.lock.release thread.RLock.release", since=2, like=Kind.PURE)
def _release(execution: Execution, function: Any, /, *args: Any) -> Any:
    """pure"""
    lock = receiver_of(function)
    return function(*args) if lock is None else execution.locks.release(lock)


def _is_the_users_call(execution: Execution) -> bool:
    """A library's own pool is part of that library's step."""
    return is_standard(backstop.library_in_use(execution) or "asyncio")


def _submit(original: Any, executor: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    execution = hooked_execution(or_explicit=True)
    if execution is None or executor._shutdown or not _is_the_users_call(execution):
        # A pool that is warm starts no thread, so the backstop would not hear of it.
        backstop.report("hand work to a thread")
        return original(executor, function, *args, **kwargs)
    from ...runtime.threads import pool_for

    return pool_for(execution.need_scheduler(), executor).submit(function, args, kwargs)


def _shutdown(
    original: Any, executor: Any, wait: bool = True, *, cancel_futures: bool = False
) -> None:
    execution = hooked_execution(or_explicit=True)
    if execution and execution.scheduler and executor in execution.scheduler.pools:
        execution.scheduler.pools[executor].shut_down(wait, cancel_futures)
    original(executor, wait, cancel_futures=cancel_futures)


def _wait(original: Any, condition: Any, timeout: float | None = None) -> Any:
    if (timeout is not None and timeout <= 0) or (scheduler := _crowded_scheduler()) is None:
        return original(condition, timeout)
    from ...runtime.threads import wait_for_notice

    return wait_for_notice(scheduler, condition, timeout)


def _monotonic() -> float:
    """What is left of a timeout must come out the same on a replay."""
    scheduler = _crowded_scheduler()
    return scheduler.execution.run.clock() if scheduler else time.monotonic()


@after_import("threading")
def _patch_threads(threading: Any) -> None:
    backstop.guard(threading.Thread, "start", "start a thread")
    around(threading.Condition, "wait", _wait)
    threading._time = _monotonic


@after_import("queue")
def _patch_queues(queue: Any) -> None:
    queue.time = _monotonic


@after_import("concurrent.futures.thread")
def _patch_pools(thread: Any) -> None:
    around(thread.ThreadPoolExecutor, "submit", _submit)
    around(thread.ThreadPoolExecutor, "shutdown", _shutdown)
    thread._base.time = SimpleNamespace(monotonic=_monotonic)


@after_import("concurrent.futures.process")
def _guard_processes(process: Any) -> None:
    backstop.guard(process.ProcessPoolExecutor, "submit", "hand work to a process")
