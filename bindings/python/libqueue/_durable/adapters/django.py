"""Django. Building a QuerySet is pure, and evaluating one is a step, whatever asks for its rows."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..codec.classes import NEW, Adapter, adapt, vouch_for
from ..instrument.patches import after_import, around
from ..rules.marks import Activity
from ..rules.table import Kind, define
from ..runtime import transactions
from ..runtime.watch import hand_to_library
from ..state import hooked_execution

_BUILDERS = """
    all filter exclude order_by reverse distinct values values_list annotate alias select_related
    prefetch_related only defer none union intersection difference using select_for_update extra
    dates datetimes get_queryset db_manager complex_filter
"""

define(Kind.PURE, " ".join(f"django.db.models..{name}" for name in _BUILDERS.split()), since=2)
define(
    Kind.PURE,
    """
    django.setup django.conf django.apps django.urls django.db.models.fields
    django.db.models.expressions django.db.models.query_utils django.db.models.aggregates
    django.db.models.functions django.db.models.lookups django.db.models.constraints
    django.db.models.indexes django.db.models.enums django.db.models.manager.BaseManager.__init__
    django.db.models.manager.BaseManager.from_queryset django.db.models.query.QuerySet.as_manager
    django.db.models.query.Prefetch django.core.validators django.utils.translation
    django.utils.text django.utils.functional django.dispatch.dispatcher.receiver
    django.contrib.auth.get_user_model
    """,
    since=2,
)
define(
    Kind.ACTIVITY,
    """
    django.db.models.fields.files.FieldFile django.db.models.fields.related_descriptors
    """,
    since=2,
)
# What they set up lasts, and has to be there after a replay.
define(
    Kind.PURE,
    """
    django.dispatch..connect django.dispatch..disconnect django.db.models.signals
    django.utils.timezone.activate django.utils.timezone.deactivate django.utils.timezone.override
    """,
    since=2,
)
define(Kind.READ, "django.utils.timezone.now", since=2)
vouch_for("django")


def _parameters(queryset: Any) -> object:
    """Its SQL may be worded otherwise by the next release of Django."""
    with suppress(Exception):
        return queryset.model._meta.label, queryset.query.clone().sql_with_params()[1]
    return queryset.model._meta.label


def _reduce_row(row: Any) -> Any:
    """Its own pickle finds its class by its app, and a script's models may be in none."""
    is_alone = row._meta.app_config is None
    return is_alone and (NEW, (type(row),), row.__reduce__()[2])


adapt(
    "django.db.models.query.QuerySet",
    Adapter(
        state=("_result_cache",),
        parts=("_known_related_objects",),
        # Its own pickle would evaluate it.
        reduce=lambda it: (NEW, (type(it),), vars(it) | _version()),
        identity=_parameters,
    ),
)
adapt(
    "django.db.models.manager.BaseManager",
    Adapter(
        state=(),
        parts=("instance",),
        identity=lambda it: (it.model._meta.label, getattr(vars(it).get("instance"), "pk", None)),
    ),
)
adapt("django.db.models.base.ModelState", Adapter(is_plain=True))
adapt("django.db.models.base.Model", Adapter(is_plain=True, reduce=_reduce_row))
adapt(
    """
    django.db.backends.base.base.BaseDatabaseWrapper django.utils.connection.ConnectionProxy
    django.db.models.options.Options django.db.models.query_utils.DeferredAttribute
    django.conf.LazySettings
    """,
    Adapter(state=()),
)


def _version() -> dict[str, str]:
    import django

    return {"_django_version": django.__version__}


@after_import("django.db.models.query")
def _make_evaluation_a_step(query: Any) -> None:
    def fetch_all(original: Callable[[Any], None], queryset: Any) -> None:
        if (execution := hooked_execution()) is None or queryset._result_cache is not None:
            return original(queryset)

        def fetch(*_: object) -> Any:
            original(queryset)
            return queryset._result_cache

        # The rows will refer to these, and must not get copies.
        related = [
            it for known in queryset._known_related_objects.values() for it in known.values()
        ]
        activity, given = Activity("django.QuerySet"), (_parameters(queryset), related)
        queryset._result_cache = execution.call(activity, fetch, given, {})
        queryset._prefetch_done = bool(queryset._prefetch_related_lookups)

    around(query.QuerySet, "_fetch_all", fetch_all)


@after_import("django.db.backends.utils")
def _guard_cursors(utils: Any) -> None:
    """Its connection may be from before the driver was guarded, or from one that is not."""

    def execute(original: Callable[..., Any], cursor: Any, /, *args: Any, **kwargs: Any) -> Any:
        transactions.touch(cursor.db.connection)
        return original(cursor, *args, **kwargs)

    around(utils.CursorWrapper, "_execute_with_wrappers", execute)


@after_import("django.dispatch.dispatcher")
def _watch_receivers(dispatcher: Any) -> None:
    def connect(original: Any, signal: Any, /, receiver: Any, *args: Any, **kwargs: Any) -> Any:
        hand_to_library(receiver)
        return original(signal, receiver, *args, **kwargs)

    around(dispatcher.Signal, "connect", connect)
