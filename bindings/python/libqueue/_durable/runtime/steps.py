"""A step: ask the journal, run if told to, and record what happened, or else replay that.

Every kind of step is this one loop:

    while step.must_run():
        with step:
            step.result = function()
    return step.result
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, Any, NoReturn

from ..codec import credentials, exceptions, graph
from ..codec.classes import adapter_of
from ..codec.objects import digest_of
from ..rules.marks import Activity
from ..state import CURRENT, STEP, Packed, Phase, Unwind, hide_frames, outside
from . import records

if TYPE_CHECKING:
    from ..early import Early
    from .execution import Execution

Effects = dict[str, Any]
"""What a step did beside giving its result, by kind."""


class Step:
    """One of libqueue's own, which changes nothing in memory."""

    site = ""
    """Where a `with` block began. Any other step is at the present line for as long as it lasts."""
    is_due = False
    """The journal has said to run it."""
    is_over = False
    is_running = False
    result: Any = None

    def __init__(self, execution: Execution, activity: Activity, arguments: bytes) -> None:
        self.execution = execution
        self.journal = execution.run
        self.branch = execution.branch
        self.activity = activity
        self.name = activity.name
        self.effects: Effects = {}
        self.early: list[Early] = []
        """Each `record_step` of the present attempt."""
        self._arguments = arguments

    def must_run(self) -> bool:
        """Begins an attempt, unless the step is over or has been recorded."""
        return not self.is_over and self.begin_unless(None if self.is_due else self.look_up())

    def look_up(self) -> Packed | None:
        return self.execution.look_up(self.activity, self._arguments)

    def begin_unless(self, recorded: Packed | None) -> bool:
        if recorded:
            self.result = self.replay(recorded)
            return False
        self.is_due = False
        self.begin()
        return True

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        if self.early:
            early, self.early = self.early[-1], []
            try:
                if early.stands(error):
                    self.result, error = early.result, None
            except Exception as refusal:
                if self.fail(refusal):
                    raise
                return True
        if error is not None:
            return not self.fail(error)
        self.is_over = True
        self.result = self.succeed(self.result)
        return kind is not None

    # The first run

    def begin(self) -> None:
        execution = self.execution
        self.branch.phase = Phase.STEP
        self.enter_context()
        self.is_in_doubt = execution.is_guarded and self.journal.is_in_doubt()
        if self.is_in_doubt:
            execution.announce_repeat(self.name)

    def end(self) -> None:
        self.leave_context()
        if self.branch.phase is Phase.STEP:
            self.branch.phase = Phase.WORKFLOW

    def enter_context(self) -> None:
        self.is_running, self._tokens = True, (CURRENT.set(None), STEP.set(self))

    def leave_context(self) -> None:
        self.is_running = False
        CURRENT.reset(self._tokens[0])
        STEP.reset(self._tokens[1])

    def succeed(self, result: Any) -> Any:
        """Records the result, and returns it as a replay will."""
        packed, _ = self.pack(result, is_strict=False)
        self.end()
        self.execution.record(self.journal.record, packed)
        return result

    def fail(self, error: BaseException) -> bool:
        """Records the exception. False means that another attempt follows."""
        execution = self.execution
        if execution.halted or self._is_interruption(error):
            self.end()
            execution.halt(error)
        hide_frames(error)
        exceptions.detach_response(error)
        kind = self.activity.policy.kind_of(error)
        packed, (copy, effects) = self.pack(error, is_strict=False, is_failure=True)
        if execution.is_guarded and (kind != "transient" or self.journal.is_last_attempt()):
            self._check_can_keep(error, copy, kind)
        self.end()
        if not execution.record(self.journal.record_failure, packed, kind):
            return False
        text = exceptions.text_of(error)
        # A replay would not have the credentials in its message, so the workflow must not either.
        raised = copy if execution.is_guarded and credentials.scrubbed(text) != text else error
        execution.note_failure(raised)
        self.take_effect(None, effects, is_replay=False)
        return raised is error or reraise(raised)

    def _is_interruption(self, error: BaseException) -> bool:
        return not isinstance(error, Exception)

    def _check_can_keep(self, error: BaseException, copy: BaseException, kind: str) -> None:
        has_retries = self.activity.policy.has_retries
        is_own_fault = kind == "rejected" or has_retries or not isinstance(error, Exception)
        if self.is_in_doubt and not is_own_fault and not self.was_interrupted():
            self.refuse(
                f"had been cut short, and now raises {exceptions.summary(error)}; the first call "
                "may be the cause, so check what that did"
            )
        if type(copy) is not type(error) and not self.can_do_without(error):
            self.refuse(
                f"raised {exceptions.summary(error)}, whose class a resumed run could not find; "
                "call it in a function marked @libqueue.activity that catches that"
            )

    def was_interrupted(self) -> bool:
        return False

    def can_do_without(self, error: BaseException) -> bool:
        """Whether no handler could tell the class of `error` from a stand-in."""
        return adapter_of(error).reduce is not None and self.execution.can_pickle

    def known(self, is_failure: bool) -> graph.Known | None:
        return graph.Snapshot(self.execution.scope) if is_failure else None

    def changes(self) -> Effects:
        return {}

    def pack(
        self, result: Any, *, is_strict: bool, is_failure: bool = False
    ) -> tuple[Packed, tuple[Any, Effects]]:
        execution = self.execution
        if execution.halted:
            self.end()
            raise Unwind
        effects = self.effects | self.changes()
        if execution.reads.unrecorded:
            effects["reads"] = execution.reads.unrecorded.copy()
        if is_failure and execution.is_guarded and self.can_do_without(result):
            effects["stand_in"] = True
        known, may_spend = self.known(is_failure), not self.activity.may_remake
        return records.pack(
            execution, known, self.site, result, effects, is_strict, is_failure, may_spend
        )

    def refuse(self, reason: str) -> NoReturn:
        if self.site:
            self.execution.refuse(f"has a `with` block that {reason}", self.site)
        self.execution.refuse(f"called {self.name}(), which {reason}")

    # A replay

    def known_to_replay(self) -> graph.Known:
        """What the paths in its record start from."""
        return graph.Known(self.execution.scope, {})

    def replay(self, packed: Packed) -> Any:
        if (result := records.bare(packed)) is not records.NOT_BARE:
            return result
        execution = self.execution
        result, effects = records.unpack(execution, self.name, packed, self.known_to_replay())
        execution.reads.check(effects.get("reads", {}))
        if packed.is_failure:
            execution.note_failure(result)
        return self.go_on_with(result, effects, packed.is_failure)

    def go_on_with(self, result: Any, effects: Effects, is_failure: bool) -> Any:
        return reraise(result) if is_failure else result

    def take_effect(self, result: Any, effects: Effects, is_replay: bool) -> Any:
        return result


def plain_step(
    execution: Execution,
    name: str,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    only_reads: bool,
) -> Any:
    step = Step(execution, Activity(name, only_reads=only_reads), digest_of(args))
    while step.must_run():
        with step:
            step.result = function(*args)
    return step.result


def reraise(error: BaseException) -> NoReturn:
    context = error.__context__
    try:
        raise error
    finally:
        error.__context__ = context
        del error


def warn(execution: Execution, message: str) -> None:
    frame = execution.users_frame() or outside(sys._getframe())
    warnings.warn_explicit(message, RuntimeWarning, frame.f_code.co_filename, frame.f_lineno)
