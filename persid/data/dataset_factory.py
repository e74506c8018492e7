"""Choosing the dataset class from the layout of a path."""

import re
from pathlib import Path

from persid.core.errors import PersidError
from persid.data.directory_dataset import (
    DirectoryDataset,
    resolve_dataset_root,
    unwrap_archive_root,
)
from persid.data.discovery import find_media_files, is_directory, list_subdirectories
from persid.data.manifest_dataset import ManifestDataset, list_table_files
from persid.data.sur_dataset import SurDataset, find_target_directories

_SUR_FILE_NAME_PATTERN = re.compile(r"[fm]\d+_\d+_")


def open_dataset(
    path: str | Path, detect: bool = True
) -> DirectoryDataset | SurDataset | ManifestDataset:
    """Return the dataset that fits the layout at `path`, without loading it."""
    root = resolve_dataset_root(path)
    if not is_directory(root):
        if not root.exists():
            raise PersidError(f"{root}: no such file or directory")
        return ManifestDataset(root, detect)
    if any(table.stem.lower() == "manifest" for table in list_table_files(root)):
        return ManifestDataset(root, detect)
    training_file_names = [
        file.path.name
        for directory in list_subdirectories(unwrap_archive_root(root))
        if directory.name.lower() == "train"
        for file in find_media_files(directory)
    ]
    if find_target_directories(root) or (
        training_file_names and all(map(_SUR_FILE_NAME_PATTERN.match, training_file_names))
    ):
        return SurDataset(root, detect)
    return DirectoryDataset(root, detect)
