"""Submitted commands, their records, and waiting for them."""

import os
import socket

import libqueue
import pytest
from servers import PATIENCE, eventually

WORK = "lq runs work --until-idle"


def test_a_run_records_what_its_command_did_and_used(sh):
    sh.write("job.py", "b = b'x' * (50 << 20); print('out'); exit('no luck')")
    sh(f"lq submit --id job -- python3 job.py; cd /; {WORK}")
    command = sh.show("job")["command"]
    assert (command["arguments"], command["directory"]) == (["python3", "job.py"], str(sh.folder))
    assert (command["exit_status"], command["host"]) == (1, socket.gethostname())
    assert command["cpu_seconds"] > 0 and command["peak_memory_bytes"] > 50 << 20
    assert sh.run("lq runs logs job") == (0, "out\n", "no luck\n")
    [line] = sh("lq runs").splitlines()[1:]
    assert "$ python3 job.py  failed" in line
    assert "exit status 1 after" in line and line.endswith(f"on {command['host']}: no luck")


def test_arguments_are_never_parsed_and_listings_escape_them(sh):
    names = [b"$(touch x); `y`", b"a b\n\x1b[2J", b"\xff\xfe", b"-rf", b"{}", "é".encode()]
    (sh.folder / "names").write_bytes(b"\0".join(names) + b"\0")
    sh(f"lq submit -0 --id n -- printf '%s|%s' {{}} '<{{}}{{}}>' <names; {WORK}")
    for number, name in enumerate(names, 1):
        sh(f"lq runs logs n:{number} >out")
        assert (sh.folder / "out").read_bytes() == b"%s|<%s%s>" % (name, name, name)
    assert "\x1b" not in sh("lq runs; lq runs show n:2")
    assert sh.show("n:3")["command"]["arguments"][2] == {"base64": "//4="}
    sh("lq enqueue q -0 <names; lq dequeue q --all >out")
    assert (sh.folder / "out").read_bytes() == b"".join(names)
    sh.fails("seq 3 | lq submit -0 -- echo", 1, "try --lines")


def test_a_batch_of_lines_is_one_transaction_however_it_was_saved(sh):
    sh.fails(r"printf 'a\nb\0\n' | lq submit --lines -- echo", 1, "line 2")
    assert sh.json("runs") == []
    submit = r"printf '\xef\xbb\xbfa\r\n\r\nb c' | lq submit --lines --id b -- echo"
    assert sh(f"{submit}; {submit}") == "b:1\nb:2\n" * 2
    assert [it["command"]["arguments"][1:] for it in sh.json("runs")] == [["a"], ["b c"]]
    sh.fails("seq 100001 | lq submit --lines -- echo", 1, "the limit is 100000")


def test_what_cannot_start_fails_its_run_and_the_worker_goes_on(sh):
    sh("lq submit --id a -- no-such-program; lq submit --id b --dir gone -- true")
    sh("""lq runs start lq.command '{"comand": []}' --id c; lq submit --id d -- 'echo hi'""")
    sh(f"lq submit --id e -- true; {WORK}")
    causes = ['cannot run "no-such-program"', "cannot enter the directory", "`comand`", "no shell"]
    for id, cause in zip("abcd", causes, strict=True):
        sh.fails(f"lq runs wait {id}", 1, cause)
    sh("lq runs wait e")


def test_only_the_named_variables_are_stored(sh):
    sh("A=kept SECRET=hunter2 lq submit --id e --env A --env B=1=2 -- sh -c 'echo $A $B $SECRET'")
    assert sh(f"{WORK}; lq runs logs e") == "kept 1=2\n"
    assert b"hunter2" not in b"".join(it.read_bytes() for it in (sh.folder / "store").iterdir())
    sh.fails("lq submit --env NOPE -- true", 1, "no such variable")


def test_long_output_keeps_its_start_and_its_end(sh):
    sh(f"lq submit --id long -- seq 4000000; {WORK}")
    whole, kept, size = sh("seq 4000000"), sh("lq runs logs long"), 8 << 20
    note = f"\n[lq: {len(whole) - 2 * size} bytes are left out here]\n"
    assert kept == whole[:size] + note + whole[-size:]


def test_retries_have_a_log_each_and_status_65_ends_them(sh):
    sh("lq submit --id r --retries 2 --backoff 0 -- sh -c 'echo $LQ_ATTEMPT; test $LQ_ATTEMPT = 3'")
    sh(f"lq submit --id bad --retries 2 --backoff 0 -- sh -c 'echo once; exit 65'; {WORK}")
    assert sh("lq runs wait r; lq runs logs r; lq runs logs r --all") == "3\n1\n2\n3\n"
    assert (sh.state("bad"), sh("lq runs logs bad --all")) == ("failed", "once\n")


def test_a_command_is_cancelled_if_one_before_it_fails_and_can_follow_its_retry(sh):
    sh("lq submit --id a -- test -e ok; lq submit --id b --after a --priority 9 -- touch b")
    sh(f"lq submit --id c --after b -- cp b c; {WORK}")
    assert [it["state"] for it in sh.json("runs")] == ["failed", "cancelled", "cancelled"]
    assert 'run "a" did not succeed' in sh.run("lq runs logs b").stderr
    sh(f"touch ok; for id in a b c; do lq runs retry $id; done; {WORK}; lq runs wait a b c; ls c")
    sh.fails("lq submit --after nobody -- true", 1, "no run")


def test_wait_says_which_did_not_succeed(sh):
    sh("seq 3 | lq submit --lines --id n --tag batch=b -- test 2 != {}")
    sh.fails("lq runs wait --match batch=b --timeout 10ms", 75, "3 of 3 runs had not finished")
    sh.fails("lq runs wait --match batch=typo", 1, "no run matches")
    waiter = sh.start("env TERM=xterm script -qec 'lq runs wait --match batch=b' /dev/null >screen")
    sh.await_text("screen", "0 of 3 finished")
    sh(WORK)
    assert waiter.wait(PATIENCE) == 1
    assert '"n:2" has failed' in sh.read("screen") and "1 of 3 runs" in sh.read("screen")


def test_output_can_be_followed_and_does_not_steer_a_terminal(sh):
    sh(r"""mkfifo gate; lq submit --id f -- sh -c 'printf "a\033[2J\n"; cat gate'""")
    follower = sh.start("script -qec 'lq runs logs f --follow' /dev/null >screen")
    sh.start(WORK)
    sh.await_text("screen", r"a\u{1b}[2J")
    assert f"on {socket.gethostname()}" in sh("lq runs")
    sh("echo b >gate")
    assert follower.wait(PATIENCE) == 0 and sh.lines("screen")[-1] == "b"


def test_a_worker_serves_only_its_queues_and_a_killed_one_is_followed(sh):
    sh("lq submit --id other --queue gpu -- true; lq submit --id once --no-repeat -- sleep 600")
    sh("lq submit --id again -- sh -c 'test $LQ_ATTEMPT = 2 || sleep 600'")
    worker = sh.start("lq runs work -j 2 --queues default")
    eventually(lambda: sh("lq runs").count(" for ") == 2)
    worker.kill()
    worker.wait()
    sh(f"{WORK} --queues default")
    assert [it["state"] for it in sh.json("runs")] == ["done", "blocked", "ready"]


def test_a_schedule_submits_commands(sh):
    sh("lq schedule add tick --every 100ms --timeout 1m -- sh -c 'echo tick >>effects'")
    assert "$ sh -c 'echo tick >>effects'" in sh("lq schedule ls")
    sh.start("lq runs work")
    eventually(lambda: len(sh.lines()) >= 2)
    sh.fails("lq schedule add s --every 1m --start a --retries 1", 1, "go with a command")


@libqueue.workflow
def build(program):
    return libqueue.start("lq.command", {"command": [program], "directory": os.sep}).result()


def test_a_workflow_starts_commands_as_children(sh):
    with libqueue.open(sh.folder / "store") as store:
        sh.start("lq runs work")
        assert store.run(build, "true")["exit_status"] == 0
        with pytest.raises(libqueue.FailedError, match="exit status 1"):
            store.run(build, "false")


def test_a_listing_misses_no_run_that_finishes_meanwhile(sh):
    sh("seq 1500 | lq submit --lines --tag batch=b -- true")
    worker, counts = sh.start(f"{WORK} --no-sync -j 2"), set()
    with libqueue.open(sh.folder / "store") as store:
        while worker.poll() is None:
            counts.add(len(store.runs(tags={"batch": "b"})))
    assert counts == {1500}


def test_a_command_has_the_options_of_a_run(sh):
    sh("lq submit --id late --delay 1h -- true")
    sh("lq submit --id later --at 2100-01-01T00:00Z -- true")
    sh("lq submit --id slow --queue q --group g --deadline 200ms -- sleep 600")
    sh("lq submit --id next --queue q --group g -- touch next")
    sh("lq submit --id low -- sh -c 'echo low >>effects'")
    sh(f"lq submit --id high --priority 1 -- sh -c 'echo high >>effects'; {WORK}")
    states = [sh.state(id) for id in ["late", "later", "slow", "next"]]
    assert states == ["waiting", "waiting", "cancelled", "done"]
    assert (sh.show("next")["group"], sh.lines()) == ("g", ["high", "low"])
