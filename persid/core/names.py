"""Validation, normalization and ordering of the names of people, sessions and files."""

import re
import unicodedata
from collections.abc import Iterable

from persid.core.errors import PersidError

MAX_NAME_LENGTH = 200

# Pasted names often contain zero-width spaces, soft hyphens and direction marks. Zero-width
# joiners are kept, because Persian and Indic spellings require them.
_INVISIBLE_PATTERN = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")


def normalize_name(name: str) -> str:
    """Apply NFC to `name`, delete invisible characters and collapse whitespace."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE_PATTERN.sub("", name)).split())


def replace_whitespace(text: str) -> str:
    """Replace each whitespace character of `text` with `_`, for a space-separated format."""
    return re.sub(r"\s", "_", text)


def validate_name(name: object) -> str:
    """Return the normalized person's `name`, or raise `PersidError` if it is invalid."""
    text = str(name).strip()
    if any(unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") for character in text):
        raise PersidError(
            f"the name {text[:MAX_NAME_LENGTH]!r} contains a line break or a control character"
        )
    text = normalize_name(text)
    if not isinstance(name, str | int) or not 0 < len(text) <= MAX_NAME_LENGTH:
        raise PersidError(
            f"a person's name must be text of 1 to {MAX_NAME_LENGTH} characters, "
            f"got a {type(name).__name__} of {len(text)} characters"
        )
    return text


def get_natural_sort_key(name: str) -> tuple[list[str | int], str]:
    """Return a case-insensitive sort key for `name`, under which `2` precedes `10`."""
    tokens = re.split(r"([0-9]+)", name.casefold())
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)], name


def format_name_list(names: Iterable[object], max_count: int = 3) -> str:
    """Join the first `max_count` of `names` for a message, and count the remainder."""
    texts = [str(name) for name in names]
    suffix = f" and {len(texts) - max_count} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + suffix
