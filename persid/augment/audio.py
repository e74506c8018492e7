"""Waveform augmentation: speed, reverberation, channel, additive noise and SpecAugment."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Generator, Tensor

from persid.augment.audio_files import AudioDirectory
from persid.augment.rng import sample_bernoulli, sample_uniform
from persid.augment.spec_augment import apply_spec_augment
from persid.core.errors import PersidError
from persid.core.registry import TRANSIENT, serializable
from persid.core.sample import SAMPLE_RATE
from persid.core.validation import validate_minimum

_TELEPHONE_BAND_HZ = (300, 3400)
_CHANNEL_BAND_COUNT = 128  # The band count of the equalizer that restores a recording's channel.
_QUANTIZATION_SNR_DB = (6, 22)
_STFT_SIZE = 512


@serializable("audio_augment")
@dataclass(frozen=True)
class AudioAugment:
    """The random transforms that make the augmented copies of a recording.

    Attributes:
        copies: Number of augmented copies of each recording, in addition to the original.
        noise: Probability of additive noise, on a copy that is neither telephone nor quantized.
        snr_low: Lowest signal-to-noise ratio of that noise, in dB.
        snr_high: Highest signal-to-noise ratio of that noise, in dB.
        reverb: Probability of reverberation.
        reverb_seconds: Longest RT60 of a synthetic room, and longest impulse response.
        channel_db: Largest gain or attenuation of a smooth equalizer curve.
        telephone: Fraction of the copies, the last ones, that are limited to the telephone band.
        quantise: Fraction of the copies, before those, that are coarsely quantized.
        speed: Largest relative speed change of a copy, which keeps its speaker's label.
        spec_augment: Whether to apply one time mask and one frequency mask.
        speed_classes: Speed factors, such as [0.9, 1.1], at each of which every speaker is a new
            class. Only waveform networks use them.
        noise_directory: Directory of noise recordings that replace the synthetic colored noise.
        rir_directory: Directory of room impulse responses that replace the synthetic rooms.
    """

    copies: int = 0
    noise: float = 0.0
    snr_low: float = 8.0
    snr_high: float = 25.0
    reverb: float = 0.0
    reverb_seconds: float = 0.6
    channel_db: float = 0.0
    telephone: float = 0.0
    quantise: float = 0.0
    speed: float = 0.0
    spec_augment: bool = False
    speed_classes: Sequence[float] = ()
    # A saved model must not depend on the training machine's files, so these are not saved, and
    # later enrollments use the synthetic noise and rooms.
    noise_directory: str | None = field(default=None, metadata=TRANSIENT)
    rir_directory: str | None = field(default=None, metadata=TRANSIENT)
    _noise_files: AudioDirectory | None = field(default=None, init=False, compare=False)
    _rir_files: AudioDirectory | None = field(default=None, init=False, compare=False)

    def __post_init__(self) -> None:
        validate_minimum(self, 0, "copies", "noise", "reverb", "channel_db", "speed")
        validate_minimum(self, 0, "telephone", "quantise")
        validate_minimum(self, 0.01, "reverb_seconds")
        if self.speed >= 1:
            raise PersidError(f"speed must be a relative change below 1, got {self.speed}")
        factors = tuple(self.speed_classes)
        object.__setattr__(self, "speed_classes", factors)  # A list would be unhashable.
        if len({1, *factors}) <= len(factors) or not all(0.5 <= factor <= 2 for factor in factors):
            raise PersidError(
                "speed_classes must be distinct factors in [0.5, 2] other than 1, "
                f"got {list(factors)}"
            )
        object.__setattr__(self, "_noise_files", self._open_directory("noise_directory", "noise"))
        object.__setattr__(self, "_rir_files", self._open_directory("rir_directory", "reverb"))

    def __call__(self, waveform: Tensor, generator: Generator, copy_number: int = 0) -> Tensor:
        """Return an augmented copy of `waveform`, which must be on the CPU.

        With a `copy_number`, counted from 1, the `telephone` and `quantise` fractions are
        stratified over the copies, so that even a person with one recording gets each type.
        """
        quantile = float(sample_uniform(generator, 0, 1))
        if copy_number:
            quantile = (self.copies - copy_number + quantile) / self.copies
        if quantile < self.telephone:
            augmented_waveform = self._apply_filters(waveform, generator, telephone=True)
        elif quantile < self.telephone + self.quantise:
            augmented_waveform = _quantize_waveform(
                self._apply_filters(waveform, generator), generator
            )
        else:
            add_noise = bool(sample_bernoulli(generator, self.noise))
            augmented_waveform = self._apply_filters(waveform, generator, add_noise=add_noise)
        return (
            _mask_spectrogram(augmented_waveform, generator)
            if self.spec_augment
            else augmented_waveform
        )

    def find_inactive_settings(self) -> dict[str, str]:
        """Return the reason for each setting that has no effect, given the values of the others."""
        reasons = {} if self.noise else dict.fromkeys(("snr_low", "snr_high"), "noise is 0")
        if not self.reverb:
            reasons["reverb_seconds"] = "reverb is 0"
        if not self.copies:
            reasons |= dict.fromkeys(vars(self).keys() - {"copies"}, "copies is 0")
        return reasons | {"speed_classes": "only a network that is trained on waveforms uses it"}

    def _open_directory(self, setting_name: str, probability_name: str) -> AudioDirectory | None:
        if (directory := getattr(self, setting_name)) is None:
            return None
        probability = getattr(self, probability_name)
        if not (self.copies and probability):
            raise PersidError(
                f"{setting_name} has no effect with copies={self.copies} and "
                f"{probability_name}={probability}; set both above 0"
            )
        return AudioDirectory(directory, setting_name)

    def _apply_filters(
        self,
        waveform: Tensor,
        generator: Generator,
        add_noise: bool = False,
        telephone: bool = False,
    ) -> Tensor:
        """Apply reverberation, equalization, noise and speed change to `waveform` spectrally."""
        if not (add_noise or telephone or self.reverb or self.channel_db or self.speed):
            return waveform
        fft_size = _round_up_fft_size(len(waveform) + int(self.reverb_seconds * SAMPLE_RATE))
        spectrum = _compute_spectrum(waveform, fft_size)
        frequencies = torch.fft.rfftfreq(fft_size, 1 / SAMPLE_RATE)
        if sample_bernoulli(generator, self.reverb):
            spectrum *= _compute_spectrum(self._sample_rir(generator), fft_size)
        if self.channel_db:
            gains_db = sample_uniform(generator, -self.channel_db, self.channel_db, 8)
            spectrum *= _interpolate_gains(gains_db.to(waveform), frequencies)
        if add_noise:
            spectrum += self._sample_noise(spectrum, frequencies, len(waveform), generator)
        if telephone:
            low, high = _TELEPHONE_BAND_HZ
            high_pass = ((frequencies - low) / 30).sigmoid()
            spectrum *= high_pass * ((high - frequencies) / 30).clamp(-30).sigmoid()
        # An inverse FFT of another size resamples the signal, which changes its speed.
        speed_factor = 1 + float(sample_uniform(generator, -self.speed, self.speed))
        output_size = _round_up_fft_size(int(fft_size * speed_factor), 256)
        return _invert_spectrum(spectrum, output_size)[: len(waveform) * output_size // fft_size]

    def _sample_rir(self, generator: Generator) -> Tensor:
        """Return a unit-energy impulse response that starts with the direct sound."""
        if self._rir_files:
            response = self._rir_files.sample_waveform(generator)
            response = response[response.abs().argmax() :][: int(self.reverb_seconds * SAMPLE_RATE)]
        else:  # The synthetic tail is Gaussian noise that decays by 60 dB.
            rt60 = float(sample_uniform(generator, 0.25, 1)) * self.reverb_seconds
            length = int(rt60 * SAMPLE_RATE)
            response = torch.randn(length, generator=generator) * torch.logspace(0, -3, length)
            response *= sample_uniform(generator, 0.3, 1) / response.norm()
            response[0] = 1
        return response / response.norm()

    def _sample_noise(
        self, spectrum: Tensor, frequencies: Tensor, length: int, generator: Generator
    ) -> Tensor:
        """Return the spectrum of noise at a random SNR for a signal of `length` samples."""
        fft_size = 2 * (len(spectrum) - 1)
        if self._noise_files:
            recording = self._noise_files.sample_waveform(generator)
            start = int(torch.randint(len(recording), (), generator=generator))
            segment = recording[torch.arange(start, start + fft_size) % len(recording)]
            noise = torch.view_as_real(_compute_spectrum(segment.to(frequencies), fft_size))
        else:  # The spectral slope ranges from slightly blue to nearly brown noise.
            slope = float(sample_uniform(generator, -0.8, 0.2))
            noise = torch.randn(len(spectrum), 2, generator=generator).to(frequencies)
            noise *= (frequencies[:, None] + 100) ** slope
        snr_db = float(sample_uniform(generator, self.snr_low, self.snr_high))
        norm_ratio = torch.view_as_real(spectrum).norm() / noise.norm().clamp_min(1e-12)
        # The noise fills the whole FFT, and the signal only `length` samples of it.
        scaled_noise = torch.view_as_complex(noise * (norm_ratio * 10 ** (-snr_db / 20)))
        return scaled_noise * math.sqrt(fft_size / length)


def resample_to_length(waveform: Tensor, length: int) -> Tensor:
    """Resample `waveform` to `length` samples, which changes its tempo and pitch together."""
    if len(waveform) == length:
        return waveform
    return _invert_spectrum(_compute_spectrum(waveform, len(waveform)), length) * (
        length / len(waveform)
    )


def create_impostor_waveform(
    waveform: NDArray[np.float32], stretch_factor: float
) -> NDArray[np.float32]:
    """Slow `waveform` down by `stretch_factor`, and restore its long-term spectrum.

    The result is a pseudo-impostor with the same room and microphone response.
    """
    fft_size = _round_up_fft_size(max(len(waveform), 8 * _CHANNEL_BAND_COUNT), 4)
    output_size = _round_up_fft_size(int(fft_size * stretch_factor), 64)
    spectrum = _compute_spectrum(torch.from_numpy(waveform), fft_size).numpy()
    stretched_spectrum = np.zeros(output_size // 2 + 1, spectrum.dtype)
    stretched_spectrum[: len(spectrum)] = spectrum[: len(stretched_spectrum)]
    band_gains = _compute_band_levels(spectrum) / _compute_band_levels(stretched_spectrum)
    band_positions = np.linspace(-0.5, _CHANNEL_BAND_COUNT - 0.5, len(stretched_spectrum))
    stretched_spectrum *= np.interp(band_positions, np.arange(_CHANNEL_BAND_COUNT), band_gains)
    output_length = len(waveform) * output_size // fft_size
    return _invert_spectrum(torch.from_numpy(stretched_spectrum), output_size)[
        :output_length
    ].numpy()


def _compute_spectrum(waveform: Tensor, fft_size: int) -> Tensor:
    """Return the real FFT of `waveform`, zero-padded to `fft_size`.

    SciPy caches the plan of each size. torch plans every call, which takes three times as long as
    the transform of one recording.
    """
    from scipy.fft import rfft  # Prediction does not need this slow import.

    return torch.from_numpy(rfft(waveform.numpy(), fft_size))


def _invert_spectrum(spectrum: Tensor, length: int) -> Tensor:
    """Return the inverse real FFT of `spectrum`, with `length` samples."""
    from scipy.fft import irfft

    return torch.from_numpy(irfft(spectrum.numpy(), length))


def _compute_band_levels(spectrum: NDArray[np.complexfloating]) -> NDArray[np.float64]:
    """Return the RMS magnitude of `spectrum` in bands of equal width."""
    edges = np.arange(_CHANNEL_BAND_COUNT) * len(spectrum) // _CHANNEL_BAND_COUNT
    power = np.add.reduceat(spectrum.real**2 + spectrum.imag**2, edges) / len(spectrum)
    return np.asarray(np.sqrt(power + 1e-9 * power.mean() + 1e-30))


def _quantize_waveform(waveform: Tensor, generator: Generator) -> Tensor:
    """Quantize `waveform` as if it were quiet and saved in 8 bits.

    Some encoders round, and others truncate.
    """
    snr_db = float(sample_uniform(generator, *_QUANTIZATION_SNR_DB))
    step = (12 * waveform.square().mean()).sqrt().clamp_min(1e-12) * 10 ** (-snr_db / 20)
    offset = 0.5 * float(sample_bernoulli(generator, 0.5))
    return ((waveform / step + offset).floor() + 0.5 - offset) * step


def _mask_spectrogram(waveform: Tensor, generator: Generator) -> Tensor:
    """Apply SpecAugment to the STFT of `waveform`, for models that compute features from it."""
    window = torch.hann_window(_STFT_SIZE)
    spectrogram = torch.stft(
        waveform, _STFT_SIZE, window=window, pad_mode="constant", return_complex=True
    )
    masked_spectrogram = apply_spec_augment(spectrogram.T[None], generator)[0].T
    # Attenuated by 40 dB and not removed: the log spectrum of digital silence is an outlier.
    masked_spectrogram = masked_spectrogram + 0.01 * (spectrogram - masked_spectrogram)
    return torch.istft(masked_spectrogram, _STFT_SIZE, window=window, length=len(waveform))


def _interpolate_gains(gains_db: Tensor, frequencies: Tensor) -> Tensor:
    """Return the linear gain at `frequencies` of a curve through mel-spaced points `gains_db`."""
    curve = F.interpolate(gains_db[None, None], size=1024, mode="linear", align_corners=True)
    mel_positions = torch.log1p(frequencies / 700) / math.log1p(SAMPLE_RATE / 2 / 700)
    return (10 ** (curve[0, 0] / 20))[(mel_positions * 1023).long()]


def _round_up_fft_size(length: int, steps_per_octave: int = 16) -> int:
    """Round `length` up to a small multiple of a power of two, for which the FFT is fast."""
    step = max(2, 2 ** (length.bit_length() - 1) // steps_per_octave)
    return -(-length // step) * step
