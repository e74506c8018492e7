"""Reading CSV and TSV files with any common delimiter and header style."""

import csv
import io
from collections.abc import Callable, Iterator
from pathlib import Path

from persid.core.errors import PersidError
from persid.core.names import format_name_list, normalize_name
from persid.media.file_checks import format_error_cause

_DELIMITERS = "\t,;|"
_MAX_HEADER_LENGTH = 65536

NumberedRows = Iterator[tuple[int, dict[str, str]]]
"""Each row's first line number, and its non-empty cells by column name."""


def read_table(
    path: Path, is_header: Callable[[list[str]], bool], expected_header: str
) -> tuple[list[str], NumberedRows]:
    """Return the case-folded column names and the rows of the table at `path`.

    Every cell is text, so `007` and `NA` keep their meaning.

    Args:
        path: A UTF-8 file.
        is_header: Tests a line's column names. The first line that passes is the header, and
            determines the delimiter.
        expected_header: Describes the header, for the error if no line passes.
    """
    try:
        lines = io.StringIO(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise PersidError(f"{path}: not UTF-8 text; save it as CSV UTF-8") from error
    except OSError as error:
        raise PersidError(f"{path}: {format_error_cause(error)}") from error
    for line_number, line in enumerate(lines, 1):
        for delimiter in _DELIMITERS:
            reader = csv.reader(
                [line[:_MAX_HEADER_LENGTH]], delimiter=delimiter, skipinitialspace=True
            )
            if is_header(columns := _normalize_header(next(reader))):
                if duplicate_names := {
                    name for name in columns if name and columns.count(name) > 1
                }:
                    raise PersidError(
                        f"{path}: more than one column is named {format_name_list(duplicate_names)}"
                    )
                return columns, _read_rows(path, lines, columns, delimiter, line_number)
    raise PersidError(f"{path}: no header row has {expected_header}")


def _normalize_header(cells: list[str]) -> list[str]:
    return [normalize_name(cell).casefold() for cell in cells]


def _read_rows(
    path: Path, lines: Iterator[str], columns: list[str], delimiter: str, header_line_number: int
) -> NumberedRows:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line_number = header_line_number + 1
    try:
        for raw_cells in reader:
            cells = [cell.strip() for cell in raw_cells]
            if any(cells[len(columns) :]):
                raise PersidError(
                    f"{path}, line {line_number}: more cells than the header has; quote cells "
                    "that contain the delimiter"
                )
            # Concatenated files repeat the header.
            if any(cells) and _normalize_header(cells) != columns:
                pairs = zip(columns, cells, strict=False)
                yield line_number, {column: cell for column, cell in pairs if column and cell}
            line_number = header_line_number + reader.line_num + 1
    except csv.Error as error:
        raise PersidError(f"{path}, line {line_number}: {error}; check its quotes") from error
