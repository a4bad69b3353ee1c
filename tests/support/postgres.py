"""A PostgreSQL server of a test's own, from the Debian package that `make` has unpacked."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager

from servers import PATIENCE, ROOT, eventually

UNPACKED = ROOT / "target/unpacked"
NOBODY = 65534


@contextmanager
def postgres():
    """Yields a function that makes a new database, and returns its address."""
    import psycopg

    [programs] = UNPACKED.glob("usr/lib/postgresql/*/bin")
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as folder,
        tempfile.TemporaryDirectory() as copy,
    ):
        options = {"cwd": folder, "stdout": subprocess.DEVNULL}
        if os.getuid() == 0:
            # It refuses to run as root, and another user may be unable to reach the checkout.
            for part in ("usr/lib/postgresql", "usr/share/postgresql"):
                shutil.copytree(UNPACKED / part, f"{copy}/{part}", symlinks=True)
            programs = copy / programs.relative_to(UNPACKED)
            os.chmod(copy, 0o755)
            os.chown(folder, NOBODY, NOBODY)
            options |= {"user": NOBODY, "group": NOBODY}
        initdb = [programs / "initdb", "-D", "data", "-U", "test", "-A", "trust", "--no-sync"]
        subprocess.run([*initdb, "-E", "UTF8", "--no-locale"], check=True, **options)
        command = [programs / "postgres", "-D", "data", "-F", "-k", folder, "-h", ""]
        server = subprocess.Popen(command, stderr=subprocess.DEVNULL, **options)
        numbers = itertools.count()

        def address(name):
            return f"postgresql://test@/{name}?host={folder}"

        def is_up():
            try:
                psycopg.connect(address("postgres")).close()
            except psycopg.OperationalError:
                return False
            return True

        def new_database():
            name = f"test{next(numbers)}"
            with psycopg.connect(address("postgres"), autocommit=True) as connection:
                connection.execute(f"CREATE DATABASE {name}")
            return address(name)

        try:
            eventually(is_up)
            yield new_database
        finally:
            server.send_signal(signal.SIGQUIT)
            server.wait(PATIENCE)
