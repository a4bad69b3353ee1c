"""What the user has said that a function is: a workflow, an activity, or pure."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from .._native import Frameless
from .._records import Duration
from .state import CURRENT, OWNER

WORKFLOWS: dict[str, Callable[..., Any]] = {}
"""Those that a worker takes unless it is told which."""

PURE: dict[int, object] = {}
"""Keyed by `id()`. Keeping the reference stops the id from being reused."""

_NAME = "_libqueue_workflow"


@dataclass(frozen=True)
class Activity:
    """How a call becomes a step."""

    name: str
    retries: int = 0
    backoff: Duration | None = None
    only_reads: bool = False
    keeps_receiver: bool = False
    is_async: bool = False
    is_part_of_run: bool = False
    """It was defined by the run, so the variables that it reaches are the run's too."""


def mark_workflow(function: Callable[..., Any], name: str | None) -> None:
    from .sources import scope_of

    inner = own_function(function)
    # Read now, since the file may be replaced long before the first run.
    scope_of(inner).read(inner.__code__.co_filename)
    setattr(function, _NAME, name or function.__name__)
    WORKFLOWS[workflow_name(function)] = function


def workflow_name(workflow: Callable[..., Any] | str) -> str:
    if isinstance(workflow, str):
        return workflow
    return str(getattr(workflow, _NAME, own_function(workflow).__name__))


def own_function(workflow: Callable[..., Any]) -> FunctionType:
    """The function as it was written, under any decorators."""
    function = inspect.unwrap(getattr(workflow, "__func__", workflow))
    if not isinstance(function, FunctionType):
        raise TypeError(f"a workflow is a Python function, and {workflow!r} is not")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{function.__name__}() yields, and a workflow has to return its result")
    return function


def in_place_of(function: Callable[..., Any], wrapper: Callable[..., Any]) -> Any:
    """`wrapper`, looking like `function` to `inspect`, and absent from tracebacks."""
    signature = ("__code__", "__defaults__", "__kwdefaults__", "__annotations__")
    copied = (*functools.WRAPPER_ASSIGNMENTS, *signature)
    merged = () if isinstance(function, type) else functools.WRAPPER_UPDATES
    return functools.update_wrapper(Frameless(wrapper), function, copied, merged)


def as_activity(function: Callable[..., Any], retries: int, backoff: Duration | None) -> Any:
    if not callable(function):
        raise TypeError(f"an activity is a function, and {function!r} is not; write retries=N")
    if not isinstance(retries, int) or retries < 0:
        raise ValueError(f"retries is a count, and {retries!r} is not")
    # Without its module, which is `__main__` in one process and has a name in the next.
    name = getattr(function, "__qualname__", type(function).__name__).rpartition("<locals>.")[2]
    activity = Activity(
        name,
        retries,
        backoff,
        is_async=inspect.iscoroutinefunction(function),
        is_part_of_run=OWNER.get() is not None,
    )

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
