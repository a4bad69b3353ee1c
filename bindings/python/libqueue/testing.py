"""For tests of tasks and workflows: a temporary store whose clock stands still until it is moved.

with libqueue.testing.store() as store:
    run = store.start(remind, "ann")
    store.advance(days=3)
    assert run.info().state == "done"
"""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta, timezone, tzinfo
from typing import Any

from . import _native, _starting, _store, _workflows
from ._durable.rules.marks import MARKED
from ._records import Duration

__all__ = ["Store", "store"]

_EPOCH = datetime.fromtimestamp(0, timezone.utc)
_MICROSECOND = timedelta(microseconds=1)


class Store(_store.Store):
    """It needs no worker: `advance`, `run` and `result` execute its runs, in the calling thread."""

    _clock: _native.Clock
    _started: dict[str, Callable[..., Any]]
    _clean_up: Callable[[], object] | None = None

    @property
    def now(self) -> datetime:
        """Its time, which workflows get from `time.time`, `datetime.now` and `date.today` too."""
        return _EPOCH + self._clock.now() * _MICROSECOND

    def advance(self, time: Duration = 0, /, **units: float) -> None:
        """Moves the clock on by `time`, or by `days`, `hours` and the other units of a `timedelta`,
        and executes all that falls due, each at its time.

        With none, it executes what is ready.
        """
        span = _as_timedelta(time) + timedelta(**units)
        if span < timedelta(0):
            raise ValueError("the clock cannot go back")
        end = self.now + span
        self._execute_what_is_ready()
        while self.now < end:
            schedules = (schedule.next_at for schedule in self.schedules())
            self._go_to(min([end, *self._still_to_come(*self._times_of_runs(), *schedules)]))

    def result(self, id: str, timeout: Duration | None = None) -> Any:
        """Advances the clock until the run has finished, and by no more than `timeout`. If it would
        wait for ever, as for a signal, this raises `TimeoutError`."""
        if _workflows.owner():
            return super().result(id, timeout)
        began = self.now
        self._execute_what_is_ready()
        while self.run_info(id).state in ("ready", "waiting"):
            due = min(self._still_to_come(*self._times_of_runs()), default=None)
            if due is None or (
                timeout is not None and (due - began).total_seconds() > _seconds(timeout)
            ):
                break
            self.advance(due - self.now)
        return super().result(id, 0)

    async def result_async(self, id: str, timeout: Duration | None = None) -> Any:
        if _workflows.owner():
            return await super().result_async(id, timeout)
        return self.result(id, timeout)

    def run(self, workflow: Any, /, *args: Any, id: str | None = None, **kwargs: Any) -> Any:
        """Starts a run and gives its `result`, and so skips its sleeps."""
        return self.start(workflow, *args, id=id, **kwargs).result()

    def close(self) -> None:
        """Closing the handle that `store` gave deletes the store."""
        super().close()
        if self._clean_up:
            self._clean_up()

    def _go_to(self, time: datetime) -> None:
        self._clock.advance((time - self.now) // _MICROSECOND)
        self._execute_what_is_ready()

    def _still_to_come(self, *times: datetime | None) -> list[datetime]:
        now = self.now
        return [time for time in times if time is not None and time > now]

    def _times_of_runs(self) -> Iterator[datetime | None]:
        for run in (*self.runs(state="waiting"), *self.runs(state="ready")):
            yield from (run.due_at, run.deadline)

    def _functions(self) -> dict[str, Callable[..., Any]]:
        """Of two with one name, the one that was last started counts."""
        return {name: it for (name, _), it in MARKED.items()} | self._started

    def _execute_what_is_ready(self) -> None:
        known: dict[str, Callable[..., Any]] = {}
        # A run may start a function that has no mark.
        while (found := self._functions()).keys() != known.keys():
            known = found
            self.run_worker(known.values(), until_idle=True)

    def _skips(self, seconds: float, is_late: Iterator[bool]) -> bool:
        """A timeout around an activity has to pass, and does so in real time."""
        if skips := any(is_late):
            self._clock.advance(round(seconds * 1e6))
        return skips

    def _stand_in_for(self, name: str, function: Any) -> Any:
        seconds = self._clock.now() / 1e6
        owner: Any = getattr(function, "__self__", None)

        def now(tz: tzinfo | None = None) -> Any:
            return owner.fromtimestamp(seconds, tz)

        stand_ins: dict[str, Callable[..., Any]] = {
            "time.time": lambda: seconds,
            "time.time_ns": lambda: self._clock.now() * 1000,
            "datetime.datetime.now": now,
            "datetime.datetime.utcnow": lambda: self.now.replace(tzinfo=None),
            "datetime.date.today": lambda: owner.fromtimestamp(seconds),
        }
        return stand_ins.get(name, function)


def _seconds(time: Duration) -> float:
    return time.total_seconds() if isinstance(time, timedelta) else time


def _as_timedelta(time: Duration) -> timedelta:
    return time if isinstance(time, timedelta) else timedelta(seconds=time)


def store() -> Store:
    """A new temporary store. Until it is closed it is the default one, which `f.start()` uses."""
    location, clock = os.path.realpath(tempfile.mkdtemp(prefix="libqueue-")), _native.Clock()
    started: dict[str, Callable[..., Any]] = {}

    def open_another() -> Store:
        handle = Store(location, False, clock)
        handle._clock, handle._started = clock, started
        return handle

    def clean_up(earlier: str | None) -> None:
        del _store.FOR_TESTS[location], _starting.WITNESSES[location]
        if os.environ.get("LQ_STORE") == location:
            del os.environ["LQ_STORE"]
            os.environ.update({} if earlier is None else {"LQ_STORE": earlier})
        _starting.forget_the_default_store()
        shutil.rmtree(location)

    _store.FOR_TESTS[location], _starting.WITNESSES[location] = open_another, started
    first = open_another()
    first._clean_up = weakref.finalize(first, clean_up, os.environ.get("LQ_STORE"))
    os.environ["LQ_STORE"] = location
    return first
