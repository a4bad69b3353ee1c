"""Random draws. One step records a generator's state, and the draws up to the next activity follow.

If the generator is shared, the run meanwhile draws from a copy, and the real one has a new seed, so
that other threads can neither disturb those draws nor repeat them.
"""

from __future__ import annotations

import random
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from ..instrument.names import receiver_of

if TYPE_CHECKING:
    from .execution import Execution

_GLOBAL: random.Random = receiver_of(random.random)


class Chance:
    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self.copies: dict[random.Random, random.Random] = {}
        self.made: WeakSet[random.Random] = WeakSet()
        self._left: dict[random.Random, object] = {}
        """The state in which the run last left each, which the journal need not repeat."""

    def copy_of(self, generator: random.Random) -> random.Random:
        if generator not in self.copies:
            left = self._left.get(generator)
            is_shared = generator is _GLOBAL or not (
                self._execution.is_script or generator in self.made
            )

            def take_state() -> object:
                if left and self._is_out_of_reach(generator):
                    return None
                state = generator.getstate()
                if is_shared:
                    generator.seed()
                return None if state == left else state

            state: Any = self._execution.step("random", take_state, only_reads=True) or left
            self.copies[generator] = random.Random(0) if is_shared else generator
            self.copies[generator].setstate(state)
        return self.copies[generator]

    def _is_out_of_reach(self, generator: random.Random) -> bool:
        """Other runs are drawing from it, and must never get numbers that were given before."""
        return generator is _GLOBAL and self._execution.shares_process

    def give_back(self) -> None:
        if self.copies:
            self._left = {it: copy.getstate() for it, copy in self.copies.items()} | {
                it: state
                for it, state in self._left.items()
                if it is _GLOBAL and it not in self.copies
            }
            for generator, copy in self.copies.items():
                if not self._is_out_of_reach(generator):
                    generator.setstate(copy.getstate())
            self.copies = {}

    def global_state(self) -> object:
        """A script has it to itself. For other runs it is None until they have drawn from it."""
        if self._is_out_of_reach(_GLOBAL):
            return None
        return _GLOBAL.getstate() if self._execution.is_script or _GLOBAL in self._left else None

    def set_global_state(self, state: Any) -> None:
        if not self._is_out_of_reach(_GLOBAL):
            _GLOBAL.setstate(state)
        self._left[_GLOBAL] = state

    def restore(self) -> None:
        """Keeps a worker from giving the next run the numbers that followed this one's replay."""
        if _GLOBAL in self._left:
            _GLOBAL.seed()
