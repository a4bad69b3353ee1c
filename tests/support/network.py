"""A network between clients and a server on this machine, which can fail in several ways."""

import contextlib
import socket
import threading
from urllib.parse import urlsplit


class Network:
    """Carries the connections that are made to `location` on to the URL `target`."""

    def __init__(self, target):
        self.port, self.sockets = urlsplit(target).port, []
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.location = target.replace(f":{self.port}", f":{self.listener.getsockname()[1]}")
        # Of "requests" and "answers", those that vanish with neither side told.
        self.loses = set()
        self.lost = b""
        # The next request that holds these bytes arrives, and its answer does not.
        self.last_words = None
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self.listener.accept()[0]
                far = socket.create_connection(("127.0.0.1", self.port))
                self.sockets += [near, far]
                for way in [(near, far, "requests"), (far, near, "answers")]:
                    way[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self.carry, args=way, daemon=True).start()

    def carry(self, source, sink, what):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                if self.last_words and self.last_words in data:
                    self.last_words = None
                    source.shutdown(socket.SHUT_RDWR)
                if what in self.loses:
                    self.lost += data
                else:
                    sink.sendall(data)
        if what not in self.loses:
            shut(sink, socket.SHUT_WR)

    def cut(self):
        """Ends the connections. New ones lose nothing."""
        ended, self.sockets = self.sockets, []
        for connection in ended:
            shut(connection)
        self.loses = set()

    def close(self):
        shut(self.listener)
        self.cut()


def shut(connection, how=socket.SHUT_RDWR):
    with contextlib.suppress(OSError):
        connection.shutdown(how)
