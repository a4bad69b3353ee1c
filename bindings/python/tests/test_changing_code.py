"""A run outlives the code that began it: its classes, its calls, and its libqueue."""

import json
import os
import subprocess
import sys

import libqueue
import pytest
from flows import calls, effect, interrupt_once, work
from libqueue._durable.rules import table
from libqueue._native import Journal
from programs import cli, effects, write

pytestmark = pytest.mark.usefixtures("with_a_library")

FLOW = """
    import dataclasses, uuid
    import libqueue, ml, pydantic

    @dataclasses.dataclass(frozen=True, slots=True)
    class Line:
        product: str
        {line}

    class Order(pydantic.BaseModel):
        lines: list[Line]
        {order}

    @libqueue.activity
    def price(line, rate):
        ml.note("priced")
        return line

    @libqueue.task
    def ship(line, speed):
        pass

    @libqueue.workflow
    def flow(order):
        line = price(order.lines[0], {rate})
        ship.start(line, {speed})
        libqueue.receive("go")
        return repr(line), repr(order)

    if __name__ == "__main__":
        libqueue.open().start(flow, {keyword}Order(lines=[Line("tea")]), id="x")
"""
BEFORE = {"line": "", "order": "", "rate": "2", "speed": "speed=1", "keyword": ""}


def begin_and_change(store, **changes):
    write("flow.py", FLOW.format(**BEFORE))
    subprocess.run([sys.executable, "flow.py"], check=True)
    cli("worker", "flow.py", "--until-idle")
    write("flow.py", FLOW.format(**BEFORE | changes))


def test_classes_gain_fields_and_arguments_move_between_keyword_and_position(store):
    line, order = "tags: list = dataclasses.field(default_factory=list)", "gift: bool = False"
    begin_and_change(store, line=line, order=order, rate="rate=2", speed="1", keyword="order=")
    assert "0 of 1 unfinished runs" in cli("check", "flow.py").stderr
    subprocess.run([sys.executable, "flow.py"], check=True)
    store.signal("x", "go")
    cli("worker", "flow.py", "--until-idle")
    line = "Line(product='tea', tags=[])"
    assert store.result("x", 0) == (line, f"Order(lines=[{line}], gift=False)")
    assert effects() == ["priced"]


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"rate": "3"}, "recorded step 1 as price(), but flow.py:25 now calls it with other"),
        ({"line": "id: object = dataclasses.field(default_factory=uuid.uuid4)"}, "the field id"),
        ({"line": "count: int"}, "Line has gained the field count, which needs a default"),
    ],
)
def test_check_lists_the_runs_that_would_stop_and_changes_nothing(store, changes, fault):
    begin_and_change(store, **changes)
    before = store.run_info("x"), store.steps("x"), effects()
    assert fault in cli("check", "flow.py", status=1).stdout
    assert (store.run_info("x"), store.steps("x"), effects()) == before


def test_check_replays_a_script_and_never_runs_it(store):
    source = (
        "import ml, sqlite3\nsqlite3.connect('a.db')\nml.note('{}')\nml.die_once()\nml.note('b')"
    )
    write("s.py", source.format("a"))
    assert "0 of 0" in cli("check", "s.py").stderr and effects() == []
    cli("run", "--id", "x", "s.py", status=-9)
    os.remove("a.db")
    assert "0 of 1" in cli("check", "s.py").stderr
    write("s.py", source.format("other"))
    assert "s.py:3 now calls it with other" in cli("check", "--id", "x", "s.py", status=1).stdout
    assert effects() == ["a"] and not os.path.exists("a.db")


class Account:
    def __init__(self, number):
        self.number = number

    @libqueue.activity
    def close(self):
        effect(f"close {self.number}")


def test_a_step_is_not_taken_for_the_same_call_on_another_receiver(store):
    numbers = [1, 2]

    def flow():
        for number in numbers:
            Account(number).close()
        interrupt_once("receivers")

    with pytest.raises(KeyboardInterrupt):
        store.run(flow, id="x")
    numbers.reverse()
    with pytest.raises(libqueue.DivergedError, match=r"step 1 .* on a Account with another number"):
        store.run(flow, id="x")


SHARED = Account(0)


def test_a_receiver_that_other_runs_share_may_change(store):
    def flow():
        SHARED.close()
        return libqueue.receive("go")

    run = store.start(flow)
    work(store, flow)
    SHARED.number += 1
    store.signal(run.id, "go", 7)
    work(store, flow)
    assert run.result(0) == 7


def test_a_worker_leaves_a_run_with_newer_rules_to_another(store, caplog):
    def flow():
        calls["newer"] += 1

    run = Journal(store).run(("flow", ("bytes", b"", "", False), None, {"id": "x"}), 0)
    run.pin(json.dumps({"rules": table.VERSION + 1}))
    run.sleep(0)
    run.release()
    work(store, flow)
    assert "began under a newer libqueue" in caplog.text and not calls["newer"]
    assert store.run_info("x").state not in ("blocked", "running")


def test_a_module_that_is_edited_and_loaded_again_is_run_as_it_now_is():
    write("flow.py", "import ml\ndef flow(): ml.note('old')")
    write(
        "main.py",
        """
        import importlib, pathlib, flow, libqueue
        libqueue.open().run(flow.flow)
        pathlib.Path("flow.py").write_text("import ml\\n\\ndef flow(): ml.note('newer')")
        libqueue.open().run(importlib.reload(flow).flow)
        """,
    )
    subprocess.run([sys.executable, "main.py"], check=True)
    assert effects() == ["old", "newer"]
