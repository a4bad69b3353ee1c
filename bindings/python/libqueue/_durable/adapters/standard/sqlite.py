"""sqlite3: a guard on each connection, and a stand-in for one outside a `with`."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from ...instrument.patches import after_import, around
from ...rules.table import Kind, handles
from ...runtime import backstop, transactions
from ...runtime.calls import as_block
from ...state import guarded_execution
from .. import connections

if TYPE_CHECKING:
    from ...runtime.execution import Execution

_FACTORY_POSITION = 5
IN_MEMORY = (
    "opens a database in memory, which a resumed run would not have; keep it in a file, or do all "
    "its work in a `with` over it, or in one function marked @libqueue.activity"
)


def _is_in_memory(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    name = os.fsdecode(args[0] if args else kwargs.get("database", "?"))
    return name in ("", ":memory:") or name.startswith("file::memory:") or "mode=memory" in name


def _is_in_transaction(connection: Any) -> bool:
    # One that is closed raises.
    with suppress(Exception):
        return bool(connection.in_transaction)
    return False


def _touch(original: Callable[..., Any], connection: Any, /, *args: Any, **kwargs: Any) -> Any:
    transactions.touch(connection)
    execution, (run, step) = guarded_execution(), vars(connection).get("_made_in", (None, 0))
    if execution and execution.run is run and (execution.branch, execution.step_count) != step:
        execution.refuse(
            "uses a database in memory that an earlier step made, and which a resumed run would "
            "not have; keep it in a file, or do all its work in one function marked "
            "@libqueue.activity"
        )
    return original(connection, *args, **kwargs)


@after_import("sqlite3")
def _guard(sqlite3: Any) -> None:
    """Its own class cannot be patched, so new connections get a subclass."""
    guarded = type("Connection", (sqlite3.Connection,), {"__module__": "sqlite3"})
    for name in ("cursor", "execute", "executemany", "executescript", "commit"):
        around(guarded, name, _touch)

    def connect(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if len(args) > _FACTORY_POSITION or "factory" in kwargs:
            return original(*args, **kwargs)
        connection = original(*args, factory=guarded, **kwargs)
        if (execution := guarded_execution()) and execution.attempt and _is_in_memory(args, kwargs):
            connection._made_in = execution.run, (execution.branch, execution.step_count)
        return connection

    around(sqlite3.dbapi2, "connect", connect)
    sqlite3.connect = sqlite3.dbapi2.connect

    def authorize(*_: object) -> int:
        """If this raises, the statement is denied."""
        backstop.report("use a database")
        return int(sqlite3.SQLITE_OK)

    def guard(connection: Any) -> None:
        """A statement is authorized as it is prepared, and this has each prepared again."""
        with suppress(sqlite3.Error):
            if type(connection) is not guarded:
                connection.set_authorizer(authorize)

    database = transactions.Database(_is_in_transaction, lambda it: it.rollback(), guard=guard)
    transactions.register(sqlite3.Connection, database)


class _Connection(connections.Connection):
    _BEGINS_AT = frozenset({"insert", "update", "delete", "replace"})
    _SETS_UP = frozenset(
        """
        create_function create_aggregate create_collation create_window_function set_authorizer
        set_progress_handler set_trace_callback enable_load_extension load_extension setlimit
        """.split()
    )

    def _is_in_transaction(self, real: Any) -> bool:
        return _is_in_transaction(real)

    def _autocommits(self, real: Any) -> bool:
        return real.isolation_level is None or getattr(real, "autocommit", None) is True

    def _writes(self, real: Any, verb: str) -> bool:
        return verb != "select" and super()._writes(real, verb)

    def _columns(self, described: list[tuple[Any, ...]]) -> Sequence[Any]:
        return tuple(described)


@handles("sqlite3.connect", since=2, like=Kind.HANDLE)
def connect(execution: Execution, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """a connection whose statements are steps, and which a resumed run opens again"""
    import sqlite3

    # The workflow may have imported it by name before it was guarded.
    if execution.guards:
        return as_block(execution, sqlite3.connect, args, kwargs)
    if _is_in_memory(args, kwargs):
        execution.refuse(IN_MEMORY)
    connection = _Connection(
        execution, sqlite3.Connection, partial(sqlite3.connect, *args, **kwargs)
    )
    connection._open("sqlite3.connect", *args)
    return connection
