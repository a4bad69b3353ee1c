"""How a step is kept: as a JSON scalar or as bytes where that is all, and else as the pair of its
result and a dict of *effects*, which are the changes to objects, files and the process."""

from __future__ import annotations

import json
from contextlib import suppress
from types import FunctionType
from typing import TYPE_CHECKING, Any

from ..._native import digest
from ..codec import exceptions, graph, pickling, tagged, values
from ..codec.classes import adapter_of
from ..codec.live import holds_client
from ..codec.objects import describe
from ..codec.stand_ins import Content
from ..state import CURRENT, Packed, Unrecordable, present_site

if TYPE_CHECKING:
    from .execution import Execution

_SCALARS = frozenset({type(None), bool, int, float, str})
NOT_BARE = object()
# What `json.loads` comes down to, at a tenth of its cost.
_scan_json = json.JSONDecoder().scan_once  # type: ignore[attr-defined]


class Handle(Unrecordable):
    """The result itself cannot be recorded."""


def pack(
    execution: Execution,
    known: graph.Known | None,
    site: str,
    result: Any,
    effects: dict[str, Any],
    is_strict: bool,
    is_failure: bool,
    may_spend: bool = True,
) -> tuple[Packed, tuple[Any, dict[str, Any]]]:
    """The step's value, and what a replay will read from it.

    A handle becomes a `Spent`, unless it is in the result and that `is_strict`, or it is among the
    effects and none `may_spend`.
    """
    if not effects and type(result) is bytes:
        return Packed("bytes", result, values.preview(result[:200])), (result, effects)
    if not effects and type(result) in _SCALARS and (packed := values.as_json(result)):
        return packed, (result, effects)
    codec = pickling if execution.can_pickle else tagged
    try:
        data = codec.dumps([result, effects], known)
        copy = codec.loads(data, known, is_fresh=True)
    except Unrecordable:
        if is_strict:
            try:
                codec.loads(codec.dumps(result, known), known, is_fresh=True)
            except Unrecordable as error:
                handle = Handle(error)
                handle.remedy = error.remedy
                raise handle from None
            if not may_spend:
                raise
        data = codec.dumps([result, effects], known, site or present_site())
        copy = codec.loads(data, known, is_fresh=True)
    if is_strict and not _is_alike(result, copy[0]):
        raise Handle("it comes back from its pickle as something else")
    preview = values.failure_preview(result) if is_failure else values.preview(result)
    return Packed("pickle" if execution.can_pickle else "json", data, preview, is_failure), copy


def _describe_copied(value: object) -> object:
    """An adapter answers for what it makes of an object, such as the `Content` of a stream."""
    return None if type(value) is Content or adapter_of(value).reduce else describe(value)


def _is_alike(original: Any, copy: Any) -> bool:
    if original is copy:
        return True
    if digest(original, _describe_copied) != digest(copy, _describe_copied):
        return False
    # Where the digest sees only a type, its own idea of equality has the last word, if it has one.
    has_equality = isinstance(type(original).__eq__, FunctionType)
    if has_equality and isinstance(describe(original), str) and not holds_client(original):
        with suppress(Exception):
            return (original == copy) is not False or (original == original) is False
    return True


def bare(packed: Packed) -> Any:
    """The result, if that is all there is to the step, and else `NOT_BARE`."""
    encoding, data, _, is_failure = packed
    if encoding == "json" and data[:1] != b"[":
        return _scan_json(data.decode(), 0)[0]
    return data if encoding == "bytes" and not is_failure else NOT_BARE


def unpack(execution: Execution, name: str, packed: Packed, known: graph.Known | None) -> Any:
    if timeout := values.timeout_in(packed):
        return timeout, {}
    # As on the first run, whatever unpickling calls is no step.
    token = CURRENT.set(None)
    try:
        if packed.encoding == "pickle" and not execution.can_pickle:
            raise Unrecordable("it is a pickle, and this worker never unpickles")
        codec = pickling if packed.encoding == "pickle" else tagged
        result, effects = codec.loads(packed.data, known)
        is_lost = packed.is_failure and codec is pickling and exceptions.is_stand_in(result)
        if is_lost and execution.is_guarded and "stand_in" not in effects:
            raise Unrecordable(f"the class {type(result).__qualname__} is gone")
        return result, effects
    except Unrecordable as error:
        execution.refuse(
            f"cannot replay {name}(), as {error}; restore the code that recorded it, or fork the "
            "run from this step"
        )
    finally:
        CURRENT.reset(token)
