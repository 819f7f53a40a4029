"""A small payment server. It does not deduplicate, so a second request is a second charge."""

import json
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Bank(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.charges: list[dict[str, str]] = []
        self.mishaps: dict[str, Callable[[], None]] = {}  # Each strikes once, "before" or "after" a charge.
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def strikes(self, moment: str) -> bool:
        if mishap := self.mishaps.pop(moment, None):
            mishap()
        return mishap is not None


class _Handler(BaseHTTPRequestHandler):
    server: Bank

    def do_POST(self) -> None:
        wanted = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.server.strikes("before"):
            return
        self.server.charges.append(charge := {**wanted, "receipt": f"receipt-{len(self.server.charges) + 1}"})
        if not self.server.strikes("after"):
            self._answer(200, charge)

    def do_GET(self) -> None:
        found = [charge for charge in self.server.charges if self.path.endswith(f"/{charge['reference']}")]
        self._answer(200 if found else 404, found[0] if found else {})

    def _answer(self, status: int, body: dict[str, str]) -> None:
        self.send_response_only(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())
