"""Each of Django's tasks is a run of one libqueue task, which finds the function by its path.

What Django wants to know of each attempt is kept as events of that run.
"""

from __future__ import annotations

import inspect
import json
import os
import socket
import traceback
from collections.abc import Callable, Coroutine
from dataclasses import replace
from datetime import datetime
from functools import cache
from typing import Any

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.base import Task, TaskContext, TaskError, TaskResult, TaskResultStatus
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
from django.tasks.signals import task_enqueued, task_finished, task_started
from django.utils import timezone
from django.utils.json import normalize_json
from django.utils.module_loading import import_string

import libqueue

from .._durable.codec import values
from .._durable.rules.attempts import ends_the_worker, until_it_rings
from .._durable.state import TASK, as_text
from .._native import Alarm, Journal

_ATTEMPT_OPTIONS = {"retries", "backoff", "max_backoff", "retry_on", "timeout"}
_STATUSES = {
    "ready": TaskResultStatus.READY,
    "waiting": TaskResultStatus.READY,
    "running": TaskResultStatus.RUNNING,
    "done": TaskResultStatus.SUCCESSFUL,
}
# For what ends an attempt or a run from outside, where the task raises nothing.
_ERRORS = {
    "timed_out": "libqueue.TimeoutError",
    "died": "libqueue.LostError",
    "cancelled": "libqueue.CancelledError",
    "blocked": "libqueue.BlockedError",
}
_STARTED, _FAILED = "django.started", "django.failed"
_TRACEBACK_CHARACTERS = 100_000


@cache
def _open(location: str | os.PathLike[str] | None) -> libqueue.Store:
    """Django makes a backend for each thread, and they can share a handle."""
    return libqueue.open(location)


class Backend(BaseTaskBackend):  # type: ignore[misc]
    """Its `OPTIONS` are `store`, which is `$LQ_STORE` by default, and `retries`, `retry_on`,
    `backoff`, `max_backoff` and `timeout`, as for `libqueue.task`."""

    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        if unknown := self.options.keys() - _ATTEMPT_OPTIONS - {"store"}:
            known = ", ".join(sorted({"store", *_ATTEMPT_OPTIONS}))
            raise ImproperlyConfigured(
                f"TASKS[{alias!r}] has the option {min(unknown)!r}, and libqueue's are {known}"
            )
        self._workflow = f"django.{alias}"

    @property
    def store(self) -> libqueue.Store:
        """A task's result has the id of its run here, by which to cancel, retry or follow it."""
        return _open(self.options.get("store") or os.environ.get("LQ_STORE") or None)

    def enqueue(self, task: Any, args: Any, kwargs: Any) -> Any:
        self.validate_task(task)
        run_after = task.run_after and task.run_after.isoformat()
        call = {"task": task.module_path, "args": args, "kwargs": kwargs, "run_after": run_after}
        call = _as_json_has_it(call)
        options = libqueue.options(
            self._workflow,
            queue=task.queue_name,
            priority=int(task.priority),
            at=task.run_after and task.run_after.timestamp(),
            tags={"task": task.module_path},
        )
        result = self._result(task, self._start(options, call), call)
        task_enqueued.send(type(self), task_result=result)
        return result

    def _start(self, options: libqueue.Options[..., Any], call: dict[str, Any]) -> str:
        """In a transaction on the store's own database, it commits with that."""
        for connection in connections.all(initialized_only=True):
            if (
                connection.vendor == "postgresql"
                and connection.connection
                and not connection.autocommit
            ):
                try:
                    txn = self.store.transaction(connection=connection)
                except libqueue.InvalidError:
                    continue
                with txn:
                    return txn.start(options, call)
        return self.store.start(options, call).id

    def get_result(self, result_id: str) -> Any:
        try:
            info = self.store.run_info(result_id)
        except (libqueue.NotFoundError, libqueue.InvalidError):
            raise TaskResultDoesNotExist(result_id) from None
        if info.workflow != self._workflow:
            raise TaskResultDoesNotExist(result_id)
        call = values.unpack(Journal(self.store).rehearse(result_id).input(), can_pickle=False)
        events = self.store.events(result_id)
        starts = [event for event in events if event.name == _STARTED]
        result = replace(
            self._result(self._task_of(info, call), result_id, call),
            status=_STATUSES.get(info.state, TaskResultStatus.FAILED),
            enqueued_at=_as_django_has_it(info.started_at),
            started_at=_as_django_has_it(starts[0].at if starts else None),
            last_attempted_at=_as_django_has_it(starts[-1].at if starts else None),
            finished_at=_as_django_has_it(info.finished_at),
            errors=self._errors(info, events),
            worker_ids=[event.value for event in starts],
        )
        if info.state == "done":
            object.__setattr__(result, "_return_value", self.store.result(result_id, 0))
        return result

    def _result(self, task: Any, id: str, call: dict[str, Any]) -> Any:
        """As it is when the task has just been enqueued."""
        return TaskResult(
            task=task,
            id=id,
            status=TaskResultStatus.READY,
            enqueued_at=timezone.now(),
            started_at=None,
            finished_at=None,
            last_attempted_at=None,
            args=call["args"],
            kwargs=call["kwargs"],
            backend=self.alias,
            errors=[],
            worker_ids=[],
        )

    def _task_of(self, info: libqueue.RunInfo, call: dict[str, Any]) -> Any:
        if not isinstance(task := import_string(call["task"]), Task):
            raise InvalidTask(f"{call['task']} is not marked with django.tasks.task")
        run_after = call["run_after"] and datetime.fromisoformat(call["run_after"])
        return task.using(
            priority=info.priority, queue_name=info.queue, run_after=run_after, backend=self.alias
        )

    def _errors(self, info: libqueue.RunInfo, events: list[libqueue.Event]) -> list[Any]:
        found = [(event.at, *event.value) for event in events if event.name == _FAILED]
        for entry in self.store.history(info.id):
            if entry.ending in _ERRORS:
                found.append((entry.finished_at, _ERRORS[entry.ending], entry.outcome or ""))
        errors = [(path, text) for _, path, text in sorted(found)]
        if info.state in _ERRORS or (info.state == "failed" and not errors):
            errors.append((_ERRORS.get(info.state, "libqueue.FailedError"), info.outcome or ""))
        return [TaskError(exception_class_path=path, traceback=text) for path, text in errors]

    # In a worker

    def _runner(self) -> Callable[..., Any]:
        options = {name: self.options[name] for name in self.options.keys() & _ATTEMPT_OPTIONS}

        @libqueue.task(name=self._workflow, **options)
        def run(call: dict[str, Any]) -> Any:
            return self._attempt()

        return run

    def _attempt(self) -> Any:
        running = TASK.get()
        alarm = running and running.run.alarm()
        assert alarm is not None
        libqueue.emit(_STARTED, f"{socket.gethostname()}:{os.getpid()}")
        result = self.get_result(libqueue.run_id())
        task_started.send(type(self), task_result=result)
        context = [TaskContext(task_result=result)] * result.task.takes_context
        try:
            value = result.task.func(*context, *result.args, **result.kwargs)
            value = _as_json_has_it(_await(alarm, value) if inspect.iscoroutine(value) else value)
        except BaseException as error:
            if alarm.reason() is None and not ends_the_worker(error):
                path = f"{type(error).__module__}.{type(error).__qualname__}"
                text = as_text("".join(traceback.format_exception(error))[-_TRACEBACK_CHARACTERS:])
                libqueue.emit(_FAILED, [path, text])
                result.errors.append(TaskError(exception_class_path=path, traceback=text))
                self._finish(result, TaskResultStatus.FAILED, None)
            raise
        self._finish(result, TaskResultStatus.SUCCESSFUL, value)
        return value

    def _finish(self, result: Any, status: Any, value: object) -> None:
        """A receiver that raises must not make a task that has done its work fail."""
        result = replace(result, status=status, finished_at=timezone.now())
        object.__setattr__(result, "_return_value", value)
        task_finished.send_robust(type(self), task_result=result)


def _await(alarm: Alarm, coroutine: Coroutine[Any, Any, Any]) -> Any:
    from .._durable.runtime import event_loop

    async def as_a_request_is() -> Any:
        """Its queries get a thread of their own, whose connections end with it."""
        async with ThreadSensitiveContext():
            try:
                return await until_it_rings(alarm, coroutine)
            finally:
                await sync_to_async(connections.close_all)()

    return event_loop.run(as_a_request_is())


def _as_json_has_it(value: object) -> Any:
    """Django lets through keys that are no strings, and numbers and text that JSON cannot hold."""
    return json.loads(
        json.dumps(normalize_json(value), ensure_ascii=False, allow_nan=False).encode()
    )


def _as_django_has_it(time: datetime | None) -> datetime | None:
    return time if time is None or settings.USE_TZ else timezone.make_naive(time)
