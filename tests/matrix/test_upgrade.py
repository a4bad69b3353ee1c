"""What an upgrade does to the processes of 0.1.0, and what they do to it."""

import itertools
import shutil
import signal

import libqueue
import pytest
from builds import OLD, TODAY
from stores import (
    assert_refused_as_too_new,
    assert_sound,
    digests,
    format_of,
    frozen_store,
    new_store,
    upgrade,
)
from test_behaviours import bodies, hold, raises, waiting

TRY_AGAIN = 75
# With the exit among them, a kill comes after each change as well as before it.
CHANGING_CALLS = """open openat creat mkdir mkdirat write writev pwrite64 pwritev pwritev2 ftruncate
    fallocate copy_file_range fchmod fchown fsync fdatasync msync rename renameat renameat2 link
    linkat unlink unlinkat rmdir exit_group"""


@pytest.fixture(params=["new", "upgraded"])
def format_2_store(request, tmp_path):
    store = new_store(tmp_path / "store", 2 if request.param == "new" else 1)
    TODAY.lq(store, "enqueue", "q", stdin="x")
    if request.param == "upgraded":
        upgrade(store)
    return store


def test_the_release_refuses_format_2_and_changes_no_byte(format_2_store, launch, tmp_path):
    export, before = TODAY.lq(format_2_store, "export"), digests(format_2_store)
    for language in ["c", "python"]:
        with raises("version"):
            launch(OLD, language, format_2_store).open()
    commands = ["ls", "enqueue q", "dequeue q", "serve --stdio", "check", "compact", "import"]
    for command in [*commands, "backup copy", "export", "export --salvage"]:
        ended = OLD.try_lq(format_2_store, *command.split(), stdin=export, cwd=tmp_path)
        assert_refused_as_too_new(ended)
    assert digests(format_2_store) == before


@pytest.mark.parametrize("language", ["c", "python"])
def test_an_upgrade_is_refused_until_the_release_has_left(connect, old_store, language):
    old = connect(OLD, language, old_store)
    old.enqueue("q", b"x")
    txn, _ = hold(old, "q")
    assert TODAY.try_lq(old_store, "upgrade").returncode == TRY_AGAIN
    with libqueue.open(old_store) as store, pytest.raises(libqueue.ConflictError):
        store.upgrade()
    txn.enqueue("q", b"y")
    txn.commit()
    assert_sound(old_store, 1)
    old.driver.kill()
    upgrade(old_store)
    assert TODAY.lq(old_store, "dequeue", "q", "--all") == "y"


def test_an_idle_handle_of_the_release_is_enough_to_refuse_an_upgrade(connect, old_store):
    connect(OLD, "c", old_store)
    assert TODAY.try_lq(old_store, "upgrade").returncode == TRY_AGAIN
    assert_sound(old_store, 1)


def test_the_release_cannot_join_a_handle_that_has_just_upgraded(launch, old_store):
    with libqueue.open(old_store) as store:
        store.upgrade()
        with raises("version"):
            launch(OLD, "c", old_store).open()


@pytest.mark.parametrize("language", ["c", "python"])
def test_the_releases_clients_work_on_through_a_servers_upgrade(connect, old_store, language):
    with TODAY.serve(old_store) as server:
        holder, sleeper = (connect(OLD, language, server.location) for _ in range(2))
        holder.enqueue("jobs", b"x")
        txn, job = hold(holder, "jobs")
        sleeper.driver.send(sleeper.begin().number, "dequeue", "results", wait=3600)
        TODAY.lq(server.location, "upgrade")
        assert format_of(old_store) == 2
        txn.enqueue("results", job.body)
        txn.commit()
        assert sleeper.driver.receive("dequeue").body == b"x"
        assert bodies(waiting(holder, "jobs")) == []
    assert_sound(old_store, 2)


def test_the_releases_server_is_not_asked_to_upgrade_and_the_connection_lasts(old_store):
    with OLD.serve(old_store) as server, libqueue.open(server.location) as store:
        store.enqueue("q", b"x")
        # A claim ends with its connection, so this commits only if that was never replaced.
        with store.transaction() as txn:
            assert txn.dequeue("q").body == b"x"
            with pytest.raises(libqueue.VersionError):
                store.upgrade()
        assert store.peek("q").messages == []
    assert_sound(old_store, 1)


def killed_upgrades(original, store):
    """Yields for each system call that can change a file, with `store` as a kill there left it."""
    for call in CHANGING_CALLS.split():
        for count in itertools.count(1):
            shutil.rmtree(store, ignore_errors=True)
            shutil.copytree(original, store)
            # The question mark lets a call be one that this architecture lacks.
            killer = ["strace", "-fo/dev/null", f"-einject=?{call}:signal=KILL:when={count}"]
            # Without this, the search for libraries would add dozens of failing opens.
            killer += ["-ELD_LIBRARY_PATH"]
            ended = TODAY.execute(store, *killer, TODAY.program, "upgrade")
            if ended.returncode == 0:
                break
            assert ended.returncode == -signal.SIGKILL, ended.stderr
            yield f"{call} {count}"


def without_accounts_of_failures(export):
    """Format 2 notes the release of a dead claim in its message, and in its queue's totals."""
    for line in export:
        line.get("message", {}).pop("failures", None)
    return [line for line in export if "totals" not in line]


def test_a_killed_upgrade_leaves_a_whole_store_of_one_format_or_the_other(tmp_path):
    original, store = frozen_store("store", tmp_path / "original"), tmp_path / "store"
    # Opening a store releases the claims of the dead, which changes its export.
    OLD.lq(shutil.copytree(original, tmp_path / "opened"), "table", "ls")
    expected, formats = OLD.export(tmp_path / "opened"), set()
    for place in killed_upgrades(original, store):
        # Each build must be the first to meet what the kill has left.
        twin = shutil.copytree(store, tmp_path / "twin")
        opened = OLD.try_lq(twin, "table", "ls")
        formats.add(store_format := format_of(store))
        if store_format == 1:
            assert opened.returncode == 0 and OLD.export(twin) == expected, place
            assert_sound(twin, 1)
        else:
            assert_refused_as_too_new(opened)
        shutil.rmtree(twin)

        TODAY.lq(store, "table", "ls")
        assert without_accounts_of_failures(TODAY.export(store)) == expected, place
        TODAY.lq(store, "upgrade")
        assert_sound(store, 2)
    assert formats == {1, 2}
