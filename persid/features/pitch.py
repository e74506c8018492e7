"""Pitch and voicing estimation by window-corrected autocorrelation, computed from spectra."""

import math
from functools import cache

import torch
from torch import Tensor

from persid.features.cepstra import create_window

VOICING_THRESHOLD = 0.45
"""The voicing strength above which a frame is voiced."""

_MIN_PITCH_HZ, _MAX_PITCH_HZ = 60.0, 500.0
_CANDIDATE_COUNT = 128
_HARMONIC_RANGE_HZ = (50, 1500)
# The bonus favors the higher pitch, because a signal also repeats at twice its period.
_OCTAVE_BONUS = 0.15


def track_pitch(
    power_spectra: Tensor, sample_rate: int, window_type: str, window_length: int
) -> tuple[Tensor, Tensor]:
    """Return the log F0 and the voicing strength, in [0, 1], of each row of `power_spectra`."""
    fft_size = 2 * (power_spectra.shape[1] - 1)
    first_bin, basis, log_f0 = _create_basis(sample_rate, fft_size, window_type, window_length)
    # With powers instead of magnitudes, one strong formant would be mistaken for the pitch.
    magnitudes = power_spectra[:, first_bin : first_bin + len(basis)].sqrt()
    correlations = (
        magnitudes @ basis.to(magnitudes) / magnitudes.sum(1, keepdim=True).clamp_min(1e-20)
    )
    neighborhood = correlations[:, :-2], correlations[:, 1:-1], correlations[:, 2:]
    previous_values, current_values, next_values = neighborhood
    log_f0 = log_f0.to(magnitudes)
    octave_bonus = _OCTAVE_BONUS / math.log(2) * log_f0[1:-1]
    peak_scores = (current_values + octave_bonus) * (
        current_values >= torch.maximum(previous_values, next_values)
    )
    peak_indices = peak_scores.max(1, keepdim=True).indices
    # Parabolic interpolation refines the peak between candidates.
    left_value, peak, right_value = (
        values.gather(1, peak_indices)[:, 0] for values in neighborhood
    )
    offset = (
        0.5 * (left_value - right_value) / (left_value - 2 * peak + right_value).clamp_max(-1e-9)
    ).clamp(-1, 1)
    return log_f0[peak_indices[:, 0] + 1] + offset * (log_f0[1] - log_f0[0]), peak.clamp(0, 1)


@cache
def _create_basis(
    sample_rate: int, fft_size: int, window_type: str, window_length: int
) -> tuple[int, Tensor, Tensor]:
    """Return the first used bin of `fft_size`, a (bins, candidates) cosine basis and log F0s."""
    # The window must contain more than two periods.
    min_hz = min(max(_MIN_PITCH_HZ, 2.4 * sample_rate / window_length), _MAX_PITCH_HZ / 2)
    log_range = math.log(0.97 * min_hz), math.log(1.03 * _MAX_PITCH_HZ)
    log_f0 = torch.linspace(*log_range, _CANDIDATE_COUNT)
    first_bin, last_bin = (math.ceil(hz * fft_size / sample_rate) for hz in _HARMONIC_RANGE_HZ)

    def compute_cosines(frequencies: Tensor) -> Tensor:
        return torch.cos(2 * math.pi * frequencies[:, None] / log_f0.exp())

    # The autocorrelation of a periodic signal at each lag, given the window's main lobe.
    lobe_frequencies = torch.linspace(-2, 2, 41) * sample_rate / window_length
    phases = 2j * math.pi * lobe_frequencies[:, None] * torch.arange(window_length) / sample_rate
    response = (create_window(window_type, window_length) * phases.exp()).sum(1).abs()
    correction = (response @ compute_cosines(lobe_frequencies) / response.sum()).clamp_min(0.5)
    bin_frequencies = torch.arange(first_bin, last_bin) * sample_rate / fft_size
    return first_bin, compute_cosines(bin_frequencies) / correction, log_f0
