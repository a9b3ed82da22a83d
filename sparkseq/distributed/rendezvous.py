"""Where the ranks find each other: bytes by key, over HTTP, on one address, until all have joined.

It speaks what Horovod's C++ client expects, and serves torch.distributed too. Horovod's own server is not
used, because it listens on every interface, asks for no proof, and its Python side unpickles what arrives.
That client sends no header of ours, so the proof here is a secret at the start of every path.
"""

import hmac
import http.client
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from sparkseq.distributed.heartbeats import HeartbeatMonitor
from sparkseq.errors import PeerError

_LARGEST_VALUE = 1 << 20
_BYTES_HELD = 256 << 20
_ENTRY_BYTES = 256
_CONNECTIONS = 4096


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, host: str, monitor: HeartbeatMonitor) -> None:
        super().__init__((host, 0), _Handler)
        self.monitor = monitor
        self.secret = secrets.token_hex(16)
        self.timeout = 0.05  # Of `handle_request`, so that `listen` soon sees when to stop.
        self.values: dict[str, bytes] = {}
        self._room = _BYTES_HELD
        self._lock = threading.Lock()

    def server_bind(self) -> None:
        """Without the reverse look-up of its own name, which can take many seconds."""
        self.socket.bind(self.server_address)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return threading.active_count() < _CONNECTIONS

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that goes away is its own rank's trouble."""

    def keep(self, key: str, value: bytes) -> HTTPStatus:
        """A key is set once. The same value again is a client's retry."""
        with self._lock:
            if key in self.values:
                return HTTPStatus.OK if self.values[key] == value else HTTPStatus.CONFLICT
            if (size := _ENTRY_BYTES + len(key) + len(value)) > self._room:
                return HTTPStatus.INSUFFICIENT_STORAGE
            self.values[key] = value
            self._room -= size
            return HTTPStatus.OK

    def listen(self, stopped: threading.Event) -> None:
        """Connections that are open, which carry the heartbeats, outlive it."""
        while not (stopped.is_set() or self.monitor.all_joined):
            self.handle_request()
        self.socket.close()


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def parse_request(self) -> bool:
        """A stranger is turned away before its headers are read."""
        proof = self.raw_requestline.partition(b" /")[2][: len(self.server.secret)]  # type: ignore[attr-defined]
        if hmac.compare_digest(proof, self.server.secret.encode()):
            return super().parse_request()
        self.close_connection = True
        self.wfile.write(b"HTTP/1.0 403 Forbidden\r\n\r\n")
        return False

    def do_GET(self) -> None:
        value = self.server.values.get(self.path)
        self._reply(HTTPStatus.NOT_FOUND if value is None else HTTPStatus.OK, value or b"")

    def do_PUT(self) -> None:
        size = self.headers.get("Content-Length", "")
        if not size.isdecimal() or int(size) > _LARGEST_VALUE:
            self._reply(HTTPStatus.BAD_REQUEST)
        elif len(value := self.rfile.read(int(size))) == int(size):
            self._reply(self.server.keep(self.path, value))

    def do_DELETE(self) -> None:
        """A rank says that it is done with a scope, which others may still be reading."""
        self._reply(HTTPStatus.OK)

    def do_POST(self) -> None:
        self.connection.settimeout(None)
        self.server.monitor.attend(int(self.path.rpartition("/")[2]), self.rfile, self.wfile)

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
    secret: str = field(repr=False)

    @classmethod
    @contextmanager
    def serve(cls, monitor: HeartbeatMonitor) -> Iterator[Self]:
        """On rank 0's address."""
        server, stopped = _Server(monitor.hosts[0], monitor), threading.Event()
        rendezvous = cls(*server.socket.getsockname(), server.secret)  # type: ignore[call-arg]
        listener = threading.Thread(target=server.listen, args=[stopped], daemon=True)
        listener.start()
        try:
            yield rendezvous
        finally:
            stopped.set()
            listener.join()

    def put(self, key: str, value: bytes) -> None:
        self._request("PUT", key, value)

    def peek(self, key: str) -> bytes | None:
        with suppress(PeerError):
            return self._request("GET", key)
        return None

    def get(self, key: str) -> bytes:
        """Waits for the key to be set. The heartbeat monitor ends a wait for a rank that never comes."""
        while (value := self._request("GET", key)) is None:
            time.sleep(0.02)
        return value

    def obstacle(self, timeout: float) -> str | None:
        """Why this host cannot reach it."""
        try:
            socket.create_connection((self.host, self.port), timeout).close()
        except OSError as error:
            return f"cannot reach rank 0 at {self.host}:{self.port}: {error}"
        return None

    def line_to_monitor(self, rank: int, timeout: float) -> socket.socket:
        line = socket.create_connection((self.host, self.port), timeout)
        line.sendall(f"POST /{self.secret}/{rank} HTTP/1.0\r\n\r\n".encode())
        return line

    def _request(self, method: str, key: str, body: bytes | None = None) -> bytes | None:
        try:
            with closing(http.client.HTTPConnection(self.host, self.port, timeout=60)) as connection:
                connection.request(method, f"/{self.secret}/{key.encode().hex()}", body)
                response = connection.getresponse()
                if response.status not in (HTTPStatus.OK, HTTPStatus.NOT_FOUND):
                    raise http.client.HTTPException(response.reason)
                return response.read() if response.status == HTTPStatus.OK else None
        except (OSError, http.client.HTTPException) as error:
            raise PeerError(f"the rendezvous at {self.host}:{self.port} failed: {error}") from None
