"""Where the ranks find each other: bytes by key, over HTTP, on one address.

It speaks what Horovod's C++ client expects, and serves torch.distributed too. Horovod's own server is not
used, because it listens on every interface and its Python side unpickles what arrives.
"""

import http.client
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import quote

from sparkseq.errors import SparkseqError

TIMEOUT_SECONDS = 1800
"""How long a rank waits for the others, to join or in a collective."""

_LARGEST_VALUE = 1 << 20


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, host: str) -> None:
        super().__init__((host, 0), _Handler)
        self.values: dict[str, bytes] = {}


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 60

    def do_GET(self) -> None:
        value = self.server.values.get(self.path)
        self._reply(HTTPStatus.NOT_FOUND if value is None else HTTPStatus.OK, value or b"")

    def do_PUT(self) -> None:
        size = self.headers.get("Content-Length", "")
        if not size.isdecimal() or int(size) > _LARGEST_VALUE:
            self._reply(HTTPStatus.BAD_REQUEST)
            return
        self.server.values[self.path] = self.rfile.read(int(size))
        self._reply(HTTPStatus.OK)

    def do_DELETE(self) -> None:
        """A rank says that it is done with a scope, which others may still be reading."""
        self._reply(HTTPStatus.OK)

    def _reply(self, status: HTTPStatus, body: bytes = b"") -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


@dataclass(frozen=True)
class Rendezvous:
    host: str
    port: int

    @classmethod
    @contextmanager
    def serve(cls, host: str) -> Iterator["Rendezvous"]:
        with _Server(host) as server:
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
            try:
                yield cls(host, server.server_port)
            finally:
                server.shutdown()

    def put(self, key: str, value: bytes) -> None:
        self._request("PUT", key, value)

    def get(self, key: str) -> bytes:
        """Waits for the key to be set."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while (value := self._request("GET", key)) is None:
            if time.monotonic() > deadline:
                raise SparkseqError(f"no rank set {key} within {TIMEOUT_SECONDS} seconds.")
            time.sleep(0.02)
        return value

    def _request(self, method: str, key: str, body: bytes | None = None) -> bytes | None:
        with closing(http.client.HTTPConnection(self.host, self.port, timeout=60)) as connection:
            connection.request(method, f"/sparkseq/{quote(key)}", body)
            response = connection.getresponse()
            return response.read() if response.status == HTTPStatus.OK else None
