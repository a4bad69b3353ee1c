"""Python's command-line worker, as real processes in real trouble."""

import sys
import textwrap
from pathlib import Path

import libqueue
import pytest
from servers import ROOT
from shell import Shell

PRELUDE = """
import ctypes, os, signal, subprocess, sys, time
import libqueue

def note(text):
    with open("effects", "a") as effects:
        print(text, file=effects)
"""


class App(Shell):
    def __init__(self, folder):
        super().__init__(folder)
        self.env["PATH"] = f"{Path(sys.executable).parent}:{self.env['PATH']}"
        self.env["PYTHONPATH"] = str(ROOT / "tests/support")
        self.store = libqueue.open(folder / "store", sync=False)

    def write(self, source, name="app.py"):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(PRELUDE + textwrap.dedent(source))

    def worker(self, flags=""):
        return self.start(f"python -m libqueue worker app.py {flags}")

    def effects(self):
        return self.read("effects").splitlines()

    def endings(self, id):
        return [entry.ending for entry in self.store.history(id)]


@pytest.fixture
def app(tmp_path):
    with App(tmp_path) as app:
        yield app
