"""What a workflow's author writes: the marks, and the calls that only a run can make."""

from __future__ import annotations

import time as clock
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar, overload

from . import _errors
from ._durable import marks
from ._durable.state import OWNER, Packed, Phase, Unrecordable
from ._native import Journal
from ._records import FOREVER, Duration

if TYPE_CHECKING:
    from ._durable.execution import Execution
    from ._store import Store

_F = TypeVar("_F", bound=Callable[..., Any])


@overload
def workflow(function: _F, /) -> _F: ...
@overload
def workflow(*, name: str | None = None) -> Callable[[_F], _F]: ...
def workflow(function: Any = None, /, *, name: str | None = None) -> Any:
    """Marks a function that workers can run, by its own name or by `name`.

    In a run, each call in it that has an effect is recorded, and is not made again after a crash.
    Called directly, it is the function as written.
    """
    if function is None:
        return lambda function: workflow(function, name=name)  # type: ignore[call-overload]
    marks.mark_workflow(function, name)
    return function


@overload
def activity(function: _F, /, *, retries: int = 0, backoff: Duration | None = None) -> _F: ...
@overload
def activity(*, retries: int = 0, backoff: Duration | None = None) -> Callable[[_F], _F]: ...
def activity(function: Any = None, /, *, retries: int = 0, backoff: Duration | None = None) -> Any:
    """Makes each call of a function one step. If it raises, it gets `retries` more attempts, the
    first after `backoff` (a second by default), which then doubles."""
    if function is None:
        return lambda function: marks.as_activity(function, retries, backoff)
    return marks.as_activity(function, retries, backoff)


def pure(function: _F, /) -> _F:
    """Says that a function or class has no effect and always gives the same. It then runs on each
    replay, and nothing in it is recorded."""
    return marks.as_pure(function)  # type: ignore[no-any-return]


def running() -> Execution | None:
    execution = OWNER.get()
    return None if execution is None or execution.phase is Phase.ENDED else execution


def _execution(call: str) -> Execution:
    if (execution := running()) is None:
        raise _errors.InvalidError(
            f"libqueue.{call}() needs a run; call the workflow with store.run"
        )
    return execution


def run_id() -> str:
    """The id of the run that this code is part of."""
    return _execution("run_id").run.id


def idempotency_key() -> str:
    """In an activity: a key that is the same in each attempt, for services that deduplicate."""
    return _execution("idempotency_key").run.idempotency_key()


def sleep(time: Duration) -> None:
    """Waits until `time` after the run first came here, as `time.sleep` does in a workflow."""
    if (execution := running()) is not None:
        execution.sleep(time)
    else:
        clock.sleep(time.total_seconds() if isinstance(time, timedelta) else time)


def receive(name: str, *, timeout: Duration | None = None) -> Any:
    """The value of the next signal `name`. After `timeout` it raises `TimeoutError`."""
    from ._durable import values

    execution = _execution("receive")
    packed = execution.wait(execution.run.receive, name, timeout)
    if packed is None:
        raise _errors.TimeoutError(f"no signal {name!r} came in time")
    return _readable(execution, f"the signal {name!r}", values.unpack, packed)


def _readable(
    execution: Execution, what: str, unpack: Callable[[Packed, bool], Any], packed: Packed
) -> Any:
    try:
        return unpack(packed, execution.can_pickle)
    except Unrecordable as error:
        execution.refuse(f"cannot read {what}, as {error}")


def patched(name: str) -> bool:
    """True, unless this run went past here before the change `name` was made to its code."""
    execution = running()
    return execution is None or execution.wait(execution.run.patched, name)


def start(
    workflow: Callable[..., Any] | str, /, *args: Any, id: str | None = None, **kwargs: Any
) -> Run:
    """Starts a child run, once however often this one is replayed."""
    from ._durable import values

    execution = _execution("start")
    name, packed, identity = values.pack_call(workflow, args, kwargs)
    if not isinstance(workflow, str):
        execution.children[name] = workflow
    return Run(execution.store, execution.wait(execution.run.start, name, id, packed, identity))


class Run:
    """A run that has been started."""

    id: str

    def __init__(self, store: Store, id: str) -> None:
        self._store = store
        self.id = id

    def result(self, timeout: Duration | None = None) -> Any:
        """Waits for it to finish, and returns what it returned or raises what it raised."""
        return self._store.result(self.id, timeout)

    def __repr__(self) -> str:
        return f"<libqueue.Run {self.id!r}>"


def result(store: Store, id: str, timeout: Duration | None) -> Any:
    from ._durable import runner, values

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
