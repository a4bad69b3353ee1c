"""Remote commands, while connections drop and servers restart."""

import contextlib
import random
import signal
import time

import pytest
from network import Network
from servers import PATIENCE, eventually

from ninep import attach

# Logs each run, and then holds its job until the file `go` appears.
SLOW_JOB = "sh -c 'echo run >> runs; until [ -e go ]; do sleep 0.02; done; tr a-z A-Z; : > done'"


@pytest.fixture
def server(serve):
    return serve("--no-auth", "--no-sync", "--heartbeat", "250ms")


@pytest.fixture
def network(server):
    with contextlib.closing(Network(server.location)) as network:
        yield network


def start_job(sh, location, flags=""):
    sh("printf 'an hour' | lq enqueue jobs")
    worker = sh.start(f"lq --store {location} work jobs --to results {flags} -- {SLOW_JOB}")
    sh.await_text("runs", "run")
    return worker


def assert_done_once(sh, worker):
    eventually(lambda: sh.messages("results"))
    worker.terminate()
    assert worker.wait(PATIENCE) == 0, sh.read("log")
    assert (sh.messages("results"), sh.read("runs")) == ([("AN HOUR", 1)], "run\n")
    assert sh.messages("jobs") == sh.json("claims") == []


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
def test_a_job_that_finishes_while_the_server_is_down_is_committed_once(sh, server, ending):
    worker = start_job(sh, server.location)
    server.process.send_signal(ending)
    server.process.wait(PATIENCE)
    sh("touch go")
    sh.await_text("log", "trying again")
    server.start()
    assert_done_once(sh, worker)


def test_a_job_outlasts_a_silent_network_and_its_lease_is_renewed_afterwards(sh, server, network):
    worker = start_job(sh, network.location, "--lease 1m")
    network.loses = {"requests", "answers"}
    eventually(lambda: server.logged("its heartbeat stopped"))

    def lease_left():
        return sh.json("claims")[0]["lease_left_seconds"]

    before, network.loses = lease_left(), set()
    eventually(lambda: lease_left() > before)
    sh("touch go")
    assert_done_once(sh, worker)


def test_a_commit_whose_answer_is_lost_is_not_made_twice(sh, network):
    worker = start_job(sh, network.location)
    network.last_words = b"AN HOUR"
    sh("touch go")
    sh.await_text("log", "connected again")
    assert_done_once(sh, worker)


def test_a_job_whose_lease_ends_in_an_outage_is_killed_and_gives_no_result(sh, server):
    worker = start_job(sh, server.location, "--lease 1s")
    server.kill()
    assert sh("lq dequeue jobs --wait 1m") == "an hour"
    server.start()
    sh.await_text("log", "abandoned")
    sh("touch go")
    worker.terminate()
    assert worker.wait(PATIENCE) == 0
    assert sh.messages("results") == []


def test_a_worker_can_be_stopped_in_an_outage(sh, server):
    worker = start_job(sh, server.location)
    server.kill()
    sh("touch go")
    sh.await_text("log", "trying again")
    worker.terminate()
    sh.await_text("log", "signal again")
    worker.terminate()
    assert worker.wait(PATIENCE) == 1


def test_idle_commands_go_on_after_a_restart(sh, server):
    sh("mkdir in; echo one > in/1")
    lq = f"lq --store {server.location}"
    commands = [
        "enqueue jobs --watch in",
        "work jobs --to results -- cat",
        "dequeue results --watch >out",
    ]
    processes = [sh.start(f"{lq} {command}") for command in commands]
    sh.await_text("out", "one")
    eventually(lambda: not sh.json("claims"))
    server.kill()
    sh("echo two > in/2")
    eventually(lambda: sh.read("log").count("trying again") >= 3)
    server.start()
    sh.await_text("out", "two")
    for process in processes:
        process.terminate()
        assert process.wait(PATIENCE) == 0, sh.read("log")
    assert sh.read("out") == "one\ntwo\n"


def test_a_watched_file_whose_commit_is_in_doubt_is_enqueued_once(sh, network):
    sh("mkdir in; printf 'page one' > in/scan")
    network.last_words = b"page one"
    sh.start(f"lq --store {network.location} enqueue scans --watch in")
    sh.await_text("log", "connected again")
    assert (sh.messages("scans"), sh("ls -A in")) == ([("page one", 1)], "")


def test_a_holder_from_before_a_restart_cannot_commit(sh, server):
    sh("printf job | lq enqueue jobs; lq config results lease=1h")

    def take(client, result):
        for folder in [
            "transactions/t",
            "transactions/t/queues/jobs",
            "transactions/t/queues/results",
        ]:
            client.mkdir(folder)
        client.create("transactions/t/queues/jobs/dequeue/m")
        client.create("transactions/t/queues/results/enqueue/m", result)

    take(attach(server, "view=a"), b"from A")
    server.kill()
    server.start()
    eventually(lambda: sh.messages("jobs"))
    take(b := attach(server, "view=b"), b"from B")
    with pytest.raises(FileNotFoundError):
        attach(server, "view=a").create("transactions/commit/t")
    b.create("transactions/commit/t")
    assert (sh.messages("results"), sh.messages("jobs")) == ([("from B", 1)], [])


def test_after_random_cuts_and_kills_every_job_has_one_result(sh, server, network):
    rng, jobs = random.Random(14), 400
    sh(f"lq config jobs max_attempts=0; seq {jobs} | lq enqueue jobs --lines")
    work = f"lq --store {network.location} work jobs --to results -- sh -c 'sleep 0.02; cat'"
    work = work.replace(" -- ", " --jobs 2 --lease 1s -- ")
    workers = [sh.start(work) for _ in range(3)]
    for _ in range(30):
        time.sleep(rng.uniform(0, 0.1))
        if rng.random() < 0.5:
            network.cut()
        else:
            workers.pop(rng.randrange(3)).kill()
            workers.append(sh.start(work))
    for worker in workers:
        worker.kill()
    # With no holder left, each claim is a receipt's or a dying connection's, and runs out.
    assert all(claim["lease_left_seconds"] <= 1 for claim in sh.json("claims"))
    eventually(lambda: not any(queue["claimed"] for queue in sh.json("ls")))
    assert sh.messages("results") and sh.messages("jobs")
    sh(f"lq --store {server.location} work jobs --to results --until-empty -- cat")
    assert sorted(int(body) for body, _ in sh.messages("results")) == list(range(1, jobs + 1))


def test_a_silent_server_is_given_up_on(sh, server):
    waiter = sh.start(f"lq --store {server.location} dequeue jobs --wait forever --all >out")
    sh("echo x | lq enqueue jobs")
    sh.await_text("out", "x")
    eventually(lambda: not sh.json("claims"))
    server.process.send_signal(signal.SIGSTOP)
    assert waiter.wait(PATIENCE) in (1, 75)
    assert "silent for 1s" in sh.read("log")
