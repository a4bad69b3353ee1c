"""A backend for `django.tasks`, which Django has since version 6.

INSTALLED_APPS = [..., "libqueue.django"]
TASKS = {"default": {"BACKEND": "libqueue.django.Backend", "OPTIONS": {"store": "jobs"}}}

`python manage.py libqueue_worker` runs the tasks.
"""

from ._backend import Backend

__all__ = ["Backend"]

Backend.__module__ = __name__
