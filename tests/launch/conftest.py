import json
from pathlib import Path

import pytest

from persid.launch.arguments import parse_arguments
from persid.launch.builders import TrainerBuilder
from persid.launch.jobs import create_plan
from persid.launch.main import main
from persid.store.plugins import load_plugin

TEST_DIRECTORY = Path(__file__).parent


@pytest.fixture
def toy():
    """The arguments of a run that takes a tenth of a second."""
    return [
        f"--config-dir={TEST_DIRECTORY / 'conf'}",
        f"plugin={TEST_DIRECTORY / 'toy_model.py'}",
        "model=toy",
        "calibration=none",
        "dataset.voices=false",
        "dataset.people=5",
        "report=false",
    ]


@pytest.fixture
def use_dataset(toy):
    """Return the toy arguments with the dataset at `root` in place of the demo."""

    def replace_dataset(root, dataset="folder"):
        arguments = [argument for argument in toy if not argument.startswith("dataset.")]
        return [*arguments, f"dataset={dataset}", f"dataset.root={root}"]

    return replace_dataset


@pytest.fixture
def fit_calls():
    """The (context, sample names) of each fit of the toy model during the test."""
    calls = load_plugin(TEST_DIRECTORY / "toy_model.py").FIT_CALLS
    calls.clear()
    return calls


@pytest.fixture
def inject_fault(tmp_path, monkeypatch):
    """Make the toy model fail once, in the first fit whose log prefix contains `log_prefix`."""
    monkeypatch.setenv("TOY_FAULT", str(tmp_path / "fault"))
    return lambda fault, log_prefix: (tmp_path / "fault").write_text(f"{fault} {log_prefix}")


@pytest.fixture
def train(capsys, tmp_path, monkeypatch):
    """Run `persid train` in an empty directory, and return (status, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        capsys.readouterr()
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return run_command


@pytest.fixture
def create_jobs():
    return lambda *arguments: create_plan(parse_arguments(arguments)).jobs


@pytest.fixture
def compose_values(create_jobs):
    return lambda *arguments: create_jobs(*arguments)[0].config.values


@pytest.fixture
def create_builder(create_jobs):
    return lambda *arguments: TrainerBuilder.from_config(create_jobs(*arguments)[0].config)


@pytest.fixture
def read_json(tmp_path):
    return lambda path: json.loads((tmp_path / path).read_text())


@pytest.fixture
def take_snapshot(tmp_path):
    def read_files(directory):
        paths = (path for path in (tmp_path / directory).rglob("*") if path.name != ".lock")
        return {path: path.read_bytes() for path in paths if path.is_file()}

    return read_files
