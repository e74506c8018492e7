"""The `serve` command, which runs the HTTP API and the web page."""

import logging
import os
import secrets
from argparse import Namespace
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from persid.cli import arguments
from persid.cli.arguments import Subparsers, add_command
from persid.cli.output import print_messages
from persid.core.console import print_status
from persid.core.errors import PersidError

_SERVE_MODULES = ("fastapi", "uvicorn", "python_multipart")


def register_commands(subparsers: Subparsers) -> None:
    """Declare `serve`."""
    parser = add_command(
        subparsers,
        "serve",
        run_serve,
        "serve an HTTP API, and a web page on which to name people",
        arguments.MODEL,
    )
    parser.add_argument(
        "--collection",
        metavar="DIR",
        type=Path,
        help="a directory of photos and videos to index and label on the page",
    )
    parser.add_argument(
        "--index",
        metavar="FILE",
        type=Path,
        help="the .npz index of the collection; by default one in the user's data directory",
    )
    parser.add_argument(
        "--host", default="127.0.0.1", help="the address to listen on; by default 127.0.0.1"
    )
    parser.add_argument(
        "--port",
        type=int,
        default=8000,
        help="the port to listen on; by default 8000, and 0 selects a free port",
    )
    parser.add_argument(
        "--allow-host",
        metavar="NAME",
        action="append",
        default=[],
        help="also accept this name in the Host header, such as that of a proxy; repeatable",
    )
    parser.add_argument(
        "--max-upload",
        metavar="MB",
        type=float,
        default=500,
        help="the size limit of one request, in megabytes; by default 500",
    )
    parser.add_argument(
        "--asr",
        metavar="NAME",
        help="the Whisper model of /v1/transcribe; by default that of persid transcribe",
    )


def run_serve(args: Namespace) -> int:
    """Run `persid serve` until it is interrupted, and return its exit status."""
    if not all(map(find_spec, _SERVE_MODULES)):
        raise PersidError('persid serve requires the extra "serve": pip install ".[serve]"')
    from persid.cli.model_loading import load_command_model
    from persid.service.app import ServiceSettings, create_app
    from persid.service.server import create_server, open_listening_socket

    if not 0 < args.max_upload < float("inf"):
        raise PersidError(f"--max-upload must be greater than 0, got {args.max_upload:g}")
    configured_token = os.environ.get("PERSID_TOKEN", "").strip()
    settings = ServiceSettings(
        token=configured_token or secrets.token_urlsafe(24),
        host=args.host,
        allowed_hosts=args.allow_host,
        max_upload_bytes=round(args.max_upload * 1e6),
        collection_directory=args.collection,
        index_path=args.index,
        asr=args.asr,
    )
    server = create_server(create_app(load_command_model(args), settings))
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("persid.service").setLevel(logging.INFO)
    with open_listening_socket(args.host, args.port) as listener, suppress(KeyboardInterrupt):
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(args.host, args.host)
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"
        print(url if configured_token else f"{url}?token={settings.token}", flush=True)
        print_status("Open that address in a browser. Ctrl-C stops the service.")
        if not settings.is_loopback:
            print_messages(
                "warning", ["other machines can connect without encryption; use a TLS proxy"]
            )
        server.run([listener])
    return 0
