"""Which code is the user's own, and giving that code its hooks."""

from __future__ import annotations

import gc
import os
import sys
import sysconfig
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ..._errors import InvalidError
from ..state import PACKAGE
from .rewrite import compile_hooked

_INSTALLED = {"site-packages", "dist-packages"}
_LIBRARIES = (
    os.path.realpath(sysconfig.get_path("stdlib")) + os.sep,
    os.path.realpath(PACKAGE) + os.sep,
)

_lock = threading.RLock()
# By id, since code objects compare by value. Holding them keeps their ids taken.
_hooked: dict[int, CodeType] = {}


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def hooked_code(source: bytes, filename: str) -> CodeType:
    code = compile_hooked(source, filename)
    _hooked.update((id(part), part) for part in _nested(code))
    return code


def is_hooked(code: CodeType) -> bool:
    return id(code) in _hooked


def names_in(code: CodeType) -> set[str]:
    """The globals and attributes that it names, or that the functions within it do."""
    return {name for part in _nested(code) for name in part.co_names}


def _by_place(code: CodeType) -> dict[tuple[str, int, int], CodeType]:
    found, counts = {}, Counter[tuple[str, int]]()
    for part in _nested(code):
        place = part.co_name, part.co_firstlineno
        found[(*place, counts[place])] = part
        counts[place] += 1
    return found


class _Source:
    """The hooked twin of each function in a file."""

    def __init__(self, source: bytes, filename: str) -> None:
        # Its import has given them already.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            plain = _by_place(compile(source, filename, "exec", dont_inherit=True))
            self._by_place = _by_place(hooked_code(source, filename))
        self._by_value = {code: self._by_place.get(place) for place, code in plain.items()}

    def twin(self, function: FunctionType) -> CodeType | None:
        code = function.__code__
        twin = self._by_value.get(code)
        # Another loader, such as pytest's, may have changed the code. Python's own has not, and
        # then it is the file that has changed.
        if twin is None and type(function.__globals__.get("__loader__")) is not SourceFileLoader:
            twin = self._by_place.get((code.co_name, code.co_firstlineno, 0))
        return twin if twin and twin.co_freevars == code.co_freevars else None


_parsed = cache(_Source)


class Scope:
    """The user's own code: the files under one folder, but for installed packages."""

    def __init__(self, root: str) -> None:
        self.has_finalizers = False
        """Whether the user's code has made an object with a `__del__`."""
        self._roots = [root]
        self._usual_path = set(map(os.path.realpath, sys.path))
        self._is_own: dict[str, bool] = {}
        self._sources: dict[str, list[_Source]] = {}
        """Each version of a file that has been seen, the newest first."""

    def owns(self, filename: str) -> bool:
        if filename not in self._is_own:
            path = os.path.realpath(filename)
            self._is_own[filename] = any(
                not filename.startswith("<")
                and (path + os.sep).startswith(os.path.join(root, ""))
                and not path.startswith(_LIBRARIES)
                and _INSTALLED.isdisjoint(path.removeprefix(root).split(os.sep))
                for root in self._roots
            )
        return self._is_own[filename]

    def owns_module(self, name: object) -> bool:
        module = sys.modules.get(name) if isinstance(name, str) else None
        if module is None:
            # One that was loaded by hand, which an installed package never is.
            return isinstance(name, str) and name.partition(".")[0] not in sys.modules
        filename = vars(module).get("__file__")
        return isinstance(filename, str) and filename.endswith(".py") and self.owns(filename)

    def mentions(self, code: CodeType, variables: dict[str, Any]) -> Iterator[tuple[str, object]]:
        """Each name in `code`, and in the user's functions that it names, with its value if any."""
        unread, seen = [(code, variables)], {id(code)}
        while unread:
            code, variables = unread.pop()
            for name in names_in(code).union(code.co_freevars):
                yield name, (value := variables.get(name))
                if type(value) is not FunctionType or id(value.__code__) in seen:
                    continue
                seen.add(id(value.__code__))
                if self.owns(value.__code__.co_filename):
                    unread.append((value.__code__, variables_of(value)))

    def read(self, filename: str) -> None:
        """Keeps the file as it is now, for the functions that have been loaded from that."""
        versions = self._sources.setdefault(filename, [])
        with suppress(OSError, SyntaxError, ValueError):
            if (source := _parsed(Path(filename).read_bytes(), filename)) not in versions:
                versions.insert(0, source)

    def hook(self, function: FunctionType) -> bool:
        """Hooks `function`, and with it all of the user's functions that exist, since operators
        and libraries call them too. False means that its source is gone or has changed."""
        if id(function.__code__) not in _hooked:
            with _lock:
                # By itself too, since `gc.freeze` hides what it has frozen.
                self._swap_code(function)
                if id(function.__code__) not in _hooked:
                    # Its module may have been edited and loaded again.
                    self.read(function.__code__.co_filename)
                    self._swap_code(function)
                for found in gc.get_objects():
                    if type(found) is FunctionType and id(found.__code__) not in _hooked:
                        self._swap_code(found)
        return id(function.__code__) in _hooked

    def _swap_code(self, function: FunctionType) -> None:
        filename = function.__code__.co_filename
        if self.owns(filename):
            if filename not in self._sources:
                self.read(filename)
            twins = (source.twin(function) for source in self._sources[filename])
            function.__code__ = next(filter(None, twins), function.__code__)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """As an entry of `sys.meta_path`, hooks the top level of modules too."""
        spec = PathFinder.find_spec(name, path, target)
        if spec and path is None:
            self._follow_sys_path(spec)
        if (
            spec
            and spec.origin
            and type(spec.loader) is SourceFileLoader
            and self.owns(spec.origin)
        ):
            spec.loader = _HookingLoader(name, spec.origin)
            return spec
        return None

    def _follow_sys_path(self, spec: ModuleSpec) -> None:
        """A module is the user's too if the script has put its folder on `sys.path`."""
        for place in map(Path, spec.submodule_search_locations or [str(spec.origin)]):
            folder = place.parent.resolve()
            if str(folder) not in self._usual_path and _INSTALLED.isdisjoint(folder.parts):
                self._roots.append(os.path.realpath(place))


def variables_of(function: FunctionType) -> dict[str, Any]:
    found = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            found[name] = cell.cell_contents
    return found


class _HookingLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        return hooked_code(self.get_data(self.path), self.path)


scope_under: Callable[[str], Scope] = cache(Scope)


def scope_of(function: FunctionType) -> Scope:
    """Everything beside the function's module or package. If that is installed, then just it."""
    path = Path(function.__code__.co_filename).resolve()
    top = path
    while (top.parent / "__init__.py").exists() and top.parent != top:
        top = top.parent
    return scope_under(str(top if top.parent.name in _INSTALLED else top.parent))


def unreadable(function: FunctionType) -> InvalidError:
    code = function.__code__
    if os.path.isfile(code.co_filename):
        cause = f"{code.co_filename} has changed since it was imported; start the program again"
    else:
        cause = (
            f"it comes from {code.co_filename}, as at a prompt, in a notebook or with python -c; "
            "define it in a .py file, and import that"
        )
    return InvalidError(f"cannot read the source of {function.__name__}(), to rewrite it: {cause}")
