"""Replays unfinished runs against the code as it is now, with no claim, no write and no effect."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from .. import _errors
from .._native import Journal
from .._records import RunInfo
from .._store import Store
from . import runner, script
from .codec import values
from .instrument.names import signature_of
from .rules.marks import mark_of
from .state import Unrecordable

_UNFINISHED = ("ready", "running", "waiting", "blocked")
_LOCATION = "LQ_STORE_TO_CHECK"
"""Anybody could read its password among the arguments."""
_WOULD_STOP = 70


def unfinished(store: Store, workflow: str, id: str | None) -> Iterator[RunInfo]:
    if id is not None:
        yield from (it for it in [store.run_info(id)] if it.workflow == workflow)
        return
    for state in _UNFINISHED:
        yield from store.runs(state=state, workflow=workflow)


def _fault_in(rehearse: Callable[[], object]) -> str | None:
    try:
        rehearse()
    except (_errors.ParkedError, _errors.NotFoundError):
        pass
    except _errors.Error as error:
        return str(error)
    return None


def fault_in_run(store: Store, id: str, function: Callable[..., Any]) -> str | None:
    """Why the run could not go on, if it could not."""

    def rehearse() -> None:
        run = Journal(store).rehearse(id)
        if mark_of(function).policy is None:
            runner.execute_function(store, run, function, is_worker=True, is_rehearsal=True)
            return
        try:
            args, kwargs = values.unpack_call(run.input(), can_pickle=True)
            signature_of(function, follow_wrapped=False).bind(*args, **kwargs)
        except (Unrecordable, TypeError) as error:
            raise _errors.InvalidError(f"run {id!r} cannot be given its input: {error}") from None

    return _fault_in(rehearse)


def fault_in_script(store: Store, id: str, path: str) -> str | None:
    """A script needs a process of its own, with its hash seed."""
    facts = runner.pinned(Journal(store).rehearse(id))
    variables = {
        "PYTHONHASHSEED": facts.get("hash_seed", "0"),
        _LOCATION: store._location_for_a_child(),
    }
    done = subprocess.run(
        [
            sys.executable,
            "-c",
            f"import {__name__} as it; it.main()",
            id,
            os.path.abspath(path),
        ],
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )
    return done.stderr.decode(errors="replace").strip() if done.returncode else None


def _rehearse_script(id: str, path: str) -> None:
    store = Store(os.environ.pop(_LOCATION), True)
    run = Journal(store).rehearse(id)
    facts = runner.pinned(run)
    sys.path[0] = str(Path(path).resolve().parent)
    with suppress(KeyError, FileNotFoundError):
        os.chdir(facts["directory"])
    argv = [facts.get("script", path), *values.unpack(run.input())]
    script.execute(store, run, script.load(path), argv, facts["rules"], is_rehearsal=True)


def main() -> None:
    """What `fault_in_script` runs."""
    report = os.fdopen(os.dup(2), "w")
    fault = _fault_in(lambda: _rehearse_script(*sys.argv[1:]))
    print(fault or "", file=report, flush=True)
    # The script's own finalizers and exit handlers must not run.
    os._exit(_WOULD_STOP if fault else 0)
