"""What a step keeps of an activity's result and of its changes, and what it refuses."""

import shutil
import socket
import threading
import zipfile
from collections import Counter

import libqueue
import pytest
from flows import calls, effect, interrupt_once, resumed, step_names

pytestmark = pytest.mark.usefixtures("fresh_start")


def test_arguments_need_not_be_picklable(store):
    def flow():
        left, right = socket.socketpair()
        effect("a", threading.Lock(), lambda: 1, left, right, (n for n in range(3)))
        interrupt_once()
        left.close()
        right.close()

    resumed(store, flow)
    assert calls["a"] == 1


class Unpicklable:
    def __reduce__(self):
        raise ZeroDivisionError("an odd error")


class Lossy:
    def __reduce__(self):
        return int, ()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (Unpicklable, "an odd error"),
        (Lossy, "comes back from its pickle as something else"),
        (lambda: bytes(257 << 20), "the limit is"),
    ],
)
def test_a_result_that_cannot_be_kept_blocks_the_run_and_is_not_made_again(store, make, cause):
    @libqueue.activity
    def odd():
        calls["odd"] += 1
        return make()

    def flow():
        effect("before")
        return odd()

    for _ in range(2):
        with pytest.raises(libqueue.Error, match=cause) as raised:
            store.run(flow, id="x")
        assert f"test_recording.py:{flow.__code__.co_firstlineno + 2}" in str(raised.value)
        assert "odd()" in str(raised.value) and "lq runs retry" in str(raised.value)
    assert calls == {"before": 1, "odd": 1}
    assert step_names(store) == ["effect()", "odd()"]


class Basket:
    __slots__ = ("items", "total")

    def __init__(self):
        self.items, self.total = [{"n": 1}], 0

    @libqueue.activity
    def fill(self, tags, data, counts, numbers, note):
        self.items.append({"n": 2})
        self.items[0]["n"] = self.total = 5
        tags.add("new")
        data[0] = next(numbers)
        del counts["a"]
        note("called")
        return self.items[1]


def test_what_an_activity_does_to_its_arguments_is_done_again_in_place(store):
    def flow():
        basket, tags, data, counts, notes = Basket(), {"old"}, bytearray(2), Counter("aab"), []
        first, numbers = basket.items[0], iter([7, 8])
        added = basket.fill(tags, data, counts, numbers, notes.append)
        interrupt_once()
        return (
            added is basket.items[1],
            first,
            basket.total,
            tags,
            data,
            counts,
            next(numbers),
            notes,
        )

    expected = True, {"n": 5}, 5, {"old", "new"}, b"\7\0", {"b": 1}, 8, ["called"]
    assert resumed(store, flow) == expected


def test_a_generator_that_an_activity_has_drawn_on_is_refused(store):
    def flow():
        numbers = (n for n in range(5))
        libqueue.activity(next)(numbers)
        return list(numbers)

    with pytest.raises(libqueue.BlockedError, match=r"iterator that next\(\) has drawn on"):
        store.run(flow)


def test_a_result_can_be_of_a_class_that_its_module_has_under_another_name(store):
    def flow():
        usage = shutil.disk_usage(".")
        interrupt_once()
        return usage.total

    with pytest.raises(KeyboardInterrupt):
        store.run(flow, id="a")
    assert store.run(flow, id="a") == shutil.disk_usage(".").total


def test_a_class_that_a_replay_would_not_define_is_refused_at_once(store):
    @libqueue.activity
    def make():
        class Row:
            pass

        return Row()

    def from_an_activity():
        make()

    def from_a_block():
        with zipfile.ZipFile("a.zip", "w"):

            class Row(tuple):
                pass

            rows = [Row()]
        print(rows)

    with pytest.raises(libqueue.BlockedError, match="that step defines Row"):
        store.run(from_an_activity)
    with pytest.raises(libqueue.BlockedError, match=r"uses the Row from test_recording\.py"):
        store.run(from_a_block)
