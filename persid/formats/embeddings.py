"""Embeddings with their source files, and their .npz and .csv formats."""

import csv
import math
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from persid.core.csv_io import format_csv_row, unescape_formula, write_lines
from persid.core.errors import PersidError
from persid.core.filesystem import open_atomically
from persid.core.interfaces import Vectors
from persid.core.names import format_name_list
from persid.core.sample import AudioSource, Box, ImageSource, Modality

EMBEDDING_FILE_SUFFIXES = (".npz", ".csv")

_CSV_COLUMNS = ("sample", "file", "modality", "encoder", *Box._fields, "time", "seconds", "clear")
_COMMON_ARRAYS = ("embeddings", "samples", "files")
_MODALITY_ARRAYS = {
    Modality.FACE: ("boxes", "tilts", "times", "clear", "qualities"),
    Modality.VOICE: ("seconds", "narrowband"),
}
_INDEX_ARRAYS = ("digests", "previous_groups")
# The files of persid 0.2 lack these arrays.
_OPTIONAL_ARRAYS = ("qualities", "narrowband", *_INDEX_ARRAYS)
_FILE_ARRAYS = ("folder", "detectors", "group_count", "pending_count")
_SOURCE_ARRAYS = ("files", "modalities", "samples", "digests", "statuses")
_DIGEST_DTYPE = "S64"

FileStatus = tuple[int, int, int]
"""A file's size, modification time and change time, both in nanoseconds."""


@dataclass(frozen=True, eq=False, slots=True)
class Embedding:
    """The embedding of one face or one recording.

    Attributes:
        sample: The sample's name.
        file: The path of the source file, or None for an in-memory input.
        modality: `face` or `voice`.
        encoder: The encoder's id. Embeddings are comparable only if their ids are equal.
        vector: The encoder's output.
        box: The face's position, or None for a recording, a video or a face crop.
        time: Seconds into a video at which the face appears.
        seconds: The duration of the speech in a recording.
        clear: False for a face whose quality is too low to identify.
        quality: The face's quality, where 1 is the minimum for identification, if known.
        narrowband: Whether a recording is known to be limited to the telephone band.
        digest: The SHA-256 of `file` when it was embedded, if known.
        previous_group: Its group number at the last update of its index, or 0 for no group.
        source: Decoded media for a preview, where the file cannot simply be read again.
    """

    sample: str
    file: str | None
    modality: Modality
    encoder: str
    vector: Vectors = field(repr=False)
    box: Box | None = None
    time: float | None = None
    seconds: float | None = None
    clear: bool = True
    quality: float | None = None
    narrowband: bool = False
    digest: str | None = field(default=None, repr=False)
    previous_group: int | None = field(default=None, repr=False)
    source: ImageSource | AudioSource | None = field(default=None, repr=False)

    @property
    def location(self) -> str:
        """A label for this face or voice within its file."""
        label_parts = [
            self.modality,
            "at {:.0f},{:.0f}, {:.0f}x{:.0f}".format(*self.box) if self.box else "",
            "" if self.time is None else f"from {self.time:.1f} s",
            "" if self.clear else "(low quality)",
        ]
        return " ".join(filter(None, label_parts))


class SourceFile(NamedTuple):
    """A file that was read for one modality, even if it contained no face or speech."""

    path: str
    modality: Modality
    sample: str
    digest: str  # The SHA-256 of its content.
    status: FileStatus


@dataclass(frozen=True)
class Embeddings(Sequence[Embedding]):
    """A sequence of embeddings in input order, with each photo's dominant face first.

    Attributes:
        rows: The embeddings.
        errors: A message for each file that could not be read.
        notes: Messages about readable files, such as those without a usable face or speech.
        source_files: The files that were read, by which an update detects changes.
        detectors: The id of the detectors and their settings.
        group_count: The highest group number that was assigned up to the last update.
        pending_count: The number of samples that an interrupted update did not reach.
    """

    rows: tuple[Embedding, ...] = field(repr=False)
    errors: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    source_files: tuple[SourceFile, ...] = field(default=(), repr=False)
    detectors: str = field(default="", repr=False)
    group_count: int = field(default=0, repr=False)
    pending_count: int = field(default=0, repr=False)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        return self.rows[index]

    def vectors(self, modality: str | None = None) -> Vectors:
        """Return the embeddings as an array shaped (rows, dimensions).

        Args:
            modality: "face" or "voice". It may be omitted if there is only one modality.

        Returns:
            One row for each embedding of `modality`.

        Raises:
            PersidError: If `modality` is None, and there are both faces and voices.
        """
        rows = [row for row in self.rows if modality in (None, row.modality)]
        if len({row.modality for row in rows}) > 1:
            raise PersidError(
                'there are faces and voices: call vectors("face") or vectors("voice")'
            )
        return np.array([row.vector for row in rows], np.float32)

    def save(self, path: str | Path) -> Path:
        """Write the embeddings to a file that only its owner can read.

        Args:
            path: An .npz or a .csv file. Only an .npz file can be updated incrementally.

        Returns:
            The path that was written.

        Raises:
            PersidError: If `path` has another extension, or cannot be written.
        """
        path = Path(path).expanduser()
        validate_embeddings_path(path)
        if _is_csv(path):
            write_lines(path, format_csv_lines(self.rows, len(Modality)))
        else:
            write_npz(path, self)
        return path


@dataclass(frozen=True)
class EmbeddingTable:
    """The embeddings of one modality as arrays, so that a search creates only its matching rows.

    Attributes:
        modality: The modality of every row.
        encoder: The id of the encoder of every row.
        arrays: The arrays of an .npz file, by their names without the modality prefix.
        base_directory: Where relative paths start, if not in the working directory.
    """

    modality: Modality
    encoder: str
    arrays: Mapping[str, NDArray[Any]]
    base_directory: Path | None = None

    @classmethod
    def from_rows(cls, rows: Sequence[Embedding]) -> Self:
        """Return the table of `rows`, which share a modality and an encoder."""

        def convert_to_floats(values: Iterable[Any]) -> NDArray[np.float64]:
            return np.array(list(values), np.float64)  # None becomes NaN

        boxes = convert_to_floats(row.box or [None] * len(Box._fields) for row in rows)
        arrays = {
            "embeddings": np.array([row.vector for row in rows], np.float32),
            "samples": np.array([row.sample for row in rows]),
            "files": np.array([row.file or "" for row in rows]),
            "digests": np.array([row.digest or "" for row in rows], _DIGEST_DTYPE),
            "previous_groups": np.array(
                [-1 if row.previous_group is None else row.previous_group for row in rows], np.int32
            ),
            "boxes": boxes[:, :4],
            "tilts": boxes[:, 4],
            "times": convert_to_floats(row.time for row in rows),
            "clear": convert_to_floats(row.clear for row in rows),
            "qualities": convert_to_floats(row.quality for row in rows),
            "seconds": convert_to_floats(row.seconds for row in rows),
            "narrowband": np.array([row.narrowband for row in rows]),
        }
        names = _list_array_names(rows[0].modality)
        return cls(rows[0].modality, rows[0].encoder, {name: arrays[name] for name in names})

    @property
    def vectors(self) -> Vectors:
        """The embeddings, shaped (rows, dimensions)."""
        return self.arrays["embeddings"]

    @property
    def seconds(self) -> NDArray[np.float64] | None:
        """The duration of each row's speech, or None for faces."""
        return self.arrays.get("seconds")

    @property
    def narrowband_seconds(self) -> NDArray[np.float64]:
        """The duration of each narrowband recording's speech, and NaN for every other row."""
        is_narrowband = self.arrays.get("narrowband", np.zeros(len(self.vectors), bool))
        return np.where(is_narrowband, self.arrays.get("seconds", np.nan), np.nan)

    @cached_property
    def is_high_quality(self) -> NDArray[np.bool_]:
        """Whether each row's quality is high enough to identify it."""
        return np.asarray(self.arrays.get("clear", np.ones(len(self.vectors))) != 0)

    def create_rows(self, indices: NDArray[np.intp] | slice = slice(None)) -> list[Embedding]:
        """Return the rows at `indices` as `Embedding` objects."""
        vectors = self.vectors[indices]
        columns = {
            name: array[indices].tolist()
            for name, array in self.arrays.items()
            if name != "embeddings"
        }

        def create_row(index: int, vector: Vectors) -> Embedding:
            cells = {name: column[index] for name, column in columns.items()}
            return Embedding(
                cells["samples"],
                _resolve_stored_path(cells["files"], self.base_directory) or None,
                self.modality,
                self.encoder,
                vector,
                box=_parse_box([*cells["boxes"], cells["tilts"]]) if "boxes" in cells else None,
                time=_replace_nan(cells.get("times")),
                seconds=_replace_nan(cells.get("seconds")),
                clear=cells.get("clear") != 0,
                quality=_replace_nan(cells.get("qualities")),
                narrowband=bool(cells.get("narrowband")),
                digest=cells.get("digests", b"").decode() or None,
                previous_group=None
                if cells.get("previous_groups", -1) < 0
                else cells["previous_groups"],
            )

        return [create_row(index, vector) for index, vector in enumerate(vectors)]


def validate_embeddings_path(path: Path) -> None:
    """Raise if `path` does not have the extension of an embeddings file."""
    if path.suffix.lower() not in EMBEDDING_FILE_SUFFIXES:
        raise PersidError(f"cannot write {path}: the extension must be .npz or .csv")


def create_tables(rows: Sequence[Embedding]) -> list[EmbeddingTable]:
    """Return a table for each modality in `rows`."""
    groups = ([row for row in rows if row.modality is modality] for modality in Modality)
    return [EmbeddingTable.from_rows(group) for group in groups if group]


def write_npz(path: Path, embeddings: Embeddings) -> None:
    """Write `embeddings` atomically to `path`."""
    sources = embeddings.source_files
    arrays: dict[str, Any] = {
        "folder": np.array(str(Path.cwd())),
        "detectors": np.array(embeddings.detectors),
        "group_count": np.array(embeddings.group_count),
        "pending_count": np.array(embeddings.pending_count),
        "source_files": np.array([source.path for source in sources], str),
        "source_modalities": np.array([source.modality.value for source in sources], str),
        "source_samples": np.array([source.sample for source in sources], str),
        "source_digests": np.array([source.digest for source in sources], _DIGEST_DTYPE),
        "source_statuses": np.array([source.status for source in sources], np.int64),
    }
    for table in create_tables(embeddings.rows):
        arrays[f"{table.modality}_encoder"] = np.array(table.encoder)
        arrays |= {f"{table.modality}_{name}": array for name, array in table.arrays.items()}
    with open_atomically(path) as file:
        np.savez(file, **arrays)


def format_csv_lines(rows: Iterable[Embedding], modality_count: int) -> Iterator[str]:
    """Yield CSV lines for `rows`, streaming once `modality_count` vector lengths are known."""
    rows, buffered_rows, lengths = iter(rows), [], {}
    for row in rows:
        buffered_rows.append(row)
        lengths[row.modality] = len(row.vector)
        if len(lengths) == modality_count:
            break
    width = max(lengths.values(), default=0)
    yield format_csv_row([*_CSV_COLUMNS, *(f"e{index}" for index in range(width))])
    for row in chain(buffered_rows, rows):
        numeric_cells = (
            *(row.box or [None] * len(Box._fields)),
            row.time,
            row.seconds,
            int(row.clear),
        )
        metadata = format_csv_row([row.sample, row.file, row.modality, row.encoder, *numeric_cells])
        yield ",".join([metadata, *row.vector.astype(str), *[""] * (width - len(row.vector))])


def read_embeddings(path: Path) -> Embeddings:
    """Read the whole .npz or .csv file at `path`."""
    with _convert_read_errors(path):
        if _is_csv(path):
            rows = tuple(_read_csv_rows(path))
            for table in create_tables(rows):
                _validate_table(table)
            return Embeddings(rows)
        with _open_npz(path) as arrays:
            return Embeddings(
                tuple(row for table in _read_tables(arrays) for row in table.create_rows()),
                source_files=tuple(_read_source_files(arrays)),
                detectors=str(arrays.get("detectors", "")),
                group_count=int(arrays.get("group_count", 0)),
                pending_count=int(arrays.get("pending_count", 0)),
            )


def validate_updatable_index(path: Path) -> None:
    """Raise if the .npz file at `path` has an array that `write_npz` would not write again."""
    known_names = {*_FILE_ARRAYS, *(f"source_{name}" for name in _SOURCE_ARRAYS)}
    known_names.update(
        f"{modality}_{name}"
        for modality in Modality
        for name in ("encoder", *_list_array_names(modality))
    )
    with _convert_read_errors(path), _open_npz(path) as arrays:
        if unknown_names := sorted(arrays.keys() - known_names):
            raise PersidError(
                f"cannot update {path}, which would lose the arrays that persid did not write "
                f"({format_name_list(unknown_names)}); choose another path"
            )


def read_embedding_tables(path: Path) -> tuple[list[EmbeddingTable], int]:
    """Return the tables of the .npz or .csv file at `path`, and its `pending_count`."""
    if _is_csv(path):
        return create_tables(read_embeddings(path).rows), 0
    with _convert_read_errors(path), _open_npz(path) as arrays:
        return list(_read_tables(arrays)), int(arrays.get("pending_count", 0))


def _is_csv(path: Path) -> bool:
    return path.suffix.lower() == ".csv"


def _list_array_names(modality: Modality) -> tuple[str, ...]:
    return *_COMMON_ARRAYS, *_MODALITY_ARRAYS[modality], *_INDEX_ARRAYS


@contextmanager
def _convert_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PersidError(f"cannot read {path}: {error.strerror or error}") from error
    except (ValueError, KeyError, TypeError, EOFError, csv.Error, zipfile.BadZipFile) as error:
        raise PersidError(f"{path} is not a file from `persid embed`, or is corrupt") from error


@contextmanager
def _open_npz(path: Path) -> Iterator[Mapping[str, Any]]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
        yield arrays


def _read_base_directory(arrays: Mapping[str, Any]) -> Path | None:
    directory = Path(str(arrays["folder"]))
    return directory if directory != Path.cwd() and directory.is_dir() else None


def _resolve_stored_path(path: str, base_directory: Path | None) -> str:
    """Return `path` under `base_directory` if it exists there, and otherwise unchanged."""
    if path and base_directory and (base_directory / path).exists():
        return str(base_directory / path)
    return path


def _read_tables(arrays: Mapping[str, Any]) -> Iterator[EmbeddingTable]:
    base_directory = _read_base_directory(arrays)
    for modality in Modality:
        if f"{modality}_encoder" not in arrays:
            continue
        columns = {
            name: arrays[f"{modality}_{name}"]
            for name in _list_array_names(modality)
            if name not in _OPTIONAL_ARRAYS or f"{modality}_{name}" in arrays
        }
        columns["embeddings"] = columns["embeddings"].astype(np.float32, copy=False)
        encoder = str(arrays[f"{modality}_encoder"])
        table = EmbeddingTable(modality, encoder, columns, base_directory)
        _validate_table(table)
        yield table


def _validate_table(table: EmbeddingTable) -> None:
    vectors = table.vectors
    if vectors.ndim != 2 or any(len(array) != len(vectors) for array in table.arrays.values()):
        raise ValueError("the arrays differ in length")
    squared_norms = np.vecdot(vectors, vectors)
    if not (np.isfinite(squared_norms) & (squared_norms > 0)).all():
        raise ValueError("an embedding is zero or not finite")


def _read_source_files(arrays: Mapping[str, Any]) -> Iterator[SourceFile]:
    if "source_files" not in arrays:
        return
    base_directory = _read_base_directory(arrays)
    columns = (arrays[f"source_{name}"].tolist() for name in _SOURCE_ARRAYS)
    for path, modality, sample, digest, status in zip(*columns, strict=True):
        path = _resolve_stored_path(path, base_directory)
        yield SourceFile(path, Modality(modality), sample, digest.decode(), tuple(status))


def _read_csv_rows(path: Path) -> Iterator[Embedding]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = filter(any, csv.reader(file))
        header = next(rows, [])
        if tuple(header[: len(_CSV_COLUMNS)]) != _CSV_COLUMNS:
            raise ValueError("the header has unexpected columns")
        for cells in rows:
            if len(cells) != len(header):
                raise ValueError("a row is truncated")
            sample, file_name, modality, encoder, *number_cells = cells[: len(_CSV_COLUMNS)]
            *box, time, seconds, is_high_quality = (float(cell or "nan") for cell in number_cells)
            yield Embedding(
                unescape_formula(sample),
                unescape_formula(file_name) or None,
                Modality(modality),
                encoder,
                np.array([*filter(None, cells[len(_CSV_COLUMNS) :])], np.float32),
                _parse_box(box),
                _replace_nan(time),
                _replace_nan(seconds),
                is_high_quality != 0,
            )


def _parse_box(values: Sequence[float]) -> Box | None:
    return None if math.isnan(values[0]) else Box(*values)


def _replace_nan(value: float | None) -> float | None:
    """Return None if `value` is NaN, which represents a missing value in both formats."""
    return None if value is None or math.isnan(value) else value
