"""A job's processes end with it, wherever they have gone."""

import signal
from pathlib import Path

import pytest
from servers import PATIENCE, eventually

# One in a group of its own, one in a session of its own, and one that is an orphan too.
JOB = """
timeout 600 sh -c 'echo $$ >>pids; exec sleep 600' &
setsid sh -c 'echo $$ >>pids; trap "echo bye >>effects; exit" TERM; sleep 600 & wait' &
(setsid sh -c 'echo $$ >>pids; exec sleep 600' &)
echo $$ >>pids; wait
"""
WORKERS = {
    "work": "sh -c 'lq config q max_attempts=1; lq enqueue q'; exec lq work q {} -- sh job",
    "runs work": "lq submit --id job {} -- sh job; exec lq runs work",
}


def start(sh, script):
    sh.write("job", JOB)
    worker = sh.popen(f"exec 2>>log >/dev/null; {script}")
    eventually(lambda: len(sh.lines("pids")) == 4)
    return worker


def all_have_ended(sh):
    return not any(Path("/proc", pid).exists() for pid in sh.lines("pids")[:4])


@pytest.mark.parametrize("worker", WORKERS.values(), ids=WORKERS)
def test_at_a_time_limit(sh, worker):
    start(sh, worker.format("--timeout 1s"))
    sh.await_text("log", "timed out after 1s")
    assert all_have_ended(sh) and sh.lines() == ["bye"]


@pytest.mark.parametrize("worker", [*WORKERS.values(), "exec lq runs exec -- sh job"])
def test_when_lq_gets_kill_9(sh, worker):
    start(sh, worker.format("")).kill()
    eventually(lambda: all_have_ended(sh))


def test_at_a_cancel(sh):
    start(sh, WORKERS["runs work"].format(""))
    sh("lq runs cancel job; lq runs logs job --follow")
    assert all_have_ended(sh) and sh.lines() == ["bye"] and sh.state("job") == "cancelled"


def test_when_the_claim_is_lost(sh):
    sh.start("lq serve --listen unix:socket")
    sh.await_text("log", "listening")
    start(sh, WORKERS["work"].format("--store unix:socket"))
    sh(f"lq rollback {sh.json('claims')[0]['receipt']}")
    sh.await_text("log", "abandoned")
    assert all_have_ended(sh)


def test_when_the_grace_ends(sh):
    worker = start(sh, WORKERS["runs work"].format("") + " --grace 10ms")
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(PATIENCE) == 0 and all_have_ended(sh)
    assert (sh.state("job"), sh.show("job")["history"]) == ("ready", [])


def test_one_that_is_deaf_is_killed_when_its_command_has_exited(sh):
    sh("""lq submit --id job -- sh -c 'trap "" TERM; setsid sleep 600 >&- 2>&- & echo $! >pids'""")
    sh("lq runs work --until-idle; lq runs wait job")
    assert all_have_ended(sh) and "left running" in sh.run("lq runs logs job").stderr


def test_as_process_1_it_reaps_orphans_and_heeds_signals(sh):
    sh.write("job", "(sh -c 'echo $$ >orphan; cat gate' >/dev/null 2>&1 &)")
    sh.write("check", "echo >gate; while test -e /proc/$(cat orphan); do :; done; kill 1")
    sh("mkfifo gate; printf 'job\\ncheck' | lq enqueue q --lines")
    contained = "unshare --map-root-user --pid --fork --mount-proc --kill-child"
    sh(f"{contained} lq work q -- sh -c 'exec sh $(cat)'")
    assert sh.messages("q") == []


def test_when_a_script_that_can_be_resumed_is_killed(sh):
    runner = start(sh, "exec lq runs exec -- sh -c 'echo $$ >script; lq step -- sh job; :'")
    sh("kill -9 $(cat script)")
    assert runner.wait(PATIENCE) == 1 and all_have_ended(sh)
