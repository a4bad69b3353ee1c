import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import flows
import libqueue
import pytest
import website
from postgres import postgres
from programs import LIBRARY

# A shell's background job ignores Ctrl-C, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def store(tmp_path, monkeypatch):
    """A new store, which is also the default one of child processes."""
    monkeypatch.setenv("LQ_STORE", str(tmp_path / "store"))
    with libqueue.open(sync=False) as opened:
        yield opened


@pytest.fixture
def fresh_start(tmp_path, monkeypatch):
    """An empty folder to work in, and no calls counted yet."""
    flows.calls.clear()
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def start():
    """Starts a Python program, which cannot outlive the test."""
    started = []

    def start(source):
        command = [sys.executable, "-u", "-c", textwrap.dedent(source)]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        started.append(subprocess.Popen(command, text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.stdin.close()
        process.wait()


@pytest.fixture
def with_a_library(store, tmp_path, monkeypatch):
    """A folder to work in, and an installed package `ml`."""
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/ml.py").write_text(LIBRARY)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def site(tmp_path):
    server, address = website.start(tmp_path / "requests")
    yield address
    os.kill(server, signal.SIGKILL)
    os.waitpid(server, 0)


@pytest.fixture(scope="session")
def new_database():
    with postgres() as new_database:
        yield new_database


def is_asleep(task_id):
    return "futex" in Path(f"/proc/{task_id}/wchan").read_text()


def bodies(store, queue):
    return [message.body for message in store.peek(queue, 100_000).messages]
