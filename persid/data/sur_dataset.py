"""`dataset=sur`: the two layouts of the SUR course at Brno University of Technology."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, override

from persid.core.errors import PersidError
from persid.core.sample import Sample
from persid.data.directory_dataset import (
    FileDataset,
    SampleListing,
    list_labeled_samples,
    parse_path_label,
    resolve_dataset_root,
    unwrap_archive_root,
)
from persid.data.discovery import (
    MediaFile,
    decode_file_name,
    find_media_files,
    list_subdirectories,
    pair_media_files,
)
from persid.media.media_type import strip_media_extension

_TARGET_LABEL = "target"
_TARGET_DIRECTORY_PATTERN = re.compile(r"(non[_-]?)?target[_-](train|dev)", re.IGNORECASE)


@dataclass(frozen=True)
class SurDataset(FileDataset):
    """A dataset laid out as `root/{train,dev}/<class>/` or `root/{,non_}target_{train,dev}/`.

    Attributes:
        root: The top directory.
        detect: Whether to detect faces. If False, every image is a face crop.
    """

    name: ClassVar[str] = "sur"

    @override
    def _find_target_label(self) -> str | None:
        return _TARGET_LABEL if find_target_directories(resolve_dataset_root(self.root)) else None

    @override
    def list_samples(self) -> SampleListing:
        root = resolve_dataset_root(self.root)
        if directories := find_target_directories(root):
            return _list_target_samples(root, directories), []
        directories = list_subdirectories(unwrap_archive_root(root))
        if not any(directory.name.lower() == "train" for directory in directories):
            raise PersidError(
                f"{root}: expected train/<class>/, or target_train/ and non_target_train/. "
                "For a directory for each person, use dataset=folder"
            )
        return list_labeled_samples(root, _parse_sessions)


def find_target_directories(root: Path) -> list[Path]:
    """Return the directories of the target/non-target layout under `root`."""
    return [
        directory
        for directory in list_subdirectories(unwrap_archive_root(root))
        if _TARGET_DIRECTORY_PATTERN.fullmatch(directory.name)
    ]


def _list_target_samples(root: Path, directories: Sequence[Path]) -> list[Sample]:
    samples = []
    for directory in sorted(directories, key=lambda path: path.name.lower().endswith("dev")):
        is_non_target = directory.name.lower().startswith("non")
        split = "dev" if directory.name.lower().endswith("dev") else "train"
        for file, sample in pair_media_files(find_media_files(directory, (directory.name,))):
            label, session = _parse_file_name(file)
            person, _ = parse_path_label(file.path, label or sample.name, sample.name)
            if not is_non_target:
                person = _TARGET_LABEL
            elif person == _TARGET_LABEL:
                person = f"non_{_TARGET_LABEL}"
            samples.append(
                replace(
                    sample, person=person, background=is_non_target, session=session, split=split
                )
            )
    if all(sample.background for sample in samples):
        raise PersidError(f"{root}: no images or recordings of the target")
    return samples


def _parse_sessions(files: Sequence[MediaFile]) -> list[str | None]:
    return [_parse_file_name(file)[1] for file in files]


def _parse_file_name(file: MediaFile) -> tuple[str, str | None]:
    """Return the person and the session in the name of `file`, such as `f401_01_f16_i0_0`."""
    person, *other_fields = strip_media_extension(decode_file_name(file.path.name)).split("_")
    return person, (other_fields[0] or None) if other_fields else None
