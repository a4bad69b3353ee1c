"""What the workflow gets in place of an iterator, a folder's entry or a stream."""

from __future__ import annotations

import io
import os
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from ..._native import Frameless, callee
from .objects import Plain
from .old_names import pickled_in


@pickled_in("folders")
class Items(Plain):
    """What an iterator yielded, and the exception that it ended with, if any."""

    def __init__(self, items: Iterable[Any], ends_with: BaseException | None = None) -> None:
        self._left = deque(items)
        self._ends_with = ends_with

    def __iter__(self) -> Items:
        return self

    @Frameless
    def __next__(self) -> Any:
        if self._left:
            return self._left.popleft()
        error, self._ends_with = self._ends_with, None
        raise error or StopIteration

    def close(self) -> None:
        self._left, self._ends_with = deque(), None

    def __enter__(self) -> Items:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


@pickled_in("folders")
class DirEntry:
    """An `os.DirEntry` that can be recorded."""

    def __init__(
        self, name: Any, path: Any, inode: int, is_link: bool, is_dir: bool, is_file: bool
    ) -> None:
        self.name, self.path = name, path
        self._inode, self._is_link, self._is_dir, self._is_file = inode, is_link, is_dir, is_file
        self._stats: dict[bool, os.stat_result] = {}

    def inode(self) -> int:
        return self._inode

    def is_symlink(self) -> bool:
        return self._is_link

    def is_junction(self) -> bool:
        return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._is_dir and (follow_symlinks or not self._is_link)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._is_file and (follow_symlinks or not self._is_link)

    @Frameless
    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        if follow_symlinks not in self._stats:
            self._stats[follow_symlinks] = callee(os.stat)(
                self.path, follow_symlinks=follow_symlinks
            )
        return self._stats[follow_symlinks]

    def __fspath__(self) -> Any:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"


@pickled_in("streams")
class Content(io.BytesIO):
    """All that a stream held. It is only read, so a step need record no more than its position."""

    def writable(self) -> bool:
        return False

    def read(self, size: int | None = -1, *, amt: int | None = None) -> bytes:
        return super().read(size if amt is None else amt)

    def iter_chunks(self, chunk_size: int = 1024) -> Iterator[bytes]:
        return iter(lambda: self.read(chunk_size), b"")

    def iter_lines(self, chunk_size: int = 1024, keepends: bool = False) -> Iterator[bytes]:
        return iter(self.read().splitlines(keepends))
