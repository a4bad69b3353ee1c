"""Both builds are driven by 0.1.0's own copy of tests/languages.

That copy makes exactly the calls that 0.1.0 had, however many today's copy comes to make.
"""

import functools
import sys

import pytest
from builds import OLD, RELEASE, Build
from commands import output
from servers import ROOT, STAGE  # noqa: F401 (the release's test_behaviours takes them from here)

pytest.register_assert_rewrite("stores")
LANGUAGES = RELEASE / "languages"
if not LANGUAGES.exists():
    raise pytest.UsageError("release 0.1.0 has not been built; run `make test-matrix`")
sys.path.append(str(LANGUAGES))

import drivers  # noqa: E402

# The Lua driver prints every field of a record, and the release's parser knows only its own.
NEWER_FIELDS = {
    *("group", "failures", "host", "behind", "totals"),
    *("group_limit", "max_claimed", "rate", "overflow", "copy_to"),
    *("worker_backoff", "worker_max_attempts", "branch"),
}
parse_whole = drivers.parse
drivers.parse = lambda record: parse_whole(
    ",".join(field for field in record.split(",") if field.partition("=")[0] not in NEWER_FIELDS)
)

INTERPRETERS = {
    "python": (sys.executable, "py"),
    "lua": ("lua5.4", "lua"),
    "tcl": ("tclsh8.6", "tcl"),
}


@pytest.fixture(scope="session")
def driver_command(tmp_path_factory):
    @functools.cache
    def driver_command(build, language):
        if language != "c":
            interpreter, suffix = INTERPRETERS[language]
            return [interpreter, LANGUAGES / f"drivers/driver.{suffix}"]
        program = tmp_path_factory.mktemp("built") / "driver"
        flags = [f"-I{build.stage}/include", f"-L{build.stage}/lib"]
        output("cc", *flags, LANGUAGES / "drivers/driver.c", "-lqueue", "-o", program)
        return [program]

    return driver_command


@pytest.fixture
def launch(driver_command):
    """Starts a driver on a build's library. It cannot outlive the test."""
    started = []

    def launch(build, language, location):
        command = driver_command(build, language)
        started.append(drivers.Driver(command, env=build.environment(location)))
        return started[-1]

    yield launch
    for driver in started:
        driver.kill()


@pytest.fixture
def connect(launch):
    """Opens a store in a process of its own."""
    return lambda build, language, location: launch(build, language, location).open(sync=False)


@pytest.fixture
def old_store(tmp_path):
    return OLD.create(tmp_path / "store")


def pytest_make_parametrize_id(val):
    return str(val) if isinstance(val, Build) else None
