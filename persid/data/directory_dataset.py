"""`dataset=folder`: a directory for each person."""

import os
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse
from pathlib import Path
from typing import ClassVar, override

from persid.core.cache import Cache
from persid.core.errors import PersidError
from persid.core.names import format_name_list, normalize_name, validate_name
from persid.core.sample import Sample
from persid.data.corpus import (
    BACKGROUND_LABEL,
    SPLIT_ALIASES,
    Corpus,
    build_corpus,
)
from persid.data.discovery import (
    MediaFile,
    decode_file_name,
    find_media_files,
    is_directory,
    list_entries,
    list_subdirectories,
    pair_media_files,
)
from persid.detection.detectors import DEFAULT_DETECTORS, Detectors
from persid.media.file_checks import MAX_DIRECTORY_DEPTH
from persid.media.media_type import detect_modality

_MEDIA_DIRECTORY_PATTERN = re.compile(
    r"(photo|picture|pic|image|img|face|selfie|audio|voice|sound|recording|memo|video|clip"
    r"|wav|flac|mp3|jpe?g|png)s?|speech",
    re.IGNORECASE,
)
_BACKGROUND_PATTERN = re.compile(rf"{BACKGROUND_LABEL}(?: ?[/\\] ?(.*))?", re.IGNORECASE)
_SESSION_DIRECTORY_PATTERN = re.compile(
    r"(session|sess?|day|take|visit)[\W_]*\w{1,3}|\d{4}[-_.]\d\d([-_.]\d\d)?", re.IGNORECASE
)

SampleListing = tuple[list[Sample], list[str]]
"""Labeled samples whose files are not yet read, and notes on what was skipped."""

SessionParser = Callable[[Sequence[MediaFile]], Sequence[str | None]]
"""Returns the session of each of one person's files, whose `directories` are below the person's."""


@dataclass(frozen=True)
class FileDataset(ABC):
    """The base class of the datasets that list their files under the path `root`."""

    root: str | Path
    detect: bool = True

    def load(self, cache: Cache, detectors: Detectors = DEFAULT_DETECTORS) -> Corpus:
        """Read the listed files, run `detectors` on them and return the corpus."""
        samples, notes = self.list_samples()
        detectors = detectors.with_face_detection(self.detect)
        return build_corpus(samples, cache, detectors, notes, self._find_target_label())

    @abstractmethod
    def list_samples(self) -> SampleListing:
        """List the labeled samples without decoding their files."""

    def _find_target_label(self) -> str | None:
        """Return the target's label if the dataset is a detection task for one person."""
        return None


@dataclass(frozen=True)
class DirectoryDataset(FileDataset):
    """A dataset laid out as `root/<person>/…` or `root/<split>/<person>/…`.

    Attributes:
        root: The top directory.
        detect: Whether to detect faces. If False, every image is a face crop.
    """

    name: ClassVar[str] = "folder"

    @override
    def list_samples(self) -> SampleListing:
        return list_labeled_samples(resolve_dataset_root(self.root), infer_subdirectory_sessions)


def resolve_dataset_root(root: object) -> Path:
    """Return `root`, the `dataset.root` setting, as a path with `~` expanded."""
    if root is None or root == "":
        raise PersidError("dataset.root is required; set it with dataset.root=PATH")
    # Path.expanduser raises for an unknown user name.
    return Path(os.path.expanduser(str(root)))  # noqa: PTH111


def parse_label(label: str, sample_name: str) -> tuple[str, bool]:
    """Return the person that `label` names, and whether they are a background person.

    A bare background label denotes a separate person, named after `sample_name`.
    """
    name = validate_name(label)
    if match := _BACKGROUND_PATTERN.fullmatch(name):
        return f"{BACKGROUND_LABEL}/{match[1] or normalize_name(sample_name)}", True
    return name, False


def parse_path_label(path: Path, label: str, sample_name: str) -> tuple[str, bool]:
    """Call `parse_label` on a `label` that is part of `path`, and name `path` in any error."""
    try:
        return parse_label(label, sample_name)
    except PersidError as error:
        raise PersidError(f"{str(path)!r}: {error}; rename it") from None


def unwrap_archive_root(root: Path) -> Path:
    """Descend from `root` into an extracted archive's single directory, unless it is a person."""
    for _ in range(MAX_DIRECTORY_DEPTH):
        children = list_subdirectories(root)
        if len(children) != 1 or children[0].is_symlink() or _get_split(children[0]) == "train":
            break
        [child] = children
        names = [directory.name for directory in list_subdirectories(child)]
        if all(
            _MEDIA_DIRECTORY_PATTERN.fullmatch(name) or _SESSION_DIRECTORY_PATTERN.fullmatch(name)
            for name in names
        ):
            # These may be one person's subdirectories, unless the name repeats (photos/photos).
            if names != [child.name]:
                break
        elif has_top_level_media(child):
            break
        root = child
    return root


def list_labeled_samples(root: Path, parse_sessions: SessionParser) -> SampleListing:
    """List the samples under `root`, each labeled by its person's directory."""
    inner_root = unwrap_archive_root(root)
    notes = []
    if inner_root != root:
        notes.append(f"{inner_root} is treated as an archive's wrapper directory, not as a person")
    directories = {path: decode_file_name(path.name) for path in list_subdirectories(inner_root)}
    if is_split := has_splits(inner_root):
        files, ignored_names = [], []
        for directory, name in directories.items():
            if _get_split(directory) or name.lower() == BACKGROUND_LABEL:
                files += find_media_files(directory, (name,))
            elif name != "eval":
                ignored_names.append(name)
        if ignored_names:
            notes.append(
                f"skipped directories that are not a split: {format_name_list(ignored_names)}"
            )
    else:
        files = find_media_files(inner_root)
    samples, unlabeled_names = label_files(files, parse_sessions, is_split)
    if not samples:
        cause = (
            "its files are not in a directory for each person"
            if unlabeled_names
            else "no images or recordings"
        )
        raise PersidError(f"{root}: {cause}; expected {root / 'NAME'}/FILE")
    if unlabeled_names:
        notes.append(
            f"skipped files that are in no person's directory: {format_name_list(unlabeled_names)}"
        )
    if not is_split:
        used_names = {file.directories[0] for file in files if file.directories}
        if empty_names := [name for name in directories.values() if name not in used_names]:
            notes.append(
                f"skipped directories with no images or recordings: {format_name_list(empty_names)}"
            )
    return samples, notes


def label_files(
    files: Sequence[MediaFile], parse_sessions: SessionParser, is_split: bool = False
) -> tuple[list[Sample], list[str]]:
    """Return the samples in people's directories, and the names of the samples outside them.

    With `is_split`, the first directory of each file may name a split.
    """
    groups: dict[tuple[str | None, str, bool], list[tuple[MediaFile, Sample]]] = defaultdict(list)
    unlabeled_names = []
    for file, sample in pair_media_files(files):
        directories, split = list(file.directories), None
        if is_split and directories[0].lower() in SPLIT_ALIASES:
            split = SPLIT_ALIASES[directories.pop(0).lower()]
        if not directories:
            unlabeled_names.append(sample.name)
            continue
        label = directories.pop(0)
        if label.lower() == BACKGROUND_LABEL and directories:
            label += f"/{directories.pop(0)}"
        person, background = parse_path_label(file.path, label, sample.name.rpartition("/")[2])
        relative_file = file._replace(directories=tuple(directories))
        groups[split, person, background].append((relative_file, sample))
    samples = []
    for (split, person, background), group in groups.items():
        sessions = parse_sessions([file for file, _ in group])
        samples += [
            replace(sample, person=person, background=background, split=split, session=session)
            for (_, sample), session in zip(group, sessions, strict=True)
        ]
    return samples, unlabeled_names


def infer_subdirectory_sessions(files: Sequence[MediaFile]) -> list[str | None]:
    """Return the first directory of each of one person's `files` that is not a media type."""
    locations = {(file.modality, file.directories[:1]) for file in files}
    modalities, top_directories = (set(column) for column in zip(*locations, strict=True))
    # Two top directories with one modality each only separate images from audio.
    start = int(len(locations) == len(modalities) == len(top_directories) == 2)
    return [
        next(filterfalse(_MEDIA_DIRECTORY_PATTERN.fullmatch, file.directories[start:]), None)
        for file in files
    ]


def _get_split(directory: Path) -> str | None:
    return SPLIT_ALIASES.get(directory.name.lower())


def has_splits(root: Path) -> bool:
    """Return whether `root` has a subdirectory for the training split."""
    return any(_get_split(directory) == "train" for directory in list_subdirectories(root))


def has_top_level_media(directory: Path) -> bool:
    """Return whether `directory` directly contains a media file."""
    return any(not is_directory(path) and detect_modality(path) for path in list_entries(directory))
