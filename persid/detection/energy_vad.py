"""Energy-based voice activity detection. It uses no network, and accepts music as speech."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from persid.core.registry import serializable
from persid.core.sample import SAMPLE_RATE, TimeSpan
from persid.detection.voice_activity import FRAME_SIZE, PAUSE, SPEECH, FrameLabeler
from persid.media.resampling import Waveform

_MAX_TRIMMED_CLIP_SIZE = SAMPLE_RATE  # A shorter clip may be all speech, with no noise floor.
_SPECTRUM_SIZE = 1024
_BAND_COUNT, _BAND_BINS = 7, slice(16, 240)  # Bands of 500 Hz, from 250 to 3,750 Hz.
_MIN_BAND_STD_DB = 1.5  # The standard deviation over time is about 1 dB for stationary noise.


@serializable("energy")
@dataclass(frozen=True)
class Energy:
    """A detector that compares the signal level with the noise floor."""

    def detect_speech(self, blocks: Iterable[Waveform]) -> tuple[TimeSpan, ...] | None:
        """Return None if any of `blocks` contains a voice, and no segments otherwise.

        It selects no frames, because the front end applies its own energy gate.
        """
        from persid.features.energy_vad import contains_voice

        for index, block in enumerate(blocks):
            is_short_clip = index == 0 and len(block) < _MAX_TRIMMED_CLIP_SIZE
            if contains_voice(block) or (is_short_clip and _is_nonstationary(block)):
                return None
        return ()

    def create_frame_labeler(self) -> FrameLabeler:
        """Return a labeler that tracks the noise floor of one stream."""
        from persid.features.energy_vad import NoiseGate

        gate = NoiseGate(FRAME_SIZE)
        return lambda waveform: np.where(gate(waveform), SPEECH, PAUSE).astype(np.int8)


def _is_nonstationary(waveform: Waveform) -> bool:
    """Return whether the spectrum of `waveform` changes as a word's does, unlike hiss or hum."""
    if len(waveform) < _SPECTRUM_SIZE:
        return False
    frames = sliding_window_view(waveform, _SPECTRUM_SIZE)[:: _SPECTRUM_SIZE // 4]
    power = np.abs(np.fft.rfft(frames * np.hanning(_SPECTRUM_SIZE))[:, _BAND_BINS]) ** 2
    band_power = power.reshape(len(frames), _BAND_COUNT, -1).sum(2)
    levels_db = 10 * np.log10(band_power + 1e-6 * band_power.max() + 1e-20)
    return bool(levels_db.std(0).mean() > _MIN_BAND_STD_DB)
