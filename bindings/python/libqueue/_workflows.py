"""The calls that only a run can make, and the handle on a run that has been started."""

from __future__ import annotations

import time as clock
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Generic

from . import _errors
from ._durable.state import OWNER, TASK, Packed, Phase, Task, Unrecordable
from ._native import Journal
from ._records import FOREVER, Duration, RunInfo

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    from ._durable.runtime.execution import Execution
    from ._store import Store

    _R = TypeVar("_R", covariant=True, default=Any)
else:
    from typing import TypeVar

    _R = TypeVar("_R", covariant=True)


def running() -> Execution | None:
    execution = OWNER.get()
    return None if execution is None or execution.phase is Phase.ENDED else execution


def owner() -> Execution | Task | None:
    """The run that this code is part of, whether of a workflow or of a task."""
    return running() or TASK.get()


def execution_for(call: str) -> Execution:
    if (execution := running()) is not None:
        return execution
    if TASK.get() is not None:
        raise _errors.InvalidError(f"libqueue.{call}() needs a workflow, and this is a task")
    raise _errors.InvalidError(f"libqueue.{call}() needs a run; call the workflow with store.run")


def run_id() -> str:
    """The id of the run that this code is part of."""
    return (owner() or execution_for("run_id")).run.id


def idempotency_key() -> str:
    """In an activity or a task: a key that is the same in each attempt, and for no other call."""
    return (owner() or execution_for("idempotency_key")).run.idempotency_key()


def emit(name: str, value: object = None) -> None:
    """Appends to the run's events, for `Store.events`. Outside a run it does nothing.

    A workflow's own code emits once, however often it is replayed. In an activity or a task, each
    attempt emits its own.
    """
    from ._durable.codec import values

    if (run := owner()) is None:
        return
    packed = values.pack_event(value, run.can_pickle)
    if isinstance(run, Task) or run.phase is Phase.STEP:
        run.run.emit(name, packed)
    else:
        run.wait(run.run.emit, name, packed)


def sleep(time: Duration) -> None:
    """Waits until `time` after the run first came here, as `time.sleep` does in a workflow."""
    if (execution := running()) is not None:
        execution.sleep(time)
    else:
        clock.sleep(time.total_seconds() if isinstance(time, timedelta) else time)


def receive(name: str, *, timeout: Duration | None = None) -> Any:
    """The value of the next signal `name`. After `timeout` it raises `TimeoutError`."""
    from ._durable.codec import values

    execution = execution_for("receive")
    packed = execution.wait(execution.run.receive, name, timeout)
    if packed is None:
        raise _noted(execution, _errors.TimeoutError(f"no signal {name!r} came in time"))
    return _readable(execution, f"the signal {name!r}", values.unpack, packed)


def _readable(
    execution: Execution, what: str, unpack: Callable[[Packed, bool], Any], packed: Packed
) -> Any:
    try:
        return unpack(packed, execution.can_pickle)
    except Unrecordable as error:
        execution.refuse(f"cannot read {what}, as {error}")
    except BaseException as error:
        execution.note_failure(error)
        raise


def _noted(execution: Execution, error: Exception) -> Exception:
    execution.note_failure(error)
    return error


def patched(name: str) -> bool:
    """True, unless this run went past here before the change `name` was made to its code."""
    execution = running()
    return execution is None or execution.wait(execution.run.patched, name)


class Run(Generic[_R]):
    """A run that has been started."""

    id: str

    def __init__(self, store: Store, id: str) -> None:
        self._store = store
        self.id = id

    def result(self, timeout: Duration | None = None) -> _R:
        """Waits for it to finish, and returns what it returned or raises what it raised."""
        return self._store.result(self.id, timeout)  # type: ignore[no-any-return]

    def info(self) -> RunInfo:
        """Describes it, without decoding any of its values."""
        return self._store.run_info(self.id)

    def cancel(self, *, force: bool = False) -> None:
        """Cancels it and its children. See `Store.cancel`."""
        self._store.cancel(self.id, force=force)

    def __repr__(self) -> str:
        return f"<libqueue.Run {self.id!r}>"


def result(store: Store, id: str, timeout: Duration | None) -> Any:
    from ._durable import runner
    from ._durable.codec import values

    execution = in_workflow_on(store)
    if execution is None:
        return runner.result_of(Journal(store).result(id, FOREVER if timeout is None else timeout))
    if timeout is not None:
        raise _errors.InvalidError(
            "a workflow cannot limit its wait for a run; have that run signal it"
        )
    if not execution.is_worker and execution.phase is Phase.WORKFLOW:
        runner.help_child(execution, id)
    packed = execution.wait(execution.run.result, id)
    return _readable(execution, f"the result of run {id!r}", values.result_of, packed)


def in_workflow_on(store: Store) -> Execution | None:
    """The run whose own code is making this call, which then has to be on the run's store."""
    execution = running()
    if execution is None or execution.phase is Phase.STEP:
        return None
    if execution.store.location != store.location:
        execution.refuse(
            "uses runs on another store; do that in a function marked @libqueue.activity"
        )
    return execution
