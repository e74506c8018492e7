"""Quoting of a command line for the current platform's shell."""

import re
import shlex
import subprocess
import sys
from collections.abc import Sequence


def format_command_line(arguments: Sequence[str]) -> str:
    """Return `arguments` as one line that can be pasted into this platform's shell."""
    if sys.platform != "win32":
        return shlex.join(arguments)
    return " ".join(map(_quote_for_windows, arguments))


def _quote_for_windows(argument: str) -> str:
    """Quote `argument` for cmd.exe and PowerShell, which split at more characters than spaces."""
    if re.fullmatch(r"[\w+=:./\\-]+", argument):
        return argument
    # list2cmdline quotes only an argument that has a space, so one is added and then removed.
    quoted_argument = subprocess.list2cmdline([f" {argument}"])
    return f'"{quoted_argument[2:]}'
