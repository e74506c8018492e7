"""Listing of the samples for `persid new`: a dataset, files named after their person, or both."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from persid.core.names import format_name_list
from persid.core.sample import Sample, list_people
from persid.data.dataset_factory import open_dataset
from persid.data.directory_dataset import (
    DirectoryDataset,
    has_splits,
    has_top_level_media,
    infer_subdirectory_sessions,
    label_files,
    parse_path_label,
    resolve_dataset_root,
)
from persid.data.discovery import (
    MediaFile,
    decode_file_name,
    find_media_files,
    is_directory,
    pair_media_files,
)
from persid.media.media_type import detect_modality, strip_media_extension

# A file manager appends such a suffix to a copy.
_COPY_SUFFIX_PATTERN = re.compile(r"(.+?) ?\(\d{1,3}\)")
_NUMBER_SUFFIX_PATTERN = re.compile(r"(.+?)[ _-]\d+")


def list_enrollment_samples(path: str | Path) -> tuple[list[Sample], list[str]]:
    """Return the labeled, unread samples at `path`, and notes on how they were labeled."""
    root = resolve_dataset_root(path)
    if not is_directory(root) and (modality := detect_modality(root)):
        return _label_by_file_name([MediaFile(root, modality, ())], ())
    dataset = open_dataset(root)
    is_plain_directory = isinstance(dataset, DirectoryDataset) and not has_splits(root)
    if not (is_plain_directory and has_top_level_media(root)):
        return dataset.list_samples()
    files = find_media_files(root)
    nested_files = [file for file in files if file.directories]
    nested_samples, _ = label_files(nested_files, infer_subdirectory_sessions)
    top_level_files = [file for file in files if not file.directories]
    top_level_samples, notes = _label_by_file_name(top_level_files, list_people(nested_samples))
    return [*top_level_samples, *nested_samples], notes


def _label_by_file_name(
    files: Sequence[MediaFile], other_people: Sequence[str]
) -> tuple[list[Sample], list[str]]:
    """Label each of `files` with its stem.

    `Ann (2)` is Ann. `Ann_2` is Ann only if a plain Ann exists here or in `other_people`, because
    the number may otherwise be part of the name.
    """
    samples = []
    for file, sample in pair_media_files(files):
        stem = strip_media_extension(decode_file_name(file.path.name))
        match = _COPY_SUFFIX_PATTERN.fullmatch(stem)
        person, background = parse_path_label(file.path, match[1] if match else stem, stem)
        samples.append(replace(sample, person=person, background=background))
    people = {*list_people(samples), *other_people}
    numbered_names = defaultdict(list)
    for name in list_people(samples):
        if match := _NUMBER_SUFFIX_PATTERN.fullmatch(name):
            numbered_names[match[1]].append(name)
    base_names = {
        name: base_name
        for base_name, names in numbered_names.items()
        if base_name in people
        for name in names
    }
    samples = [
        replace(sample, person=base_names.get(sample.person or "", sample.person))
        for sample in samples
    ]
    return samples, list(_format_numbering_notes(numbered_names, people))


def _format_numbering_notes(
    numbered_names: Mapping[str, list[str]], people: Collection[str]
) -> Iterator[str]:
    merges, separate_names = [], []
    for base_name, names in numbered_names.items():
        if base_name in people:
            merges.append(f"{format_name_list(names)} as {base_name}")
        elif len(names) > 1:
            separate_names += names
    if merges:
        yield f"numbered files are treated as samples of one person: {format_name_list(merges)}"
    if separate_names:
        yield (
            f"{format_name_list(separate_names)} are treated as different people; "
            "put several files of one person in a directory with their name"
        )
