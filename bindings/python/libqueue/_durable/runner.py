"""Executes a run that this process has taken, and ends or leaves it."""

from __future__ import annotations

import inspect
import json
import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import cache
from types import FunctionType
from typing import TYPE_CHECKING, Any

from .. import _errors
from .._native import Journal, Run
from .._records import FOREVER
from . import explicit, tasks
from .adapters.standard import logs
from .codec import graph, pickling, values
from .instrument.names import signature_of
from .instrument.sources import Scope, scope_of, unreadable
from .rules import table
from .rules.attempts import ends_the_worker
from .rules.classify import Rules, rules_for
from .rules.marks import mark_of, own_function
from .runtime import backstop, finalizers, transactions
from .runtime.execution import Execution
from .state import CURRENT, OWNER, STEP, Packed, Phase, Replay, Unrecordable, Unwind

if TYPE_CHECKING:
    from .._store import Store
    from .crew import RunThread


def pinned(run: Run, **facts: object) -> dict[str, Any]:
    """What the run began with, or else `facts`, which it keeps from now on."""
    # Release 0.1.0 may share a store of format 1, and must be able to resume its runs.
    version = table.VERSION if run.is_extensible() else 1
    found: dict[str, Any] = json.loads(run.pin(json.dumps({"rules": version} | facts)))
    if found["rules"] > table.VERSION:
        run.leave_to_another()
        raise _errors.VersionError(
            f"run {run.id!r} began under a newer libqueue, and is left for a process that has that"
        )
    if found["rules"] > 1:
        run.use_newer_rules()
    elif version == 1:
        _warn_of_old_store()
    return found


@cache
def _warn_of_old_store() -> None:
    logging.getLogger("libqueue").warning(
        "this store has format 1, so its runs have the rules of release 0.1.0, which miss some "
        "effects; `lq upgrade` it"
    )


def rules_of(scope: Scope, version: int, is_rehearsal: bool) -> Rules:
    if version > 1 or is_rehearsal:
        backstop.install()
    return rules_for(scope, version)


def execute(execution: Execution, body: Callable[[], Any]) -> Any:
    """Returns or raises what `body` does. A run that has to stop first raises the reason."""
    try:
        return copy_context().run(_execute, execution, body)
    finally:
        execution.phase = Phase.ENDED if execution.halted is None else Phase.UNWINDING
        execution.has_ended = True
        execution.terminal.speak()
        execution.chance.give_back()
        for handle in list(execution.handles.values()) if execution.halted else ():
            handle._abandon()
        if execution.is_worker or isinstance(execution.halted, (Replay, _errors.ParkedError)):
            if not execution.shares_process:
                execution.process.restore()
            execution.chance.restore()
            logs.remove_handlers(execution)
        execution.run.release(is_interrupted=ends_the_worker(sys.exc_info()[1]))


def _execute(execution: Execution, body: Callable[[], Any]) -> Any:
    OWNER.set(execution)
    STEP.set(None)
    CURRENT.set(execution.face)
    execution.top_frame_id = id(sys._getframe())
    if execution.is_guarded or execution.is_rehearsal:
        transactions.guard_shared(execution)
    result, error = None, None
    try:
        try:
            result = body()
        except BaseException as raised:
            if execution.is_interruption(raised):
                execution.halt(raised)
            error = raised
        finally:
            if execution.scheduler is not None:
                execution.scheduler.finish()
        if execution.halted is None:
            if execution.attempt is not None:
                execution.refuse(f"never awaits {execution.attempt.name}()")
            execution.files.flush()
        CURRENT.set(None)
        if execution.halted is None:
            packed = _outcome(execution, result, error)
            if execution.is_rehearsal:
                _end_rehearsal(execution, packed)
    except Unwind:
        pass
    if execution.halted is not None:
        CURRENT.set(execution.face)
        del result
        finalizers.abandon(execution, error, execution.halted)
        raise execution.halted from None
    execution.phase = Phase.ENDED
    execution.terminal.flush()
    if error is not None and (step := execution.failures.step_behind(error)):
        execution.run.blame(step)
    execution.run.finish(execution.where, packed)
    if error is not None:
        raise error
    return result


def _end_rehearsal(execution: Execution, outcome: Packed) -> None:
    """It halts, so that nothing is cleaned up as after a run's real end."""
    try:
        execution.run.finish(execution.where, outcome)
    except _errors.Error as error:
        execution.halt(error)
    execution.halt(_errors.ParkedError("the rehearsal has come to the workflow's end"))


def _outcome(execution: Execution, result: object, error: BaseException | None) -> Packed:
    where = execution.where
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
    if (mark := mark_of(function)).policy is None and not mark.is_explicit:
        _hook(own_function(function))


def _hook(function: FunctionType) -> None:
    if not scope_of(function).hook(function):
        raise unreadable(function)


def execute_function(
    store: Store,
    run: Run,
    workflow: Callable[..., Any],
    *,
    can_pickle: bool = True,
    is_worker: bool = False,
    is_rehearsal: bool = False,
    say: Callable[[str], None] | None = None,
    run_thread: RunThread | None = None,
) -> Any:
    """Executes a run of a workflow or of a task."""
    if (mark := mark_of(workflow)).policy is not None:
        return tasks.execute(store, run, workflow, mark.policy, can_pickle)
    function = own_function(workflow)

    def body() -> Any:
        pickling.HOME.set(function.__module__)
        try:
            args, kwargs = values.unpack_call(run.input(), can_pickle)
        except Unrecordable as error:
            execution.refuse(f"cannot read its input, as {error}")
        if is_rehearsal:
            _check_fits(execution, workflow, args, kwargs)
        result = workflow(*args, **kwargs)
        if not inspect.iscoroutine(result):
            return result
        from .runtime import coroutines

        return coroutines.run(execution, result)

    if mark.is_explicit and not run.is_extensible():
        run.block(f"run {run.id!r} has explicit=True, which needs format 2; `lq upgrade` the store")
    facts = pinned(run, explicit=True) if mark.is_explicit else pinned(run)
    if is_explicit := facts.get("explicit", False):
        explicit.make_store_calls_steps()
    else:
        _hook(function)
    execution = Execution(
        store,
        run,
        rules_of(scope_of(function), facts["rules"], is_rehearsal),
        (function.__code__.co_filename, function.__code__.co_firstlineno),
        can_pickle=can_pickle,
        is_worker=is_worker,
        is_explicit=is_explicit,
        is_rehearsal=is_rehearsal,
        say=say,
        run_thread=run_thread,
    )
    execution.workflow = workflow
    return execute(execution, body)


def _check_fits(
    execution: Execution, workflow: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    try:
        signature_of(workflow, follow_wrapped=False).bind(*args, **kwargs)
    except TypeError as error:
        execution.refuse(f"no longer takes its input ({error}); give new parameters defaults")


def run_here(store: Store, workflow: Callable[..., Any], take: Callable[[], Run | Packed]) -> Any:
    if inspect.iscoroutinefunction(own_function(workflow)):
        import asyncio

        if asyncio._get_running_loop() is not None:
            raise _errors.InvalidError(
                "store.run would block this event loop; use await asyncio.to_thread(store.run, ...)"
            )
    check_can_run(workflow)
    return see_through(store, take(), workflow)


def see_through(store: Store, taken: Run | Packed, workflow: Callable[..., Any]) -> Any:
    while isinstance(taken, Run):
        # Here a run parks only to continue as new.
        with suppress(Replay, _errors.ParkedError):
            return execute_function(store, taken, workflow)
        taken = Journal(store).take_existing_run(taken.id, FOREVER)
    return result_of(taken)


def result_of(packed: Packed) -> Any:
    try:
        return values.result_of(packed)
    except Unrecordable as error:
        raise _errors.InvalidError(f"the run's result cannot be read here, as {error}") from None
