"""What becomes of a call once its callee has been classified."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from .. import _errors
from .._native import Frameless, Verdicts, Watched, callee
from . import activities, rules
from .classify import HANDLERS, Verdict, classify, key_of, name_of, receiver_of
from .files import is_foreign
from .rules import Kind

if TYPE_CHECKING:
    from .execution import Execution

_REMEDY = "move it, with what depends on it, into a function marked @libqueue.activity"


def remember(verdicts: Verdicts, function: Any, verdict: Verdict) -> None:
    target = function.__func__ if isinstance(function, MethodType) else function
    if verdict.rule is Kind.OWN and isinstance(target, FunctionType):
        verdicts.remember(target.__code__, False, None, target.__code__)
    elif key := key_of(function):
        is_watched = verdict.rule in rules.WATCHED
        # One for a method would keep its receiver alive.
        stand_in = Watched(function) if is_watched and receiver_of(function) is None else None
        verdicts.remember(function, is_watched, stand_in, key)


def resolve(execution: Execution, function: Any) -> Any:
    if isinstance(function, partial):
        return Frameless(
            lambda *args, **kwargs: callee(function.func)(
                *function.args, *args, **function.keywords | kwargs
            )
        )
    if not callable(function):
        return function
    try:
        verdict = classify(execution.scope, function)
    except _errors.InvalidError as error:
        execution.refuse(str(error))
    rule = verdict.rule
    if rule in rules.INLINE:
        remember(execution.verdicts, function, verdict)
        return Watched(function) if rule in rules.WATCHED else function
    if rule is Kind.STREAM and not is_foreign(receiver_of(function)):
        if receiver_of(function) is not None and not execution.terminal.has(receiver_of(function)):
            remember(execution.verdicts, function, verdict)
        return function
    return Frameless(partial(_make_call, execution, verdict, function))


def decorator(execution: Execution, function: Any) -> Any:
    """It only builds a function, unless it has a rule of its own, as `atexit.register` does."""
    has_rule = callable(function) and name_of(function) in HANDLERS
    return callee(function) if has_rule else function


def _make_call(
    execution: Execution, verdict: Verdict, function: Any, /, *args: Any, **kwargs: Any
) -> Any:
    rule, name = verdict.rule, verdict.step_name
    if not isinstance(rule, Kind):
        return rule(execution, function, *args, **kwargs)
    if rule is Kind.CONCURRENT:
        execution.refuse(
            f"calls {name}(), and calls that overlap have no repeatable order; start child "
            f"runs, or {_REMEDY}"
        )
    if rule is Kind.PROCESS:
        execution.refuse(f"calls {name}(), which a resumed run could not make up for; {_REMEDY}")
    if rule is Kind.HANDLE:
        execution.begin_block(name, f"calls {name}(), whose live handle cannot be recorded")
        return function(*args, **kwargs)
    return execution.call(activities.described(verdict, function), function, args, kwargs)


def inspect(
    execution: Execution, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """Prepares the call of a pure function that is given more than plain data."""
    verdict = classify(execution.scope, function)
    if any(map(is_foreign, (*args, *kwargs.values()))):
        return (
            Frameless(
                partial(_make_call, execution, verdict._replace(rule=Kind.ACTIVITY), function)
            ),
            args,
            kwargs,
        )
    iterated = len(args) if verdict.rule is Kind.ITERATES else 0
    if verdict.rule is Kind.ITERATES_FIRST and (len(args) == 1 or function not in (min, max)):
        iterated = 1
    prepared = tuple(
        _argument(execution, it, position < iterated) for position, it in enumerate(args)
    )
    return function, prepared, {key: _argument(execution, it, False) for key, it in kwargs.items()}


def _argument(execution: Execution, value: Any, is_iterated: bool) -> Any:
    if is_iterated or id(value) in execution.advanced:
        value = execution.iterable(value)
    if not callable(value) or isinstance(value, Frameless):
        return value
    if not isinstance(value, partial) and classify(execution.scope, value).rule in rules.INLINE:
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
