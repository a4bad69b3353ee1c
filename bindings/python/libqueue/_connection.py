"""An application's connection to PostgreSQL, whichever library it has that from."""

from __future__ import annotations

import sys
from typing import Any

from ._errors import InvalidError

Parameters = tuple[str, list[bytes]] | None

_IN_A_TRANSACTION = 2
"""libpq's status, which both drivers pass on."""


def _is_a(thing: object, *paths: str) -> bool:
    """A library that has not been imported cannot have made it."""
    places = (path.rpartition(".") for path in paths)
    return any(isinstance(thing, getattr(sys.modules.get(at), name, ())) for at, _, name in places)


class Connection:
    """Queries go through the application's library, so that their errors are that library's."""

    def __init__(self, given: Any) -> None:
        if _is_a(given, "sqlalchemy.orm.Session", "sqlalchemy.orm.scoped_session"):
            given = given.connection()
        self._given, self._query = given, self._by_driver
        if _is_a(given, "sqlalchemy.engine.Connection"):
            self._driver, self._query = given.connection.driver_connection, self._by_sqlalchemy
        elif hasattr(given, "in_atomic_block"):
            given.ensure_connection()
            self._driver, self._query = given.connection, self._by_django
        else:
            self._driver = given
        if not _is_a(self._driver, "psycopg.Connection", "psycopg2.extensions.connection"):
            kind = type(self._driver)
            raise InvalidError(
                "connection= takes a synchronous connection of psycopg or psycopg2, or "
                "SQLAlchemy's or Django's over one, and this is a "
                f"{kind.__module__}.{kind.__qualname__}"
            )
        encoding = self._driver.info.parameter_status("client_encoding")
        if encoding not in ("UTF8", "UNICODE"):
            raise InvalidError(f"connection= needs the client_encoding UTF8, and not {encoding}")

    def query(self, statement: str, parameters: Parameters = None) -> str | None:
        return self._query(statement, parameters)  # type: ignore[no-any-return]

    def transaction_id(self) -> str | None:
        """That of the transaction which is open, if one is."""
        if self._driver.closed or self._driver.info.transaction_status != _IN_A_TRANSACTION:
            return None
        return self._by_driver("select pg_current_xact_id()::text", None)  # type: ignore[no-any-return]

    def roll_back(self) -> None:
        with self._plain_cursor() as cursor:
            cursor.execute("rollback")

    def _plain_cursor(self) -> Any:
        """The application may have chosen other kinds of rows and placeholders."""
        if _is_a(self._driver, "psycopg.Connection"):
            psycopg = sys.modules["psycopg"]
            return psycopg.Cursor(self._driver, row_factory=psycopg.rows.tuple_row)
        return self._driver.cursor(cursor_factory=sys.modules["psycopg2.extensions"].cursor)

    def _by_driver(self, statement: str, parameters: Parameters) -> Any:
        return _one_value(self._plain_cursor(), statement, parameters)

    def _by_django(self, statement: str, parameters: Parameters) -> Any:
        return _one_value(self._given.cursor(), statement, parameters)

    def _by_sqlalchemy(self, statement: str, parameters: Parameters) -> Any:
        return self._given.exec_driver_sql(statement, parameters).scalar()


def _one_value(cursor: Any, statement: str, parameters: Parameters) -> Any:
    with cursor:
        cursor.execute(statement, parameters)
        return cursor.fetchone()[0]
