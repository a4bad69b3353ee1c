"""The names by which rules and steps know a callee."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable
from types import (
    BuiltinFunctionType,
    ClassMethodDescriptorType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

_BOUND = (MethodType, BuiltinFunctionType, MethodWrapperType)
_DESCRIPTORS = (MethodDescriptorType, WrapperDescriptorType, ClassMethodDescriptorType)
_MODULES = {"posix": "os", "posixpath": "os.path", "genericpath": "os.path"}
# Where one Python or another defines what the others have elsewhere.
_MOVED = {
    "py_warnings": "warnings",
    "asyncio.tasks.all_tasks": "asyncio.all_tasks",
    "asyncio.tasks.current_task": "asyncio.current_task",
    "pathlib.PathBase": "pathlib.Path",
    "pathlib.PurePathBase": "pathlib.PurePath",
}
_BEGINS_WITH_MOVED = re.compile("^(" + "|".join(map(re.escape, _MOVED)) + r")\b")


def is_a(value: object, kinds: type | tuple[type, ...]) -> bool:
    """`isinstance` would ask for `__class__`, which makes a lazy proxy do its work."""
    return issubclass(type(value), kinds)


def receiver_of(function: object) -> Any:
    receiver = function.__self__ if isinstance(function, _BOUND) else None
    return None if is_a(receiver, ModuleType) else receiver


def public_name(module: object, qualname: str) -> str:
    """Leaves out what differs between Pythons: `_io` is `io`, and `pathlib._local` is `pathlib`."""
    top, *rest = str(module).split(".")
    kept = [part for part in rest if not part.startswith("_") or part == "_durable"]
    return ".".join([_MODULES.get(top, top.lstrip("_")), *kept, qualname])


def _definer(owner: type, *names: str) -> tuple[type, str]:
    """The class that `owner` inherits the first of `names` from."""
    found = ((base, name) for base in owner.__mro__ for name in names if name in vars(base))
    return next(found, (owner, names[0]))


def member_of(function: Any) -> tuple[type, str] | None:
    """The class and the name under which the code that `function` runs is defined."""
    if isinstance(function, type):
        owner, name = _definer(function, "__init__", "__new__")
        return function if owner is object else owner, name
    if isinstance(function, _DESCRIPTORS):
        return function.__objclass__, function.__name__
    if (receiver := receiver_of(function)) is not None and hasattr(function, "__name__"):
        if isinstance(function, MethodType) and isinstance(function.__func__, FunctionType):
            return None
        is_of_class = is_a(receiver, type) and function.__name__ not in vars(type)
        return _definer(receiver if is_of_class else type(receiver), function.__name__)
    if not isinstance(getattr(function, "__qualname__", None), str):
        return _definer(type(function), "__call__")
    return None


def name_of(function: Any) -> str:
    if member := member_of(function):
        owner, name = member
        return public_name(owner.__module__, f"{owner.__qualname__}.{name}")
    return public_name(
        getattr(function, "__module__", None) or type(function).__module__, function.__qualname__
    )


def stable_name_of(function: Any) -> str:
    """Is `name_of` since version 2. It is the same in each Python, and tells apart the methods
    that a library makes from one template."""
    name, receiver = name_of(function), receiver_of(function)
    if "<locals>" in name and receiver is not None and not name.endswith(f".{function.__name__}"):
        return f"{name_of_class(type(receiver))}.{function.__name__}"
    return _BEGINS_WITH_MOVED.sub(lambda found: _MOVED[found[0]], name)


def name_of_class(cls: type) -> str:
    return public_name(cls.__module__, cls.__qualname__)


def is_standard(module: object) -> bool:
    return str(module).partition(".")[0] in sys.stdlib_module_names


def signature_of(function: Callable[..., Any], follow_wrapped: bool = True) -> inspect.Signature:
    """Evaluates no annotation, which may name something that is not defined."""
    options: dict[str, Any] = {"follow_wrapped": follow_wrapped}
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        options["annotation_format"] = Format.FORWARDREF
    return inspect.signature(function, **options)


def key_of(function: Any) -> tuple[object, object] | None:
    """What all callees with the same verdict share, unless keeping it would keep data alive."""
    receiver = receiver_of(function)
    owner = receiver if is_a(receiver, type) else type(receiver)
    target = function.__func__ if isinstance(function, MethodType) else function
    name = getattr(target, "__qualname__", None)
    if not isinstance(name, str) or "<" in name or type(target).__hash__ is None:
        return None
    return (target.__name__ if receiver is not None and target is function else target), owner
