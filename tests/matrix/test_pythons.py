"""A run that one version of Python began is finished by another."""

import itertools
import signal
import sys

import pytest
from builds import PROGRAMS, RELEASE, TODAY

PYTHONS = {it.name: it / "bin/python" for it in RELEASE.parents[1].glob("pythons/*")}
COMMAND = ["-m", "libqueue", "run", "--id", "x", PROGRAMS / "everyday.py"]


@pytest.mark.parametrize("checkpoint", [1, 2, 3])
@pytest.mark.parametrize(
    ("first", "second"), [*itertools.permutations([*sorted(PYTHONS), "ours"], 2)]
)
def test_a_run_resumes_under_another_python(tmp_path, first, second, checkpoint):
    assert len(PYTHONS) == 2, "`make test-matrix` installs them"
    first, second = (PYTHONS.get(it, sys.executable) for it in (first, second))
    plain, killed = tmp_path / "plain", tmp_path / "killed"
    plain.mkdir()
    killed.mkdir()
    TODAY.succeed("", second, COMMAND[-1], cwd=plain)
    ended = TODAY.execute("store", "env", f"DIES_AT={checkpoint}", first, *COMMAND, cwd=killed)
    assert ended.returncode == -signal.SIGKILL, ended.stderr
    TODAY.succeed("store", second, *COMMAND, cwd=killed)
    expected, found = ((it / "effects").read_text().splitlines() for it in (plain, killed))
    assert sorted(set(found)) == sorted(set(expected)) and len(found) <= len(expected) + 2
