"""`ssh://`, against a real sshd."""

import hashlib
import shlex

import pytest
from manual import examples
from servers import Sshd, eventually


@pytest.fixture
def sshd(sh):
    with Sshd(sh.folder) as sshd:
        sh.env["PATH"] = f"{sshd.ssh.parent}:{sh.env['PATH']}"
        yield sshd


def test_the_manuals_cluster(sh, sshd):
    try:
        output = sh(examples("remote.md"))
    except BaseException:
        sh.run("kill -9 $(cat home/*.pid)")
        raise
    assert output == hashlib.sha256(b"two\n").hexdigest() + "  -\n"
    assert sh("ls -A inbox outbox") == "inbox:\n\noutbox:\none.txt\nthree.txt\ntwo.txt\n"
    assert sh("lq --store home/cluster claims --json") == "[]\n"
    eventually(lambda: all("finishing" in sh.read(f"home/node{n}.log") for n in "12"))


@pytest.mark.parametrize("name", ['it\'s a "spool"', "-rf", "$(touch x); `touch x`\\n *é%20"])
def test_a_path_stays_text(sh, sshd, name):
    location = shlex.quote(f"ssh://tester@hub:{sshd.port}/~/{name}")
    sh(f"printf job | lq --store {location} enqueue q")
    assert sorted(path.name for path in sshd.home.iterdir()) == sorted(["bin", name])
    assert sh(f"lq --store {shlex.quote(str(sshd.home / name))} dequeue q") == "job"


@pytest.mark.parametrize("host", ["-oProxyCommand=touch x", "a'; touch x; '", "$(touch x)", "-V"])
def test_a_host_stays_text(sh, sshd, host):
    recorder = """sh -c 'printf "%s\\n" "$@" > words; exec ssh "$@"' ssh"""
    sh.run(f"LQ_SSH={shlex.quote(recorder)} lq --store {shlex.quote(f'ssh://{host}/~/s')} ls")
    assert sh.read("words").splitlines() == ["--", host, "lq serve --stdio --store './s'"]
    assert not (sh.folder / "x").exists()


def test_a_missing_lq_is_explained_and_can_be_named(sh, sshd):
    sh.fails("LQ_REMOTE_COMMAND=no-lq lq --store ssh://hub ls", 75, "LQ_REMOTE_COMMAND")
    sh("printf job | LQ_REMOTE_COMMAND='env LQ_STORE=chosen lq' lq --store ssh://hub enqueue q")
    assert sh("lq --store home/chosen dequeue q") == "job"


def test_a_login_script_that_prints_is_explained(sh, sshd):
    sh.fails("LQ_REMOTE_COMMAND='echo Welcome home; lq' lq --store ssh://hub/~/s ls", 75, "print")


def test_a_worker_outlives_its_ssh(sh, sshd):
    sh("printf job | lq --store home/s enqueue jobs")
    sh.env["LQ_SSH"] = """sh -c 'echo $$ > ssh.pid; exec ssh "$@"' ssh"""
    job = "sh -c 'kill -9 $(cat ssh.pid); echo run >> runs; cat'"
    sh(f"lq --store ssh://hub/~/s work jobs --to results --until-empty -- {job}")
    assert (sh("lq --store home/s dequeue results --all"), sh.read("runs")) == ("job", "run\n")
