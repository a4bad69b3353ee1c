import os
import subprocess
import sys
from pathlib import Path

import pytest
from drivers import Driver
from postgres import postgres
from servers import ROOT, STAGE, Server

HERE = Path(__file__).parent

# Each language's folder in ffi-examples, its suffix, its interpreter, and what that needs to know.
LANGUAGES = {
    "c": ("c", "c", None, {"LD_LIBRARY_PATH": f"{STAGE}/lib"}),
    "python": ("python", "py", sys.executable, {}),
    "lua5.4": ("lua", "lua", "lua5.4", {"LUA_CPATH": f"{STAGE}/lib/lua/5.4/?.so"}),
    "luajit": ("lua", "lua", "luajit", {"LUA_CPATH": f"{STAGE}/lib/lua/5.1/?.so"}),
    "tcl": ("tcl", "tcl", "tclsh8.6", {"TCLLIBPATH": f"{{{STAGE}/lib/tcltk}}"}),
}


@pytest.fixture
def embedded(tmp_path):
    return str(tmp_path / "store")


@pytest.fixture
def served(tmp_path):
    with Server(tmp_path, "tcp://127.0.0.1:0", "--no-auth", "--no-sync") as server:
        yield server.location


@pytest.fixture(scope="session")
def new_database():
    with postgres() as new_database:
        yield new_database


@pytest.fixture
def in_postgres(new_database):
    return new_database()


@pytest.fixture(params=["embedded", "served", "in_postgres"])
def location(request):
    """Where the store is. Each parameter names a fixture that makes one kind of location."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=LANGUAGES)
def language(request):
    return request.param


@pytest.fixture(scope="session")
def command_for(tmp_path_factory):
    """The command that runs a source file of a language."""
    built = tmp_path_factory.mktemp("built")

    def command_for(language, source):
        if interpreter := LANGUAGES[language][2]:
            return [interpreter, source]
        program = built / source.stem
        if not program.exists():
            flags = ["-Wall", "-Wextra", "-Werror", f"-I{STAGE}/include", f"-L{STAGE}/lib"]
            subprocess.run(["cc", *flags, source, "-lqueue", "-o", program], check=True)
        return [program]

    return command_for


@pytest.fixture
def start(command_for, location):
    """Starts a language's driver or example worker, which cannot outlive the test."""
    started = []

    def start(language, program="driver"):
        folder, suffix, _, variables = LANGUAGES[language]
        folder = HERE / "drivers" if program == "driver" else ROOT / "ffi-examples" / folder
        command = command_for(language, folder / f"{program}.{suffix}")
        started.append(Driver(command, env=os.environ | variables | {"LQ_STORE": location}))
        return started[-1]

    yield start
    for driver in started:
        driver.kill()


@pytest.fixture
def store(start, language, location):
    return start(language).open(location, sync=False)
