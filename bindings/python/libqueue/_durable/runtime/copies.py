"""Notices a change to the copy of an object whose original its library still holds, as an identity
map does. The library would never see the change."""

from __future__ import annotations

import gc
import weakref
from contextlib import suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .execution import Execution

_MAX_ITEMS = 1000


class Copies:
    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        # By the copy's id, for as long as both it and its original are alive.
        self._pairs: dict[int, tuple[weakref.ref[Any], weakref.ref[Any], str]] = {}

    def note(self, name: str, original: Any, copy: Any) -> None:
        if type(copy) in (list, tuple):
            for pair in zip(original[:_MAX_ITEMS], copy, strict=False):
                self._note_one(name, *pair)
        else:
            self._note_one(name, original, copy)

    def _note_one(self, name: str, original: object, copy: object) -> None:
        if copy is original or type(copy).__module__ == "builtins":
            return
        pairs, key = self._pairs, id(copy)

        def forget(_: object) -> None:
            pairs.pop(key, None)

        with suppress(TypeError):
            pairs[key] = weakref.ref(original, forget), weakref.ref(copy, forget), name

    def check_is_alone(self, copy: object) -> None:
        """Before it is changed."""
        if self._pairs and id(copy) in self._pairs:
            gc.collect()
            if pair := self._pairs.get(id(copy)):
                self._execution.refuse(
                    f"changes a {type(copy).__name__} that is a copy of what {pair[2]}() returned, "
                    "and the library would not see that in the one that it holds; get it and "
                    "change it in one function marked @libqueue.activity"
                )
