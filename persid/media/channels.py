"""Separation of the independent channels of a recording, such as the two ends of a call."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from persid.media.audio_decoder import decode_blocks
from persid.media.file_checks import MAX_STREAM_HOURS
from persid.media.resampling import (
    Waveform,
    check_finite_samples,
    compute_scatter_matrix,
    convert_audio_blocks,
    resample_channels,
    resize_blocks,
)

_MIN_RELATIVE_POWER = 1e-8  # A channel up to 80 dB below the loudest one is active.
_DUPLICATE_CORRELATION = 0.95  # Channels that correlate this well carry the same signal.


def stream_independent_channels(
    path: Path, max_hours: float = MAX_STREAM_HOURS
) -> Iterator[Waveform]:
    """Yield the audio of `path` in blocks of shape (frames, independent channels) at 16 kHz.

    With one independent channel, the samples equal those of `stream_audio`. A channel may be
    silent until the last minute, so a multichannel file is decoded twice.
    """
    mixing_matrix = _compute_mixing_matrix(path, max_hours)
    blocks = decode_blocks(path, max_hours)
    if mixing_matrix.shape[1] < 2:
        yield from (block[:, None] for block in convert_audio_blocks(blocks, str(path)))
        return
    for block in resample_channels(blocks):
        channels = block @ mixing_matrix
        yield channels - channels.mean(axis=0)


def _compute_mixing_matrix(path: Path, max_hours: float) -> NDArray[np.float32]:
    """Return the mixing weights of `path`, with shape (channels, independent channels).

    They average the duplicates of a channel, and drop silent channels.
    """
    blocks = decode_blocks(path, max_hours)
    first_block, _ = next(blocks)
    channel_count = first_block.shape[1]
    if channel_count == 1:
        return np.ones((1, 1), np.float32)
    scatter_matrix = np.zeros((channel_count, channel_count))
    later_blocks = (samples for samples, _ in blocks if samples.shape[1] == channel_count)
    for block in resize_blocks(chain([first_block], later_blocks), 1 << 16):
        check_finite_samples(block, str(path))
        scatter_matrix += compute_scatter_matrix(block)
    power = scatter_matrix.diagonal()
    is_unassigned = power > _MIN_RELATIVE_POWER * power.max()
    weights = []
    while is_unassigned.any():
        channel = is_unassigned.argmax()
        threshold = _DUPLICATE_CORRELATION * np.sqrt(power[channel] * power)
        is_duplicate = is_unassigned & (np.abs(scatter_matrix[channel]) >= threshold)
        weights.append(is_duplicate * np.sign(scatter_matrix[channel]) / is_duplicate.sum())
        is_unassigned &= ~is_duplicate
    return np.array(weights, np.float32).reshape(-1, channel_count).T
