"""A store in a real PostgreSQL. src/tests and tests/languages check its queues and runs."""

import itertools
import sys
import textwrap
from pathlib import Path

import libqueue
import psycopg
import pytest
from postgres import Postgres, program
from shell import Shell

PRELUDE = """
import os, signal, sys, time
import libqueue, psycopg

store = libqueue.open()

def die_once(name):
    if not os.path.exists(name):
        open(name, "w").close()
        os.kill(os.getpid(), signal.SIGKILL)
"""


class App(Shell):
    """Its default store is at `address`."""

    def __init__(self, folder, address):
        super().__init__(folder)
        self.env["PATH"] = f"{Path(sys.executable).parent}:{program('')}:{self.env['PATH']}"
        self.env["LQ_STORE"] = address
        self._numbers = itertools.count()

    def script(self, source):
        """Gives the command that runs it."""
        name = f"app{next(self._numbers)}.py"
        (self.folder / name).write_text(PRELUDE + textwrap.dedent(source))
        return f"python {name}"


@pytest.fixture(scope="session")
def server():
    with Postgres("deadlock_timeout=50ms") as server:
        yield server


@pytest.fixture
def database(server):
    return server.new_database()


@pytest.fixture
def address(server, database):
    return server.address(database)


@pytest.fixture
def store(address):
    with libqueue.open(address) as store:
        yield store


@pytest.fixture
def sql(address):
    """Runs a statement as a transaction of its own, and gives its rows."""
    with psycopg.connect(address, autocommit=True) as connection:

        def sql(statement, *parameters):
            cursor = connection.execute(statement, parameters or None)
            return cursor.description and cursor.fetchall()

        yield sql


@pytest.fixture
def app(tmp_path, address):
    with App(tmp_path, address) as app:
        yield app
