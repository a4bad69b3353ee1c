"""Inputs, results and signals: JSON if that gives the same back, so any language can read them."""

from __future__ import annotations

import json
import math
import reprlib
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ..._errors import FailedError, InvalidError, TimeoutError
from ..state import COPYING, Packed, Unrecordable, as_text, hide_frames
from . import exceptions, pickling, tagged
from .objects import whole_digest_of

if TYPE_CHECKING:
    from .graph import Known

_to_json = json.JSONEncoder(ensure_ascii=False).encode
_previews = reprlib.Repr()
_previews.maxstring = _previews.maxother = 200


def preview(value: object) -> str:
    # The `repr` of a lazy query would run it.
    token = COPYING.set(True)
    try:
        return as_text(_previews.repr(value))
    except Exception:
        return type(value).__name__
    finally:
        COPYING.reset(token)


def _is_json(value: Any) -> bool:
    cls = type(value)
    if cls is list:
        return all(map(_is_json, value))
    if cls is dict:
        return {str}.issuperset(map(type, value)) and all(map(_is_json, value.values()))
    return value is None or cls in (bool, int, str) or (cls is float and math.isfinite(value))


def as_json(value: object) -> Packed | None:
    try:
        if not _is_json(value):
            return None
        text = "null" if value is None else repr(value) if type(value) is int else _to_json(value)
        return Packed("json", text.encode())
    except (RecursionError, ValueError):
        return None


def pack(value: object, can_pickle: bool = True) -> Packed:
    if type(value) is bytes and value:
        return Packed("bytes", value, preview(value))
    if packed := as_json(value):
        return packed
    if not can_pickle:
        raise Unrecordable("it is not JSON, and this worker never pickles")
    data = pickling.dumps(value)
    pickling.loads(data, is_fresh=True)
    return Packed("pickle", data, preview(value))


def _argument(what: str, make: Callable[[], Packed]) -> Packed:
    try:
        return make()
    except Unrecordable as error:
        raise InvalidError(f"{what} cannot be stored, as {error}; pass data or a name") from None


def pack_signal(value: object) -> Packed:
    return _argument("the signal's value", lambda: pack(value))


def pack_event(value: object, can_pickle: bool) -> Packed:
    return _argument("the event's value", lambda: pack(value, can_pickle))


def pack_failure(error: BaseException, can_pickle: bool, known: Known | None, site: str) -> Packed:
    hide_frames(error)
    codec, encoding = (pickling, "pickle") if can_pickle else (tagged, "json")
    try:
        return Packed(encoding, codec.dumps(error, known, site), failure_preview(error), True)
    except Unrecordable:
        return Packed("bytes", b"", failure_preview(error), True)


def timeout_in(step: Packed) -> TimeoutError | None:
    """The failure that the core records by itself, for a call whose process it had to replace."""
    is_timeout = step.is_failure and step.encoding == "bytes" and step.data
    return TimeoutError(step.data.decode()) if is_timeout else None


def pack_call(
    name: str, args: tuple[Any, ...], kwargs: dict[str, Any] | None
) -> tuple[Packed, bytes | None]:
    """The input of the workflow `name`, and what identifies that if its bytes do not."""
    if not kwargs and not args:
        return Packed("bytes", b""), None
    if not kwargs and len(args) == 1 and (packed := as_json(args[0])):
        return packed, None
    call = args, kwargs or {}
    data = _argument(f"the input of {name}()", lambda: pack(call)).data
    shown = [*map(preview, args), *(f"{key}={preview(it)}" for key, it in call[1].items())]
    return Packed("pickle", data, ", ".join(shown)), whole_digest_of(call)


def unpack(packed: Packed, can_pickle: bool = True) -> Any:
    encoding, data, _, _ = packed
    if encoding == "json":
        return json.loads(data.decode())
    if encoding == "bytes":
        return data or None
    if not can_pickle:
        raise Unrecordable("it is a pickle, and this worker never unpickles")
    return pickling.loads(data)


def unpack_call(packed: Packed, can_pickle: bool) -> tuple[tuple[Any, ...], dict[str, Any]]:
    value = unpack(packed, can_pickle)
    if packed.encoding == "pickle":
        return value[0], value[1]
    return ((value,) if packed.data else ()), {}


def result_of(packed: Packed, can_pickle: bool = True) -> Any:
    """Returns what a run returned, or raises what it raised."""
    encoding, data, text, is_failure = packed
    if not is_failure:
        return unpack(packed, can_pickle)
    error = None
    with suppress(Unrecordable):
        error = tagged.loads(data) if encoding == "json" else unpack(packed, can_pickle)
    raise error if isinstance(error, BaseException) else FailedError(text)


def failure_preview(error: BaseException) -> str:
    return as_text(exceptions.preview(error))
