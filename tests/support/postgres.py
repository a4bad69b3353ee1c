"""PostgreSQL servers of a test's own, from the Debian packages that `make` has unpacked.

$LQ_POSTGRES_PREFIX names another installation. As a program, this prints the address of a server,
which lasts until its stdin ends.
"""

import contextlib
import functools
import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from servers import PATIENCE, ROOT, Daemon, eventually

UNPACKED = ROOT / "target/unpacked"
NOBODY = 65534
# The servers refuse to run as root.
AS_A_USER = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.getuid() == 0 else {}


def users_folder(parent=None):
    folder = tempfile.TemporaryDirectory(dir=parent)
    if AS_A_USER:
        os.chown(folder.name, NOBODY, NOBODY)
    return folder


@functools.cache
def _installation():
    if named := os.environ.get("LQ_POSTGRES_PREFIX"):
        prefix, parts = Path(named), ["bin", "lib", "share"]
        programs = prefix / "bin"
    else:
        prefix, parts = UNPACKED, ["usr/lib/postgresql", "usr/share/postgresql"]
        [programs] = prefix.glob("usr/lib/postgresql/*/bin")
    if not AS_A_USER:
        return programs, None
    # Another user may be unable to reach the checkout.
    copy, unused = users_folder(), shutil.ignore_patterns("bitcode", "man", "*.a")
    for part in parts:
        shutil.copytree(prefix / part, f"{copy.name}/{part}", symlinks=True, ignore=unused)
    return copy.name / programs.relative_to(prefix), copy


def program(name):
    return _installation()[0] / name


def vacant_port():
    with socket.create_server(("127.0.0.1", 0)) as vacancy:
        return vacancy.getsockname()[1]


class Postgres:
    """A server on a socket and on loopback, whose superuser `test` needs no password.

    Unless it is `durable`, it is in memory and never syncs. It is a standby if it has a `primary`.
    """

    def __init__(self, *settings, durable=False, primary=None):
        self._folder = users_folder(None if durable else "/dev/shm")
        self.folder, self.port = Path(self._folder.name), vacant_port()
        self.data, self._numbers = self.folder / "data", itertools.count()
        self.settings = [*settings, *([] if durable else ["fsync=off"])]
        if primary:
            self.follow(primary)
        else:
            initdb = [program("initdb"), "-D", "data", "-U", "test", "-A", "trust", "--no-sync"]
            self._run(*initdb, "-E", "UTF8", "--no-locale")
        self.start()

    def _run(self, *command):
        subprocess.run(command, check=True, cwd=self.folder, stdout=subprocess.DEVNULL, **AS_A_USER)

    def follow(self, primary):
        """Replaces its data by a copy of the primary's. It must be stopped."""
        shutil.rmtree(self.data, ignore_errors=True)
        copy = [program("pg_basebackup"), "-D", "data", "-R", "--checkpoint=fast", "--no-sync"]
        self._run(*copy, "-d", primary.address("postgres"))

    def start(self):
        command = [program("postgres"), "-D", "data", "-k", self.folder, "-h", "127.0.0.1"]
        command += ["-p", str(self.port), *(f"--{setting}" for setting in self.settings)]
        pid_file = self.data / "postmaster.pid"
        pid_file.unlink(missing_ok=True)
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, stderr=log, **AS_A_USER)

        def is_up():
            assert self.process.poll() is None, self.log()
            return pid_file.exists() and pid_file.read_text().split()[-1:] in (
                ["ready"],
                ["standby"],
            )

        eventually(is_up)

    def log(self):
        return (self.folder / "log").read_text()

    def stop(self):
        """At once and with no checkpoint, as in a crash."""
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGQUIT)
        self.process.wait(PATIENCE)

    def kill(self):
        """As its machine's death would, with every one of its processes."""
        self.process.send_signal(signal.SIGSTOP)
        pid = self.process.pid
        os.waitid(os.P_PID, pid, os.WSTOPPED)
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            os.kill(int(child), signal.SIGKILL)
        self.process.kill()
        self.process.wait()

    def address(self, database, user="test"):
        return f"postgresql://{user}@/{database}?host={self.folder}&port={self.port}"

    def tcp_address(self, database, user="test"):
        return f"postgresql://{user}@127.0.0.1:{self.port}/{database}"

    def sql(self, statement, parameters=None, database="postgres"):
        import psycopg

        with psycopg.connect(self.address(database), autocommit=True) as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.description and cursor.fetchall()

    def new_database(self):
        """Gives its name."""
        name = f"test{next(self._numbers)}"
        self.sql(f"create database {name}")
        return name

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        self._folder.cleanup()


class PgBouncer(Daemon):
    """In front of every database of `server`, on a port of its own."""

    def __init__(self, server, mode):
        self.port, config = vacant_port(), server.folder / f"{mode}.ini"
        config.write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port} user=test\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = any\npool_mode = {mode}\n" + "user = nobody\n" * bool(AS_A_USER)
        )
        super().__init__(
            [UNPACKED / "usr/sbin/pgbouncer", config], config.with_suffix(".log"), "process up"
        )

    def address(self, database):
        return f"postgresql://test@127.0.0.1:{self.port}/{database}"


@contextlib.contextmanager
def postgres():
    """Yields a function that makes a new database, and returns its address."""
    with Postgres() as server:
        yield lambda: server.address(server.new_database())


if __name__ == "__main__":
    with Postgres(durable="--durable" in sys.argv) as server:
        print(server.address("postgres"), flush=True)
        sys.stdin.read()
