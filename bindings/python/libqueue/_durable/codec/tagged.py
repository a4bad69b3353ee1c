"""Steps as JSON, for a worker that must never unpickle. Reading one runs none of the store's code.

A scalar or a list is itself. Anything else is an object with one key, which says what it is.
"""

from __future__ import annotations

import base64
import json
import math
import os
import sys
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import reduce
from pathlib import Path, PosixPath
from time import struct_time
from typing import TYPE_CHECKING, Any
from uuid import UUID

from ..state import Unrecordable
from . import exceptions
from .spent import Spent, remains_of

if TYPE_CHECKING:
    from .graph import Known

_TYPES: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    float: (repr, float),
    tuple: (list, tuple),
    set: (list, set),
    frozenset: (list, frozenset),
    dict: (lambda it: [list(pair) for pair in it.items()], dict),
    bytes: (lambda it: base64.b64encode(it).decode(), base64.b64decode),
    datetime: (datetime.isoformat, datetime.fromisoformat),
    date: (date.isoformat, date.fromisoformat),
    time: (time.isoformat, time.fromisoformat),
    timedelta: (lambda it: [it.days, it.seconds, it.microseconds], lambda it: timedelta(*it)),
    Decimal: (str, Decimal),
    UUID: (str, UUID),
    PosixPath: (str, Path),
    struct_time: (lambda it: it.__reduce__()[1], lambda it: struct_time(*it)),
    os.stat_result: (lambda it: it.__reduce__()[1], lambda it: os.stat_result(*it)),
    Spent: (lambda it: it.__reduce__()[1], lambda it: Spent(*it)),
}
_READERS = {cls.__name__: read for cls, (_, read) in _TYPES.items()}


def dumps(value: object, known: Known | None = None, spent_at: str | None = None) -> bytes:
    def encode(value: Any) -> object:
        cls = type(value)
        if value is None or cls in (bool, int, str) or (cls is float and math.isfinite(value)):
            return value
        if known and (path := known.path_to(value)):
            return {"at": dumps(path).decode()}
        if cls is list:
            return [encode(item) for item in value]
        if cls in _TYPES:
            return {cls.__name__: encode(_TYPES[cls][0](value))}
        if isinstance(value, BaseException) and exceptions.can_rebuild(value):
            parts = exceptions.lineage_of(value), exceptions.members_of(value)
            return {"exception": encode([*parts, exceptions.state_of(value)])}
        if spent_at:
            return encode(remains_of(value, spent_at, lambda it: type(it) in (bool, int, str)))
        raise Unrecordable(f"this worker records JSON, which has no {cls.__name__}")

    try:
        return json.dumps(encode(value), separators=(",", ":")).encode()
    except (RecursionError, ValueError) as error:
        raise Unrecordable(f"it is not JSON: {exceptions.summary(error)}") from error


def _imported(module: str, qualname: str) -> object:
    namespace = vars(sys.modules[module]) if module in sys.modules else {}
    first, *rest = qualname.split(".")
    return reduce(
        lambda it, name: getattr(it, "__dict__", {}).get(name), rest, namespace.get(first)
    )


def loads(data: bytes, known: Known | None = None, *, is_fresh: bool = False) -> Any:
    def decode(tagged: dict[str, Any]) -> object:
        ((tag, value),) = tagged.items()
        if tag == "at" and known is not None:
            return known.at(loads(value.encode()))
        if tag != "exception":
            return _READERS[tag](value)
        lineage, members, state = value
        error = exceptions.blank([_imported(*it) for it in lineage], lineage, members)
        exceptions.restore(error, state)
        return error

    try:
        return json.loads(data, object_hook=decode)
    except Exception as error:
        raise Unrecordable(f"it cannot be read: {exceptions.summary(error)}") from error
