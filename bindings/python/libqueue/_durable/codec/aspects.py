"""The ways in which an object holds others: how to read each, and how to set it again.

Contents are a list or a dict. An aspect with no `write` only leads to other objects, or, if it is
marked, stands for state that can be seen to change but not be set.
"""

from __future__ import annotations

import builtins
import gc
import inspect
import io
import sys
import warnings
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import islice
from operator import length_hint
from types import CodeType, FrameType, GeneratorType
from typing import Any

from ..instrument.sources import names_in
from ..state import Unrecordable
from . import pickling
from .classes import adapter_of
from .live import held_by, holds_client
from .objects import ATOMS, attributes, digest_of, in_order, instance_dict, set_attribute

NOT_STARTED = inspect.GEN_CREATED


@dataclass(frozen=True)
class Aspect:
    read: Callable[[Any], Any]
    write: Callable[[Any, Any], None] | None = None
    is_opaque: bool = False
    """Its contents are compared by value, and lead nowhere."""


@dataclass(eq=False)
class Variables:
    """Those of `names` that a frame can see."""

    frame: FrameType
    names: tuple[str, ...]

    def _is_local(self, name: str) -> bool:
        code = self.frame.f_code
        return name in code.co_varnames or name in code.co_cellvars or name in code.co_freevars

    def read(self) -> dict[str, Any]:
        frame = self.frame
        local = frame.f_locals
        found = {}
        for name in self.names:
            namespace = local if name in local or self._is_local(name) else frame.f_globals
            if name in namespace:
                found[name] = namespace[name]
        self._forget_copy(local)
        return found

    def write(self, values: dict[str, Any]) -> None:
        frame = self.frame
        gone = self.read().keys() - values.keys()
        local = frame.f_locals
        is_function = bool(frame.f_code.co_flags & inspect.CO_OPTIMIZED)
        for name in [*values, *gone]:
            is_global = is_function and not self._is_local(name)
            namespace = frame.f_globals if is_global else local
            if name in values:
                namespace[name] = values[name]
            elif not is_function or is_global:
                namespace.pop(name, None)
        if sys.version_info < (3, 13) and is_function:
            import ctypes

            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), 0)
        self._forget_copy(local)

    def _forget_copy(self, local: dict[str, Any]) -> None:
        """Before 3.13 `f_locals` is a copy, which would keep objects from being collected."""
        if sys.version_info < (3, 13) and self.frame.f_code.co_flags & inspect.CO_OPTIMIZED:
            local.clear()


def _mapping_base(mapping: object) -> Any:
    return OrderedDict if isinstance(mapping, OrderedDict) else dict


def _write_entries(mapping: Any, entries: dict[Any, Any]) -> None:
    base = _mapping_base(mapping)
    if list(base.keys(mapping)) != list(islice(entries, base.__len__(mapping))):
        base.clear(mapping)
    for key, value in entries.items():
        base.__setitem__(mapping, key, value)


def _write_items(sequence: Any, items: list[Any]) -> None:
    if isinstance(sequence, deque):
        deque.clear(sequence)
        deque.extend(sequence, items)
    else:
        (list if isinstance(sequence, list) else type(sequence)).__setitem__(
            sequence, slice(None), items
        )


def _write_members(members: set[Any], items: list[Any]) -> None:
    set.clear(members)
    set.update(members, items)


def _write_attributes(value: object, found: dict[str, Any]) -> None:
    for name in attributes(value).keys() - found.keys():
        object.__delattr__(value, name)
    for name, attribute in found.items():
        set_attribute(value, name, attribute)


def _read_namespace(owner: Any) -> dict[str, Any]:
    return {
        name: it for name, it in vars(owner).items() if not name.startswith("__") or callable(it)
    }


def _write_namespace(owner: Any, found: dict[str, Any]) -> None:
    for name, value in found.items():
        if vars(owner).get(name, ...) is not value:
            setattr(owner, name, value)


def _read_settings(value: object) -> dict[str, Any]:
    found = instance_dict(value).items()
    return {name: it for name, it in found if type(it) in ATOMS and not name.startswith("_")}


def _read_cell(cell: Any) -> list[Any]:
    with suppress(ValueError):
        return [cell.cell_contents]
    return []


def _write_cell(cell: Any, contents: list[Any]) -> None:
    if contents:
        cell.cell_contents = contents[0]


@lru_cache(4096)
def _global_names(code: CodeType) -> list[str]:
    return sorted(names_in(code))


def _read_globals(function: Any) -> dict[str, Any]:
    namespace = function.__globals__
    return {name: namespace[name] for name in _global_names(function.__code__) if name in namespace}


def _read_referents(value: object) -> list[Any]:
    def is_namespace(found: object) -> bool:
        return type(found) is dict and ("__builtins__" in found or found is vars(builtins))

    if isinstance(value, GeneratorType) and value.gi_frame is not None:
        # Its frame and its `f_locals` are referents once anything has asked for them. Ask now, so
        # that the others have the same places on a replay.
        Variables(value.gi_frame, ()).read()
    return [found for found in gc.get_referents(value) if not is_namespace(found)]


def _write_remaining(iterator: Iterator[Any], remaining: int) -> None:
    deque(islice(iterator, max(0, length_hint(iterator) - remaining)), 0)


def _read_progress(iterator: Any) -> object:
    if isinstance(iterator, GeneratorType):
        if inspect.getgeneratorstate(iterator) == NOT_STARTED:
            return NOT_STARTED
        frame = iterator.gi_frame
        return frame and (frame.f_lasti, [id(it) for it in gc.get_referents(iterator, frame)])
    with warnings.catch_warnings(), suppress(TypeError):
        warnings.simplefilter("ignore")
        return digest_of(iterator.__reduce__()[1:])
    return object()


def _write_pickled(value: object, data: bytes) -> None:
    _become(value, pickling.loads(data))


def _is_array_like(value: Any, model: Any) -> bool:
    is_array = type(value) is getattr(sys.modules.get("numpy"), "ndarray", None)
    return is_array and (value.shape, value.dtype) == (model.shape, model.dtype)


def _become(value: Any, model: Any) -> None:
    """Does to `value` what unpickling would do to a new object."""
    if isinstance(value, io.IOBase) and model.closed:
        value.close()
        return
    if _is_array_like(value, model):
        # Unpickling would give it new memory, and part it from its views.
        if value.flags.writeable:
            value[...] = model
        return
    _, made_with, *_ = value.__reduce_ex__(4)
    _, model_made_with, *rest = model.__reduce_ex__(4)
    state = rest[0] if rest else None
    for ours, theirs in zip(made_with, model_made_with, strict=False):
        if pickling.dumps(ours) != pickling.dumps(theirs):
            if type(ours) is not type(theirs) or not hasattr(ours, "__setstate__"):
                raise Unrecordable(f"a {type(value).__name__} cannot be set again in place")
            _become(ours, theirs)
    if hasattr(value, "__setstate__") and state is not None:
        value.__setstate__(state)
    else:
        _write_attributes(value, attributes(model))


def _read_pickled(value: object) -> bytes | None:
    with suppress(Unrecordable):
        return pickling.dumps(value)
    return None


def _holder(value: object, dotted: str) -> tuple[Any, str]:
    *path, name = dotted.split(".")
    return reduce(getattr, path, value), name


def _read_state(value: object) -> dict[str, bytes | None] | None:
    found, adapter = {}, adapter_of(value)
    if adapter.bound_to and adapter.bound_to(value):
        return None
    for dotted in adapter.state or ():
        with suppress(AttributeError):
            found[dotted] = _read_pickled(getattr(*_holder(value, dotted)))
    return found


def _write_state(value: object, changed: dict[str, bytes]) -> None:
    for dotted, data in changed.items():
        setattr(*_holder(value, dotted), pickling.loads(data))


def _read_clients(value: object) -> dict[str, Any]:
    return {name: part for name, part in held_by(value).items() if holds_client(part)}


def _read_parts(value: object) -> dict[str, Any]:
    return {name: getattr(value, name, None) for name in adapter_of(value).parts}


def _read_position(content: Any) -> int:
    return -1 if content.closed else int(content.tell())


def _write_position(content: Any, position: int) -> None:
    if position < 0:
        content.close()
    else:
        content.seek(position)


def _read_hash(value: Any) -> object:
    if hasattr(value, "flush"):
        return value.copy().flush()
    return value.digest() if value.digest_size else value.digest(16)


def _read_element(element: Any) -> dict[str, Any]:
    return {name: getattr(element, name) for name in ("tag", "text", "tail", "attrib")}


def _write_element(element: Any, found: dict[str, Any]) -> None:
    for name, value in found.items():
        setattr(element, name, value)


ASPECTS = {
    "items": Aspect(list, _write_items),
    "entries": Aspect(lambda it: dict(_mapping_base(it).items(it)), _write_entries),
    "members": Aspect(in_order, _write_members),
    "bytes": Aspect(bytes, _write_items, is_opaque=True),
    "attributes": Aspect(attributes, _write_attributes),
    "namespace": Aspect(_read_namespace, _write_namespace),
    "variables": Aspect(Variables.read, Variables.write),
    "cell": Aspect(_read_cell, _write_cell),
    "globals": Aspect(_read_globals, lambda it, found: it.__globals__.update(found)),
    "closure": Aspect(lambda it: [*(it.__closure__ or ()), it.__defaults__, it.__dict__]),
    "class": Aspect(lambda it: list(type(it).__mro__[:-1])),
    "referents": Aspect(_read_referents),
    "element": Aspect(_read_element, _write_element),
    "settings": Aspect(_read_settings, lambda it, found: instance_dict(it).update(found)),
    "remaining": Aspect(length_hint, _write_remaining, is_opaque=True),
    "pickled": Aspect(_read_pickled, _write_pickled, is_opaque=True),
    "state": Aspect(_read_state, _write_state, is_opaque=True),
    "parts": Aspect(_read_parts),
    "clients": Aspect(_read_clients),
    "position": Aspect(_read_position, _write_position, is_opaque=True),
    "progress": Aspect(_read_progress, is_opaque=True),
    "hash": Aspect(_read_hash, is_opaque=True),
}
