"""The handle on a store: the core's, and the parts that are Python's own."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from . import _native, _worker, _workflows
from ._durable.marks import in_place_of
from ._errors import InvalidError
from ._native import Journal
from ._records import Data, Duration, RunInfo, StepInfo
from ._watch import Watch
from ._workflows import Run

if TYPE_CHECKING:
    from typing_extensions import Self

_F = TypeVar("_F", bound=Callable[..., Any])


def _frameless(method: _F) -> _F:
    return in_place_of(method, method)  # type: ignore[no-any-return]


class Store(_native.Store):
    """A handle on a store, from `libqueue.open`.

    Any thread may use it, and so may a forked child. Pickling it passes on its location.
    """

    _interrupts = 0

    def work(
        self,
        queue: str,
        function: Callable[[_native.Message], Data | None],
        *,
        to: str | None = None,
        lease: Duration | None = None,
        until_empty: bool = False,
    ) -> None:
        """Calls `function` with each message of `queue`, until `interrupt` or Ctrl-C.

        When it returns, the job is consumed, together with an enqueue of what it returned on `to`,
        unless that is None. When it raises, that is logged and the job is retried with backoff,
        5 times unless the queue says otherwise; `Reject` sends it to the dead queue at once.
        `until_empty` returns once nothing is ready, claimed or awaiting a retry.
        """
        interrupts = self._interrupts
        worker = _worker.Worker(self, queue, function, to, lease)
        worker.run(until_empty, is_stopped=lambda: self._interrupts != interrupts)

    def watch(self, queues: Sequence[str]) -> Watch:
        """Makes something to await or poll until one of `queues` has a ready message."""
        return Watch(self._watch(queues), queues)

    @_frameless
    def run(
        self, workflow: Callable[..., Any], /, *args: Any, id: str | None = None, **kwargs: Any
    ) -> Any:
        """Runs `workflow` here and now, and returns its result. The same `id` again resumes the
        run, or returns the result that it had. If another process is executing it, this waits."""
        from ._durable import runner

        if _workflows.in_workflow_on(self):
            return _workflows.start(workflow, *args, id=id, **kwargs).result()
        return runner.run_here(self, workflow, args, kwargs, id)

    def start(
        self,
        workflow: Callable[..., Any] | str,
        /,
        *args: Any,
        id: str | None = None,
        **kwargs: Any,
    ) -> Run:
        """Starts a run for a worker to execute. Starting the same `id` again does nothing, unless
        the workflow or its arguments differ, which raises `ConflictError`."""
        from ._durable import values

        if _workflows.in_workflow_on(self):
            return _workflows.start(workflow, *args, id=id, **kwargs)
        name, packed, identity = values.pack_call(workflow, args, kwargs)
        return Run(self, Journal(self).start(name, id, packed, identity))

    @_frameless
    def result(self, id: str, timeout: Duration | None = None) -> Any:
        """Waits for a run to finish, and returns what it returned or raises what it raised.

        One that cannot finish raises `DivergedError`, `BlockedError` or `CancelledError`.
        """
        return _workflows.result(self, id, timeout)

    def signal(self, id: str, name: str, value: object = None, *, key: Data | None = None) -> None:
        """Sends `value` to the run's `receive(name)`. A `key` that it has already had drops it."""
        from ._durable import values

        Journal(self).signal(id, name, values.pack_signal(value), key)

    def run_worker(
        self,
        workflows: Iterable[Callable[..., Any]] | None = None,
        *,
        until_idle: bool = False,
        codec: Literal["pickle", "json"] = "pickle",
    ) -> None:
        """Executes runs of `workflows`, or of all that are marked, until `interrupt` or Ctrl-C.

        `until_idle` returns once none is ready. With `codec="json"` nothing is ever unpickled.
        """
        from ._durable import runner

        if codec not in ("pickle", "json"):
            raise InvalidError(f'the codec is "pickle" or "json", and not {codec!r}')
        interrupts = self._interrupts
        runner.work(
            self, workflows, codec == "pickle", until_idle, lambda: self._interrupts != interrupts
        )

    def runs(
        self,
        *,
        state: str | None = None,
        workflow: str | None = None,
        signal: str | None = None,
        after: str | None = None,
        limit: int = sys.maxsize,
    ) -> list[RunInfo]:
        """The runs in `state`, of `workflow` and waiting for `signal`, by id from `after` on."""
        return Journal(self).runs(state, workflow, signal, after, limit)

    def run_info(self, id: str) -> RunInfo:
        """Describes a run, without decoding any of its values."""
        return Journal(self).run_info(id)

    def steps(self, id: str, *, after: int = 0, limit: int = sys.maxsize) -> list[StepInfo]:
        """The steps of a run, from the one after number `after` on."""
        return Journal(self).steps(id, after, limit)

    def cancel(self, id: str) -> None:
        """Cancels a run and its children. Its next activity or wait raises `Cancelled`."""
        Journal(self).cancel(id)

    def retry(self, id: str) -> None:
        """Makes a blocked, failed or cancelled run ready, to repeat the call that stopped it."""
        Journal(self).retry(id)

    def fork(self, original: str, /, step: int, *, id: str | None = None) -> Run:
        """Starts `id` as a copy of a run with the steps before `step`, to make that call anew."""
        return Run(self, Journal(self).fork(original, step, id))

    def prune(self, older_than: Duration = 0) -> int:
        """Deletes the runs that finished at least that long ago, and says how many."""
        return Journal(self).prune(older_than)

    def interrupt(self) -> None:
        """Ends the present or next wait of each open transaction with `InterruptedError`, and makes
        each `work` and `run_worker` return after its present job. Call it from a signal handler or
        a thread."""
        self._interrupts += 1
        self._interrupt()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[type[Self], tuple[str, bool]]:
        return type(self), (self.location, self.sync)

    def __repr__(self) -> str:
        notes = ("" if self.sync else ", sync off") + (", closed" if self.closed else "")
        return f"<libqueue.Store {self.location!r}{notes}>"


def open(location: str | os.PathLike[str] | None = None, *, sync: bool = True) -> Store:
    """Opens the store in the directory `location`, which is created if it is missing, or a served
    one at `unix:PATH`, `tcp://HOST:PORT` or `ssh://HOST/PATH`.

    The default is `$LQ_STORE`, else `$XDG_DATA_HOME/libqueue`. With `sync=False` a commit does not
    wait for the disk: it survives a killed process, and a power cut may lose the newest ones.
    """
    return Store(location, sync)
