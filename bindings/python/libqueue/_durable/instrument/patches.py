"""Changes to libraries, which only a process that executes workflows gets."""

from __future__ import annotations

import functools
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Patch = Callable[[Any], object]

_waiting: defaultdict[str, list[Patch]] = defaultdict(list)
_lock = threading.RLock()


def after_import(*modules: str) -> Callable[[Patch], Patch]:
    """Has a function called with each of `modules`, once that is imported and `install` called."""

    def register(patch: Patch) -> Patch:
        for module in modules:
            _waiting[module].append(patch)
        return patch

    return register


def _apply(name: str, module: ModuleType) -> None:
    for patch in _waiting.pop(name, ()):
        patch(module)


class _Finder:
    """Finds what the other finders do, and patches it before its import returns."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _waiting:
            return None
        others = (it for it in sys.meta_path if it is not self and hasattr(it, "find_spec"))
        spec = next(filter(None, (it.find_spec(name, path, target) for it in others)), None)
        if spec is not None and (loader := spec.loader) is not None:
            execute = loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                _apply(module.__name__, module)

            loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec


_FINDER = _Finder()


def install() -> None:
    with _lock:
        if _FINDER not in sys.meta_path:
            sys.meta_path.insert(0, _FINDER)
            for name in _waiting.keys() & sys.modules.keys():
                _apply(name, sys.modules[name])


def around(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Has each call of `owner.name` go to `wrapper`, which is given the original first. The rules
    and `inspect` still see the original's name."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    if not hasattr(original, "__module__"):
        wrapped.__module__ = original.__objclass__.__module__
    setattr(owner, name, wrapped)
