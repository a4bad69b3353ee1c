"""An activity during which the other branches go on.

Its record has what changed in the objects that it can reach, whoever changed them. A replay keeps
what the workflow's own code has made the same by then, and so applies only what activities did.
"""

from __future__ import annotations

import functools
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ... import _errors
from ..._native import Run
from ..codec import graph
from ..codec.aspects import Variables
from ..rules.marks import Activity
from ..state import THREAD, Packed
from . import records, transactions
from .activities import Call
from .flights import NOT_YET, ActivityFlight
from .steps import Effects, warn
from .watch import Watch

if TYPE_CHECKING:
    from .branches import Scheduler
    from .execution import Execution

# Before Python 3.12 it holds a lock, which another branch would wait for while it has the turn.
_CACHED_PROPERTY = functools.cached_property.__get__.__code__


def is_called_for(execution: Execution, activity: Activity) -> bool:
    """Of a call that is made while the run has other branches."""
    if activity.is_async or (execution.guards and execution.guards[-1].awaits):
        return activity.is_async or not (activity.only_reads or activity.is_probe)
    if not activity.may_overlap:
        return False
    if THREAD.hold is not None:
        # A plain call holds up the other coroutines, but the pause before a retry must not.
        return activity.policy.has_retries
    return not any(
        frame.f_code is _CACHED_PROPERTY or frame.f_code.co_filename.startswith("<frozen import")
        for frame in execution.frames()
    )


class _Flight(ActivityFlight):
    snapshot: graph.Snapshot | None = None
    shared: str | None = None
    """The type of an object that it can reach, and that a replayed neighbour has changed."""


class OverlappingCall(Call):
    _block_watch: Watch | None = None
    _is_away = False

    def __init__(self, scheduler: Scheduler, activity: Activity, *call: Any) -> None:
        execution = scheduler.execution
        super().__init__(execution, activity, *call)
        execution.prepare_for(activity)
        self._is_on_a_thread = THREAD.hold is None
        self.flight = _Flight(scheduler)
        self.journal = self.flight.run
        self._asked_at = execution.run.step_number()

    def _watch_from_here(self) -> None:
        """Paths start from the objects as they are when the call is asked for, on a replay too."""
        execution = self.execution
        if self._watch is not None:
            return
        with execution.apart():
            self._watch = Watch(execution, self.activity, self.given)
            if execution.guards:
                self._block_watch = Watch(execution, self.activity, self.given)
                variables = execution.guards[-1].variables
                self._block_watch.snapshot.add("variables", variables, is_deep=True)
        self.flight.snapshot = (self._block_watch or self._watch).snapshot
        self._watch.check_is_whole()

    def _ask(self) -> Packed | None:
        activity, flight = self.activity, self.flight
        if (error := flight.interruption) is None:
            question = self.name, self._arguments, False, activity.policy.options
            answer = flight.ask(Run.step, question)
        else:
            packed, _ = records.pack(self.execution, None, "", error, {}, False, True)
            answer = flight.ask(Run.cancel_step, (self.name, self._arguments, packed)) or packed
        if answer is None or answer is NOT_YET:
            self._watch_from_here()
        else:
            flight.land()
        return answer  # type: ignore[no-any-return]

    def look_up(self) -> Packed | None:
        try:
            while (answer := self._ask()) is NOT_YET:
                self.flight.block()
        except BaseException:
            self.flight.land()
            raise
        return answer

    async def look_up_async(self) -> Packed | None:
        try:
            while (answer := self._ask()) is NOT_YET:
                await self.flight.wait()
        except BaseException:
            self.flight.land()
            raise
        return answer

    # The first run

    def begin(self) -> None:
        super().begin()
        if self.is_in_doubt and self.flight.shared:
            warn(
                self.execution,
                f"{self.name}() is made again, and shares a {self.flight.shared} that activities "
                "change while they overlap, so its own change may be there twice; have them "
                "return their data instead",
            )

    def watch_variables(self, variables: object) -> None:
        self._watch = self._block_watch

    def step_aside(self) -> None:
        if self._is_on_a_thread:
            self._is_away = True
            self.flight.scheduler.pass_turn()
        else:
            super().step_aside()

    def come_back(self) -> None:
        if not self._is_away:
            return super().come_back()
        self._is_away = False
        if self.alarm is not None and sys.exc_info()[1] is not None:
            # The wait for the turn is no part of its time.
            with suppress(_errors.TimeoutError):
                self.alarm.finish()
        self.flight.scheduler.come_back(self.branch)

    def changes(self) -> Effects:
        self.watch.overlook_other_files()
        effects = super().changes()
        return effects | {"overlapped": True} if "objects" in effects else effects

    def record(self, packed: Packed) -> None:
        super().record(packed)
        self.flight.land()

    def fail(self, error: BaseException) -> bool:
        is_final = True
        try:
            asyncio = sys.modules.get("asyncio")
            if asyncio and isinstance(error, asyncio.CancelledError) and not self.execution.halted:
                self._record_cancellation(error)
            else:
                is_final = super().fail(error)
            return is_final
        finally:
            if is_final:
                self.flight.land()

    def _record_cancellation(self, error: BaseException) -> None:
        execution = self.execution
        transactions.roll_back(execution.observations)
        self.effects.pop("ends_with", None)
        packed, (_, effects) = self.pack(error, is_strict=False, is_failure=True)
        self.end()
        execution.record(self.journal.cancel_step, self.name, self._arguments, packed)
        self.take_effect(None, effects, is_replay=False)

    # A replay

    def known_to_replay(self) -> graph.Known:
        return super().known_to_replay() if self.flight.snapshot is None else self.flight.snapshot

    def _warn_of_readers(self, objects: list[object]) -> None:
        """The first time, the branches that went on meanwhile could see such a change half made."""
        execution = self.execution
        changed = next((it for it in objects if type(it) is not Variables), None)
        have_others_gone_on = execution.run.step_number() > self._asked_at + 1
        if changed is not None and have_others_gone_on and self.name not in execution.warned:
            execution.warned.add(self.name)
            warn(
                execution,
                f"{self.name}() changes a {type(changed).__name__} while other branches go on, and "
                "a replay makes that change only at its end, so a branch that read it meanwhile "
                "may now decide otherwise; have it return its data instead",
            )

    def note_changed(self, objects: list[object]) -> None:
        self._warn_of_readers(objects)
        for flight in self.flight.scheduler.flights.values() if objects else ():
            if isinstance(flight, _Flight) and flight.snapshot and not flight.shared:
                shared = filter(flight.snapshot.path_to, objects)
                flight.shared = next((type(it).__name__ for it in shared), None)
