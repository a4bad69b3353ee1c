"""What is plain about an object: its value, or its attributes. Digests are made of that."""

from __future__ import annotations

import dataclasses
import re
import threading
from collections import OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress
from datetime import date, time, timedelta, tzinfo
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import lru_cache
from pathlib import PurePath
from types import MemberDescriptorType, ModuleType
from typing import Any
from uuid import UUID

from ..._native import digest

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(...)})
_PRINTABLE = (date, time, timedelta, Decimal, Fraction, UUID, PurePath, complex, range, re.Pattern)
VALUES = (*_PRINTABLE, Enum, tzinfo)
"""Types whose instances never change."""


class ByType:
    """A digest sees only that it is there, since its value is one process's."""

    __slots__ = ()


class Plain:
    """One of libqueue's that is no more than its attributes, which an activity may change."""


def _slots(cls: type) -> dict[str, Any]:
    members = (item for base in reversed(cls.__mro__) for item in vars(base).items())
    return {
        name: member
        for name, member in members
        if isinstance(member, MemberDescriptorType) and not name.startswith("__")
    }


slots: Callable[[type], dict[str, Any]] = lru_cache(1024)(_slots)


def instance_dict(value: object) -> dict[str, Any]:
    """Asks none of the object's own code."""
    if type(value) is threading.local:
        return vars(value)
    try:
        found = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return found if isinstance(found, dict) else {}


def attributes(value: object) -> dict[str, Any]:
    found = dict(instance_dict(value))
    for name, member in slots(type(value)).items():
        with suppress(AttributeError):
            found[name] = member.__get__(value)
    return found


def set_attribute(value: object, name: str, to: object) -> None:
    if member := slots(type(value)).get(name):
        member.__set__(value, to)
    else:
        instance_dict(value)[name] = to


_BASES: list[tuple[type, Callable[[Any], object]]] = [
    (ByType, lambda _: None),
    (Enum, lambda member: member._name_),
    (str, str.__str__),
    (bytes, lambda data: bytes(memoryview(data))),
    (bytearray, bytes),
    (int, lambda number: hex(int.__int__(number))),
    (float, float.__float__),
    (OrderedDict, lambda mapping: list(OrderedDict.items(mapping))),
    (dict, lambda mapping: dict(dict.items(mapping))),
    *((base, list) for base in (list, tuple, deque)),
    *((base, frozenset) for base in (set, frozenset)),
    *((base, str) for base in _PRINTABLE),
]


def describe(value: Any) -> object:
    """Plain data that stands for `value`. Of most objects, that is the name of their type."""
    cls = type(value)
    for base, convert in _BASES:
        if issubclass(cls, base):
            return cls.__name__, convert(value)
    if dataclasses.is_dataclass(cls):
        compared = (field.name for field in dataclasses.fields(cls) if field.compare)
        return cls.__name__, {name: getattr(value, name, None) for name in compared}
    return cls.__name__


def describe_without_defaults(value: Any) -> object:
    """The same since version 2, which stays the same when a dataclass gains a field."""
    described: Any = describe(value)
    if dataclasses.is_dataclass(cls := type(value)) and isinstance(described[1], dict):
        for field in dataclasses.fields(cls):
            if field.name in described[1] and _is_default(field, described[1][field.name]):
                del described[1][field.name]
    return described


def _is_default(field: dataclasses.Field[Any], value: object) -> bool:
    """Another factory may have an effect, or give something else each time."""
    factory: Any = field.default_factory
    default = factory() if factory in (list, dict, set) else field.default
    return type(default) is type(value) and digest_of(default) == digest_of(value)


def digest_of(value: object) -> bytes:
    return digest(value, describe)


def whole_digest_of(value: object, describe: Callable[[Any], object] = describe) -> bytes:
    """One that covers the attributes of objects too."""

    def describe_whole(value: Any) -> object:
        described = describe(value)
        if not isinstance(described, str) or isinstance(value, (type, ModuleType)):
            return described
        if callable(value):
            return described, getattr(value, "__qualname__", None)
        return described, attributes(value)

    return digest(value, describe_whole)


def in_order(members: set[Any] | frozenset[Any]) -> list[Any]:
    """An order that depends on no hash seed, no address and no history."""
    kinds = set(map(type, members))
    return sorted(members) if kinds in ({str}, {int}) else sorted(members, key=whole_digest_of)
