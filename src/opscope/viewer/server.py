"""A server for one page and its questions about one model. It serves no files."""

from __future__ import annotations

import ipaddress
import os
import secrets
import shutil
import socket
import socketserver
import sys
import tempfile
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from typing import Any, Protocol
from urllib.parse import urlsplit

from opscope.base.errors import OpscopeError, reason
from opscope.viewer.page import to_compact_json

_LONGEST_REQUEST = 1 << 24
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Site(Protocol):
    spell: Callable[[str], str]

    def page(self) -> str: ...

    def answer(self, question: str, number: int) -> Any:
        """Raises LookupError for a question or number that does not exist."""

    def save_slice(self, node_ids: list[int], path: str) -> None: ...


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = os.name != "nt"  # on Windows it would let another process share the port

    def __init__(self, site: Site, host: str, port: int) -> None:
        self.site = site
        self.token = secrets.token_urlsafe(16)
        self.host = host
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except (OSError, OverflowError) as error:
            raise OpscopeError(f"cannot listen on {host} port {port}: {reason(error)}") from None

    @property
    def url(self) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://{f'[{host}]' if ':' in host else host}:{self.server_address[1]}/{self.token}/"

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # a closed tab is no error
            super().handle_error(request, client_address)

    def accepts(self, host_header: str) -> bool:
        """Any port, for tunnels; but no name that an attacker's DNS could point here."""
        try:
            name = urlsplit(f"//{host_header}").hostname or ""
            if name in ("localhost", self.host.lower()):
                return True
            return ipaddress.ip_address(name).is_loopback or self.host in ("0.0.0.0", "::")
        except ValueError:
            return False


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 60

    def do_GET(self) -> None:
        self._handle(posted=False)

    def do_POST(self) -> None:
        self._handle(posted=True)

    def log_message(self, format: str, *args: Any) -> None:
        """The token is in every path, and must not be logged."""

    def _handle(self, posted: bool) -> None:
        token, slash, route = self.path.partition("?")[0].removeprefix("/").partition("/")
        known = secrets.compare_digest(token.encode(), self.server.token.encode())
        if not (known and self.server.accepts(self.headers.get("Host", ""))):
            self._send(403, "text/plain", b"Open the whole URL that opscope printed.")
            return
        site = self.server.site
        try:
            if posted and route == "slice":
                self._send_slice()
            elif not slash:
                self._send(308, "text/plain", b"", Location=f"/{token}/")
            elif not route:
                self._send(200, "text/html", site.page().encode())
            else:
                question, _, number = route.partition("/")
                answer = site.answer(question, int(number) if number.isascii() and number.isdecimal() else -1)
                self._send(200, "application/json", to_compact_json(answer).encode())
        except OpscopeError as error:
            self._send(422, "text/plain", site.spell(str(error)).encode(errors="replace"))
        except (LookupError, ValueError):
            self._send(404, "text/plain", b"There is no such thing here.")

    def _send_slice(self) -> None:
        length = int(self.headers.get("Content-Length", ""))
        if not 0 < length <= _LONGEST_REQUEST:
            raise ValueError(length)
        node_ids = [int(word) for word in self.rfile.read(length).split()]
        with tempfile.TemporaryDirectory(prefix="opscope-") as folder:
            path = os.path.join(folder, "slice.onnx")
            self.server.site.save_slice(node_ids, path)
            self._start(200, "application/octet-stream", os.path.getsize(path))
            with open(path, "rb") as file:
                shutil.copyfileobj(file, self.wfile)

    def _send(self, status: int, kind: str, body: bytes, **headers: str) -> None:
        self._start(status, f"{kind}; charset=utf-8", len(body), **headers)
        self.wfile.write(body)

    def _start(self, status: int, kind: str, length: int, **headers: str) -> None:
        self.send_response(status)
        for name, value in {
            "Content-Type": kind,
            "Content-Length": str(length),
            **_HEADERS,
            **headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
