"""Under gevent all greenlets share a thread, so a wait that blocked that would stop them all."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")
_POLL_SECONDS = 0.01


def has_patched(module: str) -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched(module))


def are_in_use() -> bool:
    if (gevent := sys.modules.get("gevent")) is None:
        return False
    return has_patched("time") or gevent.getcurrent().parent is not None


def pause() -> None:
    sys.modules["gevent"].sleep(_POLL_SECONDS)


def wait_for(call: Callable[[], _T], stop: Callable[[], object]) -> _T:
    """Makes a call that cannot be polled. `stop` ends it, if this greenlet is killed."""
    if not are_in_use():
        return call()
    try:
        return sys.modules["gevent"].get_hub().threadpool.spawn(_caught, call).get()()  # type: ignore[no-any-return]
    except BaseException:
        stop()
        raise


def _caught(call: Callable[[], _T]) -> Callable[[], _T]:
    """gevent would print what a thread raises."""
    try:
        result = call()
    except Exception as error:
        failure = error

        def fail() -> _T:
            raise failure

        return fail
    return lambda: result
