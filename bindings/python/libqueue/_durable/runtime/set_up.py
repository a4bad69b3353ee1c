"""A library's function that only changes that library's globals, as `configure` does.

Its result is recorded as any other is. A process that has not made the call makes it again on a
replay, for the sake of the globals. One that has, such as a worker that parked the run, does not.
"""

from __future__ import annotations

import contextvars
import logging
import sys
import threading
from collections import OrderedDict
from operator import is_
from queue import Queue
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from ..codec import live, pickling
from ..codec.objects import ATOMS, instance_dict
from ..instrument.names import is_a, is_standard

if TYPE_CHECKING:
    from .execution import Execution
    from .watch import Given

_SMALL = 200
_MAX_RUNS = 10_000

_made_here: OrderedDict[str, int] = OrderedDict()
"""For the latest runs that have any, the number of the last such step that this process made."""
_lock = threading.Lock()


class SetUp:
    """The globals of a plain function's module and package, and the terminal's, before its call."""

    def __init__(self, given: Given) -> None:
        function = getattr(given.function, "__func__", given.function)
        is_global = given.self is None or is_a(given.self, type)
        self._namespaces = []
        if is_global and type(function) is FunctionType and not is_standard(function.__module__):
            package = sys.modules.get(str(function.__module__).partition(".")[0])
            owners = (it for it in (package, given.self) if it is not None)
            self._namespaces = [function.__globals__, *map(vars, owners)]
        self._before, self._context = self._read(), contextvars.copy_context()

    def _values(self) -> list[Any]:
        entries = (entry for namespace in self._namespaces for entry in list(namespace.items()))
        return [value for name, value in entries if not name.startswith("__")]

    def _read(self) -> list[object]:
        if not self._namespaces:
            return []
        found: list[object] = [sys.stdout, sys.stderr, sys.excepthook, logging.root.level]
        module = self._namespaces[0].get("__name__")
        for value in self._values():
            if type(value) is not ModuleType:
                found.append(value)
                is_own_class = is_a(value, type) and value.__module__ == module
                if is_own_class or not (type(value) in ATOMS or callable(value)):
                    found += _contents(value)
        return found

    def has_changed(self) -> bool:
        after = self._read()
        is_same = len(after) == len(self._before) and all(map(is_, self._before, after))
        return not is_same and not any(map(_may_hide_an_effect, self._values()))

    def has_changed_the_context(self) -> bool:
        """Each pass through a workflow has a new one, in any process."""
        variables = contextvars.copy_context().items() if self._namespaces else ()
        is_changed = any(self._context.get(it, self) is not value for it, value in variables)
        return is_changed and not any(map(_may_hide_an_effect, self._values()))


def _contents(value: Any) -> list[object]:
    if type(value) in (list, set):
        return [*value] if len(value) < _SMALL else []
    mapping = (
        value if type(value) is dict else vars(value) if is_a(value, type) else instance_dict(value)
    )
    return [*mapping.values()] if len(mapping) < _SMALL else []


def _may_hide_an_effect(value: Any) -> bool:
    """An extension, a handle or a thread can do what the backstop does not see."""
    if is_a(value, (ModuleType, type)) or callable(value):
        module = value.__name__ if is_a(value, ModuleType) else getattr(value, "__module__", None)
        return module in ("ctypes", "cffi") or (not is_standard(module) and _has_extension(module))
    if type(value) is contextvars.ContextVar:
        return False
    parts = live.parts_of(value).values()
    has_thread = any(is_a(it, (threading.Thread, Queue)) for it in parts)
    return has_thread or live.opaque_part(value, pickling.pickles) is not None


def _has_extension(module: object) -> bool:
    package = str(module).partition(".")[0]
    # By its own name, since a package can list another's modules under its name, as requests does.
    members = map(instance_dict, list(sys.modules.values()))
    return any(
        str(it.get("__name__")).partition(".")[0] == package
        and str(it.get("__file__")).endswith(".so")
        for it in members
    )


def is_new_here(execution: Execution) -> bool:
    """Of the step that has just ended. It is not new after this."""
    id, number = execution.run.id, execution.run.step_number() - 1
    with _lock:
        last = _made_here.pop(id, 0)
        _made_here[id] = max(last, number)
        if len(_made_here) > _MAX_RUNS:
            _made_here.popitem(last=False)
    return number > last
