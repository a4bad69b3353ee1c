"""The raw layer of a durable file. Its reads and writes are steps, so a replay needs no file.

1. In the workflow's code, every read and write is a step at a known position.
2. Inside an activity, they go straight to the descriptor. `files` then records where that left it.
3. During a replay the descriptor is a placeholder. The file is opened again, never with `O_TRUNC`,
   when it is first needed for real.
"""

from __future__ import annotations

import errno
import fcntl
import io
import os
import stat
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._native import Frameless
from ..codec.objects import ByType
from ..state import Phase, Unwind

if TYPE_CHECKING:
    from .execution import Execution

_LARGEST_READ = 1 << 20
_REOPENED_WITH = os.O_ACCMODE | os.O_APPEND | os.O_DIRECTORY | os.O_SYNC


class Facts(NamedTuple):
    """What is needed to find a file again, and to know that it is the same."""

    path: str
    kind: int
    inode: int
    size: int
    modified: int
    position: int
    """In a stream: how much has passed, which `checksum` covers."""
    checksum: int = 0
    has_ended: bool = False


class Descriptor(ByType, int):
    """A descriptor's number, which is another in each process."""

    raw: Raw


def opening(descriptor: int, name: object) -> tuple[Any, ...]:
    """What a `Raw` is made from."""
    status = os.fstat(descriptor)
    kind, is_regular = stat.S_IFMT(status.st_mode), stat.S_ISREG(status.st_mode)
    path = os.readlink(f"/proc/self/fd/{descriptor}")
    if not path.startswith("/") and isinstance(name, (str, bytes)):
        path = os.path.abspath(os.fsdecode(name))
    position = os.lseek(descriptor, 0, os.SEEK_CUR) if is_regular else 0
    facts = Facts(path, kind, status.st_ino, status.st_size, status.st_mtime_ns, position)
    return (
        tuple(facts),
        fcntl.fcntl(descriptor, fcntl.F_GETFL) & _REOPENED_WITH,
        os.isatty(descriptor),
    )


class Raw(ByType, io.RawIOBase):
    def __init__(
        self,
        execution: Execution,
        name: object,
        mode: str,
        opened: tuple[Any, ...],
        descriptor: int | None,
    ) -> None:
        """`descriptor` is None on a replay."""
        self.name, self.mode = name, mode
        self.facts = Facts(*opened[0])
        self._flags, self._is_terminal = opened[1:]
        self._execution = execution
        self.is_connected = descriptor is not None
        self._descriptor = os.open(os.devnull, os.O_RDONLY) if descriptor is None else descriptor
        self.is_stream = self.facts.kind != stat.S_IFREG
        self.is_ours_alone = (
            self.writable() and not self._flags & os.O_APPEND and not self.facts.size
        )
        self._may_repeat = False
        self.is_settling = False
        """The layers above are being emptied of what an activity has dealt with."""
        self.number = 0
        self.locks: list[Callable[[int], object]] = []
        self.on_close: Callable[[], object] | None = None

    def readable(self) -> bool:
        return bool(self._flags & os.O_ACCMODE != os.O_WRONLY)

    def writable(self) -> bool:
        return bool(self._flags & os.O_ACCMODE != os.O_RDONLY)

    def seekable(self) -> bool:
        return not self.is_stream

    def isatty(self) -> bool:
        return bool(self._is_terminal)

    def fileno(self) -> int:
        self._checkClosed()
        if self._execution.phase in (Phase.STEP, Phase.ENDED):
            self.connect()
        descriptor = Descriptor(self._descriptor)
        descriptor.raw = self
        return descriptor

    def __repr__(self) -> str:
        return f"<libqueue durable file name={self.name!r} mode={self.mode!r}>"

    def _perform(self, verb: str, action: Callable[..., Any], *args: Any, only_reads: bool) -> Any:
        self._checkClosed()
        execution = self._execution
        if execution.phase in (Phase.STEP, Phase.ENDED):
            return action(*args)
        if not execution.is_replaying and not self.facts.has_ended:
            # Before the step, which a refusal would otherwise leave looking half done.
            self.connect()
        where = None if self.is_stream else self.tell()
        return execution.step(
            f"file.{verb}", lambda _, *args: action(*args), where, *args, only_reads=only_reads
        )

    @property
    def _is_muted(self) -> bool:
        return self.is_settling or self._execution.phase is Phase.UNWINDING

    # Reading

    def _read(self, size: int) -> bytes:
        if self.facts.has_ended and not self.is_connected:
            return b""
        return os.read(self.connect(), size)

    @Frameless
    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            return self.readall()
        if not self.readable():
            raise io.UnsupportedOperation("File not open for reading")
        if self.is_settling:
            return b""
        data: bytes = self._perform("read", self._read, min(size, _LARGEST_READ), only_reads=True)
        facts = self.facts
        if self.is_stream:
            has_ended = size > 0 and not data and not self._is_terminal
            facts = facts._replace(checksum=zlib.crc32(data, facts.checksum), has_ended=has_ended)
        self.facts = facts._replace(position=facts.position + len(data))
        return data

    @Frameless
    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(_LARGEST_READ), b""))

    # Writing

    def _write(self, data: bytes) -> tuple[Any, ...]:
        descriptor = self.connect()
        rest = memoryview(data)[self._already_appended(data) :]
        while rest:
            rest = rest[os.write(descriptor, rest) :]
        return self._saved_facts()

    def _already_appended(self, data: bytes) -> int:
        """How much of `data` got into the file before the crash that kept it out of the journal."""
        may_repeat, self._may_repeat = self._may_repeat, False
        is_appended = self._flags & os.O_APPEND and not self.is_stream
        if not (may_repeat and is_appended and self._execution.is_first_since_replay()):
            return 0
        with open(f"/proc/self/fd/{self._descriptor}", "rb") as file:
            file.seek(self.facts.size)
            found = file.read(len(data))
        return len(found) if data.startswith(found) else 0

    def _saved_facts(self) -> tuple[Any, ...]:
        if self._execution.attempt is None and self._execution.phase is Phase.STEP:
            self.save()
        return tuple(self.current_facts())

    def save(self) -> None:
        """The journal must not get ahead of the file, even in a power cut."""
        if self._execution.store.sync and self.is_connected and not self.is_stream:
            os.fdatasync(self._descriptor)

    @Frameless
    def write(self, data: Any) -> int:
        if not self.writable():
            raise io.UnsupportedOperation("File not open for writing")
        data = bytes(data)
        if not self._is_muted:
            self.note(self._perform("write", self._write, data, only_reads=False))
        return len(data)

    def _truncate(self, size: int) -> tuple[Any, ...]:
        os.ftruncate(self.connect(), size)
        return self._saved_facts()

    @Frameless
    def truncate(self, size: int | None = None) -> int:
        size = self.tell() if size is None else size
        self.note(self._perform("truncate", self._truncate, size, only_reads=False))
        return size

    # The position

    def tell(self) -> int:
        if self.is_stream:
            raise io.UnsupportedOperation("underlying stream is not seekable")
        return (
            os.lseek(self._descriptor, 0, os.SEEK_CUR) if self.is_connected else self.facts.position
        )

    @Frameless
    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = self.tell()
        if whence == os.SEEK_END and not self._is_muted:
            offset += self._perform(
                "size", lambda: os.fstat(self.connect()).st_size, only_reads=True
            )
        elif whence != os.SEEK_SET:
            offset += position
        if offset < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        os.lseek(self._descriptor, offset, os.SEEK_SET)
        self.facts = self.facts._replace(position=offset)
        return offset

    def current_facts(self) -> Facts:
        if self.is_stream or not self.is_connected:
            return self.facts
        return Facts(*opening(self._descriptor, None)[0])

    def note(self, facts: tuple[Any, ...]) -> None:
        self.facts = Facts(*facts)
        self._execution.files.sizes[self.facts.inode] = self.facts.size

    # Opening again, and closing

    def connect(self) -> int:
        if not self.is_connected and (fault := self.try_to_connect()):
            self._execution.refuse(
                f"needs {self.facts.path}, which {fault} since the run stopped; "
                "put it back, or fork the run from the step that opened it"
            )
        return self._descriptor

    def try_to_connect(self) -> str | None:
        """Says what is wrong with the file, if anything."""
        try:
            descriptor = (
                os.dup(0) if self.name == "<stdin>" else os.open(self.facts.path, self._flags)
            )
        except OSError as error:
            return f"cannot be opened ({error.strerror})"
        try:
            if (
                fault := self._catch_up_stream(descriptor)
                if self.is_stream
                else self._catch_up(descriptor)
            ):
                return fault
            for lock in self.locks:
                lock(descriptor)
            os.dup2(descriptor, self._descriptor, inheritable=False)
        except OSError as error:
            return f"has become unusable ({error.strerror})"
        finally:
            os.close(descriptor)
        self.is_connected, self._may_repeat = True, True
        return None

    def _catch_up(self, descriptor: int) -> str | None:
        facts, status = self.facts, os.fstat(descriptor)
        size = self._execution.files.sizes.get(facts.inode, facts.size)
        is_copy = (status.st_size, status.st_mtime_ns) == (facts.size, facts.modified)
        is_rewritten = (
            not self.writable()
            and status.st_size == size
            and status.st_mtime_ns != facts.modified
            and size == facts.size
        )
        if not is_copy and (status.st_ino != facts.inode or status.st_size < size or is_rewritten):
            return "has been replaced or changed"
        # An activity that was cut short may have written more than it will this time.
        if self.is_ours_alone and status.st_size > size:
            os.ftruncate(descriptor, size)
        os.lseek(descriptor, facts.position, os.SEEK_SET)
        return None

    def _catch_up_stream(self, descriptor: int) -> str | None:
        """The same command gives the same input again, of which the run has had the start."""
        if self.writable() or self.facts.kind == stat.S_IFCHR:
            return None
        left, checksum = self.facts.position, 0
        while left and (data := os.read(descriptor, min(left, _LARGEST_READ))):
            left, checksum = left - len(data), zlib.crc32(data, checksum)
        return "has begun to give other data" if left or checksum != self.facts.checksum else None

    @Frameless
    def close(self) -> None:
        if self.closed:
            return
        super().close()
        os.close(self._descriptor)
        if self.on_close and not self._is_muted:
            self.on_close()

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # By then this module's globals may be gone.
        if not is_finalizing():
            with suppress(Unwind):
                self.close()
