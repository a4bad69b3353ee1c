"""A run's id, attempts and result, and how it goes on after a failure or a change of code."""

import os
import random
import uuid
from datetime import datetime
from pathlib import Path

import libqueue
import pytest
from flows import Odd, calls, effect, interrupt_once, raises_odd, resumed, work

pytestmark = pytest.mark.usefixtures("fresh_start")


def test_a_finished_run_returns_its_result_and_runs_nothing(store):
    def flow(a, *, func):
        return effect(a), func

    assert store.run(flow, "a", func=1, id="x") == store.run(flow, "a", func=1, id="x") == ("A", 1)
    assert calls == {"a": 1}


def test_the_count_of_attempts_survives_a_stop(store):
    @libqueue.activity(retries=3, backoff=0)
    def fails():
        calls["tries"] += 1
        if calls["tries"] == 3:
            raise KeyboardInterrupt
        calls[libqueue.idempotency_key()] += 1
        raise OSError("down")

    def flow():
        fails()

    with pytest.raises(OSError, match="down"):
        resumed(store, flow)
    assert calls["x:1"] == store.steps("x")[0].attempts == 4


def test_an_id_belongs_to_one_workflow_and_input(store):
    def f(options):
        return "f"

    def g(options):
        return "g"

    run = store.start(f, {1: {"a", "b"}, 2: 0}, id="x")
    store.start(f, {2: 0, 1: {"b", "a"}}, id="x")
    for other, given in [(g, {1: {"a", "b"}, 2: 0}), (f, {1: 1})]:
        with pytest.raises(libqueue.ConflictError):
            store.start(other, given, id="x")
    work(store, f, g)
    assert run.result() == "f"


def test_a_changed_argument_blocks_the_run_even_inside_except(store):
    amount = 10

    def flow():
        try:
            effect("pay", amount)
        except BaseException:
            calls["swallowed"] += 1
        finally:
            effect("finally")
        interrupt_once()

    with pytest.raises(KeyboardInterrupt):
        store.run(flow, id="x")
    amount = 999
    with pytest.raises(
        libqueue.DivergedError, match=r"test_workflows.py:\d+ now calls it with other"
    ):
        store.run(flow, id="x")
    assert store.run_info("x").state == "blocked"
    amount = 10
    store.run(flow, id="x")
    assert calls == {"pay": 1, "finally": 1, "interrupt": 2}


def test_old_and_new_runs_share_patched_code(store):
    is_deployed = False

    def flow():
        chosen = effect("new" if is_deployed and libqueue.patched("v2") else "old")
        libqueue.receive("go")
        return chosen

    old = store.start(flow, id="old")
    work(store, flow)
    is_deployed, new = True, store.start(flow, id="new")
    for run in (old, new):
        store.signal(run.id, "go")
    work(store, flow)
    assert (old.result(), new.result()) == ("OLD", "NEW")


def test_retry_fork_and_prune(store):
    def flow():
        effect("first")
        return Path("input").read_text()

    with pytest.raises(FileNotFoundError):
        store.run(flow, id="x")
    Path("input").write_text("one")
    store.retry("x")
    assert store.run(flow, id="x") == "one"
    Path("input").write_text("two")
    fork = store.fork("x", 2)
    work(store, flow)
    assert fork.result() == "two" and calls == {"first": 1}
    assert store.prune(0) == 2
    with pytest.raises(libqueue.NotFoundError, match='"x"'):
        store.result("x")


class Bomb:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_a_json_worker_never_unpickles(store):
    def flow(given):
        try:
            raises_odd()
        except Odd as error:
            seen = [error.a, str(uuid.uuid4())]
        with open("out", "w") as out:
            print(random.random(), datetime.now(), file=out)
        return [given, seen[0], libqueue.receive("go")]

    good, bad = store.start(flow, {"a": 1}, id="good"), store.start(flow, Bomb(), id="bad")
    os.rmdir("unpickled")
    work(store, flow, codec="json")
    store.signal("good", "go", [1])
    work(store, flow, codec="json")
    assert good.result() == [{"a": 1}, 1, [1]]
    with pytest.raises(libqueue.BlockedError, match="never unpickles"):
        bad.result()
    assert not os.path.exists("unpickled")
