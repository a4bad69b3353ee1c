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

from .._errors import ConflictError, Error
from .._native import Frameless, Transaction
from . import activities, logs
from .activities import Step
from .aspects import Variables
from .calls import remember
from .classify import Verdict, classify, receiver_of
from .marks import Activity
from .rules import Kind
from .state import CURRENT, Phase, Replay, Unwind, present_site

if TYPE_CHECKING:
    from .execution import Execution

_READS_THE_HANDLE = "shutil.copyfileobj"


class Guard:
    def __init__(self, execution: Execution, variables: Variables, depth: int) -> None:
        self.execution = execution
        self.variables = variables
        self.depth = depth
        self.step: Step | None = None
        self.way_out: str | None = None
        self.returned: object = None
        self.transaction: Transaction | None = None
        self.replayed: tuple[Any, dict[str, Any], bool] | None = None

    def __enter__(self) -> None:
        self.execution.guards.append(self)

    @Frameless
    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        execution, step = self.execution, self.step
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
            activities.reraise(result)
        execution.way_out = effects["block"], result
        return True

    def _record(self, step: Step, error: BaseException | None) -> None:
        step.effects = {"block": self.way_out}
        if error is not None:
            if self.transaction is not None:
                self.transaction.rollback()
            step.fail(error)
            return
        packed, (result, effects) = step.pack(self.returned, is_strict=False)
        try:
            step.record(packed, self.transaction)
        except ConflictError:
            # The block has changed its variables, so only a replay can run it again.
            self.execution.halt(Replay())
        except Error as refusal:
            step.begin()
            step.fail(refusal)
            raise
        step.take_effect(result, effects, is_replay=False)


class _CommitWithStep:
    """Leaves the commit of a transaction to the guard, which makes it together with the step."""

    def __init__(self, guard: Guard, transaction: Transaction) -> None:
        self._guard = guard
        self._transaction = transaction

    def __enter__(self) -> Transaction:
        return self._transaction.__enter__()

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        if kind is None and self._transaction._location() is not None:
            self._guard.transaction = self._transaction
        else:
            self._transaction.__exit__(kind, error, traceback)


class Hooks:
    """The part of an execution that rewritten `with` statements call."""

    def __init__(self) -> None:
        self.guards: list[Guard] = []
        """Those whose headers are being evaluated."""
        self.attempt: Step | None = None
        self.way_out: tuple[str | None, object] | None = None
        self._execution = cast("Execution", self)

    def guard(self, names: tuple[str, ...], depth: int, nothing: object) -> Guard:
        return Guard(self._execution, Variables(sys._getframe(1), names), depth)

    def entered(self, nothing: None) -> None:
        self.guards.pop()

    def leaving(self, way: str, depth: int, value: object) -> object:
        return value

    def left_by(self, way: str, no: bool) -> bool:
        return self.way_out is not None and self.way_out[0] == way

    def returned(self, nothing: None) -> object:
        way_out, self.way_out = self.way_out, None
        return way_out and way_out[1]

    def is_effectful(self, manager: object) -> bool:
        leave = getattr(type(manager), "__exit__", None) or getattr(
            type(manager), "__aexit__", None
        )
        rule = leave and classify(self._execution.scope, leave).rule
        return rule in (Kind.ACTIVITY, Kind.HANDLE, Kind.CONCURRENT)

    def manager(self, manager: Any) -> Any:
        execution = self._execution
        if self.is_effectful(manager):
            name = type(manager).__name__
            self.begin_block(name, f"enters a {name}, whose exit has an effect")
            if isinstance(manager, Transaction) and manager._location() == execution.store.location:
                return _CommitWithStep(self.guards[-1], manager)
        return manager

    async_manager = manager

    def begin_block(self, name: str, what: str) -> None:
        """`what` says why it has to be one, for the refusal if no header is being evaluated."""
        execution = self._execution
        if execution.phase is Phase.WORKFLOW and not self.guards:
            execution.refuse(
                f"{what}; put it in the header of a `with` block that does not yield, or move it "
                "and its uses into a function marked @libqueue.activity"
            )
        step = Step(execution, Activity(f"with {name}"), None, (), {})
        if (packed := step.look_up()) is not None:
            step.replay(packed)
        step.begin()
        self.extend_to_block(step)

    def extend_to_block(self, step: Step) -> None:
        guard = self.guards[-1]
        guard.step, step.site = step, present_site()
        step.snapshot.add("variables", guard.variables, is_deep=True)
        CURRENT.set(Onlooker(self._execution, guard))

    def skip_block(
        self, step: Step, result: Any, effects: dict[str, Any], is_failure: bool
    ) -> NoReturn:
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


class Onlooker:
    """Takes the hooks inside such a block, where all runs as written. It notes the way out, and
    warns of calls that would have been activities."""

    def __init__(self, execution: Execution, guard: Guard) -> None:
        self.verdicts = execution.scope.verdicts_in_blocks
        self._execution = execution
        self._guard = guard
        self._is_in_body = False

    def __getattr__(self, hook: str) -> Any:
        return lambda *arguments: arguments[-1]

    def entered(self, nothing: None) -> None:
        self._is_in_body = self._is_in_body or sys._getframe(1) is self._guard.variables.frame

    def leaving(self, way: str, depth: int, value: object) -> object:
        guard = self._guard
        if sys._getframe(1) is guard.variables.frame and depth <= guard.depth:
            guard.way_out, guard.returned = way, value
        return value

    def resolve(self, function: Any) -> Any:
        if callable(function):
            verdict = classify(self._execution.scope, function)
            if verdict.rule is Kind.SETS_UP or verdict.rule is logs.set_up:
                self._execution.refuse(
                    f"calls {verdict.step_name}() inside a `with` block that is one activity, so "
                    "a resumed run would go on without what it sets up; call it before the block"
                )
            receiver = receiver_of(function)
            # The methods of the handle, and of what it hands out, are what the block is for.
            is_apart = receiver is None or type(receiver).__module__.startswith("pathlib")
            if verdict.rule in (Kind.ACTIVITY, Kind.OUTPUT) and is_apart:
                return Frameless(partial(self._call_apart, verdict.step_name, function))
            rule = Kind.OWN if verdict.rule is Kind.OWN else Kind.PURE
            remember(self.verdicts, function, Verdict(rule, ""))
        return function

    def _call_apart(self, name: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        # One that is given the handle could not be moved out of the block.
        if not any(map(self._execution.is_effectful, (*args, *kwargs.values()))):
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
        step, warned = self._guard.step, self._execution.warned
        if self._is_in_body and step and step.site not in warned and name != _READS_THE_HANDLE:
            warned.add(step.site)
            activities.warn(
                f"the `with` block at {step.site} is one activity, so a crash inside it repeats "
                f"{name}(); move that call out of the block to have it recorded by itself"
            )
