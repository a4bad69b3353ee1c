"""Usage: workflows.py FOLDER MEASURE [ARG]. Prints the figures that the measure returns."""

import asyncio
import os
import re
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import libqueue

DBOS_STEPS = 150
THIS_FILE = os.path.abspath(__file__)
clock = libqueue.pure(time.perf_counter)
laps: list[float] = []


@libqueue.activity
def double(number: int, *_: object) -> int:
    return number * 2


def loop(step: Callable[[int], int], count: int) -> None:
    began = clock()
    for number in range(count):
        step(number)
    laps.append(count / (clock() - began))


def counting(count: int) -> None:
    loop(double, count)
    raise KeyboardInterrupt


def steps(count: str, sync: bool = True) -> list[float]:
    """Steps a second, first when they run and then when they are replayed."""
    for _ in range(2):
        with suppress(KeyboardInterrupt):
            libqueue.open("store", sync=sync).run(counting, int(count), id="x")
    return laps


def overwrite() -> list[float]:
    """Into space that has been written before, as the store's log is."""
    Path("log").write_bytes(bytes(256 * 1000))
    return append()


def append() -> list[float]:
    descriptor = os.open("log", os.O_WRONLY | os.O_CREAT)
    os.fsync(descriptor)

    def step(number: int) -> int:
        os.pwrite(descriptor, b"x" * 256, number * 256)
        os.fdatasync(descriptor)
        return number

    loop(step, 1000)
    return laps


def dbos() -> list[float]:
    from dbos import DBOS, SetWorkflowID

    DBOS(config={"name": "bench", "log_level": "ERROR"})
    step = DBOS.step(name="double")(lambda number: number * 2)
    workflow = DBOS.workflow(name="loop")(lambda: loop(step, DBOS_STEPS))
    DBOS.launch()
    with SetWorkflowID("x"):
        workflow()
    DBOS.fork_workflow("x", DBOS_STEPS + 1).get_result()
    DBOS.destroy()
    return laps


def status(field: str, process: object = "self") -> float:
    found = re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{process}/status").read_text())
    return float(found[1]) if found else 0.0


def sleeper() -> None:
    time.sleep(86_400)


@libqueue.task
def count_threads() -> float:
    return status("Threads")


def sleepers() -> list[float]:
    store = libqueue.open("store", sync=False)
    store.start(sleeper)
    store.run_worker([sleeper], until_idle=True)
    before = status("RssAnon")
    for _ in range(100_000):
        store.start(sleeper)
    threads = store.start(count_threads)
    store.run_worker([sleeper, count_threads], until_idle=True)
    return [threads.result(), (status("RssAnon") - before) / 1024]


@libqueue.workflow
def add_signals(count: int) -> int:
    return sum(libqueue.receive("number") for _ in range(count))


@libqueue.task
async def await_a_second() -> float:
    await asyncio.sleep(1)
    return status("VmHWM") / 1024


@libqueue.task
def cpu_time() -> float:
    return time.process_time()


@contextmanager
def worker(*flags: str) -> Iterator[libqueue.Store]:
    """A command-line worker of this file's functions, once it is ready."""
    command = [sys.executable, "-m", "libqueue", "worker", "--store", "store", THIS_FILE, *flags]
    with subprocess.Popen(command) as process, libqueue.open("store") as store:
        try:
            store.start(cpu_time).result()
            yield store
        finally:
            process.terminate()


def signals(count: str) -> list[float]:
    """The worker's CPU time. Each signal is sent once the run has parked after the last."""
    with worker() as store:
        before, run = store.start(cpu_time).result(), store.start(add_signals, int(count))
        for _ in range(int(count)):
            while run.info().state != "waiting":
                time.sleep(0.0002)
            store.signal(run.id, "number", 1)
        assert run.result() == int(count)
        return [store.start(cpu_time).result() - before]


def awaiting() -> list[float]:
    """Seconds from the one commit that starts them to the last result, and the peak in MiB."""
    with worker("--concurrency", "1000") as store:
        began = clock()
        with store.transaction() as txn:
            ids = [txn.start(await_a_second) for _ in range(1000)]
        peak = max(map(store.result, ids))
        return [clock() - began, peak]


def own(value: object) -> object:
    return value


def pure_loops() -> list[float]:
    times, items, text = [clock()], [1], "a"
    for _ in range(100_000):
        len(items)
    times.append(clock())
    for _ in range(100_000):
        text.upper()
    times.append(clock())
    for _ in range(100_000):
        own(items)
    times.append(clock())
    for _ in range(100_000):
        sorted(items)
    times.append(clock())
    return [(end - start) * 1e4 for start, end in pairwise(times)]


def pure_calls() -> list[float]:
    """Extra nanoseconds for each kind of call, from the best of several rounds."""
    plain = map(min, zip(*(pure_loops() for _ in range(20)), strict=True))
    plain_times, store = list(plain), libqueue.open("store")
    hooked = map(min, zip(*(store.run(pure_loops) for _ in range(20)), strict=True))
    return [ours - theirs for ours, theirs in zip(hooked, plain_times, strict=True)]


CSV_SCRIPT = """
import csv
with open("in.csv", newline="") as source, open("out.csv", "w", newline="") as target:
    writer = csv.writer(target)
    for row in csv.reader(source):
        row[3] = int(row[3]) + 1
        writer.writerow(row)
"""


def csv(how: str) -> list[float]:
    """Seconds, and the peak of the heap in MiB."""
    row = "2024-03-01,north,a bolt of the larger kind,12345,19.99,someone@example.org,ok\n"
    Path("in.csv").write_text(row * (100_000_000 // len(row)))
    Path("script.py").write_text(CSV_SCRIPT)
    os.sync()
    runner = ["-m", "libqueue", "run", "--store", "store", "--id", "x"] * (how == "durable")
    began, peak = clock(), 0.0
    process = subprocess.Popen([sys.executable, *runner, "script.py"])
    while process.poll() is None:
        peak = max(peak, status("RssAnon", process.pid))
        time.sleep(0.02)
    assert Path("out.csv").stat().st_size > 100_000_000
    return [clock() - began, peak / 1024]


def passing(size: int) -> None:
    items = list(range(size))
    loop(lambda number: double(number, items), 10_000)


def large_argument() -> list[float]:
    """How many times slower it is than with an empty list, and how many warnings say so."""
    with warnings.catch_warnings(record=True) as given:
        for size in (0, 10_000):
            libqueue.open("store").run(passing, size)
    return [laps[0] / laps[1], len(given)]


def unsynced_steps(count: str) -> list[float]:
    return steps(count, sync=False)


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    measure: Callable[..., list[Any]] = globals()[sys.argv[2].replace("-", "_")]
    print(*measure(*sys.argv[3:]))
