"""Pickles in journals call some private functions and classes by name. Those keep the names that
release 0.1.0 gave them, wherever they are now, so that each release reads the other's."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

_T = TypeVar("_T")


def pickled_in(module: str) -> Callable[[_T], _T]:
    name = f"libqueue._durable.{module}"

    def register(definition: Any) -> Any:
        definition.__module__ = name
        setattr(sys.modules.setdefault(name, ModuleType(name)), definition.__name__, definition)
        return definition

    return register
