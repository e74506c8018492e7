"""Quoting of command lines."""

import sys

from persid.report.shell_quoting import format_command_line


def test_format_command_line_quotes_for_windows_shells(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    arguments = ["persid", r"dir=C:\runs\a", "root=R&D", "seed=0,1", "x=C:\\My Data\\"]
    expected = r'persid dir=C:\runs\a "root=R&D" "seed=0,1" "x=C:\My Data\\"'
    assert format_command_line(arguments) == expected
