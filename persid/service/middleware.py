"""ASGI middleware for access control, load limits and logging.

The service sets no cookie, so a browser never attaches the token to another site's request.
"""

import hmac
import ipaddress
import logging
import time
import traceback
from collections.abc import Collection
from dataclasses import dataclass
from http import HTTPMethod
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from persid.service.page import render_login_page
from persid.service.responses import create_error_response

MAX_PENDING_UPLOADS = 64
"""The number of requests with a body that may be running or waiting at once."""

_LOGGED_FRAME_COUNT = 15  # The outer frames are the framework's.
_DEFAULT_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}

_logger = logging.getLogger("persid.service")


@dataclass(frozen=True)
class AccessControlMiddleware:
    """Rejects a request unless its `Host`, its `Origin` and its token are valid."""

    app: ASGIApp
    token: str
    # The names are in lower case. Loopback names are always allowed.
    allowed_hosts: Collection[str]
    allows_any_address: bool  # DNS rebinding needs a name, so an IP address is safe as a Host.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Forward the request `scope`, or answer it with status 401 or 403."""
        rejection = self._find_rejection(Request(scope)) if scope["type"] == "http" else None
        await (rejection or self.app)(scope, receive, send)

    def _find_rejection(self, request: Request) -> Response | None:
        host, path = request.headers.get("host", "").lower(), request.scope["path"]
        if not self._is_allowed_host(host):
            return create_error_response(403, "the Host header is not allowed; see --allow-host")
        origin = request.headers.get("origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return create_error_response(403, "cross-origin requests are not allowed")
        if path == "/health":
            return None
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":  # A browser can pass a token to the page only in its URL.
            token = request.query_params.get("token", "") if path == "/" else ""
        if hmac.compare_digest(token.strip().encode(), self.token.encode()):
            return None
        challenge_headers = {"WWW-Authenticate": "Bearer"}
        if path == "/" and "text/html" in request.headers.get("accept", ""):
            return render_login_page(challenge_headers)
        message = "the token is missing or wrong; send it as `Authorization: Bearer TOKEN`"
        return create_error_response(401, message, challenge_headers)

    def _is_allowed_host(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
            if name == "localhost" or name in self.allowed_hosts:
                return True
            return ipaddress.ip_address(name).is_loopback or self.allows_any_address
        except ValueError:
            return False


@dataclass
class LoadLimitMiddleware:
    """Rejects a request that is too large, or that exceeds the queue, before reading its body."""

    app: ASGIApp
    max_upload_bytes: int
    pending_count: int = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Forward the request `scope`, or answer it with status 413 or 429."""
        if scope.get("method") != "POST":
            await self.app(scope, receive, send)
        elif int(Request(scope).headers.get("content-length", 0)) > self.max_upload_bytes:
            message = f"the request exceeds {self.max_upload_bytes / 1e6:g} MB; see --max-upload"
            await create_error_response(413, message)(scope, receive, send)
        elif self.pending_count >= MAX_PENDING_UPLOADS:
            message = f"{MAX_PENDING_UPLOADS} requests are already pending; retry later"
            await create_error_response(429, message, {"Retry-After": "1"})(scope, receive, send)
        else:
            self.pending_count += 1
            try:
                await self.app(scope, receive, send)
            finally:
                self.pending_count -= 1


@dataclass(frozen=True)
class ResponseMiddleware:
    """Adds the security headers, logs each request, and turns an unexpected exception into a 500.

    A log line has the route's template, never the requested URL or an exception's message, because
    those may hold the token or a name.
    """

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Forward the request `scope` and log its outcome."""
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        start_time, status_code = time.perf_counter(), 0

        async def send_with_headers(message: Message) -> None:
            nonlocal status_code
            if message["type"] == "http.response.start":
                status_code, headers = message["status"], MutableHeaders(scope=message)
                for name, value in _DEFAULT_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            await self.app(scope, receive, send_with_headers)
        except Exception as error:
            log_exception(error)
            if not status_code:
                response = create_error_response(500, "internal error; see the server's log")
                await response(scope, receive, send_with_headers)
        # The page's polling and thumbnails would hide every other line.
        is_routine = scope["method"] == "GET" and status_code < 400
        _logger.log(
            logging.DEBUG if is_routine else logging.INFO,
            "%s %s %d %.0f ms",
            scope["method"] if scope["method"] in HTTPMethod else "-",
            getattr(scope.get("route"), "path", "-"),
            status_code,
            1000 * (time.perf_counter() - start_time),
        )


def log_exception(error: BaseException) -> None:
    """Log the type and the stack of `error`, without its message."""
    _logger.error(
        "%s at\n%s",
        type(error).__name__,
        "".join(traceback.format_tb(error.__traceback__, -_LOGGED_FRAME_COUNT)),
    )
