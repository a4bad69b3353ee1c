"""Shell scripts that resume."""

import signal

import pytest
from servers import PATIENCE, eventually

WORK = "lq runs work --until-idle"
EXEC = "lq runs exec --id s -- {} script"

# `do_` has an effect, and `point` is where the script's runner is killed, once.
LONG_SCRIPT = r"""
set -e
do_() { lq step "$1" -- sh -c 'echo "$0" >>effects; eval "$1"' "$@"; }
point() { n=$((n + 1)); test $n != "$KILL_AT" || { kill -9 $PPID; exec sleep 600; }; }
tag=$(do_ build 'echo v$(wc -l <effects); echo built >&2'); point
for host in a 'b c'; do do_ "ship $host" "echo $tag"; point; done
do_ probe 'exit 3' || echo "status $?"; point
lq step --sleep 10ms; point
do_ list 'printf "x\ny\n"' | while read -r name; do do_ "copy $name" 'echo copied'; done; point
seq 20000 | do_ count 'wc -l'; point
{ do_ first 'read -r line; echo $line'; cat; } <lines; point
both=$(do_ both 'echo 1; echo 2 >&2; echo 3' 2>&1); point
echo $both $(lq step --receive approved)
"""
PRINTED = "v1\nv1\nstatus 3\ncopied\ncopied\n20000\none\ntwo\n1 2 3 Ann\n"
STEPS = [
    "build",
    "ship a",
    "ship b c",
    "probe",
    "list",
    "copy x",
    "copy y",
    "count",
    "first",
    "both",
]


@pytest.mark.parametrize("shell", ["dash", "bash -o pipefail"])
def test_a_script_that_is_killed_after_each_step_repeats_none(sh, shell):
    sh.write("script", LONG_SCRIPT)
    sh.write("lines", "one\ntwo\n")
    for point in range(1, 10):
        assert sh.run(f"KILL_AT={point} exec {EXEC.format(shell)}").returncode == -signal.SIGKILL
    sh("""lq runs signal s approved '"Ann"'""")
    assert sh.run(f"cd /; {EXEC.format(shell)}") == (0, PRINTED, "built\n")
    assert sh.lines() == STEPS
    assert sh.run(EXEC.format(shell))[:2] == (0, "")


def test_a_step_that_is_cut_short_is_made_again_with_the_same_key(sh):
    sh.write("script", "lq step -- sh -c 'echo $LQ_IDEMPOTENCY_KEY >>effects; cat gate'; echo end")
    sh("mkfifo gate")
    for count, ending in enumerate([signal.SIGKILL, signal.SIGINT, signal.SIGTERM], 1):
        runner = sh.start(EXEC.format("sh"))
        eventually(lambda count=count: len(sh.lines()) == count)
        sh(f"kill -{int(ending)} {'-' * (ending == signal.SIGINT)}{runner.pid}")
        assert runner.wait(PATIENCE) == -ending
    assert sh(f"rm gate; echo open >gate; {EXEC.format('sh')}") == "open\nend\n"
    assert sh.lines() == ["s:1"] * 4


def test_a_step_that_may_not_be_repeated_blocks_its_run(sh):
    sh.write("script", "lq step --no-repeat pay -- sh -c 'test -e ok || kill -9 $PPID'")
    sh.fails(EXEC.format("sh"), 1, 'the step "pay" was killed')
    sh.fails(EXEC.format("sh"), 1, "may or may not have made the call pay()")
    sh(f"touch ok; lq runs retry s; {EXEC.format('sh')}")


def test_changed_arguments_are_a_divergence(sh):
    sh.write("script", 'lq step a -- echo "$WORD"; echo after >>effects; test $GO || kill -9 $$')
    sh.fails(f"WORD=x {EXEC.format('sh')}", 1, "the same command resumes")
    sh.fails(f"WORD=y {EXEC.format('sh')}", 1, "now calls it with other arguments")
    assert sh.lines() == ["after"]
    assert sh(f"WORD=x GO=1 {EXEC.format('sh')}") == "x\n"


def test_a_failed_script_goes_on_from_its_failed_step_after_a_retry(sh):
    sh.write("script", "lq step -- sh -c 'echo a >>effects'; lq step -- ls ok")
    sh.fails(EXEC.format("sh -e"), 2, "No such file")
    sh.fails(EXEC.format("sh -e"), 2, "`lq runs retry` lets it go on")
    sh(f"touch ok; lq runs retry s; {WORK}")
    assert sh.state("s") == "ready"
    assert (sh(EXEC.format("sh -e")), sh.lines()) == ("ok\n", ["a"])


@pytest.mark.parametrize(
    "script",
    [
        "lq step a -- sleep 600 & lq step b -- sleep 600",
        "lq step a -- sleep 600 | lq step b -- cat",
        "lq step a -- sh -c 'touch begun; sleep 600' & until test -e begun; do :; done; exit",
    ],
)
def test_steps_that_overlap_are_refused(sh, script):
    sh.write("script", f"{script}; echo went on >>effects")
    sh.fails(EXEC.format("sh"), 1, "steps cannot overlap")
    assert (sh.state("s"), sh.lines()) == ("blocked", [])


def test_a_step_gives_only_its_last_attempt_and_each_gets_the_same_input(sh):
    sh.write("input", "data")
    flaky = "lq step --retries 2 --backoff 0 -- sh -c 'cat; echo $LQ_ATTEMPT; test $LQ_ATTEMPT = 3'"
    sh.write("script", f'echo "$({flaky} <input)"; echo data | {flaky}')
    status, stdout, stderr = sh.run(EXEC.format("sh"))
    assert (status, stdout) == (1, "data3\ndata\n1\n") and "cannot be read twice" in stderr


def test_the_statuses_of_steps(sh):
    steps = ["-- nothing", "-- ./script", "--timeout 10ms -- sleep 600", "-- sh -c 'kill -9 $$'"]
    steps += ["--receive never --timeout 10ms", "-- sh -c 'lq step -- sh -c \"exit 7\"'"]
    sh.write("script", "".join(f"lq step {it}; echo $?\n" for it in steps) + "test $GO || kill $$")
    expected = "127\n126\n124\n137\n124\n7\n"
    assert sh.run(EXEC.format("sh")).stdout == sh(f"GO=1 {EXEC.format('sh')}") == expected
    sh.fails("lq step -- true", 1, "works in a script")


def test_a_capture_that_is_too_long_is_refused_and_never_cut(sh):
    sh.write(
        "script",
        "lq step -- head -c 65M /dev/zero >/dev/null; echo a >>effects; lq step -- yes | head -1",
    )
    sh.fails(EXEC.format("sh"), 1, "have its command write to a file")
    assert sh.lines() == ["a"]


def test_a_submitted_script_parks_and_logs_each_line_once(sh):
    script = "echo begin; lq step -- sh -c 'echo a | tee -a effects'; lq step --sleep 200ms"
    sh.write("script", f'{script}; echo slept; echo "by $(lq step --receive approved)"')
    sh("lq submit --id s -- sh -e script")
    sh.start("lq runs work")
    eventually(lambda: sh.show("s")["signal"] == "approved")
    sh("lq runs wait $(lq submit -- true)")
    sh("""lq runs signal s approved '"Ann"'; lq runs wait s""")
    assert (sh("lq runs logs s"), sh.lines()) == ("begin\na\nslept\nby Ann\n", ["a"])


def test_the_retries_of_a_submitted_script_keep_its_finished_steps(sh):
    sh.write(
        "script", "lq step -- sh -c 'echo a >>effects'; lq step -- sh -c 'echo b >>effects; false'"
    )
    sh.start("lq runs work")
    sh.fails(
        "lq runs wait $(lq submit --id s --retries 2 --backoff 0 -- sh -e script)", 1, "status 1"
    )
    assert sh.lines() == ["a", "b", "b", "b"]
    sh.fails("lq runs retry s; lq runs wait s", 1, "status 1")
    assert sh.lines() == ["a"] + ["b"] * 6


@pytest.mark.parametrize(("flags", "state"), [("--timeout 500ms", "failed"), ("", "cancelled")])
def test_a_script_ends_in_the_middle_of_a_step_and_can_be_retried(sh, flags, state):
    sh.write("script", "lq step -- sh -c 'echo a >>effects; test -e ok || sleep 600'; touch end")
    sh.start("lq runs work")
    sh(f"lq submit --id s {flags} -- sh -e script")
    eventually(sh.lines)
    sh(f"{'' if flags else 'lq runs cancel s;'} lq runs logs s --follow; test ! -e end")
    assert sh.state("s") == state
    sh("touch ok; lq runs retry s; lq runs wait s; ls end")


def test_a_replay_reads_as_much_of_a_pipe_as_the_command_did(sh):
    rest = "lq step -- sh -c 'read a; read b'; test $GO || kill $$; lq step -- wc -l"
    sh.write("script", f"seq 30000 | {{ {rest}; }}")
    sh.fails(EXEC.format("sh"), 1, "the same command resumes")
    assert sh(f"GO=1 {EXEC.format('sh')}") == "29998\n"


def test_a_replay_leaves_the_files_that_steps_were_redirected_to_as_they_were(sh):
    steps = "lq step -- echo a >>history; lq step -- echo b >out; lq step -- gzip out"
    sh.write("script", f"{steps}; lq step -- seq 1500000; test $GO || kill $$")
    sh("echo earlier >history")
    sh.fails(EXEC.format("sh"), 1, "the same command resumes")
    assert sh(f"GO=1 {EXEC.format('sh')}") == sh("seq 1500000")
    assert sh("cat history; ls out*") == "earlier\na\nout.gz\n"


@pytest.mark.parametrize(
    "steps",
    [
        "lq step -- echo a >file; lq step -- sed -i s/a/b/ file",
        "lq step -- sh -c 'echo b >&3' 3>file",
    ],
)
def test_a_replay_that_has_undone_a_change_to_such_a_file_is_refused(sh, steps):
    sh.write("script", f"{steps}; test $GO || kill $$; cat file")
    sh.fails(EXEC.format("sh"), 1, "the same command resumes")
    sh.fails(f"GO=1 {EXEC.format('sh')}", 1, "has now written afresh")
    last = len(sh.show("s")["steps"])
    assert sh(f"lq runs retry s --from {last}; GO=1 {EXEC.format('sh')}") == "b\n"


def test_a_failure_before_the_cleanup_of_a_trap_says_how_to_retry_it(sh):
    sh.write("script", "trap 'lq step cleanup -- true' EXIT; lq step -- test -e ok")
    sh.fails(EXEC.format("sh -e"), 1, "`lq runs retry --from 1`")
    sh(f"touch ok; lq runs retry s --from 1; {EXEC.format('sh -e')}")


def test_the_end_of_a_long_output_is_saved_before_its_script_parks(sh):
    sh("lq submit --id s -- sh -c 'seq 1500000; lq step --receive never'")
    assert sh(f"{WORK}; lq runs logs s") == sh("seq 1500000")
