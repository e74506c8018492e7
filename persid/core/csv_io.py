"""CSV reading and writing, with escaping of spreadsheet formulas."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from persid.core.errors import PersidError
from persid.core.filesystem import replace_atomically

# Leading apostrophes match too, so that `unescape_formula` exactly inverts `escape_formula`.
_FORMULA_PATTERN = re.compile(r"'*(?![+-][0-9.]+\Z)[=+\-@\t\r]")


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if _FORMULA_PATTERN.match(text) else text


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe that `escape_formula` added to `cell`, if any."""
    return cell[1:] if cell.startswith("'") and _FORMULA_PATTERN.match(cell) else cell


def format_csv_row(cells: Iterable[object]) -> str:
    """Format `cells` as one row without a line terminator. None becomes an empty cell."""
    buffer = io.StringIO()
    csv.writer(buffer).writerow(
        escape_formula(cell) if isinstance(cell, str) else cell for cell in cells
    )
    return buffer.getvalue().removesuffix("\r\n")


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """Replace the file at `path` atomically with `lines` in UTF-8."""
    with (
        replace_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        file.writelines(f"{line}\n" for line in lines)


def read_csv_rows(path: Path) -> Iterator[list[str]]:
    """Yield the rows of the UTF-8 CSV file at `path`."""
    try:
        with path.open(encoding="utf-8", newline="") as file:
            yield from csv.reader(file)
    except OSError as error:
        raise PersidError(f"cannot read {path}: {error.strerror}") from error
