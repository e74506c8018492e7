"""Measure `persid serve` beside the Python API and the command.

    python scripts/performance/service.py latency throughput soak crash collection

Each measurement starts its own server on loopback. `PERSID_CORPORA` must contain `lfw`.
"""

import argparse
import http.client
import json
import os
import random
import resource
import secrets
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np

import persid
from persid.formats.embeddings import read_embeddings

PERSID_COMMAND = (sys.executable, "-m", "persid")
CLIENT_COUNT = 8
TOKEN = secrets.token_hex(16)


class Server:
    """A running `persid serve`, with one persistent connection for each client thread."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process
        self._address = urlsplit(process.stdout.readline().strip()).netloc
        self._local = threading.local()

    def send(
        self, path: str, files: Sequence[bytes] = (), body: object = None, **fields: object
    ) -> tuple[int, bytes]:
        """Send multipart `files` and `fields`, or the JSON `body`, or else a GET request."""
        headers, content = {"Authorization": f"Bearer {TOKEN}"}, None
        if files:
            form_parts = [(f'name="{name}"', str(value).encode()) for name, value in fields.items()]
            form_parts += [
                (f'name="files"; filename="{index}.jpg"', file) for index, file in enumerate(files)
            ]
            content = (
                b"".join(
                    f"--{TOKEN}\r\nContent-Disposition: form-data; {header}\r\n\r\n".encode()
                    + value
                    + b"\r\n"
                    for header, value in form_parts
                )
                + f"--{TOKEN}--\r\n".encode()
            )
            headers["Content-Type"] = f"multipart/form-data; boundary={TOKEN}"
        elif body is not None:
            headers["Content-Type"], content = "application/json", json.dumps(body).encode()
        # The server closes a connection that has been idle for five seconds.
        if time.monotonic() - getattr(self._local, "last_use", -10) > 4:
            self._local.connection = http.client.HTTPConnection(self._address)
        self._local.connection.request("POST" if content else "GET", path, content, headers)
        response = self._local.connection.getresponse()
        self._local.last_use = time.monotonic()
        return response.status, response.read()

    def get_json(self, path: str) -> dict:
        """Return the reply to a GET request for `path`."""
        return json.loads(self.send(path)[1])

    def read_usage(self) -> tuple[float, float]:
        """Return the server's CPU seconds and resident megabytes, from Linux's /proc."""
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        cpu_seconds = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
        return cpu_seconds, int(fields[21]) * resource.getpagesize() / 1e6


@contextmanager
def start_server(model_directory: Path, *options: object) -> Iterator[Server]:
    """Yield a server for `model_directory`, and kill it afterwards."""
    command = [*PERSID_COMMAND, "serve", str(model_directory), "--port", "0", *map(str, options)]
    environment = os.environ | {"PERSID_TOKEN": TOKEN}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        try:
            yield Server(process)
        finally:
            process.kill()


def measure_latency(model_directory: Path, photos: Sequence[Path]) -> None:
    """Alternate requests with calls of a warm `model.predict` on the same `photos`."""
    model, durations = persid.load(model_directory), []
    with start_server(model_directory) as server:
        for photo in photos[:210]:
            content, start = photo.read_bytes(), time.perf_counter()
            assert server.send("/v1/predict", [content])[0] == 200
            response_time = time.perf_counter()
            model.predict(photo)
            durations.append((response_time - start, time.perf_counter() - response_time))
    http_ms, python_ms = 1000 * np.median(durations[10:], axis=0)
    print(
        f"latency: {http_ms:.1f} ms over HTTP, {python_ms:.1f} ms in Python, "
        f"{http_ms / python_ms:.2f}x"
    )


def measure_throughput(model_directory: Path, photos: Sequence[Path]) -> None:
    """Compare eight clients that send `photos` one per request with the command."""
    photo_bytes = [photo.read_bytes() for photo in photos]
    command = [*PERSID_COMMAND, "predict", str(model_directory), str(photos[0].parent)]
    start, times = time.perf_counter(), os.times()
    subprocess.run(command, check=True, capture_output=True)
    command_seconds = time.perf_counter() - start
    command_cpu_seconds = sum(os.times()[2:4]) - sum(times[2:4])
    with start_server(model_directory) as server, ThreadPoolExecutor(CLIENT_COUNT) as pool:
        server.send("/v1/predict", photo_bytes[:1])
        start, (initial_cpu_seconds, _) = time.perf_counter(), server.read_usage()
        statuses = set(
            pool.map(lambda content: server.send("/v1/predict", [content])[0], photo_bytes)
        )
        seconds, cpu_seconds = (
            time.perf_counter() - start,
            server.read_usage()[0] - initial_cpu_seconds,
        )
    assert statuses == {200}
    print(
        f"throughput: {len(photos) / seconds:.0f} photos/s, {command_seconds / seconds:.2f}x the "
        f"command by wall time and {command_cpu_seconds / cpu_seconds:.2f}x by CPU time"
    )


def run_soak_test(model_directory: Path, photos: Sequence[Path]) -> None:
    """Send 10,000 valid and invalid requests with `photos`; print the memory after each 1,000."""
    photo_bytes = [photo.read_bytes() for photo in photos]
    known_name = persid.load(model_directory).people[0]

    def send_random_request(seed: int) -> int:
        generator = random.Random(seed)
        photo, other_photo = generator.sample(photo_bytes, 2)
        name = f"visitor-{generator.randrange(10)}"
        requests_and_weights = [
            (lambda: server.send("/v1/predict", [photo]), 25),
            (lambda: server.send("/v1/verify", [photo], name=known_name), 8),
            (lambda: server.send("/v1/compare", [photo, other_photo]), 4),
            (lambda: server.send("/v1/embed", [photo]), 5),
            (lambda: server.send("/v1/people", [photo], name=name), 2),
            (lambda: server.send("/v1/people/remove", body={"name": name}), 2),
            (
                lambda: server.send(
                    "/v1/people/rename", body={"name": name, "new_name": "visitor-0"}
                ),
                2,
            ),
            (lambda: server.send("/v1/predict", [photo[: generator.randrange(len(photo))]]), 10),
            (lambda: server.send("/v1/caption", [generator.randbytes(2000)]), 5),
            (lambda: server.send("/v1/predict", [photo], stranger_rate=7), 7),
            (
                lambda: server.send(
                    generator.choice(["/health", "/", "/v1/people", "/v1/samples"])
                ),
                30,
            ),
        ]
        requests, weights = zip(*requests_and_weights, strict=True)
        return generator.choices(requests, weights)[0]()[0]

    statuses, megabytes = Counter[int](), []
    with start_server(model_directory) as server, ThreadPoolExecutor(CLIENT_COUNT) as pool:
        for start in range(0, 10_000, 1000):
            statuses.update(pool.map(send_random_request, range(start, start + 1000)))
            megabytes.append(round(server.read_usage()[1]))
    print(f"soak: statuses {dict(sorted(statuses.items()))}, resident MB {megabytes}")


def measure_crashes(model_directory: Path, photos: Sequence[Path]) -> None:
    """Kill the server ten times while it enrolls `photos`, and count the lost enrollments."""
    acknowledged_names, remaining_photos = set(), iter(photos)

    def enroll_until_killed(server: Server) -> None:
        with suppress(OSError, http.client.HTTPException):
            for photo in remaining_photos:
                if server.send("/v1/people", [photo.read_bytes()], name=photo.stem)[0] == 200:
                    acknowledged_names.add(photo.stem)

    for seed in range(10):
        with start_server(model_directory) as server, ThreadPoolExecutor(CLIENT_COUNT) as pool:
            server.send("/v1/predict", [photos[0].read_bytes()])
            for _ in range(CLIENT_COUNT):
                pool.submit(enroll_until_killed, server)
            while len(acknowledged_names) < 15 * (seed + 1) and server.process.poll() is None:
                time.sleep(0.01)
            time.sleep(random.Random(seed).uniform(0, 0.1))
            server.process.kill()
    missing_names = acknowledged_names - set(persid.load(model_directory).people)
    print(f"crash: {len(missing_names)} of {len(acknowledged_names)} acknowledged enrollments lost")


def measure_collection(model_directory: Path, photos: Sequence[Path]) -> None:
    """Time the page's requests on an index of 20,000 faces.

    The index has the real faces of `photos`, and simulated ones at other positions in those files.
    """
    directory, index_path = photos[0].parent, model_directory.with_name("index.npz")
    persid.embed(directory, only="face", output=index_path, update=True)
    index, generator = read_embeddings(index_path), np.random.default_rng(0)
    templates = [row for row in index if row.box and row.clear][:400]
    real_names = {photo.name for photo in photos} - {Path(row.file).name for row in templates}
    dimension = len(templates[0].vector)
    centers, rows = generator.normal(size=(2000, dimension)), list(index.rows)
    for face_number in range(20_000 - len(rows)):
        row = templates[face_number % len(templates)]
        vector = centers[int(2000 * generator.random() ** 3)] + 0.7 * generator.normal(
            size=dimension
        )
        box = row.box._replace(left=row.box.left + 500 + 2 * (face_number // len(templates)))
        rows.append(
            replace(row, box=box, vector=(vector / np.linalg.norm(vector)).astype(np.float32))
        )
    replace(index, rows=tuple(rows)).save(index_path)
    with start_server(model_directory, "--collection", directory, "--index", index_path) as server:
        start = time.perf_counter()
        while (status := server.get_json("/v1/collection"))["state"] == "indexing":
            time.sleep(0.2)
        print(
            f"collection: {status['face_count']:,} faces ready "
            f"in {time.perf_counter() - start:.1f} s"
        )
        durations: dict[str, list[float]] = {}

        def time_request(label: str, path: str, body: object = None) -> None:
            start = time.perf_counter()
            status_code, response_body = server.send(f"/v1/collection/{path}", body=body)
            assert status_code < 300, response_body
            server.send("/v1/collection")  # The page refreshes its counts after each action.
            durations.setdefault(label, []).append(time.perf_counter() - start)

        groups = [
            group
            for offset in range(0, status["group_count"], 1000)
            for group in server.get_json(f"/v1/collection/groups?offset={offset}&limit=1000")[
                "items"
            ]
        ]
        # Only real faces can be enrolled.
        real_groups = [group for group in groups if group["faces"][0]["file"] in real_names]
        for group, real_group in zip(groups[:10], real_groups, strict=False):
            time_request("list groups", "groups?limit=20")
            time_request("thumbnail", f"faces/{real_group['faces'][0]['id']}/thumbnail")
            time_request("ungroup a face", "ungroup", {"faces": [group["faces"][-1]["id"]]})
            time_request(
                "name a group",
                f"groups/{real_group['id']}/name",
                {"name": real_group["id"], "force": True},
            )
    for label, seconds in durations.items():
        print(f"  {label}: {1000 * statistics.median(seconds):.0f} ms")


def main() -> None:
    """Run the measurements that the command line names."""
    measurements = {
        "latency": measure_latency,
        "throughput": measure_throughput,
        "soak": run_soak_test,
        "crash": measure_crashes,
        "collection": measure_collection,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=measurements)
    names, corpus_directory = parser.parse_args().names, Path(os.environ["PERSID_CORPORA"], "lfw")
    for name in names:
        with tempfile.TemporaryDirectory() as directory:
            model = persid.new(Path(directory, "model"))
            for person_directory in sorted((corpus_directory / "people").iterdir())[:20]:
                model.enroll(person_directory.name, *sorted(person_directory.iterdir())[:2])
            measurements[name](model.save(), sorted((corpus_directory / "strangers").iterdir()))


if __name__ == "__main__":
    main()
