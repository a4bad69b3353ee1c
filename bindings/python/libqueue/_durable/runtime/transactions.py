"""A database's transaction belongs to one step. If it spanned two, a crash between them would roll
back what the journal has as done."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakSet

from ..instrument.names import is_a
from ..instrument.sources import Scope
from ..state import guarded_execution
from . import backstop
from .observations import Observations

if TYPE_CHECKING:
    from .activities import Call
    from .execution import Execution


class Database(NamedTuple):
    """What is needed of a kind of connection or session."""

    has_uncommitted: Callable[[Any], bool]
    roll_back: Callable[[Any], object]
    remedy: str = "a `with` block over it"
    guard: Callable[[Any], object] | None = None
    """Makes a connection that has no guard report its next use."""


_kinds: dict[type, Database] = {}
_watchers: WeakSet[Observations] = WeakSet()
_handover = threading.RLock()
"""Keeps a connection from passing to another user while a step looks at it."""


def register(cls: type, database: Database) -> None:
    _kinds[cls] = database


def kind_of(connection: object) -> Database | None:
    return next(filter(None, map(_kinds.get, type(connection).__mro__)), None)


def touch(connection: object) -> None:
    """Says that `connection` is about to be used."""
    backstop.report("use a database")
    execution = guarded_execution()
    user = execution.observations if execution else None
    if _watchers:
        _hand_over(connection, user)
    _watch(user, connection)


def _hand_over(connection: object, user: Observations | None) -> None:
    """A pool lends it to one run after another. Steps that left it clean must not judge, or roll
    back, what the next user does."""
    with _handover:
        for watcher in [it for it in _watchers if it is not user]:
            watched = watcher.databases.get(id(connection))
            if watched and not watched[1].has_uncommitted(connection):
                del watcher.databases[id(connection)]


def touch_and_call(
    original: Callable[..., Any], connection: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """For `patches.around` a connection's method."""
    touch(connection)
    return original(connection, *args, **kwargs)


def _watch(observations: Observations | None, connection: object) -> None:
    if observations is not None and id(connection) not in observations.databases:
        observations.databases[id(connection)] = None
        # No step leaves anything uncommitted. So what is now is a caller's, such as a test's.
        if (database := kind_of(connection)) and not database.has_uncommitted(connection):
            with _handover:
                observations.databases[id(connection)] = connection, database
                _watchers.add(observations)


def _globals(scope: Scope) -> list[object]:
    modules = [it for name, it in list(sys.modules.items()) if scope.owns_module(name)]
    return [it for module in modules for it in list(vars(module).values())]


@cache
def _shared(scope: Scope) -> list[object]:
    return list(filter(kind_of, _globals(scope)))


@cache
def is_any_bound_to_a_thread(scope: Scope) -> bool:
    """Of the connections that the user's modules have made."""
    sqlite = sys.modules.get("sqlite3")
    return sqlite is not None and any(is_a(it, sqlite.Connection) for it in _globals(scope))


def touch_shared(execution: Execution) -> None:
    """The user's modules may have connected before any driver was guarded."""
    for connection in _shared(execution.scope):
        _watch(execution.observations, connection)


def guard_shared(execution: Execution) -> None:
    """Whenever the workflow's own code is about to go on."""
    for connection in _shared(execution.scope):
        if (database := kind_of(connection)) and database.guard:
            database.guard(connection)


def uncommitted(observations: Observations | None) -> list[tuple[Any, Database]]:
    if observations is None or not observations.databases:
        return []
    with _handover:
        watched = filter(None, list(observations.databases.values()))
        return [(it, database) for it, database in watched if database.has_uncommitted(it)]


def roll_back(observations: Observations | None) -> None:
    for connection, database in uncommitted(observations):
        with suppress(Exception):
            database.roll_back(connection)


def check_none_is_open(step: Call) -> None:
    observations = step.execution.observations
    if not step.activity.keeps_transaction and (found := uncommitted(observations)):
        roll_back(observations)
        step.refuse(
            "left changes to a database uncommitted, and they have been rolled back, as a crash "
            f"would lose them; put the whole transaction in {found[0][1].remedy}, or in one "
            "function marked @libqueue.activity"
        )
