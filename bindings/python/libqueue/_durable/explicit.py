"""With `explicit=True` no hook sees a call, so the store's methods make their own steps."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

from .instrument import patches
from .rules import table
from .runtime.as_written import Explicit
from .state import CURRENT


def _as_step(original: Callable[..., Any], store: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not isinstance(face := CURRENT.get(), Explicit):
        return original(store, *args, **kwargs)
    if original.__name__ == "transaction":
        face.execution.refuse(
            "begins a transaction, and without rewriting its block cannot be a step; use "
            "store.enqueue(), or begin it in a function marked @libqueue.activity"
        )
    return face.execution.resolve(getattr(store, original.__name__))(*args, **kwargs)


@cache
def make_store_calls_steps() -> None:
    from .._store import Store

    for name, _ in inspect.getmembers(Store, inspect.isroutine):
        rule = table.look_up(f"libqueue.Store.{name}", table.VERSION)
        is_pure = rule is not None and rule.kind is table.Kind.PURE and name != "transaction"
        if not (name.startswith("_") or is_pure):
            patches.around(Store, name, _as_step)
