"""One build finishes a run that the other began, and repeats no call that had finished."""

import itertools
import json
import signal
import sys

import pytest
from builds import BOTH_WAYS, OLD, PROGRAMS, TODAY
from stores import assert_sound, new_store, upgrade

WORKER = PROGRAMS / "worker.py"
EFFECTS = ["reserve", "charge", "pack", "notify"]


def start(build, location):
    build.lq(location, "runs", "start", "order", '"tea"', "--id", "a")


def approve(build, location):
    build.lq(location, "runs", "signal", "a", "approved", '"Ann"')


def effects(folder):
    return (folder / "effects").read_text().splitlines() if (folder / "effects").exists() else []


def assert_finished_once(build, location, folder):
    result = build.lq(location, "runs", "result", "a", "--timeout", "0")
    assert json.loads(result) == ["tea", {"boxes": 2}, "Ann"]
    [shipment] = build.json(location, "peek", "shipments")
    assert effects(folder) == [f"{effect} {shipment['body']}" for effect in EFFECTS]


def hand_over(first, second, locations, folder):
    """`first` executes the run until it waits. `second`, which started it, then finishes it."""
    start(second, locations[second])
    first.python(locations[first], WORKER, cwd=folder)
    [waiting] = second.json(locations[second], "runs", "--signal", "approved")
    assert (waiting["id"], waiting["state"], len(effects(folder))) == ("a", "waiting", 3)
    approve(first, locations[first])
    second.python(locations[second], WORKER, cwd=folder)
    for build, location in locations.items():
        assert_finished_once(build, location, folder)


@pytest.mark.parametrize(("first", "second"), BOTH_WAYS)
def test_a_waiting_run_changes_hands_in_a_shared_store(old_store, tmp_path, first, second):
    hand_over(first, second, {OLD: old_store, TODAY: old_store}, tmp_path)
    assert_sound(old_store, 1)


@pytest.mark.parametrize(
    ("server", "store_format", "first", "second"),
    [(server, 1, *ways) for server in (OLD, TODAY) for ways in BOTH_WAYS]
    + [(TODAY, 2, OLD, TODAY)],
)
def test_a_waiting_run_changes_hands_through_a_server(
    tmp_path, server, store_format, first, second
):
    store = new_store(tmp_path / "store", store_format)
    with server.serve(store) as running:
        locations = {OLD: running.location, TODAY: running.location} | {server: store}
        hand_over(first, second, locations, tmp_path)
    assert_sound(store, store_format)


def test_the_old_worker_passes_by_a_run_that_has_the_newer_rules(tmp_path):
    store = new_store(tmp_path / "store", 2)
    with TODAY.serve(store) as running:
        start(OLD, running.location)
        TODAY.python(store, WORKER, cwd=tmp_path)
        approve(OLD, running.location)
        OLD.python(running.location, WORKER, cwd=tmp_path)
        assert [run["id"] for run in TODAY.json(store, "runs", "--state", "ready")] == ["a"]
        TODAY.python(store, WORKER, cwd=tmp_path)
        assert_finished_once(OLD, running.location, tmp_path)


def test_a_store_of_format_1_says_that_its_runs_have_the_old_rules(old_store, tmp_path):
    start(OLD, old_store)
    assert (
        "`lq upgrade` it" in TODAY.execute(old_store, sys.executable, WORKER, cwd=tmp_path).stderr
    )


@pytest.mark.parametrize(
    ("victim", "heir", "store_format"), [(OLD, TODAY, 1), (OLD, TODAY, 2), (TODAY, OLD, 1)]
)
def test_a_run_resumes_wherever_its_worker_was_killed(tmp_path, victim, heir, store_format):
    effects_at_death = set()
    # A commit is written before it is synced, so this kills the worker just after each in turn.
    for count in itertools.count(1):
        folder = tmp_path / str(count)
        store = folder / "store"
        start(OLD, store)
        approve(OLD, store)
        killer = ["strace", "-o", "/dev/null", "-e", f"inject=fdatasync:signal=KILL:when={count}"]
        ended = victim.execute(store, *killer, sys.executable, WORKER, cwd=folder)
        if ended.returncode == 0:
            break
        assert ended.returncode == -signal.SIGKILL, ended.stderr
        effects_at_death.add(len(effects(folder)))
        if store_format == 2:
            upgrade(store)
        heir.python(store, WORKER, cwd=folder)
        assert_finished_once(heir, store, folder)
        assert_sound(store, store_format)
    assert effects_at_death >= {1, 2, 3, 4}
