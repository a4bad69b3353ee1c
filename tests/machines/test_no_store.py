"""Commands on a path that has no store, as when it is mistyped, or a service has yet to start."""

import os

import pytest

READERS = [
    "ls",
    "stats",
    "stats jobs --json",
    "stats --prometheus",
    "peek jobs",
    "claims --json",
    "config jobs",
    "table ls",
    "table get prices tea",
    "table scan prices",
    "runs",
    "runs show order-7",
    "runs result order-7",
    "purge jobs --yes",
    "upgrade",
]


@pytest.mark.parametrize("command", READERS)
def test_a_command_that_adds_nothing_creates_nothing_and_says_so(sh, command):
    sh("lq config jobs paused=no; lq rm jobs --yes; mkdir empty")
    expected = sh.run(f"lq {command}")
    for path in ["typo/store", "empty"]:
        ended = sh.run(f"lq --store {path} {command}")
        assert (ended.returncode, ended.stdout) == (expected.returncode, expected.stdout)
        assert "there is no store" in ended.stderr and path in ended.stderr
    assert not (sh.folder / "typo").exists() and not any((sh.folder / "empty").iterdir())


def test_nor_does_it_on_another_machine(sh):
    remote = """LQ_SSH='sh -c "eval \\"\\$3\\"" ssh' lq --store ssh://hub/~/typo"""
    assert "there is no store" in sh.run(f"{remote} ls").stderr
    assert not (sh.folder / "typo").exists()
    assert sh(f"printf job | {remote} enqueue jobs; lq --store typo dequeue jobs") == "job"


@pytest.mark.skipif(os.geteuid() != 0 and "CI" not in os.environ, reason="needs root")
@pytest.mark.parametrize("store", ["service", "service/spool/store"])
def test_what_root_makes_in_a_services_directory_is_the_services(sh, store):
    sh("mkdir service; chown 4321:8765 service")
    sh(f"export LQ_STORE={store}; echo job | lq enqueue jobs; lq compact; lq backup service/copy")
    assert sh("find service ! -user 4321 -o ! -group 8765") == ""
