"""Reading and writing scores.csv and its auxiliary member and segment tables."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
from numpy.typing import NDArray

from persid.core.csv_io import format_csv_row, read_csv_rows, unescape_formula, write_lines
from persid.core.errors import PersidError

Columns = Mapping[str, NDArray[Any]]
Matrix = NDArray[np.float32]

SCORE_PREFIX = "score:"
CONDITION_PREFIX = "condition:"
KEY_COLUMNS = ("repeat", "fold", "sample", "truth")
LABEL_COLUMNS = (
    *KEY_COLUMNS,
    "enrolled",
    "decision",
    "claim_accepted",
    "false_claims_accepted",
    "inputs",
    "duration",
    "session",
)
SEGMENT_COLUMNS = ("row", "start", "best")

_BLOCK_ROW_COUNT = 10_000
_NUMERIC_DTYPES: dict[str, type] = {
    "repeat": np.int64,
    "row": np.int64,
    "enrolled": np.bool_,
    "claim_accepted": np.float64,
    "false_claims_accepted": np.float64,
    "duration": np.float64,
    "start": np.float64,
}


def convert_columns(columns: Mapping[str, Any]) -> Columns:
    """Convert `columns` to arrays. Non-numeric ones stay text, so `007` and `NA` remain names."""
    return {
        name: np.asarray(cells, _NUMERIC_DTYPES.get(name, object))
        for name, cells in columns.items()
    }


def write_scores(path: Path, people: Sequence[str], columns: Columns, values: Matrix) -> None:
    """Write the label `columns`, followed by one column of `values` for each of `people`."""

    def format_lines() -> Iterator[str]:
        yield format_csv_row([*columns, *(SCORE_PREFIX + person for person in people)])
        # One format string per row is several times faster than the csv module.
        score_format = ",%.9g" * len(people)
        for cells, scores in zip(_format_rows(columns), values, strict=True):
            yield format_csv_row(cells) + (score_format % tuple(scores.tolist())).replace("nan", "")

    write_lines(path, format_lines())


def read_scores(
    path: Path, required_columns: Sequence[str] = LABEL_COLUMNS
) -> tuple[tuple[str, ...], Columns, Matrix]:
    """Return the people, label columns and scores of `path`, a file from `write_scores`."""
    with _translate_parse_errors(path):
        rows = read_csv_rows(path)
        header = next(rows)
        label_count = [name.startswith(SCORE_PREFIX) for name in header].index(True)
        people = tuple(name.removeprefix(SCORE_PREFIX) for name in header[label_count:])
        labels, scores = [], []
        for row in rows:
            labels.append(row[:label_count])
            scores.append(np.array([cell or "nan" for cell in row[label_count:]], np.float32))
        values = np.array(scores, dtype=np.float32).reshape(len(labels), len(people))
        return people, _parse_columns(header[:label_count], labels, required_columns), values


def write_auxiliary_tables(
    directory: Path,
    stem: str,
    people: Sequence[str],
    columns: Columns,
    members: Mapping[str, Matrix],
    segment_predictions: Mapping[str, Columns],
) -> None:
    """Write `stem`_of_MEMBER.csv for each member and `stem`_by_UNIT.csv for each segment unit."""
    key_columns = {name: columns[name] for name in KEY_COLUMNS}
    for name, values in members.items():
        path = directory / f"{stem}_of_{quote(name, safe='')}.csv"
        write_scores(path, people, key_columns, values)
    for name, segments in segment_predictions.items():
        path = directory / f"{stem}_by_{quote(name, safe='')}.csv"
        write_lines(path, map(format_csv_row, _format_segment_rows(key_columns, segments)))


def read_auxiliary_tables(
    directory: Path, stem: str
) -> tuple[dict[str, Matrix], dict[str, Columns]]:
    """Return the member scores and segment predictions of the table `stem` in `directory`."""
    members = {
        name: read_scores(path, KEY_COLUMNS)[2]
        for name, path in _find_tables(directory, f"{stem}_of_").items()
    }
    segment_predictions: dict[str, Columns] = {}
    for name, path in _find_tables(directory, f"{stem}_by_").items():
        with _translate_parse_errors(path):
            header, *rows = read_csv_rows(path)
            columns = _parse_columns(header, rows, SEGMENT_COLUMNS)
        segment_predictions[name] = {key: columns[key] for key in SEGMENT_COLUMNS}
    return members, segment_predictions


def _format_segment_rows(key_columns: Columns, segments: Columns) -> Iterator[Iterable[Any]]:
    """Yield the header and rows of `segments`, in blocks: hours of audio have millions of rows."""
    yield [*key_columns, *segments]
    for start in range(0, len(segments["row"]), _BLOCK_ROW_COUNT):
        block = {name: cells[start : start + _BLOCK_ROW_COUNT] for name, cells in segments.items()}
        keys = {name: cells[block["row"]] for name, cells in key_columns.items()}
        yield from _format_rows(keys | block)


def _find_tables(directory: Path, prefix: str) -> dict[str, Path]:
    paths = sorted(directory.glob(f"{prefix}*.csv"))
    return {unquote(path.stem.removeprefix(prefix)): path for path in paths}


def _format_rows(columns: Columns) -> Iterator[tuple[Any, ...]]:
    def format_column(name: str) -> list[Any]:
        cells = columns[name].tolist()
        if name in _NUMERIC_DTYPES:
            return [f"{cell:.12g}".replace("nan", "") for cell in cells]
        return cells

    return zip(*map(format_column, columns), strict=True)


def _parse_columns(
    header: list[str], rows: list[list[str]], required_columns: Sequence[str]
) -> Columns:
    if missing_columns := set(required_columns) - set(header):
        raise ValueError(f"missing columns: {sorted(missing_columns)}")

    def parse_cell(name: str, cell: str) -> str | float:
        return float(cell or "nan") if name in _NUMERIC_DTYPES else unescape_formula(cell)

    return convert_columns(
        {name: [parse_cell(name, row[index]) for row in rows] for index, name in enumerate(header)}
    )


@contextmanager
def _translate_parse_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, IndexError, StopIteration, csv.Error) as error:
        raise PersidError(f"{path} is corrupt, or is not a score table") from error
