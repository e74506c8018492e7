"""`dataset=manifest`: a CSV file with a row for each sample."""

import os
import unicodedata
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, override

from persid.core.errors import PersidError
from persid.core.names import format_name_list, normalize_name
from persid.core.sample import Sample
from persid.data.corpus import SPLIT_ALIASES
from persid.data.directory_dataset import (
    FileDataset,
    SampleListing,
    parse_label,
    resolve_dataset_root,
)
from persid.data.discovery import is_directory, list_entries
from persid.data.tables import read_table
from persid.media.media_type import strip_media_extension
from persid.media.sources import create_file_sample

_RESERVED_COLUMNS = ("person", "image", "audio", "session", "split")


@dataclass(frozen=True)
class ManifestDataset(FileDataset):
    """A dataset listed in a CSV file.

    Attributes:
        root: The CSV file, or a directory that contains exactly one.
        detect: Whether to detect faces. If False, every image is a face crop.
    """

    name: ClassVar[str] = "manifest"

    @override
    def list_samples(self) -> SampleListing:
        path = resolve_dataset_root(self.root)
        if is_directory(path):
            tables = list_table_files(path)
            candidates = [table for table in tables if table.stem.lower() == "manifest"] or tables
            if len(candidates) != 1:
                table_names = format_name_list(table.name for table in tables) or "no CSV file"
                raise PersidError(
                    f"{path} contains {table_names}; specify the path of the manifest"
                )
            [path] = candidates
        return read_manifest(path), []


def list_table_files(directory: Path) -> list[Path]:
    """Return the CSV and TSV files in `directory`."""
    return [path for path in list_entries(directory) if path.suffix.lower() in (".csv", ".tsv")]


def read_manifest(path: Path) -> list[Sample]:
    """Return the undecoded samples that the manifest at `path` lists."""
    _, rows = read_table(
        path,
        is_header=lambda columns: "person" in columns and bool({"image", "audio"} & set(columns)),
        expected_header="the columns person, and image or audio",
    )
    samples = []
    for line_number, row in rows:
        try:
            samples.append(_parse_row(path.parent, row))
        except PersidError as error:
            raise PersidError(f"{path}, line {line_number}: {error}") from None
    if not samples:
        raise PersidError(f"{path}: no rows below the header")
    return samples


def _parse_row(directory: Path, row: dict[str, str]) -> Sample:
    if "person" not in row:
        raise PersidError("the `person` cell is empty")
    image_name, audio_name = (
        row.get(column, "").replace("\\", "/") for column in ("image", "audio")
    )
    if not image_name and not audio_name:
        raise PersidError(f"no image or audio for {row['person'][:80]!r}")
    if "split" in row and row["split"].lower() not in SPLIT_ALIASES:
        raise PersidError(f"split must be train, dev or test, got {row['split'][:80]!r}")
    name = unicodedata.normalize("NFC", strip_media_extension(image_name or audio_name))
    person, background = parse_label(row["person"], name)
    return replace(
        create_file_sample(
            name,
            _resolve_path(directory, image_name) if image_name else None,
            _resolve_path(directory, audio_name) if audio_name else None,
        ),
        person=person,
        background=background,
        session=normalize_name(row.get("session", "")) or None,
        split=SPLIT_ALIASES.get(row.get("split", "").lower()),
        conditions={
            column: normalize_name(cell)
            for column, cell in row.items()
            if column not in _RESERVED_COLUMNS
        },
    )


def _resolve_path(directory: Path, relative_path: str) -> Path:
    """Return `directory / relative_path` in the Unicode normalization form that it has on disk."""
    spellings = (
        relative_path,
        unicodedata.normalize("NFC", relative_path),
        unicodedata.normalize("NFD", relative_path),
    )
    paths = (directory / spelling for spelling in spellings)
    return next(filter(os.path.exists, paths), directory / relative_path)
