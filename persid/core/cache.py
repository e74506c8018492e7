"""A least-recently-used cache of arrays, in memory and optionally on disk."""

import hashlib
import os
import re
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs
import safetensors.numpy
from numpy.typing import NDArray

from persid.core.errors import PersidError
from persid.core.filesystem import TEMPORARY_NAME_PATTERN, replace_atomically
from persid.core.hashing import compute_fingerprint

Arrays = dict[str, NDArray[Any]]

CACHE_VERSION = 3
"""Part of every key. Increment it when unchanged settings produce different arrays."""

_CHECKSUM_BYTES = 32
_ENTRY_OVERHEAD_BYTES = 1024
_ENTRY_SUFFIX = ".entry"
_ENTRY_NAME_PATTERN = re.compile(r"[0-9a-f]{64}\.entry")
_USAGE_AFTER_EVICTION = 0.8  # A fraction of the size limit. The margin keeps evictions infrequent.


class _EntryFile(NamedTuple):
    access_time: float
    byte_count: int
    path: str


def get_cache_directory() -> Path:
    """Return `PERSID_CACHE`, or the platform's cache directory for the user."""
    return Path(os.environ.get("PERSID_CACHE") or platformdirs.user_cache_dir("persid"))


class Cache:
    """A thread-safe and process-safe cache of arrays, keyed by content and settings.

    Callers share the entries, so they must not modify one in place.

    Args:
        directory: Location of the disk entries. With None, nothing is written to disk.
        max_disk_bytes: Disk usage above which entries are evicted.
        max_memory_bytes: Memory usage above which entries are evicted.
    """

    def __init__(
        self,
        directory: Path | None = None,
        max_disk_bytes: int = 4 << 30,
        max_memory_bytes: int = 384 << 20,
    ) -> None:
        self.directory = directory
        self.max_disk_bytes = max_disk_bytes
        self.max_memory_bytes = max_memory_bytes
        self._memory_entries: OrderedDict[str, Arrays] = OrderedDict()
        self._memory_bytes = 0
        self._disk_bytes: int | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type[Cache], tuple[Path | None, int, int]]:
        return Cache, (self.directory, self.max_disk_bytes, self.max_memory_bytes)

    def get_or_compute(
        self, key: object, compute: Callable[[], Arrays], *, disk: bool = True
    ) -> Arrays:
        """Return the entry for `key`, calling `compute` on a cache miss.

        Pass `disk=False` for arrays that are faster to compute than to read.
        """
        digest = compute_fingerprint(CACHE_VERSION, key)
        if (arrays := self._load_entry(digest, disk)) is None:
            self._store_entry(digest, arrays := compute(), disk)
        return arrays

    def get_or_compute_batch(
        self, keys: Sequence[object], compute: Callable[[list[int]], Iterable[Arrays]]
    ) -> list[Arrays]:
        """Return the entry for each of `keys`.

        `compute` is called at most once, with the indices of the cache misses, and returns their
        entries in that order.
        """
        digests = [compute_fingerprint(CACHE_VERSION, key) for key in keys]
        entries = {
            digest: arrays for digest in digests if (arrays := self._load_entry(digest, True))
        }
        if miss_indices := [index for index, digest in enumerate(digests) if digest not in entries]:
            for index, arrays in zip(miss_indices, compute(miss_indices), strict=True):
                entries[digests[index]] = arrays
                self._store_entry(digests[index], arrays, True)
        return [entries[digest] for digest in digests]

    def compute_disk_usage(self) -> int:
        """Return the total size of the disk entries in bytes."""
        return sum(file.byte_count for file in self._list_files())

    def clear(self) -> None:
        """Delete the disk entries, and no other file in `directory`."""
        for file in self._list_files() + self._list_files(TEMPORARY_NAME_PATTERN):
            Path(file.path).unlink(missing_ok=True)
        self._disk_bytes = None

    def _get_entry_path(self, digest: str, use_disk: bool) -> Path | None:
        return self.directory / f"{digest}{_ENTRY_SUFFIX}" if use_disk and self.directory else None

    def _load_entry(self, digest: str, use_disk: bool) -> Arrays | None:
        with self._lock:
            if digest in self._memory_entries:
                self._memory_entries.move_to_end(digest)
                return self._memory_entries[digest]
        path = self._get_entry_path(digest, use_disk)
        if (arrays := _read_entry(path) if path else None) is not None:
            self._store_in_memory(digest, arrays)
        return arrays

    def _store_entry(self, digest: str, arrays: Arrays, use_disk: bool) -> None:
        if path := self._get_entry_path(digest, use_disk):
            self._store_on_disk(path, arrays)
        self._store_in_memory(digest, arrays)

    def _store_in_memory(self, digest: str, arrays: Arrays) -> None:
        with self._lock:
            if digest not in self._memory_entries:
                self._memory_entries[digest] = arrays
                self._memory_bytes += _count_bytes(arrays)
            # The newest entry is kept even if it exceeds the limit, so that the chunks of one
            # long recording do not each decode it again.
            while self._memory_bytes > self.max_memory_bytes and len(self._memory_entries) > 1:
                self._memory_bytes -= _count_bytes(self._memory_entries.popitem(last=False)[1])

    def _store_on_disk(self, path: Path, arrays: Arrays) -> None:
        payload = safetensors.numpy.save(
            {name: np.require(array, requirements="C") for name, array in arrays.items()}
        )
        # An unwritable cache must only slow the run down, not fail it.
        with suppress(OSError, PersidError):
            with (
                replace_atomically(path, durable=False) as temporary_path,
                temporary_path.open("wb") as file,
            ):
                file.writelines((hashlib.sha256(payload).digest(), payload))
            with self._lock:
                if self._disk_bytes is None:
                    self._disk_bytes = self.compute_disk_usage()
                else:
                    self._disk_bytes += len(payload)
                if self._disk_bytes > self.max_disk_bytes:
                    self._disk_bytes = self._evict_files()

    def _evict_files(self) -> int:
        """Delete the least recently used disk entries, and return the remaining bytes."""
        files = sorted(self._list_files())
        total_bytes = sum(file.byte_count for file in files)
        for file in files:
            if total_bytes <= _USAGE_AFTER_EVICTION * self.max_disk_bytes:
                break
            Path(file.path).unlink(missing_ok=True)
            total_bytes -= file.byte_count
        return total_bytes

    def _list_files(self, pattern: re.Pattern[str] = _ENTRY_NAME_PATTERN) -> list[_EntryFile]:
        """List the files that match `pattern`; `directory` may also contain the user's files."""
        files = []
        with suppress(FileNotFoundError, NotADirectoryError):
            for directory_entry in os.scandir(self.directory) if self.directory else ():
                with suppress(FileNotFoundError):  # Another process may have evicted the entry.
                    if pattern.fullmatch(directory_entry.name) and directory_entry.is_file(
                        follow_symlinks=False
                    ):
                        status = directory_entry.stat()
                        files.append(
                            _EntryFile(status.st_mtime, status.st_size, directory_entry.path)
                        )
        return files


def _count_bytes(arrays: Arrays) -> int:
    return _ENTRY_OVERHEAD_BYTES + sum(array.nbytes for array in arrays.values())


def _read_entry(path: Path) -> Arrays | None:
    """Return the arrays in `path`, or None if the file is missing or corrupt."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    payload = content[_CHECKSUM_BYTES:]
    if hashlib.sha256(payload).digest() != content[:_CHECKSUM_BYTES]:
        return None
    with suppress(OSError):
        path.touch()
    return safetensors.numpy.load(payload)
