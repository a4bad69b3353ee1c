"""Gives an object that an older version of its class made the defaults of the newer fields."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ..state import Unrecordable
from .objects import attributes, set_attribute, whole_digest_of

Default = Callable[[], object]


def has_fields(cls: object) -> bool:
    marks = ("__dataclass_fields__", "__pydantic_fields__", "__attrs_attrs__")
    return isinstance(cls, type) and any(hasattr(cls, mark) for mark in marks)


def _defaults(cls: Any) -> Iterator[tuple[str, Default | None]]:
    """Each field that the constructor sets, and what makes its default if it has one."""

    def constant(value: object) -> Default:
        return lambda: value

    if dataclasses.is_dataclass(cls):
        for field in dataclasses.fields(cls):
            if field.default is not dataclasses.MISSING:
                yield field.name, constant(field.default)
            elif callable(field.default_factory):
                yield field.name, field.default_factory
            elif field.init:
                yield field.name, None
    elif hasattr(cls, "__attrs_attrs__"):
        for it in cls.__attrs_attrs__:
            if repr(it.default) != "NOTHING":
                yield it.name, getattr(it.default, "factory", constant(it.default))
            elif it.init:
                yield it.name, None
    else:
        # One that is required may never have been set, as after `model_construct`.
        for name, it in cls.__pydantic_fields__.items():
            if not it.is_required():
                yield name, partial(it.get_default, call_default_factory=True)


def fill_in(value: object) -> None:
    present = attributes(value)
    for name, make in _defaults(type(value)):
        if name in present:
            continue
        if make is None or whole_digest_of(default := make()) != whole_digest_of(make()):
            raise Unrecordable(
                f"{type(value).__name__} has gained the field {name}, which needs a default that "
                "is the same each time"
            )
        set_attribute(value, name, default)
