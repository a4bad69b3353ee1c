"""How Python's functions are called for the core's worker of runs."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import _errors, _native
from .._native import Journal, Run
from .._records import Duration
from . import runner
from .rules.attempts import ends_the_worker
from .rules.marks import MARKED, all_marked, by_name, is_wrapped, mark_of, own_function
from .state import Replay, hide_frames

if TYPE_CHECKING:
    from .._store import Store

_log = logging.getLogger("libqueue")


class Worker:
    """It must be closed."""

    def __init__(
        self,
        store: Store,
        functions: Iterable[Callable[..., Any]] | None,
        queues: Sequence[str],
        can_pickle: bool,
        until_idle: bool,
        supervision: tuple[int, Duration | None, int | None] | None = None,
    ) -> None:
        self._store = store
        self._can_pickle = can_pickle
        self._functions = by_name(all_marked() if functions is None else functions)
        if not self._functions:
            raise _errors.InvalidError(
                "there is no function to run; mark one with @libqueue.task or @libqueue.workflow"
            )
        for name, function in self._functions.items():
            runner.check_can_run(function)
            if is_wrapped(function):
                _report(f"runs of {name}() skip the decorators above libqueue's; put that first")
        _update_schedules(Journal(store), self._functions.values())
        names = list(self._functions)
        self._core = _native.Worker(store, names, queues, until_idle, _report, supervision)
        self.stop, self.close = self._core.stop, self._core.close

    def work(self, is_stopped: Callable[[], bool]) -> None:
        """`is_stopped` tells of a stop that came before the core's worker was there to hear it."""
        with suppress(_errors.InterruptedError):
            while not is_stopped() and (run := self._core.next()):
                self._take_turn(run)

    def _take_turn(self, run: Run) -> None:
        function = self._functions[run.workflow]
        try:
            runner.execute_function(
                self._store, run, function, can_pickle=self._can_pickle, is_worker=True
            )
        except (Replay, _errors.ParkedError):
            pass
        except BaseException as error:
            if ends_the_worker(error):
                raise
            hide_frames(error)
            if not isinstance(error, _errors.Error) or self._has_failed(run):
                _log.error("run %r of %s failed", run.id, run.workflow, exc_info=error)
            elif not isinstance(error, (_errors.CancelledError, _errors.InterruptedError)):
                _report(str(error))

    def _has_failed(self, run: Run) -> bool:
        with suppress(_errors.Error):
            return self._store.run_info(run.id).state == "failed"
        return False


def _report(line: str) -> None:
    _log.warning("%s", line)


def _module_name(name: str) -> str:
    """Every script is `__main__`, and must not be taken for another."""
    module = sys.modules.get(name)
    if name != "__main__" or not (file := getattr(module, "__file__", None)):
        return name
    return spec.name if (spec := getattr(module, "__spec__", None)) else Path(file).stem


def _update_schedules(journal: Journal, functions: Iterable[Callable[..., Any]]) -> None:
    """Makes the schedules of the modules that are loaded those that they now declare."""
    from .._starting import prepare

    def module_of(function: Callable[..., Any]) -> str:
        return _module_name(own_function(function).__module__)

    functions = list(functions)
    scheduled = (it for it in [*MARKED.values(), *functions] if mark_of(it).schedule)
    declared = {(mark_of(it).name, module_of(it)) for it in scheduled}
    loaded = {*sys.modules, _module_name("__main__")}
    for old in journal.schedules():
        if (
            old.module is not None
            and old.module in loaded
            and (old.name, old.module) not in declared
        ):
            journal.retract_schedule(old.name, old.module)
            _report(f"removed the schedule {old.name!r}, which {old.module} no longer declares")
    for function in functions:
        if (mark := mark_of(function)).schedule:
            schedule = mark.schedule | {"start": prepare(function, (), None, None)}
            if not journal.declare_schedule(mark.name, schedule, module_of(function)):
                _report(
                    f"the schedule {mark.name!r} is not this module's, and is left as it is; "
                    "`lq schedule rm` it to let the function's own take its place"
                )
