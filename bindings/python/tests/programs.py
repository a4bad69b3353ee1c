"""What the tests of `python -m libqueue` share."""

import subprocess
import sys
import textwrap
from pathlib import Path

from servers import PATIENCE

LIBRARY = """
import os, signal, sys, time

def note(text):
    with open("effects", "a") as effects:
        print(text, file=effects)

def enrich(event):
    note("enrich")
    return event | {"rich": True}

def die_once(of=signal.SIGKILL):
    if not os.path.exists("died"):
        open("died", "w").close()
        os.kill(os.getpid(), of)

def extend_path():
    sys.path.append("plugins")

def hold():
    note(f"hold {os.getpid()}")
    while not os.path.exists("release"):
        time.sleep(0.005)
"""


def write(name, source):
    Path(name).write_text(textwrap.dedent(source))


def cli(*arguments, status=0, **options):
    command = [sys.executable, "-m", "libqueue", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)
    assert done.returncode == status, done.stderr
    return done


def effects():
    return Path("effects").read_text().splitlines() if Path("effects").exists() else []
