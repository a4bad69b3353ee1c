"""Usage: mock_model.py PORT. Stands in for the model's API and the tools that agent.py calls."""

import json
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

TOKEN_SECONDS, TOOL_SECONDS = 0.03, 0.3
# What it says, and then the tools that it calls, in each turn.
SCRIPT: list[tuple[str, list[tuple[str, str]]]] = [
    ("Let me look at the weather in both.", [("weather", "Lisbon"), ("weather", "Porto")]),
    ("Lisbon it is. I will book it.", [("book", "Lisbon"), ("sights", "Lisbon")]),
    ("Here is how it went:", []),
]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        print(self.path, request.get("city") or len(request["messages"]), flush=True)
        self.send_response(200)
        self.end_headers()
        if self.path == "/chat":
            self.stream(request["messages"])
        else:
            time.sleep(TOOL_SECONDS)
            self.wfile.write(
                f"{self.path.removeprefix('/tools/')} in {request['city']}: ok.".encode()
            )

    def stream(self, messages: list[dict[str, Any]]) -> None:
        text, tools = SCRIPT[sum(message["role"] == "assistant" for message in messages)]
        if not tools:
            text = " ".join([text, *(message["content"] for message in messages[-2:])])
        for at, word in enumerate(text.split()):
            time.sleep(TOKEN_SECONDS)
            self.send({"content": f" {word}" if at else word})
        for number, (name, city) in enumerate(tools):
            self.send({"tool_calls": [{"id": number, "name": name, "arguments": {"city": city}}]})

    def send(self, delta: dict[str, Any]) -> None:
        self.wfile.write(f"data: {json.dumps(delta)}\n\n".encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256


if __name__ == "__main__":
    server = Server(("127.0.0.1", int(sys.argv[1])), Handler)
    print(f"listening on http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
