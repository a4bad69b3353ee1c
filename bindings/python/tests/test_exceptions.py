"""The exception of an activity or a run comes back as it was raised."""

import os
import traceback

import pytest
from flows import Odd, calls, interrupt_once, raises_odd, resumed

pytestmark = pytest.mark.usefixtures("fresh_start")


def test_an_exception_comes_back_whole(store):
    seen = []

    def flow():
        try:
            raises_odd()
        except Odd as error:
            frames = [(it.name, it.line) for it in traceback.extract_tb(error.__traceback__)]
            seen.append((str(error), error.a, repr(error.__cause__), frames))
        interrupt_once()

    resumed(store, flow)
    frames = [
        ("flow", "raises_odd()"),
        ("raises_odd", "inner()"),
        ("inner", "raise Odd(1, 2) from cause"),
    ]
    assert seen == [("1 and 2", 1, "KeyError('key')", frames)] * 2
    assert calls["odd"] == 1
    assert store.steps("x")[0].outcome.startswith("Odd: 1 and 2\nTraceback")


def test_a_class_that_is_gone_has_a_stand_in(store, monkeypatch):
    def flow():
        raises_odd()

    with pytest.raises(Odd):
        store.run(flow, id="x")
    monkeypatch.delattr("flows.Odd")
    with pytest.raises(Exception, match="1 and 2") as raised:
        store.result("x")
    assert (type(raised.value).__name__, raised.value.a) == ("Odd", 1)
    assert not any("libqueue" in str(entry.path.parent.name) for entry in raised.traceback)


def test_an_exception_raised_while_handling_another_keeps_that_as_its_context(store):
    def flow():
        try:
            raise ValueError("first")
        except ValueError as first:
            try:
                os.remove("absent")
            except FileNotFoundError as error:
                found = error.__context__ is first, str(error)
        interrupt_once()
        return found

    assert resumed(store, flow) == (True, "[Errno 2] No such file or directory: 'absent'")
