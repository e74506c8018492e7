"""The enrolled samples of one modality, as a table with one row per sample."""

import os
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from persid.core.hashing import compute_file_digest
from persid.core.interfaces import Vectors
from persid.core.names import get_natural_sort_key
from persid.core.registry import serializable
from persid.core.sample import TimeSpan

_NON_ARRAY_FIELDS = ("names", "compressed_files")


class SampleRow(NamedTuple):
    """The values that describe one sample when it is added to a `SampleTable`."""

    person: str
    sample_id: str  # Hexadecimal, at most 16 digits.
    embedding: Vectors  # The weighted mean of the sample's unit embeddings.
    weight: float  # 1 for a face; seconds of speech for a voice.
    quality: float = np.nan
    file: Path | None = None
    box: tuple[float, ...] | None = None  # Left, top, width and height in pixels.
    span: TimeSpan | None = None
    narrowband: bool = False


class Templates(NamedTuple):
    """The mean embedding of each person of a gallery that keeps its samples."""

    names: tuple[str, ...]
    mean_embeddings: Vectors  # (names, dimensions)
    total_weights: Vectors  # The sum of the weights in each mean.
    narrowband_fractions: Vectors  # The fraction of that weight from narrowband recordings.
    background_people: frozenset[str]
    secondary_people: frozenset[str]  # They were enrolled without a check against other people.

    def create_mask(self, people: frozenset[str]) -> NDArray[np.bool_]:
        """Return whether each of `names` is one of `people`."""
        return np.array([name in people for name in self.names], bool)


def _create_empty_column(dtype: type, *row_shape: int) -> NDArray[Any]:
    return np.zeros((0, *row_shape), dtype)


@serializable("sample_table")
@dataclass(frozen=True, eq=False)
class SampleTable:
    """Embeddings and their provenance, sorted by person and sample ID. It holds no media.

    The columns are arrays, so that a table of 100,000 samples loads in milliseconds.

    Attributes:
        names: The people who have a row, in natural order.
        compressed_files: Each row's absolute file path, NUL-separated and zlib-compressed.
        person_indices: Index into `names`.
        sample_ids: Derived from the sample's content, and stable under every edit.
        embeddings: In half precision, which changes a cosine by about 1e-5.
        weights: The weight of each embedding in its person's template.
        qualities: The encoder's quality measure, or NaN if it is unknown.
        file_digests: The first 64 bits of the file's SHA-256 at enrollment, or 0.
        boxes: The face's box in its photo, or NaN.
        spans: The start and end in a recording or a video, or NaN.
        narrowband: Whether a recording is limited to the telephone band.
        batch_indices: The rank of the enrollment call that added the row.
        confirmed: Whether the label is trusted without a consistency check.
        forced: Whether the row was enrolled without a check against other people.
        suspect: Whether the row is an outlier among its person's rows.
    """

    names: tuple[str, ...] = ()
    compressed_files: bytes = zlib.compress(b"")
    person_indices: NDArray[np.int32] = field(
        default_factory=partial(_create_empty_column, np.int32)
    )
    sample_ids: NDArray[np.uint64] = field(default_factory=partial(_create_empty_column, np.uint64))
    embeddings: NDArray[np.float16] = field(
        default_factory=partial(_create_empty_column, np.float16, 0)
    )
    weights: Vectors = field(default_factory=partial(_create_empty_column, np.float32))
    qualities: NDArray[np.float16] = field(
        default_factory=partial(_create_empty_column, np.float16)
    )
    file_digests: NDArray[np.uint64] = field(
        default_factory=partial(_create_empty_column, np.uint64)
    )
    boxes: Vectors = field(default_factory=partial(_create_empty_column, np.float32, 4))
    spans: Vectors = field(default_factory=partial(_create_empty_column, np.float32, 2))
    narrowband: NDArray[np.bool_] = field(default_factory=partial(_create_empty_column, np.bool_))
    batch_indices: NDArray[np.int32] = field(
        default_factory=partial(_create_empty_column, np.int32)
    )
    confirmed: NDArray[np.bool_] = field(default_factory=partial(_create_empty_column, np.bool_))
    forced: NDArray[np.bool_] = field(default_factory=partial(_create_empty_column, np.bool_))
    suspect: NDArray[np.bool_] = field(default_factory=partial(_create_empty_column, np.bool_))

    def __len__(self) -> int:
        return len(self.sample_ids)

    @cached_property
    def files(self) -> list[str]:
        """Each row's file path, or an empty string if the sample came from no file."""
        return os.fsdecode(zlib.decompress(self.compressed_files)).split("\0")[: len(self)]

    @cached_property
    def slices(self) -> Mapping[str, slice]:
        """The rows of each person."""
        bounds = np.searchsorted(self.person_indices, np.arange(len(self.names) + 1)).tolist()
        return {name: slice(*pair) for name, pair in zip(self.names, pairwise(bounds), strict=True)}

    def find_row(self, person: str, sample_id: str) -> int | None:
        """Return the row of `person`'s sample `sample_id`, or None if there is none."""
        rows = self.slices.get(person, slice(0, 0))
        row = rows.start + int(np.searchsorted(self.sample_ids[rows], int(sample_id, 16)))
        return row if row < rows.stop and self.sample_ids[row] == int(sample_id, 16) else None

    def append(self, rows: Sequence[SampleRow]) -> Self:
        """Return a copy with `rows` added as one batch of confirmed samples."""
        if not rows:
            return self
        row_count, batch_index = len(rows), self.batch_indices.max(initial=-1) + 1
        digests = {file: _compute_short_digest(file) for file in {row.file for row in rows}}
        added_columns: dict[str, Any] = {
            "person_indices": len(self.names) + np.arange(row_count),
            "sample_ids": [int(row.sample_id, 16) for row in rows],
            "embeddings": [row.embedding for row in rows],
            "weights": [row.weight for row in rows],
            "qualities": [row.quality for row in rows],
            "file_digests": [digests[row.file] for row in rows],
            "boxes": [row.box or (np.nan,) * 4 for row in rows],
            "spans": [row.span or (np.nan,) * 2 for row in rows],
            "narrowband": [row.narrowband for row in rows],
            "batch_indices": np.full(row_count, batch_index),
            "confirmed": np.ones(row_count),
            "forced": np.zeros(row_count),
            "suspect": np.zeros(row_count),
        }
        columns = {}
        for name, existing_column in self._get_columns().items():
            added_values = np.array(added_columns[name], existing_column.dtype)
            columns[name] = (
                np.concatenate([existing_column, added_values]) if len(self) else added_values
            )
        files = [os.path.abspath(row.file) if row.file else "" for row in rows]  # noqa: PTH100
        names = [*self.names, *(row.person for row in rows)]
        return self._from_columns(names, columns, [*self.files, *files])

    def select(self, mask: NDArray[np.bool_]) -> Self:
        """Return a copy that holds only the rows where `mask` is true."""
        if mask.all():
            return self
        columns = {name: column[mask] for name, column in self._get_columns().items()}
        files = [self.files[row] for row in np.flatnonzero(mask).tolist()]
        return self._from_columns(self.names, columns, files)

    def relabel(self, old_name: str, new_name: str) -> Self:
        """Return a copy in which the rows of `old_name` belong to `new_name`, who may exist."""
        names = [new_name if name == old_name else name for name in self.names]
        return self._from_columns(names, self._get_columns(), self.files)

    def _get_columns(self) -> dict[str, NDArray[Any]]:
        names = (
            dataclass_field.name
            for dataclass_field in fields(self)
            if dataclass_field.name not in _NON_ARRAY_FIELDS
        )
        return {name: getattr(self, name) for name in names}

    @classmethod
    def _from_columns(
        cls, names: Sequence[str], columns: Mapping[str, NDArray[Any]], files: Sequence[str]
    ) -> Self:
        """Build the canonical table, which does not depend on the edits that led to it.

        `names` may repeat or hold unused entries. Of rows with one person and one sample ID, only
        the first is kept.
        """
        if not files:
            return cls()
        used_names = {names[index] for index in np.unique(columns["person_indices"]).tolist()}
        indices = {
            name: index for index, name in enumerate(sorted(used_names, key=get_natural_sort_key))
        }
        new_indices = np.array([indices.get(name, -1) for name in names], np.int32)
        person_indices = new_indices[columns["person_indices"]]
        order = np.lexsort((columns["sample_ids"], person_indices))
        key_changes = [np.diff(key[order]) != 0 for key in (columns["sample_ids"], person_indices)]
        order = order[np.append(True, key_changes[0] | key_changes[1])]
        table = cls(**{name: column[order] for name, column in columns.items()})
        return replace(
            table,
            names=tuple(indices),
            compressed_files=zlib.compress(
                os.fsencode("\0".join(files[index] for index in order)), 1
            ),
            person_indices=person_indices[order],
            batch_indices=np.unique(table.batch_indices, return_inverse=True)[1].astype(np.int32),
        )


def _compute_short_digest(file: Path | None) -> int:
    """Return the first 64 bits of the SHA-256 of `file`, or 0 if it cannot be read."""
    try:
        return int(compute_file_digest(file)[:16], 16) if file else 0
    except OSError:  # An edit is reapplied on save, when its file may have been deleted.
        return 0
