"""Runs a `python -m libqueue run` command with a kill -9 after each of its steps in turn.

    python crashes.py FOLDER [--plain] [--inside] TARGET [ARG...]

Each trial starts from a copy of FOLDER, is killed once, and is resumed. What it leaves behind,
prints and asks of the web server must equal what an uninterrupted run does, or with `--plain` what
Python alone does, and no step may run twice. Trials are forks of this process, to be quick.

`--inside` also kills each activity before its work, amid that, and between that and its record. The
activity then runs again, so the program's must be safe to repeat, or else the run has to stop.
If $DSN is set, the tables of that PostgreSQL database are part of what a trial leaves behind.
"""

import ast
import atexit
import difflib
import gc
import gzip
import io
import itertools
import json
import os
import pprint
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from contextlib import closing, suppress
from pathlib import Path

import libqueue.__main__
import website
from libqueue._durable.runtime import backstop
from libqueue._durable.runtime.activities import Call
from libqueue._durable.runtime.execution import Execution
from libqueue._durable.state import OWNER

RUN_STOPPED = 70
MOMENTS = ("before the work of", "amid the work of", "before the record of")
IN_DOUBT = "may or may not have made|had been cut short, and now raises"
SLOW_MODULES = (
    "boto3 django fastapi git github httpx numpy openai pandas psycopg requests sqlalchemy"
)


def contents(name, data):
    """Leaves out the times that archives keep, and the counters in a database's header."""
    if data.startswith(b"\x1f\x8b"):
        return contents(name, gzip.decompress(data))
    if data.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return {it: archive.read(it) for it in archive.namelist() if it != "docProps/core.xml"}
    if ".tar" in name or name.endswith(".tgz"):
        with suppress(tarfile.TarError), tarfile.open(fileobj=io.BytesIO(data)) as archive:
            return {it.name: it.isfile() and archive.extractfile(it).read() for it in archive}
    if data.startswith(b"SQLite format 3"):
        with closing(sqlite3.connect(name)) as database:
            return list(database.iterdump())
    return data


def files_in(folder):
    def describe(path):
        if path.is_symlink():
            return os.readlink(path)
        return path.stat().st_mode, path.is_file() and contents(str(path), path.read_bytes())

    paths = (path for path in folder.rglob("*") if not {"__pycache__", ".git"} & {*path.parts})
    # Since Python 3.14 a pool has a server, whose folder a kill leaves behind.
    paths = (path for path in paths if "/tmp/pymp-" not in str(path))
    return {str(path.relative_to(folder)): describe(path) for path in sorted(paths)}


def in_postgres(*statements):
    import psycopg

    with psycopg.connect(os.environ["DSN"], autocommit=True) as database:
        cursors = [database.execute(statement) for statement in statements]
        return [cursor.fetchall() for cursor in cursors if cursor.description]


def tables():
    [names] = in_postgres("SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1")
    return in_postgres(*(f'SELECT * FROM "{name}" ORDER BY 1' for (name,) in names))


def die():
    os.kill(os.getpid(), signal.SIGKILL)


class Trials:
    def __init__(self, folder, command, scratch):
        self.folder, self.command, self.scratch = folder, command, scratch
        self.work, self.notes = scratch / "work", scratch / "notes"
        self.server, os.environ["SITE"] = website.start(self.notes / "requests")
        # One store stays open for all, since a debug build is slow to make or recover one.
        self.store = libqueue.open(scratch / "store")
        os.environ["TMPDIR"] = tempfile.tempdir = str(self.work / "tmp")

    def prepare(self):
        for used in (self.work, self.notes):
            shutil.rmtree(used, ignore_errors=True)
        shutil.copytree(self.folder, self.work, symlinks=True)
        (self.work / "tmp").mkdir()
        self.notes.mkdir()
        if "DSN" in os.environ:
            in_postgres("DROP SCHEMA public CASCADE", "CREATE SCHEMA public")
        for blocked in self.store.runs(state="blocked"):
            self.store.cancel(blocked.id)
        self.store.prune(0)
        assert not self.store.runs()
        for name in ("requests", "steps", "activities", "stdout", "stderr"):
            (self.notes / name).touch()

    def fork(self, body):
        if (pid := os.fork()) == 0:
            os.chdir(self.work)
            stdin = "stdin.txt" if os.path.exists("stdin.txt") else os.devnull
            os.dup2(os.open(stdin, os.O_RDONLY), 0)
            for number, name in ((1, "stdout"), (2, "stderr")):
                os.dup2(os.open(self.notes / name, os.O_WRONLY | os.O_APPEND), number)
            status = 0
            try:
                body()
            except SystemExit as ending:
                status = ending.code if isinstance(ending.code, int) else int(bool(ending.code))
            except BaseException:
                sys.excepthook(*sys.exc_info())
                status = 99
            atexit._run_exitfuncs()
            sys.stdout.flush()
            os._exit(status)
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    def plain(self):
        return self.fork(lambda: os.execv(sys.executable, [sys.executable, *self.command]))

    def durable(self, dies_after=None, dies_in=None):
        def body():
            self.watch_steps(dies_after)
            self.watch_activities(*dies_in or (None, None))
            store = ["--store", str(self.scratch / "store"), "--id", "trial"]
            sys.argv = ["libqueue", "run", *store, *self.command]
            libqueue.__main__.main()

        return self.fork(body)

    def watch_steps(self, dies_after):
        record, wait = Execution.record, Execution.wait
        # Opened now, since the backstop would not let the workflow do it.
        log = open(self.notes / "steps", "a", buffering=1)  # noqa: SIM115
        counts = itertools.count(1)

        def after_step(execution):
            # A child's id has a random part once its parent's id has been used before.
            id = re.sub("-[0-9a-f]{16}", "", execution.run.id)
            print(id, execution.run.step_number() - 1, file=log)
            if next(counts) == dies_after:
                # Asking for another step saves those that were waiting to share a sync.
                execution.run.step("never recorded", b"", False, None)
                die()

        def watched_record(execution, *arguments):
            if (is_final := record(execution, *arguments)) is not False:
                after_step(execution)
            return is_final

        def watched_wait(execution, *arguments):
            is_new = not execution.is_replaying
            answer = wait(execution, *arguments)
            if is_new:
                after_step(execution)
            return answer

        Execution.record, Execution.wait = watched_record, watched_wait

    def watch_activities(self, moment, number):
        begin, report, record = Call.begin, backstop.report, Execution.record
        log = open(self.notes / "activities", "a", buffering=1)  # noqa: SIM115
        counts, effects, is_doomed = itertools.count(1), itertools.count(1), False

        def watched_begin(call):
            nonlocal is_doomed
            begin(call)
            if not call.activity.only_reads:
                print(call.name, file=log)
                is_doomed = next(counts) == number
            if is_doomed and moment == MOMENTS[0]:
                die()

        def watched_report(what):
            if is_doomed and moment == MOMENTS[1] and OWNER.get() and next(effects) == 3:
                die()
            report(what)

        def watched_record(*arguments):
            return die() if is_doomed else record(*arguments)

        Call.begin, backstop.report, Execution.record = (
            watched_begin,
            watched_report,
            watched_record,
        )

    def note(self, name):
        return (self.notes / name).read_text(errors="replace")

    def outcome(self, status):
        lines = {name: self.note(name).splitlines() for name in ("stdout", "requests")}
        found = {"status": status, "files": files_in(self.work), **lines}
        return found | ({"tables": tables()} if "DSN" in os.environ else {})

    def check(self, expected, found, when):
        if found != expected:
            sides = (pprint.pformat(side, width=160).splitlines() for side in (expected, found))
            difference = list(difflib.unified_diff(*sides, "expected", when, lineterm="", n=1))
            sys.exit("\n".join([*difference[:60], self.note("stderr")]))

    def run(self, is_plain, is_inside):
        self.prepare()
        uninterrupted = self.outcome(self.durable())
        steps, errors = self.note("steps").splitlines(), self.note("stderr")
        activities = self.note("activities").splitlines()
        if uninterrupted["status"] == RUN_STOPPED:
            return {"refused": errors}
        if is_plain:
            self.prepare()
            expected = self.outcome(self.plain())
            (self.notes / "stderr").write_text(errors)
            # A child's output passes what Python alone still has in its buffer.
            for outcome in (expected, uninterrupted):
                outcome["stdout"].sort()
            self.check(expected, uninterrupted, "uninterrupted")
        for number in range(1, len(steps) + 1):
            self.prepare()
            when = f"killed after step {number}"
            self.check(-signal.SIGKILL, self.durable(dies_after=number), when)
            resumed = self.outcome(self.durable())
            if is_plain:
                resumed["stdout"].sort()
            self.check(uninterrupted, resumed, when)
            taken = self.note("steps").splitlines()
            # A library may have more or less to do with a new connection, and so take other steps.
            self.check(list(dict.fromkeys(taken)) if is_inside else steps, taken, when)
        found = {"steps": len(steps), "status": uninterrupted["status"], "stderr": errors}
        if is_inside:
            found["in doubt"] = sorted(set(self.kill_inside(activities, uninterrupted)))
        return found

    def kill_inside(self, activities, expected):
        """Yields the names of the activities that leave the run in doubt."""

        def without_repeats(outcome):
            files = {name: it for name, it in outcome["files"].items() if "tmp/" not in name}
            lines = {name: sorted(set(outcome[name])) for name in ("stdout", "requests")}
            return outcome | lines | {"files": files}

        for (number, name), moment in itertools.product(enumerate(activities, 1), MOMENTS):
            self.prepare()
            when = f"killed {moment} {name}, activity {number}"
            self.check(-signal.SIGKILL, self.durable(dies_in=(moment, number)), when)
            resumed = self.outcome(self.durable())
            if resumed["status"] == RUN_STOPPED and re.search(IN_DOUBT, self.note("stderr")):
                yield name
                continue
            self.check(without_repeats(expected), without_repeats(resumed), when)


def import_slow_modules(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            for name in [getattr(node, "module", None) or it.name for it in node.names]:
                if name.partition(".")[0] in SLOW_MODULES.split() and "contrib" not in name:
                    __import__(name)


def kill_after_each_step(folder, *command, plain=False, inside=False, **variables):
    """Returns the count of `steps`, the `status`, the `stderr` and the activities that were left
    `in doubt`, or why it was `refused`."""
    flags = ["--plain"] * plain + ["--inside"] * inside
    arguments = [sys.executable, __file__, folder, *flags, *command]
    settings = {"PYTHONHASHSEED": "7", "OPENBLAS_NUM_THREADS": "1", "no_proxy": "127.0.0.1"}
    # Few variables, since `dict(os.environ)` takes a step for each.
    kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    done = subprocess.run(
        arguments, env=kept | settings | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


if __name__ == "__main__":
    folder, *command = sys.argv[1:]
    is_plain, is_inside = "--plain" in command[:1], "--inside" in command[:2]
    command = command[is_plain + is_inside :]
    import_slow_modules(Path(folder, command[0].partition(":")[0]).read_bytes())
    scratch = Path(tempfile.mkdtemp(dir="/dev/shm"))
    trials = Trials(Path(folder), command, scratch)
    gc.freeze()  # Or each fork would copy the whole heap as it collects.
    try:
        print(json.dumps(trials.run(is_plain, is_inside)))
    finally:
        os.kill(trials.server, signal.SIGKILL)
        shutil.rmtree(scratch)
