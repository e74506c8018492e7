"""Formatting of results for standard output or a file, and of messages for standard error."""

import json
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import batched, chain, count
from pathlib import Path
from typing import Any, TextIO

from persid.core.console import print_status
from persid.core.errors import PersidError
from persid.core.filesystem import create_private_directory, open_atomically, open_private

_TABLE_BATCH_SIZE = 64
_TEXT_OPTIONS: dict[str, Any] = {"encoding": "utf-8", "errors": "backslashreplace", "newline": ""}


def is_standard_output(path: Path) -> bool:
    """Return whether `path` is a name for standard output."""
    return str(path) in ("-", "/dev/stdout")


def is_device_or_pipe(path: Path) -> bool:
    """Return whether `path` exists and is neither a regular file nor a directory."""
    return path.exists() and not (path.is_file() or path.is_dir())


@contextmanager
def open_output(path: Path | None, live: bool = False) -> Iterator[TextIO]:
    """Open `path` for writing text, or yield standard output if `path` is None.

    A regular file is replaced atomically when the block succeeds. With `live`, it is written in
    place instead, so that other programs can read it while the command runs.
    """
    if path is None or is_standard_output(path):
        yield sys.stdout
        sys.stdout.flush()
    elif path.is_dir():
        raise PersidError(f"cannot write {path}: it is a directory")
    elif live or is_device_or_pipe(path):
        create_private_directory(path.parent)
        if path.is_file():  # A new file is private, and shares its content with no hard link.
            path.resolve().unlink()
        with open(path, "w", opener=open_private, **_TEXT_OPTIONS) as file:
            yield file
    else:
        with open_atomically(path.resolve(), "w", **_TEXT_OPTIONS) as file:
            yield file


def write_lines(lines: Iterable[str], path: Path | None) -> None:
    """Write `lines` to `path`, or to standard output if `path` is None."""
    with open_output(path) as file:
        file.writelines(f"{line}\n" for line in lines)


def format_json(value: Any, indent: int | None = None) -> str:
    """Return `value` as strict JSON, with non-ASCII characters unescaped."""
    return json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False)


def format_json_list(results: Iterable[Any]) -> Iterator[str]:
    """Yield a JSON array lazily, with the `as_dict()` of each of `results` on its own line."""
    pending_line = None
    for result in results:
        yield "[" if pending_line is None else f"{pending_line},"
        pending_line = f"  {format_json(result.as_dict())}"
    yield from (pending_line or "[", "]")


def escape_unprintable(value: object) -> str:
    """Return `value` as text with control characters escaped, to prevent terminal injection."""
    if (text := str(value)).isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def print_messages(level: str, messages: Iterable[object]) -> None:
    """Print each of `messages` to standard error, prefixed with `level`, such as `error`."""
    for message in messages:
        print_status(f"{level}: {escape_unprintable(message)}")


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """Yield aligned lines as `rows` arrive. A column widens when a later batch of rows needs it."""
    escaped_rows = ([escape_unprintable(cell) for cell in row] for row in chain([header], rows))
    widths = [0] * len(header)
    for batch in batched(escaped_rows, _TABLE_BATCH_SIZE, strict=False):
        for row in batch:
            widths[: len(row)] = map(max, widths, map(len, row), strict=False)
        yield from ("  ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in batch)


def format_score(score: float | None) -> str:
    """Return `score` with two decimals, or an empty string for None."""
    return "" if score is None else f"{score:.2f}"


def generate_output_path(prefix: str, suffix: str = "") -> Path:
    """Return an unused path under `outputs/`, named with `prefix`, a timestamp and `suffix`."""
    stem = time.strftime(f"{prefix}_%Y-%m-%d_%H-%M-%S")
    paths = (Path("outputs", f"{stem}{f'_{index}' if index else ''}{suffix}") for index in count())
    return next(path for path in paths if not path.exists())
