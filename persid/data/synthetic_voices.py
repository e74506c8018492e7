"""Synthetic speech from a source-filter model, with a speaker and a recording channel."""

from dataclasses import astuple, dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from persid.core.sample import SAMPLE_RATE

Floats = NDArray[np.float64]

_HOP_LENGTH = 256
_FREQUENCIES = np.fft.rfftfreq(2 * _HOP_LENGTH, 1 / SAMPLE_RATE)
_MEL = np.log1p(_FREQUENCIES / 700) / np.log1p(_FREQUENCIES[-1] / 700)
# The squares of this window sum to 1 at half overlap.
_WINDOW = np.sin(np.pi * (np.arange(2 * _HOP_LENGTH) + 0.5) / (2 * _HOP_LENGTH))
_VOWELS = np.array(
    [
        [300, 2200, 2950, 3600, 4600],
        [500, 1850, 2550, 3500, 4500],
        [720, 1200, 2500, 3500, 4500],
        [520, 880, 2450, 3400, 4400],
        [330, 850, 2300, 3350, 4400],
    ]
)
_BANDWIDTHS = np.array([90, 110, 150, 220, 300])


@dataclass(frozen=True)
class Speaker:
    """The parameters that are constant for a person."""

    pitch: float  # Hz
    formants: Floats  # (vowels, 5) Hz
    timbre: Floats  # (vowels, bins) gain
    fricative_frequency: float  # Hz, the center of the fricative noise
    breathiness: float
    syllable_seconds: float


@dataclass(frozen=True)
class Channel:
    """The parameters that are constant for a session."""

    frequency_response: Floats  # (bins,) gain
    noise: Floats  # (bins,) the spectrum of the background noise
    snr_db: float
    level: float  # RMS
    pitch_scale: float


def sample_speaker(generator: Generator) -> Speaker:
    """Sample a random speaker."""
    tract_length = generator.uniform()
    formants = _VOWELS * (1.14 - 0.2 * tract_length) * np.exp(generator.normal(0, 0.035, 5))
    spectral_tilt = _sample_gain_curve(generator, 10, 1.2) * (
        1 + _FREQUENCIES / 600
    ) ** generator.uniform(-0.7, -0.3)
    return Speaker(
        pitch=float(220 * 2 ** (-tract_length + generator.normal(0, 0.12))),
        formants=formants * np.exp(generator.normal(0, 0.05, _VOWELS.shape)),
        timbre=np.stack([spectral_tilt * _sample_gain_curve(generator, 10, 1.2) for _ in _VOWELS]),
        fricative_frequency=generator.uniform(3800, 6200),
        breathiness=generator.uniform(0.04, 0.2),
        syllable_seconds=generator.uniform(0.17, 0.24),
    )


def interpolate_speakers(speaker: Speaker, similar_speaker: Speaker) -> Speaker:
    """Return a speaker close to `similar_speaker`, so that the two are confusable."""
    pairs = zip(astuple(speaker), astuple(similar_speaker), strict=True)
    return Speaker(
        *(0.15 * speaker_value + 0.85 * similar_value for speaker_value, similar_value in pairs)
    )


def sample_channel(generator: Generator) -> Channel:
    """Sample a random session's recording conditions."""
    return Channel(
        frequency_response=_sample_gain_curve(generator, 5, 2.0),
        noise=(1 + _FREQUENCIES / 300) ** generator.uniform(-1.2, -0.4),
        snr_db=generator.uniform(20, 34),
        level=10 ** generator.uniform(-1.6, -1.15),
        pitch_scale=float(np.exp(generator.normal(0, 0.04))),
    )


def synthesize_speech(
    speaker: Speaker, channel: Channel, seconds: float, generator: Generator
) -> NDArray[np.float32]:
    """Synthesize `seconds` of speech, quantized to 16 bits so that a WAV file is lossless."""
    sample_count = round(seconds * SAMPLE_RATE)
    frame_count = sample_count // _HOP_LENGTH + 2
    times = np.arange(frame_count) * _HOP_LENGTH / SAMPLE_RATE

    # Syllables, each a vowel with an optional fricative onset, in phrases separated by pauses.
    syllable_count = int(seconds / (0.7 * speaker.syllable_seconds)) + 2
    durations = speaker.syllable_seconds * generator.uniform(0.7, 1.4, syllable_count)
    pauses = np.where(
        np.arange(syllable_count) % generator.integers(4, 7) == 0,
        generator.uniform(0.15, 0.3, syllable_count),
        0,
    )
    starts = np.cumsum(durations + pauses) - durations
    index = (np.searchsorted(starts, times, "right") - 1).clip(0)
    phase = ((times - starts[index]) / durations[index]).clip(0, 1)
    onset = np.where(generator.uniform(size=syllable_count) < 0.3, 0.25, 0)[index]
    voicing = np.sin(np.pi * ((phase - onset) / (1 - onset)).clip(0, 1)).clip(0) ** 0.6
    voicing *= generator.uniform(0.6, 1, syllable_count)[index]
    friction = 0.1 * ((phase > 0) & (phase < onset))

    permutations = [
        generator.permutation(len(_VOWELS)) for _ in range(syllable_count // len(_VOWELS) + 1)
    ]
    vowels = np.concatenate(permutations)[:syllable_count]
    targets = speaker.formants[vowels] * np.exp(generator.normal(0, 0.025, (syllable_count, 5)))
    # Formants are interpolated between these times.
    steady_times = (starts[:, None] + durations[:, None] * [0.25, 0.8]).ravel()
    tract = np.zeros((frame_count, len(_FREQUENCIES)))
    for column, (target, width) in enumerate(zip(targets.T, _BANDWIDTHS, strict=True)):
        center = np.interp(times, steady_times, target.repeat(2))[:, None]
        tract += 0.75**column / (1 + ((_FREQUENCIES - center) / width) ** 2)
    tract = (tract + 0.02) * speaker.timbre[vowels[index]] * voicing[:, None]
    fricative_gain = friction[:, None] / (
        1 + ((_FREQUENCIES - speaker.fricative_frequency) / 900) ** 2
    )

    sample_times = (
        np.arange((frame_count + 1) * _HOP_LENGTH) / SAMPLE_RATE - _HOP_LENGTH / SAMPLE_RATE
    )
    contour = np.interp(
        sample_times, starts + durations / 2, generator.normal(0, 0.08, syllable_count)
    )
    pitch = speaker.pitch * channel.pitch_scale * np.exp(contour)
    pulses, aspiration, background = (
        _compute_stft(_synthesize_pulses(pitch)),
        *_compute_stft(generator.standard_normal((2, len(sample_times)))),
    )
    speech = (
        pulses * tract + aspiration * (speaker.breathiness * tract + fricative_gain)
    ) * channel.frequency_response
    background *= channel.noise
    background *= 10 ** (-channel.snr_db / 20) * np.linalg.norm(speech) / np.linalg.norm(background)
    frame_halves = (np.fft.irfft(speech + background) * _WINDOW).reshape(
        frame_count, 2, _HOP_LENGTH
    )
    waveform = (frame_halves[:-1, 1] + frame_halves[1:, 0]).ravel()[:sample_count]
    waveform *= min(
        channel.level / (waveform.std() + 1e-12), 0.95 / (np.abs(waveform).max() + 1e-12)
    )
    return np.asarray(np.rint(waveform * 32768) / 32768, np.float32)


def _synthesize_pulses(pitch: Floats) -> Floats:
    """Return a band-limited impulse train of unit power that follows `pitch`."""
    half_phase = np.pi * (np.cumsum(pitch) / SAMPLE_RATE % 1) + 1e-9
    harmonics = (0.49 * SAMPLE_RATE / pitch).astype(int)
    return np.asarray(
        (np.sin((2 * harmonics + 1) * half_phase) / np.sin(half_phase) - 1) / np.sqrt(2 * harmonics)
    )


def _compute_stft(waveforms: Floats) -> NDArray[np.complex128]:
    windows = np.lib.stride_tricks.sliding_window_view(waveforms, 2 * _HOP_LENGTH, axis=-1)
    return np.fft.rfft(windows[..., ::_HOP_LENGTH, :] * _WINDOW)


def _sample_gain_curve(generator: Generator, term_count: int, std_db: float) -> Floats:
    """Sample a smooth gain over frequency: `term_count` cosines with a std of `std_db` each."""
    basis = np.cos(np.pi * np.arange(1, term_count + 1)[:, None] * _MEL)
    return np.asarray(10 ** (generator.normal(0, std_db, term_count) @ basis / 20))
