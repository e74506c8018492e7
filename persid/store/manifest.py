"""`model.json`: a model's structure, with its format version and checksums."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from persid.core.errors import PersidError
from persid.store.migrations import migrate_format_1, migrate_format_2

Manifest = dict[str, Any]

MANIFEST_FILE_NAME = "model.json"
FORMAT_VERSION = 3

MIGRATIONS: dict[int, Callable[[Manifest], Manifest]] = {1: migrate_format_1, 2: migrate_format_2}
"""For each earlier format, the function that converts its manifest to the next format."""


class CorruptModelError(PersidError):
    """A saved model whose files are damaged, so that replacing it loses nothing."""


def create_corruption_error(directory: Path, cause: str) -> CorruptModelError:
    """Return the error for the model in `directory`, which is corrupt as `cause` describes."""
    return CorruptModelError(
        f"the model in {directory} is corrupt: {cause}. Restore it from a copy, or train it again"
    )


def format_manifest(content: Manifest) -> tuple[str, str]:
    """Return the text of the manifest that holds `content`, and its checksum."""
    # A round trip through JSON makes the checksum cover exactly what a reader will parse.
    text = json.dumps({"persid_format": FORMAT_VERSION, **content}, default=_convert_to_json_value)
    manifest = json.loads(text)
    checksum = _compute_checksum(manifest)
    return json.dumps({**manifest, "checksum": checksum}, indent=1) + "\n", checksum


def read_manifest(directory: Path) -> Manifest:
    """Return the validated manifest in `directory`, migrated to the current format.

    Its `persid_format` and `checksum` are those of the file.
    """
    path = directory / MANIFEST_FILE_NAME
    try:
        manifest = json.loads(path.read_bytes())
    except OSError as error:
        raise PersidError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise create_corruption_error(directory, f"{path.name} is not valid JSON") from error
    version = manifest.get("persid_format") if isinstance(manifest, dict) else None
    if not isinstance(version, int) or version < min(MIGRATIONS):
        raise PersidError(f"{path} is corrupt, or is not a persid model")
    # The version is checked first, because a newer format may use another checksum.
    if version > FORMAT_VERSION:
        raise PersidError(
            f"the model in {directory} is from a newer persid (its format is {version}, and this "
            f"version reads up to {FORMAT_VERSION}). Upgrade persid to use it"
        )
    checksum = manifest.pop("checksum", None)
    if checksum != _compute_checksum(manifest):
        raise create_corruption_error(directory, f"{path.name} does not match its checksum")
    for source_version in range(version, FORMAT_VERSION):
        manifest = MIGRATIONS[source_version](manifest)
    return {**manifest, "checksum": checksum}


def _compute_checksum(manifest: Manifest) -> str:
    """Hash the values of `manifest`, not its text, so line endings and indentation may change."""
    return hashlib.sha256(json.dumps(manifest).encode()).hexdigest()


def _convert_to_json_value(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
