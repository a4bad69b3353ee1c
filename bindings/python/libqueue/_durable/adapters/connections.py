"""A database's connection outside a `with`, for any driver that follows PEP 249.

Each statement is a step, which fetches all its rows. Those since the last commit are the *tail*,
which a crash rolls back. So the first use after a replay executes the tail again, and refuses if an
answer differs. Only what commits needs a sync of its own, and a commit in doubt blocks the run.
"""

from __future__ import annotations

import copy
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from operator import methodcaller
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from ..._native import Frameless
from ..codec.objects import Plain, whole_digest_of
from ..rules.attempts import Policy
from ..runtime import transactions
from ..runtime.handles import Changed, Handle

if TYPE_CHECKING:
    from ..runtime.execution import Execution

_VERB = re.compile(r"(?:\s|\(|--.*|/\*(?s:.*?)\*/|Composed\(\[|SQL\(['\"]|\\n)*(\w*)")
_TEMPORARY = re.compile(
    r"\b(create|into)\s+((global|local)\s+)?temp(orary)?\s|\s(pg_)?temp\.", re.I
)
_ABOUT_THE_PAST = re.compile(r"\b(last_insert_rowid|changes|total_changes)\s*\(", re.I)
_PRAGMAS = re.compile(r"(?:^|;)\s*(pragma\s[^;]*)", re.I)
_CHANGES_THE_SESSION = re.compile(r"\b(set_config|pg_(try_)?advisory_(un)?lock\w*)\s*\(", re.I)
_READS = {"select", "values", "show", "explain"}
_SETS_UP = {"pragma", "set", "reset", "attach", "detach", "prepare", "listen"}
_BEGINS = {"begin", "start", "savepoint"}
_COMMITS = {"commit", "end", "release", "executescript"}
# Made twice, these raise or do no harm.
_SAFE_TO_REPEAT = {"create", "drop", "alter", "vacuum", "analyze", "rollback"} | _READS | _SETS_UP
_NOT_REPEATABLE = Policy({"repeatable": False})
_IN_A_STEP = "in a `with` over the connection, or in one function marked @libqueue.activity"


class State(NamedTuple):
    is_in_transaction: bool = False
    has_written: bool = False
    autocommits: bool = False


class Column(NamedTuple):
    name: str
    type_code: Any = None
    display_size: Any = None
    internal_size: Any = None
    precision: Any = None
    scale: Any = None
    null_ok: Any = None


class Statement(NamedTuple):
    verb: str
    execute: Callable[[Any], dict[str, Any]]
    digest: bytes | None
    """Of its answer. None means that it raised."""
    row_id: int | None = None

    def has_same(self, answer: dict[str, Any]) -> bool:
        # A statement that inserts nothing leaves the last id as it was: 0, in a new connection.
        return _digest(answer) == self.digest and answer.get("lastrowid") in (self.row_id, 0, None)


def _digest(answer: dict[str, Any]) -> bytes:
    rows = [tuple(row) if isinstance(row, Sequence) else row for row in answer.get("rows", ())]
    return whole_digest_of((rows, answer.get("rowcount")))


class Connection(Handle):
    _REMEDY = "remove the cause and resume the run, or fork it from where that transaction began"
    _BEGINS_AT: ClassVar[frozenset[str] | None] = None
    """The statements before which the driver begins a transaction, unless that is all."""
    _CLOSES_ON_EXIT: ClassVar[bool] = False
    _EXECUTE_RETURNS_CURSOR: ClassVar[bool] = True

    def __init__(self, execution: Execution, kind: type, make: Callable[[], Any]) -> None:
        super().__init__(execution, kind, make)
        self._tail: list[Statement] = []
        self._has_forgotten = False

    def _is_in_transaction(self, real: Any) -> bool:
        raise NotImplementedError

    def _columns(self, described: list[tuple[Any, ...]]) -> Sequence[Any]:
        return [Column(*it) for it in described]

    def _autocommits(self, real: Any) -> bool:
        return bool(real.autocommit)

    def _facts(self, real: Any, verb: str = "") -> tuple[bool, bool, bool]:
        is_open = self._is_in_transaction(real)
        has_written = (
            is_open and bool(verb) and (self._state.has_written or self._writes(real, verb))
        )
        return is_open, has_written, self._autocommits(real)

    def _writes(self, real: Any, verb: str) -> bool:
        if verb not in _READS:
            return verb not in _BEGINS | _SETS_UP
        # A query can call a function that writes.
        database = transactions.kind_of(real)
        return database is not None and database.has_uncommitted(real)

    @property
    def _state(self) -> State:
        return State(*self._known)

    def _catch_up(self, real: Any) -> None:
        super()._catch_up(real)
        if self._set_up and self._is_in_transaction(real):
            # Or a rollback would undo them.
            real.commit()
        self._has_forgotten = not any(it.verb in ("insert", "replace") for it in self._tail)
        for statement in self._tail:
            if statement.verb in _READS and not self._state.has_written:
                continue
            try:
                is_same = statement.has_same(statement.execute(real))
            except Exception:
                if not (is_same := statement.digest is None):
                    raise
            if not is_same:
                verb = statement.verb.upper()
                raise Changed(f"its uncommitted {verb} now has another answer")

    def _for_activity(self) -> Any:
        if self._state.has_written and self._execution.attempt is not None:
            self._execution.refuse(
                "gives an activity a connection with changes that are not committed, which a "
                f"resumed run could not make again; commit first, or do all of it {_IN_A_STEP}"
            )
        real = self._connect()
        transactions.touch(real)
        return real

    def _run(
        self, verb: str, execute: Callable[[Any], dict[str, Any]], *given: object
    ) -> dict[str, Any]:
        if self._is_in_activity:
            return execute(self._for_activity())
        state = self._state
        is_inside = state.is_in_transaction or verb in _BEGINS
        is_inside |= not state.autocommits and (self._BEGINS_AT is None or verb in self._BEGINS_AT)
        if verb in _COMMITS:
            is_harmless = is_deferred = not state.has_written and verb != "executescript"
        else:
            is_deferred = is_inside or (verb in _READS and self._BEGINS_AT is not None)
            is_harmless = is_deferred or verb in _SAFE_TO_REPEAT
        activity = self._named(
            verb or "execute",
            only_reads=is_deferred,
            keeps_transaction=True,
            policy=Policy() if is_harmless else _NOT_REPEATABLE,
        )
        try:
            answer, self._known = self._step(
                activity, lambda real, *_: (execute(real), self._facts(real, verb)), *given
            )
        except Exception:
            # It may have begun a transaction, done a part of its work, or ended one.
            self._tail += [Statement(verb, execute, None)] * is_deferred
            self._ask_state(verb if is_inside else "")
            raise
        self._tail.append(Statement(verb, execute, _digest(answer), answer.get("lastrowid")))
        self._forget_the_committed()
        return answer  # type: ignore[no-any-return]

    def _ask_state(self, verb: str = "") -> None:
        activity = self._named("state", only_reads=True, keeps_transaction=True)
        self._known = self._step(activity, lambda real: self._facts(real, verb))
        self._forget_the_committed()

    def _forget_the_committed(self) -> None:
        if not self._state.is_in_transaction:
            # What these do to the session outlasts their transaction.
            self._set_up += [it.execute for it in self._tail if it.verb in _SETS_UP and it.digest]
            self._tail = []

    def _execute(
        self, cursor: Cursor, method: str, sql: Any, *args: Any, **kwargs: Any
    ) -> dict[str, Any]:
        text = sql.decode(errors="replace") if isinstance(sql, bytes) else str(sql)
        verb = method if method == "executescript" else _VERB.match(text)[1].lower()  # type: ignore[index]
        if not self._is_in_activity:
            self._check_can_redo(verb, text)
        if verb == "select" and _CHANGES_THE_SESSION.search(text):
            verb = "set"
        # They are kept for the tail, and the program may change or use up its own.
        if method == "executemany" and args:
            args = [copy.copy(it) for it in args[0]], *args[1:]
        args, make_cursor = tuple(map(copy.copy, args)), cursor._maker()

        def execute(real: Any) -> dict[str, Any]:
            getattr(made := make_cursor(real), method)(sql, *args, **kwargs)
            answer = {
                it: getattr(made, it, None) for it in ("rowcount", "lastrowid", "statusmessage")
            }
            if made.description is not None:
                answer["rows"] = made.fetchall()
                answer["description"] = [tuple(column) for column in made.description]
                answer["rowcount"] = made.rowcount
            made.close()
            return answer

        answer = self._run(verb, execute, text, args, kwargs)
        if verb == "executescript":
            self._set_up += [methodcaller("execute", it) for it in _PRAGMAS.findall(text)]
        return answer

    def _check_can_redo(self, verb: str, text: str) -> None:
        execution = self._execution
        if verb in ("create", "select", "executescript") and _TEMPORARY.search(text):
            execution.refuse(
                f"makes a temporary table, which a resumed run would not have; make and use "
                f"it {_IN_A_STEP}"
            )
        if verb in ("insert", "replace"):
            self._has_forgotten &= bool(_ABOUT_THE_PAST.search(text))
        if _ABOUT_THE_PAST.search(text) and not execution.is_replaying:
            self._connect()
            if self._has_forgotten:
                execution.refuse(
                    "asks what its connection last did, and that is a new one; use the cursor's "
                    "lastrowid or rowcount"
                )

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name in ("autocommit", "isolation_level") and not self._is_in_activity:
            self._ask_state("set")

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        result = super()._call(name, *args, **kwargs)
        # It may have committed, or changed how the connection does.
        self._ask_state("set")
        return result

    def cursor(self, *args: Any, **kwargs: Any) -> Cursor:
        return Cursor(self, lambda real: real.cursor(*args, **kwargs))

    @Frameless
    def execute(self, *args: Any, **kwargs: Any) -> Any:
        return self.cursor().execute(*args, **kwargs)

    @Frameless
    def executemany(self, *args: Any, **kwargs: Any) -> Any:
        return self.cursor().executemany(*args, **kwargs)

    @Frameless
    def executescript(self, script: str) -> Any:
        return self.cursor().executescript(script)

    @Frameless
    def commit(self) -> None:
        self._run("commit", lambda real: real.commit() or {})

    @Frameless
    def rollback(self) -> None:
        self._run("rollback", lambda real: real.rollback() or {})

    @Frameless
    def close(self) -> None:
        super().close()
        self._tail, self._known = [], (False, False, self._state.autocommits)

    @Frameless
    def __exit__(self, kind: object, *exception: object) -> None:
        (self.commit if kind is None else self.rollback)()
        if self._CLOSES_ON_EXIT:
            self.close()


class Cursor(Plain):
    """It hands out the rows of its last statement."""

    def __init__(self, connection: Connection, make: Callable[[Any], Any]) -> None:
        vars(self).update(connection=connection, _make=make, _settings={}, arraysize=1)
        self._take({"rowcount": -1})

    def _take(self, answer: dict[str, Any]) -> None:
        described = answer.get("description")
        columns = described and self.connection._columns(described)
        empty = {"lastrowid": None, "statusmessage": None}
        vars(self).update(empty | answer, description=columns, rows=deque(answer.get("rows", ())))

    def _maker(self) -> Callable[[Any], Any]:
        make, settings = self._make, dict(self._settings)

        def make_and_set(real: Any) -> Any:
            cursor = make(real)
            for name, value in settings.items():
                setattr(cursor, name, value)
            return cursor

        return make_and_set

    def _execute(self, method: str, /, *args: Any, **kwargs: Any) -> Cursor | None:
        self._take(self.connection._execute(self, method, *args, **kwargs))
        return self if self.connection._EXECUTE_RETURNS_CURSOR else None

    execute = Frameless(lambda self, *args, **kwargs: self._execute("execute", *args, **kwargs))
    executemany = Frameless(
        lambda self, *args, **kwargs: self._execute("executemany", *args, **kwargs)
    )
    executescript = Frameless(lambda self, script: self._execute("executescript", script))

    def fetchone(self) -> Any:
        return next(self, None)

    def fetchmany(self, size: int | None = None) -> list[Any]:
        return list(islice(self, self.arraysize if size is None else size))

    def fetchall(self) -> list[Any]:
        return list(self)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        if not self.rows:
            raise StopIteration
        return self.rows.popleft()

    def close(self) -> None:
        self.rows.clear()

    def __enter__(self) -> Cursor:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __setattr__(self, name: str, value: object) -> None:
        vars(self)[name] = self._settings[name] = value

    def __getattr__(self, name: str) -> Any:
        """Any other method is an activity on a real cursor."""
        if name.startswith("_"):
            raise AttributeError(name)
        return Frameless(partial(self._call, name))

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        connection, make, is_pure = self.connection, self._maker(), name == "mogrify"

        def call(real: Any, /, *args: Any, **kwargs: Any) -> Any:
            return getattr(make(real if is_pure else connection._for_activity()), name)(
                *args, **kwargs
            )

        activity = connection._named(
            f"cursor.{name}", only_reads=is_pure, keeps_transaction=is_pure
        )
        return connection._step(activity, call, *args, **kwargs)
