"""The HTTP server that runs the application."""

import logging
import socket

import uvicorn
from fastapi import FastAPI

from persid.core.errors import PersidError

_SHUTDOWN_TIMEOUT_SECONDS = 10


def open_listening_socket(host: str, port: int) -> socket.socket:
    """Bind to `host` and `port`. Port 0 selects a free port."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise PersidError(
            f"cannot listen on {host}:{port}: {error}; see --host and --port"
        ) from error
    # Connections inherit this option. Without it, a response's body waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def create_server(app: FastAPI) -> uvicorn.Server:
    """Return a server for `app`. Its `run([listener])` blocks until it is interrupted."""
    # The parser's warnings quote the request body.
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)
    config = uvicorn.Config(
        app,
        access_log=False,  # Uvicorn would log each URL, with its token or name.
        log_level="warning",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        ws="none",
    )
    return uvicorn.Server(config)
