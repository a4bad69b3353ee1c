"""`python -m libqueue`, and workflows in real processes that are really killed."""

import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from crashes import kill_after_each_step
from programs import cli, effects, write
from servers import PATIENCE, ROOT, eventually

pytestmark = pytest.mark.usefixtures("with_a_library")


@pytest.fixture
def spawn():
    started = []

    def spawn(*arguments):
        command = [sys.executable, "-m", "libqueue", *arguments]
        started.append(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        return started[-1]

    yield spawn
    for process in started:
        process.kill()
        process.communicate()


def test_an_undecorated_function_does_not_repeat_its_calls_after_a_kill(site):
    write(
        "flow.py",
        """
        import sys, traceback
        from urllib.request import urlopen
        import libqueue, ml

        def on_event(event):
            event = ml.enrich(event)
            try:
                event = add_name(event)
            except KeyError:
                trace = traceback.format_exc()
            ml.die_once()
            print(trace, file=sys.stderr)
            return read_url(event["url"]).decode()

        @libqueue.activity
        def add_name(event):
            return event["user"]["name"]

        @libqueue.activity(retries=3)
        def read_url(url):
            with urlopen(url) as fp:
                return fp.read()
        """,
    )
    command = ["run", "--id", "e7", "flow.py:on_event", json.dumps({"url": f"{site}/pages/a"})]
    cli(*command, status=-signal.SIGKILL)
    resumed = cli(*command)
    assert "<title>Page a</title>" in json.loads(resumed.stdout)
    assert "resumed run e7: 2 steps were replayed" in resumed.stderr
    assert 'in add_name\n    return event["user"]["name"]\n' in resumed.stderr
    assert "_durable" not in resumed.stderr
    again = cli(*command)
    assert again.stdout == resumed.stdout
    assert "already finished. To start afresh" in again.stderr
    assert effects() == ["enrich"]


def test_a_run_without_an_id_says_how_to_resume_it():
    write("it's a script.py", "import ml, sys\nml.note(sys.argv[1:])\nml.die_once()\n")
    first = cli("run", "it's a script.py", "--id", "$(x)", status=-signal.SIGKILL)
    subprocess.run(first.stderr.partition("to resume it: ")[2], shell=True, check=True)
    assert effects() == ["['--id', '$(x)']"]


def test_a_script_resumes_in_its_own_directory_and_with_its_hash_seed():
    write("s.py", "import ml\nml.note(hash('a'))\nml.die_once()\nml.note(hash('a'))\n")
    cli("run", "--id", "x", "s.py", status=-signal.SIGKILL)
    os.mkdir("elsewhere")
    cli("run", "--id", "x", "../s.py", cwd="elsewhere", env=os.environ | {"PYTHONHASHSEED": "5"})
    first, second = effects()
    assert first == second


@pytest.mark.parametrize(
    "source",
    [
        b"\xef\xbb\xbfimport ml\r\nif 1:\r\n\tml.note('\xc3\xa9')\r\n",
        b"#!/usr/bin/python\n# -*- coding: latin-1 -*-\nimport ml\n\n\x0c\nml.note('\xe9')",
    ],
)
def test_source_loads_as_python_loads_it(source):
    Path("s.py").write_bytes(source)
    Path("flow.py").write_bytes(source + b"\ndef f():\n ml.note('again')\n")
    cli("run", "s.py")
    cli("run", "flow.py:f")
    assert effects() == ["é", "é", "again"]


def test_a_failure_has_the_status_and_traceback_that_python_gives():
    write(
        "s.py",
        "import os\n\ndef main():\n    print(1 / len(os.listdir('site-packages')[1:]))\n\nmain()\n",
    )
    plain = subprocess.run([sys.executable, "s.py"], capture_output=True, text=True)
    assert cli("run", "--id", "x", "s.py", status=1).stderr == plain.stderr
    assert "has already failed" in cli("run", "--id", "x", "s.py", status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["run", "absent.py"], 2, "there is no file 'absent.py'"),
        (["run", "flow.py:absent"], 2, "has no function 'absent'"),
        (["run", "flow.py:f", "text"], 2, "'text' is not JSON"),
        (["run", "--id", "a/b", "flow.py"], 70, "is not a run name"),
        (["run", "broken.py"], 1, "SyntaxError"),
        (["worker", "flow.py"], 70, "mark one with @libqueue.task"),
    ],
)
def test_a_mistake_is_named(arguments, status, message, store):
    write("flow.py", "def f(): pass")
    write("broken.py", "def f(: pass")
    assert message in cli(*arguments, status=status).stderr
    assert store.runs() == []


def test_a_workflow_without_source_says_so():
    program = "import libqueue\ndef flow(): pass\nlibqueue.open().run(flow)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "cannot read the source of flow()" in done.stderr and "in a .py file" in done.stderr


def test_ctrl_c_leaves_the_run_resumable_whatever_catches_it(spawn):
    write(
        "s.py",
        """
        import ml
        ml.note("start")
        try:
            ml.hold()
        except KeyboardInterrupt:
            ml.note("caught")
        finally:
            ml.note("cleanup")
        """,
    )
    running = spawn("run", "--id", "x", "s.py")
    eventually(lambda: len(effects()) == 2)
    running.send_signal(signal.SIGINT)
    assert running.wait(PATIENCE) == 130
    Path("release").touch()
    cli("run", "--id", "x", "s.py")
    assert [line.split()[0] for line in effects()] == ["start", "hold", "hold", "cleanup"]


def test_a_script_is_finalized_when_it_ends_and_not_when_it_is_interrupted():
    write(
        "s.py",
        """
        import ml, signal, sys

        class Lock:
            def __del__(self):
                ml.note("unlocked")

        lock, sys.stderr = Lock(), open("errors", "w")
        ml.die_once(signal.SIGINT)
        1 / 0
        """,
    )
    cli("run", "--id", "x", "s.py", status=130)
    assert effects() == []
    cli("run", "--id", "x", "s.py", status=1)
    assert effects() == ["unlocked"]
    assert "ZeroDivisionError" in Path("errors").read_text()


def test_a_function_decorated_for_the_exit_is_part_of_the_run():
    write(
        "s.py",
        """
        import atexit, ml, signal

        @atexit.register
        def save():
            import ml
            ml.note("saved")

        ml.die_once(signal.SIGINT)
        """,
    )
    cli("run", "--id", "x", "s.py", status=130)
    assert effects() == []
    cli("run", "--id", "x", "s.py")
    assert effects() == ["saved"]


def test_a_module_that_the_script_puts_on_the_path_is_its_own():
    for folder in ("bin", "lib"):
        os.mkdir(folder)
    write("lib/common.py", "settings = {}\ndef configure(**given): settings.update(given)")
    write(
        "bin/s.py",
        """
        import ml, sys
        sys.path.insert(0, "lib")
        import common
        common.configure(limit=3)
        ml.extend_path()
        ml.die_once()
        ml.note((common.settings, sys.path[-1]))
        """,
    )
    cli("run", "--id", "x", "bin/s.py", status=-signal.SIGKILL)
    cli("run", "--id", "x", "bin/s.py")
    assert effects() == ["({'limit': 3}, 'plugins')"]


def test_a_call_that_sets_a_library_up_is_made_once_in_each_process(store):
    write("site-packages/batch.py", "items = []\ndef add(item): items.append(item)")
    write(
        "flow.py",
        """
        import batch, libqueue

        @libqueue.workflow
        def flow():
            batch.add("a")
            libqueue.start(child).result()
            libqueue.receive("go")
            return batch.items

        @libqueue.task
        def child(): pass
        """,
    )
    for id in ("cold", "warm"):
        store.start("flow", id=id)
        if id == "cold":
            cli("worker", "flow.py", "--until-idle")
        store.signal(id, "go")
        cli("worker", "flow.py", "--until-idle")
        assert store.result(id, 0) == ["a"]


def test_a_parked_run_takes_changes_past_its_last_step_and_no_others(store):
    source = """
        import libqueue, ml

        @libqueue.workflow
        def flow():
            ml.note("one")
            libqueue.receive("go")
            return "old"
        """
    write("flow.py", source)
    run = store.start("flow", id="x")
    cli("worker", "flow.py", "--until-idle")
    store.signal("x", "go")
    write("flow.py", source.replace("ml.note", "ml.enrich"))
    complaint = cli("worker", "flow.py", "--until-idle").stderr
    assert "recorded step 1 as ml.note(), but flow.py:6 now calls ml.enrich(); restore" in complaint
    assert store.run_info("x").state == "blocked"
    write("flow.py", "# A comment.\n" + textwrap.dedent(source).replace("old", "new"))
    cli("worker", "flow.py", "--until-idle")
    assert run.result(timeout=0) == "new" and effects() == ["one"]


HOLDS = """
    import sys, threading
    import libqueue, ml

    @libqueue.workflow
    def flow():
        ml.note("once")
        ml.hold()
        return "result"

    if __name__ == "__main__":
        store = libqueue.open()
        for _ in range(4):
            threading.Thread(target=lambda: ml.note(store.run(flow, id="x"))).start()
    """


def test_eight_callers_of_one_id_share_one_execution(spawn):
    write("flow.py", HOLDS)
    callers = [subprocess.Popen([sys.executable, "flow.py"]) for _ in range(2)]
    eventually(lambda: len(effects()) == 2)
    cli("worker", "flow.py", "--until-idle")
    Path("release").touch()
    assert [caller.wait(PATIENCE) for caller in callers] == [0, 0]
    assert [line.split()[0] for line in effects()] == ["once", "hold", *["result"] * 8]


def test_workers_take_over_from_one_that_is_killed(store, spawn):
    write("flow.py", HOLDS)
    pool, run = spawn("worker", "flow.py", "--jobs", "2"), store.start("flow")
    for holders in (1, 2):
        eventually(lambda: len(effects()) == 1 + holders)  # noqa: B023
        os.kill(int(effects()[-1].split()[1]), signal.SIGKILL)
    Path("release").touch()
    assert run.result(timeout=PATIENCE) == "result"
    assert effects().count("once") == 1
    pool.terminate()
    assert pool.wait(PATIENCE) == 0


def test_a_worker_that_is_told_to_stop_as_it_starts_does_stop():
    write(
        "flow.py",
        """
        import os, signal, libqueue
        os.kill(os.getppid(), signal.SIGTERM)

        @libqueue.workflow
        def flow(): pass
        """,
    )
    cli("worker", "flow.py", "--jobs", "2")


def test_a_class_of_the_main_module_is_found_by_a_worker(store):
    write(
        "flow.py",
        """
        import dataclasses, libqueue

        @dataclasses.dataclass
        class Order:
            number: int

        @libqueue.workflow
        def flow(order):
            return Order(order.number + 1)

        if __name__ == "__main__":
            print(libqueue.open().start(flow, Order(1), id="x").result())
        """,
    )
    caller = subprocess.Popen([sys.executable, "flow.py"], stdout=subprocess.PIPE, text=True)
    eventually(store.runs)
    cli("worker", "flow.py", "--until-idle")
    assert caller.communicate(timeout=PATIENCE)[0] == "Order(number=2)\n"


def test_piped_input_must_be_the_same_on_resuming():
    write("s.py", "import ml, sys\nml.note(input())\nml.die_once()\nml.note(len(sys.stdin.read()))")
    data = "first\n" + "x" * 20_000
    cli("run", "--id", "x", "s.py", input=data, status=-signal.SIGKILL)
    assert "other data" in cli("run", "--id", "x", "s.py", input=data.upper(), status=70).stderr
    cli("run", "--id", "x", "s.py", input=data)
    assert effects() == ["first", "20000"]


def test_a_write_that_was_made_and_not_recorded_is_not_appended_twice():
    write(
        "s.py",
        """
        import ml
        from libqueue._durable.runtime import raw
        with open("log", "a") as log:
            log.write("one\\n")
            log.flush()
            raw.Raw.save = lambda _: ml.die_once()
            log.write("two\\n")
        """,
    )
    cli("run", "--id", "x", "s.py", status=-signal.SIGKILL)
    cli("run", "--id", "x", "s.py")
    assert Path("log").read_text() == "one\ntwo\n"


def test_explain_says_which_calls_are_activities_and_why():
    write(
        "s.py",
        """
        import os.path, ml
        from urllib.request import urlopen
        def twice(n): return n * 2
        path = os.path.join("a", twice("b"))
        if os.path.exists(path):
            with urlopen(path) as fp:
                ml.note(fp.read())
        ml.enrich({})
        """,
    )
    assert cli("explain", "s.py").stdout.splitlines()[:-1] == [
        "s.py:6: os.path.exists(): a step that only reads, and shares a sync",
        "s.py:7: urlopen(): a live handle, so this whole `with` block is one activity",
        "s.py:8: ml.note(): part of the block at line 7, and repeated with it",
        "s.py:9: ml.enrich(): an activity, since ml.enrich is not known to be pure",
    ]
    assert "s.py:5: os.path.join(): pure\n" in cli("explain", "--all", "s.py").stdout
    assert effects() == []


def test_explain_foresees_refusals_and_leaves_lazy_objects_alone():
    write(
        "s.py",
        """
        import sqlite3
        from django.conf import settings
        from django.db import transaction
        from sqlalchemy.orm import scoped_session, sessionmaker
        session = scoped_session(sessionmaker())
        @transaction.atomic
        def transfer(): pass
        sqlite3.connect(":memory:")
        session.add(settings.ROW)
        with session.begin():
            session.add(settings.ROW.copy())
        transfer()
        """,
    )
    lines = {int(it.split(":")[1]): it for it in cli("explain", "s.py").stdout.splitlines()[:-1]}
    assert "refused, since it opens a database in memory" in lines[9]
    assert "refused" in lines[10] and "inside `with session.begin():`" in lines[10]
    assert "part of the block at line 11" in lines[12]
    assert "an activity as a whole, if @transaction.atomic wraps it" in lines[13]


def test_the_example_works_on_workers(store, site, spawn):
    spawn("worker", str(ROOT / "ffi-examples/python/report.py"), "--jobs", "2")
    run = store.start("report", [f"{site}/pages/{name}" for name in "abc"], id="march")
    eventually(lambda: store.runs(signal="approved"))
    store.signal("march", "approved", "ana")
    assert run.result(timeout=PATIENCE) == "ana approved report.csv"
    assert f"{site}/pages/c,Page c,3" in Path("report.csv").read_text()
    assert len(Path("requests").read_text().splitlines()) == 3


def test_the_example_survives_a_kill_after_each_step(tmp_path):
    (folder := tmp_path / "example").mkdir()
    shutil.copy(ROOT / "ffi-examples/python/report.py", folder)
    write(
        folder / "approved.py",
        """
        import os, libqueue, report
        def main():
            store = libqueue.open("../store")
            store.signal(libqueue.run_id(), "approved", "ana")
            return report.report([os.environ["SITE"] + "/pages/" + name for name in "ab"])
        """,
    )
    found = kill_after_each_step(folder, "approved.py:main")
    assert found["status"] == 0 and found["steps"] >= 12
