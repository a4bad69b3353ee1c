"""psycopg and psycopg2: a guard on each connection, and a stand-in for one outside a `with`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from ..instrument.patches import after_import, around
from ..rules.table import Kind, define, handles
from ..runtime import backstop, transactions
from ..runtime.calls import as_block
from . import connections

if TYPE_CHECKING:
    from ..runtime.execution import Execution

# libpq's statuses.
_IDLE, _IN_TRANSACTION, _FAILED = 0, 2, 3
# A transaction gets an id at its first write or row lock.
_HAS_WRITTEN = "SELECT txid_current_if_assigned() IS NOT NULL"

define(
    Kind.PURE,
    """
    psycopg.sql psycopg.rows psycopg.types.json psycopg.conninfo psycopg2.sql psycopg2..Json
    psycopg2.extras.execute_values psycopg2.extras.execute_batch
    """,
    since=2,
)


def _status(connection: Any) -> int:
    return _IDLE if connection.closed else int(connection.info.transaction_status)


def _has_uncommitted(ask: Callable[[Any], bool], connection: Any) -> bool:
    status = _status(connection)
    return status == _FAILED or (status == _IN_TRANSACTION and ask(connection))


@after_import("psycopg")
def _guard_psycopg(psycopg: Any) -> None:
    """It goes to libpq directly, since a guard is called with the connection's lock held."""

    def ask(connection: Any) -> bool:
        return bool(connection.pgconn.exec_(_HAS_WRITTEN.encode()).get_value(0, 0) == b"t")

    database = transactions.Database(
        partial(_has_uncommitted, ask),
        lambda it: it.pgconn.exec_(b"ROLLBACK"),
        "`with connection.transaction():`",
    )
    for cls in (psycopg.Connection, psycopg.AsyncConnection):
        around(cls, "wait", transactions.touch_and_call)
        transactions.register(cls, database)
    backstop.guard(psycopg.waiting, "wait_conn wait_conn_async", "open a database")


@after_import("psycopg2")
def _guard_psycopg2(psycopg2: Any) -> None:
    """Its own class cannot be patched, so new connections get a subclass."""
    plain = psycopg2.extensions.connection
    guarded = type("connection", (plain,), {"__module__": plain.__module__})
    for name in ("cursor", "commit"):
        around(guarded, name, transactions.touch_and_call)

    def connect(
        original: Callable[..., Any], /, dsn: str, connection_factory: Any, **options: Any
    ) -> Any:
        backstop.report("open a database")
        return original(dsn, connection_factory=connection_factory or guarded, **options)

    def ask(connection: Any) -> bool:
        with psycopg2.extensions.cursor(connection) as cursor:
            cursor.execute(_HAS_WRITTEN)
            return bool(cursor.fetchone()[0])

    around(psycopg2, "_connect", connect)
    database = transactions.Database(partial(_has_uncommitted, ask), lambda it: it.rollback())
    transactions.register(plain, database)


class _Psycopg(connections.Connection):
    _SETS_UP = frozenset(
        "set_autocommit set_isolation_level set_read_only set_session set_client_encoding".split()
    )
    _CLOSES_ON_EXIT = True

    def _is_in_transaction(self, real: Any) -> bool:
        return _status(real) != _IDLE


class _Psycopg2(_Psycopg):
    _CLOSES_ON_EXIT = _EXECUTE_RETURNS_CURSOR = False


@handles(
    "psycopg.Connection.connect psycopg.connection.Connection.connect psycopg2.connect",
    since=2,
    like=Kind.HANDLE,
)
def _connect(execution: Execution, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """a connection whose statements are steps, and which a resumed run opens again"""
    if execution.guards:
        return as_block(execution, function, args, kwargs)
    make = partial(function, *args, **kwargs)
    if kind := getattr(function, "__self__", None):
        connection = _Psycopg(execution, kind, make)
    else:
        connection = _Psycopg2(execution, sys.modules["psycopg2.extensions"].connection, make)
    connection._open(f"{function.__module__.partition('.')[0]}.connect")
    return connection
