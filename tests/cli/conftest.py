"""Fixtures for the tests of the commands."""

import pytest

from persid.cli.main import main


@pytest.fixture
def run_command(capsys):
    """Return a function that runs `persid`, checks its exit status and returns its output."""

    def run_command(*argv, status=0):
        assert main(argv) == status, capsys.readouterr().err
        return capsys.readouterr()

    return run_command
