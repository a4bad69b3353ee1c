"""A run that an earlier libqueue left behind can be resumed by this one.

`journals/VERSION.json` has the steps that `journals/script.py` took under that version of the
rules, and what it printed. To make the file of a new version, run this module.
"""

import base64
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import libqueue
import libqueue.__main__
import pytest
from libqueue._durable.rules import table
from libqueue._durable.runtime.execution import Execution
from libqueue._native import Journal
from servers import PATIENCE

JOURNALS = Path(__file__).with_name("journals")
COMMAND = ["run", "--id", "old", str(JOURNALS / "script.py")]


@pytest.mark.parametrize("version", range(1, table.VERSION + 1))
def test_a_journal_of_each_version_of_the_rules_replays(version, store, tmp_path):
    journal = json.loads((JOURNALS / f"{version}.json").read_text())
    folder = tmp_path / "empty"
    folder.mkdir()
    run = Journal(store).run(("script.py", ("json", b"[]", "[]", False), None, {"id": "old"}), 0)
    run.pin(json.dumps({"rules": version, "hash_seed": "7", "directory": str(folder)}))
    for step in journal["steps"]:
        name, digest, encoding, data, outcome = step.split("|")
        assert run.step(name, bytes.fromhex(digest), False, None) is None
        run.record((encoding, base64.b64decode(data), "", outcome == "failure"))
    run.release()

    command = [sys.executable, "-m", "libqueue", *COMMAND]
    done = subprocess.run(command, input="", capture_output=True, text=True, timeout=PATIENCE)
    assert done.stdout.splitlines() == journal["printed"], done.stderr
    assert f"{len(journal['steps'])} steps were replayed" in done.stderr
    assert os.listdir(folder) == []


def note_steps():
    """Executes the script, and prints each step to stderr."""
    ask, record = Execution.ask, Execution.record

    def noting_ask(execution, call, question):
        name, digest, *_ = question
        print(name, digest.hex(), sep="|", end="|", file=sys.stderr)
        return ask(execution, call, question)

    def noting_record(execution, call, *args):
        encoding, data, _, is_failure = args[0]
        outcome = "failure" if is_failure else "value"
        print(encoding, base64.b64encode(data).decode(), outcome, sep="|", file=sys.stderr)
        return record(execution, call, *args)

    Execution.ask, Execution.record = noting_ask, noting_record
    sys.argv = ["libqueue", *COMMAND[:-1], "script.py"]
    libqueue.__main__.main()


def make_journal():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "script.py").write_bytes((JOURNALS / "script.py").read_bytes())
        env = {"LQ_STORE": "store", "PYTHONHASHSEED": "7", "PYTHONPATH": str(JOURNALS.parent)}
        command = [sys.executable, "-c", "import test_upgrades; test_upgrades.note_steps()"]
        options = {"cwd": folder, "env": env, "capture_output": True, "text": True}
        done = subprocess.run(command, input="typed\n", check=True, **options)
    journal = {"steps": done.stderr.splitlines(), "printed": done.stdout.splitlines()}
    with open(JOURNALS / f"{table.VERSION}.json", "x") as file:
        print(json.dumps(journal, indent=1), file=file)


if __name__ == "__main__":
    make_journal()
