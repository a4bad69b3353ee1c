"""A run that an earlier libqueue left behind can be resumed by this one.

`journals/VERSION-NAME.json` has the steps that `journals/NAME.py` took under that version of the
rules, and what it printed. To make the files of a new version, run this module.
"""

import base64
import json
import os
import shutil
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


@pytest.mark.parametrize("name", sorted(it.stem for it in JOURNALS.glob("*.json")))
def test_a_journal_of_each_version_of_the_rules_replays(name, store, tmp_path):
    journal = json.loads((JOURNALS / f"{name}.json").read_text())
    version, script = name.split("-")
    assert (JOURNALS / f"{table.VERSION}-{script}.json").exists()
    folder = tmp_path / "empty"
    folder.mkdir()
    run = Journal(store).run((f"{script}.py", ("json", b"[]", "[]", False), None, {"id": "old"}), 0)
    run.pin(json.dumps({"rules": int(version), "hash_seed": "7", "directory": str(folder)}))
    for step in journal["steps"]:
        name, digest, encoding, data, outcome = step.split("|")
        assert run.step(name, bytes.fromhex(digest), False, None) is None
        run.record((encoding, base64.b64decode(data), "", outcome == "failure"))
    run.release()

    command = [sys.executable, "-m", "libqueue", "run", "--id", "old", JOURNALS / f"{script}.py"]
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
    sys.argv = ["libqueue", "run", "--id", "old", sys.argv[1]]
    libqueue.__main__.main()


def make_journal(script):
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(script, folder)
        env = {"LQ_STORE": "store", "PYTHONHASHSEED": "7", "PYTHONPATH": os.pathsep.join(sys.path)}
        command = [
            sys.executable,
            "-c",
            "import test_upgrades; test_upgrades.note_steps()",
            script.name,
        ]
        options = {"cwd": folder, "env": env, "capture_output": True, "text": True}
        done = subprocess.run(command, input="typed\n", check=True, **options)
    journal = {"steps": done.stderr.splitlines(), "printed": done.stdout.splitlines()}
    with open(JOURNALS / f"{table.VERSION}-{script.stem}.json", "x") as file:
        print(json.dumps(journal, indent=1), file=file)


if __name__ == "__main__":
    for script in JOURNALS.glob("*.py"):
        make_journal(script)
