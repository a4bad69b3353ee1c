"""Executes a run that this process has taken, and ends or leaves it."""

from __future__ import annotations

import inspect
import json
import sys
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

from .. import _errors
from .._native import Journal, Run
from .._records import FOREVER
from . import finalizers, graph, handlers, logs, pickling, rules, tasks, values
from .attempts import ends_the_worker
from .execution import Execution
from .marks import MARKED, by_name, mark_of, own_function
from .sources import Scope, scope_of, unreadable
from .state import CURRENT, OWNER, Packed, Phase, Replay, Unrecordable, Unwind

if TYPE_CHECKING:
    from .._starting import Call
    from .._store import Store

__all__ = [
    "check_can_run",
    "execute",
    "execute_function",
    "handlers",
    "help_child",
    "pinned",
    "result_of",
    "run_here",
]


def pinned(run: Run, **facts: object) -> dict[str, Any]:
    """What the run began with, or else `facts`, which it keeps from now on."""
    found: dict[str, Any] = json.loads(run.pin(json.dumps({"rules": rules.VERSION} | facts)))
    if found.get("rules") != rules.VERSION:
        run.block(f"run {run.id!r} began under a newer libqueue; upgrade this one to resume it")
    return found


def execute(execution: Execution, body: Callable[[], Any], where: str) -> Any:
    """Returns or raises what `body` does. A run that has to stop first raises the reason.

    `where` names the workflow in messages about its end.
    """
    try:
        return copy_context().run(_execute, execution, body, where)
    finally:
        execution.phase = Phase.ENDED if execution.halted is None else Phase.UNWINDING
        execution.terminal.speak()
        execution.chance.give_back()
        if execution.is_worker or isinstance(execution.halted, Replay):
            execution.process.restore()
            execution.chance.restore()
            logs.remove_handlers(execution)
        execution.run.release(is_interrupted=ends_the_worker(sys.exc_info()[1]))


def _execute(execution: Execution, body: Callable[[], Any], where: str) -> Any:
    OWNER.set(execution)
    CURRENT.set(execution)
    result, error = None, None
    try:
        try:
            result = body()
        except BaseException as raised:
            if execution.is_interruption(raised):
                execution.halt(raised)
            error = raised
        if execution.halted is None:
            if execution.attempt is not None:
                execution.refuse(f"never awaits {execution.attempt.name}()")
            execution.files.flush()
        CURRENT.set(None)
        if execution.halted is None:
            packed = _outcome(execution, result, error, where)
    except Unwind:
        pass
    if execution.halted is not None:
        CURRENT.set(execution)
        del result
        finalizers.abandon(execution, error, execution.halted)
        raise execution.halted from None
    execution.phase = Phase.ENDED
    execution.terminal.flush()
    if error is not None and (step := execution.failures.step_behind(error)):
        execution.run.blame(step)
    execution.run.finish(where, packed)
    if error is not None:
        raise error
    return result


def _outcome(
    execution: Execution, result: object, error: BaseException | None, where: str
) -> Packed:
    if error is not None:
        return values.pack_failure(
            error, execution.can_pickle, graph.Snapshot(execution.scope), where
        )
    try:
        return values.pack(result, execution.can_pickle)
    except Unrecordable as cause:
        execution.refuse(
            f"returns a {type(result).__name__} that cannot be recorded, as {cause}; return data",
            where,
        )


def check_can_run(function: Callable[..., Any]) -> None:
    if mark_of(function).policy is None:
        _prepared(function)


def _prepared(workflow: Callable[..., Any]) -> Scope:
    function = own_function(workflow)
    scope = scope_of(function)
    if not scope.hook(function):
        raise unreadable(function)
    return scope


def execute_function(
    store: Store,
    run: Run,
    workflow: Callable[..., Any],
    *,
    can_pickle: bool = True,
    is_worker: bool = False,
    on_replayed: Callable[[int], None] | None = None,
) -> Any:
    """Executes a run of a workflow or of a task."""
    if (policy := mark_of(workflow).policy) is not None:
        return tasks.execute(store, run, workflow, policy, can_pickle)
    function = own_function(workflow)
    where = f"{function.__code__.co_filename.rpartition('/')[2]}:{function.__code__.co_firstlineno}"

    def body() -> Any:
        pickling.HOME.set(function.__module__)
        try:
            args, kwargs = values.unpack_call(run.input(), can_pickle)
        except Unrecordable as error:
            execution.refuse(f"cannot read its input, as {error}", where)
        result = workflow(*args, **kwargs)
        if not inspect.iscoroutine(result):
            return result
        import asyncio

        return asyncio.run(result)

    pinned(run)
    execution = Execution(
        store, run, _prepared(workflow), can_pickle=can_pickle, is_worker=is_worker, is_script=False
    )
    execution.on_replayed = on_replayed
    return execute(execution, body, where)


def run_here(store: Store, workflow: Callable[..., Any], call: Call) -> Any:
    if inspect.iscoroutinefunction(own_function(workflow)):
        import asyncio

        if asyncio._get_running_loop() is not None:
            raise _errors.InvalidError(
                "store.run would block this event loop; use await asyncio.to_thread(store.run, ...)"
            )
    check_can_run(workflow)
    return _see_through(store, Journal(store).run(call, FOREVER), workflow)


def _see_through(store: Store, taken: Run | Packed, workflow: Callable[..., Any]) -> Any:
    while isinstance(taken, Run):
        with suppress(Replay):
            return execute_function(store, taken, workflow)
        taken = Journal(store).take_existing_run(taken.id, FOREVER)
    return result_of(taken)


def result_of(packed: Packed) -> Any:
    try:
        return values.result_of(packed)
    except Unrecordable as error:
        raise _errors.InvalidError(f"the run's result cannot be read here, as {error}") from None


def help_child(execution: Execution, id: str) -> None:
    """A run that waits in place executes its child meanwhile, so that it needs no worker."""
    journal = Journal(execution.store)
    with suppress(_errors.NotFoundError, _errors.CancelledError):
        info = journal.run_info(id)
        namesakes = (it for (name, _), it in MARKED.items() if name == info.workflow)
        workflow = execution.children.get(info.workflow) or by_name(namesakes).get(info.workflow)
        if (
            workflow
            and info.parent == execution.run.id
            and isinstance(run := journal.take_existing_run(id, FOREVER), Run)
        ):
            try:
                _see_through(execution.store, run, workflow)
            except BaseException as error:
                if journal.run_info(id).finished_at is None:
                    execution.halt(error)
