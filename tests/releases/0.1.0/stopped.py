"""`stopped.py fill` wrote the store in stopped.tar.xz, with the records that trouble leaves behind.

`finish` uses it up. The archive also has `lq export` of the store.
"""

import subprocess
import sys
import threading

import libqueue

INPUT = {"z": [1e30, 0.1, -7], "a": {"é": None, "\n": True}}
SETTINGS = {"backoff": 1, "max_backoff": 2, "lease": 3, "dedup_window": 4}
STATES = {"diverged": "blocked", "blocked": "blocked", "unwound": "cancelled", "parent": "waiting"}
is_faulty = False


@libqueue.activity
def echo(value):
    return value


@libqueue.activity
def make():
    return threading.Lock() if is_faulty else "made"


@libqueue.workflow
def diverged():
    return echo(is_faulty), libqueue.receive("go")


@libqueue.workflow
def blocked():
    return make()


@libqueue.workflow
def unwound():
    try:
        libqueue.receive("go")
    finally:
        echo("cleaned")


@libqueue.workflow
def child(value):
    libqueue.receive("go")
    return value


@libqueue.workflow
def parent():
    return libqueue.start(child, INPUT, id="child").result()


def fill():
    global is_faulty
    store.run(blocked, id="pruned")
    killed = ["strace", "-o/dev/null", "-einject=fdatasync:signal=KILL"]
    subprocess.run([*killed, "lq", "--store", "store", "runs", "prune"], check=False)
    store.configure("jobs", **SETTINGS)
    for workflow in (diverged, unwound, parent):
        store.start(workflow, id=workflow.__name__)
    store.run_worker(until_idle=True)
    is_faulty = True
    store.signal("diverged", "go", 1)
    store.start(blocked, id="blocked")
    store.cancel("unwound")
    store.run_worker(until_idle=True)


def finish():
    settings = store.settings("jobs")
    assert {name: getattr(settings, name) for name in SETTINGS} == SETTINGS
    assert {id: store.run_info(id).state for id in STATES} == STATES
    assert [step.name for step in store.steps("unwound")] == ["cancelled", "echo()"]
    store.start(child, INPUT, id="child")
    store.signal("child", "go")
    store.retry("diverged")
    store.retry("blocked")
    store.run_worker(until_idle=True)
    results = [store.result(id, 0) for id in ("diverged", "blocked", "parent")]
    assert results == [(False, 1), "made", INPUT]
    assert store.prune() == 5


store = libqueue.open("store")
{"fill": fill, "finish": finish}[sys.argv[1]]()
