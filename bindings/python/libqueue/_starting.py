"""What is to be started: a function or a name, its arguments, and the options of its run."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Coroutine, Hashable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeAlias, TypedDict, TypeVar, overload
from weakref import WeakKeyDictionary

from . import _native, _workflows
from ._durable.instrument.names import signature_of
from ._durable.rules.marks import mark_of
from ._durable.state import Packed, Unrecordable
from ._errors import ConflictError
from ._native import Journal, check_run_options
from ._records import Duration
from ._workflows import Run

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._durable.runtime.execution import Execution
    from ._store import Store

_P = ParamSpec("_P")
_R = TypeVar("_R", covariant=True)
_T = TypeVar("_T")

Target: TypeAlias = "Callable[..., Any] | str | Options[..., Any]"
Call: TypeAlias = tuple[str, Packed, bytes | None, dict[str, Any]]
"""The workflow's name, its input, what identifies that if its bytes do not, and the options."""

WITNESSES: dict[str, dict[str, Callable[..., Any]]] = {}
"""For each of `libqueue.testing`'s stores, the functions that have been started, by name."""

_MAX_SHAPES = 64
_shapes_that_fit: WeakKeyDictionary[Callable[..., Any], set[Hashable]] = WeakKeyDictionary()


class RunOptions(TypedDict, total=False):
    id: str | None
    queue: str | None
    priority: int
    delay: Duration | None
    at: datetime | float | None
    group: str | None
    tags: Mapping[str, str] | None
    deadline: Duration | None


class Options(Generic[_P, _R]):
    """A task or a workflow, with options for its runs. It can be started any number of times."""

    def __init__(self, workflow: Callable[_P, _R] | str, options: dict[str, Any]) -> None:
        check_run_options(options)
        self._workflow = workflow
        self._options = options

    def options(self, **options: Unpack[RunOptions]) -> Options[_P, _R]:
        """The same with these options as well. See `libqueue.options`."""
        return Options(self._workflow, {**self._options, **options})

    @overload
    def start(
        self: Options[_P, Coroutine[Any, Any, _T]], /, *args: _P.args, **kwargs: _P.kwargs
    ) -> Run[_T]: ...
    @overload
    def start(self, /, *args: _P.args, **kwargs: _P.kwargs) -> Run[_R]: ...
    def start(self, /, *args: Any, **kwargs: Any) -> Any:
        """Starts a run for a worker to execute. Every keyword goes to the function, `id` too.

        In a run it is on that run's store, and in a workflow it is a child. Elsewhere it is on the
        default store, `$LQ_STORE`.
        """
        owner = _workflows.owner()
        store = owner.store if owner else _default_store(os.environ.get("LQ_STORE"))
        return launch(store, self, args, kwargs, None)

    @overload
    async def start_async(
        self: Options[_P, Coroutine[Any, Any, _T]], /, *args: _P.args, **kwargs: _P.kwargs
    ) -> Run[_T]: ...
    @overload
    async def start_async(self, /, *args: _P.args, **kwargs: _P.kwargs) -> Run[_R]: ...
    async def start_async(self, /, *args: Any, **kwargs: Any) -> Any:
        """Is `start`, to await."""
        return await _workflows.without_blocking(self.start, *args, **kwargs)

    def __repr__(self) -> str:
        name = self._workflow if isinstance(self._workflow, str) else mark_of(self._workflow).name
        given = "".join(f", {key}={value!r}" for key, value in self._options.items())
        return f"libqueue.options({name!r}{given})"


@overload
def options(workflow: str, /, **options: Unpack[RunOptions]) -> Options[..., Any]: ...
@overload
def options(workflow: Callable[_P, _R], /, **options: Unpack[RunOptions]) -> Options[_P, _R]: ...
def options(workflow: Any, /, **options: Any) -> Any:
    """A task or a workflow, or its name, with options for its runs. Any `start` takes that.

    `id` makes starting it again do nothing. Higher `priority` is taken first from its `queue`. It
    begins after `delay` or `at` a time, and after the earlier runs of its `group`. `tags` are to
    find it by. It is cancelled unless it has finished `deadline` after it was due.
    """
    return Options(workflow, options)


@functools.lru_cache(maxsize=1)
def _default_store(location: str | None) -> Store:
    """`location` only tells when it has changed."""
    from ._store import open

    return open()


forget_the_default_store = _default_store.cache_clear


def start(workflow: Target, /, *args: Any, id: str | None = None, **kwargs: Any) -> Run[Any]:
    """Starts a child run, once however often this one is replayed."""
    return _start_child(_workflows.execution_for("start"), workflow, args, kwargs, id)


def launch(
    store: Store, target: Target, args: tuple[Any, ...], kwargs: dict[str, Any], id: str | None
) -> Run[Any]:
    if execution := _workflows.in_workflow_on(store):
        return _start_child(execution, target, args, kwargs, id)
    owner = _workflows.owner()
    starter = owner.run if owner and owner.store is store else None
    call = prepare(target, args, kwargs, id)
    try:
        return Run(store, Journal(store).start(call, starter))
    except ConflictError:
        if not _is_same_call(store, target, call):
            raise
        return Run(store, call[3]["id"])


def take(store: Store, target: Target, call: Call, wait: Duration) -> _native.Run | Packed:
    """Starts a run and takes it, or else gives the outcome that it has had."""
    try:
        return Journal(store).run(call, wait)
    except ConflictError:
        if not _is_same_call(store, target, call):
            raise
        return Journal(store).take_existing_run(call[3]["id"], wait)


def _is_same_call(store: Store, target: Target, call: Call) -> bool:
    """Whether the run that has the call's id differs only in how its arguments were passed, or in
    the fields that their classes have gained."""
    from ._durable.codec.values import unpack_call
    from ._durable.runtime.matching import identity_of_call

    name, input, _, options = call
    if isinstance(workflow := workflow_of(target), str) or options.get("id") is None:
        return False
    existing = Journal(store).rehearse(options["id"])
    with suppress(Unrecordable):
        old, new = (
            identity_of_call(workflow, *unpack_call(it, True)) for it in (existing.input(), input)
        )
        return existing.workflow == name and old == new
    return False


def _start_child(
    execution: Execution,
    target: Target,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    id: str | None,
) -> Run[Any]:
    from ._durable.runtime import matching

    workflow = workflow_of(target)
    if execution.is_guarded and not isinstance(workflow, str):
        args, kwargs = matching.by_position(workflow, args, kwargs)
    name, input, identity, options = call = prepare(target, args, kwargs, id)
    if not isinstance(workflow, str):
        execution.children[name] = workflow
        if execution.is_guarded and identity is not None:
            call = name, input, matching.identity_of_call(workflow, args, kwargs), options
    if execution.scheduler is not None and execution.is_in_workflow():
        execution.scheduler.check_cancellation()
    return Run(execution.store, execution.wait(execution.run.start, call))


def workflow_of(target: Target) -> Callable[..., Any] | str:
    return target._workflow if isinstance(target, Options) else target


def prepare(
    target: Target, args: tuple[Any, ...], kwargs: dict[str, Any] | None, id: str | None
) -> Call:
    from ._durable.codec.values import pack_call

    workflow, given = (
        workflow_of(target),
        dict(target._options if isinstance(target, Options) else {}),
    )
    if id is not None and given.setdefault("id", id) != id:
        raise TypeError("the run is given two ids; to pass `id` to the function, call its start()")
    if isinstance(workflow, str):
        return workflow, *pack_call(workflow, args, kwargs), given
    mark = mark_of(workflow)
    for started in WITNESSES.values():
        started[mark.name] = workflow
    check_arguments(workflow, args, kwargs or {}, has_taken_id=id is not None)
    if given.get("queue") is None:
        given["queue"] = mark.queue
    return mark.name, *pack_call(mark.name, args, kwargs), given


def check_arguments(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], has_taken_id: bool
) -> None:
    # Only the shape of a call decides, and binding is slow.
    shape, shapes = (len(args), *kwargs), _shapes_that_fit.setdefault(function, set())
    if shape in shapes:
        return
    # A decorator may supply some arguments of the function that it wraps.
    signature = signature_of(function, follow_wrapped=False)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        is_swallowed = has_taken_id and "id" in signature.parameters
        hint = (
            "; here `id` names the run, so pass the function's by position" if is_swallowed else ""
        )
        raise TypeError(f"{mark_of(function).name}(): {error}{hint}") from None
    if len(shapes) < _MAX_SHAPES:
        shapes.add(shape)
