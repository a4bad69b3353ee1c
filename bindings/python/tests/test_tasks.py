"""Tasks, the options of runs and of activities, and what `retry` repeats."""

import asyncio
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import libqueue
import pytest
from servers import eventually

calls = []


@pytest.fixture(autouse=True)
def _no_calls_yet():
    calls.clear()


def work(store, *functions):
    store.run_worker(functions, until_idle=True)


def endings(store, id):
    return [entry.ending for entry in store.history(id)]


@libqueue.task(queue="mail")
def send(to, id=None, subject="Hello"):
    libqueue.emit("progress", {"to": to})
    return to, id, subject


def test_a_task_is_its_function_and_start_gives_it_every_keyword(store):
    assert send("ann") == ("ann", None, "Hello")
    run = send.start("ann", id="8")
    assert (run.info().queue, run.info().needs_worker) == ("mail", True)
    work(store, send)
    assert run.result() == ("ann", "8", "Hello") and run.id != "8"
    assert [(it.name, it.value, it.attempt) for it in store.events(run.id, wait=60)] == [
        ("progress", {"to": "ann"}, 1)
    ]
    assert store.events(run.id, after=1, wait=libqueue.FOREVER) == []


def test_options_go_to_every_way_of_starting(store):
    later = send.options(delay=60, priority=5, group="g", tags={"kind": "a"}, deadline=5)
    later.options(id="a").start("ann")
    store.start(later, "ann", id="b")
    with store.transaction() as txn:
        txn.start(later.options(id="c", queue="other"), "ann")
    store.start(libqueue.options("send", id="d", at=datetime(2100, 1, 1).astimezone()), "ann")
    found = [
        (it.id, it.queue, it.priority) for it in store.runs(state="waiting", newest_first=True)
    ]
    assert found == [("d", "default", 0), ("c", "other", 5), ("b", "mail", 5), ("a", "mail", 5)]
    assert [it.id for it in store.runs(queue="mail", tags={"kind": "a"}, since=0)] == ["a", "b"]
    assert store.run(send.options(id="now"), "bob")[0] == "bob"


def test_a_task_that_a_workflow_calls_is_one_step_with_its_retries(store):
    @libqueue.task(retries=1, backoff=0)
    def flaky():
        calls.append(time.time())
        return 1 / (len(calls) - 1)

    assert store.run(lambda: flaky(), id="r") == 1
    assert [(step.name, step.attempts) for step in store.steps("r")] == [("flaky()", 2)]


def needs_id(id):
    pass


class Shop:
    def refund(self, amount=0):
        pass


@pytest.mark.parametrize(
    ("mistake", "error", "cause"),
    [
        (lambda _: send.start(), TypeError, "missing a required argument: 'to'"),
        (lambda _: send.start("ann", body=""), TypeError, "unexpected keyword argument 'body'"),
        (lambda store: store.start(needs_id, id="8"), TypeError, "`id` names the run"),
        (lambda store: store.start(send.options(id="a"), "ann", id="b"), TypeError, "two ids"),
        (lambda _: send.options(dealy=1), TypeError, "dealy"),
        (lambda _: send.options(delay="soon"), TypeError, "delay: expected seconds"),
        (lambda _: send.options(at=datetime(2100, 1, 1)), ValueError, "no zone"),
        (lambda _: send.options(queue="a/b"), ValueError, "a/b"),
        (lambda _: libqueue.task(retry=3)(needs_id), TypeError, "argument 'retry'"),
        (lambda _: libqueue.task(retry_on=[OSError])(needs_id), TypeError, "retry_on"),
        (lambda _: libqueue.task(timeout=0)(needs_id), ValueError, "timeout"),
        (lambda _: libqueue.task(cron="@daily")(needs_id), TypeError, "missing"),
        (lambda _: libqueue.task(cron="0 0 30 2 *")(lambda: 0), ValueError, "never fires"),
        (
            lambda _: libqueue.task(cron="@daily", tz="Berlin")(lambda: 0),
            ValueError,
            "no time zone",
        ),
        (lambda _: libqueue.task(Shop.refund), TypeError, "Shop.refund() is a method"),
        (lambda _: libqueue.workflow(Shop.refund).start(5), AttributeError, "start"),
        (lambda _: libqueue.task(tz="UTC")(lambda: 0), TypeError, "need cron"),
        (lambda _: libqueue.workflow(retries=1)(needs_id), TypeError, "argument 'retries'"),
        (lambda store: store.configure_runs("q", keep="long"), ValueError, "keep"),
    ],
)
def test_a_mistake_is_refused_when_it_is_made(store, mistake, error, cause):
    with pytest.raises(error, match=re.escape(cause)):
        mistake(store)
    assert store.runs() == []


@pytest.mark.parametrize(
    ("errors", "attempts"),
    [
        ([OSError, OSError, KeyError], 3),
        ([libqueue.Reject], 1),
        ([OSError] * 9, 4),
        ([SystemExit], 1),
    ],
)
@pytest.mark.parametrize("kind", ["task", "activity"])
def test_only_some_errors_are_retried_and_each_traceback_is_kept(store, kind, errors, attempts):
    def flaky():
        calls.append(libqueue.idempotency_key())
        raise errors[len(calls) - 1](len(calls))

    marked = getattr(libqueue, kind)(retries=3, backoff=0, retry_on=(OSError, libqueue.Reject))(
        flaky
    )
    function = marked if kind == "task" else lambda: marked()
    run = store.start(function, id="r")
    work(store, function)
    with pytest.raises(errors[attempts - 1], match=str(attempts)):
        run.result()
    assert calls == ["r:1"] * attempts
    assert ["in flaky" in it.outcome for it in store.history("r")] == [True] * attempts


def sleeping():
    time.sleep(600)


def swallowing():
    while True:
        try:
            time.sleep(0.001)
        except Exception:
            continue


def backtracking():
    re.match("(a*)*b", "a" * 99)


async def awaiting():
    await asyncio.sleep(600)


def yielding():
    yield time.sleep(600)


@pytest.mark.parametrize("hang", [sleeping, swallowing, backtracking, awaiting, yielding])
def test_a_timeout_is_a_failed_attempt_that_shows_where_the_call_was(store, hang):
    options = {"timeout": 0.05, "retries": 1, "backoff": 0, "retry_on": KeyError}
    activity = libqueue.activity(**options)(hang)

    async def in_a_loop():
        await activity()

    functions = [in_a_loop if hang is awaiting else lambda: activity()]
    functions += [] if hang is yielding else [libqueue.task(**options)(lambda: hang())]
    for id, function in zip("ab", functions, strict=False):
        with pytest.raises(libqueue.TimeoutError, match="after 50ms"):
            store.run(function, id=id)
        assert endings(store, id) == ["timed_out"] * 2
        assert hang is awaiting or f"in {hang.__name__}" in store.history(id)[0].outcome


def test_a_timeout_ends_a_call_on_another_thread_and_no_interrupt_strays(store):
    with ThreadPoolExecutor() as pool, pytest.raises(TimeoutError):
        pool.submit(store.run, libqueue.task(timeout=0.05)(lambda: swallowing())).result()

    @libqueue.task(timeout=0.002)
    def close_call(seconds):
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            pass

    for number in range(300):
        close_call.start(0.001 + number / 150_000)
    work(store, close_call)
    assert {run.state for run in store.runs(workflow="close_call")} <= {"done", "failed"}


def test_a_cancel_interrupts_a_task_and_only_force_a_plain_activity(store):
    @libqueue.workflow
    def careful():
        try:
            libqueue.activity(sleeping)()
        except libqueue.Cancelled:
            store.enqueue("cleaned", "up")
            raise

    hung = libqueue.task(name="hung")(lambda: sleeping())
    runs = [hung.start(), careful.start()]

    def cancel_each():
        for run, force in zip(runs, [False, True], strict=True):
            eventually(lambda run=run: run.info().step)
            run.cancel(force=force)

    threading.Thread(target=cancel_each).start()
    work(store, hung, careful)
    assert [run.info().state for run in runs] == ["cancelled"] * 2
    assert store.stats("cleaned").ready == 1


@libqueue.activity
def effect(name):
    calls.append((name, libqueue.idempotency_key()))
    if name in broken:
        raise KeyError("id")


broken = set()


def handled_and_then_alike():
    try:
        effect("look up")
    except KeyError:
        for _ in range(3):
            effect("charge")
        raise KeyError("id")  # noqa: B904


def reworded():
    effect("charge")
    try:
        effect("look up")
    except KeyError:
        raise ValueError("no such customer") from None


def compensated():
    effect("charge")
    try:
        effect("look up")
    except KeyError as error:
        effect("refund")
        time.sleep(0.06)
        raise ValueError("no such customer") from error
    effect("mail")


@pytest.mark.parametrize(
    ("workflow", "repeated"),
    [(handled_and_then_alike, []), (reworded, ["look up"]), (compensated, ["look up", "mail"])],
)
def test_a_retry_makes_the_call_that_ended_the_run_and_no_earlier_one(store, workflow, repeated):
    broken.add("look up")
    run = store.start(workflow)
    eventually(lambda: work(store, workflow) or run.info().state == "failed")
    first = list(calls)
    broken.clear()
    store.retry(run.id)
    work(store, workflow)
    assert [name for name, _ in calls[len(first) :]] == repeated
    assert len({key for _, key in calls}) == len(set(calls))


def test_a_task_in_a_workflow_is_a_child_and_is_retried_with_it(store):
    child = libqueue.task(name="child")(lambda: effect("child"))

    def parent():
        run = child.start()
        run.result()
        return run.info().state

    broken.add("child")
    with pytest.raises(KeyError):
        store.run(parent, id="p")
    broken.clear()
    store.retry("p")
    assert store.run(parent, id="p") == "done"
    assert calls == [("child", "p:1:1")] * 2
    assert [step.name for step in store.steps("p")][2].endswith("info()")


def test_a_block_that_meets_a_conflict_is_run_again(store):
    @libqueue.pure
    def meddle():
        if not calls:
            calls.append(threading.Thread(target=store.run, args=(add,)))
            calls[0].start()
            calls[0].join()

    def add():
        with store.transaction() as txn:
            total = int(txn.table("t").get("n", 0)) + 1
            meddle()
            txn.table("t")["n"] = str(total)
        return total

    assert store.run(add) == 2


def test_type_checkers_see_a_tasks_arguments_and_result(tmp_path):
    lines = [
        "import libqueue",
        "@libqueue.task(retries=1)\ndef add(a: int, *, id: str = '') -> int: return a",
        "@libqueue.workflow\nasync def flow() -> str: return ''",
        "fine: int = add.options(delay=1).start(1, id='x').result() + add(2)",
        "also: str = flow.start().result()",
        "add.start('one')",
        "add.options(dealy=1)",
        "wrong: str = add.start(1).result()",
    ]
    (tmp_path / "app.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--strict", "app.py"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert re.findall(r"app.py:(\d+): error", report) == ["8", "9", "10"], report
