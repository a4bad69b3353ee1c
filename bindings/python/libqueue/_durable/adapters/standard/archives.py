"""Zip and tar archives outside a `with`.

One that is read is a handle, which a resumed run opens again. One that is written cannot be, so it
is an object in memory over a durable file, and each step records what it did to both.
"""

from __future__ import annotations

import importlib
import os
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from ...._native import Frameless, callee
from ...codec import live
from ...codec.classes import Adapter, adapt
from ...codec.objects import Plain, attributes, set_attribute, slots
from ...codec.old_names import pickled_in
from ...codec.stand_ins import Content
from ...instrument.names import signature_of
from ...rules.table import Kind, handles
from ...runtime.calls import as_block
from ...runtime.files import is_foreign, open_durably
from ...runtime.handles import Changed, Handle

if TYPE_CHECKING:
    from ...runtime.execution import Execution

_PATHS = (str, bytes, os.PathLike)
_MODES = {"w": "w+b", "x": "x+b", "a": "r+b"}
_COMPRESSORS = {"gz": "gzip", "bz2": "bz2", "xz": "lzma"}
_MEMBER_BYTES = 1 << 20


@pickled_in("archives")
def _restore_member(member: object, found: dict[str, Any]) -> None:
    """Another Python may have recorded it, with slots that this one lacks."""
    for name in found.keys() & slots(type(member)).keys():
        set_attribute(member, name, found[name])


def _reduce_member(member: object) -> Any:
    is_standard = type(member).__module__ in ("zipfile", "tarfile")
    return is_standard and (type(member), (), attributes(member), None, None, _restore_member)


adapt("zipfile.ZipInfo tarfile.TarInfo", Adapter(reduce=_reduce_member, is_plain=True))


class _Read(Handle):
    _SETS_UP = frozenset({"setpassword"})
    _READS = frozenset(
        "namelist infolist getinfo read testzip getnames getmembers getmember".split()
    )
    _REMEDY = "put it back, or fork the run from the step that opened it"

    def _open_at(self, name: str, source: Any) -> None:
        self._source = source
        self._start = 0 if isinstance(source, _PATHS) else source.tell()
        self._open(name, source, only_reads=True)

    def _facts(self, real: Any) -> Any:
        if not isinstance(self._source, _PATHS):
            return None
        status = os.stat(self._source)
        return status.st_size, status.st_mtime_ns

    def _reopen(self) -> None:
        if not isinstance(self._source, _PATHS):
            self._source.seek(self._start)
        super()._reopen()

    def _catch_up(self, real: Any) -> None:
        if self._facts(real) != self._known:
            raise Changed(f"{os.fsdecode(self._source)} has changed since the run stopped")
        super()._catch_up(real)

    def _member(self, method: str, *args: Any, **kwargs: Any) -> Content | None:
        def read(real: Any, /, *args: Any, **kwargs: Any) -> Any:
            file = getattr(real, method)(*args, **kwargs)
            return file and file.read()

        data = self._step(self._named(method, only_reads=True), read, *args, **kwargs)
        if data is None:
            return None
        member, name = Content(data), [*args, *kwargs.values()][0]
        vars(member)["name"] = getattr(name, "filename", getattr(name, "name", name))
        return member

    @Frameless
    def open(self, *args: Any, **kwargs: Any) -> Content | None:
        return self._member("open", *args, **kwargs)

    @Frameless
    def extractfile(self, *args: Any, **kwargs: Any) -> Content | None:
        return self._member("extractfile", *args, **kwargs)

    @Frameless
    def next(self) -> Any:
        """A tar that is opened again would start from the top."""
        if "_members" not in vars(self):
            self._members = iter(self)
        return next(self._members, None)

    @Frameless
    def __iter__(self) -> Iterator[Any]:
        members: list[Any] = self._step(self._named("getmembers", only_reads=True), list)
        return iter(members)


class _Compressed(Plain):
    """A compressor's state cannot be recorded, so this compresses a piece at a time. Readers take
    the pieces for one stream."""

    def __init__(self, file: Any, compress: Callable[[bytes], bytes]) -> None:
        self.file, self.compress = file, compress
        self.pending: list[bytes] = []
        self.written = self.taken = 0

    def tell(self) -> int:
        return self.taken

    def write(self, data: bytes) -> None:
        self.pending.append(bytes(data))
        self.taken += len(data)
        if self.taken - self.written >= _MEMBER_BYTES:
            self._write_piece()

    def _write_piece(self) -> None:
        self.file.write(self.compress(b"".join(self.pending)))
        self.pending, self.written = [], self.taken

    def close(self) -> None:
        if self.pending:
            self._write_piece()
        self.file.close()


def _file_for(execution: Execution, target: Any, mode: str) -> Any:
    if not isinstance(target, _PATHS):
        return target
    if mode == "a" and not callee(os.path.exists)(target):
        mode = "w"
    return open_durably(execution, target, _MODES[mode])


def _adopted(execution: Execution, archive: Any, closed_at_exit: Any) -> Any:
    execution.made.add_all(live.parts_of(archive))
    if closed_at_exit is not None:
        # As the interpreter would on its way out.
        alive = weakref.ref(closed_at_exit)
        execution.at_exit.insert(0, lambda: (it := alive()) and callee(it.close)())
    return archive


@handles("zipfile.ZipFile.__init__", since=2, like=Kind.HANDLE)
def _zip(execution: Execution, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """an archive whose calls are steps"""
    if execution.guards or not isinstance(function, type):
        return as_block(execution, function, args, kwargs)
    given = signature_of(function).bind(*args, **kwargs).arguments
    target, mode = given.pop("file"), given.get("mode", "r")
    if is_foreign(target):
        return as_block(execution, function, args, kwargs)
    if mode not in _MODES:
        reader = _Read(execution, function, partial(function, *args, **kwargs))
        reader._open_at("zipfile.ZipFile", target)
        return reader
    archive = function(file := _file_for(execution, target, mode), **given)
    archive._filePassed = file is target
    return _adopted(execution, archive, archive)


@handles("tarfile.TarFile.open", since=2, like=Kind.HANDLE)
def _tar(execution: Execution, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """an archive whose calls are steps"""
    given = signature_of(function).bind(*args, **kwargs).arguments
    options = given.pop("kwargs", {})
    name, file = given.get("name"), given.get("fileobj")
    # It is always read and written as a file that can seek, which a stream's mode forbids.
    mode, _, compression = given.get("mode", "r").replace("|", ":").partition(":")
    is_known = mode == "r" or (mode in _MODES and compression in ("", *_COMPRESSORS))
    if execution.guards or not is_known or is_foreign(file) or (file and not file.seekable()):
        return as_block(execution, function, args, kwargs)
    if mode == "r":
        make = partial(function, name, f"r:{compression or '*'}", file, **options)
        reader = _Read(execution, function.__self__, make)
        reader._open_at("tarfile.open", file or name)
        return reader
    if file and compression:
        return as_block(execution, function, args, kwargs)
    layer = file or _file_for(execution, name, mode)
    if compression:
        levels = {it: options.pop(it) for it in ("compresslevel", "preset") if it in options}
        levels |= {"mtime": 0} if compression == "gz" else {}
        module = importlib.import_module(_COMPRESSORS[compression])
        layer = _Compressed(layer, partial(module.compress, **levels))
    is_new = mode != "a"
    if not is_new and file is None:
        is_new = not layer.seek(0, os.SEEK_END)
        layer.seek(0)
    archive = function(name, "w" if is_new else "a", layer, **options)
    archive._extfileobj = file is not None
    # Python 3.14 has these caches, and its records refer to them.
    vars(archive).update(_unames={}, _gnames={})
    return _adopted(execution, archive, layer if compression else None)
