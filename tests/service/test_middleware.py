"""Access control, load limits and error handling."""

import http.client
import re
import socket
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from service.service_helpers import create_photo_upload, serve_in_thread, wait_until

from persid.inference.model import Model
from persid.service.middleware import MAX_PENDING_UPLOADS


@pytest.mark.parametrize("authorization", ["", "Bearer", "Bearer wrong", "Basic secret-token"])
def test_every_route_but_health_requires_the_token(
    create_client, collection_directory, authorization
):
    client = create_client(collection_directory=collection_directory)
    operations = client.get("/openapi.json").json()["paths"]
    operations |= {path: ["get"] for path in ("/", "/openapi.json", "/v1/placeholder", "/unknown")}
    client.headers["Authorization"] = authorization
    for template, methods in operations.items():
        for method in methods:
            response = client.request(method, re.sub("{.*}", "0", template))
            assert response.status_code == (200 if template == "/health" else 401), template


def test_token_in_the_url_opens_only_the_page(client):
    del client.headers["Authorization"]
    response = client.get("/?token=secret-token")
    assert response.status_code == 200
    assert "set-cookie" not in response.headers
    assert "secret-token" not in response.text
    assert client.get("/v1/people?token=secret-token").status_code == 401
    assert client.get("/?token=ö").status_code == 401


@pytest.mark.parametrize(
    ("settings", "host", "status_code"),
    [
        ({}, "127.0.0.1:8000", 200),
        ({}, "[::1]:8000", 200),
        ({}, "LOCALHOST", 200),
        ({}, "other.example", 403),
        ({}, "localhost.other.example", 403),
        ({}, "192.0.2.1", 403),
        ({}, "[", 403),
        ({}, "", 403),
        ({"allowed_hosts": ["Faces.example"]}, "faces.example:8443", 200),
        ({"host": "0.0.0.0"}, "192.0.2.1:8000", 200),
        ({"host": "0.0.0.0"}, "other.example", 403),
    ],
)
def test_host_header_must_be_allowed(create_client, settings, host, status_code):
    response = create_client(**settings).get("/v1/people", headers={"Host": host})
    assert response.status_code == status_code


@pytest.mark.parametrize(
    ("origin", "status_code"),
    [
        ("http://localhost", 200),
        ("https://localhost", 200),
        ("http://localhost:81", 403),
        ("null", 403),
    ],
)
def test_origin_header_must_match_the_host(client, origin, status_code):
    response = client.get("/v1/people", headers={"Origin": origin})
    assert response.status_code == status_code
    assert not any(name.startswith("access-control") for name in response.headers)


@pytest.mark.parametrize(
    ("path", "methods"), [("/v1/people", "GET, POST"), ("/", "GET"), ("/openapi.json", "GET")]
)
def test_wrong_method_gets_status_405_with_the_allowed_ones(client, path, methods):
    response = client.options(path)
    assert (response.status_code, response.headers["Allow"]) == (405, methods)


def test_oversized_upload_gets_status_413_with_or_without_its_length(create_client):
    client = create_client(max_upload_bytes=10_000)
    request = client.build_request("POST", "/v1/predict", files={"files": bytes(20_000)})
    body, headers = request.read(), {"Content-Type": request.headers["Content-Type"]}
    for content in (body, iter([body])):
        response = client.post("/v1/predict", content=content, headers=headers)
        assert (response.status_code, list(response.json())) == (413, ["detail"])


def test_full_queue_gets_status_429_and_recovers(client):
    def get_status(method, path):
        connection = http.client.HTTPConnection(address.netloc)
        with ExitStack() as cleanup:
            cleanup.callback(connection.close)
            connection.request(method, path, headers={"Authorization": "Bearer secret-token"})
            return connection.getresponse().status

    incomplete_request = (
        b"POST /v1/predict HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer secret-token\r\n"
        b"Content-Type: multipart/form-data; boundary=x\r\nContent-Length: 100\r\n\r\n"
    )
    with serve_in_thread(client.app) as url:
        address = urlsplit(url)
        with ExitStack() as connections:
            for _ in range(MAX_PENDING_UPLOADS):
                connection = socket.create_connection((address.hostname, address.port))
                connections.enter_context(connection).sendall(incomplete_request)
            wait_until(lambda: get_status("POST", "/v1/predict") == 429)
            assert get_status("GET", "/health") == 200
        wait_until(lambda: get_status("POST", "/v1/predict") == 422)


def test_unexpected_exception_reveals_its_message_nowhere(client, monkeypatch, caplog):
    message = "a private name"

    def fail_to_predict(*arguments, **options):
        raise ValueError(message)

    monkeypatch.setattr(Model, "predict", fail_to_predict)
    response = client.post("/v1/predict", files=[create_photo_upload(1)])
    assert response.status_code == 500
    assert "fail_to_predict" in caplog.text and "fail_to_predict" not in response.text
    assert message not in response.text + caplog.text
