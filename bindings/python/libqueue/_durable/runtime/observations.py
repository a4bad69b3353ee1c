"""What the backstop has seen a step do, and the reads that it has seen outside any."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .steps import warn

if TYPE_CHECKING:
    from .execution import Execution
    from .transactions import Database


class Observations:
    def __init__(self, wants_effects: bool, forbids_effects: bool = False) -> None:
        self.wants_effects = wants_effects
        """Whether it matters if the step has any, which takes a look at the stack to tell."""
        self.forbids_effects = forbids_effects
        self.has_effect = False
        self.paths_read: set[str] = set()
        self.databases: dict[int, tuple[Any, Database] | None] = {}
        """By the connection's id. None is for one whose transaction began outside the run."""


def fingerprints(paths: Iterable[str]) -> dict[str, int | None]:
    return {path: _fingerprint(path) for path in paths}


def _fingerprint(path: str) -> int | None:
    try:
        if os.path.isdir(path):
            return zlib.crc32(b"/".join(sorted(os.listdir(os.fsencode(path)))))
        # Reading a pipe would take its data from the program.
        return zlib.crc32(Path(path).read_bytes()) if os.path.isfile(path) else None
    except OSError:
        return None


class Reads:
    """The files and folders that a library has read inline. Whether it does can depend on its
    caches, so that is no step. The next step keeps their fingerprints instead."""

    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self._seen: dict[str, int | None] = {}
        self.unrecorded: dict[str, int | None] = {}

    def note(self, path: str) -> None:
        execution, is_first = self._execution, path not in self._seen
        with execution.apart():
            self._seen[path] = self.unrecorded[path] = _fingerprint(path)
        if is_first:
            warn(
                execution,
                f"{path} is read outside a step, so the run cannot be resumed if that changes; "
                "read it with open(), or in a function marked @libqueue.activity",
            )

    def check(self, recorded: dict[str, int | None]) -> None:
        for path, fingerprint in recorded.items():
            self.unrecorded.pop(path, None)
            if self._seen.get(path, fingerprint) != fingerprint:
                self.refuse_changed(path)

    def refuse_changed(self, path: str) -> None:
        self._execution.refuse(
            f"depends on {path}, which a library reads outside a step, and which has changed; "
            "put it back, or fork the run from an earlier step"
        )

    def hint(self) -> str:
        if not (self.unrecorded and self._execution.is_replaying):
            return ""
        return f" (after a library's read of {', '.join(self.unrecorded)}, which may have changed)"
