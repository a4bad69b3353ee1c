"""Tasks and workflows, while workers are killed, stopped and redeployed, the server is restarted,
and the disk is filled. `make soak-jobs` runs it at length."""

import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter, defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path

import libqueue
from servers import PATIENCE, Server, eventually

RUNS = int(os.environ.get("LQ_SOAK_RUNS", 300))
SEED = int(os.environ.get("LQ_SEED", 1))
TROUBLES = [
    "kill one",
    "kill all",
    "freeze",
    "stop",
    "redeploy",
    "restart the server",
    "fill the disk",
]

APP = """
store = libqueue.open()

def call(step):
    token = os.urandom(6).hex()
    note(f"{libqueue.run_id()} {step} {token}")
    time.sleep(0.002)
    return token

@libqueue.task(retries=3, backoff=0.01)
def task(number):
    if number % 10 == 0 and not store.history(libqueue.run_id()):
        raise OSError("the first attempt fails")
    return [number * number, call(0)]

@libqueue.workflow
def flow(number):
    tokens = [libqueue.activity(call)(step) for step in range(2)]
    if number % 7 == 0:
        time.sleep(0.06)
    tokens.append(libqueue.activity(call)(2))
    store.enqueue("ended", str(number))
    return [number * number, *tokens]
"""


def test_every_run_ends_once_with_its_result_and_no_finished_step_is_repeated(app):
    app.write(APP)
    app.env |= {"LQ_SOAK_RUNS": str(RUNS), "LQ_SEED": str(SEED), "LQ_STAGE": os.environ["LQ_STAGE"]}
    script = f"mount -t tmpfs -o size=400m small small; {sys.executable} {__file__}"
    command = (
        f"mkdir small; unshare --map-root-user --mount sh -ec '{script}' 2>log || tail -30 log"
    )
    report = app(command, timeout=3 * PATIENCE + RUNS / 10)
    print(report)
    assert report.startswith(f"{RUNS} runs are right")


class Fleet:
    """Two supervisors: one on the store itself, and one through the server."""

    def __init__(self, server, rng):
        self.server, self.rng = server, rng
        self.locations = ["small/store", server.location]
        self.supervisors = [self.start(location) for location in self.locations]

    def start(self, location):
        flags = ["--store", location, "--jobs", "2", "--grace", "1s"]
        command = [sys.executable, "-m", "libqueue", "worker", "app.py", *flags]
        return subprocess.Popen(command, env=os.environ | {"LQ_STORE": location})

    def signal_a_process(self, which, *signals):
        pid = self.supervisors[which].pid
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        for child in self.rng.sample(children, min(1, len(children))):
            for number in signals:
                with suppress(ProcessLookupError):
                    os.kill(int(child), number)
                time.sleep(self.rng.uniform(0, 0.5))

    def suffer(self, trouble):
        which = self.rng.randrange(2)
        if trouble == "kill one":
            self.signal_a_process(which, signal.SIGKILL)
        elif trouble == "freeze":
            self.signal_a_process(which, signal.SIGSTOP, signal.SIGCONT)
        elif trouble == "restart the server":
            self.server.kill()
            time.sleep(self.rng.uniform(0, 0.5))
            self.server.start()
        elif trouble == "fill the disk":
            subprocess.run("cat /dev/zero > small/filler", shell=True)
            time.sleep(2)
            os.remove("small/filler")
        else:
            if trouble == "redeploy":
                Path("app.new").write_text(f"# A new release.\n{Path('app.py').read_text()}")
                os.replace("app.new", "app.py")
            self.supervisors[which].send_signal(
                signal.SIGKILL if trouble == "kill all" else signal.SIGTERM
            )
            self.supervisors[which].wait(PATIENCE)
            self.supervisors[which] = self.start(self.locations[which])


def check(store):
    calls = defaultdict(list)
    for id, step, token in map(str.split, Path("effects").read_text().splitlines()):
        calls[id].append((int(step), token))
    for number in range(RUNS):
        square, *tokens = store.result(str(number), PATIENCE)
        steps = [step for step, _ in calls[str(number)]]
        # The recorded call is the last of its step, and no step follows a later one.
        assert square == number * number and steps == sorted(steps), (number, calls[str(number)])
        assert tokens == list(dict(calls[str(number)]).values()), (number, calls[str(number)])
    ended = sorted(int(it.body) for it in store.peek("ended", RUNS).messages)
    assert ended == list(range(1, RUNS, 2))
    return sum(map(len, calls.values())) - RUNS // 2 * 4


def soak():
    rng, suffered = random.Random(SEED), Counter()
    store = libqueue.open("small/store")
    socket = f"unix:{Path('socket').absolute()}"
    with Server(Path("small"), socket) as server:
        server.log = Path("serve.log")
        fleet = Fleet(server, rng)
        try:
            batch = min(100, RUNS // len(TROUBLES))
            for round, first in enumerate(range(0, RUNS, batch)):
                eventually(lambda: len(store.runs(state="ready", limit=batch)) < batch)
                with store.transaction() as txn:
                    for number in range(first, min(first + batch, RUNS)):
                        txn.start("flow" if number % 2 else "task", number, id=str(number))
                trouble = TROUBLES[round] if round < len(TROUBLES) else rng.choice(TROUBLES)
                eventually(partial(store.steps, str(first)))
                fleet.suffer(trouble)
                suffered[trouble] += 1
            for number in range(RUNS):
                store.result(str(number), 2 * PATIENCE)
        finally:
            for supervisor in fleet.supervisors:
                supervisor.kill()
    repeats = check(store)
    subprocess.run(["lq", "check", "--store", "small/store"], check=True, stdout=sys.stderr)
    print(f"{RUNS} runs are right; {repeats} calls in flight were made again; {dict(suffered)}")


if __name__ == "__main__":
    soak()
