"""An activity: the step of a call that may do anything, to the world and to what it is given."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Awaitable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from types import FunctionType
from typing import TYPE_CHECKING, Any, NoReturn

from ..._errors import ConflictError, Error
from ..._greenlets import caller_for
from ..._native import Transaction
from ..codec import exceptions, graph
from ..codec.classes import adapter_of
from ..codec.objects import ATOMS
from ..codec.stand_ins import Items
from ..instrument.names import receiver_of
from ..rules.attempts import until_it_rings
from ..rules.classify import Verdict
from ..rules.marks import Activity
from ..rules.table import Kind
from ..state import THREAD, Packed, Unrecordable
from . import matching, records, remaking, set_up, transactions, watch
from .observations import Observations
from .steps import Effects, Step, reraise
from .watch import Given, Watch

if TYPE_CHECKING:
    from .event_loop import Hold
    from .execution import Execution

_MAX_ITEMS = 5_000_000
_ITERATORS = ("builtins", "itertools")
_REMEDY = "call it, and use what it gives, inside a function marked @libqueue.activity"


class Conflicted(Exception):
    """The transaction that was to commit with the step met a conflict. The step is still due."""


def described(execution: Execution, verdict: Verdict, function: Any) -> Activity:
    is_async = inspect.iscoroutinefunction(function)
    is_made_at_once = verdict.kind in (Kind.ACTIVITY, Kind.MAKES) and not is_async
    return Activity(
        verdict.step_name,
        only_reads=verdict.kind is Kind.READ,
        keeps_receiver=verdict.kind is Kind.OUTPUT,
        is_async=is_async,
        may_remake=execution.is_guarded and is_made_at_once,
        makes_client=verdict.kind is Kind.MAKES,
        may_overlap=verdict.kind not in (Kind.READ, Kind.MAKES),
    )


class Call(Step):
    """One call, through its attempts or its replay."""

    is_unawaited = False
    transaction: Transaction | None = None
    """It commits together with the step."""
    _watch: Watch | None = None
    _awaitable: Awaitable[Any] | None = None
    _hold: Hold | None = None

    def __init__(
        self,
        execution: Execution,
        activity: Activity,
        function: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        arguments: bytes = b"",
    ) -> None:
        arguments = arguments or matching.digest_of_call(execution, function, args, kwargs)
        super().__init__(execution, activity, arguments)
        receiver = None if type(function) is FunctionType else receiver_of(function)
        self.given = Given(receiver, args, kwargs, function, sys.exc_info()[1])

    @property
    def watch(self) -> Watch:
        assert self._watch is not None
        return self._watch

    async def look_up_async(self) -> Packed | None:
        return self.look_up()

    # The first run

    def begin(self) -> None:
        super().begin()
        self.branch.attempt, self.alarm = self, self.journal.alarm()
        try:
            self._begin_watching()
        except Exception as error:
            self._refuse_for_our_own(error)

    def __exit__(self, *exception: Any) -> bool:
        try:
            return super().__exit__(*exception)
        except Exception as error:
            if self.execution.attempt is self:
                self._refuse_for_our_own(error)
            raise

    def _refuse_for_our_own(self, error: Exception) -> NoReturn:
        """It came from watching or recording the call, and must not pass for the call's own."""
        self.refuse(f"cannot be recorded, as that raises {exceptions.summary(error)}; {_REMEDY}")

    def _begin_watching(self) -> None:
        execution = self.execution
        if not execution.has_caught_up:
            execution.catch_up()
        if self._watch is None:
            self._watch = Watch(execution, self.activity, self.given)
            if execution.is_guarded:
                self._watch.check_is_whole()
                self.effects |= matching.receiver_effects(self.activity, self.given)
        if execution.is_guarded:
            self.branch.observations = self.observations = Observations(self.activity.may_remake)
            transactions.touch_shared(execution)
            if self.activity.may_remake:
                self.set_up = set_up.SetUp(self.given)

    def end(self) -> None:
        execution, branch = self.execution, self.branch
        if execution.halted and branch.observations:
            transactions.roll_back(branch.observations)
        if branch.observations and branch.observations.databases:
            transactions.guard_shared(execution)
        branch.attempt = branch.observations = None
        super().end()

    def step_aside(self) -> None:
        """Before the user's code blocks in this step. The event loop then goes on without it."""
        if hold := THREAD.hold:
            self._hold = hold
            hold.release()

    def come_back(self) -> None:
        """After that, or after it has awaited."""
        if hold := self._hold:
            self._hold = None
            hold.acquire()
        if (scheduler := self.execution.scheduler) and scheduler.holder is not self.branch:
            scheduler.give_turn(self.branch)

    def watch_variables(self, variables: object) -> None:
        """Those of the `with` block that this step turns out to be."""
        self.watch.snapshot.add("variables", variables, is_deep=True)

    def run(self) -> Any:
        """Makes the call. What it returns may have yet to be awaited."""
        run_thread = self.execution.run_thread
        self.step_aside()
        try:
            if run_thread is not None and self.activity.is_marked and self.execution.is_portable():
                return run_thread.call_where_usual(self._make)
            return self._make()
        finally:
            self.come_back()

    def _make(self) -> Any:
        _, args, kwargs, function, _ = self.given
        if self.alarm is None:
            result = function(*args, **kwargs)
        else:
            result = caller_for(self.alarm)(function, args, kwargs)
        if not _is_to_be_awaited(type(result)) or self.execution.begins_block(result):
            return self.settle(result)
        if self.execution.is_guarded:
            # The wait for it is a step of its own, since others may come between.
            self._awaitable, self.effects["awaitable"] = result, True
            return self.settle(None)
        self.is_unawaited = self.effects["awaited"] = True
        return result

    def settle(self, result: Any) -> Any:
        """The last part of an attempt, which raises if its time is up."""
        if type(result) not in ATOMS and _is_generator(type(result)):
            result = self._collect(result)
        if self.alarm is not None:
            self.alarm.finish()
        return result

    def _collect(self, iterator: Iterator[Any]) -> Any:
        """A resumed run could not go on with the iterator, so it is read to its end now."""
        if self.watch.snapshot.path_to(iterator):
            return iterator
        items: list[Any] = []
        self.effects["ends_with"] = None
        try:
            if self.alarm is None:
                items.extend(islice(iterator, _MAX_ITEMS + 1))
            else:
                caller_for(self.alarm)(items.extend, (islice(iterator, _MAX_ITEMS + 1),), None)
        except Exception as error:
            if self.was_interrupted():
                raise
            self.effects["ends_with"] = error
        if len(items) > _MAX_ITEMS:
            self.refuse(f"yields more than {_MAX_ITEMS} items; {_REMEDY}")
        return items

    def succeed(self, result: Any) -> Any:
        execution = self.execution
        if self.is_unawaited:
            self.leave_context()
            return self._finish_awaiting(result)
        if execution.guards and execution.begins_block(result):
            return self._go_on_as_block(result)
        if self.activity.may_remake and remaking.is_called_for(self, result):
            return remaking.record(self, result)
        if self.activity.may_remake and remaking.only_sets_up(self, result):
            self.effects["sets_up"] = True
        try:
            packed, (copy, effects) = self.pack(result, is_strict=True)
        except Unrecordable as error:
            if isinstance(error, records.Handle) and execution.guards:
                return self._go_on_as_block(result)
            if self.activity.may_remake and remaking.is_possible(self, result):
                return remaking.record(self, result)
            packed, (copy, effects) = self._pack_with_spent_handles(result, error)
        self.record(packed)
        self.watch.warn_of_lost_logging()
        if copy is not result and execution.is_guarded and not self.activity.is_marked:
            execution.copies.note(self.name, result, copy)
        return self.take_effect(copy, effects, is_replay=False)

    def _pack_with_spent_handles(
        self, result: Any, error: Unrecordable
    ) -> tuple[Packed, tuple[Any, Effects]]:
        """For a call that has left a handle in what it was given, and cannot be made again."""
        if self.activity.may_remake and not isinstance(error, records.Handle):
            self.activity = replace(self.activity, may_remake=False)
            with suppress(Unrecordable):
                return self.pack(result, is_strict=True)
        self.refuse_to_record(error, result)

    def _go_on_as_block(self, manager: Any) -> Any:
        self.execution.extend_to_block(self)
        return manager

    async def _finish_awaiting(self, awaitable: Awaitable[Any]) -> Any:
        self.is_unawaited = False
        self.enter_context()
        with self:
            self.result = self.settle(await until_it_rings(self.alarm, awaitable))
        return self.result

    def fail(self, error: BaseException) -> bool:
        self.effects.pop("ends_with", None)
        self.effects.pop("awaitable", None)
        if not (self.execution.halted or self._is_interruption(error)):
            transactions.check_none_is_open(self)
        try:
            return super().fail(error)
        except Unrecordable as cause:
            self.refuse_to_record(cause, error)

    def _is_interruption(self, error: BaseException) -> bool:
        cancelled = getattr(sys.modules.get("asyncio"), "CancelledError", ())
        is_abandoned = isinstance(error, (GeneratorExit, cancelled))
        if is_over := is_abandoned or self.execution.is_interruption(error):
            transactions.roll_back(self.execution.observations)
        return is_over

    def was_interrupted(self) -> bool:
        return self.alarm is not None and self.alarm.reason() is not None

    def can_do_without(self, error: BaseException) -> bool:
        return super().can_do_without(error) or self.watch.snapshot.is_new(type(error))

    def known(self, is_failure: bool) -> graph.Known:
        return self.watch.snapshot

    def changes(self) -> Effects:
        return {} if "remade" in self.effects else self.watch.changes()

    def record(self, packed: Packed) -> None:
        execution = self.execution
        transactions.check_none_is_open(self)
        self.end()
        if execution.run_thread is not None and not self.activity.only_reads:
            execution.run_thread.note_progress()
        if self.transaction is None:
            execution.record(self.journal.record, packed)
            return
        try:
            execution.record(self.journal.record_with, self.transaction, packed)
        except ConflictError:
            self.is_due, self.is_over = True, False
            raise Conflicted from None
        except Error as refusal:
            self.begin()
            self.fail(refusal)
            raise

    def refuse_to_record(self, error: Unrecordable, result: object) -> NoReturn:
        transactions.check_none_is_open(self)
        if not isinstance(error, records.Handle):
            remedy: str | None = error.remedy or (
                "move the work, with the objects that it changes, into a function marked "
                "@libqueue.activity"
            )
            self.refuse(f"did something that cannot be recorded: {error}; {remedy}")
        remedy = error.remedy or adapter_of(result).remedy
        if self.activity.is_marked:
            remedy = "have it return plain data instead"
        elif not remedy:
            is_manager = hasattr(type(result), "__exit__") or hasattr(type(result), "__aexit__")
            remedy = f"open it in a `with`, or {_REMEDY}" if is_manager else _REMEDY
            if isinstance(self.given.function, type) and self.execution.is_guarded:
                remedy += (
                    ", or if it is a client that can connect again, say so with libqueue.adapt"
                )
        self.refuse(
            f"returned a {type(result).__name__} that cannot be recorded, as {error}; {remedy}"
        )

    # A replay

    def known_to_replay(self) -> graph.Known:
        execution = self.execution
        roots = self.given._asdict() | {"output": execution.terminal.captures()}
        roots["in libraries"] = execution.in_libraries
        if execution.guards:
            roots["variables"] = execution.guards[-1].variables
        return graph.Known(execution.scope, roots)

    def go_on_with(self, result: Any, effects: Effects, is_failure: bool) -> Any:
        execution = self.execution
        matching.check_receiver(execution, self.activity, self.given, effects)
        if "block" in effects:
            execution.skip_block(self, result, effects, is_failure)
        if "remade" in effects:
            return remaking.replay(self, result, effects)
        result = self.take_effect(result, effects, is_replay=True)
        if "awaited" in effects and not self.activity.is_async:
            return _later(result, is_failure)
        return super().go_on_with(result, effects, is_failure)

    def take_effect(self, result: Any, effects: Effects, is_replay: bool) -> Any:
        if not effects:
            return result
        if "sets_up" in effects and set_up.is_new_here(self.execution) and is_replay:
            remaking.make_again(self, may_have_effect=False)
        self.note_changed(watch.apply(self.execution, self.name, effects, is_replay))
        if "awaitable" in effects:
            _, args, kwargs, function, _ = self.given
            activity = replace(self.activity, is_async=True, may_remake=False)
            return _call_async(self.execution, activity, function, args, kwargs, self._awaitable)
        return Items(result, effects["ends_with"]) if "ends_with" in effects else result

    def note_changed(self, objects: list[object]) -> None:
        """Those that a replay of it has changed, if it overlapped others."""


def _is_to_be_awaited(cls: type) -> bool:
    """The handle on a run can be, and is a result like any other."""
    return hasattr(cls, "__await__") and (cls.__module__, cls.__name__) != ("libqueue", "Run")


def _is_generator(cls: type) -> bool:
    """Or as good as one: a library's local class is a generator in disguise."""
    return hasattr(cls, "__next__") and (cls.__module__ in _ITERATORS or "<" in cls.__qualname__)


async def _later(result: Any, is_failure: bool) -> Any:
    return reraise(result) if is_failure else result


def call(
    execution: Execution,
    activity: Activity,
    function: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    arguments: bytes = b"",
) -> Any:
    if activity.is_async:
        return _call_async(execution, activity, function, args, kwargs)
    arguments = arguments or matching.digest_of_call(execution, function, args, kwargs)
    if execution.scheduler is None:
        packed = execution.look_up(activity, arguments)
        # Most of a replay ends here, with no need of a `Call`.
        if packed and (result := records.bare(packed)) is not records.NOT_BARE:
            return result
        step = Call(execution, activity, function, args, kwargs, arguments)
        if packed:
            return step.replay(packed)
        step.is_due = True
    else:
        step = execution.new_call(activity, function, args, kwargs, arguments)
    while step.must_run():
        with step:
            step.result = step.run()
    return step.result


async def _call_async(
    execution: Execution,
    activity: Activity,
    function: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    made: Awaitable[Any] | None = None,
) -> Any:
    """`made` is what the call has returned, if it has been made already."""
    if not execution.is_in_workflow():
        return await (function(*args, **kwargs) if made is None else made)
    step = execution.new_call(activity, function, args, kwargs)
    while not step.is_over and step.begin_unless(await step.look_up_async()):
        with step:
            try:
                awaitable, made = function(*args, **kwargs) if made is None else made, None
                step.result = step.settle(await until_it_rings(step.alarm, awaitable))
            finally:
                step.come_back()
    return step.result
