"""Keeps credentials out of the exceptions and responses that are recorded."""

from __future__ import annotations

import copy
import re
from contextlib import suppress
from types import ModuleType
from typing import Any, TypeVar

from ..instrument.names import is_a
from .objects import ATOMS, VALUES, ByType, attributes, set_attribute

_T = TypeVar("_T")

_HIDDEN = "[hidden by libqueue]"
_SENT = re.compile(rb"\r\n([\w-]+): (?:Bearer )?" + re.escape(_HIDDEN.encode()))
_HEAD_BYTES = 1 << 14
_IN_TEXT = re.compile(r"(://[^/\s:@]*:)[^/\s]+(?=@)|(\bBearer )[\w.~+/=-]{12,}")
_HEADER = re.compile(r"authorization|^cookie|api.?key|subscription.key|[-_]token$", re.I)
_ATTRIBUTE = re.compile(r"key|token|secret|passw|auth|credential|cookie", re.I)
_OF_THE_REQUEST = ("request", "_request", "request_info", "url", "_next", "next_request")
_MAX_DEPTH = 8


def is_credential(name: str, value: object) -> bool:
    """Errs towards yes, so it suits only what can be left out with no harm."""
    return bool(_ATTRIBUTE.search(name)) or scrubbed(value) is not value


def hidden_header_in(sent: bytes) -> str | None:
    """The name of a header in an HTTP request that has been taken from a recorded one."""
    found = _SENT.search(sent, 0, _HEAD_BYTES)
    return found[1].decode() if found else None


def is_response(value: object) -> bool:
    return type(value).__name__.endswith("Response") and not is_a(value, type)


def of_response(state: dict[str, Any]) -> dict[str, Any]:
    """Its own headers and body are what the program asked for, and stay."""
    return state | scrubbed({name: state[name] for name in _OF_THE_REQUEST if name in state})


def scrubbed(value: _T) -> _T:
    """`value` itself if it has none, and otherwise a copy."""
    found: _T = _Scrubber().scrub(value, False, _MAX_DEPTH)
    return found


class _Scrubber:
    def __init__(self) -> None:
        self._done: dict[tuple[int, bool], tuple[object, Any]] = {}

    def scrub(self, value: Any, is_in_headers: bool, depth: int) -> Any:
        if type(value) is str:
            text, count = _IN_TEXT.subn(lambda it: (it[1] or it[2]) + _HIDDEN, value)
            return text if count else value
        # Another exception or a response is dealt with when its own turn comes.
        is_apart = is_a(value, (*VALUES, BaseException, ByType, type, ModuleType))
        if type(value) in ATOMS or is_apart or is_response(value) or not depth:
            return value
        key = id(value), is_in_headers
        if key not in self._done:
            self._done[key] = value, value
            with suppress(Exception):
                self._done[key] = value, self._rebuilt(value, is_in_headers, depth - 1)
        return self._done[key][1]

    def _rebuilt(self, value: Any, is_in_headers: bool, depth: int) -> Any:
        if isinstance(value, (list, tuple)):
            return self._sequence(value, is_in_headers, depth)
        is_mapping = isinstance(value, dict)
        parts = dict(value) if is_mapping else attributes(value)
        changed = {
            name: new
            for name, part in parts.items()
            if (new := self._part(name, part, is_in_headers, depth)) is not part
        }
        if not changed:
            return value
        rebuilt = copy.copy(value) if is_mapping else object.__new__(type(value))
        for name, part in (parts | changed).items():
            if is_mapping:
                rebuilt[name] = part
            else:
                set_attribute(rebuilt, name, part)
        return rebuilt

    def _part(self, name: object, part: Any, is_in_headers: bool, depth: int) -> Any:
        if is_in_headers and _is_secret_header(name, part):
            return _hidden_like(part)
        if name == "_cookies" and part:
            return type(part)()
        is_in_headers |= isinstance(name, str) and name.lower().endswith(("headers", "hdrs"))
        return self.scrub(part, is_in_headers, depth)

    def _sequence(self, value: Any, is_in_headers: bool, depth: int) -> Any:
        if is_in_headers and len(value) in (2, 3) and _is_secret_header(value[0], value[-1]):
            items = [*value[:-1], _hidden_like(value[-1])]
        elif ":" in getattr(value, "userinfo", ""):
            return value._replace(userinfo=value.userinfo.partition(":")[0])
        else:
            items = [self.scrub(item, is_in_headers, depth) for item in value]
        if all(new is old for new, old in zip(items, value, strict=True)):
            return value
        return getattr(value, "_make", type(value))(items)


def _is_secret_header(name: object, value: object) -> bool:
    text = name.decode("latin-1") if isinstance(name, bytes) else name
    return isinstance(text, str) and isinstance(value, (str, bytes)) and bool(_HEADER.search(text))


def _hidden_like(value: str | bytes) -> str | bytes:
    return _HIDDEN.encode() if isinstance(value, bytes) else _HIDDEN
