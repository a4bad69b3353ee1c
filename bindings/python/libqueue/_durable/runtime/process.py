"""The state of the process: its directory, environment, `sys.path` and random generators.

Whatever an activity does to them is part of its step, whichever call did it.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from ..._native import Frameless
from ..codec.objects import ByType
from ..state import OWNER

if TYPE_CHECKING:
    from .execution import Execution

_T = TypeVar("_T")
Whereabouts = tuple[str | None, dict[bytes, bytes]]
# Decoding each of them for each activity would cost more than its sync.
_UNDECODED: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]


def _directory() -> str | None:
    try:
        return os.getcwd()
    except OSError:
        return None


_variables = _UNDECODED.copy


def _set_variables(changes: dict[bytes, bytes | None]) -> None:
    for name, value in changes.items():
        if value is None:
            os.environb.pop(name, None)
        else:
            os.environb[name] = value


def _changed_variables(
    before: dict[bytes, bytes], after: dict[bytes, bytes]
) -> dict[bytes, bytes | None]:
    return {name: after.get(name) for name in before | after if before.get(name) != after.get(name)}


def whereabouts() -> Whereabouts:
    return _directory(), _variables()


def go_back_to(earlier: Whereabouts) -> None:
    directory, variables = earlier
    if directory is not None and directory != _directory():
        os.chdir(directory)
    _set_variables(_changed_variables(_variables(), variables))


def _numpy_state() -> tuple[Any, ...] | None:
    with suppress(AttributeError, ValueError):
        name, words, *rest = sys.modules["numpy.random"].get_state()
        return name, words.tobytes(), *rest
    return None


class Process:
    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self._at_start = whereabouts()
        self._missed_directory: str | None = None
        self.handlers: list[Any] = []
        """The logging handlers that the run has made."""

    def state(self) -> tuple[Any, ...]:
        chance = self._execution.chance.global_state()
        numpy = _numpy_state() if "numpy.random" in sys.modules else None
        return _directory(), _variables(), chance, numpy, sys.path[:]

    def changes(self, before: tuple[Any, ...]) -> dict[str, Any]:
        after = self.state()
        if after == before:
            return {}
        names = ("directory", "environment", "random", "numpy", "path")
        changed = {
            name: new
            for name, old, new in zip(names, before, after, strict=True)
            if old != new and new
        }
        if "environment" in changed:
            changed["environment"] = _changed_variables(before[1], after[1])
        return changed

    def take_effect(self, effects: dict[str, Any], is_replay: bool) -> None:
        if "random" in effects:
            self._execution.chance.set_global_state(effects["random"])
        if not is_replay:
            return
        if directory := effects.get("directory"):
            # A later step may have removed it, and then another step has left it again.
            self._missed_directory = directory
            with suppress(OSError):
                os.chdir(directory)
                self._missed_directory = None
        _set_variables(effects.get("environment", {}))
        if "path" in effects:
            sys.path[:] = effects["path"]
        if "numpy" in effects and (numpy := sys.modules.get("numpy")):
            name, words, *rest = effects["numpy"]
            numpy.random.set_state((name, numpy.frombuffer(words, "uint32"), *rest))

    def catch_up(self) -> None:
        if (directory := self._missed_directory) is not None:
            self._missed_directory = None
            try:
                os.chdir(directory)
            except OSError as error:
                self._execution.refuse(
                    f"cannot go back into {directory} ({error.strerror}); restore that folder"
                )

    def has_moved(self) -> bool:
        """Whether its directory or its environment is not as the run found it."""
        return self._at_start != (_directory(), _UNDECODED)

    def restore(self) -> None:
        """Leaves a worker as the run found it, for the next."""
        go_back_to(self._at_start)

    def environment(self, value: object) -> object:
        return _ENVIRONMENT if value is os.environ else value


def _read(name: str, function: Callable[..., _T], *args: Any) -> _T:
    execution = OWNER.get()
    if execution is None or not execution.is_in_workflow():
        return function(*args)
    return execution.step(name, function, *args, only_reads=True)


class Environment(ByType, MutableMapping[str, str]):
    """`os.environ`, whose reads are steps. Writes are made on a replay too."""

    @Frameless
    def __getitem__(self, name: str) -> str:
        if (value := _read("os.environ", os.environ.get, name)) is None:
            raise KeyError(name)
        return value

    def copy(self) -> dict[str, str]:
        return _read("os.environ.copy", os.environ.copy)

    def __iter__(self) -> Iterator[str]:
        return iter(_read("os.environ.keys", lambda: list(os.environ)))

    def __len__(self) -> int:
        return _read("os.environ.__len__", os.environ.__len__)

    def __setitem__(self, name: str, value: str) -> None:
        os.environ[name] = value

    def __delitem__(self, name: str) -> None:
        self[name]
        os.environ.pop(name, None)

    def setdefault(self, key: str, default: str = "") -> str:
        self[key] = value = self.get(key, default)
        return value

    def __or__(self, other: Any) -> Any:
        return self.copy() | dict(other)

    def __ror__(self, other: Any) -> Any:
        return dict(other) | self.copy()

    def __repr__(self) -> str:
        return f"environ({self.copy()!r})"


_ENVIRONMENT = Environment()
