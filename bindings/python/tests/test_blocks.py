"""A `with` block over a live handle or a transaction is one step."""

import logging
import sqlite3
import zipfile

import libqueue
import pytest
from flows import effect, interrupt_once, resumed

pytestmark = pytest.mark.usefixtures("fresh_start")


def test_a_transaction_commits_together_with_its_step(store):
    def flow():
        store.enqueue("jobs", "one")
        with store.transaction() as txn:
            job = txn.dequeue("jobs")
            txn.enqueue("done", job.body)
        interrupt_once()
        return job.body

    assert resumed(store, flow) == b"one"
    assert (store.stats("jobs").ready, store.stats("done").ready) == (0, 1)


def test_a_refused_commit_is_the_failure_of_its_step(store):
    def flow():
        refusals = 0
        for _ in range(2):
            try:
                with store.transaction() as txn:
                    txn.enqueue("jobs", "job")
                store.enqueue("jobs", "job")
            except libqueue.FullError:
                refusals += 1
        interrupt_once()
        return refusals

    store.configure("jobs", max_length=1)
    assert resumed(store, flow) == 2
    assert store.stats("jobs").ready == 1


def test_a_block_that_makes_other_calls_warns_that_a_crash_repeats_them(store):
    def flow():
        with zipfile.ZipFile("a.zip", "w") as archive:
            archive.writestr("a", effect("a"))
        archive.namelist()

    with (
        pytest.warns(
            RuntimeWarning, match=r"one activity, so a crash inside it repeats effect\(\)"
        ),
        pytest.raises(libqueue.BlockedError, match="uses the ZipFile from test_blocks"),
    ):
        store.run(flow)


@pytest.mark.filterwarnings("error")
def test_a_block_does_not_warn_of_a_call_that_needs_its_handle(store):
    def flow():
        with sqlite3.connect(":memory:") as database:
            return sqlite3.Cursor(database).execute("SELECT 7").fetchone()

    assert store.run(flow) == (7,)


def test_a_block_cannot_set_the_process_up(store):
    def flow():
        with zipfile.ZipFile("a.zip", "w"):
            logging.basicConfig(filename="a.log")

    with pytest.raises(libqueue.BlockedError, match=r"basicConfig.*call it before the block"):
        store.run(flow)
