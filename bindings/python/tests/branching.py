"""Workflows with branches, for test_branches.py."""

import asyncio
import os
import random
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

import libqueue
from libqueue._durable.runtime.execution import Execution

COUNT = 5


@libqueue.pure
def note(file, *words):
    with open(file, "a") as notes:
        print(*words, file=notes)


def pause():
    return random.SystemRandom().uniform(0, 0.01)


@libqueue.activity
async def fetch(item, part):
    note("calls", item, part, libqueue.idempotency_key())
    await asyncio.sleep(pause())
    return f"{item} {part}"


@libqueue.activity
def load(item, part):
    note("calls", item, part, libqueue.idempotency_key())
    time.sleep(pause())
    return f"{item} {part}"


def add(shared, entry):
    shared.append(entry)
    note("list", entry)


async def both_parts(item, shared):
    for part in "ab":
        add(shared, entry := await fetch(item, part))
        if item == 2:
            await asyncio.sleep(0.003)
    return entry


async def gathering():
    shared = []
    return await asyncio.gather(*(both_parts(it, shared) for it in range(COUNT))), shared


async def as_they_complete():
    shared, limit = [], asyncio.Semaphore(3)

    async def limited(item):
        async with limit:
            return await both_parts(item, shared)

    results = [await it for it in asyncio.as_completed([limited(it) for it in range(COUNT)])]
    return sorted(results), shared


async def waiting():
    shared, results = [], []
    pending = {asyncio.create_task(both_parts(it, shared)) for it in range(COUNT)}
    while pending:
        done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
        results += [task.result() for task in done]
    return sorted(results), shared


def pooling():
    shared, lock = [], threading.Lock()

    def work(item):
        add(shared, load(item, "a"))
        if item == 2:
            time.sleep(0.003)
        with lock:
            add(shared, load(item, "b"))
            return shared[-1]

    with ThreadPoolExecutor(3) as pool:
        first = pool.map(work, range(2))
        rest = [it.result() for it in as_completed(pool.submit(work, it) for it in range(2, COUNT))]
        return [*first, *sorted(rest)], shared


async def mixing():
    shared = []

    async def in_a_thread(item):
        for part in "ab":
            add(shared, await asyncio.to_thread(load, item, part))
        return shared[-1]

    async def blocking(item):
        add(shared, load(item, "a"))
        libqueue.sleep(0.003)
        add(shared, await fetch(item, "b"))
        return shared[-1]

    kinds = [in_a_thread, blocking, in_a_thread, blocking, lambda it: both_parts(it, shared)]
    return await asyncio.gather(*(kind(it) for it, kind in enumerate(kinds))), shared


@libqueue.workflow(explicit=True)
async def explicit():
    shared = []

    async def work(item):
        for part in "ab":
            shared.append(await asyncio.wait_for(fetch(item, part), 60))
            note("list", shared[-1])
            await asyncio.sleep(0.001)
        return f"{item} b"

    return await asyncio.gather(*map(work, range(COUNT))), shared


def die_after(count):
    record, steps, pid = Execution.record, iter(range(1, sys.maxsize)), os.getpid()

    @libqueue.pure
    def record_and_die(*arguments):
        answer = record(*arguments)
        if next(steps) == count:
            os.kill(pid, signal.SIGKILL)
        return answer

    Execution.record = record_and_die
