"""An activity as a step: ask the journal, run it if told to, record what it did, or replay it."""

from __future__ import annotations

import inspect
import sys
import time
import warnings
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from itertools import islice
from types import FunctionType
from typing import TYPE_CHECKING, Any, NoReturn

from .._native import Transaction, digest
from . import exceptions, graph, records
from .attempts import until_it_rings
from .classify import Verdict, receiver_of
from .folders import Items
from .marks import Activity
from .objects import ATOMS, describe, digest_of
from .rules import Kind
from .state import CURRENT, Packed, Phase, Unrecordable, Unwind, hide_frames, outside

if TYPE_CHECKING:
    from .execution import Execution

_MAX_ITEMS = 5_000_000
_WORTH_A_WARNING_SECONDS = 2.0
_LARGE_ARGUMENTS = 5_000
_ROOTS = ("self", "args", "kwargs", "function", "handled")
_ITERATORS = ("builtins", "itertools")
_REMEDY = "call it, and use what it gives, inside a function marked @libqueue.activity"


def described(verdict: Verdict, function: Any) -> Activity:
    return Activity(
        verdict.step_name,
        only_reads=verdict.rule is Kind.READ,
        keeps_receiver=verdict.rule is Kind.OUTPUT,
        is_async=inspect.iscoroutinefunction(function),
    )


class Step:
    """One call, through its attempts or its replay."""

    is_unawaited = False
    site = ""
    """Where a `with` block began. Any other step is at the present line for as long as it lasts."""
    _snapshot: graph.Snapshot | None = None

    def __init__(
        self,
        execution: Execution,
        activity: Activity,
        function: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        known_digest: bytes = b"",
    ) -> None:
        self.execution = execution
        self.activity = activity
        self.name = activity.name
        self.effects: dict[str, Any] = {}
        receiver = None if type(function) is FunctionType else receiver_of(function)
        self._digest = known_digest or digest((receiver, args, kwargs), describe)
        self._given = receiver, args, kwargs, function, sys.exc_info()[1]

    def look_up(self) -> Packed | None:
        return _look_up(self.execution, self.activity, self._digest)

    # The first run

    def begin(self) -> None:
        execution = self.execution
        execution.phase, execution.attempt, self._token = Phase.STEP, self, CURRENT.set(None)
        self.alarm = execution.run.alarm()
        if not execution.has_caught_up:
            execution.catch_up()
        # Kept over retries, so that the record has what failed attempts changed too.
        if self._snapshot is None:
            self._snapshot = self._take_snapshot()
            if not self.activity.only_reads:
                self._before = execution.process.state(), execution.files.positions()

    def _take_snapshot(self) -> graph.Snapshot:
        execution, began = self.execution, time.perf_counter()
        is_deep = execution.is_script or self.activity.is_part_of_run
        receiver, args, kwargs, function, handled = self._given
        snapshot = graph.Snapshot(execution.scope, function)
        if handled is not None:
            snapshot.add("handled", handled, is_watched=False)
        if receiver is not None:
            is_watched = not self.activity.keeps_receiver
            snapshot.add("self", receiver, is_watched=is_watched, is_deep=is_deep)
        if not ATOMS.issuperset(map(type, args)):
            snapshot.add("args", args, is_deep=is_deep)
        if kwargs:
            snapshot.add("kwargs", kwargs, is_deep=is_deep)
        if is_deep:
            snapshot.add("function", function, is_deep=True)
        if not self.activity.only_reads and (captures := execution.terminal.captures()):
            snapshot.add("output", captures, is_deep=is_deep)
        for identity, (_, name) in execution.advanced.items():
            if identity in snapshot and not is_deep:
                execution.refuse(f"passes on an iterator that {name} has drawn on; pass lists")
        self._spent = time.perf_counter() - began
        return snapshot

    @property
    def snapshot(self) -> graph.Snapshot:
        assert self._snapshot is not None
        return self._snapshot

    def end(self) -> None:
        execution = self.execution
        CURRENT.reset(self._token)
        execution.attempt = None
        if execution.phase is Phase.STEP:
            execution.phase = Phase.WORKFLOW

    def settle(self, result: Any) -> Any:
        """The last part of an attempt, which raises if its time is up."""
        if type(result) not in ATOMS and _is_generator(type(result)):
            result = self._collect(result)
        if self.alarm is not None:
            self.alarm.finish()
        return result

    def succeed(self, result: Any) -> Any:
        """Records the result, and returns it as a replay will."""
        execution = self.execution
        if execution.guards and execution.is_effectful(result):
            execution.extend_to_block(self)
            return result
        try:
            packed, (copy, effects) = self.pack(result, is_strict=True)
        except records.Handle as error:
            if not execution.guards:
                self._refuse(
                    f"returned a {type(result).__name__} that cannot be recorded, as {error}; open "
                    f"it in a `with`, or {_REMEDY}"
                )
            execution.extend_to_block(self)
            return result
        self.record(packed)
        return self.take_effect(copy, effects, is_replay=False)

    def _collect(self, iterator: Iterator[Any]) -> Any:
        """A resumed run could not go on with the iterator, so it is read to its end now."""
        if self.snapshot.path_to(iterator):
            return iterator
        items: list[Any] = []
        self.effects["ends_with"] = None
        try:
            if self.alarm is None:
                items.extend(islice(iterator, _MAX_ITEMS + 1))
            else:
                self.alarm.call(items.extend, (islice(iterator, _MAX_ITEMS + 1),), None)
        except Exception as error:
            if self.alarm is not None and self.alarm.reason():
                raise
            self.effects["ends_with"] = error
        if len(items) > _MAX_ITEMS:
            self._refuse(f"yields more than {_MAX_ITEMS} items; {_REMEDY}")
        return items

    def fail(self, error: BaseException) -> bool:
        """Records the exception. False means that another attempt follows."""
        execution = self.execution
        if execution.halted or execution.is_interruption(error) or _is_abandoned(error):
            self.end()
            execution.halt(error)
        hide_frames(error)
        exceptions.detach_response(error)
        self.effects.pop("ends_with", None)
        packed, (_, effects) = self.pack(error, is_strict=False, is_failure=True)
        self.end()
        kind = self.activity.policy.kind_of(error)
        is_final: bool = _record(execution, execution.run.record_failure, packed, kind)
        if is_final:
            execution.note_failure(error)
            self.take_effect(None, effects, is_replay=False)
        return is_final

    def pack(
        self, result: Any, *, is_strict: bool, is_failure: bool = False
    ) -> tuple[Packed, tuple[Any, dict[str, Any]]]:
        execution, snapshot, effects = self.execution, self.snapshot, dict(self.effects)
        if execution.halted:
            self.end()
            raise Unwind
        try:
            if snapshot and (changes := self._changes()):
                effects["objects"] = changes
            if not self.activity.only_reads:
                effects |= execution.process.changes(self._before[0])
                effects |= execution.files.changes(self._before[1])
            return records.pack(
                execution, snapshot, self.site, result, effects, is_strict, is_failure
            )
        except Unrecordable as error:
            self._refuse(
                f"did something that cannot be recorded: {error}; move the work, with the objects "
                "that it changes, into a function marked @libqueue.activity"
            )

    def _changes(self) -> list[graph.Change]:
        began = time.perf_counter()
        changes = self.snapshot.changes()
        if not self.execution.can_pickle and any(aspect == "pickled" for _, aspect, _ in changes):
            raise Unrecordable("it changed an object that is not JSON")
        self._warn_if_costly(self._spent + time.perf_counter() - began)
        # What is still in the buffer of a file from outside the run would be lost in a crash.
        for file in self.snapshot.files():
            with suppress(ValueError, OSError):
                file.flush()
        return changes

    def _warn_if_costly(self, seconds: float) -> None:
        execution = self.execution
        if self.snapshot.size > _LARGE_ARGUMENTS:
            execution.seconds_watching += seconds
            if execution.seconds_watching > _WORTH_A_WARNING_SECONDS:
                execution.seconds_watching = -float("inf")
                warn(
                    f"{self.name}() is given a lot of data, which is checked for changes at each "
                    "call; pass it only the part that it needs, or move the loop into one activity"
                )

    def record(self, packed: Packed, transaction: Transaction | None = None) -> None:
        self.end()
        if transaction is None:
            _record(self.execution, self.execution.run.record, packed)
        else:
            _record(self.execution, self.execution.run.record_with, transaction, packed)

    def _refuse(self, reason: str) -> NoReturn:
        self.execution.refuse(f"called {self.name}(), which {reason}")

    # A replay

    def replay(self, packed: Packed) -> Any:
        if (result := records.bare(packed)) is not records.NOT_BARE:
            return result
        execution = self.execution
        roots: dict[str, object] = dict(zip(_ROOTS, self._given, strict=True))
        roots["output"] = execution.terminal.captures()
        if execution.guards:
            roots["variables"] = execution.guards[-1].variables
        result, effects = records.unpack(
            execution, self.name, packed, graph.Known(execution.scope, roots)
        )
        if packed[3]:
            execution.note_failure(result)
        if "block" in effects:
            execution.skip_block(self, result, effects, is_failure=packed[3])
        result = self.take_effect(result, effects, is_replay=True)
        if "awaited" in effects and not self.activity.is_async:
            return _later(result, is_failure=packed[3])
        return reraise(result) if packed[3] else result

    def take_effect(self, result: Any, effects: dict[str, Any], is_replay: bool) -> Any:
        execution = self.execution
        if not effects:
            return result
        if changes := effects.get("objects"):
            if not execution.can_pickle and any(aspect == "pickled" for _, aspect, _ in changes):
                execution.refuse(
                    f"finds a pickle in the step of {self.name}(), and this worker never unpickles"
                )
            for iterator in graph.apply(changes, is_replay):
                execution.advanced[id(iterator)] = iterator, f"{self.name}()"
        execution.process.take_effect(effects, is_replay)
        execution.files.take_effect(effects)
        return Items(result, effects["ends_with"]) if "ends_with" in effects else result


def _look_up(execution: Execution, activity: Activity, arguments: bytes) -> Packed | None:
    if execution.chance.copies and not activity.only_reads:
        execution.chance.give_back()
    question = activity.name, arguments, activity.only_reads, activity.policy.options
    return execution.ask(execution.run.step, question)


def _is_generator(cls: type) -> bool:
    """Or as good as one: a library's local class is a generator in disguise."""
    return hasattr(cls, "__next__") and (cls.__module__ in _ITERATORS or "<" in cls.__qualname__)


def _is_abandoned(error: BaseException) -> bool:
    cancelled = getattr(sys.modules.get("asyncio"), "CancelledError", ())
    return isinstance(error, (GeneratorExit, cancelled))


def _record(execution: Execution, record: Callable[..., Any], *args: Any) -> Any:
    execution.terminal.flush()
    try:
        return record(*args)
    except BaseException as error:
        execution.on_error(error)


def reraise(error: BaseException) -> NoReturn:
    context = error.__context__
    try:
        raise error
    finally:
        error.__context__ = context
        del error


def warn(message: str) -> None:
    frame = outside(sys._getframe())
    warnings.warn_explicit(message, RuntimeWarning, frame.f_code.co_filename, frame.f_lineno)


def call(
    execution: Execution,
    activity: Activity,
    function: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    if activity.is_async:
        return _call_async(execution, activity, function, args, kwargs)
    receiver = None if type(function) is FunctionType else receiver_of(function)
    arguments = digest((receiver, args, kwargs), describe)
    packed = _look_up(execution, activity, arguments)
    # Most of a replay ends here, with no need of a `Step`.
    if packed and (result := records.bare(packed)) is not records.NOT_BARE:
        return result
    step = Step(execution, activity, function, args, kwargs, arguments)
    while packed is None:
        step.begin()
        try:
            if step.alarm is None:
                result = function(*args, **kwargs)
            else:
                result = step.alarm.call(function, args, kwargs)
            is_awaitable = hasattr(type(result), "__await__") and not (
                execution.guards and execution.is_effectful(result)
            )
            if not is_awaitable:
                result = step.settle(result)
        except BaseException as error:
            if step.fail(error):
                raise
        else:
            if is_awaitable:
                step.is_unawaited = step.effects["awaited"] = True
                CURRENT.reset(step._token)
                return _finish_awaiting(step, result)
            return step.succeed(result)
        packed = step.look_up()
    return step.replay(packed)


async def _call_async(
    execution: Execution,
    activity: Activity,
    function: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    if CURRENT.get() is not execution:
        return await function(*args, **kwargs)
    step = Step(execution, activity, function, args, kwargs)
    while (packed := step.look_up()) is None:
        step.begin()
        try:
            result = step.settle(await until_it_rings(step.alarm, function(*args, **kwargs)))
        except BaseException as error:
            if step.fail(error):
                raise
        else:
            return step.succeed(result)
    return step.replay(packed)


async def _finish_awaiting(step: Step, awaitable: Awaitable[Any]) -> Any:
    step.is_unawaited, step._token = False, CURRENT.set(None)
    try:
        result = step.settle(await until_it_rings(step.alarm, awaitable))
    except BaseException as error:
        step.fail(error)
        raise
    return step.succeed(result)


async def _later(result: Any, is_failure: bool) -> Any:
    return reraise(result) if is_failure else result


def plain_step(
    execution: Execution,
    name: str,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    only_reads: bool,
) -> Any:
    packed = execution.ask(execution.run.step, (name, digest_of(args), only_reads, None))
    if packed is None:
        execution.phase, token = Phase.STEP, CURRENT.set(None)
        try:
            result, is_failure = function(*args), False
        except Exception as error:
            hide_frames(error)
            result, is_failure = error, True
        except BaseException as error:
            execution.halt(error)
        finally:
            CURRENT.reset(token)
        execution.phase = Phase.WORKFLOW
        known = graph.Snapshot(execution.scope) if is_failure else None
        packed, _ = records.pack(execution, known, "", result, {}, False, is_failure)
        _record(execution, execution.run.record, packed)
    elif (result := records.bare(packed)) is records.NOT_BARE:
        result, _ = records.unpack(execution, name, packed, None)
    if packed[3]:
        execution.note_failure(result)
        reraise(result)
    return result
