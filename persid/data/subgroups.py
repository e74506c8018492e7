"""Reading a table that assigns the samples of a trial list to subgroups."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from persid.core.errors import PersidError
from persid.core.names import normalize_name
from persid.data.tables import read_table
from persid.media.media_type import strip_media_extension


def list_name_keys(name: str) -> Iterator[str]:
    """Yield the keys that can refer to the trial list's sample `name`, most specific first.

    They are the name, the name without its extension, and each prefix that ends before a `/` or
    Kaldi's `-`, which includes the person's id.
    """
    name = _normalize_key(name)
    yield name
    yield strip_media_extension(name)
    yield from (name[: match.start()] for match in reversed(list(re.finditer("[/-]", name))))


def read_subgroups(path: Path, names: Sequence[str]) -> dict[str, list[str]]:
    """Return each condition's value for each of `names`, from the CSV or TSV file at `path`.

    One column holds keys from `list_name_keys`, and every other column is a condition.
    """
    columns, numbered_rows = read_table(
        path,
        is_header=lambda columns: sum(map(bool, columns)) >= 2,
        expected_header="a column of people or samples, and a column for each condition",
    )
    rows = dict(numbered_rows)
    keys = {key for name in names for key in list_name_keys(name)}
    match_counts = {
        column: len(keys & {_normalize_key(row.get(column, "")) for row in rows.values()})
        for column in filter(None, columns)
    }
    key_column = max(match_counts, key=match_counts.__getitem__)
    if not match_counts[key_column]:
        raise PersidError(
            f"{path}: no column names a person or a sample of the trial list, such as {names[0]!r}"
        )
    conditions = [column for column in match_counts if column != key_column]
    values_by_key: dict[str, list[str]] = {}
    for line_number, row in rows.items():
        values = [normalize_name(row.get(condition, "")) for condition in conditions]
        key = _normalize_key(row.get(key_column, ""))
        if key and values_by_key.setdefault(key, values) != values:
            raise PersidError(f"{path}, line {line_number}: {key[:80]!r} has conflicting rows")
    matches = [
        next(filter(None, map(values_by_key.get, list_name_keys(name))), None) for name in names
    ]
    return {
        condition: [values[index] if values else "" for values in matches]
        for index, condition in enumerate(conditions)
    }


def _normalize_key(text: str) -> str:
    return normalize_name(text.replace("\\", "/"))
