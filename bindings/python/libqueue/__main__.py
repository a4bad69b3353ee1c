"""`python -m libqueue`: runs a script, a function or a worker, or explains or checks a file."""

from __future__ import annotations

import argparse
import ast
import importlib
import json
import os
import shlex
import sys
import uuid
import zlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import libqueue

from . import _starting, _supervision
from ._durable import check, explain, runner, script
from ._durable.rules import marks
from ._durable.state import Replay, hide_frames
from ._errors import ParkedError
from ._native import Journal, Run, hide_passwords

_USAGE_ERROR, _RUN_STOPPED, _INTERRUPTED = 2, 70, 130


def _say(message: str) -> None:
    print(f"libqueue: {message}", file=sys.__stderr__, flush=True)


def _fail(message: str, status: int = _USAGE_ERROR) -> NoReturn:
    _say(hide_passwords(message, sys.orig_argv))
    sys.exit(status)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(hide_passwords(message, sys.orig_argv))


def _parser() -> argparse.ArgumentParser:
    parser = _Parser("python -m libqueue", description="Durable Python.", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str, action: Callable[[Any], None]) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        where = "where the runs are kept (default: $LQ_STORE, else $XDG_DATA_HOME/libqueue)"
        added.add_argument("--store", help=where)
        added.set_defaults(action=action, parser=added)
        return added

    run = command("run", "run a script or a function; the same command again resumes it", _run)
    run.add_argument("--id", help="the run's id (default: a new one)")
    run.add_argument("target", metavar="SCRIPT|FILE:FUNCTION")
    run.add_argument(
        "arguments", nargs=argparse.REMAINDER, metavar="ARG", help="for a function, each is JSON"
    )

    worker = command(
        "worker", "execute the runs of the tasks and workflows that these mark", _worker
    )
    worker.add_argument("targets", nargs="+", metavar="FILE|MODULE[:FUNCTION]")
    _supervision.add_flags(worker)
    worker.add_argument(
        "--codec", choices=["pickle", "json"], default="pickle", help="json never unpickles"
    )

    explained = command("explain", "say which calls of a file are activities, and why", _explain)
    explained.add_argument("target", metavar="FILE")
    explained.add_argument("--all", action="store_true", help="list the calls that run inline too")

    checked = command("check", "list the unfinished runs that this code could not resume", _check)
    checked.add_argument("targets", nargs="+", metavar="SCRIPT|FILE|MODULE[:FUNCTION]")
    checked.add_argument("--id", help="check only this run")
    return parser


def _split(target: str) -> tuple[str, str | None]:
    path, _, function = target.rpartition(":")
    if os.path.isfile(target) or not function.isidentifier() or not path:
        path, function = target, ""
    if not os.path.isfile(path):
        _fail(f"there is no file {path!r}")
    return path, function or None


def _put_first_on_path(folder: Path) -> None:
    """In place of the present directory, which `python -m` has put there."""
    if sys.path[:1] == [os.getcwd()]:
        del sys.path[0]
    sys.path.insert(0, str(folder))


def _import(path: str) -> ModuleType:
    file = Path(path).resolve()
    root, name = file.parent, file.stem
    while (root / "__init__.py").exists() and root != root.parent:
        root, name = root.parent, f"{root.name}.{name}"
    _put_first_on_path(root)
    module = (
        importlib.import_module(name) if file.suffix == ".py" and "." not in file.stem else None
    )
    if module is None or Path(module.__file__ or "").resolve() != file:
        _fail(
            f"{path} cannot be imported as {name!r}; give it a name like flow.py that no other "
            "module has"
        )
    return module


def _load(target: str, directory: str) -> tuple[ModuleType, str | None]:
    """Imports a file, or a module by its name as it would be found from `directory`."""
    name, _, function = target.partition(":")
    is_dotted = all(map(str.isidentifier, name.split("."))) and not name.endswith(".py")
    if not is_dotted or os.path.isfile(target) or os.path.isfile(name):
        path, found = _split(target)
        return _import(path), found
    if directory not in sys.path:
        sys.path.insert(0, directory)
    try:
        return importlib.import_module(name), function or None
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        _fail(f"there is no file or module {name!r}")


def _function(module: ModuleType, name: str) -> Any:
    if not callable(function := getattr(module, name, None)):
        _fail(f"{module.__file__} has no function {name!r}")
    return function


def _json(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError as error:
        _fail(
            f"the argument {text!r} is not JSON ({error}); a string needs quotes, as in '\"text\"'"
        )


def _restart_with(hash_seed: str, command: list[str]) -> None:
    if os.environ.get("PYTHONHASHSEED") != hash_seed:
        os.execve(sys.executable, command, os.environ | {"PYTHONHASHSEED": hash_seed})


def _run(options: Any) -> None:
    path, name = _split(options.target)
    command = list(sys.orig_argv)
    if options.id is None:
        options.id = str(uuid.uuid4())
        after_run = len(command) - len(sys.argv) + 2
        command[after_run:after_run] = ["--id", options.id]
        shown = shlex.join(hide_passwords(word, [word]) for word in command)
        _say(f"this is run {options.id}; to resume it: {shown}")
    hash_seed = os.environ.get("PYTHONHASHSEED", "")
    hash_seed = hash_seed if hash_seed.isdigit() else str(zlib.crc32(os.fsencode(options.id)))
    _restart_with(hash_seed, command)

    directory, environment = os.getcwd(), dict(os.environ)
    try:
        _execute(options, path, name, hash_seed, command)
    except (Replay, ParkedError):
        # Only a new process is rid of all that the code has done so far.
        sys.stdout.flush()
        os.chdir(directory)
        os.execve(sys.executable, command, environment)


def _execute(options: Any, path: str, name: str | None, hash_seed: str, command: list[str]) -> None:
    store = libqueue.open(options.store)
    if name is None:
        _put_first_on_path(Path(path).resolve().parent)
        code = script.load(path)
        call = _starting.prepare(os.path.basename(path), (options.arguments,), None, options.id)
    else:
        arguments = tuple(map(_json, options.arguments))
        workflow = _function(_import(path), name)
        runner.check_can_run(workflow)
        try:
            call = _starting.prepare(workflow, arguments, None, options.id)
        except TypeError as error:
            _fail(str(error))
    taken = _take(store, options.id, call)
    if not isinstance(taken, Run):
        ending = "failed; `lq runs retry` lets it go on" if taken.is_failure else "finished"
        _say(f"run {options.id} has already {ending}. To start afresh, give another --id, or none")
        result = runner.result_of(taken)
    else:
        is_explicit = name is not None and marks.mark_of(workflow).is_explicit
        facts = {"explicit": True} if is_explicit else {} if name else {"script": path}
        pinned = runner.pinned(taken, hash_seed=hash_seed, directory=os.getcwd(), **facts)
        if pinned.get("hash_seed", hash_seed) != hash_seed:
            taken.release()
            _restart_with(pinned["hash_seed"], command)
        if name is not None:
            result = runner.execute_function(store, taken, workflow, say=_say)
        else:
            os.chdir(pinned["directory"])
            script.execute(
                store, taken, code, [path, *options.arguments], pinned["rules"], say=_say
            )
    if name is not None:
        print(json.dumps(result, default=repr, ensure_ascii=False))


def _take(store: libqueue.Store, id: str, call: _starting.Call) -> Any:
    try:
        return Journal(store).run(call, 0)
    except libqueue.TimeoutError:
        _say(f"run {id} is being executed by another process; waiting for that to end")
        return Journal(store).take_existing_run(id, libqueue.FOREVER)


def _functions(targets: list[str]) -> list[Any]:
    functions: list[Any] = []
    directory = os.getcwd()
    for target in targets:
        module, name = _load(target, directory)
        functions += [_function(module, name)] if name else marks.all_marked()
    return functions


def _worker(options: Any) -> None:
    def load() -> tuple[libqueue.Store, list[Any]]:
        functions = _functions(options.targets)
        return libqueue.open(options.store), functions

    try:
        _supervision.check_flags(options)
    except ValueError as error:
        _fail(str(error))
    _supervision.serve(options, load, can_pickle=options.codec == "pickle")


def _explain(options: Any) -> None:
    path, _ = _split(options.target)
    _put_first_on_path(Path(path).resolve().parent)
    found = [it for it in explain.findings(path) if options.all or not it.is_inline]
    for it in found:
        print(f"{path}:{it.line}: {it.callee}(): {it.reason}")
    if not options.all:
        print("Other calls run inline, or are decided by the object when they are made; see --all.")


def _is_script(target: str) -> bool:
    """A file that marks no function is one, and importing it would run it."""
    if not os.path.isfile(target):
        return False
    nodes = ast.walk(ast.parse(Path(target).read_bytes(), target))
    names = {getattr(node, "attr", None) or getattr(node, "id", None) for node in nodes}
    return names.isdisjoint({"workflow", "task"}) or b"libqueue" not in Path(target).read_bytes()


def _check(options: Any) -> None:
    store, faults = libqueue.open(options.store), []
    scripts = [
        it
        for it in options.targets
        if os.path.isfile(it) and store.runs(workflow=os.path.basename(it), limit=1)
    ]
    modules = [it for it in options.targets if it not in scripts and not _is_script(it)]
    for path in scripts:
        runs = check.unfinished(store, os.path.basename(path), options.id)
        faults += [check.fault_in_script(store, run.id, path) for run in runs]
    for name, function in marks.by_name(_functions(modules)).items():
        runs = check.unfinished(store, name, options.id)
        faults += [check.fault_in_run(store, run.id, function) for run in runs]
    found = list(filter(None, faults))
    for fault in found:
        print(fault)
    _say(f"{len(found)} of {len(faults)} unfinished runs could not go on with this code")
    sys.exit(1 if found else 0)


def main() -> None:
    options, unknown = _parser().parse_known_args()
    if unknown:
        # The command's own usage shows the flags that it has.
        options.parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    try:
        options.action(options)
    except KeyboardInterrupt:
        _fail("interrupted; the same command resumes", _INTERRUPTED)
    except Exception as error:
        hide_frames(error)
        if isinstance(error, libqueue.Error) and error.__traceback__ is None:
            _fail(str(error), _RUN_STOPPED)
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(1)


if __name__ == "__main__":
    main()
