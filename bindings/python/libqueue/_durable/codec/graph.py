"""What an activity does to the objects that it is given, recorded so that a replay can do it too.

Each object that the call can reach has a *path* from the call's roots. A record names objects by
their paths, so that on replay the same object is changed in place, and a result that was part of
an argument is still part of it. A replay follows those paths and walks nothing else.
"""

from __future__ import annotations

import dataclasses
import functools
import io
from collections import deque
from collections.abc import Iterator
from operator import is_
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FrameType,
    FunctionType,
    GeneratorType,
    MethodType,
    ModuleType,
)
from typing import TYPE_CHECKING, Any, TypeAlias

from ..._native import Frameless
from ..instrument.names import is_a, public_name
from ..state import Unrecordable, guarded_execution
from . import pickling
from .aspects import ASPECTS, NOT_STARTED, Variables
from .classes import NO_ADAPTER, adapter_of
from .live import holds_client, is_native
from .objects import ATOMS, VALUES, ByType, Plain, whole_digest_of
from .spent import Spent
from .stand_ins import Content

if TYPE_CHECKING:
    from ..instrument.sources import Scope

Path: TypeAlias = tuple[Any, ...]
"""A root's name, then an aspect and a key for each step down."""

Change: TypeAlias = tuple[object, str, Any]
"""An object, an aspect of it, and what has become of that."""

_CONTAINERS: dict[type, str] = {
    list: "items",
    deque: "items",
    tuple: "items",
    dict: "entries",
    set: "members",
    bytearray: "bytes",
}
_WRAPPERS = (
    MethodType,
    BuiltinFunctionType,
    functools.partial,
    property,
    staticmethod,
    classmethod,
    Frameless,
    FrameType,
)
_PLAIN = {
    "types.SimpleNamespace",
    "queue.Queue",
    "threading.Event",
    "csv.DictReader",
    "csv.DictWriter",
}
_INERT = (*VALUES, ByType, Spent, CodeType, BaseException, frozenset)
_MISSING = object()


def _labelled(contents: list[Any] | dict[Any, Any]) -> Iterator[tuple[object, object]]:
    if isinstance(contents, list):
        yield from enumerate(contents)
        return
    for position, (key, value) in enumerate(contents.items()):
        if type(key) in (str, int):
            yield key, value
        else:
            yield from (((position, 0), key), ((position, 1), value))


class Known:
    """The objects that a call can reach from its `roots`, as a replay finds them."""

    def __init__(self, scope: Scope, roots: dict[str, object]) -> None:
        self.roots = roots
        self._scope = scope
        self._contents: dict[tuple[int, str], Any] = {}

    def owns(self, function: FunctionType) -> bool:
        return self._scope.owns(function.__code__.co_filename)

    def is_plain(self, cls: type) -> bool:
        """Whether an instance is no more than its attributes."""
        return (
            self._scope.owns_module(cls.__module__)
            or dataclasses.is_dataclass(cls)
            or issubclass(cls, Plain)
            or any(public_name(it.__module__, it.__name__) in _PLAIN for it in cls.__mro__)
        )

    def path_to(self, value: object) -> Path | None:
        return None

    def is_new(self, definition: Any) -> bool:
        return False

    def at(self, path: Path) -> object:
        found = self.roots[path[0]]
        for aspect, key in zip(path[1::2], path[2::2], strict=True):
            if (id(found), aspect) not in self._contents:
                self._contents[id(found), aspect] = ASPECTS[aspect].read(found)
            contents = self._contents[id(found), aspect]
            if type(key) is tuple:
                if (id(contents), "pairs") not in self._contents:
                    self._contents[id(contents), "pairs"] = list(contents.items())
                found = self._contents[id(contents), "pairs"][key[0]][key[1]]
            else:
                found = contents[key]
        return found


class Snapshot(Known):
    """The same on a first run, with what each object held before the call."""

    def __init__(self, scope: Scope, function: object = None) -> None:
        super().__init__(scope, {})
        self._function = function
        execution = guarded_execution()
        self._made = execution.made if execution else None
        self.size = 0
        # By id: the object, its parent's id, and the last steps of its path.
        self._places: dict[int, tuple[object, int | None, Path]] = {}
        self._watched: list[tuple[object, str, Any]] = []

    def __len__(self) -> int:
        return len(self._places)

    def add(
        self, name: str, root: object, *, is_watched: bool = True, is_deep: bool = False
    ) -> None:
        """`is_deep` follows the user's functions and classes to the globals that they name."""
        self.roots[name] = root
        if type(root) in ATOMS or id(root) in self._places:
            return
        self._places[id(root)] = root, None, (name,)
        unvisited = deque([(root, False)] if is_watched else [])
        while unvisited:
            node, is_in_library = unvisited.popleft()
            aspects = self._aspects_of(node, is_deep, is_in_library)
            is_in_library = aspects == ["attributes"] and (is_in_library or self._pickles(node))
            for aspect in aspects:
                contents = self._contents[id(node), aspect] = ASPECTS[aspect].read(node)
                if ASPECTS[aspect].is_opaque or (ASPECTS[aspect].write and not is_a(node, tuple)):
                    self._watched.append((node, aspect, contents))
                if ASPECTS[aspect].is_opaque:
                    self.size += len(contents) // 1000 if type(contents) is bytes else 0
                    continue
                self.size += len(contents) + 20
                values = contents.values() if type(contents) is dict else contents
                if ATOMS.issuperset(map(type, values)) and ATOMS.issuperset(map(type, contents)):
                    continue
                for key, child in _labelled(contents):
                    if (
                        type(child) not in ATOMS
                        and id(child) not in self._places
                        and not self._is_shared(child)
                    ):
                        self._places[id(child)] = child, id(node), (aspect, key)
                        unvisited.append((child, is_in_library))

    def _pickles(self, node: object) -> bool:
        """Of one that is watched by its attributes: whether it is a library's that is known to."""
        is_made = self._made is not None and (id(node) in self._made or adapter_of(node).is_plain)
        return not is_made and not self.is_plain(type(node))

    def _is_shared(self, value: Any) -> bool:
        """Whether it is a library's, or as good as an atom, so that its name or value will do."""
        if is_a(value, (type, ModuleType)):
            name = value.__module__ if is_a(value, type) else value.__name__
            return not self._scope.owns_module(name)
        return is_a(value, VALUES) or (type(value) is tuple and not value)

    def _aspects_of(self, node: Any, is_deep: bool, is_in_library: bool) -> list[str]:
        cls = type(node)
        if aspect := _CONTAINERS.get(cls):
            return [aspect]
        if issubclass(cls, _INERT):
            return []
        if cls is FunctionType:
            if self._scope.owns(node.__code__.co_filename):
                return ["closure", "globals"] if is_deep else ["closure"]
            return ["closure"] if "__wrapped__" in vars(node) else []
        if issubclass(cls, (type, ModuleType)):
            return ["namespace"] if is_deep and not self._is_shared(node) else []
        if cls in (CellType, Variables):
            return ["cell" if cls is CellType else "variables"]
        if issubclass(cls, _WRAPPERS) or cls.__name__ == "_lru_cache_wrapper":
            return ["referents"]
        if issubclass(cls, Content):
            return ["position"]
        adapter = adapter_of(node) if self._made is not None else NO_ADAPTER
        if adapter.state is not None:
            if not adapter.is_client:
                return ["state", "parts", "clients"]
            return ["state", "parts", *["attributes"] * self._scope.owns_module(cls.__module__)]
        containers = [aspect for base, aspect in _CONTAINERS.items() if issubclass(cls, base)]
        if containers or adapter.is_plain or self.is_plain(cls):
            return [*containers, "attributes", *["class"] * is_deep]
        return self._aspects_of_foreign(node, is_in_library)

    def _aspects_of_foreign(self, node: Any, is_in_library: bool) -> list[str]:
        cls: Any = type(node)
        name = public_name(cls.__module__, cls.__name__)
        if name.startswith(("libqueue.", "logging.")):
            return []
        if name == "xml.etree.ElementTree.Element":
            return ["items", "element"]
        if hasattr(cls, "hexdigest") or name in ("zlib.Compress", "zlib.Decompress"):
            return ["hash"]
        if hasattr(cls, "__length_hint__") and hasattr(cls, "__next__"):
            return ["remaining", "referents"]
        if cls in (GeneratorType, enumerate) or name.startswith("itertools."):
            return ["progress", "referents"]
        if cls in (map, filter, zip) or name.startswith(
            ("csv.", "builtins.dict_", "builtins.memoryview")
        ):
            return ["referents"]
        is_bare = cls.__new__ is object.__new__ and not pickling.pickles_itself(cls)
        if is_bare and is_in_library:
            return ["attributes"]
        if self._made is not None and id(node) in self._made and is_bare:
            return ["attributes"]
        if ASPECTS["pickled"].read(node) is not None:
            # A client must keep its identity, which it would lose inside a pickle.
            is_open = is_bare or (self._made is not None and holds_client(node))
            return ["attributes" if is_open else "pickled"]
        if self._made is not None and id(node) in self._made and not is_native(cls):
            return ["attributes", "clients"]
        # It is a handle on something outside, which the activity may use.
        return ["settings"] if self._made is None else ["settings", "clients"]

    def path_to(self, value: object) -> Path | None:
        if id(value) not in self._places:
            return None
        _, parent, path = self._places[id(value)]
        while parent is not None:
            _, parent, above = self._places[parent]
            path = above + path
        return path

    def is_new(self, definition: Any) -> bool:
        """Whether the step itself defined a class or function that has no path. A replay skips the
        step, and so would not have it."""
        module, name = definition.__module__, str(definition.__qualname__)
        if isinstance(variables := self.roots.get("variables"), Variables):
            frame = variables.frame
            variable = name.rpartition(f"{frame.f_code.co_name}.<locals>.")[2]
            if module == frame.f_globals.get("__name__") and variable in variables.names:
                return True
        return name.startswith(f"{getattr(self._function, '__qualname__', '')}.<locals>.")

    def root_of(self, identity: int) -> str | None:
        path = self.path_to(self._places[identity][0]) if identity in self._places else None
        return path and path[0]  # type: ignore[return-value]

    def files(self) -> list[Any]:
        return [
            node
            for node, aspect, _ in self._watched
            if aspect == "settings" and is_a(node, io.IOBase)
        ]

    def changes(self) -> list[Change]:
        found: list[Change] = []
        for node, aspect, before in self._watched:
            after = ASPECTS[aspect].read(node)
            if ASPECTS[aspect].is_opaque:
                if after != before:
                    found.append((node, aspect, _opaque_change(node, aspect, before, after)))
            elif not _is_same(before, after):
                found.append((node, aspect, _difference(aspect, before, after)))
        return found


def _is_same(before: Any, after: Any) -> bool:
    return (
        len(before) == len(after)
        and all(map(is_, before, after))
        and (type(before) is list or all(map(is_, before.values(), after.values())))
    )


def _difference(aspect: str, before: Any, after: Any) -> tuple[Any, Any]:
    """What is kept of the old contents, and the rest. Applying it twice does no harm."""
    if type(before) is list:
        same = list(map(is_, before, after)) if aspect == "items" else []
        kept = same.index(False) if False in same else len(same)
        return kept, after[kept:]
    removed = [key for key in before if key not in after]
    updates = {key: value for key, value in after.items() if before.get(key, _MISSING) is not value}
    is_in_order = all(map(is_, (key for key in before if key in after), after))
    if (is_in_order or aspect != "entries") and ATOMS.issuperset(map(type, [*removed, *updates])):
        return removed, updates
    return None, after


def _opaque_change(node: Any, aspect: str, before: Any, after: Any) -> object:
    kind = type(node).__name__
    if aspect == "progress":
        # A generator that went from its start to its end needs only closing.
        return after is None and before == NOT_STARTED
    if aspect == "state" and after is not None:
        before = before or {}
        changed = {name: data for name, data in after.items() if before.get(name, b"") != data}
        if lost := [name for name, data in changed.items() if data is None]:
            raise Unrecordable(f"it left in the {lost[0]} of a {kind} what does not pickle")
        return changed
    if aspect == "hash":
        raise Unrecordable(f"it changed a {kind} from outside, whose state cannot be saved")
    if aspect == "pickled" and after is not None:
        try:
            ASPECTS[aspect].write(pickling.loads(before), after)  # type: ignore[misc]
        except Exception as error:
            raise Unrecordable(f"it changed a {kind} in a way that cannot be done again") from error
    return after


def apply(changes: list[Change], is_replay: bool) -> list[object]:
    """Returns the objects whose changes could not be kept: iterators that have lost their place,
    and what no longer pickles."""
    lost = []
    for node, aspect, change in changes:
        read, write = ASPECTS[aspect].read, ASPECTS[aspect].write
        if write is None:
            if change and isinstance(node, GeneratorType):
                node.close()
            else:
                lost.append(node)
        elif ASPECTS[aspect].is_opaque:
            if change is None:
                lost.append(node)
            elif is_replay:
                write(node, change)
        else:
            write(node, _contents_after(read(node), change))
    return lost


def _contents_after(contents: Any, change: tuple[Any, Any]) -> Any:
    kept, rest = change
    if type(kept) is int:
        return contents[:kept] + rest
    if kept is None:
        return rest
    removed = set(kept)
    return {key: value for key, value in contents.items() if key not in removed} | rest


def beyond_the_present(changes: list[Change], is_replay: bool) -> tuple[list[Change], list[object]]:
    """Leaves out what is so already, which keeps the objects that the workflow itself has put in
    place. On the first run that is everything. Returns the containers that still change too."""
    left, changed = [], []
    for node, aspect, change in changes:
        if ASPECTS[aspect].is_opaque or ASPECTS[aspect].write is None:
            left.append((node, aspect, change))
        elif is_replay:
            present = ASPECTS[aspect].read(node)
            wanted = _keeping_equals(present, _contents_after(present, change))
            if not _is_same(present, wanted):
                left.append((node, aspect, (None, wanted)))
                changed.append(node)
    return left, changed


def _keeping_equals(present: Any, wanted: Any) -> Any:
    def choose(ours: object, recorded: object) -> object:
        is_equal = ours is recorded or whole_digest_of(ours) == whole_digest_of(recorded)
        return ours if is_equal else recorded

    if type(wanted) is list:
        return [*map(choose, present, wanted), *wanted[len(present) :]]
    keys = {key: key for key in present}
    return {keys.get(key, key): choose(present.get(key, it), it) for key, it in wanted.items()}
