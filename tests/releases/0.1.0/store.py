"""`store.py fill` wrote the store in store.tar.xz, with every kind of record. `finish` uses it up.

The archive also has `lq export` of the store, and the file of effects that its runs had by then.
"""

import datetime
import decimal
import os
import random
import subprocess
import sys
import time
import uuid
from pathlib import Path

import libqueue

CENTURY = datetime.timedelta(days=36500)
LARGE = bytes(range(256)) * 600


def effect(what):
    with open("effects", "a") as file:
        print(what, file=file)


@libqueue.activity(retries=1, backoff=0.001)
def flaky():
    effect("flaky")
    raise KeyError("missing", 7)


@libqueue.activity
def price(items):
    effect("price")
    return {"total": decimal.Decimal("1.10") * len(items), "blob": LARGE}


@libqueue.workflow
def double(number):
    return 2 * number


@libqueue.workflow
def order(items):
    seen = [time.time(), random.random(), uuid.uuid4(), os.getpid(), datetime.datetime.now()]
    seen.append(subprocess.check_output(["sh", "-c", "echo shell >>effects; echo $$"]))
    seen += [Path("effects").read_text(), sorted(os.listdir("store")), price(items)["total"]]
    try:
        flaky()
    except KeyError as error:
        seen.append(error.args)
    seen += [libqueue.patched("new"), libqueue.start(double, 21).result()]
    time.sleep(0.001)
    with store.transaction() as txn:
        txn.enqueue("seen", repr(seen))
    effect("parking")
    approval = libqueue.receive("approved")
    effect("resumed")
    return repr(seen), approval, libqueue.receive("early")


@libqueue.workflow
def broken():
    raise ValueError("broken")


@libqueue.workflow
def sleeper():
    libqueue.sleep(CENTURY)


def fill_queues(place):
    store.configure(place, max_attempts=3, backoff=0.001, max_length=100, dedup_window=CENTURY)
    store.enqueue(place, "held", priority=9)
    txn = store.transaction()
    txn.dequeue(place, lease=0.1)
    store.enqueue(place, "rejected", priority=8)
    with store.transaction() as other:
        other.reject(other.dequeue(place), "on purpose")
        other.table(place)["small"], other.table(place)[b"\0\xff"] = b"1", LARGE
    store.enqueue(place, "low", priority=-1, ttl=CENTURY)
    store.enqueue(place, LARGE, tags={"kind": "café"}, key="once")
    store.enqueue(place, "later", delay=CENTURY)
    pair = [f"{place} left", f"{place} right"]
    for value in "12":
        for queue in pair:
            store.enqueue(queue, value, tags={"order": value})
    with store.transaction() as other:
        other.join(pair, on="order")
    store.configure(f"{place} paused", paused=True)
    txn.detach()


def finish_queues(place):
    settings = store.settings(place)
    assert (settings.max_attempts, settings.max_length) == (3, 100)
    assert store.settings(f"{place} paused").paused
    store.enqueue(place, "twin", key="once")
    with store.transaction() as txn:
        assert txn.dequeue(place, match={"kind": "café"}).body == LARGE
        rest = txn.dequeue_many(place, at_least=2, limit=9, wait=30)
        assert [(it.body, it.attempt) for it in rest] == [(b"held", 2), (b"low", 1)]
        assert txn.dequeue(f"{place}.dead").tags["lq.reason"] == "on purpose"
        assert dict(txn.table(place)) == {b"small": b"1", b"\0\xff": LARGE}
        pair = txn.join([f"{place} left", f"{place} right"], on="order")
        assert [it.body for it in pair] == [b"2", b"2"]
    assert (store.stats(place).ready, store.stats(place).delayed) == (0, 1)


def fill():
    fill_queues("in lmdb")
    store.enqueue("checkpoint", bytes(3 << 20))
    store.remove("checkpoint")
    store.start(order, ("tea", "cake"), id="parked")
    store.signal("parked", "early", {1, 2}, key="first")
    for workflow, id in [(broken, "failed"), (sleeper, "asleep"), (sleeper, "cancelled")]:
        store.start(workflow, id=id)
    while store.run_info("parked").signal != "approved":
        store.run_worker(until_idle=True)
    store.cancel("cancelled")
    store.start(double, 4, id="ready")
    fill_queues("in the log")


def finish():
    finish_queues("in lmdb")
    finish_queues("in the log")
    before = Path("effects").read_text()
    store.signal("parked", "early", "twin", key="first")
    store.signal("parked", "approved", "yes")
    store.run_worker(until_idle=True)
    [seen] = store.peek("seen").messages
    assert store.result("parked", 0) == (seen.body.decode(), "yes", {1, 2})
    assert Path("effects").read_text() == before + "resumed\n"
    assert store.result("ready", 0) == 8
    states = [store.run_info(id).state for id in ("failed", "asleep", "cancelled")]
    assert states == ["failed", "waiting", "cancelled"]


store = libqueue.open("store")
{"fill": fill, "finish": finish}[sys.argv[1]]()
