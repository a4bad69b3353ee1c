"""A live handle outside a `with`. The workflow has a stand-in, and each use of that is a step.

A replay opens nothing. The first use after it opens the real one again, and redoes the calls that
set it up. Inside an activity, the stand-in passes everything on to the real one.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from ..._native import Frameless
from ..codec import exceptions
from ..codec.objects import ByType
from ..rules.marks import Activity
from ..state import Phase

if TYPE_CHECKING:
    from .execution import Execution


class Changed(Exception):
    """What has been opened again is not as the run left it."""


class Handle(ByType):
    """Its own members all start with `_`, which leaves the others to the real one."""

    _SETS_UP: ClassVar[frozenset[str]] = frozenset()
    """The methods to call again on opening again."""
    _READS: ClassVar[frozenset[str]] = frozenset()
    _REMEDY = "remove the cause and resume the run, or fork it from the step that opened that"

    def __init__(self, execution: Execution, kind: type, make: Callable[[], Any]) -> None:
        self._execution = execution
        self._kind = kind
        self._make = make
        self._real: Any = None
        self._directory = ""
        self._set_up: list[Callable[[Any], object]] = []
        execution.handles[id(self)] = self

    def _open(self, name: str, *args: object, only_reads: bool = False) -> None:
        def open_for_real(*_: object) -> tuple[str, Any]:
            self._real = self._make()
            return os.getcwd(), self._facts(self._real)

        activity = Activity(name, only_reads=only_reads)
        self._directory, self._known = self._execution.call(activity, open_for_real, args, {})

    def _facts(self, real: Any) -> Any:
        """What a replay has to know of the real one."""

    def _catch_up(self, real: Any) -> None:
        for redo in self._set_up:
            redo(real)

    def _connect(self) -> Any:
        if self._real is None:
            execution = self._execution
            if not execution.has_caught_up:
                execution.catch_up()
            try:
                with execution.apart():
                    self._reopen()
            except Exception as error:
                self._abandon()
                cause = error if isinstance(error, Changed) else exceptions.summary(error)
                name = self._kind.__name__
                execution.refuse(f"cannot open its {name} again, as {cause}; {self._REMEDY}")
        return self._real

    def _reopen(self) -> None:
        directory = os.getcwd()
        os.chdir(self._directory)
        try:
            self._real = self._make()
            self._catch_up(self._real)
        finally:
            os.chdir(directory)

    def _abandon(self) -> None:
        """The run has stopped, and what the real one holds must not be kept from the next."""
        real, self._real = self._real, None
        with suppress(Exception):
            real.close()

    @property
    def _is_in_activity(self) -> bool:
        return self._execution.phase in (Phase.STEP, Phase.ENDED)

    def _for_activity(self) -> Any:
        return self._connect()

    def _step(
        self, activity: Activity, action: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        """`action` gets the real one first."""
        if self._is_in_activity:
            return action(self._for_activity(), *args, **kwargs)
        # Before the step, which a refusal would otherwise leave looking half done. But one that
        # is not repeatable may be in doubt, and then nothing must be made again.
        is_live = not self._execution.is_replaying and self._execution.phase is Phase.WORKFLOW
        if is_live and activity.policy.options is None:
            self._connect()

        def act(*args: Any, **kwargs: Any) -> Any:
            return action(self._connect(), *args, **kwargs)

        return self._execution.call(activity, act, args, kwargs)

    def _named(self, member: str, **options: Any) -> Activity:
        return Activity(f"{self._kind.__name__}.{member}", **options)

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        def method(real: Any, /, *args: Any, **kwargs: Any) -> Any:
            return getattr(real if is_set_up else self._for_activity(), name)(*args, **kwargs)

        is_set_up = name in self._SETS_UP
        activity = self._named(name, only_reads=name in self._READS, keeps_transaction=is_set_up)
        result = self._step(activity, method, *args, **kwargs)
        if is_set_up:
            self._set_up.append(lambda real: getattr(real, name)(*args, **kwargs))
        return result

    @Frameless
    def __getattribute__(self, name: str) -> Any:
        if name.startswith("_"):
            return object.__getattribute__(self, name)
        if self._is_in_activity:
            return getattr(self._for_activity(), name)
        if name in vars(self) or hasattr(type(self), name):
            return object.__getattribute__(self, name)
        if callable(getattr(self._kind, name, None)):
            return Frameless(partial(self._call, name))
        return self._step(self._named(name, only_reads=True, keeps_transaction=True), getattr, name)

    @Frameless
    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("_"):
            vars(self)[name] = value
            return
        activity = self._named(f"{name}=", only_reads=True, keeps_transaction=True)
        self._step(activity, setattr, name, value)
        vars(self)[name] = value
        self._set_up.append(lambda real: setattr(real, name, value))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For libraries that ask what they are given, as pandas does."""
        return self._kind

    @Frameless
    def close(self) -> None:
        def close_for_real() -> None:
            if self._real is not None:
                self._real.close()

        self._execution.step(self._named("close").name, close_for_real, only_reads=True)
        self._set_up.append(lambda real: real.close())

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<libqueue durable {self._kind.__name__}>"
