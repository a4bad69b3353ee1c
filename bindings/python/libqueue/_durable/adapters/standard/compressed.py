"""Readers that decompress or decode a file, where no `with` block can be their activity.

Such a reader is a pure layer over a durable file, so a generator can keep one open. Its own buffers
cannot be recorded, so `Files` refuses an activity that draws on it.
"""

from __future__ import annotations

import codecs
import inspect
import io
import os
from typing import TYPE_CHECKING, Any

from ...codec.objects import ByType
from ...rules.table import Kind, handles
from ...runtime.calls import as_block
from ...runtime.files import TextIOWrapper, open_durably

if TYPE_CHECKING:
    from ...runtime.execution import Execution

_BUFFERS = ("bytebuffer", "charbuffer", "linebuffer")


class _Decompressed(ByType, io.BufferedReader):
    """Gives a library's reader the methods of `io`, which are no activities, and owns its file."""

    def __init__(self, reader: Any, file: Any) -> None:
        super().__init__(reader)
        self._file = file

    def __getattr__(self, name: str) -> Any:
        return getattr(self.raw, name)

    def close(self) -> None:
        super().close()
        self._file.close()


@handles("gzip.open bz2.open lzma.open codecs.open", since=1, like=Kind.HANDLE)
def open_layered(execution: Execution, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """reads a durable file, and to write it needs a `with` header"""
    given = inspect.signature(function).bind(*args, **kwargs)
    given.apply_defaults()
    options = given.arguments
    path, mode = options.pop("filename"), options.pop("mode")
    is_path = isinstance(path, (str, bytes, os.PathLike))
    if execution.guards or not is_path or mode not in ("r", "rb", "rt"):
        return as_block(execution, function, args, kwargs)
    if function is codecs.open:
        return _decoding(execution, path, mode, **options)
    file = open_durably(execution, path, "rb")
    text = [options.pop(it) for it in ("encoding", "errors", "newline") if mode == "rt"]
    reader: Any = _Decompressed(function(file, "rb", **options), file)
    reader = TextIOWrapper(reader, *text) if text else reader
    return execution.files.add_reader(reader, file.name, type(reader).tell)


def _decoding(
    execution: Execution, path: Any, mode: str, encoding: str | None, errors: str, buffering: int
) -> Any:
    if encoding is None:
        return open_durably(execution, path, mode, buffering)
    file = open_durably(execution, path, mode.removesuffix("b") + "b", buffering)
    codec = codecs.lookup(encoding)
    reader: Any = codecs.StreamReaderWriter(file, codec.streamreader, codec.streamwriter, errors)
    reader.encoding = encoding
    return execution.files.add_reader(reader, file.name, _place_in_codec)


def _place_in_codec(reader: Any) -> object:
    return reader.tell(), [len(getattr(reader.reader, it, None) or "") for it in _BUFFERS]
