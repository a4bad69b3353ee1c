"""Whatever becomes of an open store's files, no confirmed commit is lost, and users are told."""

import itertools
import os
from concurrent.futures import ThreadPoolExecutor

import libqueue
import pytest
from servers import PATIENCE, eventually

FILES = ["libqueue.lock", "index", "log", "data.mdb", "libqueue.format"]
REMOVALS = [f"rm store/{name}" for name in FILES]
REPLACEMENTS = [f"cp store/{name} copy && mv copy store/{name}" for name in FILES[:4]]
WHOLE_STORE = [
    "rm -r store",
    "mv store elsewhere",
    "mv store elsewhere && cp -r elsewhere store",
    "rm -r store && lq enqueue jobs </dev/null",
]


def failure_of(call):
    try:
        call()
    except libqueue.Error as error:
        return error


@pytest.mark.parametrize("harm", REMOVALS + REPLACEMENTS + WHOLE_STORE)
def test_a_handle_whose_files_have_gone_says_so(sh, harm):
    with libqueue.open(sh.folder / "store", sync=False) as store:
        store.enqueue("jobs", "before")
        sh(harm)
        error = eventually(lambda: failure_of(lambda: store.stats("jobs")))
        assert error.kind == "io" and "while it was open" in str(error)
        assert failure_of(lambda: store.enqueue("jobs", "after")).kind == "io"


@pytest.mark.parametrize("harm", REMOVALS[:2] + REPLACEMENTS[:2])
def test_two_groups_never_write_one_store(sh, harm):
    path, numbers, confirmed = sh.folder / "store", itertools.count(), []

    def produce(store):
        for number in itertools.islice(numbers, 3000):
            store.enqueue("jobs", f"{number:<900}")
            confirmed.append(number)

    with libqueue.open(path, sync=False) as first, ThreadPoolExecutor() as pool:
        produce(first)
        sh(harm)
        pool.submit(produce, first)
        refusal = failure_of(lambda: produce(libqueue.open(path, sync=False)))
    with libqueue.open(path) as store, store.transaction() as txn:
        assert sorted(int(it.body) for it in txn.dequeue_many("jobs", limit=10**5)) == confirmed
    assert refusal.kind == "conflict" and "stop every process" in str(refusal)
    assert sh("lq check").startswith("ok")


def test_a_waiter_and_a_worker_end_when_the_store_is_removed(sh):
    sh("echo first | lq enqueue jobs")
    worker = sh.start("lq work jobs -- touch started")
    eventually((sh.folder / "started").exists)
    with libqueue.open(sh.folder / "store") as store, ThreadPoolExecutor() as pool:
        txn = store.transaction()
        waiter = pool.submit(failure_of, lambda: txn.dequeue("idle", wait=PATIENCE))
        sh("rm -r store")
        assert "moved or removed" in str(waiter.result())
    assert worker.wait(PATIENCE) == 1
    assert "moved or removed" in sh.read("log")


def test_a_forked_child_does_not_go_on_in_another_store(sh):
    with libqueue.open(sh.folder / "store") as store:
        sh("rm -r store; lq enqueue others </dev/null")
        if (child := os.fork()) == 0:
            os._exit(0 if failure_of(lambda: store.enqueue("jobs", "x")) else 1)
        assert os.waitpid(child, 0)[1] == 0
    assert "jobs" not in sh("lq ls")
