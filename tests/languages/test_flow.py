"""Flow control, in every language, at every kind of location."""

import socket
import time
import uuid

import pytest
from servers import PATIENCE
from test_behaviours import HOUR, bodies, counts, fill, hold, raises, waiting


def drain(store, queue):
    """The bodies, as one consumer would have them."""
    taken = []
    while True:
        txn, message = hold(store, queue)
        txn.commit()
        if message is None:
            return taken
        taken.append(message.body)


def test_groups_keep_their_order_and_take_turns(store):
    fill(store, "q", b"a1", b"a2", b"a3", group="Zoë")
    fill(store, "q", b"b1", b"b2", group="b")
    first, second, third = (hold(store, "q") for _ in range(3))
    assert (first[1].group, first[1].tags, second[1].body, third[1]) == ("Zoë", {}, b"b1", None)
    assert store.stats("q").behind == 3
    first[0].rollback()
    second[0].rollback()
    assert bodies(waiting(store, "q", match={"lq.group": "b"})) == [b"b1", b"b2"]
    assert drain(store, "q") == [b"a1", b"b1", b"a2", b"b2", b"a3"]


def test_a_message_can_wait_for_a_time(store):
    later = int(time.time()) + HOUR
    store.enqueue("q", b"later", at=later)
    store.enqueue("q", b"past", at=later - 2 * HOUR)
    assert [(it.body, it.due_at) for it in waiting(store, "q")] == [
        (b"past", None),
        (b"later", later),
    ]
    with raises("invalid"):
        store.enqueue("q", b"both", at=later, delay=1)


def test_a_replacement_takes_the_place_of_its_keys_message(store):
    store.enqueue("q", b"old", key=b"\xff")
    store.enqueue("q", b"other")
    store.enqueue("q", b"new", key=b"\xff", replace=True)
    assert drain(store, "q") == [b"new", b"other"]
    store.enqueue("q", b"again", key=b"\xff", replace=True)
    assert drain(store, "q") == [b"again"]


def test_a_commit_reports_its_duplicates(store):
    store.enqueue("q", b"first", key=b"k")
    txn = store.begin()
    ids = [txn.enqueue("q", b"", key=key) for key in [b"new", b"k"]]
    assert txn.commit_and_report() == ids[1:]


def test_settings_of_every_kind_are_kept_and_can_be_written_back(store):
    settings = {"group_limit": 3, "max_claimed": 2, "rate": "100/10m", "overflow": "drop_oldest"}
    settings |= {"copy_to": ["audit log", "none"]}
    store.configure("q", **settings)
    read = vars(store.settings("q"))
    assert read.items() >= settings.items()
    assert (read["worker_max_attempts"], read["worker_backoff"]) == (5, 1)
    store.configure("q", max_attempts=20, worker_max_attempts=5, copy_to=[], rate="off")
    assert vars(store.settings("q")) == read | {"copy_to": [], "rate": "off"}
    store.configure("q", max_attempts=20)
    assert store.settings("q").worker_max_attempts == 20
    store.configure("q", worker_max_attempts=2)
    assert store.settings("q").worker_max_attempts == 20
    for mistake in [{"rate": "5/"}, {"overflow": "spill"}, {"copy_to": ["q"]}]:
        with raises("invalid"):
            store.configure("q", **mistake)


def test_limits_hold_ready_messages_back(store):
    store.configure("few", max_claimed=1)
    store.configure("slow", rate="1/h")
    for queue in ["few", "slow"]:
        fill(store, queue, b"a", b"b")
        txn, _ = hold(store, queue)
        assert hold(store, queue, wait=0.01)[1] is None
        txn.commit()
    assert (drain(store, "few"), drain(store, "slow")) == ([b"b"], [])


def test_copies_go_to_each_target_and_overflow_drops_the_oldest(store):
    store.configure("events", copy_to=["audit", "latest"])
    store.configure("latest", max_length=1, overflow="drop_oldest")
    fill(store, "events", b"a", b"b")
    assert [drain(store, it) for it in ["events", "audit", "latest"]] == [[b"a", b"b"]] * 2 + [
        [b"b"]
    ]
    stats = store.stats("latest")
    assert (stats.enqueued, stats.committed, stats.dropped) == (2, 1, 1)


def test_one_wait_covers_several_queues_in_order_of_preference(store, start, language):
    store.enqueue("low", b"low")
    store.enqueue("high", b"high")
    txn = store.begin()
    assert [txn.dequeue_any(["high", "low"]).queue for _ in range(2)] == ["high", "low"]
    store.driver.send(txn.number, "dequeue_any", ["high", "low"], wait=HOUR)
    start(language).open().enqueue("low", b"late")
    assert store.driver.receive("dequeue_any").body == b"late"


def test_one_message_is_found_by_its_id(store):
    a, b, c, d = (store.enqueue("q", body) for body in [b"a", b"b", b"c", b"d"])
    assert bodies(waiting(store, "q", id=c)) == [b"c"]
    assert (store.purge("q", id=b), store.move("q", "r", id=c.upper())) == (1, 1)
    txn, message = hold(store, "q", id=d)
    assert (message.body, [it.id for it in waiting(store, "q")]) == (b"d", [a])
    with raises("conflict"):
        store.purge("q", id=d)
    with raises("not_found"):
        txn.dequeue("q", id=str(uuid.uuid4()), wait=HOUR)
    with raises("invalid"):
        store.purge("q", id="7")
    assert counts(store, "q") == (1, 1, 0)


def test_a_message_keeps_its_failures_and_a_claim_names_its_holder(store):
    store.configure("q", backoff=0, max_attempts=7)
    store.enqueue("q", b"x")
    causes = [f"attempt {number}\n" + "é" * 300 for number in range(7)]
    for cause in causes:
        txn, message = hold(store, "q")
        [claim] = store.claims()
        txn.fail(message, cause)
    holder = (socket.gethostname(), store.driver.process.pid)
    assert (claim.host, claim.pid) == holder
    failures = waiting(store, "q.dead")[0].failures
    assert [(it.host, it.pid, it.cause) for it in failures] == [(*holder, it) for it in causes[2:]]
    assert failures[-1].at == pytest.approx(time.time(), abs=PATIENCE)
    assert (store.stats("q").failed, store.stats("q").dead_lettered) == (7, 1)


def test_a_store_is_backed_up_and_compacted_where_its_files_are(start, language, tmp_path):
    driver = start(language)
    store = driver.open(str(tmp_path / "original"))
    store.enqueue("q", b"x", group="g")
    store.compact()
    store.backup(str(tmp_path / "copy"))
    assert waiting(driver.open(str(tmp_path / "copy")), "q")[0].group == "g"
    with raises("invalid"):
        store.backup(str(tmp_path / "copy"))
