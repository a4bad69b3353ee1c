"""A result that an activity or a task commits early, in the application's own transaction."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any, NamedTuple

from .._errors import InvalidError
from .codec import values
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
        if not self.run.has_recorded_early(waits=False) and self.is_open():
            # It holds the run's fence, which the worker would wait for without end.
            self.connection.roll_back()
            if error is None:
                raise InvalidError(
                    "the transaction with record_step was still open when the call returned, and "
                    "has been rolled back; commit it first"
                )
        if not isinstance(error, Exception | None) or not self.has_committed():
            return False
        if error is not None:
            message = "run %r raised this after its step had committed, and goes on"
            logging.getLogger("libqueue").warning(message, self.run.id, exc_info=error)
        return True

    def is_open(self) -> bool:
        return self.connection.transaction_id() == self.transaction_id

    def has_committed(self) -> bool:
        return self.run.has_recorded_early(waits=False) or self.run.has_recorded_early(waits=True)


def record(txn: Transaction, connection: Connection, result: object) -> None:
    if (transaction_id := connection.transaction_id()) is None:
        raise InvalidError("record_step needs the connection to be in a transaction")
    try:
        run, packed, earlier = _present_call(result)
    except Unrecordable as cause:
        raise InvalidError(f"the step cannot be recorded, as {cause}") from None
    if earlier and (earlier[-1].is_open() or earlier[-1].has_committed()):
        raise InvalidError("this call has already recorded its step")
    run.record_early(txn, packed)
    earlier.append(Early(result, run, connection, transaction_id))


def _present_call(result: object) -> tuple[Run, Packed, list[Early]]:
    step, task = STEP.get(), TASK.get()
    if step is not None and step.is_running and step.activity.is_marked:
        return step.journal, step.pack(result, is_strict=True)[0], step.early
    if step is None and task is not None:
        return task.run, values.pack(result, task.can_pickle), task.early
    raise InvalidError("record_step needs a task, or a function marked @libqueue.activity")
