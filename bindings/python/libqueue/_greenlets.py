"""Under gevent all greenlets share a thread, so a wait that blocked that would stop them all."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeVar

from ._native import Alarm

_T = TypeVar("_T")
_POLL_SECONDS = 0.01


def has_patched(module: str) -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched(module))


def are_in_use() -> bool:
    if (gevent := sys.modules.get("gevent")) is None:
        return False
    return has_patched("time") or gevent.getcurrent().parent is not None


class _Rang(BaseException):
    pass


def caller_for(alarm: Alarm) -> Callable[..., Any]:
    """`Alarm.call` interrupts a thread, and so whichever greenlet that is running."""
    gevent = sys.modules.get("gevent")
    if gevent is None or (greenlet := gevent.getcurrent()).parent is None:
        return alarm.call

    def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> Any:
        loop, is_over = gevent.get_hub().loop, False
        alarm.on_ring(
            lambda: loop.run_callback_threadsafe(lambda: is_over or greenlet.throw(_Rang))
        )
        try:
            return function(*args, **kwargs or {})
        except _Rang as ring:
            raise (alarm.reason() or ring).with_traceback(ring.__traceback__) from None
        finally:
            is_over = True

    return call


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
