"""Which run this code is part of, and the exceptions that unwind one."""

from __future__ import annotations

import os
import sys
from contextvars import ContextVar
from types import FrameType, TracebackType
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from .._native import Run
    from .._store import Store
    from .blocks import Onlooker
    from .execution import Execution

Packed: TypeAlias = tuple[str, bytes, str, bool]
"""An outcome as the journal has it: encoding, bytes, preview, and whether it is a failure."""

CURRENT: ContextVar[Execution | Onlooker | None] = ContextVar("libqueue.current", default=None)
"""What the hooks ask. It is None inside an activity, where code runs as written."""

OWNER: ContextVar[Execution | None] = ContextVar("libqueue.owner", default=None)
"""The run, inside its activities too."""

TASK: ContextVar[Task | None] = ContextVar("libqueue.task", default=None)

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Task(NamedTuple):
    """The run of a task, which needs no `Execution`."""

    store: Store
    run: Run
    can_pickle: bool


class Phase:
    """No `Enum`, whose members are slow to look up before Python 3.12."""

    WORKFLOW = "in the workflow's own code"
    STEP = "inside an activity"
    UNWINDING = "on its way out, to stop or to skip a recorded block"
    ENDED = "ended"


class Unwind(BaseException):
    """Leaves the workflow's code. No `except` can hold it, and no step runs on its way."""


class Replay(BaseException):
    """The run has been given up, to be executed again from its top."""


class Cancelled(BaseException):
    """Raised once inside a workflow whose run was cancelled. Activities can still clean up."""


class Unrecordable(Exception):
    """A value would not come back from the journal as it is."""


def hide_frames(error: BaseException) -> None:
    """Takes libqueue's own frames out of the traceback."""
    entries = []
    entry = error.__traceback__
    while entry is not None:
        if not entry.tb_frame.f_code.co_filename.startswith(PACKAGE):
            entries.append(entry)
        entry = entry.tb_next
    below: TracebackType | None = None
    for entry in reversed(entries):
        entry.tb_next, below = below, entry
    error.__traceback__ = below


def outside(frame: FrameType) -> FrameType:
    """The nearest frame that is not libqueue's own."""
    while frame.f_back is not None and frame.f_code.co_filename.startswith(PACKAGE):
        frame = frame.f_back
    return frame


def present_site() -> str:
    """Where the user's code is, such as "flow.py:12"."""
    frame = outside(sys._getframe())
    return f"{frame.f_code.co_filename.rpartition(os.sep)[2]}:{frame.f_lineno}"


def as_text(text: str) -> str:
    """A file name need not be valid Unicode, and an error can quote one."""
    return text.encode(errors="backslashreplace").decode()
