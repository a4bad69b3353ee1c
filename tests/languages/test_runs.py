"""Runs that one language starts, another executes, and a third signals or reads.

Each drivers/runs.* makes one call, named by its arguments, and prints any rows or `error KIND`.
`commit:VERB` and `rollback:VERB` make it in a transaction. A value is given as the id of a run that
has it as its input, so that no driver needs to parse JSON. All have the same workflows:

    echo    returns its input through a step      flaky   has a step that fails twice, and fails
    listen  returns two signals named `note`      nap     sleeps for an hour, if patched `rest`
    parent  returns the result of a child `echo`
    choose  with no input, continues as new with the name of a signal, `yes` or `no`; with one,
            returns that and the id of whichever finishes first of a `nap` and an `echo`
"""

import itertools
import json
import os
import signal
import subprocess
import sys

import pytest
from conftest import LANGUAGES, ROOT, STAGE
from drivers import PATIENCE
from servers import Server

SPEAKERS = ["c", "lua5.4", "luajit", "tcl"]
VALUE = {"text": 'a é 😀 "\\\n\0', "list": [1, -2.5, 0.1 + 0.2, None, False, [], {}], "": 2**53}


@pytest.fixture(params=SPEAKERS)
def language(request):
    return request.param


@pytest.fixture
def other(language):
    return SPEAKERS[SPEAKERS.index(language) - 1]


@pytest.fixture
def execute(command_for, location):
    def execute(language, folder, name, *words, under=()):
        _, suffix, _, variables = LANGUAGES[language]
        command = [*under, *command_for(language, folder / f"{name}.{suffix}"), *map(str, words)]
        env = os.environ | variables | {"LQ_STORE": location}
        return subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, timeout=PATIENCE)

    return execute


@pytest.fixture
def call(execute):
    def call(language, *words):
        ended = execute(language, ROOT / "tests/languages/drivers", "runs", *words)
        assert ended.returncode == 0
        return ended.stdout.splitlines()

    return call


@pytest.fixture
def lq(location):
    def lq(*words):
        command = [STAGE / "bin/lq", "--store", location, *words]
        return subprocess.check_output(command, text=True, timeout=PATIENCE)

    return lq


@pytest.fixture
def held(lq):
    return lambda value: lq("runs", "start", "hold", json.dumps(value)).strip()


def result(lq, run):
    return json.loads(lq("runs", "result", run))


def test_a_value_is_intact_from_start_to_result(call, lq, held, language, other):
    assert call(language, "start", "a", "parent", held(VALUE)) == []
    call(other, "work")
    assert call(language, "copy_result", "a", "b") == []
    call(language, "work")
    assert result(lq, "b") == VALUE
    assert call(language, "run_info", "a:1") == ["echo|done|a|"]


@pytest.mark.parametrize("has_worker", [True, False])
def test_a_run_waits_for_one_of_several_and_continues_as_new(call, lq, language, other, has_worker):
    lq("runs", "start", "nap", "--id", "slow")
    lq("runs", "start", "echo", "1", "--id", "quick")
    if not has_worker:
        call(other, "work")
    lq("runs", "start", "choose", "--id", "a")
    if has_worker:
        call(other, "work")
        assert call(language, "run_info", "a") == ["choose|waiting||yes"]
    lq("runs", "signal", "a", "no", "1")
    assert call(language, *(["work"] if has_worker else ["run", "a", "choose"])) == []
    assert result(lq, "a") == ["no", "quick"]
    assert call(other, "steps", "a") == ["1|wait for 1 of 2|done|0"]


def test_a_long_integer_is_kept_or_refused_and_never_rounded(call, lq, language):
    lq("runs", "start", "echo", str(2**53 + 1), "--id", "a")
    if language == "luajit":
        assert call(language, "run", "a", "echo") == ["error blocked"]
    else:
        call(language, "run", "a", "echo")
        assert result(lq, "a") == 2**53 + 1


def test_starting_is_idempotent_across_languages(call, lq, held, language):
    lq("runs", "start", "echo", json.dumps(VALUE, indent=2), "--id", "a")
    assert call(language, "start", "a", "echo", held(VALUE)) == []
    assert call(language, "start", "a", "echo", held(1)) == ["error conflict"]


def test_one_language_resumes_what_another_parked(call, lq, held, language, other):
    lq("runs", "start", "listen", "--id", "a")
    lq("runs", "signal", "a", "note", '"first"', "--key", "click")
    call(other, "work")
    assert call(language, "run_info", "a") == ["listen|waiting||note"]
    assert call(language, "copy_result", "a", "b") == ["error timeout"]
    assert call(language, "signal", "a", "note", held("twice"), "click") == []
    assert call(language, "signal", "a", "note", held(VALUE), "another") == []
    assert call(language, "run", "a", "listen") == []
    assert result(lq, "a") == ["first", VALUE]
    assert call(language, "signal", "a", "note", held(1), "late") == ["error invalid"]


@pytest.mark.parametrize("codec", ["pickle", "json"])
def test_python_executes_what_the_shell_and_lua_start_and_tcl_signals(
    call, lq, held, location, codec
):
    def work():
        flows = ROOT / "tests/languages/drivers/runs.py"
        options = ["--store", location, "--until-idle", "--codec", codec]
        command = [sys.executable, "-m", "libqueue", "worker", flows, *options]
        subprocess.run(command, check=True, timeout=PATIENCE)

    lq("runs", "start", "greet", json.dumps(VALUE), "--id", "shell")
    call("lua5.4", "start", "lua", "greet", held(VALUE))
    work()
    call("c", "work")
    for run in ["shell", "lua"]:
        call("tcl", "signal", run, "note", held("from Tcl"), "click")
    work()
    assert result(lq, "shell") == result(lq, "lua") == [VALUE, "from Tcl"]


def test_a_start_and_a_signal_happen_only_at_the_commit(call, lq, held, language):
    call(language, "rollback:start", "a", "listen", held(0))
    assert call(language, "run_info", "a") == ["error not_found"]
    call(language, "commit:start", "a", "listen", held(0))
    for number, ending in enumerate(["rollback", "commit", "commit"]):
        call(language, f"{ending}:signal", "a", "note", held(number), number)
    call(language, "work")
    assert result(lq, "a") == [1, 2]


def test_a_failure_is_read_retried_forked_and_pruned_elsewhere(call, lq, language, other):
    lq("runs", "start", "flaky", "--id", "a")
    assert call(other, "run", "a", "flaky") == ["error failed"]
    assert call(language, "copy_result", "a", "b") == ["error failed"]
    assert call(language, "steps", "a") == ["1|pay()|failed|2"]
    shown = lq("runs", "show", "a")
    assert ":\n  declined" in shown and "The run failed" in shown
    assert "within_limit" not in shown
    call(language, "fork", "a", 2, "copy")
    call(language, "retry", "a")
    assert call(language, "steps", "a") == []
    assert call(language, "run", "copy", "flaky") == ["error failed"]
    assert [call(language, "prune", age) for age in [3600, 0]] == [["0"], ["1"]]


def test_a_sleeping_run_is_listed_and_cancelled(call, lq, language, other):
    for run in "abcd":
        lq("runs", "start", "nap", "--id", run)
    call(language, "work")
    assert call(language, "runs", "waiting", "a") == ["b", "c"]
    assert call(language, "steps", "a") == ["1|patched rest|done|0", "2|sleep|waiting|0"]
    call(other, "cancel", "a")
    assert call(language, "steps", "a")[1] == "2|sleep|cancelled|0"
    assert call(language, "run", "a", "nap") == ["error cancelled"]


def test_changed_code_blocks_the_run_and_keeps_its_journal(call, lq, language, other):
    lq("runs", "start", "nap", "--id", "a")
    call(other, "work")
    assert call(language, "run", "a", "echo") == ["error diverged"]
    assert "now calls echo()" in lq("runs", "show", "a")
    call(other, "work")
    assert call(language, "run_info", "a") == ["nap|waiting||"]


@pytest.mark.parametrize("language", ["python", "lua5.4", "luajit", "tcl"])
def test_an_owner_that_has_lost_its_claim_records_and_runs_nothing(command_for, language, tmp_path):
    _, suffix, _, variables = LANGUAGES[language]
    command = command_for(language, ROOT / f"tests/languages/drivers/stubborn.{suffix}")
    with Server(tmp_path, "tcp://127.0.0.1:0", "--no-auth") as server:
        env = os.environ | variables | {"LQ_STORE": server.location}
        options = {"env": env, "text": True, "stdout": subprocess.PIPE}

        def resume(answers):
            return subprocess.run(command, input=answers, timeout=PATIENCE, **options).stdout

        with subprocess.Popen(command, stdin=subprocess.PIPE, **options) as late:
            assert late.stdout.readline() == "first\n"
            server.kill()
            server.start()
            assert resume("new\nowner\n") == "first\nsecond\nnew owner\n"
            assert late.communicate("too\nlate\n", PATIENCE)[0] == "error lost\n"
        assert resume("") == "new owner\n"


@pytest.mark.parametrize("location", ["embedded"], indirect=True)
def test_the_example_workflow_is_the_same_wherever_it_is_killed(execute, lq, language, tmp_path):
    def order(run, under=()):
        examples = ROOT / "ffi-examples" / LANGUAGES[language][0]
        return execute(language, examples, "order", run, tmp_path / run, under=under)

    def approve(run):
        lq("runs", "start", "order", "--id", run)
        lq("runs", "signal", run, "approved")

    def steps(run):
        shown = json.loads(lq("runs", "show", run, "--json"))
        return [(step["name"], step["attempts"], step["outcome"]) for step in shown["steps"]]

    def finish(run):
        printed, effects = order(run).stdout, (tmp_path / run).read_text().replace(run, "ID")
        return printed, effects, lq("dequeue", "shipments", "--all"), steps(run)

    approve("unharmed")
    expected, steps_at_death = finish("unharmed"), set()
    assert expected[1] == "reserve ID:1\ncharge ID:2\nnotify ID:5\n"
    # A commit is written before it is synced, so this kills the program just after each in turn.
    for count in itertools.count(1):
        approve(run := f"killed-{count}")
        killer = ["strace", "-o", "/dev/null", "-e", f"inject=fdatasync:signal=KILL:when={count}"]
        if order(run, under=killer).returncode != -signal.SIGKILL:
            break
        steps_at_death.add(len(steps(run)))
        assert finish(run) == expected
    assert steps_at_death >= {1, 2, 3, 4, 5}
