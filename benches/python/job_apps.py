"""One empty task with a stored result, and one that tells when it began, for each engine.

$JOB_ENGINE chooses, in the benchmark and in the workers that it starts. Each engine's `start`
gives a function that waits for the result. $JOB_DATABASE is the address of PostgreSQL, if they are
to use that.
"""

import os
import sys
import time
from typing import Any

ENGINE, PORT = os.environ["JOB_ENGINE"], os.environ["JOB_PORT"]
WORKERS = 2


def empty(number: int) -> int:
    return number


def began_at(_: int) -> float:
    return time.perf_counter()


FUNCTIONS = {function.__name__: function for function in (empty, began_at)}
commands: list[list[str]]
"""What starts the worker processes, after `python`."""

if ENGINE == "libqueue":
    import libqueue

    tasks: dict[str, Any] = {name: libqueue.task(it) for name, it in FUNCTIONS.items()}
    commands = [["-m", "libqueue", "worker", "job_apps", "--jobs", str(WORKERS)]]

    def start(name: str, number: int) -> Any:
        return tasks[name].start(number).result

elif ENGINE == "huey":
    from huey import SqliteHuey

    huey = SqliteHuey(filename="huey.db", fsync=True)
    tasks = {name: huey.task()(it) for name, it in FUNCTIONS.items()}
    eager = ["--delay", "0.001", "--max-delay", "0.001", "--quiet", "--no-periodic"]
    commands = [
        [
            "-m",
            "huey.bin.huey_consumer",
            "job_apps.huey",
            "-k",
            "process",
            "-w",
            str(WORKERS),
            *eager,
        ]
    ]

    def start(name: str, number: int) -> Any:
        result = tasks[name](number)
        return lambda: result.get(blocking=True, backoff=1, max_delay=0.001, preserve=True)

elif ENGINE == "celery":
    from celery import Celery

    celery = Celery(broker=f"redis://127.0.0.1:{PORT}", backend=f"redis://127.0.0.1:{PORT}")
    celery.conf.task_acks_late = True
    tasks = {name: celery.task(name=name)(it) for name, it in FUNCTIONS.items()}
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel=error"]
    commands = [
        ["-m", "celery", "-q", "-A", "job_apps.celery", "worker", "-c", str(WORKERS), *quiet]
    ]

    def start(name: str, number: int) -> Any:
        return tasks[name].delay(number).get

elif ENGINE == "procrastinate":
    import procrastinate

    connector = procrastinate.PsycopgConnector(conninfo=os.environ["JOB_DATABASE"])
    app = procrastinate.App(connector=connector)
    tasks = {name: app.task(name=name)(it) for name, it in FUNCTIONS.items()}
    commands = [[__file__]] * WORKERS

    def start(name: str, number: int) -> Any:
        job = tasks[name].defer(number=number)

        def wait() -> int:
            """It stores no result, only that the job has succeeded."""
            while app.job_manager.get_job_status(job).value != "succeeded":
                time.sleep(0.001)
            return number

        return wait

    if __name__ == "__main__":
        app.run_worker()
    else:
        app.open().schema_manager.apply_schema()

else:
    from dbos import DBOS, DBOSClient

    DATABASE = os.environ.get("JOB_DATABASE", "sqlite:///dbos.sqlite")
    commands = [[__file__]] * WORKERS
    clients: list[Any] = []

    def start(name: str, number: int) -> Any:
        if not clients:
            clients.append(DBOSClient(system_database_url=DATABASE))
        handle = clients[0].enqueue({"queue_name": "jobs", "workflow_name": name}, number)
        return lambda: handle.get_result(polling_interval_sec=0.01)

    if __name__ == "__main__":
        DBOS(
            config={
                "name": "bench",
                "log_level": "ERROR",
                "system_database_url": DATABASE,
                "executor_id": str(os.getpid()),
            }
        )
        for name, function in FUNCTIONS.items():
            DBOS.workflow(name=name)(function)
        DBOS.launch()
        DBOS.register_queue("jobs", polling_interval_sec=0.01)
        print("ready", flush=True)
        sys.stdin.read()
