"""Which run this code is part of, and the exceptions that unwind one."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from types import FrameType, TracebackType
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from .._native import Run
    from .._store import Store
    from .early import Early
    from .runtime.as_written import AsWritten
    from .runtime.event_loop import Hold
    from .runtime.execution import Execution
    from .runtime.steps import Step

CURRENT: ContextVar[Execution | AsWritten | None] = ContextVar("libqueue.current", default=None)
"""What the hooks ask. It is None inside an activity, where code runs as written."""

OWNER: ContextVar[Execution | None] = ContextVar("libqueue.owner", default=None)
"""The run, inside its activities too."""

STEP: ContextVar[Step | None] = ContextVar("libqueue.step", default=None)
"""The step that this code is inside, or was started by."""

TASK: ContextVar[Task | None] = ContextVar("libqueue.task", default=None)

COPYING: ContextVar[bool] = ContextVar("libqueue.copying", default=False)
"""An object is being pickled, which must have no effect."""

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class _PerThread(threading.local):
    hold: Hold | None = None
    """Set while this thread runs one of the event loop's callbacks, and so keeps others from it."""


THREAD = _PerThread()


@contextmanager
def leaving_the_loop() -> Iterator[None]:
    """For what blocks, so that the other runs on the event loop go on meanwhile."""
    if (hold := THREAD.hold) is None:
        yield
        return
    hold.release()
    try:
        yield
    finally:
        hold.acquire()


def join_the_run(context: Context) -> Context:
    """Makes what runs in `context` part of the present run, and leaves the user's variables."""
    for variable, value in copy_context().items():
        if variable.name.startswith("libqueue."):
            context.run(variable.set, value)
    return context


def new_thread(name: str, target: Callable[..., object], *args: object) -> threading.Thread:
    return threading.Thread(target=target, args=args, name=f"libqueue {name}", daemon=True)


def start_apart(thread: threading.Thread) -> None:
    """Outside the run, whose backstop would refuse that."""
    Context().run(thread.start)


class Packed(NamedTuple):
    """An outcome as the journal has it."""

    encoding: str
    data: bytes
    preview: str = ""
    is_failure: bool = False


class Task(NamedTuple):
    """The run of a task, which needs no `Execution`."""

    store: Store
    run: Run
    can_pickle: bool
    early: list[Early]
    """Each `record_step` of the present attempt."""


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

    remedy: str | None = None
    """What to do about it, if an adapter knows."""


def guarded_execution() -> Execution | None:
    """The run that this code is part of, if its rules have the backstop, as those since 2 do."""
    execution = OWNER.get()
    return execution if execution is not None and execution.is_guarded else None


def hooked_execution(or_explicit: bool = False) -> Execution | None:
    """The same, if this is the workflow's own code and its calls are being made into steps."""
    if (execution := guarded_execution()) is None or COPYING.get():
        return None
    if or_explicit:
        return execution if execution.is_in_workflow() and not execution.has_ended else None
    return execution if CURRENT.get() is execution else None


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


def site_of(frame: FrameType) -> str:
    """Such as "flow.py:12"."""
    return f"{frame.f_code.co_filename.rpartition(os.sep)[2]}:{frame.f_lineno}"


def present_site() -> str:
    """Where the user's code is."""
    if (execution := OWNER.get()) is None:
        return site_of(outside(sys._getframe()))
    frame = execution.users_frame()
    return site_of(frame) if frame else execution.where


def site_of_step() -> str:
    """The same for the core's messages, with a likely cause of a divergence if there is one."""
    execution = OWNER.get()
    return present_site() + (execution.reads.hint() if execution else "")


def as_text(text: str) -> str:
    """A file name need not be valid Unicode, and an error can quote one."""
    return text.encode(errors="backslashreplace").decode()
