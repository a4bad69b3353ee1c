"""`python manage.py libqueue_worker`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.db import close_old_connections, reset_queries
from django.tasks import task_backends
from django.utils.module_loading import autodiscover_modules

from .... import _supervision
from ...._durable.rules.marks import all_marked
from ...._store import Store
from ... import Backend


class Command(BaseCommand):  # type: ignore[misc]
    help = (
        "Runs the tasks of a libqueue backend, and the workflows that apps mark in their tasks.py."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--backend", default="default", help="its name in TASKS")
        _supervision.add_flags(parser)

    def handle(self, **options: Any) -> None:
        flags = Namespace(**options)
        backend = task_backends[flags.backend]
        if not isinstance(backend, Backend):
            raise CommandError(f"TASKS[{flags.backend!r}] is no libqueue.django.Backend")
        try:
            _supervision.check_flags(flags)
        except ValueError as error:
            raise CommandError(error) from None

        def load() -> tuple[Store, list[Any]]:
            autodiscover_modules("tasks")
            runner = backend._runner()
            return backend.store, [runner, *all_marked()]

        _supervision.serve(flags, load, between_runs=_as_between_requests)


def _as_between_requests() -> None:
    reset_queries()
    close_old_connections()
