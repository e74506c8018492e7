"""Kaldi's log mel filter bank in NumPy, so that the pretrained voice encoder needs no torch."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from persid.core.sample import SAMPLE_RATE
from persid.media.resampling import Waveform

MEL_BAND_COUNT, WINDOW_LENGTH, HOP_LENGTH = 80, 400, 160

_FFT_SIZE = 512
_MIN_FREQUENCY_HZ = 20.0
_PREEMPHASIS = 0.97
_POVEY_WINDOW = (np.hanning(WINDOW_LENGTH) ** 0.85).astype(np.float32)


def compute_log_mel(waveform: Waveform, floor_db: float | None = None) -> NDArray[np.float32]:
    """Return log mel energies of shape (frames, 80), as Kaldi's defaults without dither do.

    `waveform` needs at least `WINDOW_LENGTH` samples. `floor_db` replaces Kaldi's fixed energy
    floor with one that many decibels below the mean energy.
    """
    frames = np.lib.stride_tricks.sliding_window_view(waveform, WINDOW_LENGTH)[::HOP_LENGTH]
    frames = frames - frames.mean(1, keepdims=True)
    padded_frames = np.zeros((len(frames), _FFT_SIZE), np.float32)
    emphasized_frames = padded_frames[:, 1:WINDOW_LENGTH]  # The window is 0 at the first sample.
    np.multiply(frames[:, :-1], -_PREEMPHASIS, out=emphasized_frames)
    emphasized_frames += frames[:, 1:]
    emphasized_frames *= _POVEY_WINDOW[1:] * _FFT_SIZE
    # Without `norm`, NumPy computes in float64.
    spectra = np.fft.rfft(padded_frames, norm="forward")
    squares = np.square(spectra.astype(np.complex64, copy=False).view(np.float32))
    power = squares[:, ::2] + squares[:, 1::2]
    energies = power @ _build_mel_filters()
    if floor_db is None:
        return np.asarray(np.log(np.maximum(energies, np.finfo(np.float32).eps)))
    floor = max(float(energies.mean()) * 10 ** (-floor_db / 10), 1e-30)
    return np.asarray(np.log(energies + floor))


@cache
def _build_mel_filters() -> NDArray[np.float32]:
    """Return filters of shape (bins, bands). Kaldi's are triangular in mels, not in hertz."""
    mels = np.log1p(np.fft.rfftfreq(_FFT_SIZE, 1 / SAMPLE_RATE) / 700)
    min_mel = np.log1p(_MIN_FREQUENCY_HZ / 700)
    edges, step = np.linspace(min_mel, mels[-1], MEL_BAND_COUNT + 2, retstep=True)
    filters = 1 - np.abs(mels[:, None] - edges[1:-1]) / step
    return np.asarray(filters.clip(0), np.float32)
