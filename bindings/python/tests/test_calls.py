"""Which calls in a workflow are steps, and what they give after a stop."""

import asyncio
import dataclasses
import functools
import os
import random
import sys
import time
import uuid
import warnings
from datetime import datetime
from pathlib import Path

import libqueue
import pytest
from flows import calls, effect, interrupt_once, resumed, step_names

pytestmark = pytest.mark.usefixtures("fresh_start")


def test_outside_a_run_the_code_is_as_written(store):
    @libqueue.workflow
    def flow():
        Path("count").write_text(effect("a"))
        return libqueue.patched("new"), sorted(locals())

    assert store.run(flow) == flow() == (True, [])
    assert calls == {"a": 2}
    with pytest.raises(libqueue.InvalidError, match="needs a run"):
        libqueue.receive("approved")


def test_the_clock_chance_and_the_environment_are_the_same_after_a_stop(store, monkeypatch):
    seen = []

    def flow():
        seen.append(
            (uuid.uuid4(), time.time(), datetime.now(), random.random(), os.environ["MOOD"])
        )
        interrupt_once()

    monkeypatch.setenv("MOOD", "calm")
    with pytest.raises(KeyboardInterrupt):
        store.run(flow, id="x")
    monkeypatch.setenv("MOOD", "cross")
    store.run(flow, id="x")
    assert seen[0] == seen[1]


@dataclasses.dataclass
class Ticket:
    id: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)

    @property
    def size(self):
        return effect("property")


def test_calls_that_others_make_for_the_workflow_are_classified_too(store):
    seen = []

    def flow():
        for name in ("a", "b"):
            functools.partial(Path(name).write_text, encoding="ascii")(name)
        ticket = Ticket()
        seen.append(
            (ticket.id, ticket.size, list(map(os.remove, sorted("ab", key=os.path.getsize))))
        )
        interrupt_once()

    resumed(store, flow)
    assert seen[0] == seen[1] and calls["property"] == 1


def test_a_pure_function_runs_each_time_and_records_nothing(store):
    @libqueue.pure
    def looks():
        calls["looks"] += 1
        return os.path.exists("absent")

    def flow():
        looks()
        interrupt_once()

    resumed(store, flow)
    assert calls["looks"] == 2 and step_names(store) == ["interrupt_once()"]


def test_async_workflows_and_activities(store):
    @libqueue.activity
    async def fetch(name):
        await asyncio.gather(asyncio.sleep(0), asyncio.sleep(0))
        return effect(name)

    async def flow():
        first = await fetch("a")
        second = await asyncio.get_running_loop().run_in_executor(None, effect, "b")
        await asyncio.sleep(0.001)
        interrupt_once()
        return first, second

    assert resumed(store, flow) == ("A", "B")
    assert calls == {"a": 1, "b": 1, "interrupt": 2}


def test_a_file_that_was_replaced_during_the_stop_blocks_the_run(store):
    def flow():
        with open("input") as lines:
            lines.readline()
            interrupt_once()
            return len(lines.read())

    Path("input").write_text("line\n" * 5000)
    with pytest.raises(KeyboardInterrupt):
        store.run(flow, id="x")
    Path("input").rename("kept")
    Path("input").write_text("other\n" * 5000)
    with pytest.raises(libqueue.BlockedError, match=r"input, which has been replaced.*put it back"):
        store.run(flow, id="x")
    Path("kept").rename("input")
    assert store.run(flow, id="x") == 5 * 4999


def test_an_object_of_a_plain_class_is_made_without_a_step(store):
    class Row:
        pass

    def flow():
        return type(Row()).__name__

    assert store.run(flow, id="x") == "Row" and step_names(store) == []


def test_what_newer_pythons_do_differently_is_no_step_and_no_surprise(store):
    """The matrix runs this on the newest."""

    @libqueue.activity
    def annotated(order: "Undefined" if sys.version_info < (3, 14) else Undefined):  # noqa: F821
        return order

    def flow():
        number = 1
        exec("number = 2")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            effect("a")
        first = [getattr(functools, "Placeholder", 7)]
        divide = functools.partial(divmod, *first, 2)
        return number, annotated(Path("absent").exists()), divide(*[7] * (first != [7]))

    assert store.run(flow, id="x") == (1, False, (3, 1))
    assert step_names(store) == ["effect()", "pathlib.Path.exists()", "annotated()"]


def test_a_call_that_was_cut_short_and_then_raises_blocks_the_run(store, caplog):
    @libqueue.activity
    def reserve():
        calls["reserve"] += 1
        raise KeyboardInterrupt if calls["reserve"] == 1 else FileExistsError("taken")

    def flow():
        reserve()

    with pytest.raises(libqueue.BlockedError, match="cut short, and now raises FileExistsError"):
        resumed(store, flow)
    assert "was cut short in reserve() at test_calls.py" in caplog.text
    store.retry("x")
    with pytest.raises(FileExistsError):
        store.run(flow, id="x")


def test_a_folder_that_was_there_before_is_not_taken_for_the_work_of_a_call_cut_short(store):
    def flow():
        os.makedirs("lock")

    def interrupted(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    os.mkdir("lock")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(os, "mkdir", interrupted)
        with pytest.raises(libqueue.BlockedError, match="now raises FileExistsError"):
            resumed(store, flow)
