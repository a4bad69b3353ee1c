"""A result that an activity or a task commits early, in the application's own transaction."""

from __future__ import annotations

import logging
import sys
import traceback
from typing import TYPE_CHECKING, Any, NamedTuple

from .._errors import InvalidError
from .codec import values
from .rules.marks import names_of
from .state import STEP, TASK, Packed, Unrecordable

if TYPE_CHECKING:
    from .._connection import Connection
    from .._native import Run, Transaction


class Early(NamedTuple):
    result: Any
    run: Run
    connection: Connection
    transaction_id: str

    def stands(self, error: BaseException | None) -> bool:
        """After the call, which raised `error` if any: whether the transaction has committed."""
        if self.run.has_halted():
            return False
        if is_open := self.is_open():
            # It holds the run's fence, which the worker would wait for without end.
            self.connection.roll_back()
        if not isinstance(error, Exception | None):
            return False
        has_committed = self.run.has_recorded_early(waits=True)
        if error is None and not has_committed:
            fate = "was still open, and has been" if is_open else "had been"
            raise InvalidError(
                f"the call returned, but its transaction with record_step {fate} rolled back; "
                "commit it first"
            )
        if error is not None and has_committed:
            message = "run %r raised this after its step had committed, and goes on"
            logging.getLogger("libqueue").warning(message, self.run.id, exc_info=error)
        return has_committed

    def is_open(self) -> bool:
        """Once it has committed, its connection may be another thread's, and is left alone."""
        has_committed = self.run.has_recorded_early(waits=False)
        return not has_committed and self.connection.transaction_id() == self.transaction_id


def record(txn: Transaction, connection: Connection, result: object) -> None:
    if (transaction_id := connection.transaction_id()) is None:
        raise InvalidError("record_step needs the connection to be in a transaction")
    try:
        name, run, packed = _present_call(result)
    except Unrecordable as cause:
        raise InvalidError(f"the step cannot be recorded, as {cause}") from None
    _check_is_directly_in(name)
    check_is_not_pending("record_step")
    if earlier := _earlier():
        # If that has committed, the core refuses this one.
        run.has_recorded_early(waits=True)
    run.record_early(txn, packed)
    earlier.append(Early(result, run, connection, transaction_id))


def check_is_not_pending(call: str) -> None:
    """For a call that would wait for the caller's own transaction."""
    if (earlier := _earlier()) and earlier[-1].is_open():
        raise InvalidError(f"{call} cannot come between record_step and its commit")


def _earlier() -> list[Early]:
    owner = STEP.get() or TASK.get()
    return [] if owner is None else owner.early


def _present_call(result: object) -> tuple[str, Run, Packed]:
    step, task = STEP.get(), TASK.get()
    if step is not None and step.is_running and step.activity.is_marked:
        return step.name, step.journal, step.pack(result, is_strict=True)[0]
    if step is None and task is not None:
        return task.run.workflow, task.run, values.pack(result, task.can_pickle)
    raise InvalidError(
        "record_step needs a task, or a function marked @libqueue.activity; give a thread of one "
        "its context, as asyncio.to_thread does"
    )


def _check_is_directly_in(name: str) -> None:
    """A task or an activity that another calls is no step, and would finish its caller's."""
    stack = traceback.walk_stack(sys._getframe())
    names = next(filter(None, (names_of(frame.f_code) for frame, _ in stack)), {name})
    if name not in names:
        raise InvalidError(
            f"record_step in {min(names)}() would finish {name}(), which has called it; call it "
            "from a workflow, or start it"
        )
