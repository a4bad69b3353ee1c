"""Workflows on a worker, whose connections and ORMs are set up before any run, and stay warm.

`libraries/` has the scripts, which are killed at each step.
"""

import sqlite3
import textwrap
from contextlib import closing
from pathlib import Path

import libqueue
import psycopg
import pytest
from programs import cli

pytestmark = pytest.mark.usefixtures("fresh_start")

DJANGO = """
    import django.db.models, libqueue, os
    from django.conf import settings
    from django.db import connection, transaction
    from urllib.parse import parse_qsl, urlsplit

    dsn = urlsplit(os.environ["DSN"])
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": "bank.db"}
    if dsn.scheme == "postgresql":
        database = {"ENGINE": "django.db.backends.postgresql", "NAME": dsn.path[1:], "USER": "test"}
        database["OPTIONS"] = dict(parse_qsl(dsn.query))
    settings.configure(DATABASES={"default": database})
    django.setup()

    class Account(django.db.models.Model):
        balance = django.db.models.IntegerField()

        class Meta:
            app_label, db_table = "bank", "account"

    Account.objects.count()

    def add(number, amount):
        Account.objects.filter(id=number).update(balance=django.db.models.F("balance") + amount)
"""
SQLALCHEMY = """
    import libqueue, os
    from sqlalchemy import Column, Integer, create_engine
    from sqlalchemy.orm import declarative_base, scoped_session, sessionmaker

    class Account(declarative_base()):
        __tablename__ = "account"
        id, balance = Column(Integer, primary_key=True), Column(Integer)

    engine = create_engine(os.environ["DSN"].replace("postgresql:", "postgresql+psycopg:"))
    session = scoped_session(sessionmaker(engine))
    engine.connect().close()

    def add(number, amount):
        session.get(Account, number).balance += amount
        session.flush()
"""
BARE = """
    import libqueue, os, psycopg, sqlite3

    dsn = os.environ["DSN"]
    bank = sqlite3.connect("bank.db") if dsn.startswith("sqlite") else psycopg.connect(dsn)

    def add(number, amount):
        bank.execute(f"UPDATE account SET balance = balance + {amount} WHERE id = {number}")
"""


@pytest.fixture(params=["sqlite", "postgres"])
def balances(request, monkeypatch):
    """Makes two accounts, and returns what reads their balances."""
    is_sqlite = request.param == "sqlite"
    dsn = "sqlite:///bank.db" if is_sqlite else request.getfixturevalue("new_database")()
    monkeypatch.setenv("DSN", dsn)
    with closing(sqlite3.connect("bank.db") if is_sqlite else psycopg.connect(dsn)) as bank:
        bank.execute("CREATE TABLE account (id integer PRIMARY KEY, balance integer)")
        bank.execute("INSERT INTO account VALUES (1, 100), (2, 0)")
        bank.commit()
        yield lambda: [it for (it,) in bank.execute("SELECT balance FROM account ORDER BY id")]


def work_on(store, set_up, flow):
    Path("flow.py").write_text(textwrap.dedent(set_up) + textwrap.dedent(flow))
    store.start("flow", id="x")
    cli("worker", "flow.py", "--until-idle")
    return store.run_info("x")


def test_a_function_under_atomic_is_one_step_even_if_it_sleeps(store, balances):
    flow = """
        import time

        @transaction.atomic
        def transfer():
            add(1, -30)
            time.sleep(0.06)
            add(2, 30)

        @libqueue.workflow
        def flow():
            transfer()
    """
    assert work_on(store, DJANGO, flow).state == "done"
    assert balances() == [70, 30] and len(store.steps("x")) == 1


def test_a_kill_under_atomic_leaves_neither_half(store, balances):
    flow = """
        @transaction.atomic
        def transfer():
            add(1, -30)
            if not os.path.exists("died"):
                open("died", "w").close()
                os.kill(os.getpid(), 9)
            add(2, 30)

        @libqueue.workflow
        def flow():
            transfer()
    """
    Path("flow.py").write_text(textwrap.dedent(DJANGO) + textwrap.dedent(flow))
    cli("run", "--id", "x", "flow.py:flow", status=-9)
    assert balances() == [100, 0]
    assert (
        "was cut short in flow.transfer() at flow.py"
        in cli("run", "--id", "x", "flow.py:flow").stderr
    )
    assert balances() == [70, 30]


@pytest.mark.parametrize(
    ("set_up", "begin"),
    [(DJANGO, "transaction.atomic()"), (SQLALCHEMY, "session.begin()")],
    ids=["django", "sqlalchemy"],
)
def test_a_wait_inside_a_transaction_blocks_the_run(store, balances, set_up, begin):
    flow = f"""
        @libqueue.workflow
        def flow():
            with {begin}:
                add(1, -30)
                libqueue.sleep(1)
                add(2, 30)
    """
    info = work_on(store, set_up, flow)
    assert info.state == "blocked" and "waits, or starts a run, inside the `with`" in info.outcome
    assert balances() == [100, 0]


@pytest.mark.parametrize(
    ("set_up", "begin", "commit"),
    [
        (DJANGO, "transaction.set_autocommit(False)", "transaction.commit()"),
        (SQLALCHEMY, "pass", "session.commit()"),
        (BARE, "pass", "bank.commit()"),
    ],
    ids=["django", "sqlalchemy", "bare"],
)
def test_a_step_that_leaves_a_transaction_open_is_rolled_back(
    store, balances, set_up, begin, commit
):
    flow = f"""
        @libqueue.activity
        def debit():
            {begin}
            add(1, -30)

        @libqueue.workflow
        def flow():
            debit()

        @libqueue.task
        def later():
            {commit}
    """
    after = store.start(libqueue.options("later", priority=-1))
    info = work_on(store, set_up, flow)
    assert info.state == "blocked" and "called debit(), which left changes" in info.outcome
    assert after.result(0) is None and balances() == [100, 0]


def test_a_row_that_is_bound_to_a_session_cannot_leave_its_step(store, balances):
    flow = """
        @libqueue.workflow
        def flow():
            account = session.get(Account, 1)
            account.balance = 5
            session.commit()
    """
    assert "Account is bound to a session" in work_on(store, SQLALCHEMY, flow).outcome


def test_a_row_that_a_block_has_added_is_refused_after_it(store, balances):
    flow = """
        @libqueue.workflow
        def flow():
            account = Account(id=3, balance=1)
            with session.begin():
                session.add(account)
            account.balance = 5
            session.commit()
    """
    assert "inside `with session.begin():`" in work_on(store, SQLALCHEMY, flow).outcome
    assert balances() == [100, 0, 1]


def test_a_queryset_is_evaluated_when_it_is_asked_and_only_as_far(store, balances):
    flow = """
        @libqueue.workflow
        def flow():
            empty = Account.objects.filter(balance=0)
            empty.update(balance=1)
            libqueue.receive("go")
            return empty.exists(), Account.objects.order_by("-id").first().id
    """
    work_on(store, DJANGO, flow)
    store.signal("x", "go")
    cli("worker", "flow.py", "--until-idle")
    assert store.result("x") == (False, 2)
    assert [step.name.rpartition(".")[2] for step in store.steps("x")] == [
        "update()",
        "receive go",
        "exists()",
        "first()",
    ]


def test_an_uncommitted_tail_that_now_has_other_answers_is_refused(store, balances):
    source = """
        import os, psycopg, sqlite3

        dsn = os.environ["DSN"]
        bank = sqlite3.connect("bank.db") if dsn.startswith("sqlite") else psycopg.connect(dsn)
        bank.execute("UPDATE account SET balance = 0 WHERE id = 2")
        [balance] = bank.execute("SELECT balance FROM account WHERE id = 1").fetchone()
        os.system("test -e died || { touch died; kill -9 $PPID; }")
        bank.execute(f"UPDATE account SET balance = {balance} WHERE id = 2")
        bank.commit()
    """
    Path("s.py").write_text(textwrap.dedent(source))
    Path("change.py").write_text(textwrap.dedent(BARE) + "add(1, int(input()))\nbank.commit()")
    cli("run", "--id", "x", "s.py", status=-9)
    cli("run", "change.py", input="5")
    refused = cli("run", "--id", "x", "s.py", status=70).stderr
    assert "s.py:9 cannot open" in refused and "SELECT now has another answer" in refused
    assert balances() == [105, 0]
    cli("run", "change.py", input="-5")
    cli("run", "--id", "x", "s.py")
    assert balances() == [100, 100]


def test_a_connection_from_before_the_run_cannot_be_used_outside_a_step(store, balances):
    flow = """
        bank.isolation_level = None if dsn.startswith("sqlite") else bank.isolation_level
        add(1, 5)
        bank.commit()

        @libqueue.workflow(explicit=True)
        def flow():
            add(1, 5)
    """
    assert "would use a database" in work_on(store, BARE, flow).outcome
    assert balances() == [105, 0]
