"""Usage: jobs.py FOLDER ENGINE {rate,latency}

Prints tasks a second, from the first start until the last result is stored. For `latency`, prints
the median and the 99th percentile in microseconds from a start to the task's first line.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from engines import serving

TASKS = {"libqueue": 3000, "huey": 1500, "celery": 600, "dbos": 200, "procrastinate": 1000}
WARM_UP, SAMPLES = 30, 300


@contextmanager
def working(app: Any) -> Iterator[None]:
    with ExitStack() as stack:
        for command in app.commands:
            worker = subprocess.Popen(
                [sys.executable, *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
            stack.enter_context(worker)
            stack.callback(os.killpg, worker.pid, signal.SIGKILL)
            if app.ENGINE == "dbos" and worker.stdout:
                worker.stdout.readline()
        # Until every worker process has started.
        settled_at = time.monotonic() + 1
        while time.monotonic() < settled_at:
            for wait in [app.start("empty", number) for number in range(1, WARM_UP)]:
                wait()
        yield


def rate(app: Any) -> list[float]:
    numbers, began = range(1, TASKS[app.ENGINE] + 1), time.perf_counter()
    waits = [app.start("empty", number) for number in numbers]
    last = [wait() for wait in waits[-app.WORKERS :]]
    seconds = time.perf_counter() - began
    assert [wait() for wait in waits[: -app.WORKERS]] + last == list(numbers)
    return [len(numbers) / seconds]


def latency(app: Any) -> list[float]:
    delays = []
    for _ in range(SAMPLES):
        time.sleep(0.005)  # Long enough for the workers to be idle again.
        began = time.perf_counter()
        delays.append((app.start("began_at", 0)() - began) * 1e6)
    return [sorted(delays)[int(SAMPLES * share)] for share in (0.5, 0.99)]


def main(folder: str, engine: str, what: str) -> None:
    here = Path(__file__).parent.absolute()
    os.chdir(folder)
    with serving("redis" if engine == "celery" else engine, Path()) as port:
        os.environ.update(
            JOB_ENGINE=engine,
            JOB_PORT=str(port),
            LQ_STORE=os.environ.get("JOB_DATABASE", "store"),
            PYTHONPATH=str(here),
            C_FORCE_ROOT="1",
        )
        import job_apps

        with working(job_apps):
            print(*(rate if what == "rate" else latency)(job_apps), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
