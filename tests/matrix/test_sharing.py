"""A process of each build has one format 1 store open, and sees what the other does."""

import time
from pathlib import Path

import pytest
from builds import BOTH_WAYS, OLD, TODAY, extends
from servers import PATIENCE, eventually
from stores import LOG_BYTES, assert_sound
from test_behaviours import HOUR, bodies, counts, hold, raises, waiting

pytestmark = pytest.mark.parametrize(("one", "other"), BOTH_WAYS)


@pytest.fixture(autouse=True)
def the_store_stays_sound_and_of_format_1(old_store):
    yield
    assert_sound(old_store, 1)


@pytest.fixture(params=[("c", "python"), ("python", "c")], ids="-".join)
def handles(request, connect, old_store, one, other):
    return [connect(*it, old_store) for it in zip([one, other], request.param, strict=True)]


def send_and_let_sleep(handle, verb, *arguments, **options):
    handle.driver.send(handle.number, verb, *arguments, **options)
    wait_channel = Path(f"/proc/{handle.driver.process.pid}/wchan")
    eventually(lambda: "futex" in wait_channel.read_text())


def test_a_message_arrives_whole(handles):
    sender, receiver = handles
    sender.enqueue("q", b"later", delay=HOUR)
    sender.enqueue("q", b"other", tags={"k": "w"})
    message_id = sender.enqueue("q", b"\0\xff", tags={"k": "v"}, priority=-3, ttl=HOUR, key=b"once")
    receiver.enqueue("q", b"duplicate", key=b"once")
    assert bodies(waiting(receiver, "q")) == [b"other", b"\0\xff", b"later"]
    txn, message = hold(receiver, "q", match={"k": "v"})
    assert (message.id, message.body, message.priority) == (message_id, b"\0\xff", -3)
    assert counts(sender, "q") == (1, 1, 1)
    txn.reject(message, "malformed")
    txn.commit()
    assert waiting(sender, "q.dead")[0].tags["lq.reason"] == "malformed"


def test_a_join_finds_the_pairs_that_both_have_completed(handles):
    sender, joiner = handles
    assert joiner.begin().join(["left", "right"], on="k") == []
    joiner.enqueue("left", b"l", tags={"k": "v"})
    sender.enqueue("right", b"r", tags={"k": "v"})
    assert bodies(joiner.begin().join(["left", "right"], on="k")) == [b"l", b"r"]


def test_an_enqueue_wakes_a_sleeping_consumer(handles):
    sender, sleeper = handles
    # A sleeper that only woke now and then of its own accord could not keep up this pace.
    deadline = time.monotonic() + PATIENCE / 2
    for number in range(100):
        txn = sleeper.begin()
        send_and_let_sleep(txn, "dequeue", "q", wait=HOUR)
        sender.enqueue("q", b"%d" % number)
        assert sleeper.driver.receive("dequeue").body == b"%d" % number
        txn.commit()
        assert time.monotonic() < deadline


def test_a_commit_wakes_a_producer_that_waits_for_room(handles):
    consumer, producer = handles
    consumer.configure("q", max_length=1)
    consumer.enqueue("q", b"a")
    send_and_let_sleep(producer, "enqueue", "q", b"b", wait=HOUR)
    hold(consumer, "q")[0].commit()
    producer.driver.receive("enqueue")
    assert bodies(waiting(consumer, "q")) == [b"b"]


def test_a_watch_follows_the_queue(handles):
    sender, watcher = handles
    watch = watcher.watch(["q"])
    assert not watch.is_readable()
    sender.enqueue("q", b"x")
    eventually(watch.is_readable)
    hold(sender, "q")
    eventually(lambda: not watch.is_readable())


def test_a_claim_holds_until_its_holder_is_killed(handles):
    holder, heir = handles
    holder.enqueue("q", b"x")
    hold(holder, "q")
    assert [claim.pid for claim in heir.claims()] == [holder.driver.process.pid]
    txn = heir.begin()
    assert txn.dequeue("q") is None
    send_and_let_sleep(txn, "dequeue", "q", wait=HOUR)
    holder.driver.kill()
    assert heir.driver.receive("dequeue").attempt == 2


def test_a_holder_whose_lease_has_ended_cannot_commit(handles):
    late, heir = handles
    late.enqueue("q", b"x")
    txn, _ = hold(late, "q", lease=0.001)
    assert hold(heir, "q", wait=PATIENCE)[1].attempt == 2
    with raises("lost"):
        txn.commit()


def test_a_receipt_commits_once(handles):
    holder, heir = handles
    holder.enqueue("q", b"x")
    receipt = hold(holder, "q")[0].detach()
    txn = heir.resume(receipt)
    assert bodies(txn.messages()) == [b"x"]
    txn.commit()
    assert counts(holder, "q") == (0, 0, 0)
    with raises("lost"):
        holder.resume(receipt)


def test_a_change_of_one_setting_keeps_the_others(handles):
    first, second = handles
    settings = {"max_attempts": 3, "backoff": 0.25, "max_backoff": 8, "lease": 90}
    settings |= {"max_length": 2**40, "dedup_window": 60, "paused": True}
    first.configure("q", **settings)
    assert vars(second.settings("q")).items() >= settings.items()
    second.enqueue("q", b"x")
    assert hold(second, "q")[1] is None
    second.configure("q", paused=False)
    assert vars(first.settings("q")).items() >= (settings | {"paused": False}).items()


def test_a_table_is_shared_and_a_stale_read_conflicts(handles):
    winner, loser = (it.begin() for it in handles)
    for txn, value in [(winner, b"won"), (loser, b"lost")]:
        assert txn.table_scan("t") == []
        txn.table_put("t", b"k", value)
    winner.commit()
    with raises("conflict"):
        loser.commit()
    assert handles[1].begin().table_get("t", b"k") == b"won"


@pytest.mark.parametrize("chore", ["checkpoint", "compact"])
def test_an_open_transaction_outlives_the_others_chore(handles, old_store, other, chore):
    holder, writer = handles
    holder.enqueue("q", b"held")
    holder.enqueue("q", b"waiting")
    txn, _ = hold(holder, "q")
    if chore == "checkpoint":
        for _ in range(5):
            writer.enqueue("ballast", bytes(LOG_BYTES // 4))
    else:
        data = (old_store / "data.mdb").stat()
        other.lq(old_store, "compact")
        assert (old_store / "data.mdb").stat().st_ino != data.st_ino
    txn.enqueue("q", b"result")
    txn.commit()
    assert bodies(waiting(writer, "q")) == [b"waiting", b"result"]


def test_the_two_lq_programs_hand_work_to_each_other(old_store, one, other, tmp_path):
    one.lq(old_store, "config", "jobs", "max_attempts=3", "backoff=2s")
    one.lq(old_store, "table", "put", "prices", "tea", "3")
    one.lq(old_store, "enqueue", "jobs", "--lines", "--tag", "k=v", stdin="a\nb\n")
    receipt = one.lq(old_store, "dequeue", "jobs", "--hold", tmp_path / "held").strip()
    for words in [["config", "jobs"], ["table", "scan", "prices"], ["show", receipt], ["ls"]]:
        assert extends(TODAY.json(old_store, *words), OLD.json(old_store, *words))
    other.lq(old_store, "commit", receipt, "--to", "done", tmp_path / "held")
    other.lq(old_store, "work", "jobs", "--to", "done", "--until-empty", "--", "tr", "b", "B")
    assert one.lq(old_store, "dequeue", "done", "--all", "--match", "k=v") == "aB"
