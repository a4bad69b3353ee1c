"""The handle on a store: the core's, and the parts that are Python's own."""

from __future__ import annotations

import os
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar

from . import _native, _starting, _worker, _workflows
from ._durable.rules.marks import in_place_of
from ._errors import InvalidError
from ._native import Journal
from ._records import (
    FOREVER,
    Data,
    Duration,
    Event,
    HistoryEntry,
    RunInfo,
    RunSettings,
    ScheduleInfo,
    StepInfo,
    WorkerInfo,
)
from ._starting import Target
from ._watch import Watch
from ._workflows import Run

if TYPE_CHECKING:
    from zoneinfo import ZoneInfo

    from typing_extensions import Self, Unpack

_F = TypeVar("_F", bound=Callable[..., Any])

FOR_TESTS: dict[str | None, Callable[[], Store]] = {}
"""How to open each of `libqueue.testing`'s stores, whose handles must share a clock."""


_WITH_PASSWORD: dict[str, str] = {}
"""The locations that this process has opened with a password, which a pickle must not hold."""


class _RunChanges(TypedDict, total=False):
    max_attempts: int | None
    lease: Duration | str | None
    paused: bool | None
    group_limit: int | None
    max_claimed: int | None
    rate: str | None
    keep: Duration | str | None


def _frameless(method: _F) -> _F:
    return in_place_of(method, method)  # type: ignore[no-any-return]


class Store(_native.Store):
    """A handle on a store, from `libqueue.open`.

    Any thread may use it, and so may a forked child. Pickling it passes on its location.
    """

    _interrupts = 0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if (whole := self._location_for_a_child()) != self.location:
            from multiprocessing.reduction import ForkingPickler

            _WITH_PASSWORD[self.location] = whole
            ForkingPickler.register(type(self), _for_a_child)

    def work(
        self,
        queue: str | Sequence[str],
        function: Callable[[_native.Message], Data | Awaitable[Data | None] | None],
        *,
        to: str | None = None,
        lease: Duration | None = None,
        timeout: Duration | None = None,
        until_empty: bool = False,
    ) -> None:
        """Calls `function` with each message of `queue`, or of several in order of preference,
        until `interrupt` or Ctrl-C. It can be `async def`.

        When it returns, the job is consumed, together with an enqueue of what it returned on `to`,
        unless that is None. When it raises, that is logged and the job is retried with backoff,
        5 times unless the queue says otherwise; `Reject` sends it to the dead queue at once.
        A job that takes longer than `timeout` is interrupted, and has failed. The queue's lease is
        renewed, and a `lease` that is given here is not. `until_empty` returns once nothing is
        ready, claimed or awaiting a retry.
        """
        interrupts, queues = self._interrupts, [queue] if isinstance(queue, str) else queue
        worker = _worker.Worker(function, to)
        worker.run(
            self, queues, lease, timeout, until_empty, lambda: self._interrupts != interrupts
        )

    def watch(self, queues: Sequence[str]) -> Watch:
        """Makes something to await or poll until one of `queues` has a ready message."""
        return Watch(self._watch(queues), queues)

    @_frameless
    def run(
        self,
        workflow: Callable[..., Any] | _starting.Options[..., Any],
        /,
        *args: Any,
        id: str | None = None,
        **kwargs: Any,
    ) -> Any:
        """Runs `workflow` here and now, and returns its result. The same `id` again resumes the
        run, or returns the result that it had. If another process is executing it, this waits."""
        from ._durable import runner

        if _workflows.in_workflow_on(self):
            return _starting.launch(self, workflow, args, kwargs, id).result()
        if isinstance(function := _starting.workflow_of(workflow), str):
            raise TypeError("store.run needs the function; to run one by name, start it")
        call = _starting.prepare(workflow, args, kwargs, id)
        return runner.run_here(
            self, function, lambda: _starting.take(self, function, call, FOREVER)
        )

    def start(
        self, workflow: Target, /, *args: Any, id: str | None = None, **kwargs: Any
    ) -> Run[Any]:
        """Starts a run for a worker to execute. Starting the same `id` again does nothing, unless
        the workflow or its arguments differ, which raises `ConflictError`."""
        return _starting.launch(self, workflow, args, kwargs, id)

    @_frameless
    def result(self, id: str, timeout: Duration | None = None) -> Any:
        """Waits for a run to finish, and returns what it returned or raises what it raised.

        One that cannot finish raises `DivergedError`, `BlockedError` or `CancelledError`.
        """
        return _workflows.result(self, id, timeout)

    def signal(self, id: str, name: str, value: object = None, *, key: Data | None = None) -> None:
        """Sends `value` to the run's `receive(name)`. A `key` that it has already had drops it."""
        from ._durable.codec import values

        Journal(self).signal(id, name, values.pack_signal(value), key)

    def run_worker(
        self,
        workflows: Iterable[Callable[..., Any]] | None = None,
        *,
        queues: Sequence[str] = (),
        until_idle: bool = False,
        codec: Literal["pickle", "json"] = "pickle",
        concurrency: int = 1,
    ) -> None:
        """Executes runs of `workflows`, or of all that are marked, until `interrupt` or Ctrl-C.

        It serves `queues` in order of preference, or else all in turn. `until_idle` returns once no
        run is ready. With `codec="json"` nothing is ever unpickled. It executes up to `concurrency`
        runs at once.
        """
        from ._durable.worker import Worker

        if codec not in ("pickle", "json"):
            raise InvalidError(f'the codec is "pickle" or "json", and not {codec!r}')
        interrupts = self._interrupts
        worker = Worker(self, workflows, queues, codec == "pickle", until_idle, None, concurrency)
        with closing(worker):
            worker.work(lambda: self._interrupts != interrupts)

    def runs(
        self,
        *,
        state: str | None = None,
        workflow: str | None = None,
        signal: str | None = None,
        queue: str | None = None,
        tags: Mapping[str, str] | None = None,
        since: datetime | float | None = None,
        newest_first: bool = False,
        after: str | None = None,
        limit: int = sys.maxsize,
    ) -> list[RunInfo]:
        """The runs that are in `state`, are of `workflow`, wait for `signal`, are in `queue`, have
        `tags` and were started `since`. They come by id or `newest_first`, from `after` on."""
        return Journal(self).runs(
            state, workflow, signal, queue, tags, since, newest_first, after, limit
        )

    def run_info(self, id: str) -> RunInfo:
        """Describes a run, without decoding any of its values."""
        return Journal(self).run_info(id)

    def steps(self, id: str, *, after: int = 0, limit: int = sys.maxsize) -> list[StepInfo]:
        """The steps of a run, from the one after number `after` on."""
        return Journal(self).steps(id, after, limit)

    def history(self, id: str, *, after: int = 0, limit: int = sys.maxsize) -> list[HistoryEntry]:
        """A run's attempts that did not succeed, and the steps that retries have superseded."""
        return Journal(self).history(id, after, limit)

    def events(
        self, id: str, after: int = 0, wait: Duration | None = None, *, limit: int = sys.maxsize
    ) -> list[Event]:
        """What a run has emitted, from the event after number `after` on. If there is none, this
        waits up to `wait` for one, or for the run to be over."""
        from ._durable.runner import result_of

        found = Journal(self).events(id, after, limit, wait or 0)
        return [replace(event, value=result_of(event.value)) for event in found]

    async def enqueue_async(self, queue: str, body: Data | None = None, **options: Any) -> str:
        """Is `enqueue`, to await. As with each of these, the event loop goes on meanwhile."""
        return await _workflows.without_blocking(self.enqueue, queue, body, **options)

    async def start_async(
        self, workflow: Target, /, *args: Any, id: str | None = None, **kwargs: Any
    ) -> Run[Any]:
        """Is `start`, to await."""
        return await _workflows.without_blocking(self.start, workflow, *args, id=id, **kwargs)

    async def signal_async(
        self, id: str, name: str, value: object = None, *, key: Data | None = None
    ) -> None:
        """Is `signal`, to await."""
        await _workflows.without_blocking(self.signal, id, name, value, key=key)

    async def result_async(self, id: str, timeout: Duration | None = None) -> Any:
        """Is `result`, to await. Cancelling the wait leaves the run alone."""
        return await _workflows.result_async(self, id, timeout)

    async def events_async(
        self, id: str, after: int = 0, wait: Duration | None = None, *, limit: int = sys.maxsize
    ) -> list[Event]:
        """Is `events`, to await."""
        from . import _awaiting

        return await _awaiting.events(self, id, after, wait, limit)

    def cancel(self, id: str, *, force: bool = False) -> None:
        """Cancels a run and its children. Its next activity or wait raises `Cancelled`.

        A task, or an activity that has a `timeout`, is interrupted. With `force` any activity is.
        """
        Journal(self).cancel(id, force)

    def retry(self, id: str, *, step: int | None = None) -> None:
        """Makes a blocked, failed or cancelled run ready, to make the call that ended it again, or
        else the call of `step`. No earlier one is repeated."""
        Journal(self).retry(id, step)

    def fork(self, original: str, /, step: int, *, id: str | None = None) -> Run[Any]:
        """Starts `id` as a copy of a run with the steps before `step`, to make that call anew."""
        return Run(self, Journal(self).fork(original, step, id))

    def prune(self, older_than: Duration = 0) -> int:
        """Deletes the runs that finished at least that long ago, and says how many."""
        return Journal(self).prune(older_than)

    def workers(self) -> list[WorkerInfo]:
        """The workers that have been heard from in the last 10 seconds."""
        return Journal(self).workers()

    def run_queues(self) -> list[str]:
        """The names of the queues of runs, in order."""
        return Journal(self).run_queues()

    def run_settings(self, queue: str) -> RunSettings:
        """The settings in force for the runs of `queue`."""
        return Journal(self).run_settings(queue)

    def configure_runs(self, queue: str, **settings: Unpack[_RunChanges]) -> None:
        """Changes some of the `RunSettings` of `queue`. None restores a default."""
        Journal(self).configure_runs(queue, dict(settings))

    def add_schedule(
        self,
        name: str,
        *,
        cron: str | None = None,
        tz: str | ZoneInfo | None = None,
        every: Duration | None = None,
        start: Target | None = None,
        args: Sequence[Any] = (),
        enqueue: str | None = None,
        body: Data = b"",
        missed: Literal["one", "all", "none"] = "one",
        overlap: Literal["allow", "skip"] = "allow",
    ) -> None:
        """Adds a schedule, or replaces the one of that name. Any worker fires it.

        At the times of `cron` in `tz`, which is UTC by default, or else `every` so often, it starts
        `start` with `args`, or enqueues `body` on `enqueue`. `missed` says how many of the times
        that passed with no worker fire. With `overlap="skip"`, none does while its last run is
        unfinished.
        """
        if isinstance(args, (str, bytes)) or (args and start is None) or (body and enqueue is None):
            raise TypeError("give start with a tuple of args, or enqueue with a body")
        schedule: dict[str, Any] = {
            "cron": cron,
            "tz": tz,
            "every": every,
            "missed": missed,
            "overlap": overlap,
        }
        if start is not None:
            schedule["start"] = _starting.prepare(start, tuple(args), None, None)
        if enqueue is not None:
            schedule["enqueue"] = enqueue, body
        Journal(self).add_schedule(name, schedule)

    def schedules(self) -> list[ScheduleInfo]:
        """The schedules, in the order of their names."""
        return Journal(self).schedules()

    def remove_schedule(self, name: str) -> None:
        """Deletes a schedule. The runs that it has started go on."""
        Journal(self).remove_schedule(name)

    def pause_schedule(self, name: str) -> None:
        """Keeps a schedule from firing. The times that pass meanwhile do not count as missed."""
        Journal(self).pause_schedule(name)

    def resume_schedule(self, name: str) -> None:
        """Lets a schedule that is paused fire again, from its next time on."""
        Journal(self).resume_schedule(name)

    def trigger_schedule(self, name: str) -> str:
        """Fires a schedule now, and returns the id of the run or the message."""
        return Journal(self).trigger_schedule(name)

    def interrupt(self) -> None:
        """Ends the present or next wait of each open transaction with `InterruptedError`, and makes
        each `work` and `run_worker` return after its present job. Call it from a signal handler or
        a thread."""
        self._interrupts += 1
        self._interrupt()

    def _skips(self, seconds: float, is_late: Iterator[bool]) -> bool:
        """Whether it has moved its own clock, for a run that waits for activities and timers."""
        return False

    def _stand_in_for(self, name: str, function: _F) -> _F:
        """What a workflow calls for the read `name`. A test's store has its own time of day."""
        return function

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Callable[..., Store], tuple[Any, ...]]:
        if self.location in FOR_TESTS:
            return open, (self.location,)
        if self.location in _WITH_PASSWORD:
            return _reopen, (self.location, self.sync)
        return type(self), (self.location, self.sync)

    def __repr__(self) -> str:
        notes = ("" if self.sync else ", sync off") + (", closed" if self.closed else "")
        return f"<libqueue.Store {self.location!r}{notes}>"


def _reopen(location: str, sync: bool) -> Store:
    return Store(_WITH_PASSWORD.get(location, location), sync)


def _for_a_child(store: Store) -> tuple[type[Store], tuple[str, bool]]:
    """What `multiprocessing` sends is kept nowhere."""
    return type(store), (store._location_for_a_child(), store.sync)


def open(location: str | os.PathLike[str] | None = None, *, sync: bool = True) -> Store:
    """Opens the store in the directory `location`, which is created if it is missing, a served
    one at `unix:PATH`, `tcp://HOST:PORT` or `ssh://HOST/PATH`, or one at `postgres://...`.

    The default is `$LQ_STORE`, else `$XDG_DATA_HOME/libqueue`. With `sync=False` a commit does not
    wait for the disk: it survives a killed process, and a power cut may lose the newest ones.
    """
    named = os.environ.get("LQ_STORE") if location is None else os.fspath(location)
    return FOR_TESTS[named]() if named in FOR_TESTS else Store(location, sync)
