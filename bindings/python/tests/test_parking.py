"""Runs that wait for a signal, a time or a child, and the worker that they leave meanwhile."""

import gc
import os
import time
from pathlib import Path

import libqueue
import pytest
from flows import Odd, calls, effect, step_names, work

pytestmark = pytest.mark.usefixtures("fresh_start")


def test_a_timeout_is_recorded_and_differs_from_a_signal_of_none(store):
    def flow():
        try:
            first = libqueue.receive("go", timeout=0)
        except TimeoutError:
            first = "timed out"
        return first, libqueue.receive("go")

    run = store.start(flow, id="x")
    work(store, flow)
    assert [it.id for it in store.runs(state="waiting", signal="go")] == ["x"]
    store.signal("x", "go")
    work(store, flow)
    assert run.result() == ("timed out", None)


def test_parking_runs_no_cleanup_and_prints_nothing_twice(store, capsys):
    def flow():
        print("before")
        try:
            libqueue.receive("go")
        finally:
            print("cleaning")
            effect("cleanup")

    run = store.start(flow, id="x")
    work(store, flow)
    assert not calls
    with store.transaction() as txn:
        txn.signal("x", "go")
    work(store, flow)
    run.result()
    assert calls == {"cleanup": 1}
    assert capsys.readouterr().out == "before\ncleaning\n"


def test_time_sleep_parks_a_run_and_is_a_plain_sleep_in_an_activity(store):
    @libqueue.activity
    def naps():
        time.sleep(0.001)
        effect("inside")
        with pytest.raises(libqueue.InvalidError, match="inside an activity"):
            libqueue.receive("go")

    def flow():
        naps()
        time.sleep(3600)

    store.start(flow, id="x")
    work(store, flow)
    assert step_names(store) == ["naps()", "sleep"]
    assert store.run_info("x").state == "waiting"


def test_a_cancelled_run_can_clean_up(store):
    def flow():
        try:
            libqueue.sleep(3600)
        except Exception:
            effect("swallowed")
        finally:
            effect("cleanup")

    run = store.start(flow, id="x")
    work(store, flow)
    store.cancel("x")
    work(store, flow)
    with pytest.raises(libqueue.CancelledError):
        run.result()
    assert calls == {"cleanup": 1}


def test_children_run_on_workers_or_in_a_parent_that_waits_in_place(store):
    def child(name):
        if name == "bad":
            raise Odd(1, 2)
        return effect(name)

    def parent():
        runs = [libqueue.start(child, name) for name in ("a", "bad")]
        try:
            runs[1].result()
        except Odd:
            return runs[0].result()

    assert store.run(parent) == "A"
    run = store.start(parent)
    work(store, parent, child)
    assert run.result(timeout=0) == "A" and calls["a"] == 2


def test_a_worker_is_left_as_each_run_found_it(store):
    def flow():
        os.mkdir("inner")
        os.chdir("inner")
        os.environ["LEFT_BEHIND"] = "1"
        libqueue.receive("go")
        return Path.cwd().name, os.environ["LEFT_BEHIND"]

    here, run = os.getcwd(), store.start(flow, id="x")
    work(store, flow)
    assert os.getcwd() == here and "LEFT_BEHIND" not in os.environ
    store.signal("x", "go")
    work(store, flow)
    assert run.result() == ("inner", "1")


class Workspace:
    def __del__(self):
        effect("removed")


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("is_in_a_cycle", [False, True])
def test_parking_runs_no_finalizer(store, is_in_a_cycle):
    def pages():
        try:
            yield
        finally:
            effect("closed")

    def flow():
        workspace, reader = Workspace(), pages()
        workspace.owner = is_in_a_cycle and workspace
        next(reader)
        libqueue.receive("go")

    store.start(flow, id="x")
    work(store, flow)
    gc.collect()
    assert store.run_info("x").state == "waiting" and not calls
    store.signal("x", "go")
    work(store, flow)
    gc.collect()
    assert calls == {"removed": 1, "closed": 1}
