"""The top-level parser."""

import subprocess
import sys

import pytest

from persid.cli.parser import build_parser


@pytest.mark.parametrize("command", build_parser().get_default("command_parsers"))
def test_help_describes_every_argument(command):
    parser = build_parser().get_default("command_parsers")[command]
    assert all(action.help for action in parser._actions)
    assert command in parser.format_help()


def test_build_parser_imports_no_heavy_library():
    code = (
        "import sys; from persid.cli.parser import build_parser; build_parser();"
        "sys.exit(' '.join({'fastapi', 'numpy', 'PIL', 'torch'} & set(sys.modules)) or 0)"
    )
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
