"""Private and atomic file writes: a crash or a full disk leaves the previous file intact.

Nearly all of persid's files hold faces, voices, names or scores, so only their owner may read them.
"""

import json
import os
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from persid.core.errors import PersidError

TEMPORARY_NAME_PATTERN = re.compile(r"\.[0-9a-f]{32}\.partial")
"""Matches the file that a process leaves if it is killed inside `replace_atomically`."""

_STALE_TEMPORARY_SECONDS = 3600


def create_private_directory(path: Path) -> None:
    """Create `path` with mode 700. An existing directory keeps its permissions."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)


def validate_output_directory(path: Path) -> None:
    """Raise if `path` exists and is not a directory."""
    if path.exists() and not path.is_dir():
        raise PersidError(f"cannot write into {path}: it is a file; choose a directory")


def open_private(path: str, flags: int) -> int:
    """Open `path`, creating it with mode 600. Pass this function as the `opener` of `open`."""
    return os.open(path, flags, 0o600)


@contextmanager
def replace_atomically(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds.

    With `durable`, the content is flushed to disk before the rename. A process that is killed
    inside the block leaves the temporary file, so a slow writer should use `open_atomically`.
    """
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with _convert_write_errors(path):
            create_private_directory(path.parent)
            temporary_path.touch(mode=0o600)
            yield temporary_path
            with suppress(OSError):  # FAT file systems have no permissions.
                temporary_path.chmod(0o600)  # Some libraries recreate the file.
            if durable:
                with temporary_path.open("r+b") as file:
                    os.fsync(file.fileno())
            temporary_path.replace(path)
    finally:
        with suppress(OSError):
            temporary_path.unlink()


@contextmanager
def open_atomically(path: Path, mode: Literal["w", "wb"] = "wb", **options: Any) -> Iterator[Any]:
    """Yield an open file whose content replaces `path` if the block succeeds.

    The file has no name until the block ends, so the operating system deletes it if the process is
    killed. `options` are those of `open`, such as `encoding`.
    """
    with _convert_write_errors(path):
        create_private_directory(path.parent)
        with tempfile.TemporaryFile(f"{mode}+", dir=path.parent, **options) as file:
            yield file
            file.seek(0)
            with (
                replace_atomically(path) as temporary_path,
                temporary_path.open("wb") as temporary_file,
            ):
                shutil.copyfileobj(getattr(file, "buffer", file), temporary_file)


def remove_stale_temporary_files(directory: Path) -> None:
    """Delete the temporary files in `directory` that no writer has modified for an hour."""
    for path in directory.glob(".*.partial"):
        with suppress(OSError):  # Its writer has just renamed it, or it belongs to another user.
            is_stale = time.time() - path.stat().st_mtime > _STALE_TEMPORARY_SECONDS
            if is_stale and TEMPORARY_NAME_PATTERN.fullmatch(path.name):
                path.unlink()


def write_text(path: Path, text: str) -> None:
    """Replace `path` atomically with `text` in UTF-8."""
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, content: Mapping[str, Any], indent: int | None = 1) -> None:
    """Replace `path` atomically with `content` as JSON."""
    write_text(path, json.dumps(content, indent=indent) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """Return the JSON object in `path`, or an empty dictionary if the file does not exist."""
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError, NotADirectoryError:
        return {}
    except OSError as error:
        raise PersidError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise PersidError(f"{path} is corrupt: it is not valid JSON") from error
    if not isinstance(content, dict):
        raise PersidError(f"{path} is corrupt: it is not a JSON object")
    return content


@contextmanager
def _convert_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PersidError(f"cannot write {path}: {error.strerror or error}") from error
