"""`unittest.mock`, with which a test replaces an activity. Calling a mock is a step."""

from __future__ import annotations

import sys
from typing import Any

from ...codec.classes import Adapter, adapt
from ...instrument.patches import after_import, around
from ...rules.marks import Activity
from ...rules.table import Kind, define
from ...state import Unrecordable, hooked_execution

_recorded: dict[int, object] = {}
"""By `id()`. A mock does not pickle, and the test that replays its run still has it."""


def _mock(identity: int) -> object:
    if identity not in _recorded:
        raise Unrecordable("it has a mock of another process")
    return _recorded[identity]


def _reduce(mock: object) -> tuple[Any, ...]:
    _recorded[id(mock)] = mock
    return _mock, (id(mock),)


def _call(original: Any, mock: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (execution := hooked_execution(or_explicit=True)) is None:
        return original(mock, *args, **kwargs)

    def call(*args: Any, **kwargs: Any) -> Any:
        return original(mock, *args, **kwargs)

    is_async = isinstance(mock, sys.modules["unittest.mock"].AsyncMock)
    activity = Activity(mock._extract_mock_name(), is_async=is_async, may_overlap=True)
    return execution.call(activity, call, args, kwargs)


@after_import("unittest.mock")
def _patch(mock: Any) -> None:
    around(mock.CallableMixin, "__call__", _call)


define(Kind.PURE, "unittest.mock", since=2)
adapt("unittest.mock.NonCallableMock", Adapter(state=(), reduce=_reduce))
