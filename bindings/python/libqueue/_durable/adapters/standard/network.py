"""Sockets, and the standard library's clients outside a `with`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from ...._native import Frameless
from ...codec import credentials
from ...codec.classes import NEW, Adapter, adapt
from ...codec.old_names import pickled_in
from ...codec.stand_ins import Content
from ...instrument.names import receiver_of
from ...instrument.patches import after_import, around
from ...rules.marks import Activity
from ...rules.table import Kind, handles
from ...runtime import backstop
from ...runtime.calls import as_block
from ...runtime.handles import Handle
from ...runtime.watch import hand_to_library
from ...state import OWNER, guarded_execution

if TYPE_CHECKING:
    from ...runtime.execution import Execution


@after_import("socket")
def _guard_sockets(socket: Any) -> None:
    """A connection that is already open raises no audit event."""

    def send(original: Callable[..., Any], sock: Any, data: Any, /, *args: Any) -> Any:
        if OWNER.get() and not is_paired(sock):
            _report_sending(data)
        return original(sock, data, *args)

    def is_paired(sock: Any) -> bool:
        """Both its ends are in this process, as with the one that wakes an event loop."""
        return sock.family == socket.AF_UNIX and not (sock.getsockname() or sock.getpeername())

    for name in ("send", "sendall"):
        around(socket.socket, name, send)
    backstop.guard(socket.SocketIO, "readinto", "use the network")


@after_import("ssl")
def _guard_tls(ssl: Any) -> None:
    def send(
        original: Callable[..., Any], sock: Any, /, data: Any, *args: Any, **kwargs: Any
    ) -> Any:
        _report_sending(data)
        return original(sock, data, *args, **kwargs)

    around(ssl.SSLSocket, "send", send)
    backstop.guard(ssl.SSLSocket, "read", "use the network")


def _report_sending(data: Any) -> None:
    backstop.report("use the network")
    if (execution := guarded_execution()) and (header := credentials.hidden_header_in(data)):
        execution.refuse(
            f"sends the {header} header of a recorded request, which has been kept out of the "
            "store; give the header anew, or make both requests in one function marked "
            "@libqueue.activity"
        )


adapt("urllib.request.OpenerDirector urllib.request.BaseHandler", Adapter(is_plain=True))


@handles("urllib.request.install_opener", since=2, like=Kind.SETS_UP)
def _install_opener(execution: Execution, function: Any, /, opener: Any) -> None:
    """sets the process up, on a replay too, and each step records the opener's cookies"""
    function(opener)
    hand_to_library(opener)


@pickled_in("streams")
class Response(Content):
    """What `urlopen` gives, read to its end."""

    def __init__(self, body: bytes, facts: dict[str, Any]) -> None:
        super().__init__(body)
        vars(self).update(facts)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return NEW, (Response,), self.__getstate__()

    def getcode(self) -> Any:
        return vars(self).get("status")

    def geturl(self) -> Any:
        return vars(self)["url"]

    def info(self) -> Any:
        return vars(self)["headers"]

    def getheader(self, name: str, default: Any = None) -> Any:
        found = self.info().get_all(name)
        return default if found is None else ", ".join(found)

    def getheaders(self) -> list[tuple[str, str]]:
        return list(self.info().items())


def _whole(response: Any) -> tuple[bytes, dict[str, Any]]:
    names = ("url", "status", "code", "reason", "msg", "headers", "version", "length")
    with response:
        facts = {name: getattr(response, name) for name in names if hasattr(response, name)}
        return response.read(), facts


@handles("urllib.request.urlopen urllib.request.OpenerDirector.open", since=2, like=Kind.HANDLE)
def _urlopen(execution: Execution, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """an activity that reads the whole response"""
    if execution.guards:
        return as_block(execution, function, args, kwargs)

    def fetch(url: Any, *_: object) -> tuple[bytes, dict[str, Any]]:
        return _whole(function(*args, **kwargs))

    url = [*args, *kwargs.values()][0]
    given = (
        getattr(url, "full_url", url),
        getattr(url, "data", None),
        args,
        kwargs,
        receiver_of(function),
    )
    return Response(
        *execution.call(Activity("urllib.request.urlopen", may_overlap=True), fetch, given, {})
    )


class _Session(Handle):
    """A connection to a mail or file server."""

    _SETS_UP = frozenset(
        """
        connect ehlo helo ehlo_or_helo_if_needed starttls login auth set_debuglevel cwd set_pasv
        prot_p select
        """.split()
    )


class _Http(Handle):
    _SETS_UP = frozenset({"set_tunnel", "set_debuglevel"})

    @Frameless
    def request(self, *args: Any, **kwargs: Any) -> None:
        """The answer is part of the same step, since a resumed run has another connection."""

        def exchange(real: Any, /, *args: Any, **kwargs: Any) -> tuple[bytes, dict[str, Any]]:
            real.request(*args, **kwargs)
            return _whole(real.getresponse())

        self._answer = self._step(self._named("request"), exchange, *args, **kwargs)

    @Frameless
    def getresponse(self) -> Response:
        if "_answer" not in vars(self):
            self._execution.refuse(
                "asks for the response to a request that it sent in parts; use request(), or do "
                "both in a function marked @libqueue.activity"
            )
        return Response(*vars(self).pop("_answer"))


@handles(
    """
    smtplib.SMTP.__init__ smtplib.SMTP_SSL.__init__ ftplib.FTP.__init__ imaplib.IMAP4.__init__
    imaplib.IMAP4_SSL.__init__ http.client.HTTPConnection.__init__
    http.client.HTTPSConnection.__init__
    """,
    since=2,
    like=Kind.HANDLE,
)
def _connect(execution: Execution, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """a connection whose calls are steps, and which a resumed run opens again"""
    if execution.guards or not isinstance(function, type):
        return as_block(execution, function, args, kwargs)
    cls = _Http if hasattr(function, "getresponse") else _Session
    connection = cls(execution, function, partial(function, *args, **kwargs))
    connection._open(function.__name__, *args)
    return connection
