"""Too little memory is an error, and loses nothing."""

import sys

import pytest

BODY_BYTES = 60_000_000
IN_PYTHON = f"""
import libqueue, resource
store, body = libqueue.open(), bytes({BODY_BYTES})
store.enqueue("jobs", body)
with open("/proc/self/statm") as usage:
    used = int(usage.read().split()[0]) * resource.getpagesize()
for spare in [len(body) // 2, len(body) * 3 // 2]:
    resource.setrlimit(resource.RLIMIT_AS, (used + spare, resource.RLIM_INFINITY))
    for call in [lambda: store.enqueue("jobs", body), lambda: store.peek("jobs")]:
        try:
            call()
        except (libqueue.Error, MemoryError):
            print("refused")
"""


@pytest.mark.parametrize("kibibytes", [200_000, 260_000, 320_000])
def test_lq_says_that_it_has_too_little(sh, kibibytes):
    sh(f"head -c {BODY_BYTES} /dev/zero >body; echo small | lq enqueue small")
    ended = sh.run(f"ulimit -v {kibibytes}; lq enqueue jobs body")
    assert ended.returncode == 0 or (ended.returncode == 1 and "memory" in ended.stderr), ended
    if ended.returncode != 0:
        sh("lq enqueue jobs body")
    for command in ["peek jobs --json", "export", "dequeue jobs --json"]:
        ended = sh.run(f"ulimit -v {kibibytes}; lq {command} >/dev/null")
        assert ended.returncode == 1 and "memory" in ended.stderr, ended
    sh("lq dequeue jobs --all | cmp - body; lq check")


def test_a_library_call_fails_and_the_program_goes_on(sh):
    (sh.folder / "hungry.py").write_text(IN_PYTHON)
    assert sh(f"{sys.executable} hungry.py") == "refused\n" * 4
    assert sh("lq check").startswith("ok: 1 queue, 1 message")
