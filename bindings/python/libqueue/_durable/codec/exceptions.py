"""Takes an exception apart, and puts it together again without calling its class's own code."""

from __future__ import annotations

import builtins
import io
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from types import BuiltinFunctionType, FunctionType, TracebackType
from typing import Any, TypeAlias

from ..state import PACKAGE
from . import credentials
from .objects import attributes, set_attribute, slots
from .old_names import pickled_in

Lineage: TypeAlias = list[tuple[str, str]]
"""The module and name of a class and of each that it inherits from."""

_GROUP: Any = getattr(builtins, "BaseExceptionGroup", ())


def lineage_of(error: BaseException) -> Lineage:
    classes = (it for it in type(error).__mro__ if issubclass(it, BaseException))
    return [(cls.__module__, cls.__qualname__) for cls in classes]


def _maker(cls: type[BaseException]) -> type[BaseException]:
    """The base whose `__new__` is not written in Python."""
    return next(
        it for it in cls.__mro__ if isinstance(vars(it).get("__new__"), BuiltinFunctionType)
    )


def can_rebuild(error: BaseException) -> bool:
    """One from an extension module, with state of its own, has to pickle itself."""
    return _maker(type(error)).__module__ == "builtins"


def members_of(error: Any) -> tuple[Any, ...]:
    return (error.message, list(error.exceptions)) if isinstance(error, _GROUP) else ()


def state_of(error: BaseException) -> tuple[Any, ...]:
    # A member that was never set reads as None, and setting it can change the message.
    fields = {
        name: value
        for name, value in attributes(error).items()
        if value is not None or name not in slots(_maker(type(error))) | slots(OSError)
    }
    if isinstance(error, _GROUP):
        del fields["message"], fields["exceptions"]
    if isinstance(error, AttributeError):
        fields.pop("obj", None)
    frames = [
        (frame.f_code.co_filename, frame.f_code.co_name, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_code.co_filename.startswith(PACKAGE)
    ]
    chain = error.__cause__, error.__context__, error.__suppress_context__
    args, fields, text = credentials.scrubbed((error.args, fields, text_of(error)))
    return args, fields, chain, frames, text


def blank(classes: list[Any], lineage: Lineage, members: tuple[Any, ...]) -> BaseException:
    """`classes` has what was found for each of `lineage`. For one that is gone, this makes a
    stand-in with the same name, which the same handlers catch."""
    found = [it for it in classes if isinstance(it, type) and issubclass(it, BaseException)]
    cls = found[0]
    if cls is not classes[0]:
        module, name = lineage[0]
        names = {"__module__": module, "__qualname__": name, "__str__": _recorded_text}
        cls = type(name.rpartition(".")[2], tuple(found), names)
    return _maker(cls).__new__(cls, *members)


@pickled_in("exceptions")
def restore(error: BaseException, state: tuple[Any, ...]) -> None:
    args, fields, (cause, context, is_suppressed), frames, text = state
    if is_stand_in(error):
        fields["_recorded_text"] = text
    for name, value in fields.items():
        set_attribute(error, name, value)
    for name, value in {
        "args": args,
        "__cause__": cause if isinstance(cause, BaseException) else None,
        "__context__": context if isinstance(context, BaseException) else None,
        "__suppress_context__": is_suppressed,
        "__traceback__": _traceback(frames),
    }.items():
        vars(BaseException)[name].__set__(error, value)


def is_stand_in(error: BaseException) -> bool:
    return type(error).__str__ is _recorded_text


def _recorded_text(error: BaseException) -> str:
    return str(vars(error).get("_recorded_text", ""))


def text_of(error: BaseException) -> str:
    with suppress(Exception):
        return str(error)
    return ""


def _never_started() -> Iterator[None]:
    yield


def _traceback(frames: list[tuple[str, str, int]]) -> TracebackType | None:
    entry = None
    for filename, name, line in reversed(frames):
        code = _never_started.__code__.replace(
            co_filename=filename, co_name=name, co_firstlineno=line or 1
        )
        entry = TracebackType(entry, FunctionType(code, {})().gi_frame, -1, line or 1)
    return entry


def detach_response(error: BaseException) -> Any:
    """An `HTTPError` is also the open response. This reads it, and returns its arguments."""
    http_error = getattr(sys.modules.get("urllib.error"), "HTTPError", None)
    if type(error) is not http_error:
        return None
    response: Any = error
    if not isinstance(response.fp, io.BytesIO):
        body = b""
        with suppress(Exception):
            body = response.fp.read()
        response.__init__(
            response.filename, response.code, response.msg, response.hdrs, io.BytesIO(body)
        )
    url = credentials.scrubbed(response.filename)
    return url, response.code, response.msg, response.hdrs, response.fp


def summary(error: BaseException) -> str:
    text = credentials.scrubbed(text_of(error).partition("\n")[0])
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def preview(error: BaseException) -> str:
    """A line that sums it up, and the traceback."""
    text = "".join([summary(error), "\n", *traceback.format_exception(error)])
    return credentials.scrubbed(text.rstrip())
