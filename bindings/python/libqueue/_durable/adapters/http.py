"""requests, httpx and urllib3, and with them the clients that are built on one."""

from __future__ import annotations

import copy
import sys
from typing import Any

from ..codec import credentials
from ..codec.classes import NEW, Adapter, adapt, vouch_for
from ..codec.old_names import pickled_in
from ..codec.stand_ins import Content
from ..rules.table import Kind, define
from ..runtime import backstop

define(
    Kind.PURE,
    """
    requests.models requests.structures requests.auth requests.adapters.HTTPAdapter.__init__
    requests.cookies requests.sessions.Session.__init__ requests.sessions.Session.mount
    requests.sessions.Session.close requests.sessions.Session.__exit__ requests.sessions.session
    urllib3.util.retry
    """,
    since=1,
)
# A copy of a request would put its credentials in the store.
define(Kind.PROBED, "requests..prepare_request", since=2)
vouch_for("requests urllib3")
adapt(
    "requests.sessions.Session",
    Adapter(
        state=("cookies._cookies", "headers._store", "params", "auth"),
        parts=("hooks",),
        is_client=True,
    ),
)
adapt("urllib3.poolmanager.PoolManager", Adapter(state=("headers",), is_client=True))
adapt(
    "urllib3.connectionpool.ConnectionPool requests.adapters.HTTPAdapter",
    Adapter(state=(), is_client=True),
)


def _reduce_response(response: Any) -> tuple[Any, ...]:
    """With `stream=True` the body is read now, and `raw` gives it if it came as it is."""
    is_unread = not response._content_consumed or type(response.raw) is Content
    state = credentials.of_response(response.__getstate__())
    if any("@" in it.domain for it in response.cookies):
        # The jar takes a URL's user and password for a part of its host.
        state["cookies"] = type(response.cookies)()
        for cookie in map(copy.copy, response.cookies):
            cookie.domain = cookie.domain.rpartition("@")[2]
            state["cookies"].set_cookie(cookie)
    if is_unread and not response.headers.get("Content-Encoding"):
        raw = response.raw if type(response.raw) is Content else Content(response.content)
        response.raw = state["raw"] = raw
    return NEW, (type(response),), state, None, None, _restore_response


@pickled_in("streams")
def _restore_response(response: Any, state: dict[str, Any]) -> None:
    response.__setstate__(state)
    response.raw = state.get("raw")


adapt("requests.models.Response", Adapter(reduce=_reduce_response, is_plain=True))


def _read_to_the_end(response: Any) -> None:
    """A copy of an open stream would be closed. Its own pickle does the rest."""
    if not response.is_closed:
        response.read()


def _reduce_request(request: Any) -> tuple[Any, ...]:
    return NEW, (type(request),), request.__getstate__(), None, None, _restore_request


@pickled_in("streams")
def _restore_request(request: Any, state: dict[str, Any]) -> None:
    """Its own pickle gives one that cannot be sent."""
    request.__setstate__(state)
    if "_content" in state:
        request.stream = sys.modules[type(request).__module__].ByteStream(state["_content"])


for _httpx in ("httpx", "httpx2"):
    _VALUES = "URL Headers QueryParams Cookies Request Response Timeout Limits Proxy BasicAuth"
    define(Kind.PURE, " ".join(f"{_httpx}.{name}" for name in _VALUES.split()), since=2)
    define(Kind.PROBED, f"{_httpx}..build_request", since=2)
    vouch_for(_httpx)
    adapt(f"{_httpx}.Request", Adapter(reduce=_reduce_request, is_plain=True))
    adapt(f"{_httpx}.Response", Adapter(reduce=_read_to_the_end, is_plain=True))
    adapt(
        f"{_httpx}.BaseClient",
        Adapter(
            state=("_cookies.jar._cookies", "_headers._list", "_params", "_auth"), is_client=True
        ),
    )
    adapt(f"{_httpx}.HTTPTransport {_httpx}.AsyncHTTPTransport", Adapter(state=(), is_client=True))
    backstop.exempt(f"{_httpx}._client:__aexit__")
