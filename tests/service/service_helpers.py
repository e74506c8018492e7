"""Helpers that build uploads and run servers."""

import io
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2
from inference import mosaics

from persid.service.server import create_server, open_listening_socket


def create_photo_upload(*people, variant=0, name="photo.png"):
    """Return a multipart entry with a photo of the synthetic `people`."""
    mosaics.create_photo(*people, variant=variant).save(file := io.BytesIO(), "PNG")
    return "files", (name, file.getvalue())


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"{condition} is still false after {timeout} s"
        time.sleep(0.01)


@contextmanager
def serve_in_thread(app):
    """Serve `app` on a free loopback port, and yield its URL."""
    server = create_server(app)
    with open_listening_socket("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def serve_in_process(model_directory, **environment):
    """Run `persid serve` with a generated token, and yield the process and a client of it."""
    command = [sys.executable, "-m", "persid", "serve", str(model_directory), "--port", "0"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])} | environment
    with subprocess.Popen(
        [*command, "--plugin", mosaics.__file__],
        env=environment | {"PERSID_TOKEN": ""},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            url, _, token = process.stdout.readline().strip().partition("?token=")
            assert token, process.stderr.read()
            headers = {"Authorization": f"Bearer {token}"}
            with httpx2.Client(
                base_url=url, headers=headers, timeout=60, trust_env=False
            ) as client:
                yield process, client
        finally:
            process.kill()
