import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).parents[2]
HEAVY_MODULES = {
    "pytorch_lightning",
    "sklearn",
    "scipy.signal",
    "scipy.stats",
    "torchvision",
    "optuna",
    "tensorflow",
    "joblib",
}


def test_wheel_trains_outside_checkout_without_heavy_imports(tmp_path):
    source, site_directory = tmp_path / "source", tmp_path / "site"
    for directory in ("persid", "conf"):
        shutil.copytree(
            REPOSITORY_ROOT / directory, source / directory, ignore=shutil.ignore_patterns("*.pyc")
        )
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(REPOSITORY_ROOT / file, source)
    build_code = "from setuptools.build_meta import build_wheel; build_wheel('..')"
    subprocess.run([sys.executable, "-c", build_code], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site_directory)
    for directory, wheel_directory in (("persid", "persid"), ("conf", "persid/conf")):
        files = (
            path
            for path in (REPOSITORY_ROOT / directory).rglob("*.*")
            if "__pycache__" not in path.parts
        )
        assert not [
            path
            for path in files
            if not (
                site_directory / wheel_directory / path.relative_to(REPOSITORY_ROOT / directory)
            ).exists()
        ]

    code = f"""
import sys
from persid.launch.compose import CONFIG_DIRECTORY
from persid.cli.main import main
assert CONFIG_DIRECTORY.is_relative_to({str(site_directory)!r})
assert main(["train", "dataset.people=3", "dataset.sessions=3", "dataset.seconds=1"]) == 0
assert not {HEAVY_MODULES} & sys.modules.keys(), {HEAVY_MODULES} & sys.modules.keys()
"""
    environment = os.environ | {"PYTHONPATH": str(site_directory)}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, check=True)
    assert len(list(tmp_path.glob("outputs/*/report.html"))) == 1


@pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")
def test_make_installs_dependencies_only_when_they_change(tmp_path):
    for file in ("Makefile", "pyproject.toml", "constraints.txt", ".python-version"):
        shutil.copy(REPOSITORY_ROOT / file, tmp_path)
    # A virtual environment whose python only echoes its arguments.
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/pip").touch()
    (tmp_path / ".venv/bin/python").write_text('#!/bin/sh\necho "ran $*"\n')
    (tmp_path / ".venv/bin/python").chmod(0o755)

    def run_make(*arguments):
        # The variables of a parent make process are omitted.
        environment = {"PATH": os.environ["PATH"]}
        process = subprocess.run(
            ["make", "-s", *arguments],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
        )
        return [line.split()[-1] for line in process.stdout.splitlines()] or process.stderr

    assert run_make("train", "ARGS=seed=1") == [".", "seed=1"]
    assert run_make("install") == [".[dev]"]
    (tmp_path / "pyproject.toml").touch()
    assert run_make("train", "install") == ["train.py"]
    (tmp_path / "constraints.txt").write_text("torch==2.9.1\n")
    assert run_make("train") == [".", "train.py"]
    assert "needs Python 3.14" in run_make("train", "VENV=other", "PYTHON=false")
