"""PyGithub, whose listings fetch each page as a loop reaches it."""

from __future__ import annotations

from collections.abc import Callable
from types import MethodType
from typing import Any

from ..codec.classes import Adapter, adapt
from ..instrument.patches import after_import, around
from ..rules.marks import Activity
from ..rules.table import Kind, define
from ..state import hooked_execution

_FROM_HEADERS = ("rate_limiting", "rate_limiting_resettime", "_Requester__rate_limit_resources")

# A step would put the token in the store.
define(Kind.PURE, "github.Auth.Token github.Auth.Login", since=2)
adapt(
    "github.Requester.Requester",
    Adapter(state=_FROM_HEADERS, is_client=True),
)
adapt(
    "github.GithubObject.GithubObject",
    Adapter(is_plain=True, identity=lambda it: it._rawData.get("url")),
)


@after_import("github.PaginatedList")
def _make_each_page_a_step(module: Any) -> None:
    """A loop that changes what is listed then sees the pages that the plain program would."""

    def grow(original: Callable[[Any], Any], listing: Any) -> Any:
        if (execution := hooked_execution()) is None:
            return original(listing)
        return execution.call(Activity("github.page"), MethodType(original, listing), (), {})

    around(module.PaginatedListBase, "_grow", grow)
