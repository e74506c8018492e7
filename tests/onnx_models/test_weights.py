"""Tests of the weights registry and downloads, against a server on loopback."""

import hashlib
import json
import os
import socket
import subprocess
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import persid
from persid import PersidError
from persid.cli.main import main
from persid.onnx_models import weights as registry
from persid.onnx_models.weights import HubFile, WeightsFile, fetch_weights, get_weights_directory

FILE_CONTENT = bytes(range(256)) * 1024
SHA256 = hashlib.sha256(FILE_CONTENT).hexdigest()
HUB_FILE = HubFile("owner/network", "a" * 40, "onnx/model.onnx")


class Handler(BaseHTTPRequestHandler):
    def send_headers(self, status):
        self.send_response(status)
        self.send_header("Content-Length", str(len(FILE_CONTENT)))
        self.send_header("ETag", SHA256)
        self.send_header("X-Repo-Commit", HUB_FILE.revision)
        self.end_headers()

    def do_HEAD(self):
        self.send_headers(200)

    def do_GET(self):
        self.server.paths.append(self.path)
        responses = self.server.responses  # The last response is repeated.
        status, body = responses.pop(0) if len(responses) > 1 else responses[0]
        self.send_headers(status)
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def register_weights(port, monkeypatch):
    url = f"http://127.0.0.1:{port}/net.onnx"
    weights_file = WeightsFile("Net", "testing", "MIT", url, "net.onnx", len(FILE_CONTENT), SHA256)
    monkeypatch.setattr(registry, "WEIGHTS_FILES", {SHA256: weights_file})
    return weights_file


def build_fetch_command(weights_file):
    """Return a command that prints a line when it is ready, and fetches on the next input line."""
    code = (
        "import persid.onnx_models.download; from persid.onnx_models.weights import *;"
        f"WEIGHTS_FILES[{SHA256!r}] = {weights_file!r}; print(flush=True); input();"
        f"fetch_weights({SHA256!r})"
    )
    return [sys.executable, "-c", code]


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("PERSID_WEIGHTS", str(tmp_path / "weights"))
    monkeypatch.setenv("PERSID_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    # This skips the backoff between retries.
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths, server.responses = [], [(200, FILE_CONTENT)]
        server.weights_file = register_weights(server.server_port, monkeypatch)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_weights_command_downloads_once_and_lists_file_as_present(server, capsys):
    assert [network["present"] for network in persid.weights()] == [False]
    assert not server.paths
    assert main(["weights", "download", "--format", "json"]) == 0
    stdout, stderr = capsys.readouterr()
    assert json.loads(stdout)[0]["present"] and "Downloading net.onnx" in stderr
    assert fetch_weights(SHA256).read_bytes() == FILE_CONTENT and len(server.paths) == 1


@pytest.mark.parametrize(
    "response",
    [(200, FILE_CONTENT[::-1]), (200, FILE_CONTENT[:1000]), (403, FILE_CONTENT)],
    ids=["wrong_content", "truncated", "forbidden"],
)
def test_fetch_weights_leaves_no_file_after_failed_download(server, response):
    server.responses = [response]
    with pytest.raises(PersidError, match="cannot be downloaded"):
        fetch_weights(SHA256)
    assert not [path for path in get_weights_directory().iterdir() if path.stat().st_size]


def test_fetch_weights_retries_transient_failures(server):
    server.responses = [(503, FILE_CONTENT), (200, FILE_CONTENT[:1000]), (200, FILE_CONTENT)]
    assert fetch_weights(SHA256).read_bytes() == FILE_CONTENT


def test_fetch_weights_replaces_corrupt_file(server):
    fetch_weights(SHA256).write_bytes(FILE_CONTENT[:-1])
    assert fetch_weights(SHA256).read_bytes() == FILE_CONTENT


def test_fetch_weights_error_names_url_and_path(server, monkeypatch):
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        weights_file = register_weights(unlistening_socket.getsockname()[1], monkeypatch)
        with pytest.raises(PersidError) as error_info:
            fetch_weights(SHA256)
    assert str(error_info.value) == (
        "net.onnx is missing and cannot be downloaded (Connection refused). "
        f"Download {weights_file.url} and save it as {weights_file.path}"
    )


def test_fetch_weights_makes_no_request_in_offline_mode(server, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(PersidError, match="HF_HUB_OFFLINE"):
        fetch_weights(SHA256)
    assert not server.paths


def test_fetch_weights_requests_pinned_revision_from_hf_endpoint(server, tmp_path):
    variables = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
    command = build_fetch_command(replace(server.weights_file, origin=HUB_FILE))
    subprocess.run(command, input=b"\n", env=os.environ | variables, check=True)
    assert server.paths == [f"/owner/network/resolve/{HUB_FILE.revision}/onnx/model.onnx"]
    assert server.weights_file.path.read_bytes() == FILE_CONTENT


def test_fetch_weights_does_not_write_beside_valid_file(server):
    get_weights_directory().mkdir()
    server.weights_file.path.write_bytes(FILE_CONTENT)
    assert [fetch_weights(SHA256)] == [*get_weights_directory().iterdir()]
    assert not server.paths


def test_fetch_weights_uses_default_directory_if_weights_directory_is_read_only(server, tmp_path):
    get_weights_directory().mkdir(mode=0o555)
    assert fetch_weights(SHA256) == tmp_path / "cache" / "weights" / "net.onnx"
    assert not [*get_weights_directory().iterdir()]


def test_fetch_weights_downloads_once_for_concurrent_processes(server):
    command = build_fetch_command(server.weights_file)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen(command, **pipes) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
        process.stdin.flush()
    for process in processes:
        process.communicate(timeout=120)
    assert [process.returncode for process in processes] == [0] * 3
    assert len(server.paths) == 1 and server.weights_file.present


def test_fetch_weights_rejects_unknown_checksum(server):
    with pytest.raises(PersidError, match="no pretrained network with SHA-256"):
        fetch_weights("0" * 64)


def test_cache_clear_keeps_weights(server, tmp_path, monkeypatch):
    monkeypatch.delenv("PERSID_WEIGHTS")
    assert fetch_weights(SHA256) == tmp_path / "cache" / "weights" / "net.onnx"
    assert main(["cache", "clear"]) == 0 and server.weights_file.present
