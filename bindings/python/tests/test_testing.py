"""`libqueue.testing`, as a user's tests would use it."""

import asyncio
import os
import sys
import time
from datetime import date, datetime, timedelta, timezone
from unittest import mock

import libqueue
import libqueue.testing
import pytest

THIS = sys.modules[__name__]


@pytest.fixture
def store(monkeypatch):
    """Without the functions that other tests have marked."""
    monkeypatch.setattr(libqueue.testing, "MARKED", {})
    with libqueue.testing.store() as store:
        yield store


@libqueue.activity
def send(text):
    raise AssertionError("a test must not send mail")


@libqueue.activity
async def fetch():
    raise AssertionError("nor fetch anything")


def remind():
    send("welcome")
    try:
        return libqueue.receive("paid", timeout=timedelta(days=3))
    except TimeoutError:
        send("reminder")
        time.sleep(0.01)


@libqueue.workflow(explicit=True)
def remind_explicitly():
    send("welcome")
    libqueue.sleep(timedelta(days=3))
    send("reminder")
    libqueue.sleep(0.01)


@pytest.mark.parametrize("workflow", [remind, remind_explicitly])
def test_time_passes_only_when_told_to_and_a_mock_is_called_once(store, workflow):
    run = store.start(workflow)
    with mock.patch.object(THIS, "send") as sent:
        store.advance(timedelta(days=3), microseconds=-1)
        assert sent.mock_calls == [mock.call("welcome")]
        store.advance(microseconds=1)
        assert (sent.mock_calls[1:], run.info().state) == ([mock.call("reminder")], "waiting")
        store.advance(0.01)
        assert (sent.call_count, run.info().state) == (2, "done")


def test_a_result_skips_sleeps_and_backoffs_and_the_workflow_sees_that_time(store):
    def child():
        time.sleep(3600)
        return time.time(), datetime.now(timezone.utc), date.today()

    async def flow():
        return await asyncio.gather(fetch(), asyncio.sleep(86_400), libqueue.start(child))

    flaky = libqueue.activity(
        mock.AsyncMock(side_effect=[OSError, "fetched"]), retries=1, backoff=60
    )
    began = store.now
    with mock.patch.object(THIS, "fetch", flaky):
        fetched, _, (seconds, now, today) = store.run(flow)
    assert (fetched, now - began, store.now - began) == (
        "fetched",
        timedelta(hours=1),
        timedelta(1),
    )
    assert (seconds, today) == (now.timestamp(), now.astimezone().date())


def test_a_result_that_could_never_come_is_a_timeout_at_once(store):
    def flow():
        time.sleep(10)
        return libqueue.receive("never")

    run, began = store.start(flow), store.now
    for timeout, passed in [(9, 0), (None, 10)]:
        with pytest.raises(libqueue.TimeoutError, match="it is waiting"):
            run.result(timeout)
        assert store.now - began == timedelta(seconds=passed)


def test_schedules_deadlines_and_delayed_messages_fall_due_on_the_default_store(store):
    times = []

    @libqueue.task
    def tick():
        times.append(libqueue.open().now)

    began = store.now
    store.add_schedule("tick", every=3600, start=tick)
    late = tick.options(delay=7200, deadline=1).start()
    libqueue.open().enqueue("q", "x", delay=7200)
    store.advance(hours=1, minutes=59)
    assert store.stats("q").ready == 0
    store.advance(minutes=61)
    assert [round((it - began) / timedelta(hours=1)) for it in times] == [1, 2, 2, 3]
    assert (late.info().state, store.stats("q").ready) == ("done", 1)


def test_closing_it_leaves_nothing_behind(monkeypatch):
    monkeypatch.setenv("LQ_STORE", "earlier")
    with libqueue.testing.store() as store:
        assert os.environ["LQ_STORE"] == store.location
    assert (os.environ["LQ_STORE"], os.path.exists(store.location)) == ("earlier", False)


@libqueue.task
async def echo(value):
    return value


def test_an_async_test_awaits_an_async_task(store):
    async def test():
        return await (await echo.start_async(3))

    assert asyncio.run(test()) == 3


@libqueue.activity
async def hang():
    await asyncio.sleep(3600)


async def impatient():
    try:
        await asyncio.wait_for(hang(), 0.05)
    except asyncio.TimeoutError:
        return "too slow"


def test_a_timeout_around_an_activity_passes(store):
    began = store.now
    assert store.run(impatient) == "too slow"
    assert store.now - began <= timedelta(seconds=0.05)


def test_a_mock_can_have_the_activitys_signature(store):
    with mock.patch.object(THIS, "send", autospec=True, return_value=None) as sent:
        store.run(remind)
    assert sent.call_args_list == [mock.call("welcome"), mock.call("reminder")]
