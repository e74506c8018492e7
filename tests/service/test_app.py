"""The application as a whole: its OpenAPI document, its command and its light install."""

import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings, strategies
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from persid.cli.main import main
from persid.data.demo import Demo
from persid.service.server import open_listening_socket

PYPROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
LIGHT_GROUP = PYPROJECT["dependency-groups"]["light"]

LIGHT_PROGRAM = """
import sys
sys.modules.update(dict.fromkeys(set(sys.argv[1:]) - sys.modules.keys()))  # Their import now fails.
import pathlib, time, httpx2, persid
from fastapi.testclient import TestClient
from persid.cli.main import main
from persid.service.app import ServiceSettings, create_app
import persid.service.server

assert main(["new", "model", "people"]) == main(["predict", "model", "people"]) == 0
directory, index_path = pathlib.Path("people"), pathlib.Path("index.npz")
settings = ServiceSettings("token", collection_directory=directory, index_path=index_path)
app = create_app(persid.load("model"), settings)
with TestClient(app, "http://localhost", headers={"Authorization": "Bearer token"}) as client:
    for route, suffix in (("predict", "png"), ("embed", "png"), ("caption", "wav")):
        content = next(directory.rglob(f"*.{suffix}")).read_bytes()
        client.post(f"/v1/{route}", files={"files": content}).raise_for_status()
    while (state := client.get("/v1/collection").json()["state"]) == "indexing":
        time.sleep(0.05)
    assert state == "ready"
"""


@pytest.fixture
def openapi_schema(create_client, collection_directory):
    config = schemathesis.Config.from_dict(
        {
            "base-url": "http://localhost",
            "headers": {"Authorization": "Bearer secret-token"},
            # A schema cannot express that an upload must be decodable, which status 400 reports.
            "checks": {
                "positive_data_acceptance": {"expected-statuses": ["2xx", "400", "404", "409"]}
            },
        }
    )
    app = create_client(collection_directory=collection_directory).app
    schema = schemathesis.openapi.from_dict(app.openapi(), config=config)
    schema.app = app
    return schema


def test_routes_conform_to_the_openapi_document(openapi_schema):
    @given(strategies.data())
    @settings(max_examples=4, suppress_health_check=list(HealthCheck))
    def check_operation(data):
        data.draw(operation.as_strategy()).call_and_validate()

    # Transcription would download a speech recognition model.
    for result in openapi_schema.exclude(path="/v1/transcribe").get_all_operations():
        operation = result.ok()
        check_operation()


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--collection", "missing"], "--collection must be a directory"),
        (["--index", "index.npz"], "--index requires --collection"),
        (["--max-upload", "0"], "--max-upload must be greater than 0"),
        (["--port", "70000"], "cannot listen"),
    ],
)
def test_serve_rejects_invalid_options(model_directory, capsys, options, expected_message):
    assert main(["serve", str(model_directory), *options]) == 2
    assert expected_message in capsys.readouterr().err


def test_serve_reports_a_port_that_is_in_use(model_directory, capsys):
    with open_listening_socket("127.0.0.1", 0) as listener:
        assert main(["serve", str(model_directory), "--port", str(listener.getsockname()[1])]) == 2
    assert "--port" in capsys.readouterr().err


def test_serve_without_its_extra_prints_install_command(model_directory, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert main(["serve", str(model_directory)]) == 2
    assert ".[serve]" in capsys.readouterr().err


def collect_dependencies(names):
    """Return the distributions `names` and everything that they require without extras."""
    distributions, pending_names = set(), list(names)
    while pending_names:
        if (name := canonicalize_name(pending_names.pop())) not in distributions:
            distributions.add(name)
            requirements = map(Requirement, requires(name) or ())
            pending_names += [
                requirement.name
                for requirement in requirements
                if not requirement.marker or requirement.marker.evaluate({"extra": ""})
            ]
    return distributions


def test_light_group_lists_only_declared_dependencies():
    project_table = PYPROJECT["project"]
    declared_requirements = [
        *project_table["dependencies"],
        *project_table["optional-dependencies"]["serve"],
    ]
    assert set(LIGHT_GROUP) <= {re.match(r"[\w-]+", line)[0] for line in declared_requirements}


def test_light_group_suffices_for_prediction_and_serving(weights, tmp_path):
    installed_names = collect_dependencies([*LIGHT_GROUP, "httpx2"]) | {"persid"}
    assert not installed_names & {"torch", "scipy", "hydra-core"}
    blocked_modules = [
        module
        for module, distributions in packages_distributions().items()
        if installed_names.isdisjoint(map(canonicalize_name, distributions))
    ]
    Demo(people=2, sessions=1, samples=1, seconds=3).write(tmp_path / "people")
    command = [sys.executable, "-c", LIGHT_PROGRAM, *blocked_modules]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
