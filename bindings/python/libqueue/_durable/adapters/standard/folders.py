"""Listing folders, walking them, and going into them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from ...._native import callee
from ...codec.pickling import REDUCERS
from ...codec.stand_ins import DirEntry, Items
from ...instrument.names import receiver_of
from ...rules.table import handles

if TYPE_CHECKING:
    from ...runtime.execution import Execution


def _fields(entry: os.DirEntry[Any]) -> tuple[Any, ...]:
    is_dir, is_file = (
        (os.path.isdir(entry), os.path.isfile(entry))
        if entry.is_symlink()
        else (entry.is_dir(), entry.is_file())
    )
    return entry.name, entry.path, entry.inode(), entry.is_symlink(), is_dir, is_file


REDUCERS[os.DirEntry] = lambda entry: (DirEntry, _fields(entry))


def _list(path: Any) -> list[tuple[Any, ...]]:
    with os.scandir(path) as entries:
        return [_fields(entry) for entry in entries]


@handles("os.scandir", since=1)
def _scandir(execution: Execution, function: Any, /, path: Any = ".") -> Items:
    """one step that lists the folder"""
    listed = execution.step("os.scandir", _list, os.fspath(path), only_reads=True)
    return Items(DirEntry(*fields) for fields in listed)


def _walk(
    top: Any,
    is_top_down: bool,
    on_error: Callable[[OSError], object] | None,
    follows_links: bool,
    is_path: bool,
) -> Iterator[Any]:
    try:
        entries = list(callee(os.scandir)(top))
    except OSError as error:
        if on_error is not None:
            callee(on_error)(error)
        return
    # `Path.walk` counts a link that it does not follow as a file.
    is_folder = {it.name: it.is_dir(follow_symlinks=follows_links or not is_path) for it in entries}
    links = {it.name for it in entries if it.is_symlink()}
    folders = [name for name in is_folder if is_folder[name]]
    found = top, folders, [name for name in is_folder if not is_folder[name]]
    if is_top_down:
        yield found
    # The caller may have pruned or reordered them by now.
    for name in folders:
        if follows_links or name not in links:
            below = top / name if is_path else os.path.join(top, name)
            yield from _walk(below, is_top_down, on_error, follows_links, is_path)
    if not is_top_down:
        yield found


@handles("os.walk", since=1)
def _os_walk(
    execution: Execution,
    function: Any,
    /,
    top: Any,
    topdown: bool = True,
    onerror: Any = None,
    followlinks: bool = False,
) -> Iterator[Any]:
    """a step for each folder, as the walk reaches it"""
    return _walk(os.fspath(top), topdown, onerror, followlinks, is_path=False)


@handles("pathlib..walk", since=1)
def _path_walk(
    execution: Execution,
    function: Any,
    /,
    top_down: bool = True,
    on_error: Any = None,
    follow_symlinks: bool = False,
) -> Iterator[Any]:
    """a step for each folder, as the walk reaches it"""
    return _walk(receiver_of(function), top_down, on_error, follow_symlinks, is_path=True)


class _InDirectory:
    def __init__(self, path: Any) -> None:
        self.path = path
        self._left: list[str] = []

    def __enter__(self) -> None:
        self._left.append(callee(os.getcwd)())
        callee(os.chdir)(self.path)

    def __exit__(self, *exception: object) -> None:
        callee(os.chdir)(self._left.pop())


@handles("contextlib.chdir.__init__", since=1)
def _chdir(execution: Execution, function: Any, /, path: Any) -> _InDirectory:
    """changes the directory by steps"""
    return _InDirectory(path)
