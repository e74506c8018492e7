"""Records of which face a copied group photo was sorted by.

`cluster --copy-to` writes one hidden file into each group's directory, so the record follows the
directory when it is renamed. Entries are keyed by file content, so photos can be renamed too.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from persid.core.errors import PersidError
from persid.core.filesystem import read_json, write_json
from persid.core.hashing import compute_file_digest
from persid.core.sample import Box

FACE_HINTS_FILE_NAME = ".persid-faces.json"


def read_face_hint(path: Path) -> tuple[Box, ...]:
    """Return the boxes of the faces for which the photo at `path` was put in its directory.

    The result is empty if no record exists or if the photo's content has changed.
    """
    hints = _read_hints(path.parent)
    return hints.get(compute_file_digest(path), ()) if hints else ()


def write_face_hints(directory: Path, boxes_by_digest: Mapping[str, Sequence[Box]]) -> None:
    """Add `boxes_by_digest`, keyed by file SHA-256, to the record of `directory`."""
    hints = _read_hints(directory)
    updated_hints = {**hints, **{digest: tuple(boxes) for digest, boxes in boxes_by_digest.items()}}
    if updated_hints != hints:
        write_json(directory / FACE_HINTS_FILE_NAME, updated_hints, indent=None)


def _read_hints(directory: Path) -> Mapping[str, tuple[Box, ...]]:
    path = directory.absolute() / FACE_HINTS_FILE_NAME
    if not path.is_file():
        return {}
    status = path.stat()
    return _parse_hints(path, (status.st_ino, status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=8)
def _parse_hints(path: Path, revision: tuple[int, ...]) -> Mapping[str, tuple[Box, ...]]:
    """Parse the record at `path`. `revision` is only a cache key."""
    try:
        return {
            digest: tuple(Box(*map(float, box)) for box in boxes)
            for digest, boxes in read_json(path).items()
        }
    except (PersidError, TypeError, ValueError) as error:
        raise PersidError(f"{path} is corrupt or unreadable; delete it") from error
