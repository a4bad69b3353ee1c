"""An effect that no rule has made a step of is refused before it happens."""

import logging
import os
import socket
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jinja2
import libqueue
import pytest
from flows import calls, effect, interrupt_once, resumed, step_names, work
from servers import PATIENCE

pytestmark = pytest.mark.usefixtures("fresh_start")


@pytest.fixture
def connected():
    with socket.create_server(("127.0.0.1", 0)) as server:
        client = socket.create_connection(server.getsockname())
        with client, server.accept()[0] as peer:
            peer.setblocking(False)
            yield client, peer


@pytest.mark.parametrize(
    ("act", "what"),
    [
        (lambda: Path("made").write_text("x"), "write to a file"),
        (lambda: os.mkdir("made"), "change a file"),
        (lambda: subprocess.run(["touch", "made"]), "start a process"),
        (lambda: threading.Thread(target=os.mkdir, args=["made"]).start(), "start a thread"),
        (lambda: ProcessPoolExecutor().submit(os.mkdir, "made"), "hand work to a process"),
        (lambda: sqlite3.connect("made"), "open a database"),
        (lambda: socket.socket(socket.AF_UNIX).bind("made"), "use the network"),
    ],
)
def test_each_kind_of_effect_is_refused_before_it_happens(store, act, what):
    @libqueue.workflow(explicit=True, name=what)
    def flow():
        act()

    with pytest.raises(libqueue.BlockedError, match=rf"test_backstop.py:\d+ would {what}"):
        store.run(flow)
    assert not os.path.exists("made")


def test_a_send_on_a_connection_from_outside_the_run_is_refused(store, connected):
    client, peer = connected

    @libqueue.workflow(explicit=True)
    def sends():
        client.sendall(b"x")

    with pytest.raises(libqueue.BlockedError, match="would use the network"):
        store.run(sends)
    with pytest.raises(BlockingIOError):
        peer.recv(1)
    client.sendall(b"outside a run")


def test_imports_logging_finalizers_and_pure_functions_may_have_effects(store, monkeypatch):
    Path("site-packages").mkdir()
    Path("site-packages/noisy.py").write_text("open('imported', 'w').close()")
    monkeypatch.syspath_prepend("site-packages")
    monkeypatch.setattr(logging.root, "handlers", [logging.FileHandler("logged", delay=True)])

    class Tidy:
        def __del__(self):
            os.mkdir("finalized")

    @libqueue.workflow(explicit=True)
    def quiet():
        import noisy  # noqa: F401

        logging.warning("hello")
        Tidy()
        libqueue.pure(lambda: os.mkdir("pure"))()

    store.run(quiet)
    assert {"imported", "logged", "finalized", "pure"} < set(os.listdir())


def test_code_that_keeps_swallowing_a_refusal_has_no_effect_and_is_ended(store):
    program = """if 1:
        import libqueue, os

        @libqueue.workflow(explicit=True)
        def stubborn():
            while True:
                try:
                    os.mkdir("made")
                except BaseException:
                    pass

        libqueue.open().run(stubborn, id="x")
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=PATIENCE)
    assert done.returncode == 70 and b"keeps catching that" in done.stderr
    assert store.run_info("x").state == "blocked" and not os.path.exists("made")


@pytest.mark.parametrize("is_passed_on", [False, True])
def test_a_file_that_a_library_reads_inline_must_stay_the_same(store, is_passed_on):
    def flow():
        loader = jinja2.FileSystemLoader(".")
        text = jinja2.Environment(loader=loader).get_template("page.txt").render()
        effect("send", is_passed_on and text)
        interrupt_once()
        return text

    Path("page.txt").write_text("old")
    with pytest.warns(RuntimeWarning, match="page.txt is read outside a step"):
        with pytest.raises(KeyboardInterrupt):
            store.run(flow, id="x")
        Path("page.txt").write_text("new")
        with pytest.raises(libqueue.Error, match=r"page\.txt, which .*changed"):
            store.run(flow, id="x")
        Path("page.txt").write_text("old")
        assert store.run(flow, id="x") == "old" and calls["send"] == 1


def helper(name):
    """Other workflows have had this file rewritten."""
    return effect(os.path.basename(os.path.abspath(name)))


def test_an_explicit_workflow_has_only_marked_steps_and_libqueues_own(store):
    @libqueue.workflow(explicit=True)
    def plainly():
        first = helper("a")
        store.enqueue("q", first)
        libqueue.sleep(0)
        interrupt_once()
        return first

    store.run(lambda: helper("b"))
    assert resumed(store, plainly) == "A" and calls["a"] == store.stats("q").ready == 1
    assert step_names(store) == ["effect()", "store.enqueue()", "sleep", "interrupt_once()"]


def test_an_explicit_workflow_cannot_begin_a_transaction(store):
    @libqueue.workflow(explicit=True)
    def transacts():
        with store.transaction() as txn:
            txn.enqueue("q", "x")

    with pytest.raises(libqueue.BlockedError, match=r"begins a transaction.*@libqueue.activity"):
        store.run(transacts)


def test_a_run_keeps_the_way_that_it_began_with(store):
    def flow():
        return os.path.exists("absent"), libqueue.receive("go")

    run = store.start("flips", id="x")
    work(store, libqueue.workflow(flow, name="flips"))
    store.signal("x", "go", 1)
    work(store, libqueue.workflow(flow, name="flips", explicit=True))
    assert run.result(0) == (False, 1)
