"""How Python's functions are called for the core's worker of runs."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import _errors, _greenlets, _native
from .._native import Journal, Run
from .._records import Duration
from . import runner
from .crew import MAX_CONCURRENCY, WORTH_WARMING, Crew, RunThread
from .instrument.sources import scope_of
from .rules.attempts import ends_the_worker
from .rules.marks import MARKED, all_marked, by_name, is_wrapped, mark_of, own_function
from .runtime import transactions
from .state import Replay, hide_frames

if TYPE_CHECKING:
    from .._store import Store

_log = logging.getLogger("libqueue")
_LOOK_AGAIN_SECONDS = 0.02


class Worker:
    """It must be closed."""

    between_runs: Callable[[], object] | None = None
    """It is called on a run's thread, before and after that."""

    def __init__(
        self,
        store: Store,
        functions: Iterable[Callable[..., Any]] | None,
        queues: Sequence[str],
        can_pickle: bool,
        until_idle: bool,
        supervision: tuple[int, Duration | None, int | None] | None = None,
        concurrency: int = 1,
    ) -> None:
        if not 1 <= concurrency <= MAX_CONCURRENCY:
            raise _errors.InvalidError(
                f"the concurrency is from 1 to {MAX_CONCURRENCY}, and not {concurrency!r}"
            )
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
        self._crew = Crew(concurrency, self.stop)

    def work(self, is_stopped: Callable[[], bool]) -> None:
        """`is_stopped` tells of a stop that came before the core's worker was there to hear it."""
        crew = self._crew
        try:
            with suppress(_errors.InterruptedError):
                while not is_stopped() and (run := self._next()):
                    self._hand_out(run)
            crew.wait_for_all()
        except BaseException:
            if crew.busy:
                self._core.give_back()
            raise
        finally:
            crew.close()
        if crew.fatal is not None:
            raise crew.fatal

    def _next(self) -> Run | None:
        while True:
            self._crew.wait_for_room()
            was_idle = not self._crew.busy
            if (run := _greenlets.wait_for(self._core.next, self.stop)) or was_idle:
                return run
            # Those that are under way may start others.
            self._crew.wait_for_a_change(_LOOK_AGAIN_SECONDS)

    def _hand_out(self, run: Run) -> None:
        crew = self._crew
        if crew.resume_warm(run):
            return
        try:
            is_suspect = crew.size > 1 and run.has_crashed()
            needs_thread = crew.size > 1 or self._is_worth_warming(run)
        except _errors.Error:
            # Executing it will meet the same trouble, and wait that out.
            is_suspect, needs_thread = False, crew.size > 1
        if needs_thread:
            crew.start(partial(self._take_turn, run), is_suspect)
        else:
            self._take_turn(run, None)

    def _is_worth_warming(self, run: Run) -> bool:
        if not run.has_steps(WORTH_WARMING):
            return False
        scope = scope_of(own_function(self._functions[run.workflow]))
        return not transactions.is_any_bound_to_a_thread(scope)

    def _take_turn(self, run: Run, run_thread: RunThread | None) -> None:
        if self.between_runs:
            self.between_runs()
        self._execute(run, run_thread)
        if self.between_runs:
            self.between_runs()

    def _execute(self, run: Run, run_thread: RunThread | None) -> None:
        function = self._functions[run.workflow]
        try:
            runner.execute_function(
                self._store,
                run,
                function,
                can_pickle=self._can_pickle,
                is_worker=True,
                run_thread=run_thread,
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
