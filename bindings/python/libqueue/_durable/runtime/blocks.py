"""A `with` block over a live handle is one activity.

While the header of a `with` is evaluated, its guard stands ready. A call there that gives a handle,
or a manager whose exit has an effect, starts a step that lasts until the guard exits, and records
the block's variables and its way out. On replay that call unwinds to the guard, which sets them.
"""

from __future__ import annotations

import sys
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Any, NoReturn, cast

from ..._native import Frameless, Transaction
from ..codec import live
from ..codec.aspects import Variables
from ..codec.classes import adapter_of
from ..instrument.names import receiver_of
from ..rules.classify import Verdict, remember, rules_for
from ..rules.marks import Activity
from ..rules.table import Kind
from ..state import CURRENT, Phase, Replay, Unrecordable, Unwind, present_site
from .activities import Call, Conflicted
from .as_written import AsWritten
from .branches import OfBranch
from .locks import LOCKS, Holding
from .probes import Managed
from .steps import Effects, reraise, warn

if TYPE_CHECKING:
    from .execution import Execution

_READS_THE_HANDLE = "shutil.copyfileobj"
_OVERLAPS = {"Thread", "Process"}


class Guard:
    def __init__(
        self, execution: Execution, variables: Variables, depth: int, awaits: bool
    ) -> None:
        self.execution = execution
        self.variables = variables
        self.depth = depth
        self.awaits = awaits
        self.step: Call | None = None
        self.way_out: str | None = None
        self.returned: object = None
        self.replayed: tuple[Any, Effects, bool] | None = None

    def __enter__(self) -> None:
        self.execution.guards.append(self)

    @Frameless
    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        execution, step = self.execution, self.step
        if step is not None and self.replayed is None:
            step.come_back()
        if self in execution.guards:
            execution.guards.remove(self)
        execution.way_out = None
        if step is None:
            return False
        self.step = None
        if self.replayed is None:
            self._record(step, error)
            return False
        if execution.halted:
            return False
        result, effects, is_failure = self.replayed
        execution.phase = Phase.WORKFLOW
        if not execution.is_replaying:
            execution.terminal.speak()
        step.take_effect(result, effects, is_replay=True)
        if is_failure:
            # The frame that it is raised in again adds itself.
            result.__traceback__ = result.__traceback__ and result.__traceback__.tb_next
            reraise(result)
        execution.way_out = effects["block"], result
        return True

    def _record(self, step: Call, error: BaseException | None) -> None:
        step.effects["block"] = self.way_out
        if error is not None:
            if step.transaction is not None:
                step.transaction.rollback()
            step.fail(error)
            return
        try:
            packed, (result, effects) = step.pack(self.returned, is_strict=False)
            step.record(packed)
        except Unrecordable as cause:
            step.refuse_to_record(cause, self.returned)
        except Conflicted:
            # The block has changed its variables, so only a replay can run it again.
            self.execution.halt(Replay())
        step.take_effect(result, effects, is_replay=False)


class _CommitWithStep:
    """Leaves the commit of a transaction to the guard, which makes it together with the step."""

    def __init__(self, step: Call, transaction: Transaction) -> None:
        self._step = step
        self._transaction = transaction

    def __enter__(self) -> Transaction:
        return self._transaction.__enter__()

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        if kind is None and self._transaction._location() is not None:
            self._step.transaction = self._transaction
        else:
            self._transaction.__exit__(kind, error, traceback)

    async def __aenter__(self) -> Transaction:
        return self.__enter__()

    async def __aexit__(self, *exception: Any) -> None:
        self.__exit__(*exception)


class Hooks:
    """The part of an execution that rewritten `with` statements call."""

    guards: OfBranch[list[Guard]] = OfBranch("guards")
    attempt: OfBranch[Call | None] = OfBranch("attempt")
    way_out: OfBranch[tuple[str | None, object] | None] = OfBranch("way_out")

    def __init__(self) -> None:
        self._execution = cast("Execution", self)

    def guard(self, names: tuple[str, ...], depth: int, awaits: bool, nothing: object) -> Guard:
        return Guard(self._execution, Variables(sys._getframe(1), names), depth, awaits)

    def entered(self, nothing: None) -> None:
        self.guards.pop()

    def leaving(self, way: str, depth: int, value: object) -> object:
        return value

    def left_by(self, way: str, no: bool) -> bool:
        return self.way_out is not None and self.way_out[0] == way

    def returned(self, nothing: None) -> object:
        way_out, self.way_out = self.way_out, None
        return way_out and way_out[1]

    def begins_block(self, manager: object) -> bool:
        """Whether a header is being evaluated, and a block over `manager` has to be one step."""
        return bool(self.guards) and self._is_block(manager)

    def _is_block(self, manager: object) -> bool:
        execution = self._execution
        if execution.rules.is_effectful(manager) and not self._is_client(manager):
            return True
        # What was a block in version 1 stays one if its calls overlap, as only a step's can.
        was_block = execution.is_guarded and rules_for(execution.scope, 1).is_effectful(manager)
        if not (was_block and self.guards):
            return False
        frame = self.guards[-1].variables.frame
        mentioned = execution.scope.mentions(frame.f_code, frame.f_globals)
        return not _OVERLAPS.isdisjoint(name for name, _ in mentioned)

    def _is_client(self, manager: object) -> bool:
        """Each call of a client is a step of its own."""
        is_built_on_one = hasattr(type(manager), "__exit__") and live.holds_client(manager, 1)
        return self._execution.is_guarded and (adapter_of(manager).is_client or is_built_on_one)

    def async_manager(self, manager: Any) -> Any:
        execution = self._execution
        if self._is_block(manager):
            return self._as_block(manager)
        if execution.scheduler is not None and execution.rules.is_effectful(manager):
            from .coroutines import AtOnce

            return AtOnce(manager)
        return manager

    def manager(self, manager: Any) -> Any:
        execution = self._execution
        if type(manager) in LOCKS:
            return Holding(execution.locks, manager)
        if self._is_block(manager):
            return self._as_block(manager)
        return Managed(execution, manager) if execution.rules.is_effectful(manager) else manager

    def _as_block(self, manager: Any) -> Any:
        name, location = type(manager).__name__, self._execution.store.location
        step = self.begin_block(name, f"enters a {name}, whose exit has an effect")
        if isinstance(manager, Transaction) and manager._location() == location:
            return _CommitWithStep(step, manager)
        return manager

    def begin_block(self, name: str, what: str) -> Call:
        """`what` says why it has to be one, for the refusal if no header is being evaluated."""
        execution = self._execution
        if execution.phase is Phase.WORKFLOW and not self.guards:
            execution.refuse(
                f"{what}; put it in the header of a `with` block that does not yield, or move it "
                "and its uses into a function marked @libqueue.activity"
            )
        step = execution.new_call(Activity(f"with {name}", may_overlap=True), None, (), {})
        # A replay does not come back from this: it unwinds to the guard.
        step.must_run()
        self.extend_to_block(step)
        return step

    def extend_to_block(self, step: Call) -> None:
        guard = self.guards[-1]
        guard.step, step.site = step, present_site()
        step.watch_variables(guard.variables)
        step.watch.check_is_whole()
        CURRENT.set(Onlooker(self._execution, guard))
        if not guard.awaits:
            step.step_aside()
        elif step.journal.ticket is None and self._execution.crowd():
            step.refuse("awaits while other branches wait; get its object before the `with`")

    def skip_block(self, step: Call, result: Any, effects: Effects, is_failure: bool) -> NoReturn:
        execution = self._execution
        if not self.guards:
            execution.refuse(
                f"calls {step.name}() outside the `with` block that it was recorded in; restore "
                "the code"
            )
        guard = self.guards[-1]
        guard.step, guard.replayed = step, (result, effects, is_failure)
        execution.phase = Phase.UNWINDING
        execution.terminal.hush()
        raise Unwind


class Onlooker(AsWritten):
    """Takes the hooks inside such a block, where all runs as written. It notes the way out, and
    warns of calls that would have been activities."""

    def __init__(self, execution: Execution, guard: Guard) -> None:
        super().__init__(execution, execution.rules.as_written)
        self._guard = guard
        self._is_in_body = False

    def entered(self, nothing: None) -> None:
        self._is_in_body = self._is_in_body or sys._getframe(1) is self._guard.variables.frame

    def leaving(self, way: str, depth: int, value: object) -> object:
        guard = self._guard
        if sys._getframe(1) is guard.variables.frame and depth <= guard.depth:
            guard.way_out, guard.returned = way, value
        return value

    def resolve(self, function: Any) -> Any:
        if callable(function):
            verdict = self.execution.rules.classify(function)
            if verdict.kind is Kind.SETS_UP:
                self.execution.refuse(
                    f"calls {verdict.step_name}() inside a `with` block that is one activity, so "
                    "a resumed run would go on without what it sets up; call it before the block"
                )
            receiver = receiver_of(function)
            # The methods of the handle, and of what it hands out, are what the block is for.
            is_apart = receiver is None or type(receiver).__module__.startswith("pathlib")
            if verdict.kind in (Kind.ACTIVITY, Kind.OUTPUT) and is_apart:
                return Frameless(partial(self._call_apart, verdict.step_name, function))
            kind = Kind.OWN if verdict.kind is Kind.OWN else Kind.PURE
            remember(self.verdicts, function, Verdict(kind, ""))
        return function

    def _call_apart(self, name: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        # One that is given the handle could not be moved out of the block.
        if not any(map(self.execution.rules.is_effectful, (*args, *kwargs.values()))):
            self._warn(name)
        return function(*args, **kwargs)

    def call(
        self, activity: Activity, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        self._warn(activity.name)
        token = CURRENT.set(None)
        try:
            return function(*args, **kwargs)
        finally:
            CURRENT.reset(token)

    def _warn(self, name: str) -> None:
        step, warned = self._guard.step, self.execution.warned
        if self._is_in_body and step and step.site not in warned and name != _READS_THE_HANDLE:
            warned.add(step.site)
            warn(
                self.execution,
                f"the `with` block at {step.site} is one activity, so a crash inside it repeats "
                f"{name}(); move that call out of the block to have it recorded by itself",
            )
