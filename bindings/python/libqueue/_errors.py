"""One exception for each kind of error."""

import builtins


class Error(Exception):
    """The base of all libqueue's errors. `kind` is the name that every language has for it."""

    kind: str


class InvalidError(Error, ValueError):
    """An argument is wrong, or the call makes no sense in this state."""

    kind = "invalid"


class NotFoundError(Error):
    """The thing named does not exist."""

    kind = "not_found"


class LostError(Error):
    """A claim has ended, so nothing of its transaction happened."""

    kind = "lost"


class ConflictError(Error):
    """What the transaction read has changed, or somebody else is in the way."""

    kind = "conflict"


class FullError(Error):
    """A queue is at its `max_length`, or the disk is full."""

    kind = "full"


class TooLargeError(Error):
    """A size is past a fixed limit."""

    kind = "too_large"


class BusyError(Error):
    """A stopped process holds the store's lock. Nothing changed; try again."""

    kind = "busy"


class DivergedError(Error):
    """A workflow no longer makes the calls that its journal recorded."""

    kind = "diverged"


class CorruptError(Error):
    """The store's files are damaged."""

    kind = "corrupt"


class VersionError(Error):
    """The store was written by a newer libqueue."""

    kind = "version"


class DeniedError(Error):
    """Permission was refused."""

    kind = "denied"


class IOError(Error):
    """The operating system failed the store. It is no `OSError`, so that a job's handler for its
    own files does not swallow it."""

    kind = "io"


class DisconnectedError(Error):
    """The connection to a remote store ended."""

    kind = "disconnected"


class UnknownOutcomeError(Error):
    """The commit may or may not have happened. A retry is safe if its enqueues have a `key`."""

    kind = "unknown_outcome"


class InterruptedError(Error):
    """`Store.interrupt` ended a wait."""

    kind = "interrupted"


class TimeoutError(Error, builtins.TimeoutError):
    """An answer did not come in time, or an attempt reached its `timeout`."""

    kind = "timeout"


class InternalError(Error):
    """A bug in libqueue."""

    kind = "internal"


class ParkedError(Error):
    """A worker has put the run aside. No user's code sees this."""

    kind = "parked"


class BlockedError(Error):
    """The run cannot go on until somebody acts."""

    kind = "blocked"


class CancelledError(Error):
    """The run that was awaited was cancelled. Its own code gets `Cancelled` instead."""

    kind = "cancelled"


class FailedError(Error):
    """The run failed, and not with a Python exception: it was in another language, say."""

    kind = "failed"


class Reject(Exception):
    """Raise this to end the attempts: of an activity or a task, which then fails, or of a job of
    `Store.work`, which goes to the dead queue with this reason."""


_BY_KIND = {error.kind: error for error in Error.__subclasses__()}


def of_kind(kind: str, message: str) -> Error:
    return _BY_KIND[kind](message)
