"""Frame-level voice activity detection by energy, signal-to-noise ratio and voicing."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import avg_pool1d

from persid.core.sample import SAMPLE_RATE
from persid.features import cepstra
from persid.features.pitch import track_pitch
from persid.media.resampling import Waveform

_DIGITAL_SILENCE_FRACTION = 1e-8  # A fraction of the mean frame energy.
_PITCH_WINDOW_LENGTH, _PITCH_HOP_LENGTH, _PITCH_FFT_SIZE = 800, 640, 1024
_STRONG_VOICING_THRESHOLD = 0.5
_LOG_POWER_TO_DB = 10 / math.log(10)


def find_audible_frames(energy: Tensor) -> Tensor:
    """Return a mask of `energy` without digital silence, which would bias the noise floor."""
    return energy > _DIGITAL_SILENCE_FRACTION * energy.mean()


def apply_energy_gate(energy: Tensor, percent: float, block_length: int) -> Tensor:
    """Return a mask of the blocks of `block_length` frames above `percent` of the mean energy."""
    is_audible = find_audible_frames(energy)
    block_means = avg_pool1d(energy[None], min(block_length, len(energy)), ceil_mode=True)[0]
    is_above_threshold = block_means > percent / 100 * energy[is_audible].mean()
    return is_above_threshold.repeat_interleave(block_length)[: len(energy)] & is_audible


def compute_band_snr(log_powers: Tensor, energy: Tensor) -> Tensor:
    """Return the mean SNR in dB of each frame of `log_powers`, over each band's 10th percentile."""
    is_audible = find_audible_frames(energy)
    if not is_audible.any():
        return torch.zeros_like(energy)
    noise_floor = _estimate_noise_floor(log_powers, energy)
    return (log_powers.mean(1) - noise_floor) * _LOG_POWER_TO_DB * is_audible


def _estimate_noise_floor(log_powers: Tensor, energy: Tensor) -> Tensor:
    frames = log_powers[find_audible_frames(energy)]
    if not len(frames):
        return log_powers.new_tensor(math.inf)
    frames = frames[:: 1 + len(frames) // 400]
    return frames.kthvalue(1 + len(frames) // 10, dim=0).values.mean()


def contains_voice(waveform: Waveform) -> bool:
    """Return whether `waveform` has voiced frames above its noise floor, unlike hiss or hum."""
    if len(waveform) < _PITCH_WINDOW_LENGTH:
        return False
    hop_length = min(_PITCH_HOP_LENGTH, max(80, len(waveform) // 40))
    frames = torch.tensor(waveform).unfold(0, _PITCH_WINDOW_LENGTH, hop_length)
    window = cepstra.create_window("hann", _PITCH_WINDOW_LENGTH)
    spectra = cepstra.compute_power_spectra(frames, window, _PITCH_FFT_SIZE)
    # The lowest bins are excluded, because they hold noise below 60 Hz.
    energy = spectra[:, 4:].sum(1)
    audible_energy = energy[find_audible_frames(energy)]
    if not len(audible_energy):
        return False
    noise_floor = audible_energy.kthvalue(1 + len(audible_energy) // 20).values
    _, voicing = track_pitch(spectra, SAMPLE_RATE, "hann", _PITCH_WINDOW_LENGTH)
    return bool(((voicing > _STRONG_VOICING_THRESHOLD) & (energy > 2 * noise_floor)).sum() >= 2)


class NoiseGate:
    """A causal detector of the frames of a stream that exceed the recent noise floor."""

    _BAND_COUNT = 12
    _HISTORY_FRAMES = 160
    _MIN_SNR_DB = 3.5
    _UPDATE_INTERVAL = 8  # Frames between noise floor estimates.
    # This fraction of the mean energy rejects breaths and echoes in a very quiet room.
    _MIN_ENERGY_FRACTION = 1e-4

    def __init__(self, frame_length: int) -> None:
        self._frame_length = frame_length
        self._history = torch.zeros(0, self._BAND_COUNT)
        self._frame_count, self._noise_floor, self._min_energy = 0, 0.0, 0.0

    def __call__(self, waveform: Waveform) -> NDArray[np.bool_]:
        """Return the speech mask of the next `waveform`, which holds a whole number of frames."""
        if not len(waveform):
            return np.zeros(0, bool)
        history_length = len(self._history)
        band_powers = torch.cat([self._history, self._compute_band_powers(waveform)])
        self._history = band_powers[-self._HISTORY_FRAMES - 2 :]
        # A three-frame average lowers the variation of stationary noise below the SNR of soft
        # speech. The shift by one frame keeps the average causal.
        shifted_powers = torch.cat([band_powers[:1], band_powers])
        band_powers = cepstra.compute_moving_average(shifted_powers, 3)[:-1]
        energy, log_powers = band_powers.sum(1), (band_powers + 1e-16).log()
        levels = log_powers[history_length:].mean(1).tolist()
        energies = energy[history_length:].tolist()
        speech_mask = np.zeros(len(levels), bool)
        for index, (level, frame_energy) in enumerate(zip(levels, energies, strict=True)):
            interval = self._UPDATE_INTERVAL
            if self._frame_count < interval or self._frame_count % interval == 0:
                end = history_length + index + 1
                recent_frames = slice(max(0, end - self._HISTORY_FRAMES), end)
                self._noise_floor = float(
                    _estimate_noise_floor(log_powers[recent_frames], energy[recent_frames])
                )
                self._min_energy = self._MIN_ENERGY_FRACTION * float(energy[recent_frames].mean())
            snr_db = (level - self._noise_floor) * _LOG_POWER_TO_DB
            speech_mask[index] = snr_db > self._MIN_SNR_DB and frame_energy > self._min_energy
            self._frame_count += 1
        return speech_mask

    def _compute_band_powers(self, waveform: Waveform) -> Tensor:
        length = self._frame_length
        frames = torch.tensor(waveform).view(-1, length)
        frames = frames - frames.mean(1, keepdim=True)
        spectra = cepstra.compute_power_spectra(
            frames, cepstra.create_window("hann", length), length
        )
        return spectra @ cepstra.create_filter_bank(
            SAMPLE_RATE, length, self._BAND_COUNT, 100.0, 3800.0, 1500.0, False
        )
