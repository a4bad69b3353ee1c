"""boto3, whose clients, resources and exceptions are of classes that it makes as it runs."""

from __future__ import annotations

import gc
import io
import sys
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any

from ..codec import exceptions
from ..codec.classes import Adapter, adapt, vouch_for
from ..codec.old_names import pickled_in
from ..codec.stand_ins import Content
from ..instrument.patches import after_import, around
from ..rules.table import Kind, define

# Making one may ask a server for credentials.
define(
    Kind.MAKES,
    """
    boto3.client boto3.resource boto3.setup_default_session boto3.session.Session.client
    boto3.session.Session.resource botocore.session.get_session
    botocore.session.Session.create_client
    """,
    since=2,
)
vouch_for("boto3 botocore")
adapt(
    """
    boto3.session.Session botocore.session.Session botocore.client.BaseClient
    boto3.s3.transfer.S3Transfer
    """,
    Adapter(state=(), is_client=True),
)
adapt(
    """
    botocore.model.ServiceModel botocore.model.OperationModel botocore.model.Shape
    botocore.waiter.Waiter botocore.paginate.Paginator botocore.paginate.PageIterator
    boto3.resources.collection.CollectionManager boto3.resources.collection.ResourceCollection
    """,
    Adapter(state=()),
)

_clients: weakref.WeakSet[Any] = weakref.WeakSet()


@after_import("botocore.client")
def _keep_track_of_clients(module: Any) -> None:
    def make(original: Callable[..., None], client: Any, /, *args: Any, **kwargs: Any) -> None:
        original(client, *args, **kwargs)
        _clients.add(client)

    around(module.BaseClient, "__init__", make)
    _clients.update(it for it in gc.get_objects() if issubclass(type(it), module.BaseClient))


def _classes(name: str) -> list[tuple[str, type]]:
    """The exception of this name, for each client that has one, with the client's service."""
    found = (
        (it.meta.service_model.service_name, getattr(it.exceptions, name, None)) for it in _clients
    )
    return [(service, cls) for service, cls in found if cls]


def _reduce_error(error: BaseException) -> Any:
    cls = type(error)
    if cls.__module__ != "botocore.errorfactory":
        return None
    service = next((service for service, it in _classes(cls.__name__) if it is cls), None)
    state = exceptions.state_of(error)
    return _blank_error, (service, cls.__name__), state, None, None, exceptions.restore


@pickled_in("aws")
def _blank_error(service: str | None, name: str) -> BaseException:
    """Each session has its own class, so this one is caught as any of them."""
    from botocore.exceptions import ClientError

    bases = tuple({cls for its, cls in _classes(name) if its == service}) or (ClientError,)
    is_exact = len(bases) == 1 and bases[0] is not ClientError
    cls: Any = bases[0] if is_exact else type(name, bases, {"__module__": "botocore.errorfactory"})
    error: BaseException = Exception.__new__(cls)
    return error


adapt("botocore.exceptions.ClientError", Adapter(reduce=_reduce_error))


def _reduce_body(body: Any) -> tuple[Any, ...]:
    """The original stays readable, since it may be pickled twice."""
    if "_whole" not in vars(body):
        body._whole = body.read()
        body._raw_stream, body._amount_read = io.BytesIO(body._whole), 0
    return Content, (body._whole,)


adapt("botocore.response.StreamingBody", Adapter(state=(), reduce=_reduce_body))


def _identifiers(resource: Any) -> dict[str, Any]:
    return {name: getattr(resource, name) for name in resource.meta.identifiers}


def _reduce_resource(resource: Any) -> tuple[Any, ...]:
    meta = resource.meta
    names = meta.service_name, meta.resource_model.name
    return _resource, (*names, _identifiers(resource), meta.client, meta.data)


@cache
def _service(name: str) -> Any:
    """It only lends its classes, and so needs no real credentials."""
    session = sys.modules["boto3"].session.Session("none", "none", region_name="us-east-1")
    return session.resource(name)


@pickled_in("aws")
def _resource(service: str, name: str, identifiers: dict[str, Any], client: Any, data: Any) -> Any:
    model = (
        _service(service) if name == service else getattr(_service(service), name)(**identifiers)
    )
    resource = type(model)(**identifiers, client=client)
    resource.meta.data = data
    return resource


adapt(
    "boto3.resources.base.ServiceResource",
    Adapter(state=("meta.data",), reduce=_reduce_resource, identity=_identifiers),
)
