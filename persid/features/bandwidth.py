"""The bandwidth of a recording, which separates telephone audio from wideband audio."""

import numpy as np

from persid.core.cache import Cache
from persid.core.sample import SAMPLE_RATE, AudioSource
from persid.media.speech_segments import load_speech, split_into_chunks

_FRAME_LENGTH = SAMPLE_RATE // 20
_TELEPHONE_BAND_HZ, _HIGH_BAND_HZ = (300, 3400), (4400, 7000)
_MAX_ANALYZED_SECONDS = 20
# Wideband speech has a ratio of about -20 dB, and telephone speech of about -60 dB.
_MAX_NARROWBAND_RATIO_DB = -40.0


def compute_high_band_ratio_db(source: AudioSource, cache: Cache) -> float:
    """Return the ratio in dB of the speech power of `source` above and in the telephone band."""
    waveform = load_speech(source, cache)
    frames = np.pad(waveform, (0, -len(waveform) % _FRAME_LENGTH)).reshape(-1, _FRAME_LENGTH)
    spectrum = np.square(np.abs(np.fft.rfft(frames * np.hanning(_FRAME_LENGTH)))).sum(0)
    frequencies = np.fft.rfftfreq(_FRAME_LENGTH, 1 / SAMPLE_RATE)
    telephone_power, high_power = (
        spectrum[(low_hz < frequencies) & (frequencies < high_hz)].sum()
        for low_hz, high_hz in (_TELEPHONE_BAND_HZ, _HIGH_BAND_HZ)
    )
    return float(10 * np.log10(high_power / (telephone_power + 1e-30) + 1e-7))


def is_narrowband(source: AudioSource, cache: Cache) -> bool:
    """Return whether the speech in `source` is limited to the telephone band."""
    chunks = split_into_chunks(source, _MAX_ANALYZED_SECONDS)
    return compute_high_band_ratio_db(chunks[len(chunks) // 2], cache) < _MAX_NARROWBAND_RATIO_DB
