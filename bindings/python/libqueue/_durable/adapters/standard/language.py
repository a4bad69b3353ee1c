"""Sleeps, the store's own calls, and the parts of the language that make calls or run code."""

from __future__ import annotations

import inspect
import sys
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from typing import TYPE_CHECKING, Any

from ...._native import callee
from ...instrument.names import receiver_of
from ...instrument.rewrite import compile_hooked
from ...instrument.sources import hooked_code
from ...rules.marks import Activity
from ...rules.table import handles
from ...runtime.activities import Call, Conflicted
from ...state import outside

if TYPE_CHECKING:
    from ...runtime.execution import Execution


@handles("gevent.hub.sleep", since=2)
@handles("time.sleep", since=1)
def _sleep(execution: Execution, function: Any, /, seconds: float = 0) -> None:
    """a durable sleep"""
    if not seconds > 0:
        return function(seconds)  # type: ignore[no-any-return]
    execution.sleep(seconds)


@handles("asyncio.tasks.sleep", since=1)
async def _sleep_async(
    execution: Execution, function: Any, /, delay: float, result: Any = None
) -> Any:
    """a durable sleep"""
    if execution.is_in_workflow() and delay > 0:
        execution.sleep(delay)
        return result
    return await function(delay, result)


@handles("libqueue.Store.enqueue libqueue.Store.signal", since=1)
def _with_the_step(execution: Execution, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """an activity that commits together with its step, and so happens exactly once"""
    activity, store = Activity(f"store.{function.__name__}"), receiver_of(function)
    if store is None or store.location != execution.store.location:
        return execution.call(activity, function, args, kwargs)
    step = Call(execution, activity, function, args, kwargs)
    while step.must_run():
        with suppress(Conflicted), step:
            step.transaction = execution.store.transaction()
            step.result = getattr(step.transaction, function.__name__)(*args, **kwargs)
    return step.result


@handles("builtins.eval builtins.exec", since=1)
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
        globals, own = frame.f_globals, frame.f_locals
        # Since 3.13 a function's `f_locals` writes through, and `exec` must get a copy.
        is_live = sys.version_info >= (3, 13) and frame.f_code.co_flags & inspect.CO_OPTIMIZED
        locals = (dict(own) if is_live else own) if locals is None else locals
    source = source.strip() if function is eval else source
    return function(compile_hooked(source, "<string>", function.__name__), globals, locals)


@handles("frozen_importlib_external..exec_module", since=1)
def _load_by_hand(execution: Execution, function: Any, /, module: Any) -> Any:
    """runs a module of your own rewritten, and another as an activity"""
    loader = receiver_of(function)
    if type(loader) is not SourceFileLoader or not execution.scope.owns(loader.path):
        return execution.call(Activity("importlib.exec_module"), function, (module,), {})
    exec(hooked_code(loader.get_data(loader.path), loader.path), vars(module))


@handles("builtins.set.pop", since=1)
def _pop(execution: Execution, function: Any, /, *args: Any) -> Any:
    """pure, and it takes the members in a repeatable order"""
    members = args[0] if args else receiver_of(function)
    if not members or (ordered := execution.iterable(members)) is members:
        return function(*args)
    members.remove(ordered[0])
    return ordered[0]


@handles("operator.methodcaller.__call__", since=1)
def _call_method(execution: Execution, function: Any, receiver: object, /) -> Any:
    """calls a method, which is classified too"""

    class Methods:
        def __getattribute__(self, name: str) -> Any:
            return callee(getattr(receiver, name))

    return function(Methods())


@handles("atexit.register", since=1)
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
