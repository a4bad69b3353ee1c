"""Too little memory is an error, and loses nothing."""

import sys

import pytest

BODY_BYTES = 60_000_000
IN_PYTHON = f"""
import libqueue, resource
store, body = libqueue.open(), bytes({BODY_BYTES})
with open("/proc/self/statm") as usage:
    used = int(usage.read().split()[0]) * resource.getpagesize()
# A peek needs the library's copy of the body, and then Python's.
peek, enqueue = lambda: store.peek("jobs"), lambda: store.enqueue("jobs", body)
for call, spare in [(enqueue, 0.5), (peek, 0.5), (peek, 1.5)]:
    limit = used + int(spare * len(body))
    resource.setrlimit(resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))
    try:
        call()
    except (libqueue.Error, MemoryError):
        print("refused")
"""


@pytest.mark.parametrize("kibibytes", [100_000, 200_000, 260_000, 320_000])
def test_lq_works_or_says_that_it_has_too_little(sh, kibibytes):
    def works(command):
        ended = sh.run(f"ulimit -v {kibibytes}; lq {command}")
        assert ended.returncode == 0 or (ended.returncode == 1 and "memory" in ended.stderr), ended
        return ended.returncode == 0

    sh(f"head -c {BODY_BYTES} /dev/zero >body; echo small | lq enqueue small")
    if not works("enqueue jobs body"):
        sh("lq enqueue jobs body")
    else:
        assert kibibytes > 100_000
    works("peek jobs --json >/dev/null")
    works("export >/dev/null")
    if not works("dequeue jobs >out"):
        sh("lq dequeue jobs >out")
    sh("cmp out body; lq check")


def test_a_library_call_fails_and_the_program_goes_on(sh):
    sh(f"head -c {BODY_BYTES} /dev/zero | lq enqueue jobs")
    (sh.folder / "hungry.py").write_text(IN_PYTHON)
    assert sh(f"{sys.executable} hungry.py") == "refused\n" * 3
    assert sh("lq check").startswith("ok: 1 queue, 1 message")
