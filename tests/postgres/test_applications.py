"""Work that commits in an application's own transaction, from SQL and from Python's libraries."""

import asyncio
import contextlib
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import libqueue
import psycopg
import psycopg2.extras
import pytest
import sqlalchemy.orm
from postgres import AS_A_USER, NOBODY, program, users_folder
from servers import PATIENCE, ROOT, eventually


class Undo(Exception):
    pass


@contextlib.contextmanager
def by_psycopg(address):
    options = {"row_factory": psycopg.rows.dict_row, "cursor_factory": psycopg.RawCursor}
    with psycopg.connect(address, **options) as connection:
        yield connection, connection.execute


@contextlib.contextmanager
def by_psycopg2(address):
    connection = psycopg2.connect(address, cursor_factory=psycopg2.extras.RealDictCursor)
    with contextlib.closing(connection), connection:
        yield connection, connection.cursor().execute


def engine(address, driver):
    url = address.replace("postgresql:", f"postgresql+{driver}:")
    return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)


@contextlib.contextmanager
def by_sqlalchemy(address):
    with engine(address, "psycopg").begin() as connection:
        yield connection, connection.exec_driver_sql


@contextlib.contextmanager
def by_a_session(address):
    with sqlalchemy.orm.Session(engine(address, "psycopg2")) as session, session.begin():
        yield session, lambda statement: session.execute(sqlalchemy.text(statement))


@pytest.mark.parametrize("begin", [by_psycopg, by_psycopg2, by_sqlalchemy, by_a_session])
def test_jobs_exist_if_and_only_if_the_rows_do(begin, address, store, sql):
    sql("create table orders (id integer)")
    waiting = store.start("waits")

    def order(number):
        with begin(address) as (connection, execute):
            with store.transaction(connection=connection) as txn:
                txn.enqueue("mail", b"%s \0\xff" * number, tags={"%s": "'"})
                txn.start("send", number, id=f"order {number}")
                txn.signal(waiting.id, "ordered", number)
            execute(f"insert into orders values ({number})")
            assert store.stats("mail").ready == 0
            if number == 1:
                raise Undo

    with pytest.raises(Undo):
        order(1)
    order(2)
    assert sql("select * from orders") == [(2,)]
    assert [(it.body, it.tags) for it in store.peek("mail").messages] == [
        (b"%s \0\xff" * 2, {"%s": "'"})
    ]
    assert [run.id for run in store.runs(workflow="send")] == ["order 2"]

    @libqueue.workflow(name="waits")
    def waits():
        return libqueue.receive("ordered")

    store.run_worker([waits], until_idle=True)
    assert waiting.result(PATIENCE) == 2


def test_djangos_connection_is_taken(app, server, database, store):
    app(app.script(f"""
        import contextlib, django.conf
        from django.db import connection, transaction

        django.conf.settings.configure(DATABASES={{"default": {{
            "ENGINE": "django.db.backends.postgresql", "NAME": {database!r}, "USER": "test",
            "HOST": "127.0.0.1", "PORT": {server.port}}}}})
        with transaction.atomic():
            with store.transaction(connection=connection) as txn:
                txn.enqueue("q", "kept")
            with contextlib.suppress(KeyError), transaction.atomic():
                with store.transaction(connection=connection) as txn:
                    txn.enqueue("q", "undone")
                raise KeyError
    """))  # fmt: skip
    assert app.messages("q") == [("kept", 1)]


def test_what_cannot_commit_there_is_refused_and_the_transaction_goes_on(
    address, server, store, tmp_path, sql
):
    store.configure("full", max_length=1)
    store.enqueue("full", "")
    other = libqueue.open(server.address(server.new_database()))
    with psycopg.connect(address) as connection:
        connection.execute("create table orders (id integer)")
        for elsewhere, cause in [(other, "another database"), (libqueue.open(tmp_path), "not in")]:
            with pytest.raises(libqueue.InvalidError, match=cause):
                elsewhere.transaction(connection=connection)
        txn = store.transaction(connection=connection)
        for call in [lambda: txn.dequeue("full"), lambda: txn.table("t"), txn.record_step]:
            with pytest.raises(libqueue.InvalidError, match=r"cannot|needs a task"):
                call()
        txn.enqueue("roomy", "")
        txn.enqueue("full", "")
        with pytest.raises(libqueue.FullError):
            txn.commit()
    assert sql("select * from orders") == [] and store.stats("roomy").ready == 0

    async def asynchronously():
        async with await psycopg.AsyncConnection.connect(address) as connection:
            store.transaction(connection=connection)

    with pytest.raises(libqueue.InvalidError, match="AsyncConnection"):
        asyncio.run(asynchronously())
    with psycopg.connect(address, client_encoding="latin1") as connection:  # noqa: SIM117
        with pytest.raises(libqueue.InvalidError, match="client_encoding UTF8, and not LATIN1"):
            store.transaction(connection=connection)
    with psycopg.connect(address, client_encoding="UNICODE") as connection:
        store.transaction(connection=connection).rollback()


def test_the_databases_errors_are_the_librarys_own(address, store):
    with psycopg.connect(address) as connection:
        connection.read_only = True
        with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):  # noqa: SIM117
            with store.transaction(connection=connection) as txn:
                txn.enqueue("q", "")


@pytest.mark.parametrize("isolation", ["READ_COMMITTED", "REPEATABLE_READ", "SERIALIZABLE"])
def test_an_old_snapshot_admits_no_duplicate_and_breaks_no_limit(address, store, isolation):
    store.configure("short", max_length=1)
    calls = [
        lambda txn: txn.enqueue("q", "", key="key"),
        lambda txn: txn.enqueue("short", ""),
        lambda txn: txn.enqueue("grouped", "", group="g"),
        lambda txn: txn.start("work", id="id"),
    ]
    for call in calls:
        with psycopg.connect(address) as connection:
            connection.isolation_level = psycopg.IsolationLevel[isolation]
            late = store.transaction(connection=connection)
            with store.transaction() as txn:
                call(txn)
            refusals = psycopg.errors.SerializationFailure, libqueue.ConflictError
            with contextlib.suppress(*refusals, libqueue.FullError), late:
                call(late)
    assert [store.stats(it).ready for it in ["q", "short", "grouped"]] == [1, 1, 1]
    assert len(store.runs()) == 1


def test_sql_enqueues_as_the_library_does(store, sql):
    store.enqueue("q", "first", key="k")
    assert sql("select lq.enqueue('q', 'duplicate', key => 'k')") == [(None,)]
    [(id,)] = sql("select lq.enqueue('q', %s, priority => 5, tags => '{\"a\": \"é\"}')", b"\0\xff")
    sql("select lq.enqueue('q', '{\"n\": 1}'::jsonb, group_name => 'g') from generate_series(1, 2)")
    sql("select lq.enqueue('q', 'later', delay => '1 hour', ttl => '2 hours')")
    assert sql("select name, ready, claimed, delayed, behind from lq.queues") == [("q", 3, 0, 1, 1)]
    [(wait,)] = sql("select due_at - enqueued_at from lq.messages where state = 'delayed'")
    assert abs(wait - timedelta(hours=1)) < timedelta(minutes=1)
    urgent, first, grouped = store.transaction().dequeue_many("q", 10)
    assert (urgent.id, urgent.body, urgent.tags) == (str(id), b"\0\xff", {"a": "é"})
    assert (first.body, grouped.json()) == (b"first", {"n": 1})


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ("'a/b', ''", "not a queue name"),
        ("'lq.runs', ''", "reserved"),
        ("'q', null::text", "null"),
        ("'q', '', tags => '{\"a\": 1}'", "must be a string"),
        ("'q', '', tags => '{\"lq.run\": \"\"}'", "reserved"),
        ("'q', '', delay => '-1 s'", "negative"),
        ("'q', '', replace => true", "needs a key"),
    ],
)
def test_sql_refuses_what_the_library_does(store, sql, arguments, cause):
    store.enqueue("other", "")
    with pytest.raises(psycopg.errors.InvalidParameterValue, match=cause):
        sql(f"select lq.enqueue({arguments})")


def test_the_guide_works_from_its_first_command(app):
    guide = (ROOT / "docs/guides/postgres.md").read_text()
    blocks = {
        kind: re.findall(rf"^```{kind}\n(.*?)^```", guide, re.M | re.S)
        for kind in ["bash", "sql", "py"]
    }
    (app.folder / "guide.sql").write_text("".join(blocks["sql"]))
    (app.folder / "guide.py").write_text("".join(blocks["py"]))
    as_a_user = f"setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups" * bool(AS_A_USER)
    with users_folder() as folder:
        said = app(f"""cd {folder}
            initdb() {{ {as_a_user} {program("initdb")} --no-sync "$@" >/dev/null; }}
            pg_ctl() {{ {as_a_user} {program("pg_ctl")} --silent "$@"; }}
            trap 'pg_ctl -D pg -m immediate stop' EXIT
            {"".join(blocks["bash"])}
            psql() {{ command psql "$LQ_STORE" -qAt -v ON_ERROR_STOP=1 "$@"; }}
            psql -f {app.folder}/guide.sql
            python {app.folder}/guide.py
            psql -c "set role shop; select lq.enqueue('mail', 'x')" -c "select ready from lq.queues"
            ! psql -c "set role shop; select * from lq.message" 2>&1""")
    assert re.search(r"hello.*from the directory.*mail\|1\n100\n.*\n2\n.*denied", said, re.S), said


def test_signals_and_starts_that_race_raise_no_conflict(address, store, sql):
    store.start("waits", id="busy")

    def request(number):
        with psycopg.connect(address) as connection:
            for turn in range(10):
                with store.transaction(connection=connection) as txn:
                    txn.enqueue("mail", f"{number} {turn}")
                    txn.signal("busy", "go", [number, turn])
                    txn.start("once", id=f"shared {turn}")
                    txn.start("each")
                connection.commit()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(request, range(4)))
    assert [len(store.runs(workflow=name, limit=99)) for name in ("once", "each")] == [10, 40]
    assert store.stats("mail").ready == 40

    @libqueue.workflow
    def waits():
        return [libqueue.receive("go", timeout=0) for _ in range(40)]

    assert sorted(store.run(waits, id="busy")) == [
        [n, turn] for n in range(4) for turn in range(10)
    ]
    assert sql("select count(*) from lq.message where tags ->> 'workflow' = 'each'") == [(40,)]


def test_a_transaction_goes_on_while_the_whole_pool_waits_for_its_lock(address, sql):
    store = libqueue.open(address + "&pool_size=1")
    store.enqueue("q", "first", group="g")
    with ThreadPoolExecutor() as pool, psycopg.connect(address) as connection:
        with store.transaction(connection=connection) as txn:
            txn.enqueue("q", "second", group="g")
        plain = pool.submit(store.enqueue, "q", "third", group="g")
        eventually(lambda: sql("select 1 from pg_locks where not granted"))
        with store.transaction(connection=connection) as txn:
            txn.start("job")
    plain.result()
    assert store.stats("q").behind == 2


def test_greenlets_commit_side_by_side(app, store):
    store.start("job")
    app(app.script("""
        import gevent

        def request():
            for _ in range(5):
                with psycopg.connect(os.environ["LQ_STORE"]) as connection:
                    with store.transaction(connection=connection) as txn:
                        txn.start("job")

        gevent.joinall([gevent.spawn(request) for _ in range(4)], raise_error=True)
    """).replace("python", "python -m gevent.monkey"))  # fmt: skip
    assert len(store.runs(limit=99)) == 21
