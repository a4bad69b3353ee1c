"""Many runs in one process, and callers that must not block: asyncio and gevent."""

import asyncio
import os
import random
import threading
import time

import httpx
import libqueue
import pytest
from conftest import bodies
from libqueue._durable import crew
from servers import PATIENCE, eventually

pytestmark = pytest.mark.usefixtures("fresh_start")

present = []


@pytest.fixture(autouse=True)
def nobody_present():
    present.clear()


@libqueue.task
async def meet_async(count):
    present.append(id(asyncio.get_running_loop()))
    while len(present) < count:
        await asyncio.sleep(0.001)


@libqueue.task
def meet(count):
    present.append(None)
    eventually(lambda: len(present) >= count)


async def meeting(count):
    await meet_async(count)


async def meeting_in_a_plain_call(count):
    meet(count)


def test_runs_of_every_kind_are_under_way_at_once_on_one_loop(store):
    kinds = [meet, meet_async, meeting, meeting_in_a_plain_call]
    runs = [store.start(kind, 20) for kind in kinds * 5]
    store.run_worker(kinds, until_idle=True, concurrency=20)
    assert [run.result(0) for run in runs] == [None] * 20
    assert len(set(present) - {None}) == 1


def test_no_more_are_under_way_than_the_concurrency(store):
    most = []

    @libqueue.task
    def count():
        present.append(None)
        most.append(len(present))
        time.sleep(0.002)
        present.pop()

    for _ in range(40):
        count.start()
    store.run_worker([count], until_idle=True, concurrency=3)
    assert (len(most), max(most)) == (40, 3)


def test_a_wait_for_the_store_does_not_block_the_loop(store):
    @libqueue.task
    async def take():
        present.append("waiting")
        with store.transaction() as txn:
            return txn.dequeue("q", wait=PATIENCE).body.decode()

    @libqueue.task
    async def give():
        while not present:
            await asyncio.sleep(0.001)
        store.enqueue("q", "given")

    run, _ = take.start(), give.start()
    store.run_worker([take, give], until_idle=True, concurrency=2)
    assert run.result(0) == "given"


@pytest.mark.parametrize("concurrency", [1, 4])
def test_a_client_of_the_module_serves_one_run_after_another(store, concurrency):
    async def serve(reader, writer):
        while await reader.read(9999):
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")

    client, servers = httpx.AsyncClient(trust_env=False), []

    @libqueue.task
    async def listen():
        servers.append(await asyncio.start_server(serve, "127.0.0.1"))
        return servers[0].sockets[0].getsockname()[1]

    @libqueue.task
    async def get(port):
        return (await client.get(f"http://127.0.0.1:{port}")).text

    async def flow(port):
        return await get(port)

    port = store.run(listen)
    runs = [store.start(kind, port) for kind in [get, flow] * 4]
    store.run_worker([get, flow], until_idle=True, concurrency=concurrency)
    assert [run.result(0) for run in runs] == ["ok"] * 8


@libqueue.task
def look_around(name=None):
    if name:
        os.makedirs(name)
        os.chdir(name)
        os.environ["LQ_PLACE"] = name
    before = os.path.basename(os.getcwd()), os.environ.get("LQ_PLACE")
    time.sleep(0.005)
    assert before == (os.path.basename(os.getcwd()), os.environ.get("LQ_PLACE"))
    return before


def moving(name):
    os.environ["LQ_PLACE"] = name
    return look_around()


def test_a_run_that_changes_the_process_has_it_alone(store, tmp_path):
    calls = [[(look_around, None), (look_around, f"t{it}"), (moving, f"w{it}")] for it in range(6)]
    runs = [[store.start(*call) for call in three] for three in calls]
    store.run_worker([look_around, moving], until_idle=True, concurrency=6)
    assert [[run.result(0) for run in three] for three in runs] == [
        [(tmp_path.name, None), (f"t{it}", f"t{it}"), (tmp_path.name, f"w{it}")] for it in range(6)
    ]
    assert (os.getcwd(), os.environ.get("LQ_PLACE")) == (str(tmp_path), None)


def test_it_is_refused_with_the_remedy_if_its_neighbours_do_not_end(store, monkeypatch):
    @libqueue.task
    def linger():
        eventually(lambda: store.run_info("x").state == "blocked")

    monkeypatch.setattr(crew, "_PATIENCE_SECONDS", 0.01)
    linger.start()
    run = store.start(moving, "here", id="x")
    store.run_worker([linger, moving], until_idle=True, concurrency=2)
    with pytest.raises(libqueue.BlockedError, match=r"py:\d+ changes the environment .* own queue"):
        run.result(0)


def test_runs_that_share_a_process_keep_their_own_seeds(store):
    def flow():
        random.seed(7)
        first = random.random()
        meet(4)
        return first, random.random()

    runs, plain = [store.start(flow) for _ in range(4)], random.Random(7)
    store.run_worker([flow], until_idle=True, concurrency=4)
    assert {run.result(0) for run in runs} == {(plain.random(), plain.random())}


# asyncio as a caller


@libqueue.task
def tell(word):
    libqueue.emit("word", word)
    return word


def test_a_run_can_be_started_followed_and_awaited_while_the_loop_goes_on(store):
    async def main():
        run = await tell.start_async("a")
        with pytest.raises(libqueue.TimeoutError, match="has not finished"):
            await run.result_async(0.01)
        followers = [asyncio.ensure_future(it) for it in (run, store.events_async(run.id, wait=60))]
        await asyncio.sleep(0)
        await asyncio.to_thread(store.run_worker, [tell], until_idle=True)
        result, [event] = await asyncio.gather(*followers)
        return result, event.value, await store.events_async(run.id, 1, libqueue.FOREVER)

    assert asyncio.run(main()) == ("a", "a", [])


def test_a_transaction_can_be_awaited(store):
    async def move():
        async with store.transaction() as txn:
            txn.enqueue("out", (await txn.dequeue_async("in", wait=PATIENCE)).body)

    async def main():
        movers = asyncio.gather(*(move() for _ in range(5)))
        for _ in range(5):
            await store.enqueue_async("in", "x")
        await movers
        txn = store.transaction()
        assert await txn.dequeue_async("in") is None
        txn.enqueue("out", "y")
        await txn.commit_async()
        with pytest.raises(TypeError, match="seconds"):
            await store.transaction().dequeue_async("in", wait="soon")

    asyncio.run(main())
    assert bodies(store, "out") == [b"x"] * 5 + [b"y"]


def test_a_dequeue_that_is_cancelled_has_claimed_nothing(store):
    async def main():
        async with store.transaction() as txn:
            waiting = asyncio.create_task(txn.dequeue_async("q", wait=PATIENCE))
            await asyncio.sleep(0)
            store.enqueue("q", "x")
            eventually(lambda: store.stats("q").claimed)
            waiting.cancel()
            await asyncio.wait([waiting])
            assert waiting.cancelled()

    asyncio.run(main())
    assert store.transaction().dequeue("q").attempt == 1


def test_the_awaitable_calls_are_steps_in_a_workflow(store):
    async def flow():
        await store.enqueue_async("q", "a")
        async with store.transaction() as txn:
            txn.enqueue("q", "b")
        return await (await tell.start_async("c"))

    run = store.start(flow)
    store.run_worker([flow, tell], until_idle=True)
    assert (run.result(0), bodies(store, "q")) == ("c", [b"a", b"b"])


def test_work_takes_a_coroutine_function(store):
    async def shout(message):
        present.append((asyncio.get_running_loop(), threading.current_thread()))
        await asyncio.sleep(3600 if message.body == b"slow" else 0.001)
        return message.body.upper()

    store.configure("in", max_attempts=1)
    for body in ["a", "slow", "b"]:
        store.enqueue("in", body)
    store.work("in", shout, to="out", timeout=0.3, until_empty=True)
    assert (bodies(store, "out"), bodies(store, "in.dead")) == ([b"A", b"B"], [b"slow"])
    assert {thread for _, thread in present} == {threading.current_thread()}
    assert len(set(present)) == 1


def test_waits_let_other_greenlets_run(store, start, tmp_path):
    (tmp_path / "green.py").write_text("""
from gevent import monkey; monkey.patch_all()
import time, gevent, libqueue

store = libqueue.open(sync=False)

@libqueue.workflow
def flow():
    time.sleep(0.01)
    return libqueue.receive("go")

@libqueue.task
def meet(name, other):
    store.enqueue(other, name)
    return store.transaction().dequeue(name, wait=60).body.decode()

def main():
    here = gevent.spawn(store.run, flow, id="here")
    runs = [meet.start(*names) for names in ("ab", "ba")]
    waits = [gevent.spawn(run.result) for run in runs]
    waits.append(gevent.spawn(store.events, runs[0].id, wait=60))
    waits.append(gevent.spawn(store.work, "jobs", lambda job: store.signal("here", "go", "went")))
    gevent.sleep(0.05)
    waits.append(gevent.spawn(store.run_worker, [meet], concurrency=2))
    print(*(it.get() for it in waits[:3]))
    with gevent.Timeout(0.01, False):
        store.transaction().dequeue("nothing", wait=60)
    store.enqueue("jobs", "x")
    print(here.get(), [step.name for step in store.steps("here")])
    store.interrupt()
    gevent.joinall(waits, raise_error=True)
""")
    printed, errors = start("import green; green.main()").communicate(timeout=PATIENCE)
    assert (printed, errors) == ("b a []\nwent ['sleep', 'receive go']\n", "")
