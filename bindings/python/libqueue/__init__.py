"""Transactional queues in a directory, shared by any number of processes, with no server.

store = libqueue.open("spool")
store.enqueue("jobs", b"resize 7")
with store.transaction() as txn:
    if job := txn.dequeue("jobs", wait=5):
        txn.enqueue("results", job.body.upper())
"""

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
    TimeoutError,
    TooLargeError,
    UnknownOutcomeError,
    VersionError,
)
from ._native import VERSION as _VERSION
from ._native import Message, Transaction
from ._records import FOREVER, Claim, Failure, Page, RunInfo, Settings, Stats, StepInfo
from ._store import Store, open
from ._table import Table
from ._watch import Watch
from ._worker import Reject
from ._workflows import (
    Run,
    activity,
    idempotency_key,
    patched,
    pure,
    receive,
    run_id,
    sleep,
    start,
    workflow,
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
    "FailedError",
    "Failure",
    "FullError",
    "IOError",
    "InternalError",
    "InterruptedError",
    "InvalidError",
    "LostError",
    "Message",
    "NotFoundError",
    "Page",
    "Reject",
    "Run",
    "RunInfo",
    "Settings",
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
    "activity",
    "idempotency_key",
    "open",
    "patched",
    "pure",
    "receive",
    "run_id",
    "sleep",
    "start",
    "workflow",
]

# Tracebacks and pickles then know these by their public names.
for _name in __all__:
    if getattr(globals()[_name], "__module__", "").startswith("libqueue._"):
        globals()[_name].__module__ = __name__
