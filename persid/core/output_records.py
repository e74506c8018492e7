"""Records of the output files that persid wrote, which decide whether one may be replaced.

There is one record for each output path, in the user's cache directory. It holds the file's format
and SHA-256. It is named by a hash of the path, so it reveals no file name or content.
"""

import os
from contextlib import suppress
from pathlib import Path

from persid.core.cache import get_cache_directory
from persid.core.errors import PersidError
from persid.core.filesystem import create_private_directory, read_json, write_json
from persid.core.hashing import compute_file_digest, compute_fingerprint


def record_output(path: Path, output_format: str) -> None:
    """Record that persid wrote the current content of `path` in `output_format`."""
    # Without a record the next run asks for --overwrite, so a read-only cache is not an error.
    with suppress(OSError, PersidError):
        create_private_directory(get_cache_directory())
        write_json(
            _get_record_path(path), {"format": output_format, "sha256": compute_file_digest(path)}
        )


def get_recorded_format(path: Path) -> str | None:
    """Return the format in which persid wrote `path`, or None if it did not or the file changed."""
    with suppress(OSError, PersidError):
        record = read_json(_get_record_path(path))
        if record and record.get("sha256") == compute_file_digest(path):
            return record.get("format")
    return None


def _get_record_path(path: Path) -> Path:
    return get_cache_directory() / "outputs" / f"{compute_fingerprint(os.path.realpath(path))}.json"
