"""What becomes of a call once its callee has been classified."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from ... import _errors
from ..._native import Frameless, Watched, callee
from ..instrument.names import receiver_of
from ..rules import table
from ..rules.classify import Verdict, remember
from ..rules.table import Kind
from . import activities, probes
from .files import is_foreign
from .steps import warn

if TYPE_CHECKING:
    from .execution import Execution

_REMEDY = "move it, with what depends on it, into a function marked @libqueue.activity"


def resolve(execution: Execution, function: Any) -> Any:
    if isinstance(function, partial):
        return partial(Frameless(_call_hooked), function.func, *function.args, **function.keywords)
    if not callable(function):
        return function
    try:
        verdict = execution.rules.classify(function)
    except _errors.InvalidError as error:
        execution.refuse(str(error))
    if verdict.is_inline:
        remember(execution.verdicts, function, verdict)
        return Watched(function) if verdict.kind in table.WATCHED else function
    if verdict.kind is Kind.STREAM and not is_foreign(receiver := receiver_of(function)):
        if receiver is not None and not execution.terminal.has(receiver):
            remember(execution.verdicts, function, verdict)
        return function
    return Frameless(partial(_make_call, execution, verdict, function))


def _call_hooked(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return callee(function)(*args, **kwargs)


def decorator(execution: Execution, function: Any) -> Any:
    """It only builds a function, unless it has a rule of its own, as `atexit.register` does."""
    rules = execution.rules
    rule = callable(function) and table.listed(rules.name_of(function), rules.version)
    return callee(function) if rule and rule.handler else function


def _make_call(
    execution: Execution, verdict: Verdict, function: Any, /, *args: Any, **kwargs: Any
) -> Any:
    kind, name = verdict.kind, verdict.step_name
    if verdict.handler:
        return verdict.handler(execution, function, *args, **kwargs)
    if kind is Kind.PROBED:
        return probes.probed(execution, name, function, *args, **kwargs)
    if kind is Kind.CONCURRENT:
        execution.refuse(
            f"calls {name}(), and calls that overlap have no repeatable order; start child "
            f"runs, or {_REMEDY}"
        )
    if kind is Kind.PROCESS:
        execution.refuse(f"calls {name}(), which a resumed run could not make up for; {_REMEDY}")
    if kind is Kind.HANDLE:
        return as_block(execution, function, args, kwargs)
    if kind is Kind.DECORATED and name not in execution.warned:
        execution.warned.add(name)
        warn(
            execution,
            f"{name}() has a library's decorator, so it is one activity, and a crash inside it "
            "repeats all of it; mark it with @libqueue.activity if that is right",
        )
    if kind is Kind.READ:
        function = execution.store._stand_in_for(name, function)
    return as_activity(execution, function, args, kwargs, verdict)


def as_activity(
    execution: Execution,
    function: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    verdict: Verdict | None = None,
) -> Any:
    verdict = verdict or Verdict(Kind.ACTIVITY, execution.rules.name_of(function))
    return execution.call(
        activities.described(execution, verdict, function), function, args, kwargs
    )


def as_block(
    execution: Execution, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Makes a handle in the header of a `with`, whose block is then one step."""
    name = execution.rules.classify(function).step_name
    execution.begin_block(name, f"calls {name}(), whose live handle cannot be recorded")
    return function(*args, **kwargs)


def inspect(
    execution: Execution, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """Prepares the call of a pure function that is given more than plain data."""
    verdict = execution.rules.classify(function)
    if any(map(is_foreign, (*args, *kwargs.values()))):
        activity = verdict._replace(kind=Kind.ACTIVITY)
        return Frameless(partial(_make_call, execution, activity, function)), args, kwargs
    iterated = len(args) if verdict.kind is Kind.ITERATES else 0
    if verdict.kind is Kind.ITERATES_FIRST and (len(args) == 1 or function not in (min, max)):
        iterated = 1
    prepared = tuple(
        _argument(execution, it, position < iterated) for position, it in enumerate(args)
    )
    if not all(execution.is_inert(type(it)) for it in prepared):
        function = Frameless(partial(probes.probed, execution, verdict.step_name, function))
    return function, prepared, {key: _argument(execution, it, False) for key, it in kwargs.items()}


def _argument(execution: Execution, value: Any, is_iterated: bool) -> Any:
    if is_iterated or id(value) in execution.advanced:
        value = execution.iterable(value)
    if not callable(value) or isinstance(value, Frameless):
        return value
    if not isinstance(value, partial) and execution.rules.classify(value).is_inline:
        return value
    return _Classified(value)


class _Classified:
    """A function that a pure one is given, and may keep for longer than the run."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.__wrapped__ = function

    @Frameless
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return callee(self.__wrapped__)(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("__wrapped__"), name)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)
