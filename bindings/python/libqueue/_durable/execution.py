"""One pass through a workflow, from its top to its end or to where it has to stop."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from .. import _errors
from .._native import Run
from .._records import Duration
from . import activities, blocks, calls
from .attempts import ends_the_worker
from .blame import Failures
from .chance import Chance
from .files import Files, is_foreign
from .marks import Activity
from .objects import in_order
from .process import Process
from .sources import Scope
from .state import CURRENT, Cancelled, Phase, Unwind, present_site
from .terminal import Terminal

if TYPE_CHECKING:
    from .._store import Store

_T = TypeVar("_T")


class Execution(blocks.Hooks):
    """The hooks of rewritten code call the methods of their names."""

    def __init__(
        self,
        store: Store,
        run: Run,
        scope: Scope,
        *,
        can_pickle: bool,
        is_worker: bool,
        is_script: bool,
    ) -> None:
        self.store = store
        self.run = run
        self.scope = scope
        self.verdicts = scope.verdicts
        self.can_pickle = can_pickle
        self.is_worker = is_worker
        self.is_script = is_script

        self.phase = Phase.WORKFLOW
        self.halted: BaseException | None = None
        """Why the run has to stop here, which is raised once the workflow has unwound."""
        self.is_replaying = run.is_replaying()
        self.has_caught_up = not self.is_replaying
        self.on_replayed: Callable[[int], None] | None = None
        self.advanced: dict[int, tuple[object, str]] = {}
        """Iterators that an activity has drawn on, and its name."""
        self._replay_ended_at = 0
        self.warned: set[str] = set()
        self.seconds_watching = 0.0
        self.children: dict[str, Callable[..., Any]] = {}
        self.failures = Failures()
        self.at_exit: list[Callable[[], object]] = []

        self.terminal = Terminal(is_quiet=self.is_replaying)
        self.files = Files(self)
        self.process = Process(self)
        self.chance = Chance(self)
        super().__init__()

    # The journal

    def ask(self, call: Callable[..., _T], args: tuple[Any, ...]) -> _T:
        """Makes one of the core's calls that can take a step."""
        if self.phase is not Phase.WORKFLOW or isinstance(sys.exc_info()[1], KeyboardInterrupt):
            self._cannot_step()
        if not (self.is_replaying or self.has_caught_up):
            self.process.catch_up()
        if self.failures.steps:
            self.failures.forget_the_handled()
        try:
            return call(*args)
        except BaseException as error:
            self.on_error(error)
        finally:
            if self.is_replaying and self.halted is None and not self.run.is_replaying():
                self._end_replay()

    def _cannot_step(self) -> NoReturn:
        self.caught(None)
        if self.attempt is not None and self.attempt.is_unawaited:
            self.refuse(
                f"begins a step before it has awaited {self.attempt.name}(); await each call in "
                "turn"
            )
        raise _errors.InvalidError(
            "this call belongs in a workflow, and is made inside an activity, inside a `with` "
            "block that is one, or after its run has ended"
        )

    def on_error(self, error: BaseException) -> NoReturn:
        if isinstance(error, _errors.CancelledError):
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
        if self.on_replayed:
            self.on_replayed(self.run.step_number() - 1)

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
        raise Unwind from None

    def refuse(self, reason: str, site: str | None = None) -> NoReturn:
        """Blocks the run. `reason` goes on from the site, such as "flow.py:12"."""
        if self.halted is None:
            message = f"run {self.run.id!r} cannot go on: {site or present_site()} {reason}"
            if self.attempt is not None:
                message += "; then `lq runs retry` the run"
            try:
                self.run.block(message.encode(errors="backslashreplace").decode())
            except _errors.Error as error:
                self.halt(error)
        raise Unwind

    call = activities.call

    def step(
        self, name: str, function: Callable[..., _T], *args: Any, only_reads: bool = False
    ) -> _T:
        """One of libqueue's own activities, which changes nothing in memory."""
        return activities.plain_step(self, name, function, args, only_reads)  # type: ignore[no-any-return]

    def read(self, name: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self.call(Activity(name, only_reads=True), function, args, kwargs)

    def is_in_workflow(self) -> bool:
        return CURRENT.get() is self

    def wait(self, call: Callable[..., _T], *args: Any) -> _T:
        """Makes one of the core's own steps, which the run may be parked at."""
        self.terminal.flush()
        return self.ask(call, args)

    def sleep(self, time: Duration) -> None:
        self.wait(self.run.sleep, time)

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
        if isinstance(value, (set, frozenset)):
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
        return value

    resolve = calls.resolve
    inspect = calls.inspect
    decorator = calls.decorator
