"""Detection of frames in which a channel only repeats another: stereo, crosstalk or line echo."""

from itertools import permutations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from persid.core.sample import SAMPLE_RATE
from persid.detection.voice_activity import FRAME_SIZE
from persid.media.resampling import Waveform

_BINS = slice(100 * FRAME_SIZE // SAMPLE_RATE, 4000 * FRAME_SIZE // SAMPLE_RATE)
_CONTEXT_FRAMES = 25
_ECHO_DELAY_FRAMES = range(10)
_MIN_CORRELATION = 0.45  # Two spectrograms of the same source exceed this correlation.
# The bias favors earlier channels, so that a stereo signal does not alternate between the two.
_LEVEL_BIAS_DB = 3.0


def detect_crosstalk(block: Waveform) -> NDArray[np.bool_]:
    """Return which frames of `block` correlate with a louder channel.

    `block` has shape (samples, channels), and the result has shape (channels, frames).
    """
    channel_count = block.shape[1]
    is_crosstalk = np.zeros((channel_count, len(block) // FRAME_SIZE), bool)
    if channel_count == 1:
        return is_crosstalk
    window = np.hanning(FRAME_SIZE).astype(np.float32)
    frames = block.T.reshape(channel_count, -1, FRAME_SIZE) * window
    power = np.abs(np.fft.rfft(frames)[..., _BINS]) ** 2 + 1e-20
    levels_db = [
        10 * np.log10(_compute_moving_average(channel_power.sum(1))) - _LEVEL_BIAS_DB * channel
        for channel, channel_power in enumerate(power)
    ]
    # Unlike a logarithm, a root emphasizes the strong partials, which are all that a faint copy
    # retains above its noise.
    compressed_power = (power / power.max((1, 2), keepdims=True)) ** 0.2
    centered_spectrograms = [
        spectrogram - _compute_moving_average(spectrogram) for spectrogram in compressed_power
    ]
    norms = [
        np.sqrt(_compute_moving_average((spectrogram**2).sum(1))) + 1e-12
        for spectrogram in centered_spectrograms
    ]
    for source, target in permutations(range(channel_count), 2):
        is_louder = levels_db[source] > levels_db[target]
        for delay in _ECHO_DELAY_FRAMES if is_louder.any() else ():
            products = (
                np.roll(centered_spectrograms[source], delay, 0) * centered_spectrograms[target]
            ).sum(1)
            threshold = _MIN_CORRELATION * np.roll(norms[source], delay) * norms[target]
            is_crosstalk[target] |= is_louder & (_compute_moving_average(products) > threshold)
    return is_crosstalk


def _compute_moving_average(values: NDArray[np.floating]) -> NDArray[np.floating]:
    """Average `values` over `_CONTEXT_FRAMES` along the first axis."""
    padding = [(_CONTEXT_FRAMES // 2,) * 2] + [(0, 0)] * (values.ndim - 1)
    padded_values = np.pad(values, padding, "symmetric")
    return np.asarray(sliding_window_view(padded_values, _CONTEXT_FRAMES, axis=0).mean(-1))
