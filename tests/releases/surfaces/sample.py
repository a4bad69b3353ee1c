"""A store in which every field that can be absent is present in one record, and absent in another.

Each name that a user would choose starts with `my-`, which tells it from libqueue's own names.
"""

import contextlib
import tempfile
from pathlib import Path

import libqueue

HOUR = 3600
TEXT, BINARY = b"my-text", b"my-\xff"


def generalised(name):
    return "*" if "my-" in name else name


@libqueue.workflow
def child():
    return "result"


@libqueue.workflow
def parent():
    libqueue.start(child, id="my-child").result()
    libqueue.receive("my-signal", timeout=HOUR)


def fill_queues(store):
    store.configure("my-set", max_attempts=3, backoff=1, max_backoff=2, lease=3, max_length=4)
    store.configure("my-set", dedup_window=5, paused=True, group_limit=2, max_claimed=3)
    store.configure("my-set", rate="5/s", overflow="drop_oldest", copy_to=["my-copies"])
    for body in [TEXT, BINARY]:
        for queue in ["my-queue", "my-held"]:
            store.enqueue(queue, body, tags={"my-tag": "value"}, key=body, ttl=HOUR)
        with store.transaction() as txn:
            txn.table("my-table")[body] = body
    store.enqueue("my-queue", TEXT, delay=HOUR)
    store.enqueue("my-claimed", TEXT)
    for queue in ["my-queue", "my-held"]:
        store.enqueue(queue, TEXT, group="my-group", priority=1)
        failed = store.transaction()
        failed.dequeue(queue)
        failed.rollback()
    txn = store.transaction()
    txn.dequeue_many("my-held", limit=3)
    txn.detach()


@contextlib.contextmanager
def sample_store():
    """Yields the store's path, while a transaction in this process holds a claim on it."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "store")
        with libqueue.open(path, sync=False) as store:
            fill_queues(store)
            store.start(parent, id="my-parent")
            store.run_worker([parent, child], until_idle=True)
            with store.transaction() as txn:
                txn.dequeue("my-claimed")
                yield path
