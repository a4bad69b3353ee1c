"""Calls that hang or kill their process, stops, outages and crowds."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import libqueue
import pytest
from servers import PATIENCE, Server, eventually

# It keeps the GIL, and goes back to sleep after any signal.
STUCK_IN_C = """
def stuck():
    note("stuck")
    mutex, libc = ctypes.create_string_buffer(64), ctypes.PyDLL(None)
    libc.pthread_mutex_lock(mutex)
    libc.pthread_mutex_lock(mutex)

@libqueue.task
def fine(): return "fine"
"""


def test_a_call_that_is_stuck_in_c_costs_its_process_and_one_attempt(app):
    app.write(
        STUCK_IN_C
        + """
task = libqueue.task(timeout=0.1, retries=1, backoff=0)(stuck)
activity = libqueue.activity(timeout=0.1)(stuck)

@libqueue.workflow
def flow():
    try:
        activity()
    except TimeoutError as error:
        return str(error)
"""
    )
    task, flow, fine = (app.store.start(name) for name in ["stuck", "flow", "fine"])
    app.worker("--jobs 2")
    with pytest.raises(libqueue.TimeoutError, match="timed out after 100ms"):
        task.result(PATIENCE)
    assert (flow.result(PATIENCE), fine.result(PATIENCE)) == ("timed out after 100ms", "fine")
    assert app.endings(task.id) == ["timed_out"] * 2 and len(app.effects()) == 3


def test_a_cancel_frees_a_worker_that_is_stuck_in_c(app):
    app.write(STUCK_IN_C + "libqueue.task(stuck)")
    stuck, fine = app.store.start("stuck"), app.store.start("fine")
    app.worker()
    eventually(app.effects)
    stuck.cancel()
    assert fine.result(PATIENCE) == "fine" and app.effects() == ["stuck"]


@pytest.mark.parametrize("hang", ["stuck()", "note('asleep'); time.sleep(600)"])
@pytest.mark.parametrize(("flags", "status"), [("", 1), ("--grace 50ms", 0)])
def test_a_second_signal_or_the_grace_gives_a_hung_call_back_uncounted(app, hang, flags, status):
    app.write(
        STUCK_IN_C
        + f"""
@libqueue.activity
def hang():
    if not os.path.exists("effects"): {hang}

@libqueue.workflow
def flow(): hang()
"""
    )
    run, worker = app.store.start("flow"), app.worker(flags)
    eventually(app.effects)
    worker.terminate()
    app.await_text("log", "stopping")
    if not flags:
        worker.terminate()
    assert worker.wait(PATIENCE) == status
    app("python -m libqueue worker app.py --until-idle")
    assert run.info().state == "done" and app.endings(run.id) == []


def test_with_a_grace_a_run_stops_at_its_next_step(app):
    app.write("""
    @libqueue.activity
    def step(number):
        note(number)
        while number == 1 and not os.path.exists("go"): time.sleep(0.002)

    @libqueue.workflow
    def flow():
        for number in range(3): step(number)
    """)
    run, worker = app.store.start("flow"), app.worker("--grace 1h")
    eventually(lambda: len(app.effects()) == 2)
    os.kill(app.store.workers()[0].pid, signal.SIGTERM)
    worker.terminate()
    app.await_text("log", "stopping")
    app("touch go")
    assert worker.wait(PATIENCE) == 0
    assert (run.info().state, len(app.store.steps(run.id))) == ("ready", 2)


@pytest.mark.parametrize("mark", ["task", "workflow"])
def test_a_failure_that_the_stop_itself_causes_is_not_recorded(app, mark):
    """A service manager signals each process of the service, the oldest first."""
    app.write(f"""
    @libqueue.{mark}
    def job():
        script = "test -e effects || {{ echo $PPID $$ > effects; exec sleep 600; }}"
        subprocess.run(["sh", "-c", script], check=True)
    """)
    run, worker = app.store.start("job"), app.worker()
    for pid in [worker.pid, *eventually(app.effects)[0].split()]:
        os.kill(int(pid), signal.SIGTERM)
    assert worker.wait(PATIENCE) == 0 and run.info().state == "ready"
    app("python -m libqueue worker app.py --until-idle")
    assert run.info().state == "done"


@pytest.mark.parametrize(
    "death", ["ctypes.CDLL(None).exit(1)", "os._exit(0)", "os.abort()", "signal.raise_signal(2)"]
)
def test_a_task_that_keeps_killing_its_process_is_blocked_and_the_others_go_on(app, death):
    app.write(f"""
    @libqueue.task(retries=1, backoff=0.01)
    def deadly():
        note("called")
        if len(open("effects").readlines()) == 1: raise OSError
        {death}

    @libqueue.task
    def leaving(): sys.exit(0)
    """)
    app.store.configure_runs("default", max_attempts=3)
    deadly, leaving = app.store.start("deadly"), app.store.start("leaving")
    app.worker()
    with pytest.raises(libqueue.BlockedError, match="max_attempts"):
        deadly.result(PATIENCE)
    with pytest.raises(SystemExit):
        leaving.result(PATIENCE)
    assert len(app.effects()) == 4 and app.read("log").count("is being replaced") == 3


def test_a_server_that_restarts_during_a_step_costs_it_nothing(app):
    app.write("""
    @libqueue.task
    def job(name):
        note(name)
        while not os.path.exists("go"): time.sleep(0.002)
        return name
    """)
    (app.folder / "work.py").write_text(
        "import libqueue\nlibqueue.open().work('jobs', lambda job: job.body, to='results')"
    )
    with Server(app.folder, f"unix:{app.folder}/socket") as server:
        app.env["LQ_STORE"] = server.location
        workers = [app.worker(), app.start("python work.py")]
        first = app.store.start("job", "first")
        eventually(lambda: app.effects() and len(app.store.workers()) == 2)
        server.kill()
        app("touch go")
        eventually(lambda: app.read("log").count("trying again") >= 2)
        server.start()
        app.store.enqueue("jobs", "x")
        second = app.store.start("job", "second")
        assert [first.result(PATIENCE), second.result(PATIENCE)] == app.effects()
        eventually(lambda: app.store.stats("results").ready == 1)
    assert app.endings(first.id) == [] and [it.poll() for it in workers] == [None, None]
    assert "replaced" not in app.read("log")


def test_a_task_that_starts_another_waits_out_the_server(app):
    app.write("""
    @libqueue.task
    def second(): note("second")
    @libqueue.task
    def first():
        note("first")
        while not os.path.exists("go"): time.sleep(0.002)
        return second.start().id
    """)
    with Server(app.folder, f"unix:{app.folder}/socket") as server:
        app.env["LQ_STORE"] = server.location
        run, _ = app.store.start("first"), app.worker()
        eventually(app.effects)
        server.kill()
        app("touch go")
        eventually(lambda: "trying again" in app.read("log"))
        server.start()
        app.store.result(run.result(PATIENCE), PATIENCE)
    assert app.effects() == ["first", "second"]


def test_a_task_that_was_taken_over_is_interrupted_in_its_old_worker(app):
    app.write("""
    @libqueue.task
    def job():
        is_first = not os.path.exists("effects")
        note(os.getpid())
        try: time.sleep(600 if is_first else 0)
        except KeyboardInterrupt: note("interrupted"); raise
        return "done"
    """)
    app.store.configure_runs("default", lease=0.2)
    run, _ = app.store.start("job"), app.worker("--jobs 2")
    stalled = int(eventually(app.effects)[0])
    os.kill(stalled, signal.SIGSTOP)
    assert run.result(PATIENCE) == "done"
    os.kill(stalled, signal.SIGCONT)
    eventually(lambda: "interrupted" in app.effects())
    assert app.endings(run.id) == ["died"]


def test_a_full_disk_blocks_no_run_and_repeats_no_call(app):
    app.write("""
    @libqueue.activity
    def fetch(number):
        note(number)
        while not os.path.exists("go"): time.sleep(0.002)
        return os.urandom(3_000_000)

    @libqueue.workflow
    def flow(number): return len(fetch(number))
    """)
    script = f"mount -t tmpfs -o size=100m small small; {sys.executable} {__file__}"
    app(f"mkdir small; LQ_STORE=small/store unshare --map-root-user --mount sh -ec '{script}'")
    assert app.effects() == ["0", "1", "2"]


def outlast_a_full_disk():
    store, log = libqueue.open(), Path("log")
    runs = [store.start("flow", number) for number in range(3)]
    command = [sys.executable, "-m", "libqueue", "worker", "app.py", "--until-idle"]
    with subprocess.Popen(command, stderr=log.open("w")) as worker:
        eventually(Path("effects").exists)
        subprocess.run("cat /dev/zero > small/filler; touch go", shell=True)
        eventually(lambda: "trying again" in log.read_text())
        full_at = time.monotonic()
        eventually(lambda: time.monotonic() > full_at + 2 or store.runs(state="blocked"))
        os.remove("small/filler")
    assert worker.returncode == 0 and [run.result(0) for run in runs] == [3_000_000] * 3
    assert not any(store.history(run.id) for run in runs)


def test_runs_that_all_add_to_one_row_all_finish(app):
    app.write("""
    store = libqueue.open()

    @libqueue.workflow
    def add():
        with store.transaction() as txn:
            table = txn.table("totals")
            table["n"] = str(int(table.get("n", 0)) + 1)
    """)
    for _ in range(500):
        app.store.start("add")
    app("python -m libqueue worker app.py --jobs 4 --until-idle")
    assert app("lq table get totals n").strip() == "500"
    assert len(app.store.runs(state="done")) == 500


def test_a_script_whose_block_meets_a_conflict_is_run_again(app):
    app.write("""
    store = libqueue.open()
    print("once")
    store.stats("q")
    with store.transaction() as txn:
        seen = txn.table("t").get("n")
        libqueue.pure(lambda: seen or os.system("lq table put t n 1"))()
        txn.table("t")["m"] = seen or "none"
    print(seen)
    """)
    assert app("python -m libqueue run app.py") == "once\nb'1'\n"


def test_a_run_that_loops_on_a_short_sleep_starves_no_other(app):
    app.write("""
    @libqueue.workflow
    def poll():
        while True: time.sleep(0.05)

    @libqueue.task
    def fine(): return "fine"
    """)
    polling = app.store.start("poll")
    app.worker()
    eventually(lambda: app.store.steps(polling.id))
    assert app.store.start("fine").result(PATIENCE) == "fine"


def test_a_task_can_end_the_processes_that_it_has_forked(app):
    app.write("""
    import multiprocessing

    @libqueue.task
    def pooled():
        forking = multiprocessing.get_context("fork")
        child = forking.Process(target=lambda: [note("up"), time.sleep(600)])
        child.start()
        while not os.path.exists("effects"): time.sleep(0.002)
        child.terminate()
        child.join()
        return child.exitcode
    """)
    run = app.store.start("pooled")
    app("python -m libqueue worker app.py --until-idle")
    assert run.result(0) == -signal.SIGTERM


if __name__ == "__main__":
    outlast_a_full_disk()
