"""Tests of the telemetry opt-out and of the default OpenMP wait policy."""

import os
import subprocess
import sys

import pytest
from scenes import PORTRAIT_IMAGE

from persid.core.environment import limit_thread_spinning

PYTHON_CALL = "import persid; persid.compare('a.png', 'a.png')"


def build_user_environment(home_directory):
    """Return the environment of a new user who has opted out of nothing."""
    excluded_words = ("TELEMETRY", "DO_NOT_TRACK", "XDG_", "HF_HOME")
    variables = {
        name: value
        for name, value in os.environ.items()
        if not any(word in name for word in excluded_words)
    }
    variables.pop("CI", None)  # Libraries disable their telemetry under CI.
    return variables | {"HOME": str(home_directory), "TMPDIR": str(home_directory)}


@pytest.mark.parametrize(
    "arguments", [["-m", "persid", "compare", "a.png", "a.png"], ["-c", PYTHON_CALL]]
)
def test_compare_writes_no_device_id_or_event_queue(weights, tmp_path, arguments):
    (home_directory := tmp_path / "home").mkdir()
    PORTRAIT_IMAGE.save(tmp_path / "a.png")
    environment = build_user_environment(home_directory)
    subprocess.run([sys.executable, *arguments], cwd=tmp_path, env=environment, check=True)
    assert [*home_directory.rglob("*")] == []


def test_import_disables_hub_telemetry(tmp_path):
    code = "import persid, huggingface_hub.constants as c; assert c.HF_HUB_DISABLE_TELEMETRY"
    subprocess.run([sys.executable, "-c", code], env=build_user_environment(tmp_path), check=True)


@pytest.mark.parametrize(
    ("environment", "expected_policy"), [({}, "PASSIVE"), ({"OMP_WAIT_POLICY": "ACTIVE"}, "ACTIVE")]
)
def test_limit_thread_spinning_respects_the_users_policy(monkeypatch, environment, expected_policy):
    monkeypatch.setattr(os, "environ", dict(environment))
    limit_thread_spinning()
    assert os.environ["OMP_WAIT_POLICY"] == expected_policy
    assert ("GOMP_SPINCOUNT" in os.environ) == (not environment)
