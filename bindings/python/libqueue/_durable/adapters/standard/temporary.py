"""Temporary files and folders, which outlive a crash, and go when they would have gone."""

from __future__ import annotations

import os
import tempfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ...._native import Frameless
from ...codec.objects import ByType
from ...rules.table import handles
from ...runtime import files
from ...state import Phase, Unwind

if TYPE_CHECKING:
    from ...runtime.execution import Execution


def _clean_up(execution: Execution, name: str, remove: Callable[[Any], object], path: Any) -> None:
    """A run that only stops leaves them, since it needs them when it resumes."""
    if execution.phase is Phase.WORKFLOW:
        execution.step(name, remove, path)
    elif execution.phase is not Phase.UNWINDING and execution.halted is None:
        remove(path)


def _remove_tree(path: Any, ignore_errors: bool) -> None:
    # The standard library's own, which also gets past folders without write permission.
    with suppress(FileNotFoundError):
        tempfile.TemporaryDirectory._rmtree(path, ignore_errors=ignore_errors)  # type: ignore[attr-defined]


class TemporaryDirectory(ByType):
    def __init__(
        self,
        execution: Execution,
        suffix: Any = None,
        prefix: Any = None,
        dir: Any = None,
        ignore_cleanup_errors: bool = False,
        *,
        delete: bool = True,
    ) -> None:
        self._execution = execution
        self._ignores_errors = ignore_cleanup_errors
        self._is_due = False
        self.name = execution.step(
            "tempfile.TemporaryDirectory", tempfile.mkdtemp, suffix, prefix, dir
        )
        self._is_due = delete
        leave = weakref.WeakMethod(self.__exit__)
        execution.at_exit.insert(0, lambda: (alive := leave()) and alive())

    @Frameless
    def cleanup(self) -> None:
        self._is_due = False
        _clean_up(
            self._execution,
            "tempfile.cleanup",
            lambda it: _remove_tree(it, self._ignores_errors),
            self.name,
        )

    def __enter__(self) -> Any:
        return self.name

    def __exit__(self, *exception: object) -> None:
        if self._is_due:
            self.cleanup()

    def __del__(self) -> None:
        with suppress(Unwind):
            self.__exit__()

    def __repr__(self) -> str:
        return f"<TemporaryDirectory {self.name!r}>"


@handles("tempfile.TemporaryDirectory.__init__", since=1)
def _directory(execution: Execution, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """a durable folder, made and removed by steps"""
    if function is not tempfile.TemporaryDirectory:
        execution.refuse(
            "makes a subclass of TemporaryDirectory; move that into a function marked "
            "@libqueue.activity"
        )
    return TemporaryDirectory(execution, *args, **kwargs)


@handles("tempfile.mkstemp", since=1)
def _mkstemp(
    execution: Execution,
    function: Any,
    /,
    suffix: Any = None,
    prefix: Any = None,
    dir: Any = None,
    text: bool = False,
) -> Any:
    """a durable descriptor"""
    raw = files.adopt(execution, "tempfile.mkstemp", tempfile.mkstemp, suffix, prefix, dir)
    return files.descriptor_of(execution, raw), raw.name


@handles(
    "tempfile.NamedTemporaryFile tempfile.TemporaryFile tempfile.SpooledTemporaryFile.__init__",
    since=1,
)
def _file(execution: Execution, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """a durable file, which has a name so that it outlives a crash"""
    if function is tempfile.SpooledTemporaryFile:
        args = args[1:]
        kwargs.pop("max_size", None)
    return _named_file(execution, *args, **kwargs)


def _named_file(
    execution: Execution,
    mode: str = "w+b",
    buffering: int = -1,
    encoding: str | None = None,
    newline: str | None = None,
    suffix: Any = None,
    prefix: Any = None,
    dir: Any = None,
    delete: bool = True,
    *,
    errors: str | None = None,
    delete_on_close: bool = True,
) -> Any:
    if delete and not delete_on_close:
        execution.refuse("asks for delete_on_close=False; use delete=False, and remove the file")
    raw = files.adopt(
        execution, "tempfile.NamedTemporaryFile", tempfile.mkstemp, suffix, prefix, dir
    )
    if delete:
        name = raw.name
        raw.on_close = lambda: _clean_up(execution, "tempfile.cleanup", _remove_file, name)
    return execution.files.add(files.layered(raw, mode, buffering, encoding, errors, newline))


def _remove_file(path: Any) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)
