"""Pickle, taught about exceptions, local classes and objects that the workflow already has."""

from __future__ import annotations

import importlib
import io
import os
import pickle
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import reduce
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from ..instrument.names import is_standard
from ..state import COPYING, Unrecordable, guarded_execution
from . import closures, credentials, exceptions, fields, live
from .classes import adapter_of, is_vouched_for
from .objects import ATOMS, attributes, instance_dict, set_attribute
from .old_names import pickled_in
from .spent import remains_of

if TYPE_CHECKING:
    from .graph import Known, Path

_PROTOCOL = 5

_PICKLES_ITSELF = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")

_DATA = (list, tuple, dict, set, frozenset)

REDUCERS: dict[type, Callable[[Any], Any]] = {}

HOME: ContextVar[str] = ContextVar("libqueue.home", default="__main__")
"""The workflow's module, which may have been `__main__` to the process that made the pickle."""


@pickled_in("pickling")
def _find(module: str, qualname: str) -> Any:
    main_file = getattr(sys.modules["__main__"], "__file__", None) or ""
    if module == "__main__":
        module = HOME.get()
    elif module not in sys.modules and os.path.basename(main_file) == f"{module}.py":
        module = "__main__"
    elif module == "pathlib._local":
        module = "pathlib"  # Only Python 3.13 has them there.
    if "<locals>" not in qualname:
        return reduce(getattr, qualname.split("."), importlib.import_module(module))
    # A class that is defined inside a function: the latest of that name.
    found = [
        it for it in _descendants(object) if it.__qualname__ == qualname and it.__module__ == module
    ]
    if not found:
        raise AttributeError(f"the class {qualname} has not been defined")
    return found[-1]


def _descendants(cls: type) -> Iterator[type]:
    subclasses: list[type] = type.__subclasses__(cls)
    for subclass in subclasses:
        if subclass.__base__ is cls:
            yield subclass
            yield from _descendants(subclass)


def _alias_of(cls: type) -> str | None:
    """The name of a class that its module has only under another, as in `Row = namedtuple("r")`."""
    namespace = getattr(sys.modules.get(cls.__module__), "__dict__", {})
    if namespace.get(cls.__name__) is cls:
        return None
    return next((name for name, value in namespace.items() if value is cls), None)


@pickled_in("pickling")
def _blank_exception(lineage: exceptions.Lineage, members: tuple[Any, ...]) -> BaseException:
    classes: list[Any] = []
    for module, name in lineage:
        classes.append(None)
        with suppress(Exception):
            classes[-1] = _find(module, name)
    return exceptions.blank(classes, lineage, members)


@pickled_in("pickling")
def _row(names: list[str], values: tuple[Any, ...]) -> object:
    import sqlite3

    columns = ", ".join('? AS "{}"'.format(name.replace('"', '""')) for name in names)
    connection = sqlite3.connect(":memory:")
    row = sqlite3.Row(connection.execute(f"SELECT {columns}", [None] * len(names)), values)
    connection.close()
    return row


def _cleans_up(value: object) -> bool:
    is_in_memory = isinstance(value, (io.BytesIO, io.StringIO)) or adapter_of(value).is_plain
    return isinstance(value, weakref.finalize) or (
        hasattr(type(value), "__del__") and not is_in_memory
    )


def pickles_itself(cls: type) -> bool:
    return any(getattr(cls, it, None) is not getattr(object, it, None) for it in _PICKLES_ITSELF)


def pickles(value: object, known: Known | None = None) -> bool:
    try:
        loads(dumps(value, known), known, is_fresh=True)
    except Unrecordable:
        return False
    return True


def _check_is_free(value: object) -> None:
    """An ORM's row keeps its tie to a session in an attribute, which has the adapter."""
    for part in (value, *instance_dict(value).values()):
        adapter = adapter_of(part)
        if adapter.bound_to and (owner := adapter.bound_to(part)):
            error = Bound(f"a {type(value).__name__} is bound to {owner}")
            error.remedy = adapter.remedy
            raise error


class Bound(Unrecordable):
    """A copy of it would be parted from something that the original is tied to."""


class _Pickler(pickle.Pickler):
    known: Known | None
    is_guarded: bool
    root: object
    parts: dict[int, object] | None = None
    """Those of `root`, once they are needed."""

    def reducer_override(self, value: Any) -> Any:
        cls = type(value)
        if cls in REDUCERS:
            return REDUCERS[cls](value)
        if self.is_guarded and (reduced := _reduce_by_adapter(value)):
            return reduced
        if isinstance(value, BaseException):
            return self._reduce_exception(value)
        is_definition = isinstance(value, (type, FunctionType))
        if is_definition and self.known is not None and self.known.is_new(value):
            raise Unrecordable(f"that step defines {value.__name__}, which belongs before it")
        if isinstance(value, type) and "<locals>" in value.__qualname__:
            return _find, (value.__module__, value.__qualname__)
        if isinstance(value, type) and (alias := _alias_of(value)):
            return _find, (value.__module__, alias)
        if cls is ModuleType:
            return importlib.import_module, (value.__name__,)
        if (cls.__module__, cls.__name__) == ("sqlite3", "Row"):
            return _row, (value.keys(), tuple(value))
        if cls is object:
            raise Unrecordable("a bare object() is nothing but its identity")
        if _cleans_up(value):
            raise Unrecordable("it cleans something up when it is collected")
        if is_definition:
            return self._reduce_closure(value) if cls is FunctionType else NotImplemented
        if credentials.is_response(value):
            return _without_credentials(value.__reduce_ex__(_PROTOCOL))
        if self.is_guarded:
            _check_is_free(value)
            if pickles_itself(cls) and not is_vouched_for(cls):
                self._check_is_faithful(value)
        return NotImplemented

    def _reduce_closure(self, function: FunctionType) -> Any:
        known, module = self.known, function.__module__
        is_local = self.is_guarded and "<locals>" in function.__qualname__
        if not is_local or known is None or known.owns(function) or is_standard(module):
            return NotImplemented
        if self.parts is None:
            self.parts = live.parts_of(self.root, through_functions=False)

        def is_recorded_anyway(value: object) -> bool:
            is_constant = type(value) in ATOMS or isinstance(value, type)
            return is_constant or id(value) in (self.parts or ()) or bool(known.path_to(value))

        try:
            return closures.reduced(function, is_recorded_anyway)
        except (AttributeError, ValueError):
            return NotImplemented

    def _check_is_faithful(self, value: object) -> None:
        """Refuses a library's object whose pickle leaves out its tie to a live one."""
        known = self.known
        if known is None or known.is_plain(type(value)):
            return
        kept = live.parts_of(value.__reduce_ex__(_PROTOCOL)[1:3], besides=(id(value),))
        for name, part in attributes(value).items():
            part = part() if isinstance(part, weakref.ref) else part
            if id(part) in kept or live.is_harmless(part) or isinstance(part, _DATA):
                continue
            if known.path_to(part) or not pickles(part, known):
                raise Bound(f"a copy of a {type(value).__name__} loses its {name}")

    def _reduce_exception(self, error: BaseException) -> Any:
        state = exceptions.state_of(error)
        maker: Any
        if arguments := exceptions.detach_response(error):
            maker, state = (type(error), arguments), (error.args, {}, *state[2:])
        elif exceptions.can_rebuild(error):
            maker = _blank_exception, (exceptions.lineage_of(error), exceptions.members_of(error))
        else:
            maker = error.__reduce__()[:2]
        return *maker, state, None, None, exceptions.restore


def _reduce_by_adapter(value: object) -> Any:
    if (reduce := adapter_of(value).reduce) is None:
        return None
    token = COPYING.set(False)
    try:
        return reduce(value)
    finally:
        COPYING.reset(token)


def _without_credentials(reduced: Any) -> Any:
    if len(reduced) < 3 or type(reduced[2]) is not dict:
        return reduced
    return *reduced[:2], credentials.of_response(reduced[2]), *reduced[3:]


class _LenientPickler(_Pickler):
    """Leaves a `Spent` for each handle, as deep inside the user's own objects as it lies."""

    known: Known
    site: str

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, BaseException) or self._can_record(
            type(value) if isinstance(value, _DATA) else value
        ):
            return super().reducer_override(value)
        cls, remedy = type(value), adapter_of(value).remedy
        try:
            if self.is_guarded:
                _check_is_free(value)
        except Bound as error:
            remedy = error.remedy
        else:
            if self.known.is_plain(cls) and not _cleans_up(value) and self._can_record(cls):
                return object.__new__, (cls,), attributes(value), None, None, _set_attributes
        return remains_of(value, self.site, self._can_record, remedy).__reduce__()

    def _can_record(self, value: object) -> bool:
        return pickles(value, self.known)


@pickled_in("pickling")
def _set_attributes(value: object, found: dict[str, Any]) -> None:
    for name, attribute in found.items():
        set_attribute(value, name, attribute)


class _Unpickler(pickle.Unpickler):
    has_fields = False

    def find_class(self, module: str, name: str) -> Any:
        found = _find(module, name)
        self.has_fields |= found is _find or fields.has_fields(found)
        return found


def dumps(value: object, known: Known | None = None, spent_at: str | None = None) -> bytes:
    """With `spent_at`, a handle is no error, and becomes a `Spent` from that site."""
    buffer = io.BytesIO()
    pickler: Any = (_LenientPickler if spent_at else _Pickler)(buffer, _PROTOCOL)
    pickler.root, pickler.known, pickler.site = value, known, spent_at
    pickler.is_guarded = guarded_execution() is not None
    if known:
        pickler.persistent_id = known.path_to
    token = COPYING.set(True)
    try:
        pickler.dump(value)
    except Unrecordable:
        raise
    except Exception as error:
        raise Unrecordable(f"it does not pickle: {exceptions.summary(error)}") from error
    finally:
        COPYING.reset(token)
    return buffer.getvalue()


def loads(data: bytes, known: Known | None = None, *, is_fresh: bool = False) -> Any:
    """`is_fresh` says that the classes are as they were when `data` was made."""
    unpickler: Any = _Unpickler(io.BytesIO(data))
    shared: list[object] = []

    def at(path: Path) -> object:
        assert known is not None
        shared.append(known.at(path))
        return shared[-1]

    if known is not None:
        unpickler.persistent_load = at
    try:
        value = unpickler.load()
        if unpickler.has_fields and not is_fresh:
            for part in unpickler.memo.copy().values():
                if fields.has_fields(type(part)):
                    fields.fill_in(part)
    except Unrecordable:
        raise
    except Exception as error:
        raise Unrecordable(f"it does not unpickle: {exceptions.summary(error)}") from error
    # What refers to an older object may not pickle by itself, and has to be watched all the same.
    if shared and (execution := guarded_execution()):
        execution.made.add_all(unpickler.memo.copy())
    return value
