"""The marks that say what a function is: a task, a workflow, an activity, or pure."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, Protocol, TypedDict, TypeVar, overload

from ._durable.rules import marks
from ._durable.rules.attempts import Errors, Policy
from ._native import check_schedule
from ._records import Duration
from ._starting import Options, RunOptions, check_arguments, prepare
from ._workflows import Run

if TYPE_CHECKING:
    from zoneinfo import ZoneInfo

    from typing_extensions import Unpack

_C = TypeVar("_C", bound=type)
_F = TypeVar("_F", bound=Callable[..., Any])
_P = ParamSpec("_P")
_R = TypeVar("_R", covariant=True)
_T = TypeVar("_T")


class Startable(Protocol[_P, _R]):
    """The type of a function that is marked as a task or a workflow."""

    __name__: str
    __qualname__: str

    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _R: ...

    def __get__(self, instance: object, owner: type | None = None, /) -> Any: ...

    @overload
    def start(
        self: Startable[_P, Coroutine[Any, Any, _T]], /, *args: _P.args, **kwargs: _P.kwargs
    ) -> Run[_T]: ...
    @overload
    def start(self, /, *args: _P.args, **kwargs: _P.kwargs) -> Run[_R]: ...
    def start(self, /, *args: Any, **kwargs: Any) -> Any:
        """Starts a run of it. See `Options.start`."""

    @overload
    async def start_async(
        self: Startable[_P, Coroutine[Any, Any, _T]], /, *args: _P.args, **kwargs: _P.kwargs
    ) -> Run[_T]: ...
    @overload
    async def start_async(self, /, *args: _P.args, **kwargs: _P.kwargs) -> Run[_R]: ...
    async def start_async(self, /, *args: Any, **kwargs: Any) -> Any:
        """Is `start`, to await."""

    def options(self, **options: Unpack[RunOptions]) -> Options[_P, _R]:
        """It, with options for its runs. See `libqueue.options`."""


class _Attempts(TypedDict, total=False):
    retries: int
    backoff: Duration | None
    max_backoff: Duration | None
    retry_on: Errors
    timeout: Duration | None
    repeatable: bool


class _Runs(TypedDict, total=False):
    name: str | None
    queue: str | None
    cron: str | None
    tz: str | ZoneInfo | None
    missed: Literal["one", "all", "none"]
    overlap: Literal["allow", "skip"]


class _Workflow(_Runs, total=False):
    explicit: bool


class _Task(_Attempts, _Runs, total=False):
    pass


@overload
def task(function: Callable[_P, _T], /, **options: Unpack[_Task]) -> Startable[_P, _T]: ...
@overload
def task(**options: Unpack[_Task]) -> Callable[[Callable[_P, _T]], Startable[_P, _T]]: ...
def task(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    queue: str | None = None,
    cron: str | None = None,
    tz: str | ZoneInfo | None = None,
    missed: str | None = None,
    overlap: str | None = None,
    retries: int = 0,
    backoff: Duration | None = None,
    max_backoff: Duration | None = None,
    retry_on: Errors = BaseException,
    timeout: Duration | None = None,
    repeatable: bool = True,
) -> Any:
    """Marks a function that workers can run as one step, by its own name or by `name`.

    Start it with its `start`, or its `options`. It takes the options of a `workflow`, and those of
    an `activity`. Its code is not rewritten. Called directly, it is the function as written, and
    in a workflow that is one step with these retries and this timeout.
    """
    policy = Policy.of(retries, backoff, max_backoff, retry_on, timeout, repeatable)
    schedule = {"cron": cron, "tz": tz, "missed": missed, "overlap": overlap}
    mark = partial(_mark, name, queue, policy, schedule)
    return mark if function is None else mark(function)


@overload
def workflow(function: Callable[_P, _T], /, **options: Unpack[_Workflow]) -> Startable[_P, _T]: ...
@overload
def workflow(**options: Unpack[_Workflow]) -> Callable[[Callable[_P, _T]], Startable[_P, _T]]: ...
def workflow(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    queue: str | None = None,
    cron: str | None = None,
    tz: str | ZoneInfo | None = None,
    missed: str | None = None,
    overlap: str | None = None,
    explicit: bool = False,
) -> Any:
    """Marks a function that workers can run, by its own name or by `name`, in `queue`.

    In a run, each call in it that has an effect is recorded, and is not made again after a crash.
    Called directly, it is the function as written. With `cron`, a worker that knows it adds a
    schedule of its name; see `Store.add_schedule` for `tz`, `missed` and `overlap`.

    With `explicit=True` its code is not rewritten. Only activities, tasks and libqueue's own calls
    are steps, and any other effect is refused.
    """
    schedule = {"cron": cron, "tz": tz, "missed": missed, "overlap": overlap}
    mark = partial(_mark, name, queue, None, schedule, is_explicit=explicit)
    return mark if function is None else mark(function)


def _mark(
    name: str | None,
    queue: str | None,
    policy: Policy | None,
    schedule: dict[str, Any],
    function: Any,
    is_explicit: bool = False,
) -> Any:
    is_method = marks.is_method(function)
    if policy is not None:
        if is_method:
            raise TypeError(f"{function.__qualname__}() is a method, and a worker has no object")
        function = marks.as_activity(function, policy)
    name, has_schedule = name or function.__name__, schedule["cron"] is not None
    runs: Options[..., Any] = Options(function, {} if queue is None else {"queue": queue})
    if has_schedule:
        check_arguments(function, (), {}, has_taken_id=False)
        check_schedule(schedule | {"start": prepare(name, (), None, None)})
    elif any(schedule.values()):
        raise TypeError("tz, missed and overlap need cron")
    mark = marks.Mark(name, queue, policy, schedule if has_schedule else None, is_explicit)
    marks.put_mark(function, mark)
    if not is_method:
        function.start, function.options = runs.start, runs.options
        function.start_async = runs.start_async
    return function


@overload
def activity(function: _F, /, **options: Unpack[_Attempts]) -> _F: ...
@overload
def activity(**options: Unpack[_Attempts]) -> Callable[[_F], _F]: ...
def activity(
    function: Any = None,
    /,
    *,
    retries: int = 0,
    backoff: Duration | None = None,
    max_backoff: Duration | None = None,
    retry_on: Errors = BaseException,
    timeout: Duration | None = None,
    repeatable: bool = True,
) -> Any:
    """Makes each call of a function one step.

    If it raises one of `retry_on`, or takes longer than `timeout`, it gets `retries` more attempts.
    The first is after `backoff`, a second by default, which doubles up to `max_backoff`. Raising
    `Reject` ends them. With `repeatable=False`, an attempt that was cut short blocks the run.
    """
    policy = Policy.of(retries, backoff, max_backoff, retry_on, timeout, repeatable)
    mark = partial(marks.as_activity, policy=policy)
    return mark if function is None else mark(function)


def pure(function: _F, /) -> _F:
    """Says that a function or class has no effect and always gives the same. It then runs on each
    replay, and nothing in it is recorded."""
    return marks.as_pure(function)  # type: ignore[no-any-return]


def adapt(cls: _C, /, *, state: Iterable[str] = ()) -> _C:
    """Says that the instances of a class are clients: a replay makes one again, and copies none.

    Its methods are steps. Each records the attributes in `state`, such as a token, whose names
    may be dotted. Nothing else in it is recorded, so it must be able to connect again by itself.
    """
    from ._durable.codec import classes
    from ._durable.instrument.names import name_of_class

    names = (state,) if isinstance(state, str) else tuple(state)
    if not isinstance(cls, type) or not all(isinstance(name, str) for name in names):
        raise TypeError("adapt() takes a class, and the names of some of its attributes")
    classes.adapt(name_of_class(cls), classes.Adapter(state=names, is_client=True))
    return cls
