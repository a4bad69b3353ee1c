"""Python's values going in and coming out."""

import array
import pickle
from datetime import datetime, timedelta, timezone
from types import MappingProxyType

import libqueue
import pytest
from conftest import bodies


def test_any_bytes_like_body_is_stored_as_its_bytes(store):
    numbers = array.array("H", [1, 2])
    for body in [b"ab", bytearray(b"ab"), memoryview(b"a-b-")[::2], numbers, "é", b""]:
        store.enqueue("q", body)
    assert bodies(store, "q") == [b"ab", b"ab", b"ab", numbers.tobytes(), "é".encode(), b""]


@pytest.mark.parametrize("value", [None, "text", {"é": [1, 2.5, True]}])
def test_a_json_body_comes_back_equal(store, value):
    store.enqueue("q", json=value)
    assert store.peek("q").messages[0].json() == value


def test_durations_are_seconds_or_timedeltas(store):
    store.configure("q", lease=timedelta(minutes=1.5), backoff=0.25, max_attempts=3, paused=True)
    assert store.settings("q") == libqueue.Settings(3, 0.25, 3600, 90, 0, 86400, True)
    store.configure("q", lease=None, max_attempts=None, backoff=None, paused=None)
    assert store.settings("q") == store.settings("untouched")

    store.enqueue("q", b"", delay=timedelta(hours=1), tags=MappingProxyType({"k": "v"}))
    [message] = store.peek("q").messages
    assert message.due_at - message.enqueued_at == timedelta(hours=1)
    assert message.enqueued_at <= datetime.now(timezone.utc)
    assert message.tags == {"k": "v"}


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda s: s.enqueue("q", 7), TypeError, "not int"),
        (lambda s: s.enqueue("q"), TypeError, "body or json"),
        (lambda s: s.enqueue("q", b"", json=1), TypeError, "body or json"),
        (lambda s: s.enqueue("q", json=float("nan")), ValueError, "JSON"),
        (lambda s: s.enqueue(b"q", b""), TypeError, "str"),
        (lambda s: s.enqueue("q\0r", b""), libqueue.InvalidError, "control character"),
        (lambda s: s.enqueue("q", "\ud800"), UnicodeEncodeError, "surrogate"),
        (lambda s: s.enqueue("q", b"", tags=["k"]), TypeError, "mapping"),
        (lambda s: s.enqueue("q", b"", tags={"k": 1}), TypeError, "str"),
        (lambda s: s.enqueue("q", b"", tags={"k": "v" * 256}), libqueue.TooLargeError, "255"),
        (lambda s: s.enqueue("q", b"", priority=2**40), OverflowError, "out of range"),
        (lambda s: s.enqueue("q", b"", delay=-1), libqueue.InvalidError, "negative"),
        (lambda s: s.enqueue("q", b"", delay="5"), TypeError, "seconds"),
        (lambda s: s.transaction().dequeue("q", wait=True), TypeError, "not bool"),
        (lambda s: s.transaction().join("ab", on="k"), TypeError, "list of names, not str"),
        (lambda s: s.watch("q"), TypeError, "list of names, not str"),
        (lambda s: s.configure("q", paused=True, leash=1), libqueue.InvalidError, "leash"),
        (lambda s: s.configure("q", max_attempts=2.5), libqueue.InvalidError, "2.5"),
        (lambda s: s.resume("nonsense"), libqueue.InvalidError, "not a receipt"),
        (lambda s: s.remove("q"), libqueue.NotFoundError, "no queue"),
        (lambda s: libqueue.open("a\0b"), libqueue.InvalidError, "cannot open"),
    ],
)
def test_a_mistake_raises_an_ordinary_error_and_changes_nothing(store, call, error, cause):
    with pytest.raises(error, match=cause):
        call(store)
    assert store.queues() == []


def test_errors_share_a_base_class_name_their_kind_and_pickle(store):
    with pytest.raises(libqueue.Error) as caught:
        store.resume("r" + "f" * 16)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), copy.kind, str(copy)) == (libqueue.LostError, "lost", str(caught.value))
    assert type(copy).__module__ == "libqueue"


def test_reprs_say_what_things_are(store):
    message_id = store.enqueue("q", b"x" * 50)
    txn = store.transaction()
    shown = f"<libqueue.Message {message_id} in \"q\", attempt 1: b'{'x' * 40}'... (50 bytes)>"
    assert repr(txn.dequeue("q")) == shown
    assert repr(store.stats("q")).startswith("Stats(ready=0, claimed=1, delayed=0, retrying=0, ")
    assert repr(store) == f"<libqueue.Store {store.location!r}, sync off>"
    assert repr(txn) == "<libqueue.Transaction, open>"


def test_everything_public_has_a_docstring():
    for name in set(libqueue.__all__) - {"FOREVER"}:
        public = getattr(libqueue, name)
        methods = [value for key, value in vars(public).items() if not key.startswith("_")]
        # A field's default is no method.
        methods = [value for value in methods if value is not None]
        assert all(thing.__doc__ for thing in [public, *methods]), name


def test_a_table_is_a_mapping(store):
    rows = {f"{number:04}".encode(): b"v" for number in range(700)}
    with store.transaction() as txn:
        assert not txn.table("t")
        txn.table("t").update(rows)
    with store.transaction() as txn:
        table = txn.table("t")
        assert dict(table) == rows
        del table["0001"]
        table["é"] = "ü"
        assert (len(table), "0001" in table, table.get("é")) == (700, False, "ü".encode())
        assert [key for key, _ in table.scan("000", after="0007")] == [b"0008", b"0009"]
        with pytest.raises(KeyError):
            del table["0001"]
        table.clear()
    assert store.tables() == []
