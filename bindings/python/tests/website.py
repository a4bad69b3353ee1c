"""A small web site on loopback, which notes each request in a file."""

import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import services

USERS = [{"id": n, "name": name} for n, name in enumerate(["ana", "bo", "cy", "dee", "émile"], 1)]


def answer(method, url, body):
    path, query = urlsplit(url).path, parse_qs(urlsplit(url).query)
    if method != "GET":
        return 201, json.dumps({"method": method, "received": len(body)})
    if path == "/api/users":
        page = int(query.get("page", ["1"])[0])
        more = f"/api/users?page={page + 1}" if page * 2 < len(USERS) else None
        return 200, json.dumps({"items": USERS[page * 2 - 2 : page * 2], "next": more})
    if path.startswith("/pages/"):
        name = path.removeprefix("/pages/")
        links = '<a href="/pages/a">a</a> <a href="/pages/b">b</a> <a href="/missing">gone</a>'
        return 200, f"<html><title>Page {name}</title><body>{links}</body></html>"
    if path == "/data.csv":
        return 200, "n,square\n" + "".join(f"{n},{n * n}\n" for n in range(3000))
    return (500, "it broke") if path == "/error" else (404, "no such page")


def start(log):
    """Returns the server's process id and its address."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            body = self.rfile.read(length := int(self.headers.get("Content-Length", 0)))
            if len(body) < length:
                return  # The client has been killed.
            with open(log, "a") as requests:
                print(self.command, self.path, len(body), self.headers["Cookie"], file=requests)
            visitor = {"Set-Cookie": "visitor=7"}
            found = services.answer(self.command, self.path, self.headers, body, log)
            status, text, headers = found or (*answer(self.command, self.path, body), visitor)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.send_header("Content-Length", len(text.encode()))
            self.end_headers()
            self.wfile.write(text.encode())

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = respond

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if (pid := os.fork()) == 0:
            os.closerange(0, 3)
            server.serve_forever()
        return pid, f"http://127.0.0.1:{server.server_port}"
