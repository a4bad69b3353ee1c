"""A library's local function as a part of a result, such as the callback with which a page of a
listing reads the next. It is recorded as the name of its code, and the contents of its cells."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable
from functools import reduce
from types import CellType, CodeType, FunctionType
from typing import Any

from .old_names import pickled_in


def _code(module: str, qualname: str) -> CodeType:
    outer, _, name = qualname.partition(".<locals>.")
    function = inspect.unwrap(reduce(getattr, outer.split("."), importlib.import_module(module)))  # type: ignore[arg-type]
    [code] = (it for it in function.__code__.co_consts if getattr(it, "co_name", None) == name)
    assert isinstance(code, CodeType)
    return code


@pickled_in("closures")
def _blank(module: str, qualname: str) -> FunctionType:
    code, namespace = _code(module, qualname), vars(importlib.import_module(module))
    function = FunctionType(code, namespace, closure=tuple(CellType() for _ in code.co_freevars))
    function.__qualname__ = qualname
    return function


@pickled_in("closures")
def _fill(function: FunctionType, state: tuple[Any, ...]) -> None:
    variables, function.__defaults__, function.__kwdefaults__ = state
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        cell.cell_contents = variables[name]


def reduced(function: FunctionType, is_recorded_anyway: Callable[[object], bool]) -> Any:
    """`NotImplemented` if it holds anything else, since that may be shared with its library."""
    names = function.__module__, function.__qualname__
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    variables = {name: cell.cell_contents for name, cell in cells}
    if _code(*names) is not function.__code__ or not all(
        map(is_recorded_anyway, variables.values())
    ):
        return NotImplemented
    return (
        _blank,
        names,
        (variables, function.__defaults__, function.__kwdefaults__),
        None,
        None,
        _fill,
    )
