"""Saving, loading and locking of a model's directory.

An array file is named by its content and never changes. Replacing `model.json`, which names that
file, is the single step that commits a new model. So readers need no lock, and a writer may be
killed at any moment.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.numpy

from persid.core.cache import Arrays
from persid.core.errors import PersidError
from persid.core.filesystem import (
    TEMPORARY_NAME_PATTERN,
    create_private_directory,
    replace_atomically,
)
from persid.core.hashing import compute_file_digest, compute_fingerprint
from persid.core.interfaces import Recognizer
from persid.detection.detectors import DEFAULT_DETECTORS, Detectors
from persid.store.codec import deserialize_object, serialize_object
from persid.store.format_2 import convert_galleries
from persid.store.manifest import (
    MANIFEST_FILE_NAME,
    Manifest,
    create_corruption_error,
    format_manifest,
    read_manifest,
)

_LOCK_TIMEOUT_SECONDS = 600
_LOCK_FILE_NAME = ".lock"
_ARRAY_FILE_PATTERN = re.compile(r"arrays-[0-9a-f]{16}\.safetensors")
_SAFETENSORS_TEMPORARY_PATTERN = re.compile(r"\.tmp[0-9A-Za-z]{6}")


class SavedModel(NamedTuple):
    """The content of a model's directory."""

    recognizer: Recognizer
    metadata: dict[str, Any]
    detectors: Detectors
    revision: str


def find_model_directory(path: str | Path) -> Path:
    """Return the model directory of `path`: that directory, its `model.json` or its run."""
    path = Path(path).expanduser()
    candidates = [path, path / "model"]
    if path.name == MANIFEST_FILE_NAME:
        candidates.append(path.parent)
    try:
        for directory in candidates:
            if (directory / MANIFEST_FILE_NAME).is_file():
                return directory
        if not path.exists():
            raise PersidError(f"there is no model at {path}: no such directory")
        if (path / "run.json").exists() or (path / "metrics.json").exists():
            raise PersidError(f"the run in {path} saved no model")
        if manifests := sorted(path.glob(f"*/model/{MANIFEST_FILE_NAME}")):
            example_directory = manifests[0].parents[1]
            raise PersidError(
                f"{path} contains several runs; specify one, such as {example_directory}"
            )
    except OSError as error:
        raise PersidError(f"cannot read {path}: {error.strerror}") from error
    raise PersidError(f"{path} is neither a run nor a model: it has no {MANIFEST_FILE_NAME}")


def load_recognizer(path: str | Path) -> tuple[Recognizer, dict[str, Any]]:
    """Return the recognizer and the metadata of the model or the run at `path`."""
    return load_saved_model(find_model_directory(path))[:2]


def load_saved_model(directory: Path) -> SavedModel:
    """Load the model in `directory`, converting it if it has an earlier format."""
    manifest = read_manifest(directory)
    while True:
        try:
            return _deserialize_model(manifest, _read_arrays(directory, manifest["arrays"]))
        except PersidError:
            raise
        except OSError as error:
            # A writer may have just replaced the model, in which case the new one is read.
            previous_checksum, manifest = manifest["checksum"], read_manifest(directory)
            if manifest["checksum"] == previous_checksum:
                cause = f"its array file cannot be read ({error.strerror or error})"
                raise create_corruption_error(directory, cause) from error
        except Exception as error:
            cause = f"it is incompatible with this version of persid or of a plug-in ({error})"
            raise PersidError(f"cannot load the model in {directory}: {cause}") from error


def read_revision(directory: Path) -> str:
    """Return the checksum of the model in `directory`, which changes whenever the model does."""
    return str(read_manifest(directory)["checksum"])


def save_model(
    recognizer: Recognizer,
    directory: str | Path,
    metadata: Mapping[str, Any],
    detectors: Detectors = DEFAULT_DETECTORS,
) -> str:
    """Replace any model in `directory`, and return the new revision. `metadata` is JSON values."""
    directory = Path(directory)
    (model_tree, detectors_tree), arrays = serialize_object([recognizer, detectors])
    array_file_name = f"arrays-{compute_fingerprint(sorted(arrays))[:16]}.safetensors"
    with lock_model_directory(directory):
        try:
            with _replace_durably(directory / array_file_name) as temporary_path:
                _write_arrays(arrays, temporary_path)
                digest = compute_file_digest(temporary_path)
            text, revision = format_manifest(
                {
                    "about": dict(metadata),
                    "arrays": {"file": array_file_name, "sha256": digest},
                    "detectors": detectors_tree,
                    "model": model_tree,
                }
            )
            with _replace_durably(directory / MANIFEST_FILE_NAME) as temporary_path:
                temporary_path.write_text(text, encoding="utf-8")
        finally:
            delete_stale_files(directory)
    return revision


def delete_stale_files(directory: Path) -> None:
    """Delete from `directory` the arrays not in the manifest, and any killed writer's files."""
    patterns = _ARRAY_FILE_PATTERN, TEMPORARY_NAME_PATTERN, _SAFETENSORS_TEMPORARY_PATTERN
    with lock_model_directory(directory):
        try:
            current_file_name = read_manifest(directory)["arrays"]["file"]
        except PersidError:
            if (directory / MANIFEST_FILE_NAME).exists():
                return
            current_file_name = None
        for path in directory.iterdir():
            if path.name != current_file_name and any(
                pattern.fullmatch(path.name) for pattern in patterns
            ):
                try:
                    path.unlink(missing_ok=True)
                except OSError as error:
                    message = f"cannot delete the outdated {path}: {error.strerror}"
                    raise PersidError(message) from error


@contextmanager
def lock_model_directory(directory: Path) -> Iterator[None]:
    """Create `directory` if needed, and exclude other writers from it.

    The lock is reentrant, and the operating system releases it if its holder dies.
    """
    from filelock import FileLock, Timeout  # filelock imports asyncio, which readers do not need.

    with ExitStack() as stack:
        try:
            create_private_directory(directory)
            _check_no_other_files(directory)
            lock = FileLock(directory.resolve() / _LOCK_FILE_NAME, mode=0o600, is_singleton=True)
            stack.enter_context(lock.acquire(timeout=_LOCK_TIMEOUT_SECONDS))
        except Timeout as error:
            message = f"another program is still writing the model in {directory}"
            raise PersidError(message) from error
        except OSError as error:
            raise PersidError(f"cannot write {directory}: {error.strerror or error}") from error
        yield


def _deserialize_model(manifest: Manifest, arrays: Arrays) -> SavedModel:
    recognizer, metadata = deserialize_object(manifest["model"], arrays), dict(manifest["about"])
    if manifest["persid_format"] == 1 and isinstance(recognizer, dict):
        from persid.store.format_1 import convert_fusion  # This module imports torch.

        recognizer = convert_fusion(recognizer, metadata)
    if manifest["persid_format"] == 2:
        recognizer = convert_galleries(recognizer)
    detectors = deserialize_object(manifest["detectors"], arrays)
    return SavedModel(recognizer, metadata, detectors, manifest["checksum"])


def _check_no_other_files(directory: Path) -> None:
    """Raise an error if `directory` has visible files and is not a model's directory."""
    names = {path.name for path in directory.iterdir()}
    has_visible_files = any(
        name[0] != "." and not _ARRAY_FILE_PATTERN.fullmatch(name) for name in names
    )
    if has_visible_files and not {MANIFEST_FILE_NAME, _LOCK_FILE_NAME} <= names:
        try:
            read_manifest(directory)
        except PersidError:
            raise PersidError(
                f"{directory} contains other files; save to a new directory"
            ) from None


@contextmanager
def _replace_durably(path: Path) -> Iterator[Path]:
    """Replace `path` atomically, and flush its directory so that later writes cannot precede it."""
    with replace_atomically(path) as temporary_path:
        yield temporary_path
    with suppress(OSError):  # Windows cannot open a directory.
        descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _write_arrays(arrays: Arrays, path: Path) -> None:
    try:
        safetensors.numpy.save_file(arrays, path)
    except safetensors.SafetensorError as error:  # safetensors raises this error for a full disk.
        raise OSError(str(error)) from error


def _read_arrays(directory: Path, entry: Mapping[str, str]) -> Arrays:
    if not _ARRAY_FILE_PATTERN.fullmatch(entry["file"]):
        raise create_corruption_error(
            directory, "its manifest refers to a file that is not an array file of this model"
        )
    path = directory / entry["file"]
    if compute_file_digest(path) != entry["sha256"]:
        raise create_corruption_error(directory, f"{path.name} does not match its checksum")
    return safetensors.numpy.load_file(path)
