"""What tests of workflows share. Ctrl-C stands for a crash; `test_runner.py` kills for real."""

import threading
from collections import Counter

import libqueue
import pytest

calls = Counter()


@libqueue.activity
def effect(name, *_):
    calls[name] += 1
    return name.upper()


@libqueue.activity
def interrupt_once(name="interrupt"):
    calls[name] += 1
    if calls[name] == 1:
        raise KeyboardInterrupt


def resumed(store, workflow, *args):
    with pytest.raises(KeyboardInterrupt):
        store.run(workflow, *args, id="x")
    assert store.run_info("x").state == "ready"
    return store.run(workflow, *args, id="x")


def step_names(store, id="x"):
    return [step.name for step in store.steps(id)]


def work(store, *workflows, **options):
    store.run_worker(workflows, until_idle=True, **options)


class Odd(Exception):
    def __init__(self, a, b):
        super().__init__(f"{a} and {b}")
        self.a, self.lock = a, threading.Lock()


def inner():
    try:
        {}["key"]
    except KeyError as cause:
        raise Odd(1, 2) from cause


@libqueue.activity
def raises_odd():
    calls["odd"] += 1
    inner()
