"""Input size limits, and the checks that every decoder makes before it opens a file.

Each limit is enforced before the work that it guards.
"""

import re
import stat
from pathlib import Path

from persid.core.errors import UnreadableFileError

MAX_IMAGE_PIXELS = 210_000_000
"""Above the 200 megapixels of the largest phone cameras."""

MAX_FRAME_PIXELS = 36_000_000
"""The limit for a video frame, above 8K."""

MAX_SAMPLE_HOURS = 4
"""The limit for a recording or video that is loaded as one sample."""

MAX_STREAM_HOURS = 48
"""The limit for a recording that is streamed, as in diarization."""

MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 4_000, 768_000
MAX_CHANNELS = 64
MAX_DIRECTORY_DEPTH = 32

_HEADER_BYTES = 2048  # This exceeds the text header of a NIST SPHERE file.
_BINARY_BYTE_PATTERN = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")


def read_header(path: Path) -> bytes:
    """Return the first bytes of `path`, which must be a readable, non-empty regular file."""
    try:
        mode = path.stat().st_mode
        if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):  # Opening a named pipe would block.
            raise UnreadableFileError(str(path), "not a regular file")
        with path.open("rb", buffering=0) as file:
            header = file.read(_HEADER_BYTES)
    except FileNotFoundError:
        raise UnreadableFileError(str(path), "no such file or directory") from None
    except (OSError, ValueError) as error:
        raise UnreadableFileError(str(path), format_error_cause(error)) from error
    if not header:
        raise UnreadableFileError(str(path), "the file is empty")
    return header


def is_text(header: bytes) -> bool:
    """Return whether `header` is free of control bytes that text files do not contain."""
    return not _BINARY_BYTE_PATTERN.search(header)


def get_file_size(path: Path) -> int:
    """Return the size of `path` in bytes, or 0 if it is missing, which its decoder reports."""
    try:
        return path.stat().st_size
    except OSError:
        return 0


def format_error_cause(error: Exception) -> str:
    """Return the message of a library's `error` as a lowercase clause without a final period."""
    message = str(getattr(error, "strerror", None) or error or type(error).__name__).rstrip(". ")
    return message[:1].lower() + message[1:]
