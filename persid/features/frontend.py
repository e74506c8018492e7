"""The configurable acoustic front end of every voice model that is trained from scratch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from persid.core.errors import PersidError
from persid.core.names import format_name_list
from persid.core.registry import serializable
from persid.core.sample import SAMPLE_RATE
from persid.core.validation import validate_choice, validate_minimum, validate_order
from persid.features import cepstra, energy_vad
from persid.features.pitch import VOICING_THRESHOLD, track_pitch

_BLOCK_FRAMES = 256  # The spectra of one block fit in the CPU cache.
_MIN_SECONDS_AFTER_TRIM = 1.0
_INT16_SCALE = 32768.0


class Frames(NamedTuple):
    """The feature vectors of a recording, and their positions in it."""

    values: Tensor  # (frames, features)
    times: Tensor  # (frames,) start times in seconds


@serializable("front_end")
@dataclass(frozen=True)
class FrontEnd:
    """MFCC extraction, with optional deltas, pitch and frame selection.

    The defaults reproduce the MFCC of ikrlib. Lengths are in samples at `rate`.
    """

    rate: int = SAMPLE_RATE
    trim: float = 0.0  # Seconds removed from each end.
    level: str = "int16"  # int16 keeps the recorded level; peak and rms normalize it
    window: int = 400
    hop: int = 160
    fft: int = 512
    taper: str = "hamming"  # The window function: hamming or hann.
    spectrum: str = "magnitude"  # magnitude or power
    bands: int = 23
    low: float = 32.0  # Hz
    high: float | None = None  # Hz; None is the Nyquist frequency
    knee: float = 700.0  # Hz; bands are evenly spaced on log(1 + f / knee)
    snap: bool = True  # Whether to round the band corners to FFT bins.
    smooth: int = 1  # Frames over which band energies are averaged.
    floor_db: float | None = None  # The level of an added floor, in dB below the mean band energy.
    # the level, in dB below that mean, under which the top bands are filled
    empty_db: float | None = None
    cepstra: int = 13  # The number of coefficients, including c0.
    c0: bool = True
    deltas: int = 0  # The number of leading coefficients that get a delta.
    double_deltas: int = 0
    pitch: bool = False  # Whether to append log F0.
    voicing: bool = False  # Whether to append the voicing strength.
    energy: bool = False  # Whether to append the log energy.
    speech: str = "all"  # The frame selection rule: all, energy, snr or voiced.
    energy_level: float = 15.0  # Percent of the mean energy; for speech=energy and voiced.
    energy_frames: int = 1  # Frames that the energy gate keeps or drops as one block.
    snr_db: float = 4.0  # The threshold of speech=snr.
    normalise: str = "none"  # Per segment: mean or mean_variance; pitch and voicing are exempt.
    keep: Sequence[int] | None = None  # Indices of the selected features.

    def __post_init__(self) -> None:
        validate_choice(self, "level", "int16", "peak", "rms")
        validate_choice(self, "taper", "hamming", "hann")
        validate_choice(self, "spectrum", "magnitude", "power")
        validate_choice(self, "speech", "all", "energy", "snr", "voiced")
        validate_choice(self, "normalise", "none", "mean", "mean_variance")
        validate_choice(self, "rate", 8000, SAMPLE_RATE)
        validate_minimum(self, 0, "trim", "low", "deltas", "double_deltas", "energy_level")
        validate_minimum(self, 0, "floor_db", "empty_db")
        validate_minimum(self, 1, "hop", "smooth", "knee", "energy_frames")
        validate_minimum(self, 2, "window", "cepstra")
        validate_order(self, "window", "fft")
        validate_order(self, "cepstra", "bands")
        if self.high is not None and not self.low < self.high <= self.rate / 2:
            raise PersidError(
                f"high must be above low ({self.low}) and at most half the rate "
                f"({self.rate // 2}), got {self.high}"
            )
        if self.keep is not None:
            object.__setattr__(self, "keep", tuple(int(index) for index in self.keep))
            if not self.keep or not set(self.keep) <= set(range(len(self.all_names))):
                raise PersidError(
                    "keep must list at least one feature index, each in the range "
                    f"0 to {len(self.all_names) - 1}, got [{format_name_list(self.keep)}]"
                )

    @property
    def all_names(self) -> tuple[str, ...]:
        """The names of all features, before `keep` is applied."""
        optional_features = {
            "log_f0": self.pitch,
            "voicing": self.voicing,
            "log_energy": self.energy,
        }
        static_names = [f"c{index}" for index in range(0 if self.c0 else 1, self.cepstra)]
        return (
            *(name for name, is_enabled in optional_features.items() if is_enabled),
            *static_names,
            *(f"d_{name}" for name in static_names[: self.deltas]),
            *(f"dd_{name}" for name in static_names[: self.double_deltas]),
        )

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the columns that `compute_frames` returns."""
        names = self.all_names
        return names if self.keep is None else tuple(names[index] for index in self.keep)

    def find_inactive_settings(self) -> dict[str, str]:
        """Map each setting that has no effect under the other settings to the reason."""
        names = [] if self.speech == "snr" else ["snr_db"]
        if self.speech not in ("energy", "voiced"):
            names += ["energy_level", "energy_frames"]
        return dict.fromkeys(names, f"speech is {self.speech!r}")

    def select_columns(self, features: Tensor) -> Tensor:
        """Return the columns of `features` that `keep` lists."""
        return features if self.keep is None else features[:, list(self.keep)]

    def compute_frames(self, waveform: Tensor) -> Frames:
        """Return the speech frames of a 16 kHz `waveform`. Silence yields no frames."""
        waveform, start_seconds = self._preprocess_waveform(waveform)
        if len(waveform) < self.window or waveform.amax() == waveform.amin():
            return Frames(waveform.new_zeros(0, len(self.names)), waveform.new_zeros(0))
        blocks = waveform.unfold(0, self.window, self.hop).split(_BLOCK_FRAMES)
        bands, energy, log_f0, voicing = map(
            torch.cat, zip(*map(self._analyze_block, blocks), strict=True)
        )
        bands = cepstra.compute_moving_average(bands, self.smooth)
        bands = bands if self.empty_db is None else cepstra.fill_empty_bands(bands, self.empty_db)
        log_bands = (bands + self._compute_band_floor(bands, energy)).log_()
        indices = self._find_speech_indices(log_bands, energy, voicing)

        static_cepstra = log_bands @ cepstra.create_dct_matrix(self.bands, self.cepstra).to(
            waveform
        )
        static_cepstra = static_cepstra if self.c0 else static_cepstra[:, 1:]
        columns = [(energy[:, None] + 1).log()] if self.energy else []
        columns.append(static_cepstra)
        if self.deltas or self.double_deltas:
            deltas = cepstra.compute_deltas(
                static_cepstra[:, : max(self.deltas, self.double_deltas)]
            )
            columns.append(deltas[:, : self.deltas])
            if self.double_deltas:
                columns.append(cepstra.compute_deltas(deltas[:, : self.double_deltas]))
        features = self._normalize_features(torch.cat(columns, 1)[indices])
        prosody = [
            values[indices, None]
            for values, is_enabled in ((log_f0, self.pitch), (voicing, self.voicing))
            if is_enabled
        ]
        times = start_seconds + indices * (self.hop / self.rate)
        return Frames(self.select_columns(torch.cat([*prosody, features], 1)), times)

    def get_trim_length(self, length: int) -> int:
        """Return the number of samples to remove from each end of a waveform of `length`."""
        max_trim_length = (length - int(_MIN_SECONDS_AFTER_TRIM * SAMPLE_RATE)) // 2
        return max(0, min(int(self.trim * SAMPLE_RATE), max_trim_length))

    def _preprocess_waveform(self, waveform: Tensor) -> tuple[Tensor, float]:
        """Trim, resample and scale `waveform`; also return the seconds trimmed from its start."""
        trim_length = self.get_trim_length(len(waveform))
        waveform = waveform[trim_length : len(waveform) - trim_length]
        if not len(waveform):
            return waveform, 0.0
        if self.rate != SAMPLE_RATE:
            from torchaudio.functional import resample

            waveform = resample(waveform, SAMPLE_RATE, self.rate, lowpass_filter_width=16)
        start_seconds = trim_length / SAMPLE_RATE
        if self.level == "int16":
            return waveform * _INT16_SCALE, start_seconds
        if self.level == "peak":
            level = waveform.abs().amax()
        else:
            level = 10 * waveform.square().mean().sqrt()
        return waveform * (_INT16_SCALE / level.clamp_min(1e-12)), start_seconds

    def _analyze_block(self, frames: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the band energies, total energy, log F0 and voicing strength of `frames`."""
        window = cepstra.create_window(self.taper, self.window)
        power = cepstra.compute_power_spectra(frames, window, self.fft)
        energy = power.sum(1) / self.fft
        log_f0 = voicing = energy[:0]
        if self.pitch or self.voicing or self.speech == "voiced":
            log_f0, voicing = track_pitch(power, self.rate, self.taper, self.window)
        high_hz = self.high or self.rate / 2
        filter_bank = cepstra.create_filter_bank(
            self.rate, self.fft, self.bands, self.low, high_hz, self.knee, self.snap
        )
        spectra = power if self.spectrum == "power" else power.sqrt_()
        return spectra @ filter_bank.to(power), energy, log_f0, voicing

    def _compute_band_floor(self, bands: Tensor, energy: Tensor) -> Tensor | float:
        if self.floor_db is None:
            return 1e-6
        decades = self.floor_db / (10 if self.spectrum == "power" else 20)
        audible_count = energy_vad.find_audible_frames(energy).sum()
        return bands.sum() / (audible_count * self.bands + 1) * 10**-decades + 1e-6

    def _find_speech_indices(self, log_bands: Tensor, energy: Tensor, voicing: Tensor) -> Tensor:
        if self.speech == "snr":
            log_powers = log_bands if self.spectrum == "power" else 2 * log_bands
            mask = energy_vad.compute_band_snr(log_powers, energy) > self.snr_db
        elif self.speech == "all":
            mask = energy_vad.find_audible_frames(energy)
        else:
            mask = energy_vad.apply_energy_gate(energy, self.energy_level, self.energy_frames)
            if self.speech == "voiced":
                mask &= voicing > VOICING_THRESHOLD
        return mask.nonzero()[:, 0]

    def _normalize_features(self, features: Tensor) -> Tensor:
        if self.normalise == "none" or not len(features):
            return features
        features = features - features.mean(0)
        if self.normalise == "mean_variance":
            features /= features.square().mean(0).sqrt().clamp_min(1e-4)
        return features
