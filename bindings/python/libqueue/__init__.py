"""Transactional queues in a directory, shared by any number of processes, with no server.

store = libqueue.open("spool")
store.enqueue("jobs", b"resize 7")
with store.transaction() as txn:
    if job := txn.dequeue("jobs", wait=5):
        txn.enqueue("results", job.body.upper())
"""

from ._decorators import Startable, activity, adapt, pure, task, workflow
from ._durable.state import Cancelled
from ._errors import (
    BlockedError,
    BusyError,
    CancelledError,
    ConflictError,
    CorruptError,
    DeniedError,
    DisconnectedError,
    DivergedError,
    Error,
    FailedError,
    FullError,
    InternalError,
    InterruptedError,
    InvalidError,
    IOError,
    LostError,
    NotFoundError,
    Reject,
    TimeoutError,
    TooLargeError,
    UnknownOutcomeError,
    VersionError,
)
from ._native import VERSION as _VERSION
from ._native import Message, Transaction
from ._records import (
    FOREVER,
    Claim,
    Event,
    Failure,
    HistoryEntry,
    Page,
    RunInfo,
    RunSettings,
    ScheduleInfo,
    Settings,
    Stats,
    StepInfo,
    WorkerInfo,
)
from ._starting import Options, options, start
from ._store import Store, open
from ._table import Table
from ._watch import Watch
from ._workflows import (
    Run,
    continue_as_new,
    emit,
    idempotency_key,
    patched,
    receive,
    receive_any,
    run_id,
    sleep,
    wait,
)

__version__ = _VERSION

__all__ = [
    "FOREVER",
    "BlockedError",
    "BusyError",
    "Cancelled",
    "CancelledError",
    "Claim",
    "ConflictError",
    "CorruptError",
    "DeniedError",
    "DisconnectedError",
    "DivergedError",
    "Error",
    "Event",
    "FailedError",
    "Failure",
    "FullError",
    "HistoryEntry",
    "IOError",
    "InternalError",
    "InterruptedError",
    "InvalidError",
    "LostError",
    "Message",
    "NotFoundError",
    "Options",
    "Page",
    "Reject",
    "Run",
    "RunInfo",
    "RunSettings",
    "ScheduleInfo",
    "Settings",
    "Startable",
    "Stats",
    "StepInfo",
    "Store",
    "Table",
    "TimeoutError",
    "TooLargeError",
    "Transaction",
    "UnknownOutcomeError",
    "VersionError",
    "Watch",
    "WorkerInfo",
    "activity",
    "adapt",
    "continue_as_new",
    "emit",
    "idempotency_key",
    "open",
    "options",
    "patched",
    "pure",
    "receive",
    "receive_any",
    "run_id",
    "sleep",
    "start",
    "task",
    "wait",
    "workflow",
]

# Tracebacks and pickles then know these by their public names.
for _name in __all__:
    if getattr(globals()[_name], "__module__", "").startswith("libqueue._"):
        globals()[_name].__module__ = __name__
