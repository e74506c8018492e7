"""Classification of a command's path arguments as inputs or outputs, and standard input as `-`.

An argument is an output if its `type` is `OutputFile(...)` or `OutputDirectory()`. It is an input
if its `type` is `Path`, or if its metavar is one of `FILE_METAVARS` or `DIRECTORY_METAVARS`.
"""

import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any, NamedTuple

from persid.core.errors import PersidError

FILE_METAVARS = ("PATH", "FILE", "A", "B")
DIRECTORY_METAVARS = ("DIR", "MODEL")


class OutputPath:
    """The base of the argparse types that mark an argument as an output."""

    def __call__(self, text: str) -> Path:
        """Return `text` as a path, with a leading `~` expanded."""
        # Path.expanduser raises on an unknown user, and `~name` is a valid file name.
        return Path(os.path.expanduser(text))  # noqa: PTH111


class OutputDirectory(OutputPath):
    """The argparse type of a directory that the command writes into."""


class OutputFile(OutputPath):
    """The argparse type of a file that the command writes in one of `formats`."""

    def __init__(self, *formats: str) -> None:
        self.formats = formats

    def infer_format(self, path: Path) -> str | None:
        """Return the format that the extension of `path` names, or None if it names none."""
        extension = path.suffix.removeprefix(".").lower()
        if extension in self.formats:
            return extension
        return "table" if extension == "txt" and "table" in self.formats else None


class PathArgument(NamedTuple):
    """A declared argument whose values are paths."""

    dest: str
    metavar: str
    output_type: OutputPath | None  # None for an input

    def get_values(self, args: Namespace) -> list[Any]:
        """Return the argument's values in `args` as a list, which is empty if it was omitted."""
        argument_value = getattr(args, self.dest, None)
        return (
            argument_value
            if isinstance(argument_value, list)
            else []
            if argument_value is None
            else [argument_value]
        )


def find_path_arguments(parser: ArgumentParser) -> list[PathArgument]:
    """Return the input and output path arguments that `parser` declares."""
    path_arguments = []
    for action in parser._actions:
        output_type = action.type if isinstance(action.type, OutputPath) else None
        if (
            output_type
            or action.type is Path
            or action.metavar in FILE_METAVARS + DIRECTORY_METAVARS
        ):
            path_arguments.append(PathArgument(action.dest, str(action.metavar), output_type))
    return path_arguments


def read_standard_input(args: Namespace) -> None:
    """Replace an input file given as `-` in `args` with a spooled copy of standard input."""
    stdin_arguments = [
        argument
        for argument in args.path_arguments
        if not argument.output_type and argument.metavar in FILE_METAVARS
        for argument_value in argument.get_values(args)
        if str(argument_value) == "-"
    ]
    if not stdin_arguments:
        return
    if len(stdin_arguments) > 1:
        raise PersidError("`-` can be specified only once, because standard input is a single file")
    if getattr(args, "copy_to", None):
        raise PersidError("--copy-to requires named files, not standard input")
    if sys.stdin is None or sys.stdin.isatty():
        raise PersidError(
            "`-` requires a file piped into standard input; pipe one or specify a path"
        )
    from persid.media.sources import spool_to_file

    stdin_path = spool_to_file(sys.stdin.buffer, "stdin")
    dest = stdin_arguments[0].dest
    if isinstance(values := getattr(args, dest), list):
        values[list(map(str, values)).index("-")] = stdin_path
    else:
        setattr(args, dest, stdin_path)
