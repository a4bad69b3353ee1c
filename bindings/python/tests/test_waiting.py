"""Waits beside threads, signals and event loops."""

import asyncio
import select
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import libqueue
import pytest
from conftest import is_asleep
from servers import PATIENCE, eventually


def test_other_threads_run_during_a_wait_and_cannot_use_its_transaction(store):
    txn = store.transaction()
    with ThreadPoolExecutor(1) as pool:
        thread_id = pool.submit(threading.get_native_id).result()
        waiting = pool.submit(txn.dequeue, "q", wait=PATIENCE)
        eventually(lambda: waiting.running() and is_asleep(thread_id))

        def is_refused():
            try:
                txn.table("t")
            except libqueue.InvalidError as error:
                return "another call" in str(error)

        eventually(is_refused)
        store.enqueue("q", b"x")
        assert waiting.result().body == b"x"


@pytest.mark.parametrize(
    "wait",
    [
        "txn.dequeue('empty', wait=libqueue.FOREVER)",
        "txn.join(['a', 'b'], on='k', wait=3600)",
        "txn.enqueue('full', b'', wait=libqueue.FOREVER); txn.commit()",
        "store.work('empty', print)",
    ],
)
def test_ctrl_c_ends_a_wait(store, start, wait):
    store.configure("full", max_length=1)
    store.enqueue("full", b"")
    waiter = start(f"""
        import libqueue, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        store = libqueue.open(sync=False)
        txn = store.transaction()
        print("waiting")
        {wait}
    """)
    waiter.stdout.readline()
    eventually(lambda: is_asleep(waiter.pid))
    waiter.send_signal(signal.SIGINT)
    assert waiter.wait(PATIENCE) == -signal.SIGINT
    assert waiter.stderr.read().endswith("KeyboardInterrupt\n")


def test_a_wait_goes_on_after_a_handler_that_does_not_raise(store):
    previous = signal.signal(signal.SIGUSR1, lambda *_: store.enqueue("q", b"from the handler"))
    main = threading.main_thread()

    def send():
        eventually(lambda: is_asleep(main.native_id))
        signal.pthread_kill(main.ident, signal.SIGUSR1)

    with ThreadPoolExecutor(1) as pool, store.transaction() as txn:
        pool.submit(send)
        assert txn.dequeue("q", wait=PATIENCE).body == b"from the handler"
    signal.signal(signal.SIGUSR1, previous)


def test_a_program_can_exit_while_a_daemon_thread_waits(store, start):
    program = start("""
        import libqueue, sys, threading
        txn = libqueue.open().transaction()
        thread = threading.Thread(target=lambda: txn.dequeue("q", wait=3600), daemon=True)
        thread.start()
        print(thread.native_id)
        sys.stdin.readline()
    """)
    thread_id = program.stdout.readline().strip()
    eventually(lambda: is_asleep(thread_id))
    print(file=program.stdin, flush=True)
    assert (program.wait(PATIENCE), program.stderr.read()) == (0, "")


def test_a_watch_works_with_select(store):
    with store.watch(["a", "b"]) as watch:
        assert select.select([watch], [], [], 0)[0] == []
        store.enqueue("b", b"")
        assert select.select([watch], [], [], PATIENCE)[0] == [watch]


def test_tasks_await_one_watch_and_cancelling_strands_no_claim(store):
    async def consume(watch):
        while True:
            await watch
            with store.transaction() as txn:
                if txn.dequeue("q"):
                    await asyncio.Event().wait()

    async def main():
        with store.watch(["q"]) as watch:
            tasks = [asyncio.create_task(consume(watch)) for _ in range(4)]
            await asyncio.sleep(0)
            tasks[0].cancel()
            store.enqueue("q", b"1")
            store.enqueue("q", b"2")
            while store.stats("q").claimed < 2:
                await asyncio.sleep(0.002)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    asyncio.run(asyncio.wait_for(main(), PATIENCE))
    assert store.stats("q") == libqueue.Stats(2, 0, 0, 0)


def test_closing_a_watch_wakes_the_task_that_awaits_it(store):
    async def main():
        watch = store.watch(["q"])
        asyncio.get_running_loop().call_soon(watch.close)
        await watch

    with pytest.raises(libqueue.InvalidError, match="closed"):
        asyncio.run(asyncio.wait_for(main(), PATIENCE))
