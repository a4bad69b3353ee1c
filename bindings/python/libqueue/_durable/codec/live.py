"""Objects that do not pickle: what they are made of, and which of them the run has made itself."""

from __future__ import annotations

import functools
import gc
import logging
import sys
import weakref
from collections import deque
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any

from ..instrument.names import is_a, name_of_class
from .classes import adapter_of
from .objects import ATOMS, VALUES, ByType, attributes

_CONTAINERS = (list, tuple, set, frozenset, deque)
_LEAVES = (*VALUES, ByType, type, ModuleType, logging.Logger, BaseException, *weakref.ProxyTypes)
_WRAPPERS = (MethodType, BuiltinFunctionType, CellType, functools.partial)
# They do not pickle, and hold nothing that a new one would miss.
_HARMLESS = {
    "builtins.object",
    "builtins.mappingproxy",
    "builtins.property",
    "thread.lock",
    "thread.RLock",
    "thread._local",
    "contextvars.ContextVar",
    "functools._lru_cache_wrapper",
    "itertools.count",
    "ssl.SSLContext",
    "weakref.ReferenceType",
    "builtins.weakref",
}
_CLIENT_DEPTH = 3


def allow(names: str) -> None:
    """Says the same of more classes."""
    _HARMLESS.update(names.split())


@functools.lru_cache(1024)
def _defines_native_code(cls: type) -> bool:
    return any(
        isinstance(it, (WrapperDescriptorType, MethodDescriptorType)) and it.__objclass__ is cls
        for it in vars(cls).values()
    ) or isinstance(vars(cls).get("__new__"), BuiltinFunctionType)


def is_native(cls: type) -> bool:
    """Whether an instance can have state that is neither attributes nor items."""
    known = ("builtins", "collections", "typing")
    is_builtin = cls.__module__ == "builtins" and not issubclass(cls, (*_CONTAINERS, dict))
    return is_builtin or any(
        _defines_native_code(base)
        for base in cls.__mro__
        if base.__module__ not in known and base is not SimpleNamespace
    )


def is_harmless(value: object) -> bool:
    cls = type(value)
    return (
        cls in ATOMS
        or issubclass(cls, (*_LEAVES, FunctionType, *_WRAPPERS))
        or any(name_of_class(base) in _HARMLESS for base in cls.__mro__[:-1] or [cls])
        or any(value is it for it in (sys.stdin, sys.stdout, sys.stderr))
    )


def held_by(value: object) -> dict[str, Any]:
    """Its attributes, with the private ones that pydantic, and so most SDKs, keep apart."""
    has_private = hasattr(type(value), "__pydantic_private__")
    private = getattr(value, "__pydantic_private__", None) if has_private else None
    return attributes(value) | (private or {})


def _children(value: Any) -> list[Any]:
    cls = type(value)
    if issubclass(cls, _LEAVES) or adapter_of(value).state is not None:
        return []
    if cls is FunctionType:
        return [*(value.__closure__ or ())]
    if issubclass(cls, _WRAPPERS):
        return gc.get_referents(value)
    items = [*dict.items(value)] if issubclass(cls, dict) else []
    items += value if issubclass(cls, _CONTAINERS) else ()
    return [*items, *held_by(value).values()]


def parts_of(
    root: object, besides: Container[int] = (), through_functions: bool = True
) -> dict[int, object]:
    """All that `root` is made of, by id. It stops at adapted objects, and at `besides`."""
    found: dict[int, object] = {}
    unvisited = [root]
    while unvisited:
        part = unvisited.pop()
        if type(part) not in ATOMS and (key := id(part)) not in found and key not in besides:
            found[key] = part
            if through_functions or type(part) is not FunctionType:
                unvisited += _children(part)
    return found


def opaque_part(root: object, pickles: Callable[[object], bool]) -> object | None:
    """One that could change with no step seeing it, such as a socket or an extension's handle."""
    for part in parts_of(root).values():
        is_seen = not is_native(type(part)) or adapter_of(part).state is not None
        if not (is_seen or is_harmless(part) or pickles(part)):
            return part
    return None


def clients_in(value: object, depth: int = _CLIENT_DEPTH) -> Iterator[object]:
    """The adapted clients that it is, or is built on."""
    if adapter_of(value).is_client:
        yield value
    elif depth and type(value) not in ATOMS and not issubclass(type(value), _LEAVES):
        for part in held_by(value).values():
            if type(part) not in ATOMS:
                yield from clients_in(part, depth - 1)


def holds_client(value: object, depth: int = _CLIENT_DEPTH) -> bool:
    return any(True for _ in clients_in(value, depth))


class Made:
    """The objects that belong to one run, by id. Every change to one has to be recorded, whereas
    one from outside the run is shared, and is left to look after itself."""

    def __init__(self) -> None:
        self._weakly: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._strongly: dict[int, object] = {}

    def __contains__(self, identity: object) -> bool:
        return identity in self._weakly or identity in self._strongly

    def add(self, value: object) -> None:
        if type(value).__module__ != "builtins" and not is_harmless(value):
            with suppress(TypeError):
                self._weakly[id(value)] = value
                return
            if not is_native(type(value)) and not is_a(value, (*_CONTAINERS, dict)):
                self._strongly[id(value)] = value

    def add_all(self, parts: dict[int, object]) -> None:
        for part in parts.values():
            self.add(part)
