"""The plain values that calls take and return. Durations come back as seconds."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Final, TypeAlias

from ._native import Message

if TYPE_CHECKING:
    from typing_extensions import Buffer

Data: TypeAlias = "Buffer | str"
Duration: TypeAlias = float | timedelta

FOREVER: Final = float("inf")
"""A `wait` with no end."""


@dataclass(frozen=True)
class Stats:
    """How many messages a queue holds, and what has happened to those that it has had.

    `retrying` counts the delayed that were claimed before, and `behind` those that wait for earlier
    messages of their group. The totals take no part in `==`, and are None in a store of format 1.
    """

    ready: int
    claimed: int
    delayed: int
    retrying: int
    behind: int = 0
    enqueued: int | None = field(default=None, compare=False)
    committed: int | None = field(default=None, compare=False)
    failed: int | None = field(default=None, compare=False)
    dead_lettered: int | None = field(default=None, compare=False)
    dropped: int | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Settings:
    """The settings in force for a queue. Zero turns one off.

    The last two say what `max_attempts` and `backoff` are for a worker's failed job.
    """

    max_attempts: int
    backoff: float
    max_backoff: float
    lease: float
    max_length: int
    dedup_window: float
    paused: bool
    group_limit: int = 1
    max_claimed: int = 0
    rate: str = "off"
    overflow: str = "reject"
    copy_to: tuple[str, ...] = ()
    worker_max_attempts: int = field(default=5, compare=False)
    worker_backoff: float = field(default=1.0, compare=False)


@dataclass(frozen=True)
class Claim:
    """Who holds a message: the process `pid` on `host` that dequeued it, or by now a `receipt`."""

    queue: str
    id: str
    attempt: int
    pid: int
    receipt: str | None
    claimed_at: datetime
    lease_left: float | None
    host: str | None = None


@dataclass(frozen=True)
class Failure:
    """An attempt that counted against a message: when it ended, which process made it, and why."""

    at: datetime
    host: str
    pid: int
    cause: str


@dataclass(frozen=True)
class Page:
    """Some messages of a queue, the ready first. `next` is None at its end."""

    messages: list[Message]
    next: str | None


@dataclass(frozen=True)
class RunInfo:
    """A run as it stood. `input` and `outcome` are previews; a blocked run's outcome says why.

    `state` is ready, running, waiting, blocked, done, failed or cancelled. `signal` is the one that
    it waits for, and `due_at` is when its wait ends at the latest. `step` is the one in flight.
    `needs_worker` says that it is ready, and that no living worker can execute it.
    """

    id: str
    workflow: str
    state: str
    parent: str | None
    input: str
    outcome: str | None
    signal: str | None
    due_at: datetime | None
    started_at: datetime
    finished_at: datetime | None
    queue: str = "default"
    priority: int = 0
    group: str | None = None
    tags: dict[str, str] = field(default_factory=dict, hash=False)
    deadline: datetime | None = None
    step: str | None = None
    needs_worker: bool = False


@dataclass(frozen=True)
class StepInfo:
    """A step of a run, numbered from 1. `outcome` previews its result or its latest failure."""

    number: int
    name: str
    state: str
    attempts: int
    outcome: str | None
    due_at: datetime | None
    started_at: datetime
    finished_at: datetime | None
    branch: int = 0


@dataclass(frozen=True)
class HistoryEntry:
    """An attempt at a step that did not succeed, or a step that a retry superseded.

    `ending` is failed, timed_out, died or superseded. `outcome` has the traceback.
    """

    number: int
    step: int
    name: str
    ending: str
    outcome: str | None
    host: str | None
    pid: int | None
    started_at: datetime
    finished_at: datetime


@dataclass(frozen=True)
class Event:
    """What a run has emitted: from an attempt at a step, or with neither from its own code."""

    number: int
    name: str
    value: Any
    step: int | None
    attempt: int | None
    at: datetime


@dataclass(frozen=True)
class WorkerInfo:
    """A living worker. No `queues` stand for all, and `holds` has ids of runs or messages."""

    host: str
    pid: int
    queues: tuple[str, ...]
    workflows: tuple[str, ...]
    holds: tuple[str, ...]
    started_at: datetime
    last_seen_at: datetime


@dataclass(frozen=True)
class RunSettings:
    """The settings in force for a queue of runs. Zero turns one off."""

    max_attempts: int
    lease: float
    paused: bool
    group_limit: int
    max_claimed: int
    rate: str
    keep: float


@dataclass(frozen=True)
class ScheduleInfo:
    """A schedule. It starts `workflow` in `queue`, or with none it enqueues there.

    `module` is that of the function that declares it, and `last_id` is of what it last made.
    """

    name: str
    cron: str | None
    tz: str | None
    every: float | None
    workflow: str | None
    queue: str
    missed: str
    overlap: str
    paused: bool
    module: str | None
    last_at: datetime | None
    last_id: str | None
    next_at: datetime | None
