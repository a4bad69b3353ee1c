"""The calls that asyncio can await. Each is made on a thread, so that the loop never blocks."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from datetime import timedelta
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeVar

from . import _errors
from ._native import Journal, Message, Transaction
from ._records import Duration, Event

if TYPE_CHECKING:
    from ._durable.state import Packed
    from ._store import Store

_T = TypeVar("_T")

# A wait is made in parts, so that it can be cancelled, and more waits than threads take turns.
_PART_SECONDS = 0.5
_PART_OF_A_CLAIM_SECONDS = 0.1
_THREADS = {"calls": 64, "waits": 256}


@cache
def _pool(kind: str, pid: int) -> ThreadPoolExecutor:
    """Waits have their own, and so cannot hold up commits. A forked child needs new ones."""
    return ThreadPoolExecutor(_THREADS[kind], f"libqueue {kind}")


def _submit(kind: str, call: Callable[..., _T], *args: Any) -> asyncio.Future[_T]:
    return asyncio.wrap_future(_pool(kind, os.getpid()).submit(copy_context().run, call, *args))


async def _to_its_end(future: asyncio.Future[_T]) -> _T:
    """A cancellation takes effect only once the call has ended, so that it is known how."""
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        while not future.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([future])
        raise


async def in_a_thread(call: Callable[..., _T], *args: Any) -> _T:
    return await _to_its_end(_submit("calls", call, *args))


async def enter(transaction: Transaction) -> Transaction:
    return transaction.__enter__()


def _parts(wait: Duration | None, longest: float) -> Iterator[tuple[Duration, bool]]:
    """Each with whether it is the last. A bad `wait` is passed on, to be refused as ever."""
    seconds = wait.total_seconds() if isinstance(wait, timedelta) else wait or 0
    if type(seconds) not in (int, float) or not seconds > 0:
        yield seconds, True
        return
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > longest:
        yield longest, False
    yield max(left, 0), True


async def dequeue(
    transaction: Transaction, queue: str, wait: Duration | None, lease: Any, match: Any, prefix: Any
) -> Message | None:
    claim = partial(transaction.dequeue, queue, lease=lease, match=match, prefix=prefix)
    for part, _ in _parts(wait, _PART_OF_A_CLAIM_SECONDS):
        future = _submit("waits" if part else "calls", partial(claim, wait=part))
        try:
            if (message := await _to_its_end(future)) is not None:
                return message
        except asyncio.CancelledError:
            # Or the commit would consume a message that nobody has seen.
            if future.exception() is None and (message := future.result()) is not None:
                await in_a_thread(partial(transaction.release, message, count_attempt=False))
            raise
    return None


async def outcome(store: Store, id: str, timeout: Duration) -> Packed:
    for part, is_last in _parts(timeout, _PART_SECONDS):
        try:
            return await _submit("waits", Journal(store).result, id, part)
        except _errors.TimeoutError:
            if is_last:
                raise
    raise AssertionError("the last part returns or raises")


async def events(
    store: Store, id: str, after: int, wait: Duration | None, limit: int
) -> list[Event]:
    def read(part: Duration) -> tuple[bool, list[Event]]:
        has_finished = store.run_info(id).finished_at is not None
        return has_finished, store.events(id, after, part, limit=limit)

    found: list[Event] = []
    for part, _ in _parts(wait, _PART_SECONDS):
        has_finished, found = await _submit("waits" if part else "calls", read, part)
        if found or has_finished:
            break
    return found
