"""A store in which every field that can be absent is present in one record, and absent in another.

Each name that a user would choose starts with `my-`, which tells it from libqueue's own names.
"""

import contextlib
import itertools
import tempfile
from pathlib import Path

import libqueue
from commands import output
from libqueue._durable.worker import Worker
from servers import LQ

HOUR = 3600
TEXT, BINARY = b"my-text", b"my-\xff"
attempts = itertools.count()


def generalised(name):
    return "*" if "my-" in name else name


@libqueue.task(retries=1, backoff=0)
def child():
    libqueue.emit("my-event", {"my-key": 1})
    libqueue.emit("my-event", {1})
    libqueue.emit("my-event", BINARY)
    if next(attempts) % 2 == 0:
        raise OSError
    return "result"


@libqueue.task(cron="@yearly")
def yearly():
    pass


@libqueue.workflow
def parent():
    libqueue.emit("my-event")
    child.options(
        id="my-child", group="my-group", tags={"my-tag": ""}, deadline=HOUR
    ).start().result()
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
        store.enqueue(queue, TEXT, group="my-group", priority=1, tags={"my-tag": "value"})
        failed = store.transaction()
        failed.dequeue(queue)
        failed.rollback(delay=0)
    txn = store.transaction()
    txn.dequeue_many("my-held", limit=3)
    txn.detach()


def run_commands(path):
    lq = [LQ, "--store", path]
    commands = [["true"], ["true", BINARY], ["my-missing"], ["sh", "-c", "kill -9 $$"]]
    for number, words in enumerate(commands):
        output(*lq, "submit", "--id", f"my-command-{number}", "--", *words)
    output(*lq, "runs", "work", "--until-idle")


@contextlib.contextmanager
def sample_store():
    """Yields the store's path, while a transaction in this process holds a claim on it, and
    an idle worker is listed."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "store")
        with libqueue.open(path, sync=False) as store:
            fill_queues(store)
            run_commands(path)
            store.start(parent, id="my-parent")
            store.run_worker([parent, child, yearly], until_idle=True)
            store.signal("my-parent", "my-other-signal")
            store.add_schedule("my-schedule", every=HOUR, enqueue="my-ticks")
            store.trigger_schedule("my-schedule")
            store.pause_schedule("my-schedule")
            worker = Worker(store, [yearly], ["default"], can_pickle=True, until_idle=True)
            with store.transaction() as txn, contextlib.closing(worker):
                txn.dequeue("my-claimed")
                yield path
