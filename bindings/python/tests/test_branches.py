"""asyncio and thread pools in a workflow: as in plain Python, and the same after a crash."""

import asyncio
import json
import os
import queue
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import branching
import httpx
import libqueue
import pytest
from libqueue._durable.runtime import branches
from libqueue._durable.state import OWNER

pytestmark = pytest.mark.usefixtures("fresh_start")

HAS_TASK_GROUPS = sys.version_info >= (3, 11)
seen = []


@pytest.fixture(autouse=True)
def nothing_seen():
    seen.clear()


@libqueue.pure
def see(what):
    seen.append(what)


def lines(name):
    return Path(name).read_text().splitlines() if Path(name).exists() else []


def replayed(store, id, workflow):
    """What a copy of the run gives, which has all its steps and so makes no call."""
    copy = store.fork(id, len(store.steps(id)) + 1)
    store.run_worker([workflow], until_idle=True)
    return copy.result(0)


@pytest.mark.parametrize(
    "name", ["gathering", "as_they_complete", "waiting", "pooling", "mixing", "explicit"]
)
def test_branches_with_random_delays_are_killed_after_each_step(store, name):
    workflow, items = getattr(branching, name), range(branching.COUNT)
    for count in range(1, 2 * len(items) + 1):
        for file in ("calls", "list"):
            Path(file).unlink(missing_ok=True)
        if (pid := os.fork()) == 0:
            branching.die_after(count)
            try:
                store.run(workflow, id=str(count))
            finally:
                os._exit(1)
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL
        before, begun = lines("list"), lines("calls")
        finished = {json.loads(it.outcome) for it in store.steps(str(count)) if it.attempts}

        results, shared = store.run(workflow, id=str(count))
        assert results == [f"{item} b" for item in items]
        assert sorted(shared) == [f"{item} {part}" for item in items for part in "ab"]
        assert shared[: len(before)] == before
        calls = [line.rsplit(" ", 1) for line in lines("calls")]
        assert finished.isdisjoint(call for call, _ in calls[len(begun) :])
        # A call that is made again keeps its key, and no other call has that.
        assert len(set(map(tuple, calls))) == len({key for _, key in calls}) == len(shared)


# Random programs, whose results do not depend on timing, though the order of their events does.


@libqueue.activity
async def leaf(label, kind):
    await asyncio.sleep(3600 if kind == "hang" else branching.pause() / 3)
    if kind == "fail":
        raise ValueError(label)
    return label


@libqueue.pure
def trace(event):
    execution = OWNER.get()
    seen.append((execution and execution.run.step_number(), event))


def grow(chance, depth):
    kinds = ["gather", "first error", "in time", "too slow", "race", "cancel", "in turn"]
    if depth == 0 or chance.random() < 0.15:
        return [chance.choice(["ok", "ok", "fail", "sleep"])]
    kind = chance.choice(kinds + ["group", "deadline"] * HAS_TASK_GROUPS)
    return [kind, *(grow(chance, depth - 1) for _ in range(chance.randint(1, 3)))]


async def hang(label, *beside):
    try:
        await asyncio.gather(leaf(label, "hang"), *(attempt(it, label + "b") for it in beside))
    finally:
        trace(f"{label} unwinds")
        await leaf(label + " cleanup", "ok")


async def attempt(tree, label):
    try:
        result = await evaluate(tree, label)
    except Exception as error:
        result = type(error).__name__, [str(it) for it in getattr(error, "exceptions", [error])]
    trace(f"{label} ends")
    return result


async def evaluate(tree, label):
    kind, *children = tree
    trace(f"{label} begins")

    def each():
        return [attempt(child, f"{label}.{at}") for at, child in enumerate(children)]

    if kind in ("ok", "fail"):
        return await leaf(label, kind)
    if kind == "sleep":
        return await asyncio.sleep(0.002, label)
    if kind == "in turn":
        return [await attempt(child, f"{label}.{at}") for at, child in enumerate(children)]
    if kind == "gather":
        return await asyncio.gather(*each(), leaf(label, "ok"))
    if kind == "first error":
        return await asyncio.gather(*each(), leaf(label, "fail"))
    if kind == "in time":
        return await asyncio.wait_for(asyncio.gather(*each()), 3600)
    if kind == "too slow":
        return await asyncio.wait_for(hang(label, children[0]), 0.004)
    if kind == "deadline":
        async with asyncio.timeout(0.004):
            await asyncio.gather(*each(), hang(label))
    if kind == "group":
        async with asyncio.TaskGroup() as group:
            group.create_task(hang(label, children[0]))
            group.create_task(leaf(label, "fail"))
    loser = asyncio.create_task(hang(label, children[-1]))
    try:
        if kind == "race":
            winner = asyncio.create_task(attempt(children[0], label + "w"))
            [first], _ = await asyncio.wait([loser, winner], return_when=asyncio.FIRST_COMPLETED)
            result = first.result()
        else:
            result = await leaf(label, "ok")
    finally:
        loser.cancel()
    await asyncio.wait([loser])
    return result, loser.cancelled()


async def program(tree):
    return await attempt(tree, "t")


@pytest.mark.parametrize("seed", range(int(os.environ.get("LQ_SEEDS", 30))))
def test_a_random_program_gives_what_plain_asyncio_does_from_any_step_on(store, seed):
    chance = random.Random(seed)
    tree = grow(chance, 3)
    expected = asyncio.run(program(tree))
    seen.clear()
    assert store.run(program, tree, id="first") == expected
    first, count = seen[:], len(store.steps("first"))
    for step in {count + 1, *(chance.randint(1, count) for _ in range(3))}:
        seen.clear()
        copy = store.fork("first", step)
        while copy.info().finished_at is None and copy.info().state != "blocked":
            store.run_worker([program], until_idle=True)
            events, seen[:] = seen[:], []
            before = [event for event in first if event[0] <= step]
            assert events[: len(before)] == before
        assert copy.result(0) == expected


# Waits, retries and limits


async def racing_for_approval():
    async def approval(name):
        return libqueue.receive(name)

    tasks = [asyncio.create_task(approval(it)) for it in ("yes", "no")]
    tasks.append(asyncio.create_task(asyncio.sleep(3600, "nobody")))
    [first], _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    return first.result()


def approving_in_threads():
    with ThreadPoolExecutor() as pool:
        return list(pool.map(libqueue.receive, ["yes", "no"]))


def test_a_run_parks_while_all_its_branches_wait_and_any_of_them_wakes_it(store):
    racing, both = store.start(racing_for_approval), store.start(approving_in_threads)
    threads = threading.active_count()

    def work():
        store.run_worker([racing_for_approval, approving_in_threads], until_idle=True)

    work()
    assert {it.id for it in store.runs(signal="yes")} == {racing.id, both.id}
    assert racing.info().due_at is not None
    for run in (racing, both):
        store.signal(run.id, "no", 1)
    work()
    assert (racing.result(0), both.info().state) == (1, "waiting")
    store.signal(both.id, "yes", 2)
    work()
    assert both.result(0) == [2, 1]
    while threading.active_count() > threads + 1:
        time.sleep(0.001)


@libqueue.activity
async def until_seen(what):
    while what not in seen:
        await asyncio.sleep(0.001)


def test_a_branch_gets_its_signal_while_another_is_in_an_activity(store):
    async def flow():
        async def listen():
            see("listening")
            see(libqueue.receive("go"))

        await asyncio.gather(until_seen("heard"), listen())

    def send():
        asyncio.run(until_seen("listening"))
        store.signal("x", "go", "heard")

    sender = threading.Thread(target=send)
    sender.start()
    store.run(flow, id="x")
    sender.join()


@libqueue.activity(retries=2, backoff=0.06)
def flaky(name):
    seen.append(name)
    if seen.count(name) < 3:
        raise OSError(name)
    return name


@libqueue.activity(timeout=0.05, retries=1, backoff=0)
async def stuck():
    seen.append("stuck")
    await asyncio.sleep(3600)


async def retrying():
    async def call(name):
        return flaky(name)

    results = await asyncio.gather(call("a"), call("b"), stuck(), return_exceptions=True)
    return *results[:2], type(results[2]).__name__


def test_each_branch_has_its_own_retries_and_time_limit(store):
    run = store.start(retrying)
    while run.info().finished_at is None:
        store.run_worker([retrying], until_idle=True)
    assert run.result(0) == ("a", "b", "TimeoutError")
    assert seen[:3] == ["a", "b", "stuck"] and len(seen) == 8
    assert sorted(it.attempts for it in store.steps(run.id)) == [2, 3, 3]


@libqueue.task
def child(value):
    return value * 2


async def fanning_out():
    return await asyncio.gather(*(child.start(it) for it in range(20)))


@pytest.mark.parametrize("has_worker", [True, False])
def test_runs_can_be_awaited_together(store, has_worker):
    if has_worker:
        store.start(fanning_out, id="x")
        store.run_worker([fanning_out, child], until_idle=True)
    assert store.run(fanning_out, id="x") == list(range(0, 40, 2))


def test_threads_pass_work_through_a_queue_whose_timeout_is_replayed(store):
    def flow():
        items, got = queue.Queue(1), []

        def consume():
            try:
                while True:
                    got.append(items.get(timeout=0.2))
            except queue.Empty:
                return got

        with ThreadPoolExecutor() as pool:
            consumer = pool.submit(consume)
            for item in range(3):
                items.put(branching.load(item, "a"))
            return consumer.result()

    assert store.run(flow, id="x") == ["0 a", "1 a", "2 a"] == replayed(store, "x", flow)
    assert len(lines("calls")) == 3


def test_a_task_that_only_yields_does_not_starve_the_others(store):
    async def flow():
        task, spins = asyncio.create_task(leaf("x", "ok")), 0
        while not task.done():
            await asyncio.sleep(0)
            spins += 1
        return spins

    assert store.run(flow, id="x") == replayed(store, "x", flow)


# Cancelling and retrying the whole run


@libqueue.activity
def cancel_own_run():
    libqueue.open().cancel(libqueue.run_id())


async def cancelled_tasks():
    async def sleeper():
        try:
            await asyncio.sleep(3600)
        finally:
            await leaf("branch's cleanup", "ok")

    async def canceller():
        cancel_own_run()
        await leaf("too late", "ok")

    try:
        await asyncio.gather(sleeper(), sleeper(), canceller(), return_exceptions=True)
        await leaf("too late", "ok")
    finally:
        await leaf("cleanup", "ok")


def cancelled_threads():
    try:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(cancel_own_run)
            list(pool.map(branching.load, ["too late"] * 5, "abcde"))
    finally:
        branching.load("cleanup", "a")


@pytest.mark.parametrize(
    ("workflow", "cleanup"),
    [(cancelled_tasks, ["branch's cleanup"] * 2 + ["cleanup"]), (cancelled_threads, ["cleanup a"])],
)
def test_a_cancellation_reaches_every_branch_and_each_can_clean_up(store, workflow, cleanup):
    with pytest.raises(libqueue.CancelledError):
        store.run(workflow, id="x")
    done = [it.outcome for it in store.steps("x") if it.name in ("leaf()", "load()")]
    assert [json.loads(it) for it in done if it.startswith('"')] == cleanup


@libqueue.activity
async def fails_once():
    await until_seen("quick is done")
    seen.append("attempt")
    assert seen.count("attempt") > 1


def test_a_retry_makes_the_failed_call_again_and_none_that_finished_before_it(store):
    async def quick():
        await branching.fetch(1, "a")
        see("quick is done")

    async def flow():
        await asyncio.gather(fails_once(), quick())

    with pytest.raises(AssertionError):
        store.run(flow, id="x")
    store.retry("x")
    store.run(flow, id="x")
    assert len(lines("calls")) == 1


# What branches share


class Agent:
    def __init__(self):
        self.history, self.tasks = [], []

    @libqueue.activity
    async def call(self, tool):
        await asyncio.sleep(branching.pause())
        return tool

    async def use(self, tool):
        await leaf("first", "ok")
        entry = {}
        self.history.append(entry)
        self.tasks.append(asyncio.current_task())
        entry["result"] = await self.call(tool)


def test_branches_may_change_an_object_that_their_activities_are_given(store):
    async def flow():
        agent = Agent()
        await asyncio.gather(*map(agent.use, range(6)))
        return [entry["result"] for entry in agent.history], len(set(agent.tasks))

    order, tasks = store.run(flow, id="x")
    assert (sorted(order), tasks) == ([*range(6)], 6)
    assert replayed(store, "x", flow) == (order, tasks)


def test_what_overlapping_activities_do_to_their_arguments_is_replayed(store):
    @libqueue.activity
    async def fill(row, rows, limit):
        async with limit:
            await asyncio.sleep(branching.pause())
        row["square"] = row["n"] ** 2
        rows.append(row)

    async def flow():
        own, rows, limit = [{"n": it} for it in range(5)], [], asyncio.Semaphore(2)
        await asyncio.gather(*(fill(row, rows, limit) for row in own))
        return rows, all(any(row is it for it in own) for row in rows[-1:])

    rows, _ = store.run(flow, id="x")
    assert sorted(row["square"] for row in rows) == [0, 1, 4, 9, 16]
    with pytest.warns(RuntimeWarning, match="while other branches go on"):
        assert replayed(store, "x", flow)[0] == rows


def test_requests_and_streams_of_one_client_overlap_and_are_steps(store, site, tmp_path):
    async def flow():
        async def stream(client, path):
            async with client.stream("GET", site + path) as response:
                await until_seen("fetched")
                size = len(await response.aread())
            return size

        async def fetch(client, path):
            size = len((await client.get(site + path)).content)
            see("fetched")
            return size

        async with httpx.AsyncClient(trust_env=False) as client:
            return await asyncio.gather(
                stream(client, "/"), stream(client, "/"), fetch(client, "/")
            )

    with pytest.warns(RuntimeWarning, match="is one activity"):
        sizes = store.run(flow, id="x")
    seen.clear()
    assert len(set(sizes)) == 1 and replayed(store, "x", flow) == sizes
    assert len(lines(tmp_path / "requests")) == 3


# Refusals


async def woken_by_an_activity():
    @libqueue.activity
    async def produce(items):
        await asyncio.sleep(0.001)
        items.put_nowait(1)

    items = asyncio.Queue()
    await asyncio.gather(produce(items), items.get())


async def too_many():
    await asyncio.gather(*(asyncio.sleep(1) for _ in range(branches.MAX_BRANCHES + 1)))


def on_a_loop_of_its_own():
    asyncio.new_event_loop().run_until_complete(asyncio.gather(leaf("x", "ok")))


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize(
    ("workflow", "reason"),
    [
        (woken_by_an_activity, "has a branch that is woken by an activity"),
        (too_many, r"test_branches.py:\d+ has more than 10000 branches at once; do the work in"),
        (on_a_loop_of_its_own, "calls asyncio.gather.. outside libqueue's event loop"),
    ],
)
def test_what_a_replay_could_not_repeat_is_refused(store, workflow, reason):
    with pytest.raises(libqueue.BlockedError, match=reason):
        store.run(workflow)


def test_a_replay_whose_branches_make_other_calls_has_diverged(store):
    async def flow():
        await asyncio.gather(*(leaf(it, "ok") for it in labels()))

    labels = libqueue.pure(lambda: "ab" if not seen else "ba")
    store.run(flow, id="x")
    seen.append("changed")
    with pytest.raises(libqueue.DivergedError, match="calls it with other arguments"):
        replayed(store, "x", flow)


def test_lq_draws_branches_side_by_side(store):
    async def flow():
        async def twice():
            await leaf("a", "ok")
            see("first")
            await until_seen("second")

        async def between():
            await until_seen("first")
            see("second")
            await asyncio.sleep(3600)

        await asyncio.gather(twice(), between())

    store.start(flow, id="x")
    store.run_worker([flow], until_idle=True)
    shown = subprocess.check_output(
        [f"{os.environ['LQ_STAGE']}/bin/lq", "runs", "show", "x"], text=True
    )
    rows = [line.split()[:5] for line in shown.splitlines()[-4:]]
    assert [" ".join(row).partition(" done")[0].partition(" waiting")[0] for row in rows] == [
        "1 | 1 leaf()",
        "2 | | 2 until_seen()",
        "3 | 1 | until_seen()",
        "- | 2 sleep",
    ]


@libqueue.activity
async def undo(name, delay):
    await asyncio.sleep(delay)
    seen.append(name)


async def book(number):
    try:
        await asyncio.sleep(3600)
    finally:
        await undo(number, 0.02 * number)


async def book_together():
    await asyncio.gather(*map(book, range(3)))


async def book_as_a_group():
    try:
        async with asyncio.TaskGroup() as group:
            for number in range(3):
                group.create_task(book(number))
    except libqueue.Cancelled:
        await undo("all", 0)


@pytest.mark.parametrize("workflow", [book_together, *[book_as_a_group] * HAS_TASK_GROUPS])
def test_the_first_branch_to_clean_up_does_not_cut_the_others_short(store, workflow):
    run = store.start(workflow)
    store.run_worker([workflow], until_idle=True)
    store.cancel(run.id)
    store.run_worker([workflow], until_idle=True)
    assert set(seen) == {0, 1, 2, *["all"] * (workflow is book_as_a_group)}


def poll_a_pool():
    with ThreadPoolExecutor(2) as pool:
        future = pool.submit(os.getpid)
        while not future.done():
            pass
    return future.result()


def test_a_loop_that_polls_a_future_lets_it_finish(store):
    assert store.run(poll_a_pool, id="r") == replayed(store, "r", poll_a_pool) == os.getpid()


@libqueue.activity
async def download(chunks):
    chunks.append("first")
    await asyncio.sleep(0.1)


async def monitor():
    chunks = []
    task = asyncio.create_task(download(chunks))
    await undo("meanwhile", 0)
    has_begun = bool(chunks)
    await task
    return has_begun


def test_a_replay_warns_of_a_change_that_another_branch_may_have_seen_early(store):
    store.run(monitor, id="r")
    with pytest.warns(RuntimeWarning, match="changes a list while other branches go on"):
        replayed(store, "r", monitor)
