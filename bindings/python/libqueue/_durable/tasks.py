"""Executes a task: one call of a function as it is written, which is all of its run."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from contextvars import copy_context
from typing import TYPE_CHECKING, Any, NoReturn

from .. import _errors, _greenlets
from .._native import Alarm, Run
from .codec import pickling, values
from .rules.attempts import Policy, ends_the_worker, until_it_rings
from .state import CURRENT, OWNER, STEP, TASK, Packed, Task, Unrecordable, as_text

if TYPE_CHECKING:
    from .._store import Store


def execute(
    store: Store, run: Run, function: Callable[..., Any], policy: Policy, can_pickle: bool
) -> Any:
    """Returns or raises what its last attempt does. If it has to stop first, raises the reason."""
    try:
        return copy_context().run(_execute, Task(store, run, can_pickle, []), function, policy)
    finally:
        run.release(is_interrupted=ends_the_worker(sys.exc_info()[1]))


def _execute(task: Task, function: Callable[..., Any], policy: Policy) -> Any:
    run, can_pickle = task.run, task.can_pickle
    OWNER.set(None)
    CURRENT.set(None)
    STEP.set(None)
    TASK.set(task)
    pickling.HOME.set(function.__module__)
    try:
        while True:
            # Anew for each attempt, which may change its arguments.
            args, kwargs = _arguments(task)
            if (recorded := _next_attempt(run, policy)) is not None:
                break
            try:
                result = _attempt(task, function, args, kwargs)
            except BaseException as error:
                if ends_the_worker(error) or run.record_failure(
                    _failure(task, error), policy.kind_of(error)
                ):
                    raise
            else:
                run.record(_result(task, result))
                return result
    except _errors.CancelledError as cancellation:
        if run.has_halted():
            raise
        # A task has no cleanup, so this is the end of its run.
        recorded = _failure(task, cancellation)
    if timeout := values.timeout_in(recorded):
        recorded = _failure(task, timeout)
    run.finish("", recorded)
    return values.result_of(recorded, can_pickle)


def _next_attempt(run: Run, policy: Policy) -> Packed | None:
    """Waits for it to be due, unless the task has had its last."""
    if _greenlets.are_in_use():
        run.never_block()
    while True:
        try:
            return run.step(run.workflow, None, False, policy.options)
        except _errors.ParkedError:
            if run.has_halted():
                raise
            _greenlets.pause()


def _attempt(
    task: Task, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    task.early.clear()
    try:
        result = _call(task.run.alarm(), function, args, kwargs)
    except BaseException as error:
        if not (task.early and task.early[-1].stands(error)):
            raise
        return task.early[-1].result
    return task.early[-1].result if task.early and task.early[-1].stands(None) else result


def _call(
    alarm: Alarm | None, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    assert alarm is not None, "a task can always be cancelled"
    result = _greenlets.caller_for(alarm)(function, args, kwargs)
    if inspect.iscoroutine(result):
        from .runtime import event_loop

        result = event_loop.run(until_it_rings(alarm, result))
    alarm.finish()
    return result


def _arguments(task: Task) -> tuple[tuple[Any, ...], dict[str, Any]]:
    try:
        return values.unpack_call(task.run.input(), task.can_pickle)
    except Unrecordable as cause:
        _refuse(task.run, f"cannot read its input, as {cause}")


def _result(task: Task, result: object) -> Packed:
    try:
        return values.pack(result, task.can_pickle)
    except Unrecordable as cause:
        what = f"returned a {type(result).__name__} that cannot be recorded, as {cause}"
        _refuse(task.run, f"{what}; return data, then `lq runs retry` makes the call again")


def _failure(task: Task, error: BaseException) -> Packed:
    return values.pack_failure(error, task.can_pickle, None, task.run.workflow)


def _refuse(run: Run, reason: str) -> NoReturn:
    run.block(as_text(f"run {run.id!r} cannot go on: {run.workflow}() {reason}"))
