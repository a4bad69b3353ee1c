"""Executes a run that this process has taken, and ends or leaves it."""

from __future__ import annotations

import inspect
import json
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

from .. import _errors
from .._native import Journal, Run
from .._records import FOREVER
from . import finalizers, graph, handlers, logs, pickling, rules, tagged, values
from .execution import Execution
from .marks import WORKFLOWS, own_function, workflow_name
from .sources import Scope, scope_of, unreadable
from .state import (
    CURRENT,
    OWNER,
    Packed,
    Phase,
    Unrecordable,
    Unwind,
    hide_frames,
)

if TYPE_CHECKING:
    from .._store import Store

__all__ = [
    "execute",
    "execute_function",
    "handlers",
    "help_child",
    "pinned",
    "prepared",
    "result_of",
    "run_here",
    "work",
]

_log = logging.getLogger("libqueue")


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
        if execution.is_worker:
            execution.process.restore()
            execution.chance.restore()
            logs.remove_handlers(execution)
        execution.run.release()


def _execute(execution: Execution, body: Callable[[], Any], where: str) -> Any:
    OWNER.set(execution)
    CURRENT.set(execution)
    result, error = None, None
    try:
        try:
            result = body()
        except KeyboardInterrupt as interrupt:
            execution.halt(interrupt)
        except BaseException as raised:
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
    execution.run.finish(where, packed)
    if error is not None:
        raise error
    return result


def _outcome(
    execution: Execution, result: object, error: BaseException | None, where: str
) -> Packed:
    try:
        if error is None:
            return values.pack(result, execution.can_pickle)
        hide_frames(error)
        codec, encoding = (pickling, "pickle") if execution.can_pickle else (tagged, "json")
        data = codec.dumps(error, graph.Snapshot(execution.scope), where)
        return encoding, data, values.failure_preview(error), True
    except Unrecordable as cause:
        if error is not None:
            return "bytes", b"", values.failure_preview(error), True
        execution.refuse(
            f"returns a {type(result).__name__} that cannot be recorded, as {cause}; return data",
            where,
        )


def prepared(workflow: Callable[..., Any]) -> Scope:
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
        store, run, prepared(workflow), can_pickle=can_pickle, is_worker=is_worker, is_script=False
    )
    execution.on_replayed = on_replayed
    return execute(execution, body, where)


def run_here(
    store: Store,
    workflow: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    id: str | None,
) -> Any:
    if inspect.iscoroutinefunction(own_function(workflow)):
        import asyncio

        if asyncio._get_running_loop() is not None:
            raise _errors.InvalidError(
                "store.run would block this event loop; use await asyncio.to_thread(store.run, ...)"
            )
    prepared(workflow)
    name, packed, identity = values.pack_call(workflow, args, kwargs)
    taken = Journal(store).run(name, id, packed, identity, FOREVER)
    return execute_function(store, taken, workflow) if isinstance(taken, Run) else result_of(taken)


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
        workflow = execution.children.get(info.workflow) or WORKFLOWS.get(info.workflow)
        if (
            workflow
            and info.parent == execution.run.id
            and isinstance(run := journal.take_existing_run(id, FOREVER), Run)
        ):
            try:
                execute_function(execution.store, run, workflow)
            except BaseException as error:
                if journal.run_info(id).finished_at is None:
                    execution.halt(error)


def work(
    store: Store,
    workflows: Iterable[Callable[..., Any]] | None,
    can_pickle: bool,
    until_idle: bool,
    is_stopped: Callable[[], bool],
) -> None:
    known = dict(WORKFLOWS) if workflows is None else {workflow_name(it): it for it in workflows}
    if not known:
        raise _errors.InvalidError(
            "there is no workflow to work on; mark one with @libqueue.workflow"
        )
    for workflow in known.values():
        prepared(workflow)
    worker = Journal(store).worker(list(known))
    with suppress(_errors.InterruptedError):
        while not is_stopped() and (run := worker.next(0 if until_idle else FOREVER)):
            _take_turn(store, run, known[run.workflow], can_pickle)


def _take_turn(store: Store, run: Run, workflow: Callable[..., Any], can_pickle: bool) -> None:
    try:
        execute_function(store, run, workflow, can_pickle=can_pickle, is_worker=True)
    except (_errors.ParkedError, _errors.CancelledError):
        pass
    except (KeyboardInterrupt, _errors.InterruptedError):
        raise
    except (_errors.DivergedError, _errors.BlockedError, _errors.LostError) as error:
        _log.warning("%s", error)
    except BaseException as error:
        hide_frames(error)
        _log.error("run %r of %s failed", run.id, run.workflow, exc_info=error)
