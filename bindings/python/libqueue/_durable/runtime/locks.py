"""The locks that a workflow's own code holds. Its other branches wait for them by turns."""

from __future__ import annotations

import threading
from collections import Counter
from typing import Any

from ..._native import Frameless

LOCKS = (type(threading.Lock()), type(threading.RLock()))


class Locks:
    def __init__(self) -> None:
        self.held: Counter[Any] = Counter()
        self._released: threading.Condition | None = None

    def acquire(self, lock: Any, blocking: bool = True, timeout: float = -1) -> bool:
        is_taken = bool(lock.acquire(False))
        if blocking and not is_taken and lock in self.held:
            self._released = self._released or threading.Condition()
            with self._released:
                patience = None if timeout < 0 else timeout
                self._released.wait_for(lambda: lock not in self.held, patience)
            blocking = lock not in self.held
        # Whoever has it now is no branch, and needs no turn to let go of it.
        is_taken = is_taken or (blocking and lock.acquire(True, timeout))
        if is_taken:
            self.held[lock] += 1
        return is_taken

    def release(self, lock: Any) -> None:
        lock.release()
        self.held[lock] -= 1
        if self.held[lock] <= 0:
            del self.held[lock]
            if self._released:
                with self._released:
                    self._released.notify_all()


class Holding:
    """Stands for a lock in the header of a `with`."""

    def __init__(self, locks: Locks, lock: Any) -> None:
        self._locks = locks
        self._lock = lock

    @Frameless
    def __enter__(self) -> bool:
        return self._locks.acquire(self._lock)

    @Frameless
    def __exit__(self, *exception: object) -> None:
        self._locks.release(self._lock)
