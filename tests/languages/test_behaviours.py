"""The one list of behaviours. Each runs in every language, at every kind of location.

Those of flow control are in test_flow.py.
"""

import re
import subprocess
import time
import uuid

import pytest
from conftest import ROOT, STAGE
from drivers import Failure
from servers import PATIENCE, eventually

HOUR = 3600


def raises(kind):
    return pytest.raises(Failure, match=f"^{kind}$")


def fill(store, queue, *bodies, **options):
    for body in bodies:
        store.enqueue(queue, body, **options)


def bodies(messages):
    return [message.body for message in messages]


def waiting(store, queue, **options):
    return store.peek(queue, **options).messages


def counts(store, queue):
    stats = store.stats(queue)
    return stats.ready, stats.claimed, stats.delayed


def hold(store, queue, **options):
    txn = store.begin()
    return txn, txn.dequeue(queue, **options)


def test_a_message_comes_back_as_it_was_enqueued(store):
    before = time.time()
    message_id = store.enqueue("q", b"body", tags={"k": "v", "empty": ""}, priority=-3)
    txn, message = hold(store, "q")
    assert uuid.UUID(message_id).version == 7
    assert (message.id, message.queue, message.body) == (message_id, "q", b"body")
    assert (message.tags, message.priority, message.attempt) == ({"k": "v", "empty": ""}, -3, 1)
    assert before - 0.001 <= message.enqueued_at <= time.time()
    assert message.due_at is None
    assert txn.dequeue("q") is None


@pytest.mark.parametrize("body", [b"", bytes(range(256)) * 1000], ids=["empty", "large"])
def test_a_body_is_any_bytes(store, body):
    store.enqueue("q", body)
    assert hold(store, "q")[1].body == body


def test_a_store_is_found_by_default_and_outlives_its_handle(store):
    other = store.driver.open()
    txn = other.begin()
    other.close()
    txn.enqueue("q", b"x")
    txn.commit()
    assert bodies(waiting(store, "q")) == [b"x"]


def test_messages_leave_by_priority_and_then_in_order(store):
    for body, priority in [(b"a", 0), (b"b", 2**31 - 1), (b"c", 0), (b"d", -(2**31))]:
        store.enqueue("q", body, priority=priority)
    assert bodies(store.begin().dequeue_many("q", limit=9)) == [b"b", b"a", b"c", b"d"]


def test_a_commit_does_everything_and_until_then_nothing_shows(store):
    store.enqueue("jobs", b"x")
    txn, job = hold(store, "jobs")
    txn.enqueue("results", job.body)
    txn.table_put("seen", b"k", b"v")
    assert txn.dequeue("results") is None
    assert (counts(store, "jobs"), store.tables()) == ((0, 1, 0), [])
    txn.commit()
    assert (counts(store, "jobs"), counts(store, "results")) == ((0, 0, 0), (1, 0, 0))
    assert (store.queues(), store.tables()) == (["jobs", "results"], ["seen"])


def test_a_rollback_undoes_everything_and_counts_an_attempt(store):
    fill(store, "jobs", b"a", b"b")
    txn, _ = hold(store, "jobs")
    txn.enqueue("results", b"")
    txn.table_put("seen", b"k", b"v")
    txn.rollback()
    assert [(it.body, it.attempt) for it in waiting(store, "jobs")] == [(b"a", 2), (b"b", 1)]
    assert (waiting(store, "results"), store.tables()) == ([], [])


def test_a_rollback_can_delay_and_not_count(store):
    store.enqueue("q", b"x")
    hold(store, "q")[0].rollback(delay=HOUR, count_attempt=False)
    assert (counts(store, "q"), waiting(store, "q")[0].attempt) == ((0, 0, 1), 1)


def test_release_gives_one_message_back_and_keeps_the_rest(store):
    fill(store, "q", b"a", b"b", b"c")
    txn = store.begin()
    a, b, _ = txn.dequeue_many("q", limit=3)
    txn.release(a, count_attempt=False)
    txn.release(b, delay=HOUR)
    with raises("invalid"):
        txn.release(a)
    txn.commit()
    assert [(it.body, it.attempt) for it in waiting(store, "q")] == [(b"a", 1), (b"b", 2)]
    assert store.stats("q").retrying == 1


def test_dead_letters_keep_their_reason_which_results_do_not_inherit(store):
    store.configure("q", max_attempts=1)
    fill(store, "q", b"a", b"b", tags={"k": "v", "old": "1"})
    txn = store.begin()
    txn.fail(txn.dequeue("q"), "no luck")
    txn.reject(txn.dequeue("q"), "malformed")
    txn.commit()
    failed, rejected = waiting(store, "q.dead")
    assert failed.tags["lq.reason"].endswith("no luck")
    assert rejected.tags["lq.reason"] == "malformed"
    store.enqueue("results", b"", inherit_tags=rejected, tags={"old": "2"})
    assert waiting(store, "results")[0].tags == {"k": "v", "old": "2"}


def test_a_delay_keeps_a_message_back(store):
    store.enqueue("q", b"later", delay=HOUR + 0.5)
    store.enqueue("q", b"soon", delay=0.01)
    txn, message = hold(store, "q", wait=PATIENCE)
    assert (message.body, txn.dequeue("q", wait=0.01)) == (b"soon", None)
    [later] = waiting(store, "q")
    assert later.due_at - later.enqueued_at == pytest.approx(HOUR + 0.5, abs=0.002)


def test_a_message_past_its_ttl_is_dead(store):
    store.enqueue("q", b"stale", ttl=0.001)
    store.enqueue("q", b"fresh", ttl=HOUR)
    eventually(lambda: counts(store, "q") == (1, 0, 0))
    assert bodies(waiting(store, "q.dead")) == [b"stale"]


def test_a_key_drops_a_second_enqueue(store):
    for body, key in [(b"a", b"\0\xff"), (b"b", b"\0\xff"), (b"c", b"\0\xfe")]:
        store.enqueue("q", body, key=key)
    assert bodies(waiting(store, "q")) == [b"a", b"c"]


def test_match_and_prefix_choose_by_tags(store):
    for body, kind, path in [(b"a", "text", "x/1"), (b"b", "image", "y/1"), (b"c", "image", "x/2")]:
        store.enqueue("q", body, tags={"kind": kind, "path": path})
    txn = store.begin()
    assert txn.dequeue("q", match={"kind": "image"}, prefix={"path": "x/"}).body == b"c"
    assert txn.dequeue("q", match={"kind": "im"}) is None
    assert bodies(txn.dequeue_many("q", limit=9, prefix={"kind": "im"})) == [b"b"]


def test_a_batch_is_between_its_bounds_or_nothing(store):
    fill(store, "q", b"a", b"b", b"c")
    txn = store.begin()
    assert txn.dequeue_many("q", limit=9, at_least=4) == []
    assert bodies(txn.dequeue_many("q", limit=2)) == [b"a", b"b"]


def test_a_join_takes_a_whole_set_or_nothing(store):
    store.enqueue("orders", b"tea", tags={"order": "1"})
    store.enqueue("orders", b"jam", tags={"order": "2"})
    store.enqueue("payments", b"5.00", tags={"order": "2"})
    txn = store.begin()
    assert bodies(txn.join(["payments", "orders"], on="order", lease=HOUR)) == [b"5.00", b"jam"]
    assert txn.join(["payments", "orders"], on="order", wait=0.01) == []
    assert all(claim.lease_left for claim in store.claims())


def test_a_wait_ends_when_another_process_enqueues(store, start, language):
    txn = store.begin()
    store.driver.send(txn.number, "dequeue", "q", wait=HOUR)
    start(language).open().enqueue("q", b"x")
    assert store.driver.receive("dequeue").body == b"x"


def test_interrupt_ends_the_next_wait(store):
    txn = store.begin()
    store.interrupt()
    with raises("interrupted"):
        txn.dequeue("q", wait=HOUR)


def test_a_full_queue_refuses_a_commit_or_makes_it_wait(store, start, language):
    store.configure("q", max_length=1)
    store.enqueue("q", b"a")
    with raises("full"):
        store.enqueue("q", b"refused")
    store.driver.send(store.number, "enqueue", "q", b"b", wait=HOUR)
    hold(start(language).open(), "q")[0].commit()
    store.driver.receive("enqueue")
    assert bodies(waiting(store, "q")) == [b"b"]


def test_a_killed_holders_message_is_ready_again(store, start, language):
    store.enqueue("q", b"x")
    holder = start(language)
    hold(holder.open(), "q")
    holder.kill()
    assert hold(store, "q", wait=PATIENCE)[1].attempt == 2


def test_a_holder_whose_lease_has_ended_cannot_commit(store):
    store.enqueue("q", b"x")
    late, _ = hold(store, "q", lease=0.001)
    late.enqueue("results", b"")
    assert hold(store, "q", wait=PATIENCE)[1].attempt == 2
    with raises("lost"):
        late.extend()
    with raises("lost"):
        late.commit()
    assert waiting(store, "results") == []


def test_claims_are_listed_and_their_leases_extended(store):
    message_id = store.enqueue("q", b"x")
    txn, _ = hold(store, "q")
    [claim] = store.claims()
    assert (claim.queue, claim.id, claim.attempt) == ("q", message_id, 1)
    assert (claim.receipt, claim.lease_left) == (None, None)
    assert claim.pid > 0 and claim.claimed_at == pytest.approx(time.time(), abs=PATIENCE)
    txn.extend(lease=HOUR)
    assert store.claims()[0].lease_left == pytest.approx(HOUR, abs=PATIENCE)


def test_a_receipt_outlives_its_process_and_commits_once(store, start, language):
    store.enqueue("q", b"x")
    holder = start(language)
    receipt = hold(holder.open(), "q")[0].detach()
    holder.kill()
    assert store.claims()[0].receipt == receipt
    txn = store.resume(receipt)
    [message] = txn.messages()
    txn.reject(message, "by receipt")
    txn.commit()
    assert bodies(waiting(store, "q.dead")) == [b"x"]
    with raises("lost"):
        store.resume(receipt)


def test_a_table_is_an_ordered_map_of_bytes(store):
    txn = store.begin()
    for key in [b"b", b"a\xff", b"a\0", b"a", b"gone"]:
        txn.table_put("t", key, key[1:])
    txn.commit()
    txn = store.begin()
    txn.table_delete("t", b"gone")
    assert [txn.table_get("t", key) for key in [b"a\xff", b"a", b"gone"]] == [b"\xff", b"", None]
    assert [row.key for row in txn.table_scan("t")] == [b"a", b"a\0", b"a\xff", b"b"]
    assert [row.value for row in txn.table_scan("t", prefix=b"a", after=b"a")] == [b"\0", b"\xff"]
    assert len(txn.table_scan("t", limit=3)) == 3


def test_a_commit_conflicts_if_what_it_read_has_changed(store):
    first, second = store.begin(), store.begin()
    for txn in [first, second]:
        txn.table_get("t", b"k")
        txn.table_put("t", b"k", b"v")
    first.commit()
    with raises("conflict"):
        second.commit()


def test_settings_are_kept_and_a_paused_queue_gives_nothing(store):
    settings = {"max_attempts": 3, "backoff": 0.25, "max_backoff": 8, "lease": 90}
    settings |= {"max_length": 2**40, "dedup_window": 60, "paused": True}
    store.configure("q", **settings)
    assert vars(store.settings("q")).items() >= settings.items()
    store.enqueue("q", b"x")
    assert hold(store, "q")[1] is None
    store.configure("q", paused=False)
    assert hold(store, "q")[1].body == b"x"
    assert (store.settings("q").max_attempts, store.settings("other").max_attempts) == (3, 20)


def test_the_oldest_age_is_that_of_a_ready_message(store):
    assert store.oldest_age("q") is None
    store.enqueue("q", b"x")
    [message] = waiting(store, "q")
    eventually(lambda: store.oldest_age("q") > 0.01)
    assert store.oldest_age("q") <= time.time() - message.enqueued_at + 0.002


def test_peek_pages_through_a_queue_and_claims_nothing(store):
    fill(store, "q", b"a", b"b", b"c", tags={"k": "v"})
    store.enqueue("q", b"other")
    first = store.peek("q", limit=2, match={"k": "v"})
    last = store.peek("q", cursor=first.next, prefix={"k": ""})
    assert (bodies(first.messages), bodies(last.messages)) == ([b"a", b"b"], [b"c"])
    assert (last.next, counts(store, "q")) == (None, (4, 0, 0))


def test_messages_are_moved_purged_and_removed(store):
    fill(store, "q", b"a", b"b", tags={"k": "plain"})
    fill(store, "q", b"c", b"d", b"e", tags={"k": "marked"})
    assert store.move("q", "r", limit=1, match={"k": "marked"}) == 1
    assert store.purge("q", prefix={"k": "mark"}) == 2
    assert store.move("q", "r") == 2
    assert bodies(waiting(store, "r")) == [b"c", b"a", b"b"]
    assert (store.remove("r"), store.queues()) == (3, ["q"])
    with raises("not_found"):
        store.remove("r")


def test_a_watch_follows_its_queues(store):
    watch = store.watch(["a", "b"])
    assert not watch.is_readable()
    store.enqueue("b", b"x")
    eventually(watch.is_readable)
    hold(store, "b")
    eventually(lambda: not watch.is_readable())
    watch.close()


def test_a_refused_call_names_its_kind_and_leaves_the_transaction_open(store):
    txn = store.begin()
    for queue in ["", "a/b", "lq.mine"]:
        with raises("invalid"):
            txn.enqueue(queue, b"")
    with raises("invalid"):
        txn.dequeue("q", wait=-1)
    with raises("too_large"):
        txn.enqueue("q", b"", tags={"k": "v" * 256})
    with raises("invalid"):
        store.driver.open("gopher://store")
    txn.enqueue("q", b"x")
    txn.commit()
    assert store.queues() == ["q"]


@pytest.mark.parametrize("user", ["the C driver", "the Tcl package"])
def test_nothing_that_the_c_library_offers_is_left_out(command_for, user):
    """A new call needs a verb in the C driver, and a behaviour above to bring it to the others."""
    if user == "the C driver":
        sources = [ROOT / "tests/languages/drivers" / name for name in ["driver.c", "runs.c"]]
        sources.append(ROOT / "tests/c_library/programs/jobs.c")
        programs = [command_for("c", source)[0] for source in sources]
    else:
        programs = [STAGE / "lib/tcltk/libqueue/libtclqueue.so"]
    used = re.findall(r"lq_\w+", subprocess.check_output(["nm", "-uD", *programs], text=True))
    header = (ROOT / "include/libqueue.h").read_text()
    calls_and_setters = r"^(?:lq_status|void) (lq_\w+)(?<!_free)\((?!const lq_error)"
    offered = set(re.findall(calls_and_setters, header, re.M))
    assert "lq_commit" in offered
    # Tcl's messages are dicts, so it copies their tags itself. And it sets every setting by name.
    # `lq_find_runs` does all that `lq_list_runs` does, as each call with more options does.
    spared = r"lq_enqueue_options_inherit_tags|lq_settings_set_\w+"
    left_out = offered - {*used, *(re.sub("_with$|_as$", "", name) for name in used)}
    assert not [name for name in left_out if not re.fullmatch(f"{spared}|lq_list_runs", name)]
