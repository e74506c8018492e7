"""The settings by which a frame-level voice network stacks frames into context windows."""

from dataclasses import dataclass

import torch

from persid.core.registry import serializable
from persid.core.validation import validate_minimum
from persid.features.context_windows import ContextWindows, WindowLayout, select_half_full_windows
from persid.features.frontend import Frames, FrontEnd

_DELTA_CONTEXT = 2  # The number of frames on each side.


@serializable("stacking")
@dataclass(frozen=True)
class Stacking(WindowLayout):
    """The layout of the context windows that a frame-level network receives."""

    def __post_init__(self) -> None:
        validate_minimum(self, 1, "frames", "spacing", "stride")

    def find_inactive_settings(self) -> dict[str, str]:
        """Map each setting that has no effect under the other settings to the reason."""
        return {"spacing": "frames is 1"} if self.frames == 1 else {}

    def compute_window_seconds(self, front_end: FrontEnd) -> float:
        """Return a window's receptive field, including the deltas and smoothing of `front_end`."""
        delta_order = 2 if front_end.double_deltas else 1 if front_end.deltas else 0
        hop_count = self.span - 1 + 2 * delta_order * _DELTA_CONTEXT + front_end.smooth - 1
        return (hop_count * front_end.hop + front_end.window) / front_end.rate

    def create_windows(self, frames: Frames, front_end: FrontEnd) -> ContextWindows:
        """Return the windows of `frames` that start on speech and are at least half speech.

        The last frame before a pause is repeated in place of the dropped frames. Concatenating
        across the pause would make a window cover more time than `compute_window_seconds` states.
        """
        features, times = frames
        if not len(features):
            return ContextWindows(features, times.long(), times)
        positions = (times.double() * (front_end.rate / front_end.hop)).round().long()
        positions -= positions[0].item()
        repeat_counts = positions.diff(append=positions[-1:] + self.span).clamp(1, self.span)
        window_ends = torch.searchsorted(positions, positions + self.span)
        speech_counts = window_ends - torch.arange(len(positions))
        indices = select_half_full_windows(speech_counts, self.span).nonzero()[:: self.stride, 0]
        starts = (repeat_counts.cumsum(0) - repeat_counts)[indices]
        return ContextWindows(features.repeat_interleave(repeat_counts, 0), starts, times[indices])
