"""What adapters say of a library's classes, by their public names. Version 1 knows none of it."""

from __future__ import annotations

import copyreg
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ..instrument.names import is_standard, name_of_class


@dataclass(frozen=True)
class Adapter:
    state: tuple[str, ...] | None = None
    """The attributes, which may be dotted, that are recorded after each call that is given one.
    Nothing else in it is watched. With None it is watched as any other object is."""
    parts: tuple[str, ...] = ()
    """Beside `state`: the attributes that hold the workflow's own objects, which are watched."""
    is_client: bool = False
    """It is made again on a replay rather than copied, and its `with` block is no step."""
    is_plain: bool = False
    """It is no more than its attributes, whatever its pickle does."""
    reduce: Callable[[Any], Any] | None = None
    """Takes the place of its `__reduce__`, and may have an effect."""
    bound_to: Callable[[Any], str | None] | None = None
    """What its owner is tied to, if anything, that a copy would be parted from."""
    identity: Callable[[Any], object] | None = None
    """The plain data that tells one receiver from another. By default that is its public
    attributes, unless it has a `state`."""
    remedy: str | None = None
    """What to do if one cannot be recorded."""


NO_ADAPTER = Adapter()
NEW: Any = vars(copyreg)["__newobj__"]
"""For a `reduce`: makes an instance of a class without calling its `__init__`."""

_adapters: dict[str, Adapter] = {}
_vouched: set[str] = set()


def adapt(names: str, adapter: Adapter) -> None:
    _adapters.update(dict.fromkeys(names.split(), adapter))
    adapter_of_class.cache_clear()


@lru_cache(1024)
def adapter_of_class(cls: type) -> Adapter:
    return next(filter(None, (_adapters.get(name_of_class(it)) for it in cls.__mro__)), NO_ADAPTER)


def adapter_of(value: object) -> Adapter:
    return adapter_of_class(type(value))  # type: ignore[arg-type]


def vouch_for(packages: str) -> None:
    """Says that what their objects leave out of a pickle is never missed."""
    _vouched.update(packages.split())


def is_vouched_for(cls: type) -> bool:
    return is_standard(cls.__module__) or str(cls.__module__).partition(".")[0] in _vouched
