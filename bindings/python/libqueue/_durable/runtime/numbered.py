"""The futures and tasks of a workflow, which a replay makes again in the same order."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from ..codec.objects import ByType
from ..codec.old_names import pickled_in
from ..state import OWNER, Unrecordable

if TYPE_CHECKING:
    from .branches import Scheduler


class Numbered(ByType):
    """Its number is its hash, so that a set of them has a repeatable order, and is all that a
    record needs of it."""

    def take_a_number(self, scheduler: Scheduler) -> None:
        self._number = next(scheduler.future_numbers)
        scheduler.futures[self._number] = self

    def __hash__(self) -> int:
        return self._number


@pickled_in("branches")
def _future(number: int) -> Any:
    execution = OWNER.get()
    if not (execution and execution.scheduler and number in execution.scheduler.futures):
        raise Unrecordable("a task or a future means nothing outside its run")
    return execution.scheduler.futures[number]


@pickled_in("branches")
def running_loop() -> Any:
    return sys.modules["libqueue._durable.runtime.event_loop"].the_loop()


def reduced(future: Numbered) -> tuple[Any, ...]:
    return _future, (future._number,)
