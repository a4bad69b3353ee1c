"""A run that waits in place executes its children meanwhile, so that it needs no worker."""

from __future__ import annotations

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .. import _errors
from .._native import Journal, Run
from .._records import FOREVER
from . import runner
from .rules.marks import MARKED, by_name
from .state import leaving_the_loop, new_thread, start_apart

if TYPE_CHECKING:
    from .runtime.execution import Execution

_MAX_THREADS = 100


def _workflow_of(execution: Execution, id: str) -> Callable[..., Any] | None:
    """If that is an unfinished child whose function is known here."""
    with suppress(_errors.NotFoundError):
        info = Journal(execution.store).run_info(id)
        if info.parent == execution.run.id and info.state not in ("done", "failed"):
            namesakes = (it for (name, _), it in MARKED.items() if name == info.workflow)
            return execution.children.get(info.workflow) or by_name(namesakes).get(info.workflow)
    return None


def _execute(execution: Execution, id: str, workflow: Callable[..., Any]) -> BaseException | None:
    """Returns what has kept the child from finishing, if anything has."""
    journal = Journal(execution.store)
    with suppress(_errors.NotFoundError, _errors.CancelledError):
        if isinstance(run := journal.take_existing_run(id, FOREVER), Run):
            try:
                runner.see_through(execution.store, run, workflow)
            except BaseException as error:
                return error if journal.run_info(id).finished_at is None else None
    return None


def execute_here(execution: Execution, id: str) -> None:
    with leaving_the_loop():
        workflow = _workflow_of(execution, id)
        error = _execute(execution, id, workflow) if workflow else None
    if error is not None:
        execution.halt(error)


class Helpers:
    """Executes them side by side, for a run that waits for several."""

    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self._seen: set[str] = set()
        self._waiting: deque[tuple[str, Callable[..., Any]]] = deque()
        self._lock = threading.Lock()
        self._threads = 0

    def add(self, ids: Iterable[str]) -> None:
        for id in ids:
            if id not in self._seen and (workflow := _workflow_of(self._execution, id)):
                self._add(id, workflow)
            self._seen.add(id)

    def _add(self, id: str, workflow: Callable[..., Any]) -> None:
        with self._lock:
            self._waiting.append((id, workflow))
            if self._threads < _MAX_THREADS:
                self._threads += 1
                start_apart(new_thread("child", self._work))

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._waiting or self._execution.has_ended:
                    self._threads -= 1
                    return
                id, workflow = self._waiting.popleft()
            if error := _execute(self._execution, id, workflow):
                logging.getLogger("libqueue").error("the child run %r has stopped: %s", id, error)
