"""Runs that wait for one of several things, wake often, or begin again."""

import asyncio
import os
import sqlite3
import threading
import time

import libqueue
import pytest
from libqueue._durable import crew
from servers import eventually

pytestmark = pytest.mark.usefixtures("fresh_start")

seen = []
MANY = 3 * crew.WORTH_WARMING


@pytest.fixture(autouse=True)
def nothing_seen():
    seen.clear()


@libqueue.pure
def see(what):
    seen.append(what)


@pytest.fixture
def work(store):
    """Starts a worker on a thread."""
    threads, handles = [], []

    def work(*functions, **options):
        handles.append(libqueue.open(sync=False))
        threads.append(
            threading.Thread(target=handles[-1].run_worker, args=[functions], kwargs=options)
        )
        threads[-1].start()
        eventually(lambda: len(store.workers()) == len(threads))

    yield work
    for handle, thread in zip(handles, threads, strict=True):
        handle.interrupt()
        thread.join()


def send_one_at_a_time(store, id, count):
    for number in range(count):
        eventually(lambda: store.run_info(id).state == "waiting")
        store.signal(id, "number", number)


@libqueue.activity
def thread_of_activities():
    return threading.get_ident()


def adding(count):
    see("top")
    return sum(libqueue.receive("number") for _ in range(count))


async def adding_in_a_branch(count):
    async def add():
        return adding(count)

    return await asyncio.wait_for(add(), 3600)


@pytest.mark.parametrize("workflow", [adding, adding_in_a_branch])
@pytest.mark.parametrize(("workers", "concurrency"), [(1, 1), (1, 4), (2, 1)])
def test_a_run_that_wakes_often_is_no_longer_replayed(store, work, workflow, workers, concurrency):
    for _ in range(workers):
        work(workflow, concurrency=concurrency)
    run = store.start(workflow, MANY)
    send_one_at_a_time(store, run.id, MANY)
    assert run.result() == sum(range(MANY))
    # A waking can come before the run's thread has said that it is warm.
    assert len(seen) < crew.WORTH_WARMING + MANY / 5


@libqueue.task
def double(number):
    return number * 2


def test_so_is_one_that_takes_its_children_one_at_a_time(store):
    def flow():
        see("top")
        total = sum(double.start(it).result() for it in range(MANY))
        return total, thread_of_activities()

    run = store.start(flow)
    store.run_worker([flow, double], until_idle=True)
    assert run.result(0) == (MANY * (MANY - 1), threading.get_ident())
    assert len(seen) <= crew.WORTH_WARMING / 2 + 2


LOCK = threading.Lock()


def holding_a_lock():
    with LOCK:
        double.start(0).result()


def in_another_folder():
    os.chdir("..")
    double.start(0).result()


def with_an_open_file():
    with open("file", "w"):
        double.start(0).result()


def with_a_connection():
    database = sqlite3.connect("db")
    double.start(0).result()
    database.close()


@pytest.mark.parametrize(
    "wait", [holding_a_lock, in_another_folder, with_an_open_file, with_a_connection]
)
def test_a_run_that_holds_something_unwinds_however_long_it_is(store, wait):
    def flow():
        see("top")
        for _ in range(crew.WORTH_WARMING):
            time.time()
        double.start(0).result()
        wait()

    run, folder = store.start(flow), os.getcwd()
    store.run_worker([flow, double], until_idle=True)
    run.result(0)
    assert (seen, os.getcwd(), LOCK.locked()) == (["top"] * 3, folder, False)


@pytest.mark.parametrize("limit", ["count", "memory"])
def test_only_so_many_runs_are_kept_warm(store, work, monkeypatch, limit):
    def flow():
        for _ in range(crew.WORTH_WARMING):
            time.time()
        ballast = b"x" * (40 << 20) if limit == "memory" else None
        return libqueue.receive("number") and ballast

    monkeypatch.setattr(
        crew, *{"count": ("_MAX_WARM", 2), "memory": ("_MAX_WARM_BYTES", 60 << 20)}[limit]
    )
    work(flow, concurrency=2)
    runs = [store.start(flow) for _ in range(12)]
    eventually(lambda: len(store.runs(state="waiting")) == len(runs))
    assert sum(it.name == "libqueue run" for it in threading.enumerate()) <= 8
    for run in runs:
        store.signal(run.id, "number", 0)
    assert [run.result() for run in runs] == [0] * len(runs)


def test_a_warm_run_can_be_cancelled_and_retried_from_an_earlier_step(store, work):
    work(adding)
    run = store.start(adding, crew.WORTH_WARMING + 10)
    send_one_at_a_time(store, run.id, crew.WORTH_WARMING + 5)
    eventually(lambda: run.info().state == "waiting")
    run.cancel()
    eventually(lambda: store.steps(run.id)[-1].name == "cancelled")
    # It has unwound once its message is gone.
    eventually(lambda: store.stats("lq.runs").claimed == 0)
    store.retry(run.id, step=crew.WORTH_WARMING + 1)
    send_one_at_a_time(store, run.id, 10)
    assert run.result() == sum(range(crew.WORTH_WARMING)) + sum(range(10))


@libqueue.workflow
def tally(total=0, *, lives=1):
    name, value = libqueue.receive_any(["add", "stop"])
    if name == "stop":
        return total, lives
    try:
        libqueue.continue_as_new(total + value, lives=lives + 1)
    finally:
        thread_of_activities()


@pytest.mark.parametrize("has_worker", [True, False])
def test_a_run_continues_as_new_with_the_signals_that_it_has_not_read(store, has_worker):
    store.start(tally, id="x")
    for name, value in [("add", 1), ("add", 2), ("stop", None), ("add", 4)]:
        store.signal("x", name, value)
    if has_worker:
        store.run_worker([tally], until_idle=True)
    assert store.run(tally, id="x") == (3, 3)
    assert [step.name for step in store.steps("x")] == ["receive add or stop"]


@libqueue.workflow
def reply(name):
    return name if name == "quick" else libqueue.receive("never")


@pytest.mark.parametrize("has_worker", [True, False])
def test_wait_gives_the_first_to_finish_or_fewer_after_its_timeout(store, has_worker):
    def flow():
        runs = [reply.start("slow"), reply.start("quick")]
        [first] = libqueue.wait(runs)
        in_time = libqueue.wait(runs, 2, timeout=0.01)
        runs[0].cancel()
        try:
            libqueue.receive_any(["a", "b"], 0)
        except TimeoutError:
            return first.result(), in_time == [first], len(libqueue.wait(runs, 2))

    if has_worker:
        run = store.start(flow, id="x")
        eventually(
            lambda: store.run_worker([flow, reply], until_idle=True) or run.info().finished_at
        )
    assert store.run(flow, id="x") == ("quick", True, 2)
