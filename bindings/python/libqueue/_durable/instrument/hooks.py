"""What rewritten code calls. Outside a run, a `Hook` returns its last argument."""

from contextlib import nullcontext

from ..._native import Hook, callee, iterable, subject

__all__ = ["callee", "iterable", "subject"]

environment = Hook("environment")
caught = Hook("caught")
decorator = Hook("decorator")

guard = Hook("guard")
manager = Hook("manager")
async_manager = Hook("async_manager")
entered = Hook("entered")
leaving = Hook("leaving")
left_by = Hook("left_by")
returned = Hook("returned")
NO_GUARD = nullcontext()
