"""The user's `__del__` methods and the `finally` of suspended generators, which run when an object
is collected. A run that only stops must not run them, since it needs what they would remove."""

from __future__ import annotations

import gc
import sys
import traceback
from types import FunctionType, GeneratorType
from typing import TYPE_CHECKING

from ..state import hide_frames

if TYPE_CHECKING:
    from ..instrument.sources import Scope
    from .execution import Execution


def abandon(execution: Execution, *errors: BaseException | None) -> None:
    """Lets go of what the frames of `errors` hold while the run is still unwinding, when no call
    has an effect. Later on they would be collected as ordinary objects."""
    for error in errors:
        while error is not None:
            traceback.clear_frames(error.__traceback__)
            error = error.__context__
    if execution.is_script:
        vars(sys.modules["__main__"]).clear()
    # Too slow for every run that parks.
    if execution.is_script or execution.scope.has_finalizers:
        gc.collect()


def finalize(scope: Scope) -> None:
    """Does for a finished script what Python does on its way out. Left to Python, it would not
    happen, since the verdicts on the script's classes keep its globals alive."""
    classes = set()
    for found in gc.get_objects():
        cls = type(found)
        try:
            if cls is GeneratorType and scope.owns(found.gi_code.co_filename):
                found.close()
            elif scope.has_finalizers and _has_own_finalizer(scope, cls):
                classes.add(cls)
                if not gc.is_finalized(found):
                    found.__del__()
        except Exception as error:
            hide_frames(error)
            traceback.print_exception(error)
    for cls in classes:
        cls.__del__ = lambda _: None


def _has_own_finalizer(scope: Scope, cls: type) -> bool:
    method = next((vars(it)["__del__"] for it in cls.__mro__ if "__del__" in vars(it)), None)
    return isinstance(method, FunctionType) and scope.owns(method.__code__.co_filename)
