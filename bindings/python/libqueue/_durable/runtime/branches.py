"""The branches of a run, and whose turn it is.

One branch at a time runs the workflow's own code. What is `ready` goes first, in order, and that
order depends on nothing but the steps so far. Only when nothing is does the next step finish: on a
replay the journal's next, and later whichever has ended. So a replay runs that code as before.

The thread that picks is the *hub*. A thread that has the turn and must wait hands it back there. If
it is the hub itself, or there is none, it starts a thread to be the hub.
"""

from __future__ import annotations

import itertools
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import partial
from operator import attrgetter
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from weakref import WeakValueDictionary

from ..state import (
    OWNER,
    STEP,
    Cancelled,
    Phase,
    Unwind,
    join_the_run,
    leaving_the_loop,
    new_thread,
    start_apart,
)

if TYPE_CHECKING:
    from .activities import Call
    from .blocks import Guard
    from .coroutines import Coroutines
    from .execution import Execution
    from .flights import Flight
    from .observations import Observations
    from .probes import Probe
    from .threads import Pool

_T = TypeVar("_T")

MAX_BRANCHES = 10_000
# A branch that only ever yields or polls would let no step finish, so now and then it sleeps.
MAX_SPINS = 1000
REST_SECONDS = 0.01
_NO_BRANCH = 2**64 - 1
_PATIENCE_SECONDS = 0.1

Job = Callable[[], object]


class Branch:
    """What an execution has for each sequence of steps. The workflow's own is number 0."""

    def __init__(self, number: int, is_owed_cancellation: bool = False) -> None:
        self.number = number
        self.is_owed_cancellation = is_owed_cancellation
        """The run was cancelled, and this branch has yet to hear of it."""
        self.is_cancelled = is_owed_cancellation
        self.phase = Phase.WORKFLOW
        self.attempt: Call | None = None
        self.observations: Observations | None = None
        self.guards: list[Guard] = []
        """Those of `with` blocks whose headers are being evaluated."""
        self.way_out: tuple[str | None, object] | None = None
        self.probe: Probe | None = None
        self.probe_count = self.step_count = 0
        self.blocked_in: Flight | None = None

    @property
    def is_cleaning_up(self) -> bool:
        """It has heard that the run was cancelled, and must not be cancelled for that again."""
        return self.is_cancelled and not self.is_owed_cancellation


if TYPE_CHECKING:

    class OfBranch(Generic[_T]):
        def __init__(self, name: str) -> None: ...
        def __get__(self, execution: object, owner: object = None) -> _T: ...
        def __set__(self, execution: object, value: _T) -> None: ...

else:

    def OfBranch(name):
        """An attribute of an execution that each branch has for itself."""
        return property(
            attrgetter(f"branch.{name}"), lambda it, value: setattr(it.branch, name, value)
        )


class PresentBranch:
    """The attribute `branch` of an execution, once that has dropped its own and only one."""

    def __get__(self, execution: Any, owner: object = None) -> Branch:
        step = STEP.get()
        if step is not None and step.execution is execution:
            return step.branch
        return execution.scheduler.holder  # type: ignore[no-any-return]


class Waiter:
    """A thread that is to get the turn back."""

    def __init__(self, branch: Branch) -> None:
        self.branch = branch
        self.thread = threading.current_thread()
        self.is_woken = self.is_parked = False
        self.gate = _held_lock()


def _held_lock() -> threading.Lock:
    lock = threading.Lock()
    lock.acquire()
    return lock


class Scheduler:
    def __init__(self, execution: Execution) -> None:
        self.execution = execution
        self.holder = execution.branch
        self.between = Branch(_NO_BRANCH)
        """It has the turn for the hub, and for callbacks that are no branch's."""
        self.ready: deque[Job] = deque()
        self.arrivals: SimpleQueue[Job] = SimpleQueue()
        """From steps that are under way, in no repeatable order."""
        self.flights: dict[int | None, Flight] = {}
        self.futures: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self.future_numbers = itertools.count(1)
        self.coroutines: Coroutines | None = None
        self.pools: dict[object, Pool] = {}
        self._branches = {0: self.holder}
        self._branch_numbers = itertools.count(1)
        self.has_cancelled = self._has_branched = self._is_unwinding = False
        self._arrivals_due = 0
        self._blocked: dict[Waiter, bool] = {}
        self._last_waiter: Waiter | None = None
        self._root = threading.current_thread()
        self._hub: threading.Thread | None = None
        self._given_back = _held_lock()
        self.context = join_the_run(Context())

    # Branches

    @property
    def is_alone(self) -> bool:
        """Whether nothing else could happen during a step, which then need not overlap."""
        return len(self._branches) == 1 and not self.flights and not self.ready

    def allow_overlap(self) -> None:
        execution = self.execution
        if execution.halted:
            execution.unwind_again()
        if not self._has_branched:
            try:
                execution.run.allow_branches()
            except BaseException as error:
                execution.on_error(error)
            self._has_branched = True
            execution.tell_branches_apart()

    def new_branch(self, is_owed_cancellation: bool) -> Branch:
        self.allow_overlap()
        if len(self._branches) > MAX_BRANCHES:
            self.execution.refuse(
                f"has more than {MAX_BRANCHES} branches at once; do the work in batches, let a "
                "few branches take it from a queue, or start child runs"
            )
        branch = Branch(next(self._branch_numbers), is_owed_cancellation)
        self._branches[branch.number] = branch
        return branch

    def end_branch(self, branch: Branch) -> None:
        branch.phase = Phase.ENDED
        del self._branches[branch.number]

    def give_turn(self, branch: Branch) -> None:
        self.holder = branch
        if self._has_branched:
            self.execution.run.give_turn(branch.number)

    def schedule(self, job: Job) -> None:
        """Makes `job` ready. Only the workflow's own code does that at a repeatable point."""
        execution = self.execution
        if OWNER.get() is execution and STEP.get() is None:
            self.ready.append(job)
        else:
            self.arrivals.put(lambda: self._wake_from_outside(job))

    def _wake_from_outside(self, job: Job) -> None:
        is_alone = self.is_alone
        self.ready.append(job)
        if not (is_alone or self.execution.halted):
            self.execution.refuse(
                "has a branch that is woken by an activity or by another run, as through a queue, "
                "an event or a semaphore, which a replay could not repeat; use that object only "
                "in activities, or only in the workflow's own code, and make it there"
            )

    def cancel_all(self) -> None:
        """The branch that has the turn is being told that the run was cancelled."""
        self.holder.is_owed_cancellation = False
        if self.has_cancelled:
            return
        self.has_cancelled = True
        for branch in self._branches.values():
            branch.is_cancelled, branch.is_owed_cancellation = True, branch is not self.holder
        for flight in list(self.flights.values()):
            flight.heed_cancellation()
        self.ready.extend(partial(self.wake, it) for it, heeds in self._blocked.items() if heeds)

    def check_cancellation(self) -> None:
        branch = self.holder
        if branch.is_owed_cancellation:
            branch.is_owed_cancellation = False
            if not _tells_of_cancellation(sys.exc_info()[1]):
                raise self.cancellation()

    def cancellation(self) -> Cancelled:
        return Cancelled(f"run {self.execution.run.id!r} was cancelled")

    def halt(self) -> None:
        """Any thread may call this."""
        for branch in (self.between, *list(self._branches.values())):
            branch.phase = Phase.UNWINDING
        self.arrivals.put(int)

    def finish(self) -> None:
        """Waits for the other branches, as Python does for a pool's threads on its way out."""
        if not self.is_alone or self._hub is not None:
            self._last_waiter = Waiter(self.holder)
            self.park(self._last_waiter)
        for pool in self.pools.values():
            pool.dismiss()
        if self.coroutines:
            self.coroutines.close()

    # Threads

    def block(self, waiter: Waiter, heeds_cancellation: bool) -> None:
        """Lets the others go on until the job `wake(waiter)`, or until the run halts."""
        self._blocked[waiter] = heeds_cancellation
        try:
            self.park(waiter)
        finally:
            del self._blocked[waiter]
        if self.execution.halted:
            raise Unwind
        if heeds_cancellation:
            self.check_cancellation()

    def park(self, waiter: Waiter) -> None:
        with leaving_the_loop():
            waiter.is_parked = True
            self.pass_turn()
            self.acquire(waiter.gate)

    def drive(self, waiter: Waiter) -> None:
        """Is `park`, but this thread is the hub meanwhile, for as long as no other is."""
        thread = threading.current_thread()
        while not waiter.is_woken and self._hub in (None, thread):
            self._hub = thread
            self._do_a_job()
        if not waiter.is_woken:
            self.park(waiter)
        elif self._hub is thread:
            self._hub = None
        self.give_turn(waiter.branch)

    def pass_turn(self) -> None:
        if self._hub in (None, threading.current_thread()):
            self._hub = self.new_thread("hub", self._be_the_hub)
            start_apart(self._hub)
        else:
            self._given_back.release()

    def come_back(self, branch: Branch) -> None:
        """After `pass_turn` and a call, waits until its step can be the next to finish."""
        waiter = Waiter(branch)
        waiter.is_parked = True
        self.arrivals.put(lambda: self.wake(waiter))
        self.acquire(waiter.gate)

    def wake(self, waiter: Waiter) -> None:
        """Only the hub may, as a job."""
        was_woken, waiter.is_woken = waiter.is_woken, True
        if was_woken or not waiter.is_parked:
            return
        self.give_turn(waiter.branch)
        if waiter.thread is self._root and self.is_alone:
            self._hub = None
            waiter.gate.release()
            raise _Retired
        waiter.gate.release()
        self.acquire(self._given_back)

    def acquire(self, lock: threading.Lock) -> None:
        """The first Ctrl-C halts the run, whose branches must still unwind in turn."""
        while True:
            try:
                lock.acquire()
                return
            except BaseException as error:
                self._stop_for(error)

    def new_thread(self, name: str, target: Callable[[], object]) -> threading.Thread:
        return new_thread(name, self.context.copy().run, target)

    def _stop_for(self, error: BaseException) -> None:
        if self.execution.halted is not None and self.execution.is_interruption(error):
            raise error
        with suppress(Unwind):
            self.execution.halt(error)

    def _be_the_hub(self) -> None:
        thread = threading.current_thread()
        with suppress(_Retired):
            while self._hub is thread:
                self._do_a_job()
            # It had to wait inside a callback, and another has been the hub since.
            self._given_back.release()

    def _do_a_job(self) -> None:
        try:
            self._next_job()()
        except (Unwind, Cancelled):
            pass
        except _Retired:
            raise
        except BaseException as error:
            self._stop_for(error)

    def _next_job(self) -> Job:
        execution = self.execution
        if self.ready:
            return self.ready.popleft()
        if (waiter := self._last_waiter) and len(self._branches) == 1:
            self.flights.clear()
            return lambda: self.wake(waiter)
        if execution.halted:
            return self._next_job_of_unwinding()
        if self.is_alone:
            return self.arrivals.get()
        self.give_turn(self.between)
        # Arrivals and the journal's waits take turns, so that neither can starve the other.
        if self._arrivals_due:
            self._arrivals_due -= 1
            return self._next_arrival(0)
        patience = _PATIENCE_SECONDS if self.arrivals.empty() else 0
        ticket = execution.ask(execution.run.next_ticket, (patience,))
        self._arrivals_due = self.arrivals.qsize()
        if ticket is not None:
            return self.flights[ticket].wake
        if self._arrivals_due:
            return int
        pause = execution.run.time_to_next_look()
        is_late = (flight.is_overdue() for flight in self.flights.values())
        return int if execution.store._skips(pause, is_late) else self._next_arrival(pause)

    def _next_arrival(self, timeout: float) -> Job:
        try:
            return self.arrivals.get(timeout=timeout)
        except Empty:
            return int

    def _next_job_of_unwinding(self) -> Job:
        if self._is_unwinding:
            with suppress(Empty):
                return self.arrivals.get(timeout=_PATIENCE_SECONDS)
        self._is_unwinding = True
        self.ready.extend(partial(self.wake, it) for it in self._blocked)
        if self.coroutines:
            self.coroutines.unwind()
        return int


class _Retired(BaseException):
    """Ends the hub's thread, once the workflow's own is the only one left."""


def _tells_of_cancellation(error: BaseException | None) -> bool:
    parts = getattr(error, "exceptions", ())
    in_asyncio = getattr(sys.modules.get("asyncio"), "CancelledError", Cancelled)
    return isinstance(error, (Cancelled, in_asyncio)) or any(map(_tells_of_cancellation, parts))
