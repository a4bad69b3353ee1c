"""The two builds that meet in these tests: release 0.1.0, and this checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

from servers import PATIENCE, STAGE, Server

PROGRAMS = Path(__file__).with_name("programs")


class Build:
    def __init__(self, name, stage, **variables):
        self.name, self.stage, self.program = name, stage, stage / "bin/lq"
        self.variables = variables | {"LD_LIBRARY_PATH": f"{stage}/lib"}

    def __str__(self):
        return self.name

    def environment(self, location):
        return os.environ | self.variables | {"LQ_STORE": str(location)}

    def execute(self, location, *command, stdin="", **options):
        """Runs a command that finds this build's libraries, and `location` as its default store."""
        options |= {"env": self.environment(location), "timeout": PATIENCE}
        return subprocess.run(command, input=stdin, text=True, capture_output=True, **options)

    def succeed(self, location, *command, **options):
        ended = self.execute(location, *command, **options)
        assert ended.returncode == 0, f"{self}: {command}: {ended.stdout}{ended.stderr}"
        return ended.stdout

    def try_lq(self, location, *words, **options):
        return self.execute(location, self.program, *words, **options)

    def lq(self, location, *words, **options):
        return self.succeed(location, self.program, *words, **options)

    def python(self, location, *words, **options):
        return self.succeed(location, sys.executable, *words, **options)

    def json(self, location, *words):
        return json.loads(self.lq(location, *words, "--json"))

    def export(self, store):
        return [json.loads(line) for line in self.lq(store, "export").splitlines()]

    def create(self, store):
        self.python(store, "-c", "import libqueue; libqueue.open(sync=False)")
        return store

    def serve(self, store):
        assert store.name == "store", "that is where a Server looks"
        return Server(store.parent, "tcp://127.0.0.1:0", "--no-auth", "--no-sync", lq=self.program)


# `make test-matrix` builds it.
RELEASE = STAGE.parent / "releases/0.1.0"
OLD = Build("0.1.0", RELEASE, PYTHONPATH=f"{RELEASE}/python")
TODAY = Build(
    "today",
    STAGE,
    LUA_CPATH=f"{STAGE}/lib/lua/5.4/?.so",
    TCLLIBPATH=f"{{{STAGE}/lib/tcltk}}",
)
BOTH_WAYS = [(OLD, TODAY), (TODAY, OLD)]


def extends(new, old):
    """Whether the JSON `new` is `old`, apart from keys that its objects have gained."""
    if isinstance(old, dict):
        return all(key in new and extends(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(extends, new, old))
    return new == old
