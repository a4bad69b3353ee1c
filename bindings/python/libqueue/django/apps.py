"""Makes the package an app, so that Django finds the worker's command."""

from django.apps import AppConfig


class Config(AppConfig):  # type: ignore[misc]
    name = "libqueue.django"
    label = "libqueue"
