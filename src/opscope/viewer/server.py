"""A server for one model's page and the page's queries. It serves no files."""

from __future__ import annotations

import ipaddress
import os
import secrets
import shutil
import socket
import socketserver
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, Protocol
from urllib.parse import quote, urlsplit

from opscope.base.errors import OpscopeError, reason
from opscope.viewer.page import to_compact_json

_MAX_REQUEST_BYTES = 1 << 24
_COMMON_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_LOOPBACK_BY_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}
"""For each address that means every interface, the one at which this machine reaches the server."""


class Site(Protocol):
    """What the server serves."""

    def spell_options(self, message: str) -> str:
        """Rewrite the options that an error's message names."""

    def page(self) -> str:
        """The page's HTML."""

    def answer(self, query: str, index: int) -> Any:
        """The JSON data for the route `query/index`. Raises LookupError if either does not exist."""

    def save_slice(self, node_ids: list[int], path: str) -> str:
        """Write these nodes to `path` as a model, and tell what that holds."""


class Server(socketserver.ThreadingTCPServer):
    """Serves a site below a random token, so that only those who have its URL can read the model."""

    daemon_threads = True
    allow_reuse_address = os.name != "nt"  # on Windows it would let another process share the port

    def __init__(self, site: Site, host: str, port: int) -> None:
        self.site = site
        self.page = b""
        self.token = secrets.token_urlsafe(16)
        self.host = host
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except (OSError, OverflowError) as error:
            raise OpscopeError(f"cannot listen on {host} port {port}: {reason(error)}") from None

    @property
    def url(self) -> str:
        """The page's URL, with the token."""
        host = _LOOPBACK_BY_WILDCARD.get(self.host, self.host)
        if ":" in host:
            host = f"[{host}]"
        return f"http://{host}:{self.server_address[1]}/{self.token}/"

    def serve_forever(self, poll_interval: float = 0.5) -> None:
        """Make the page while the browser is still starting, and then answer requests."""
        self.page = self.site.page().encode()
        super().serve_forever(poll_interval)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # a closed tab is no error
            super().handle_error(request, client_address)

    def accepts_host(self, host_header: str) -> bool:
        """Whether to answer a request with this Host header.

        Any port will do, for tunnels; but no name that an attacker's DNS could point here.
        """
        try:
            name = urlsplit(f"//{host_header}").hostname or ""
            if name in ("localhost", self.host.lower()):
                return True
            return ipaddress.ip_address(name).is_loopback or self.host in _LOOPBACK_BY_WILDCARD
        except ValueError:  # it is no IP address
            return False


class _Handler(BaseHTTPRequestHandler):
    """Answers one request, whose path is `/token/route`."""

    server: Server
    timeout = 60

    def do_GET(self) -> None:
        self._handle(is_post=False)

    def do_POST(self) -> None:
        self._handle(is_post=True)

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, as the token is in every path."""

    def _handle(self, is_post: bool) -> None:
        path = self.path.partition("?")[0]
        token, slash, route = path.removeprefix("/").partition("/")
        has_token = secrets.compare_digest(token.encode(), self.server.token.encode())
        if not has_token or not self.server.accepts_host(self.headers.get("Host", "")):
            self._send(HTTPStatus.FORBIDDEN, "text/plain", b"Open the whole URL that opscope printed.")
            return
        site = self.server.site
        try:
            if is_post and route == "slice":
                self._send_slice()
            elif not slash:  # the page's relative URLs need it
                self._send(HTTPStatus.PERMANENT_REDIRECT, "text/plain", b"", Location=f"/{token}/")
            elif not route:
                self._send(HTTPStatus.OK, "text/html", self.server.page)
            else:
                self._send_answer(route)
        except OpscopeError as error:
            message = site.spell_options(str(error))
            self._send(HTTPStatus.UNPROCESSABLE_ENTITY, "text/plain", message.encode(errors="replace"))
        except (LookupError, ValueError):
            self._send(HTTPStatus.NOT_FOUND, "text/plain", b"There is no such thing here.")

    def _send_answer(self, route: str) -> None:
        """Answer a route such as `types` or `detail/5`."""
        query, _, digits = route.partition("/")
        index = -1
        if digits.isascii() and digits.isdecimal():
            index = int(digits)
        answer = self.server.site.answer(query, index)
        self._send(HTTPStatus.OK, "application/json", to_compact_json(answer).encode())

    def _send_slice(self) -> None:
        """Send a model of the nodes whose ids the request's body lists, with spaces between them."""
        from opscope.base.temporary import temporary_folder

        length = int(self.headers.get("Content-Length", ""))
        if not 0 < length <= _MAX_REQUEST_BYTES:
            raise ValueError(length)
        node_ids = [int(word) for word in self.rfile.read(length).split()]
        with temporary_folder() as folder:
            path = os.path.join(folder, "slice.onnx")
            site = self.server.site
            summary = quote(site.spell_options(site.save_slice(node_ids, path)), errors="replace")
            self._send_headers(
                HTTPStatus.OK, "application/octet-stream", os.path.getsize(path), Summary=summary
            )
            with open(path, "rb") as file:
                shutil.copyfileobj(file, self.wfile)

    def _send(self, status: HTTPStatus, media_type: str, body: bytes, **extra_headers: str) -> None:
        """Send a whole response whose body is UTF-8 text."""
        self._send_headers(status, f"{media_type}; charset=utf-8", len(body), **extra_headers)
        self.wfile.write(body)

    def _send_headers(self, status: HTTPStatus, content_type: str, length: int, **extra_headers: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(length))
        for name, value in (_COMMON_HEADERS | extra_headers).items():
            self.send_header(name, value)
        self.end_headers()
