"""What the user has said that a function is: a workflow, a task, an activity, or pure."""

from __future__ import annotations

import functools
import gc
import inspect
import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakSet

from ..._errors import InvalidError
from ..._native import Frameless
from ..state import CURRENT, OWNER
from .attempts import Policy

MARKED: dict[tuple[str, str], Callable[..., Any]] = {}
"""The workflows and tasks, by name and file. A worker takes them all unless it is told which."""

_shadowed: WeakSet[Callable[..., Any]] = WeakSet()
"""Those whose place in `MARKED` another has taken. One that is still in use is a mistake."""

PURE: dict[int, object] = {}
"""Keyed by `id()`. Keeping the reference stops the id from being reused."""

_names_by_place: defaultdict[tuple[str, int], set[str]] = defaultdict(set)
"""Those of tasks and activities, by where each was written."""

_ONE_ATTEMPT = Policy()
_MARK = "_libqueue_workflow"


@dataclass(frozen=True)
class Activity:
    """How a call becomes a step."""

    name: str
    policy: Policy = _ONE_ATTEMPT
    only_reads: bool = False
    keeps_receiver: bool = False
    is_async: bool = False
    is_part_of_run: bool = False
    """It was defined by the run, so the variables that it reaches are the run's too."""
    is_marked: bool = False
    is_method: bool = False
    """Its first argument is its receiver."""
    may_remake: bool = False
    """It is a library's, so a replay may make it again if it turns out to have had no effect."""
    makes_client: bool = False
    is_probe: bool = False
    """It began inline, and became a step at its first effect."""
    may_overlap: bool = False
    """Other threads may take their turns during it."""
    keeps_transaction: bool = False
    """It may end with one open, which its caller can make again."""


@dataclass(frozen=True)
class Mark:
    """What makes a function one that workers can run."""

    name: str
    queue: str | None = None
    policy: Policy | None = None
    """Only a task has one."""
    schedule: dict[str, Any] | None = None
    is_explicit: bool = False


def put_mark(function: Callable[..., Any], mark: Mark) -> None:
    inner = own_function(function)
    if mark.policy is None and not mark.is_explicit:
        from ..instrument.sources import scope_of

        # Read now, since the file may be replaced long before the first run.
        scope_of(inner).read(inner.__code__.co_filename)
    if mark.policy is not None:
        _note_name(inner, mark.name)
    setattr(function, _MARK, mark)
    key = mark.name, file_of(function)
    if key in MARKED and not _is_same(MARKED[key], function):
        _shadowed.add(MARKED[key])
    MARKED[key] = function


def _note_name(function: object, name: str) -> None:
    if isinstance(function, FunctionType):
        _names_by_place[_origin(function.__code__)].add(name)


def names_of(code: CodeType) -> set[str]:
    """Of the tasks and activities whose code this is, rewritten or not."""
    return _names_by_place.get(_origin(code), set())


def _origin(code: CodeType) -> tuple[str, int]:
    return code.co_filename, code.co_firstlineno


def all_marked() -> list[Callable[..., Any]]:
    if _shadowed:
        gc.collect()
    return [*_shadowed, *MARKED.values()]


def mark_of(function: Callable[..., Any]) -> Mark:
    """One that has none is a workflow of its own name."""
    return getattr(function, _MARK, None) or Mark(own_function(function).__name__)


def file_of(function: Callable[..., Any]) -> str:
    return os.path.realpath(own_function(function).__code__.co_filename)


def by_name(functions: Iterable[Callable[..., Any]]) -> dict[str, Callable[..., Any]]:
    """Refuses two of one name, since a run would get the wrong one."""
    found: dict[str, Callable[..., Any]] = {}
    for function in functions:
        name = mark_of(function).name
        if name in found and not _is_same(found[name], function):
            raise InvalidError(
                f"{_place_of(found[name])} and {_place_of(function)} each have a function named "
                f"{name!r}; mark one of them with name=..."
            )
        found[name] = function
    return found


def _is_same(one: Callable[..., Any], other: Callable[..., Any]) -> bool:
    """A module that is loaded again defines the same functions. A factory makes others."""
    name = own_function(one).__qualname__
    if "<" in name:
        return own_function(one) is own_function(other)
    return (file_of(one), name) == (file_of(other), own_function(other).__qualname__)


def _place_of(function: Callable[..., Any]) -> str:
    return f"{file_of(function)}:{own_function(function).__code__.co_firstlineno}"


def is_method(function: Callable[..., Any]) -> bool:
    return _is_written_as_method(own_function(function))


def _is_written_as_method(function: object) -> bool:
    """Its decorators run before there is a class to ask."""
    if not isinstance(function, FunctionType):
        return False
    is_in_a_class = "." in function.__qualname__.rpartition("<locals>.")[2]
    return is_in_a_class and function.__code__.co_varnames[:1] in [("self",), ("cls",)]


def is_wrapped(function: Callable[..., Any]) -> bool:
    """Whether its module knows it only under a decorator that is written above the mark."""
    own = own_function(function)
    outer = own.__globals__.get(own.__name__)
    return outer is not function and getattr(outer, _MARK, None) is mark_of(function)


def own_function(workflow: Callable[..., Any]) -> FunctionType:
    """The function as it was written, under any decorators."""
    function = inspect.unwrap(getattr(workflow, "__func__", workflow))
    if not isinstance(function, FunctionType):
        raise TypeError(f"a workflow or a task is a Python function, and {workflow!r} is not")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{function.__name__}() yields, and a run has to return its result")
    return function


def in_place_of(function: Callable[..., Any], wrapper: Callable[..., Any]) -> Any:
    """`wrapper`, looking like `function` to `inspect`, and absent from tracebacks."""
    signature = ("__code__", "__defaults__", "__kwdefaults__")
    copied = (*functools.WRAPPER_ASSIGNMENTS, *signature)
    merged = () if isinstance(function, type) else functools.WRAPPER_UPDATES
    return functools.update_wrapper(Frameless(wrapper), function, copied, merged)


def as_activity(function: Callable[..., Any], policy: Policy) -> Any:
    if not callable(function):
        raise TypeError(f"an activity is a function, and {function!r} is not; write retries=N")
    # Without its module, which is `__main__` in one process and has a name in the next.
    name = getattr(function, "__qualname__", type(function).__name__).rpartition("<locals>.")[2]
    inner = inspect.unwrap(function)
    activity = Activity(
        name,
        policy,
        is_async=inspect.iscoroutinefunction(function),
        is_part_of_run=OWNER.get() is not None,
        is_marked=True,
        may_overlap=True,
        is_method=_is_written_as_method(inner),
    )
    _note_name(inner, name)

    def call(*args: Any, **kwargs: Any) -> Any:
        if (current := CURRENT.get()) is None:
            return function(*args, **kwargs)
        return current.call(activity, function, args, kwargs)

    return in_place_of(function, call)


def as_pure(function: Callable[..., Any]) -> Any:
    if not isinstance(function, FunctionType) or "<" not in function.__qualname__:
        PURE[id(function)] = function
    if not isinstance(function, FunctionType):
        return function

    def call(*args: Any, **kwargs: Any) -> Any:
        token = CURRENT.set(None)
        try:
            return function(*args, **kwargs)
        finally:
            CURRENT.reset(token)

    return in_place_of(function, call)
