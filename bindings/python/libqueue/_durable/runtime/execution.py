"""One pass through a workflow, from its top to its end or to where it has to stop."""

from __future__ import annotations

import logging
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from ... import _errors, _greenlets
from ..._native import Run
from ..._records import Duration
from ..codec.classes import adapter_of
from ..codec.live import Made
from ..codec.objects import in_order, instance_dict
from ..instrument.names import is_a
from ..rules.attempts import ends_the_worker
from ..rules.classify import Rules
from ..rules.marks import Activity
from ..state import (
    CURRENT,
    Cancelled,
    Packed,
    Phase,
    Unwind,
    as_text,
    leaving_the_loop,
    present_site,
)
from . import activities, blocks, calls, flights, overlapping, probes, steps, transactions
from .as_written import AsWritten, Explicit
from .blame import Failures
from .branches import Branch, OfBranch, PresentBranch, Scheduler
from .chance import Chance
from .copies import Copies
from .files import Files, is_foreign
from .locks import Locks
from .observations import Observations, Reads
from .process import Process
from .terminal import Terminal

if TYPE_CHECKING:
    from ..._store import Store
    from ..children import Helpers
    from ..crew import RunThread
    from .handles import Handle

_T = TypeVar("_T")

_MAX_SWALLOWED = 25
_RUN_STOPPED = 70


class Execution(blocks.Hooks):
    """The hooks of rewritten code call the methods of their names."""

    branch: Branch = PresentBranch()  # type: ignore[assignment]
    phase: OfBranch[str] = OfBranch("phase")
    observations: OfBranch[Observations | None] = OfBranch("observations")
    probe: OfBranch[probes.Probe | None] = OfBranch("probe")
    probe_count: OfBranch[int] = OfBranch("probe_count")
    step_count: OfBranch[int] = OfBranch("step_count")

    def __init__(
        self,
        store: Store,
        run: Run,
        rules: Rules,
        where: tuple[str, int | None],
        *,
        can_pickle: bool = True,
        is_worker: bool = False,
        is_script: bool = False,
        is_explicit: bool = False,
        is_rehearsal: bool = False,
        say: Callable[[str], None] | None = None,
        run_thread: RunThread | None = None,
    ) -> None:
        """`where` is the workflow's file and line. `say` tells the user how a resume goes. A run
        has a `run_thread` if its worker has given it one."""
        self.store = store
        self.run = run
        self.rules = rules
        self.scope = rules.scope
        self.verdicts = rules.inline
        self.is_guarded = rules.version > 1
        self._filename, line = where
        self.where = os.path.basename(self._filename) + (f":{line}" if line else "")
        self.can_pickle = can_pickle
        self.is_worker = is_worker
        self.is_script = is_script
        self.is_rehearsal = is_rehearsal
        self._say = say
        self._explicit = Explicit(self) if is_explicit else None

        self.run_thread = run_thread
        self.workflow: Callable[..., Any] | None = None
        self.shares_process = run_thread is not None and run_thread.is_shared
        self.branch = Branch(0)
        self.scheduler: Scheduler | None = None
        self.locks = Locks()
        if _greenlets.are_in_use():
            run.never_block()

        self.has_ended = False
        self.halted: BaseException | None = None
        """Why the run has to stop here, which is raised once the workflow has unwound."""
        self.is_replaying = run.is_replaying()
        self.has_caught_up = not self.is_replaying
        self.top_frame_id = 0
        self._replay_ended_at = 0
        self._swallowed = 0
        self.warned: set[str] = set()
        self.seconds_watching = 0.0
        self.children: dict[str, Callable[..., Any]] = {}
        self.helpers: Helpers | None = None
        self.failures = Failures()
        self.at_exit: list[Callable[[], object]] = []

        # Each of these is keyed by `id()`, and holds its objects so that no id is reused.
        self.advanced: dict[int, tuple[object, str]] = {}
        """Iterators that an activity has drawn on, and its name."""
        self.spent: dict[int, tuple[object, str]] = {}
        """Objects that a step has left in a state that could not be recorded, and its name."""
        self.shared: dict[int, object] = {}
        """Receivers that have turned out to be from outside the run."""

        self.in_libraries: tuple[object, ...] = ()
        self.made = Made()
        self.copies = Copies(self)
        self.reads = Reads(self)
        self.handles: weakref.WeakValueDictionary[int, Handle] = weakref.WeakValueDictionary()
        self.terminal = Terminal(is_quiet=self.is_replaying)
        self.files = Files(self)
        self.process = Process(self)
        self.chance = Chance(self)
        super().__init__()

    @property
    def face(self) -> Execution | AsWritten:
        """What takes the hooks in the workflow's own code."""
        return self._explicit or self

    @property
    def journal(self) -> Run:
        """The run, for what concerns the step in progress."""
        return self.run if self.attempt is None else self.attempt.journal

    def is_in_workflow(self) -> bool:
        return CURRENT.get() is self.face

    def frames(self) -> Iterator[FrameType]:
        """Those of the run, from the caller's outwards."""
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and id(frame) != self.top_frame_id:
            yield frame
            frame = frame.f_back

    def users_frame(self) -> FrameType | None:
        for frame in self.frames():
            if (filename := frame.f_code.co_filename) == self._filename or self.scope.owns(
                filename
            ):
                return frame
        return None

    @contextmanager
    def apart(self, observations: Observations | None = None) -> Iterator[None]:
        """For work that runs as inside an activity, and is no step."""
        phase, observed, token = self.phase, self.observations, CURRENT.set(None)
        self.phase, self.observations = Phase.STEP, observations
        try:
            yield
        finally:
            CURRENT.reset(token)
            self.observations = observed
            if self.halted is None:
                self.phase = phase

    # Branches

    def need_scheduler(self) -> Scheduler:
        if self.scheduler is None:
            self.scheduler = Scheduler(self)
        return self.scheduler

    def tell_branches_apart(self) -> None:
        del self.branch

    def crowd(self) -> Scheduler | None:
        """The scheduler, if anything else could happen during a step."""
        return None if self.scheduler is None or self.scheduler.is_alone else self.scheduler

    def new_call(self, activity: Activity, *call: Any) -> activities.Call:
        if (scheduler := self._crowd_to_step_in()) and overlapping.is_called_for(self, activity):
            if activity.is_async:
                self._check_loop(activity.name)
            return overlapping.OverlappingCall(scheduler, activity, *call)
        return activities.Call(self, activity, *call)

    def _crowd_to_step_in(self) -> Scheduler | None:
        return self.crowd() if self.phase is Phase.WORKFLOW else None

    def _check_loop(self, name: str) -> None:
        from .coroutines import check_loop

        check_loop(self, name)

    def is_portable(self) -> bool:
        """Whether the activity in progress could as well run on another thread."""
        return not (self.handles or self.guards or self.crowd())

    # The journal

    def ask(
        self, call: Callable[..., _T], args: tuple[Any, ...], may_be_put_off: bool = False
    ) -> _T:
        """Makes one of the core's calls that can take a step."""
        branch = self.branch
        if branch.phase is not Phase.WORKFLOW or isinstance(sys.exc_info()[1], KeyboardInterrupt):
            self._cannot_step()
        if not (self.is_replaying or self.has_caught_up):
            self.process.catch_up()
        branch.probe_count, branch.step_count = 0, branch.step_count + 1
        if self.failures.steps:
            self.failures.forget_the_handled()
        while True:
            try:
                return call(*args)
            except _errors.ParkedError as error:
                if not self._waits_on(may_be_put_off):
                    self.on_error(error)
            except BaseException as error:
                self.on_error(error)
            finally:
                if self.is_replaying and self.halted is None and not self.run.is_replaying():
                    self._end_replay()

    def _waits_on(self, may_be_put_off: bool) -> bool:
        """After `ParkedError`: waits if it can, and says whether to ask again."""
        if not self.run.has_halted():
            if not may_be_put_off:
                self._pause()
            return not may_be_put_off
        if self.run_thread is None or not self._can_stay_warm():
            return False
        with leaving_the_loop():
            if not self.run_thread.stay_warm(self.run):
                return False
        if _greenlets.are_in_use():
            self.run.never_block()
        if self.run.is_replaying():
            self.is_replaying, self.has_caught_up = True, False
            self.terminal.hush()
        return True

    def _pause(self) -> None:
        try:
            _greenlets.pause()
        except BaseException as error:
            self.halt(error)

    def _can_stay_warm(self) -> bool:
        """Whether it holds nothing that the runs after it would miss, or be disturbed by."""
        holds = (self.handles, self.locks.held, self.process.handlers, self.terminal.captures())
        return not (any(holds) or self.files.is_any_open() or self.process.has_moved())

    def prepare_for(self, activity: Activity) -> None:
        if not activity.only_reads:
            if self.scheduler is not None:
                self.scheduler.check_cancellation()
            self.chance.give_back()

    def look_up(self, activity: Activity, arguments: bytes) -> Packed | None:
        """The next step's outcome. With None, run it and `record` it."""
        if self.chance.copies or self.scheduler is not None:
            self.prepare_for(activity)
        question = activity.name, arguments, activity.only_reads, activity.policy.options
        return self.ask(self.run.step, question)

    def is_next(self, name: str, arguments: bytes) -> bool:
        try:
            return self.run.is_next(name, arguments)
        except BaseException as error:
            self.on_error(error)

    def record(self, record: Callable[..., _T], *args: Any) -> _T:
        self.terminal.flush()
        try:
            answer = record(*args)
        except BaseException as error:
            self.on_error(error)
        if answer is not False:
            self.reads.unrecorded.clear()
        return answer

    def _cannot_step(self) -> NoReturn:
        if self._explicit and self.phase is Phase.UNWINDING:
            self.unwind_again()
        self.caught(None)
        if self.attempt is not None and self.attempt.is_unawaited:
            self.refuse(
                f"begins a step before it has awaited {self.attempt.name}(); await each call in "
                "turn"
            )
        if self.is_guarded and (step := self.attempt):
            is_implicit = step.site or not step.activity.is_marked
            if is_implicit or transactions.uncommitted(self.observations):
                within = f"the `with` block at {step.site}" if step.site else f"{step.name}()"
                self.refuse(
                    f"waits, or starts a run, inside {within}, which is one step and cannot be "
                    "left half done; do that before or after it"
                )
        raise _errors.InvalidError(
            "this call belongs in a workflow, and is made inside an activity, inside a `with` "
            "block that is one, or after its run has ended"
        )

    def on_error(self, error: BaseException) -> NoReturn:
        if isinstance(error, _errors.CancelledError) and not self.run.has_halted():
            if self.scheduler is not None:
                self.scheduler.cancel_all()
            raise Cancelled(str(error)) from None
        if self.run.has_halted() or not isinstance(error, Exception):
            self.halt(error)
        raise error

    def note_failure(self, error: BaseException) -> None:
        """Says that the step which has just ended raises `error`."""
        self.failures.note(error, self.run.step_number() - 1)

    def is_interruption(self, error: BaseException) -> bool:
        """Whether `error` is no fault of the run's, which is then given back."""
        return ends_the_worker(error) if self.is_worker else isinstance(error, KeyboardInterrupt)

    def _end_replay(self) -> None:
        self.is_replaying, self._replay_ended_at = False, self.run.step_number()
        self.terminal.speak()
        if self._say:
            count = self._replay_ended_at - 1
            were = "step was" if count == 1 else "steps were"
            self._say(f"resumed run {self.run.id}: {count} {were} replayed")

    def announce_repeat(self, name: str) -> None:
        # A worker's own log says what became of the process that was making the call.
        if not self.is_worker:
            say = self._say or logging.getLogger("libqueue").warning
            call = f"{name}() at {present_site()}"
            say(f"run {self.run.id} was cut short in {call}, and makes that call again")

    def catch_up(self) -> None:
        """Before the first activity after a replay, which needs the real directory and files."""
        self.has_caught_up = True
        self.process.catch_up()
        self.files.catch_up()

    def is_first_since_replay(self) -> bool:
        """Whether the present step may have been under way at a crash."""
        return self.run.step_number() == self._replay_ended_at

    def halt(self, reason: BaseException) -> NoReturn:
        if self.halted is None:
            self.halted, self.phase = reason, Phase.UNWINDING
            self.terminal.hush()
            if self.scheduler is not None:
                self.scheduler.halt()
        raise Unwind from None

    def refuse(self, reason: str, site: str | None = None) -> NoReturn:
        """Blocks the run. `reason` goes on from the site, such as "flow.py:12"."""
        if self.halted is None:
            message = f"run {self.run.id!r} cannot go on: {site or present_site()} {reason}"
            if self.attempt is not None:
                message += "; then `lq runs retry` the run"
            try:
                self.journal.block(as_text(message))
            except _errors.Error as error:
                self.halt(error)
        raise Unwind

    def refuse_spent(self, identity: int) -> NoReturn:
        value, name = self.spent[identity]
        remedy = (
            adapter_of(value).remedy
            or "keep all its uses in one function marked @libqueue.activity"
        )
        self.refuse(
            f"uses an object whose state after the step {name} cannot be recorded; {remedy}"
        )

    def disown_step(self, name: str, now: str) -> NoReturn:
        try:
            self.run.disown_step(name, now)
        except _errors.Error as error:
            self.halt(error)

    def unwind_again(self) -> NoReturn:
        """For code that has caught the run's `Unwind`, and goes on. It may never give up."""
        self._swallowed += self.halted is not None
        if self._swallowed > _MAX_SWALLOWED:
            why = f"{present_site()} keeps catching that, so the process ends"
            os.write(2, as_text(f"libqueue: {self.halted}\nlibqueue: {why}\n").encode())
            os._exit(_RUN_STOPPED)
        raise Unwind from None

    call = activities.call

    def step(
        self, name: str, function: Callable[..., _T], *args: Any, only_reads: bool = False
    ) -> _T:
        """One of libqueue's own activities, which changes nothing in memory."""
        return steps.plain_step(self, name, function, args, only_reads)  # type: ignore[no-any-return]

    def read(self, name: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self.call(Activity(name, only_reads=True), function, args, kwargs)

    def wait(self, call: Callable[..., _T], *args: Any) -> _T:
        """Makes one of the core's own steps, during which no other branch goes on."""
        self.terminal.flush()
        return self.ask(call, args)

    def wait_for(self, call: Callable[..., _T], *args: Any) -> _T:
        """Makes a step that waits, which the run may be parked at. `call` is a method of `Run`."""
        if scheduler := self._before_a_wait():
            return flights.wait(scheduler, call, args)  # type: ignore[no-any-return]
        return self.wait(call, self.run, *args)

    async def wait_for_async(self, call: Callable[..., _T], *args: Any) -> _T:
        if scheduler := self._before_a_wait():
            self._check_loop(call.__name__)
            return await flights.wait_async(scheduler, call, args)  # type: ignore[no-any-return]
        return self.wait(call, self.run, *args)

    def _before_a_wait(self) -> Scheduler | None:
        if self.scheduler is None or self.phase is not Phase.WORKFLOW:
            return None
        self.terminal.flush()
        self.scheduler.check_cancellation()
        return self.crowd()

    def sleep(self, time: Duration) -> None:
        self.wait_for(Run.sleep, time)

    # The hooks

    def caught(self, nothing: None) -> None:
        error = sys.exc_info()[1]
        if self.phase is Phase.UNWINDING:
            raise Unwind from None
        if isinstance(error, KeyboardInterrupt) and self.phase is Phase.WORKFLOW:
            self.halt(error)

    def environment(self, value: object) -> object:
        return self.process.environment(value)

    def iterable(self, value: Any) -> Any:
        if is_a(value, (set, frozenset)):
            # A script's hash seed is pinned, which leaves only the order of addresses to chance.
            is_repeatable = self.is_script and {str, bytes, int, float}.issuperset(map(type, value))
            return value if is_repeatable or {int}.issuperset(map(type, value)) else in_order(value)
        if id(value) in self.advanced:
            name = self.advanced[id(value)][1]
            self.refuse(
                f"reads an iterator that {name} has drawn on, whose place cannot be recorded; pass "
                "that a list"
            )
        if is_foreign(value):
            self.refuse("reads a file that was opened outside the run; open it in the workflow")
        return probes.items_of(self, value) if probes.is_listing(self, value) else value

    def subject(self, value: object) -> object:
        if self.is_inert(type(value)):
            return value
        if self.spent:
            for part in (value, *instance_dict(value).values()):
                if id(part) in self.spent:
                    self.refuse_spent(id(part))
        return probes.Subject(self, value)

    def is_inert(self, cls: type) -> bool:
        if is_inert := self.rules.is_inert(cls):
            self.verdicts.remember_inert(cls)
        return is_inert

    resolve = calls.resolve
    inspect = calls.inspect
    decorator = calls.decorator
