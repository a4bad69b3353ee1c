"""Making, moving and removing files. Such a call fails if it is made twice, so one that was cut
short finishes what it began. A step before it notes how things stood, so that it knows what is its
own work."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...codec.objects import digest_of
from ...instrument.names import receiver_of
from ...rules.marks import Activity
from ...rules.table import Kind, handles
from ...runtime.calls import as_activity

if TYPE_CHECKING:
    from ...runtime.execution import Execution

_PATHS = ("path", "name", "src", "dst", "target")
_ITS_OWN_RULES = {"exist_ok", "missing_ok", "dirs_exist_ok", "dir_fd", "src_dir_fd", "dst_dir_fd"}
_NOT_DONE = object()


def _make(
    execution: Execution,
    function: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    look: Callable[..., Any],
    finish: Callable[..., Any],
) -> Any:
    """Both get the paths: `look` before the call, and `finish` after one that was cut short,
    together with what `look` saw. That gives the call's result, or `_NOT_DONE`."""
    receiver = [it for it in [receiver_of(function)] if it is not None]
    named = (kwargs[it] for it in _PATHS if it in kwargs)
    given = [*receiver, *args, *named][: look.__code__.co_argcount]
    are_paths = all(isinstance(it, (str, bytes, os.PathLike)) for it in given)
    is_lenient = any(kwargs.get(it) for it in _ITS_OWN_RULES)
    if is_lenient or not are_paths or len(given) < look.__code__.co_argcount:
        return as_activity(execution, function, args, kwargs)
    paths = list(map(os.fsdecode, given))
    before = execution.step("os.path.lexists", look, *paths, only_reads=True)

    def make(*_: object) -> Any:
        if execution.run.is_in_doubt() and (result := finish(before, *paths)) is not _NOT_DONE:
            return result
        return function(*args, **kwargs)

    name = execution.rules.name_of(function)
    return execution.call(Activity(name), make, (paths, args, kwargs), {}, digest_of(paths))


def _exists(path: str) -> bool:
    return os.path.lexists(path)


@handles("os.mkdir os.makedirs pathlib.Path.mkdir", since=2, like=Kind.ACTIVITY)
def _mkdir(execution: Execution, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """an activity, which finishes what it began if it is cut short"""

    def finish(existed: bool, path: str) -> object:
        return None if not existed and os.path.isdir(path) else _NOT_DONE

    return _make(execution, function, args, kwargs, _exists, finish)


@handles(
    "os.remove os.unlink os.rmdir shutil.rmtree pathlib.Path.unlink pathlib.Path.rmdir",
    since=2,
    like=Kind.ACTIVITY,
)
def _remove(execution: Execution, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """an activity, which finishes what it began if it is cut short"""

    def finish(existed: bool, path: str) -> object:
        return None if existed and not _exists(path) else _NOT_DONE

    return _make(execution, function, args, kwargs, _exists, finish)


@handles(
    "os.rename os.replace shutil.move pathlib.Path.rename pathlib.Path.replace",
    since=2,
    like=Kind.ACTIVITY,
)
def _rename(execution: Execution, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """an activity, which finishes what it began if it is cut short"""

    def look(source: str, target: str) -> list[Any]:
        if function is shutil.move and os.path.isdir(target):
            target = os.path.join(target, os.path.basename(source.rstrip(os.sep)))
        return [_exists(source), target, _exists(target)]

    def finish(before: list[Any], source: str, _: str) -> object:
        source_existed, target, target_existed = before
        if not (source_existed and _exists(target)):
            return _NOT_DONE
        if _exists(source):
            # Between file systems, a move copies and then removes.
            if function is not shutil.move or target_existed or not os.path.isdir(source):
                return _NOT_DONE
            shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
            shutil.rmtree(source)
        if function is shutil.move:
            return target
        return None if receiver_of(function) is None else Path(target)

    return _make(execution, function, args, kwargs, look, finish)


@handles("shutil.copytree", since=2, like=Kind.ACTIVITY)
def _copytree(execution: Execution, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """an activity, which finishes what it began if it is cut short"""

    def look(source: str, target: str) -> bool:
        return _exists(target)

    def start_afresh(existed: bool, source: str, target: str) -> object:
        if not existed and os.path.isdir(target):
            shutil.rmtree(target)
        return _NOT_DONE

    return _make(execution, function, args, kwargs, look, start_afresh)
