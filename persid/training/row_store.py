"""An append-only table of tensor rows that moves from memory to a file when it grows large."""

import math
import os
import tempfile
import weakref
from pathlib import Path

import torch
from torch import Tensor

MAX_MEMORY_BYTES = 96 << 20


class RowStore:
    """Rows of equal shape, which any process with a pickled copy can read until `close`.

    The file is read and not memory-mapped, because mapped pages count as the process's memory.
    It is created in `directory`, because the system's temporary directory may be in memory.
    """

    def __init__(self, directory: Path | None = None) -> None:
        self.directory = directory
        self.path: Path | None = None
        self.row_shape: tuple[int, ...] = ()
        self.dtype = torch.uint8
        self._row_count = 0
        # A bytearray grows in place, whereas concatenating tensors would double the peak memory.
        self._buffer = bytearray()

    def __len__(self) -> int:
        return self._row_count

    def __getitem__(self, indices: Tensor) -> Tensor:
        return self.read_slices(indices, 1)[:, 0]

    def extend(self, rows: Tensor) -> None:
        """Append `rows`, shaped (row count, *row_shape)."""
        self.row_shape, self.dtype = tuple(rows.shape[1:]), rows.dtype
        self._row_count += len(rows)
        self._buffer += rows.contiguous().numpy().tobytes()
        if self.path is None and len(self._buffer) > MAX_MEMORY_BYTES:
            if self.directory:
                self.directory.mkdir(0o700, parents=True, exist_ok=True)
            descriptor, filename = tempfile.mkstemp(".rows", "persid-", self.directory)
            os.close(descriptor)
            self.path = Path(filename)
            weakref.finalize(self, self.path.unlink, missing_ok=True)
        if self.path:
            with self.path.open("ab") as file:
                file.write(self._buffer)
            self._buffer = bytearray()

    def read_slices(self, starts: Tensor, length: int) -> Tensor:
        """Return the `length` rows from each of `starts`, as (len(starts), length, *row_shape)."""
        row_size = math.prod(self.row_shape)
        if self.path is None:
            values = torch.frombuffer(self._buffer, dtype=self.dtype)
            slices = values.unfold(0, length * row_size, row_size).index_select(0, starts)
        else:
            slices = torch.empty(len(starts), length * row_size, dtype=self.dtype)
            offsets = (starts * row_size * self.dtype.itemsize).tolist()
            with self.path.open("rb", buffering=0) as file:
                for offset, destination in zip(offsets, slices.numpy(), strict=True):
                    file.seek(offset)
                    if file.readinto(destination) != destination.nbytes:
                        raise OSError(f"{self.path} was truncated while it was in use")
        return slices.view(len(starts), length, *self.row_shape)

    def close(self) -> None:
        """Free the memory and delete the file."""
        self._buffer = bytearray()
        if self.path:
            self.path.unlink(missing_ok=True)
