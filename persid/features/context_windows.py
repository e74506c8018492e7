"""Context windows of stacked frames, indexed on the recording's timeline and gathered lazily."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from persid.features.frontend import Frames, FrontEnd

MAX_WINDOW_SECONDS = 1 / 3


class ContextWindows(NamedTuple):
    """Overlapping windows, stored as indices into one feature matrix."""

    rows: Tensor  # (rows, features), one hop apart
    starts: Tensor  # (windows,) the index of each window's first row
    times: Tensor  # (windows,) start times in seconds


@dataclass(frozen=True)
class WindowLayout(ABC):
    """The interface by which encoders and datasets use a model's `stacking` settings."""

    frames: int = 1  # The number of frames per window.
    spacing: int = 1  # Hops between the frames of a window.
    stride: int = 1  # Hops between windows.

    @property
    def span(self) -> int:
        """The number of consecutive frames that one window covers."""
        return (self.frames - 1) * self.spacing + 1

    @abstractmethod
    def compute_window_seconds(self, front_end: FrontEnd) -> float:
        """Return the duration of the audio that one window of `front_end` frames depends on."""

    @abstractmethod
    def create_windows(self, frames: Frames, front_end: FrontEnd) -> ContextWindows:
        """Return the windows of a recording's `frames`."""

    def gather_windows(self, rows: Tensor, starts: Tensor) -> Tensor:
        """Return the windows of `rows` at `starts`, with shape (windows, frames, features)."""
        indices = starts[:, None] + torch.arange(0, self.span, self.spacing)
        return rows.index_select(0, indices.flatten()).unflatten(0, indices.shape)


def select_half_full_windows(frame_counts: Tensor, capacity: float) -> Tensor:
    """Return a mask of the `frame_counts` that reach half of `capacity`, or else of the largest."""
    return frame_counts >= min(capacity / 2, int(frame_counts.max()))
