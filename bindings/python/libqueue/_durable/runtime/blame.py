"""Which step an exception came from, so that `retry` can make that call again."""

from __future__ import annotations

import sys

_FEW = 16


class Failures:
    """The exceptions of a run's steps, by identity. An exception takes no weak reference."""

    def __init__(self) -> None:
        self.steps: dict[int, tuple[BaseException, int]] = {}
        self._count_when_pruned = 0

    def note(self, error: BaseException, step: int) -> None:
        self.steps[id(error)] = error, step

    def forget_the_handled(self) -> None:
        """Lets go of those that nothing else holds, and so of all that their frames do."""
        if len(self.steps) <= _FEW or len(self.steps) >= 2 * self._count_when_pruned:
            unheld = (BaseException(), 0)
            floor = sys.getrefcount(unheld[0])
            self.steps = {
                key: it for key, it in self.steps.items() if sys.getrefcount(it[0]) > floor
            }
            self._count_when_pruned = len(self.steps)

    def step_behind(self, error: BaseException) -> int | None:
        """A `__context__` does not count: what fails in a handler may have a cause of its own."""
        seen = set()
        cause: BaseException | None = error
        while cause is not None and id(cause) not in seen:
            if id(cause) in self.steps:
                return self.steps[id(cause)][1]
            if type(cause).__name__.endswith("ExceptionGroup"):
                steps = map(self.step_behind, getattr(cause, "exceptions", ()))
                return min(filter(None, steps), default=None)
            seen.add(id(cause))
            cause = cause.__cause__
        return None
