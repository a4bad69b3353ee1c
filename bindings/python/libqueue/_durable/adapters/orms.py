"""SQLAlchemy and peewee. What only builds a declaration or a query runs inline, and is never
copied. What reaches the database, or a session, is a step."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from ..codec.classes import Adapter, adapt, vouch_for
from ..instrument.patches import after_import, around
from ..rules.classify import Verdict
from ..rules.marks import Activity
from ..rules.table import Kind, advise, define, handles
from ..runtime import backstop, transactions
from ..runtime.calls import as_activity
from ..runtime.watch import hand_to_library
from ..state import hooked_execution

if TYPE_CHECKING:
    from ..runtime.execution import Execution

_IN_A_SESSION = "`with session.begin():`"
_REMEDY = (
    f"get it and use it inside {_IN_A_SESSION}, or inside a function marked @libqueue.activity"
)

define(Kind.PROBED, "sqlalchemy sqlmodel flask_sqlalchemy", since=2)
define(Kind.OUTPUT, "sqlalchemy..create_all sqlalchemy..drop_all", since=2)
# What they learn from the database lives only in memory.
define(Kind.MAKES, "sqlalchemy..reflect sqlalchemy.ext.automap..prepare", since=2)
vouch_for("sqlalchemy")
advise(
    """
    sqlalchemy.orm..add sqlalchemy.orm..add_all sqlalchemy.orm..delete sqlalchemy.orm..merge
    sqlalchemy.orm..get sqlalchemy.orm..scalars sqlalchemy.orm..execute
    """,
    f"refused, since a row or a change cannot outlast its step; put it inside {_IN_A_SESSION}",
)


@handles(
    "sqlalchemy.sql.schema.Table.__init__ sqlalchemy.sql.schema.Table.__new__",
    since=2,
    like=Kind.PURE,
)
def _table(execution: Execution, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """a declaration, which a replay reflects again if it is loaded from the database"""
    if kwargs.get("autoload_with") is None:
        return function(*args, **kwargs)
    return as_activity(execution, function, args, kwargs, Verdict(Kind.MAKES, "sqlalchemy.Table"))


adapt(
    """
    sqlalchemy.engine.base.Engine sqlalchemy.orm.session.Session sqlalchemy.orm.session.sessionmaker
    sqlalchemy.orm.scoping.scoped_session sqlalchemy.orm.query.Query
    sqlalchemy.sql.schema.SchemaItem sqlalchemy.sql.elements.ClauseElement
    sqlalchemy.orm.base.InspectionAttr sqlalchemy.orm.decl_api.registry
    """,
    Adapter(state=()),
)
adapt(
    "sqlalchemy.orm.state.InstanceState",
    Adapter(
        state=("key", "committed_state", "expired_attributes", "expired", "modified", "_deleted"),
        bound_to=lambda state: state.session and "a session",
        remedy=_REMEDY,
    ),
)
adapt(
    "sqlalchemy.engine.reflection.Inspector",
    Adapter(state=(), reduce=lambda it: (sys.modules["sqlalchemy"].inspect, (it.bind,))),
)
adapt(
    "sqlalchemy.engine.base.Connection sqlalchemy.engine.result.ResultInternal",
    Adapter(
        state=(),
        remedy=f"use it inside `with engine.begin() as connection:` or {_IN_A_SESSION}, or inside "
        "a function marked @libqueue.activity",
    ),
)


@after_import("sqlalchemy")
def _guard_engines(sqlalchemy: Any) -> None:
    """A pool may have connections from before their driver was guarded, or from one that is not."""

    def touch_driver(connection: Any, *_: object) -> None:
        transactions.touch(connection.connection.dbapi_connection)

    def touch_unless_known(connection: Any) -> None:
        if transactions.kind_of(connection.connection.dbapi_connection) is None:
            transactions.touch(connection)

    def listen(
        original: Any, /, target: Any, identifier: str, fn: Any, *args: Any, **kwargs: Any
    ) -> Any:
        hand_to_library(fn)
        return original(target, identifier, fn, *args, **kwargs)

    around(sqlalchemy.event.api, "listen", listen)
    sqlalchemy.event.listen = sqlalchemy.event.api.listen
    sqlalchemy.event.listen(sqlalchemy.engine.Engine, "before_cursor_execute", touch_driver)
    sqlalchemy.event.listen(sqlalchemy.engine.Engine, "begin", touch_unless_known)
    backstop.guard(sqlalchemy.engine.Engine, "raw_connection", "use a database")
    database = transactions.Database(
        lambda it: it.in_transaction(), lambda it: it.rollback(), "`with engine.begin():`"
    )
    transactions.register(sqlalchemy.engine.Connection, database)


@after_import("sqlalchemy.orm")
def _guard_sessions(orm: Any) -> None:
    from sqlalchemy import event

    def has_uncommitted(session: Any) -> bool:
        return bool(session.new or session.dirty or session.deleted)

    def touch(session: Any, *_: object) -> None:
        transactions.touch(session)

    event.listen(orm.Session, "after_transaction_create", touch)
    event.listen(orm.Session, "before_attach", touch)
    event.listen(orm.Session, "do_orm_execute", lambda state: touch(state.session))
    around(orm.Session, "delete", transactions.touch_and_call)
    database = transactions.Database(has_uncommitted, lambda it: it.rollback(), _IN_A_SESSION)
    transactions.register(orm.Session, database)


define(Kind.PROBED, "peewee playhouse", since=2)
# These draw defaults, and call the user's code, before they reach the database.
define(
    Kind.ACTIVITY,
    "peewee.Model.__init__ peewee.Model.create peewee.Model.save peewee.Model.get_or_create "
    "peewee..iterator",
    since=2,
)
adapt("peewee.Database peewee.Field peewee.Metadata peewee.BaseQuery", Adapter(state=()))


@after_import("peewee")
def _guard_peewee(peewee: Any) -> None:
    def cursor(original: Any, database: Any, /, *args: Any, **kwargs: Any) -> Any:
        backstop.report("use a database")
        transactions.touch(database.connection())
        return original(database, *args, **kwargs)

    def select(original: Any, query: Any, database: Any) -> Any:
        """A query keeps its rows, and those have to be the copies that the workflow has."""
        if (execution := hooked_execution()) is None or query._cursor_wrapper is not None:
            return original(query, database)
        fetched = execution.call(
            Activity("peewee.select"), lambda _: [*original(query, database)], (query.sql()[1],), {}
        )
        query._cursor_wrapper = rows = peewee.CursorWrapper(None)
        vars(rows).update(row_cache=fetched, count=len(fetched), initialized=True, populated=True)
        return rows

    around(peewee.SelectBase, "_execute", select)
    around(peewee.Database, "cursor", cursor)
