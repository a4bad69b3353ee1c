"""The ready worker loop."""

import signal
import sys
import time

import libqueue
import pytest
from conftest import bodies
from servers import eventually


def test_each_job_is_done_retried_or_rejected(store, caplog):
    def handle(job):
        if job.body == b"bad":
            raise libqueue.Reject("malformed")
        if job.body == b"hopeless" or (job.body == b"flaky" and job.attempt == 1):
            raise OSError("no luck with \udcff")
        return None if job.body == b"silent" else job.body.upper()

    store.configure("jobs", backoff=0.001)
    for body in ["good", "bad", "flaky", "hopeless", "silent"]:
        store.enqueue("jobs", body, tags={"name": body})
    store.enqueue("jobs", "for tomorrow", delay=86400)
    store.work("jobs", handle, to="results", until_empty=True)

    results = store.peek("results").messages
    assert [(m.body, m.tags["name"]) for m in results] == [(b"GOOD", "good"), (b"FLAKY", "flaky")]
    assert [m.tags["lq.reason"] for m in store.peek("jobs.dead").messages] == [
        "malformed",
        "max_attempts (5): OSError: no luck with \\udcff",
    ]
    assert sum(bool(record.exc_info) for record in caplog.records) == 6
    assert "was rejected: malformed" in caplog.text and 'is in "jobs.dead"' in caplog.text


def test_interrupt_lets_the_present_job_finish_and_takes_no_more(store):
    for body in "ab":
        store.enqueue("jobs", body)
    store.work("jobs", lambda job: store.interrupt() or job.body, to="results")
    assert (bodies(store, "results"), bodies(store, "jobs")) == ([b"a"], [b"b"])


def test_ctrl_c_returns_the_job_without_counting_an_attempt(store):
    def interrupted(job):
        raise KeyboardInterrupt

    store.enqueue("jobs", b"x")
    with pytest.raises(KeyboardInterrupt):
        store.work("jobs", interrupted)
    assert store.peek("jobs").messages[0].attempt == 1


def test_a_job_that_outlives_its_lease_is_done_again_with_one_result(store):
    def slow_at_first(job):
        if job.attempt == 1:
            eventually(lambda: store.stats("jobs").ready == 1)
            store.configure("jobs", lease=None)
        return str(job.attempt)

    store.configure("jobs", lease=0.001)
    store.enqueue("jobs", b"x")
    store.work("jobs", slow_at_first, to="results", until_empty=True)
    assert bodies(store, "results") == [b"2"]


@pytest.mark.parametrize(("function", "to"), [(None, None), (repr, "a/b")])
def test_a_wrong_argument_costs_no_job_an_attempt(store, function, to):
    store.enqueue("jobs", b"x")
    with pytest.raises((TypeError, libqueue.InvalidError)):
        store.work("jobs", function, to=to, until_empty=True)
    assert store.peek("jobs").messages[0].attempt == 1


def test_a_jobs_own_exit_or_overrun_fails_it_and_a_signal_handlers_exit_ends_the_worker(store):
    ways = {b"exit": lambda: sys.exit(0), b"hang": lambda: time.sleep(600)}
    ways[b"signal"] = lambda: signal.raise_signal(signal.SIGUSR1)
    store.configure("jobs", max_attempts=1)
    for body in ways:
        store.enqueue("jobs", body)
    before = signal.signal(signal.SIGUSR1, lambda *_: sys.exit(7))
    with pytest.raises(SystemExit, match="7"):
        store.work(["first", "jobs"], lambda job: ways[job.body](), timeout=0.5)
    signal.signal(signal.SIGUSR1, before)
    assert bodies(store, "jobs.dead") == [b"exit", b"hang"]
    assert [job.attempt for job in store.peek("jobs").messages] == [1]


def test_the_queues_lease_is_renewed(store):
    def slow(job):
        claimed_at = time.monotonic()
        eventually(lambda: store.stats("jobs").ready or time.monotonic() > claimed_at + 2)
        return str(job.attempt)

    store.configure("jobs", lease=0.8)
    store.enqueue("jobs", b"x")
    store.work("jobs", slow, to="results", until_empty=True)
    assert bodies(store, "results") == [b"1"]


def test_a_job_that_is_rejected_in_a_dead_queue_waits_for_its_retry(store):
    def reject(job):
        raise libqueue.Reject("still bad")

    store.enqueue("jobs.dead", b"x")
    store.work("jobs.dead", reject, until_empty=True)
    assert store.stats("jobs.dead").retrying == 1
