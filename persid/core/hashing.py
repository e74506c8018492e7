"""Content hashes for cache keys and derived seeds."""

import hashlib
from pathlib import Path

import numpy as np


def compute_fingerprint(*values: object) -> str:
    """Return the SHA-256 of `values`, each an array or an object that its `repr` determines."""
    digest = hashlib.sha256()
    for value in values:
        if isinstance(value, np.ndarray):
            digest.update(f"{value.dtype}{value.shape}".encode())
            digest.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        else:
            digest.update(repr(value).encode())
        digest.update(b"\0")
    return digest.hexdigest()


def compute_file_digest(path: Path) -> str:
    """Return the SHA-256 of the content of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def derive_seed(*values: object) -> int:
    """Return a 31-bit seed that `values` determine."""
    return int(compute_fingerprint(*values)[:8], 16) >> 1
