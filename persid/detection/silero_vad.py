"""Voice activity detection with Silero VAD, plus tone rejection and gain control."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from persid.core.registry import serializable
from persid.core.sample import SAMPLE_RATE, TimeSpan
from persid.detection.voice_activity import (
    FRAME_SECONDS,
    FRAME_SIZE,
    PAUSE,
    SPEECH,
    TONE,
    FrameLabeler,
    FrameLabels,
    find_speech_segments,
    pad_to_whole_frames,
)
from persid.media.resampling import Waveform, resize_blocks
from persid.media.speech_segments import merge_spans
from persid.onnx_models.silero import SileroNetwork

_BLOCK_FRAMES = 128  # The arrays of one block fit in the CPU cache.

_MIN_PEAK_RMS = 0.01  # The network misses speech whose loudest frames are below this level.
_PEAK_DECAY = 0.5 ** (FRAME_SECONDS / 30)  # The factor per frame, for a half-life of 30 s.

_TONE_WINDOW = np.hanning(2 * FRAME_SIZE).astype(np.float32)
# 250 to 4,000 Hz, which excludes mains hum.
_TONE_BINS = slice(250 * len(_TONE_WINDOW) // SAMPLE_RATE, 4000 * len(_TONE_WINDOW) // SAMPLE_RATE)
_MIN_PHASE_COHERENCE = 0.85
# A majority vote over the recent frames, because the onset of each note is not stationary.
_MIN_STATIONARY_FRAMES, _VOTE_FRAMES = 4, 8


@serializable("silero")
@dataclass(frozen=True)
class Silero:
    """Silero VAD with hysteresis.

    Attributes:
        onset: The speech probability at which a segment starts.
        offset: The speech probability below which a segment ends.
        padding: The seconds added before and after each segment.
    """

    onset: float = 0.5
    offset: float = 0.35
    padding: float = 0.06

    def detect_speech(self, blocks: Iterable[Waveform]) -> tuple[TimeSpan, ...]:
        """Return the padded speech segments in `blocks`, in seconds."""
        label_frames, sample_count = self.create_frame_labeler(), 0
        labels = [np.zeros(0, np.int8)]
        for block in resize_blocks(blocks, _BLOCK_FRAMES * FRAME_SIZE):
            sample_count += len(block)
            labels.append(label_frames(pad_to_whole_frames(block)))
        spans = find_speech_segments(np.concatenate(labels)) * FRAME_SECONDS
        spans += [-self.padding, self.padding]
        return tuple(merge_spans(spans.round(3).clip(0, sample_count / SAMPLE_RATE).tolist()))

    def create_frame_labeler(self) -> FrameLabeler:
        """Return a labeler that keeps the state of one stream."""
        network, gain_control, tone_detector = SileroNetwork(), _GainControl(), _ToneDetector()
        is_speech = False

        def label_frames(waveform: Waveform) -> FrameLabels:
            nonlocal is_speech
            labels = np.where(tone_detector(waveform), TONE, PAUSE).astype(np.int8)
            probabilities = network(gain_control(waveform)) * (labels != TONE)
            for index, probability in enumerate(probabilities.tolist()):
                if is_speech := probability >= (self.offset if is_speech else self.onset):
                    labels[index] = SPEECH
            return labels

        return label_frames


class _GainControl:
    """Amplifies a very quiet stream, such as the far end of a call. It never attenuates."""

    def __init__(self) -> None:
        self._peak_rms = 0.0

    def __call__(self, waveform: Waveform) -> Waveform:
        frames = waveform.reshape(-1, FRAME_SIZE)
        gains = np.empty((len(frames), 1), np.float32)
        for index, rms in enumerate(frames.std(1).tolist()):
            self._peak_rms = max(rms, self._peak_rms * _PEAK_DECAY, 1e-7)
            gains[index] = max(1, _MIN_PEAK_RMS / self._peak_rms)
        return (frames * gains).ravel()


class _ToneDetector:
    """Flags the frames of a stream that are dominated by stationary partials.

    The phase of a tone or a sustained note advances equally in each frame, whereas the pitch of
    speech always varies. A frame's phase coherence is the cosine of the error of that linear
    prediction, averaged over the spectrum and weighted by magnitude.
    """

    def __init__(self) -> None:
        self._previous_samples: Waveform = np.zeros(3 * FRAME_SIZE, np.float32)
        self._previous_votes = np.zeros(_VOTE_FRAMES - 1, int)

    def __call__(self, waveform: Waveform) -> NDArray[np.bool_]:
        if not len(waveform):
            return np.zeros(0, bool)
        waveform = np.concatenate([self._previous_samples, waveform])
        self._previous_samples = waveform[-3 * FRAME_SIZE :]
        frames = sliding_window_view(waveform, len(_TONE_WINDOW))[::FRAME_SIZE]
        # With `norm`, NumPy computes the transform in single precision.
        spectra = np.fft.rfft(frames * _TONE_WINDOW, norm="ortho")[:, _TONE_BINS]
        magnitudes = np.abs(spectra) + 1e-12
        phases = spectra * (1 / magnitudes)  # A complex division is much slower.
        advances = phases[1:] * phases[:-1].conj()
        cosines = (advances[1:] * advances[:-1].conj()).real
        weights = np.sqrt(magnitudes[:-2] * magnitudes[2:])
        coherence = (cosines * weights).sum(1) / weights.sum(1)
        votes = np.concatenate([self._previous_votes, coherence > _MIN_PHASE_COHERENCE])
        self._previous_votes = votes[1 - _VOTE_FRAMES :]
        return np.convolve(votes, np.ones(_VOTE_FRAMES, int), "valid") >= _MIN_STATIONARY_FRAMES
