"""Handles that end, are collected, or cross a fork."""

import ctypes
import gc
import itertools
import multiprocessing
import os

import libqueue
import pytest
from conftest import bodies
from servers import ROOT, eventually


def test_a_block_commits_and_an_exception_rolls_back(store):
    store.enqueue("jobs", b"x")
    with pytest.raises(ZeroDivisionError), store.transaction() as txn:
        txn.enqueue("results", txn.dequeue("jobs").body)
        raise ZeroDivisionError
    with store.transaction() as txn:
        txn.enqueue("results", str(txn.dequeue("jobs").attempt))
    assert bodies(store, "results") == [b"2"]


@pytest.mark.parametrize("end", ["commit", "rollback", "detach"])
def test_a_transaction_that_has_ended_refuses_everything(store, end):
    store.enqueue("q", b"x")
    with store.transaction() as txn:
        message, table = txn.dequeue("q"), txn.table("t")
        getattr(txn, end)()
    for call in [txn.commit, txn.__enter__, lambda: txn.release(message), lambda: table["k"]]:
        with pytest.raises(libqueue.InvalidError, match="has ended"):
            call()
    assert message.body == b"x"


def test_a_closed_store_refuses_calls_and_lets_open_transactions_finish(store):
    other = libqueue.open()
    txn = other.transaction()
    other.close()
    other.close()
    with pytest.raises(libqueue.InvalidError, match="closed"):
        other.stats("q")
    txn.enqueue("q", b"x")
    txn.commit()
    assert bodies(store, "q") == [b"x"]


def test_handles_collected_in_any_order_leak_no_claim_or_descriptor(store):
    store.configure("q", max_attempts=0)
    store.enqueue("q", b"x")
    gc.collect()
    descriptors = len(os.listdir("/proc/self/fd"))
    for order in itertools.permutations(range(5)):
        other = libqueue.open(sync=False)
        txn = other.transaction()
        handles = [other, txn, txn.dequeue("q"), txn.table("t"), other.watch(["q"])]
        del other, txn
        for at in order:
            handles[at] = None
        assert store.stats("q").ready == 1
    assert len(os.listdir("/proc/self/fd")) == descriptors


def enqueue_number(store, number):
    store.enqueue("q", str(number))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_store_can_be_handed_to_a_pool(store, method):
    with multiprocessing.get_context(method).Pool(3) as pool:
        pool.starmap(enqueue_number, [(store, number) for number in range(30)])
    assert sorted(map(int, bodies(store, "q"))) == list(range(30))


def test_children_forked_amid_busy_threads_use_the_store_and_leave_its_claims(store, start):
    store.enqueue("held", b"x")
    parent = start("""
        import libqueue, os, sys, threading, warnings
        warnings.simplefilter("ignore")
        store = libqueue.open(sync=False)
        def churn():
            while True:
                store.stats("held")
        threading.Thread(target=churn, daemon=True).start()
        with store.transaction() as txn:
            txn.dequeue("held")
            for number in range(20):
                if os.fork() == 0:
                    store.enqueue("q", str(number))
                    sys.exit(0)
                assert os.wait()[1] == 0
            print("forked")
            sys.stdin.read()
    """)
    assert parent.stdout.readline() == "forked\n"
    assert (store.stats("q").ready, store.stats("held").claimed) == (20, 1)
    parent.kill()
    eventually(lambda: store.stats("held").ready == 1)


def test_the_module_and_the_c_library_share_a_store_in_one_process(store):
    stage = os.environ.get("LQ_STAGE", ROOT / "target/stage-debug")
    library = ctypes.CDLL(f"{stage}/lib/libqueue.so.0", ctypes.RTLD_GLOBAL)
    handle, txn, message = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    store.enqueue("q", b"for C")
    store.enqueue("q", b"for Python")
    assert library.lq_open(None, None, ctypes.byref(handle), None) == 0
    assert library.lq_begin(handle, ctypes.byref(txn), None) == 0
    assert library.lq_dequeue(txn, b"q", None, ctypes.byref(message), None) == 0
    with libqueue.open() as fresh, fresh.transaction() as ours:
        assert ours.dequeue("q").body == b"for Python"
        assert library.lq_commit(txn, None) == 0
        library.lq_message_free(message)
        library.lq_close(handle)
    assert store.stats("q") == libqueue.Stats(0, 0, 0, 0)
    assert not hasattr(ctypes.CDLL(libqueue._native.__file__), "lq_open")


def test_the_collector_may_run_while_a_hook_is_being_made(start):
    program = start("""
        import gc, libqueue._native
        gc.set_threshold(1)
        kept = [libqueue._native.Frameless(print) for _ in range(1000)]
    """)
    assert program.wait() == 0
