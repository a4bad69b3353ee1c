"""The calls of `random`, which draw from generators whose states are steps."""

from __future__ import annotations

import os
import random
from typing import TYPE_CHECKING, Any

from ...instrument.names import receiver_of
from ...rules.table import handles

if TYPE_CHECKING:
    from ...runtime.execution import Execution


@handles("random", since=1)
def _draw(execution: Execution, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """a draw from a generator whose state is a step"""
    generator = receiver_of(function)
    if isinstance(generator, random.SystemRandom) or function is random.SystemRandom:
        return execution.read(f"random.{function.__name__}", function, *args, **kwargs)
    if not isinstance(generator, random.Random):
        # A new generator, whose state is taken at its first draw.
        made = function(*args, **kwargs)
        if isinstance(made, random.Random):
            execution.chance.made.add(made)
        return made
    if function.__name__ == "seed" and (args or [kwargs.get("a")])[0] is None:
        args, kwargs = (execution.step("random.seed", os.urandom, 32, only_reads=True),), {}
    if function.__name__ == "__init__":
        return function(*args, **kwargs)
    return getattr(execution.chance.copy_of(generator), function.__name__)(*args, **kwargs)
