"""Durable files: Python's own buffered and text layers over a `Raw`, kept right across activities.

An activity may read or write any open file, or hand it to a child process. So after each one, every
file is flushed, and its place is part of the step. Taking that in empties the buffers, on the first
run as on a replay, after which both make the same reads and writes again.
"""

from __future__ import annotations

import builtins
import io
import os
import stat
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING, Any, TypeAlias

from ..codec.objects import ByType
from ..state import Unrecordable
from .raw import Descriptor, Raw, opening

if TYPE_CHECKING:
    from ..codec.graph import Known
    from .execution import Execution

# Each write is a step with a sync.
_WRITE_BUFFER = 1 << 20
_READ_BUFFER = 1 << 13
_REAL = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO)

Positions: TypeAlias = tuple[dict[int, object], dict[Any, object]]
"""Of the files by their numbers, and of the readers over them."""


class TextIOWrapper(ByType, io.TextIOWrapper):
    def __next__(self) -> str:  # type: ignore[override]
        """The inherited one turns `tell` off."""
        if line := self.readline():
            return line
        raise StopIteration


class BufferedReader(ByType, io.BufferedReader):
    pass


class BufferedWriter(ByType, io.BufferedWriter):
    pass


class BufferedRandom(ByType, io.BufferedRandom):
    pass


def _raw_of(file: Any) -> Any:
    for layer in ("buffer", "raw"):
        file = getattr(file, layer, file)
    return file


def is_foreign(value: Any) -> bool:
    """Whether it is a real file that is neither the run's nor the terminal."""
    if type(value) not in _REAL:
        return False
    with suppress(ValueError):
        raw = _raw_of(value)
        terminal = (sys.__stdout__, sys.__stderr__, sys.stdout, sys.stderr)
        return type(raw) is io.FileIO and all(raw is not _raw_of(it) for it in terminal)
    return False


class Files:
    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self._numbers = count(1)
        self._open: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._readers: weakref.WeakKeyDictionary[Any, tuple[object, Callable[[Any], object]]]
        self._readers = weakref.WeakKeyDictionary()
        self.descriptors: list[Raw] = []
        """Those that the workflow has only the number of, and so are never collected."""
        self.sizes: dict[int, int] = {}
        """By inode, as the run last left it."""

    def add(self, file: Any) -> Any:
        raw = _raw_of(file)
        raw.number = raw.number or next(self._numbers)
        self._open[raw.number] = file
        self.sizes[raw.facts.inode] = raw.facts.size
        return file

    def add_reader(self, reader: Any, name: object, place_of: Callable[[Any], object]) -> Any:
        """A layer over one of the files, whose place can be told but not set again."""
        self._readers[reader] = name, place_of
        return reader

    def _places_of_readers(self) -> dict[Any, object]:
        readers = self._readers.items() if self._readers else ()
        return {it: None if it.closed else place_of(it) for it, (_, place_of) in readers}

    def _each(self) -> list[tuple[int, Any, Raw]]:
        found = []
        for number, file in list(self._open.items()) if self._open else ():
            # One whose buffer has been detached is no file any more.
            with suppress(ValueError):
                if not file.closed:
                    found.append((number, file, _raw_of(file)))
        return found

    def is_any_open(self) -> bool:
        return bool(self._each())

    def is_any_in(self, known: Known) -> bool:
        return any(known.path_to(file) or known.path_to(raw) for _, file, raw in self._each())

    def catch_up(self) -> None:
        for _, _, raw in self._each():
            if not raw.is_connected and (raw.writable() or not raw.is_stream):
                raw.try_to_connect()

    def positions(self) -> Positions | None:
        if not self.sizes:
            return None
        files = {number: _position(file, raw) for number, file, raw in self._each()}
        return files, self._places_of_readers()

    def changes(self, positions: Positions | None) -> dict[str, Any]:
        if positions is None:
            return {}
        before, readers = positions
        for reader, place in self._places_of_readers().items():
            if place != readers[reader]:
                name = self._readers[reader][0]
                raise Unrecordable(f"it read from {name}, whose reader's place cannot be saved")
        if not before:
            return {}
        changes: dict[int, Any] = dict.fromkeys(before)
        for number, file, raw in self._each():
            facts = raw.facts
            if raw.writable():
                file.flush()
                position = None if raw.is_stream else file.tell()
                if raw.current_facts().modified != facts.modified or raw.facts is not facts:
                    raw.save()
            elif (position := _position(file, raw)) == before.get(number):
                position = None
            elif raw.is_stream and not raw.facts.has_ended:
                raise Unrecordable(f"it read a part of {raw.name}, which cannot seek")
            changes[number] = tuple(raw.current_facts()), position
            if not raw.writable() and position is None and raw.current_facts()[:5] == facts[:5]:
                del changes[number]
        return {"files": changes} if changes else {}

    def take_effect(self, effects: dict[str, Any]) -> None:
        for number, change in effects.get("files", {}).items():
            if (file := self._open.get(number)) is None:
                continue
            raw = _raw_of(file)
            facts, position = change or (None, None)
            raw.is_settling = True
            try:
                if facts is None:
                    file.close()
                    continue
                file.flush()
                if position is not None and raw.is_stream:
                    file.read()
                elif position is not None:
                    getattr(file, "buffer", file).seek(0, os.SEEK_END)
            finally:
                raw.is_settling = False
            raw.note(facts)
            if position is not None and not raw.is_stream:
                file.seek(position)

    def flush(self) -> None:
        for _, file, raw in self._each():
            if raw.writable():
                file.flush()

    def close_temporary(self) -> None:
        """The others stay open, for a traceback or a finalizer to write to."""
        for _, file, raw in self._each():
            if raw.on_close:
                file.close()


def _position(file: Any, raw: Raw) -> object:
    """Where the reader is. Asking a writer would flush it, which is for later."""
    if raw.writable():
        return None
    return (raw.facts.position, raw.facts.has_ended) if raw.is_stream else file.tell()


def layered(
    raw: Raw,
    mode: str,
    buffering: int,
    encoding: str | None,
    errors: str | None,
    newline: str | None,
) -> Any:
    if buffering == 0:
        return raw
    is_read_only = not raw.writable()
    layer: Any = (
        BufferedReader if is_read_only else BufferedRandom if raw.readable() else BufferedWriter
    )
    buffered = layer(
        raw, buffering if buffering > 1 else _READ_BUFFER if is_read_only else _WRITE_BUFFER
    )
    if "b" in mode:
        return buffered
    text = TextIOWrapper(buffered, encoding, errors, newline, buffering == 1 or raw.isatty())
    vars(text)["mode"] = mode
    return text


def open_durably(
    execution: Execution,
    file: Any,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    closefd: bool = True,
    opener: Callable[[str, int], int] | None = None,
) -> Any:
    if isinstance(file, Descriptor) and closefd:
        with suppress(ValueError):
            execution.files.descriptors.remove(file.raw)
        raw, file.raw = file.raw, None  # type: ignore[assignment]
        return execution.files.add(layered(raw, mode, buffering, encoding, errors, newline))
    if file in (1, 2):
        options = mode, buffering, encoding, errors, newline, closefd
        return execution.terminal.add(builtins.open(file, *options))
    if isinstance(file, int):
        execution.refuse(
            "opens a descriptor that a resumed run would not have; open the file by its name"
        )
    name, descriptors = os.fspath(file), []

    def open_for_real(name: str | bytes, mode: str) -> tuple[Any, ...]:
        with builtins.open(
            name, mode, buffering, encoding, errors, newline, closefd, opener
        ) as real:
            descriptors.append(os.dup(real.fileno()))
            return opening(real.fileno(), name), _raw_of(real).mode, getattr(real, "encoding", None)

    only_reads = isinstance(mode, str) and set(mode) <= set("rbt")
    opened, raw_mode, encoding = execution.step(
        "open", open_for_real, name, mode, only_reads=only_reads
    )
    raw = Raw(execution, name, raw_mode, opened, descriptors.pop() if descriptors else None)
    return execution.files.add(layered(raw, mode, buffering, encoding, errors, newline))


def adopt(
    execution: Execution, step_name: str, make: Callable[..., tuple[int, Any]], *args: Any
) -> Raw:
    """A durable file over the descriptor that `make` returns, with its name."""
    descriptors = []

    def make_for_real(*args: Any) -> tuple[Any, ...]:
        descriptor, name = make(*args)
        descriptors.append(descriptor)
        return opening(descriptor, name), name

    opened, name = execution.step(step_name, make_for_real, *args)
    raw = Raw(execution, name, "rb+", opened, descriptors.pop() if descriptors else None)
    execution.files.add(raw)
    return raw


def descriptor_of(execution: Execution, raw: Raw) -> int:
    execution.files.descriptors.append(raw)
    return raw.fileno()


def durable_stdin(execution: Execution) -> Any:
    """Whatever it is, it is read as a stream, since each process gets its own."""
    real: Any = sys.stdin
    is_terminal = os.isatty(0)
    kind = stat.S_IFCHR if is_terminal else stat.S_IFIFO
    opened = ("standard input", kind, 0, 0, 0, 0), os.O_RDONLY, is_terminal
    raw = Raw(execution, "<stdin>", "rb", opened, None if execution.is_replaying else os.dup(0))
    return execution.files.add(layered(raw, "r", -1, real.encoding, real.errors, "\n"))
