"""The calls that open, lock and close durable files."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ...._native import Frameless
from ...instrument.names import receiver_of
from ...rules.table import handles
from ...runtime.files import TextIOWrapper, adopt, descriptor_of, open_durably
from ...runtime.raw import Descriptor
from ...state import Phase

if TYPE_CHECKING:
    from ...runtime.execution import Execution


@handles("io.open os.fdopen pathlib..open", since=1)
def open_file(execution: Execution, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """a durable file, whose reads and writes are steps"""
    path = receiver_of(function)
    return open_durably(execution, *([] if path is None else [path]), *args, **kwargs)


@handles("io.TextIOWrapper.__init__", since=1)
def _wrap(execution: Execution, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """pure, and over the terminal it is quiet while steps replay"""
    made = function(*args, **kwargs)
    is_terminal = isinstance(function, type) and execution.terminal.has(made.buffer)
    return execution.terminal.add(made) if is_terminal else made


@handles("os.open", since=1)
def _open_descriptor(
    execution: Execution, function: Any, /, path: Any, flags: int, mode: int = 0o777, **options: Any
) -> int:
    """a durable descriptor"""
    raw = adopt(
        execution,
        "os.open",
        lambda *args: (os.open(*args, **options), args[0]),
        os.fspath(path),
        flags,
        mode,
    )
    return descriptor_of(execution, raw)


@handles("os.close", since=1)
def _close_descriptor(execution: Execution, function: Any, /, fd: int) -> None:
    """closes a durable descriptor"""
    if not isinstance(fd, Descriptor):
        return execution.step("os.close", lambda: os.close(fd))
    with suppress(ValueError):
        execution.files.descriptors.remove(fd.raw)
    fd.raw.close()


@handles("fcntl.flock fcntl.lockf", since=1)
def _lock(execution: Execution, function: Any, /, file: Any, operation: int, *args: int) -> None:
    """an activity, and the lock is taken again on resuming"""
    descriptor = file if isinstance(file, int) else file.fileno()
    raw = descriptor.raw if isinstance(descriptor, Descriptor) else None
    execution.step(
        f"fcntl.{function.__name__}", lambda *args: function(raw or file, *args), operation, *args
    )
    if raw is not None:
        raw.locks.append(lambda descriptor: function(descriptor, operation, *args))


@handles("argparse.FileType", since=1)
def _file_type(execution: Execution, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """opens durable files"""
    plain = function(*args, **kwargs) if isinstance(function, type) else None
    if plain is None:
        return function(*args, **kwargs)

    def open_argument(name: str) -> Any:
        if name == "-" or execution.phase is not Phase.WORKFLOW:
            return plain(name)
        try:
            return open_durably(
                execution, name, plain._mode, plain._bufsize, plain._encoding, plain._errors
            )
        except OSError as error:
            raise sys.modules["argparse"].ArgumentTypeError(
                f"can't open '{name}': {error}"
            ) from None

    return Frameless(open_argument)


@handles("builtins.input", since=1)
def _input(execution: Execution, function: Any, /, prompt: object = "") -> Any:
    """an activity at a terminal, and else a read of standard input"""
    if not isinstance(sys.stdin, TextIOWrapper):
        return execution.step("input", lambda: function(prompt))
    print(prompt, end="", flush=True)
    line = sys.stdin.readline()
    if not line:
        raise EOFError("EOF when reading a line")
    return line.removesuffix("\n")
