"""The stores that 0.1.0 wrote, as they are and upgraded, and copies that go back to 0.1.0."""

import pytest
from builds import OLD, TODAY, extends
from stores import FROZEN, assert_sound, frozen_store, new_store, upgrade

each_frozen_store = pytest.mark.parametrize("name", [it.stem for it in sorted(FROZEN.glob("*.py"))])
each_format = pytest.mark.parametrize("store_format", [1, 2])


def finish(build, name, folder):
    """The script that filled the store uses it up, and checks all that it finds."""
    build.python(folder / "store", FROZEN / f"{name}.py", "finish", cwd=folder)


def contents(export):
    """An import advances the sequence in the first line, and numbers the queues afresh."""
    return sorted(export[1:], key=repr)


@each_frozen_store
@each_format
def test_nothing_is_lost_and_the_stopped_runs_finish(tmp_path, name, store_format):
    store = frozen_store(name, tmp_path)
    before = OLD.export(store)
    if store_format == 2:
        upgrade(store)
    assert TODAY.export(store) == before
    finish(TODAY, name, tmp_path)
    assert_sound(store, store_format)


@each_frozen_store
@pytest.mark.parametrize("chore", ["compact", "backup"])
def test_the_release_can_use_todays_copy_of_its_store(tmp_path, name, chore):
    store = frozen_store(name, tmp_path)
    before = OLD.export(store)
    if chore == "backup":
        TODAY.lq(store.rename(tmp_path / "original"), "backup", store)
    else:
        TODAY.lq(store, "compact")
    assert_sound(store, 1)
    assert OLD.export(store) == before
    finish(OLD, name, tmp_path)


@each_frozen_store
@pytest.mark.parametrize("importer", [OLD, TODAY])
def test_an_export_takes_an_upgraded_store_back_to_format_1(tmp_path, name, importer):
    store = frozen_store(name, tmp_path)
    # This releases the claims of the dead, which `finish` expects to have counted as attempts.
    OLD.lq(store, "table", "ls")
    before = OLD.export(store)
    upgrade(store)
    export = TODAY.lq(store.rename(tmp_path / "upgraded"), "export")
    importer.lq(OLD.create(store), "import", stdin=export)
    assert_sound(store, 1)
    assert contents(OLD.export(store)) == contents(before)
    finish(OLD, name, tmp_path)


def test_the_export_of_a_new_store_fills_one_of_format_1(tmp_path, old_store):
    store = new_store(tmp_path / "new", 2)
    TODAY.lq(store, "config", "q", "max_attempts=3", "lease=1m", "paused=true")
    TODAY.lq(store, "enqueue", "q", "--tag", "k=v", "--key", "once", "--ttl", "1h", stdin="\0")
    TODAY.lq(store, "table", "put", "t", "k", "v")
    TODAY.lq(store, "runs", "start", "order")
    TODAY.lq(old_store, "import", stdin=TODAY.lq(store, "export"))
    assert_sound(old_store, 1)
    for words in [["config", "q"], ["peek", "q"], ["table", "scan", "t"], ["runs", "list"]]:
        assert extends(TODAY.json(store, *words), OLD.json(old_store, *words))


@each_format
def test_a_receipt_from_the_release_still_commits(old_store, tmp_path, store_format):
    OLD.lq(old_store, "enqueue", "jobs", stdin="job")
    receipt = OLD.lq(old_store, "dequeue", "jobs", "--hold", tmp_path / "held").strip()
    held = OLD.json(old_store, "show", receipt)
    if store_format == 2:
        upgrade(old_store)
    assert extends(TODAY.json(old_store, "show", receipt), held)
    assert TODAY.try_lq(old_store, "dequeue", "jobs").returncode == 3
    TODAY.lq(old_store, "commit", receipt)
    assert TODAY.json(old_store, "claims") == TODAY.json(old_store, "peek", "jobs") == []
    assert_sound(old_store, store_format)
