"""The calls that have a rule of their own. Importing a module here registers its handlers."""

from __future__ import annotations

import sys
from importlib.machinery import SourceFileLoader
from typing import TYPE_CHECKING, Any

from .._errors import Error
from .._native import callee
from . import chance, files, folders, logs, process, readers, temporary
from .activities import Step
from .classify import handles, name_of, receiver_of
from .marks import Activity
from .rewrite import compile_hooked
from .sources import hooked_code
from .state import outside

if TYPE_CHECKING:
    from .execution import Execution

__all__ = ["chance", "files", "folders", "logs", "process", "readers", "temporary"]


@handles("time.sleep")
def _sleep(execution: Execution, function: Any, seconds: float, /) -> None:
    """a durable sleep"""
    if not seconds > 0:
        return function(seconds)  # type: ignore[no-any-return]
    execution.sleep(seconds)


@handles("asyncio.tasks.sleep")
async def _sleep_async(
    execution: Execution, function: Any, /, delay: float, result: Any = None
) -> Any:
    """a durable sleep"""
    if execution.is_in_workflow() and delay > 0:
        execution.sleep(delay)
        return result
    return await function(delay, result)


@handles("libqueue.Store.enqueue libqueue.Store.signal")
def _with_the_step(execution: Execution, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """an activity that commits together with its step, and so happens exactly once"""
    activity, store = Activity(f"store.{function.__name__}"), receiver_of(function)
    if store is None or store.location != execution.store.location:
        return execution.call(activity, function, args, kwargs)
    step = Step(execution, activity, function, args, kwargs)
    if (packed := step.look_up()) is not None:
        return step.replay(packed)
    while True:
        step.begin()
        try:
            transaction = execution.store.transaction()
            result = getattr(transaction, function.__name__)(*args, **kwargs)
        except BaseException as error:
            step.fail(error)
            raise
        packed, (_, effects) = step.pack(result, is_strict=True)
        try:
            step.record(packed, transaction)
        except Error as error:
            if error.kind == "conflict":
                continue
            step.begin()
            step.fail(error)
            raise
        return step.take_effect(result, effects, is_replay=False)


@handles("builtins.eval builtins.exec")
def _evaluate(
    execution: Execution, function: Any, source: Any, /, globals: Any = None, locals: Any = None
) -> Any:
    """runs source that is rewritten too"""
    if not isinstance(source, (str, bytes)):
        execution.refuse(
            f"hands {function.__name__}() compiled code, whose calls cannot be seen; hand it the "
            "source"
        )
    if globals is None:
        frame = outside(sys._getframe())
        globals, locals = frame.f_globals, frame.f_locals if locals is None else locals
    source = source.strip() if function is eval else source
    return function(compile_hooked(source, "<string>", function.__name__), globals, locals)


@handles("frozen_importlib_external..exec_module")
def _load_by_hand(execution: Execution, function: Any, /, module: Any) -> Any:
    """runs a module of your own rewritten, and another as an activity"""
    loader = receiver_of(function)
    if type(loader) is not SourceFileLoader or not execution.scope.owns(loader.path):
        return execution.call(Activity("importlib.exec_module"), function, (module,), {})
    exec(hooked_code(loader.get_data(loader.path), loader.path), vars(module))


@handles("builtins.set.pop")
def _pop(execution: Execution, function: Any, /, *args: Any) -> Any:
    """pure, and it takes the members in a repeatable order"""
    members = args[0] if args else receiver_of(function)
    if not members or (ordered := execution.iterable(members)) is members:
        return function(*args)
    members.remove(ordered[0])
    return ordered[0]


@handles("operator.methodcaller.__call__")
def _call_method(execution: Execution, function: Any, receiver: object, /) -> Any:
    """calls a method, which is classified too"""

    class Methods:
        def __getattribute__(self, name: str) -> Any:
            return callee(getattr(receiver, name))

    return function(Methods())


@handles("atexit.register")
def _at_exit(
    execution: Execution, function: Any, callback: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """in a script, the function is called as the last part of the run"""
    if not execution.is_script:
        execution.refuse(
            "calls atexit.register(), and a workflow does not end with its process; use `finally`"
        )
    execution.at_exit.append(lambda: callee(callback)(*args, **kwargs))
    return callback


@handles("pandas..Timestamp pandas..Period pandas..to_datetime pandas..date_range numpy.datetime64")
def _moment(execution: Execution, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """pure, unless it is asked for the present time"""
    if any(
        isinstance(it, str) and it.lower() in ("now", "today") for it in (*args, *kwargs.values())
    ):
        return execution.read(name_of(function), function, *args, **kwargs)
    return function(*args, **kwargs)
