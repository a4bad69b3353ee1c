"""What release 0.1.0 would erase or ignore is refused, by its stores and before its servers."""

import pytest
from builds import OLD, TODAY
from stores import assert_sound

NEWER = [
    ["enqueue", "q", "--group", "g"],
    ["enqueue", "q", "--key", "k", "--replace"],
    ["config", "q", "max_attempts=3", "rate=5/s"],
    ["config", "q", "copy_to=other"],
    ["runs", "start", "flow", "--priority", "1"],
    ["runs", "config", "mail", "rate=5/s"],
    ["schedule", "add", "s", "--every", "1m", "--start", "flow"],
]


@pytest.mark.parametrize("words", NEWER, ids=" ".join)
def test_a_store_of_format_1_names_the_upgrade(old_store, words):
    ended = TODAY.try_lq(old_store, *words)
    assert ended.returncode == 1 and "lq upgrade" in ended.stderr, ended.stderr
    assert OLD.json(old_store, "ls") == []
    assert_sound(old_store, 1)


@pytest.mark.parametrize(
    "words",
    [*NEWER, ["purge", "q", "--yes", "--id", "01890a5d-ac96-774b-bcce-b302099a8057"]],
    ids=" ".join,
)
def test_a_server_of_the_release_is_never_sent_them(old_store, words):
    OLD.lq(old_store, "enqueue", "q", stdin="kept")
    before = OLD.export(old_store)
    with OLD.serve(old_store) as server:
        ended = TODAY.try_lq(server.location, *words)
    assert ended.returncode == 1 and "server" in ended.stderr, ended.stderr
    assert OLD.export(old_store) == before


def test_a_server_of_the_release_keeps_a_message_until_its_time(old_store):
    with OLD.serve(old_store) as server:
        TODAY.lq(server.location, "enqueue", "q", "--at", "2130-01-31T09:00Z", stdin="later")
    [message] = OLD.json(old_store, "peek", "q")
    assert message["due_at"].startswith("2130-01-31T09:00:00")


def test_a_client_of_the_release_obeys_groups_that_it_cannot_see(tmp_path):
    store = TODAY.create(tmp_path / "store")
    TODAY.lq(store, "enqueue", "q", "--lines", "--group", "g", stdin="a\nb\n")
    with TODAY.serve(store) as server:
        receipt = OLD.lq(server.location, "dequeue", "q", "--hold", tmp_path / "held").strip()
        assert OLD.try_lq(server.location, "dequeue", "q").returncode == 3
        OLD.lq(server.location, "commit", receipt)
        assert OLD.lq(server.location, "dequeue", "q") == "b"


def test_a_client_of_the_release_leaves_newer_runs_alone_and_its_own_are_indexed(tmp_path):
    store = TODAY.create(tmp_path / "store")
    (tmp_path / "flow.py").write_text("import libqueue\n@libqueue.workflow\ndef flow(): return 7\n")
    TODAY.lq(store, "runs", "start", "flow", "--id", "new", "--tag", "a=b")
    with TODAY.serve(store) as server:
        OLD.lq(server.location, "runs", "start", "flow", "--id", "old")
        OLD.python(
            server.location, "-m", "libqueue", "worker", tmp_path / "flow.py", "--until-idle"
        )
        assert "upgrade libqueue" in OLD.try_lq(server.location, "runs", "cancel", "new").stderr
    for state, id in [("done", "old"), ("ready", "new")]:
        found = TODAY.json(store, "runs", "--state", state, "--newest-first")
        assert [run["id"] for run in found] == [id]


def test_a_task_runs_on_a_store_of_format_1(old_store, tmp_path):
    (tmp_path / "app.py").write_text("import libqueue\n@libqueue.task\ndef seven(): return 7\n")
    OLD.lq(old_store, "runs", "start", "seven", "--id", "r")
    TODAY.python(old_store, "-m", "libqueue", "worker", tmp_path / "app.py", "--until-idle")
    assert OLD.lq(old_store, "runs", "result", "r") == "7\n"
    assert_sound(old_store, 1)
