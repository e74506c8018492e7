"""The voice activity detector (VAD) interface, and conversion of frame labels to segments."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from persid.core.cache import Arrays, Cache
from persid.core.sample import SAMPLE_RATE, AudioSource, TimeSpan
from persid.media.audio import load_audio
from persid.media.resampling import Waveform
from persid.onnx_models.silero import FRAME_SIZE

FRAME_SECONDS = FRAME_SIZE / SAMPLE_RATE

PAUSE, SPEECH, TONE = range(3)
FrameLabels = NDArray[np.int8]
"""`PAUSE`, `SPEECH` or `TONE` for each frame."""

FrameLabeler = Callable[[Waveform], FrameLabels]
"""A stateful function that labels consecutive blocks of whole frames from one stream."""

_BLOCK_SECONDS = 120
_MAX_CLICK_FRAMES = 3  # Any word is longer than this.
_MAX_TONE_ONSET_FRAMES = 10  # The latency of tone detection.


class SpeechDetector(Protocol):
    """A voice activity detector. Implementations are frozen dataclasses marked `@serializable`."""

    def detect_speech(self, blocks: Iterable[Waveform]) -> tuple[TimeSpan, ...] | None:
        """Return the speech segments in `blocks`, or None to pass all audio to the encoder."""

    def create_frame_labeler(self) -> FrameLabeler:
        """Return a labeler for one stream. Its labels do not depend on the block sizes."""


def mark_speech(source: AudioSource, detector: SpeechDetector, cache: Cache) -> AudioSource:
    """Return `source` with `speech` set by `detector`, unless it is already set."""
    if source.speech is not None:
        return source

    def detect_spans() -> Arrays:
        starts = range(0, math.ceil(source.duration), _BLOCK_SECONDS)
        spans = detector.detect_speech(
            load_audio(source.get_segment(start, _BLOCK_SECONDS), cache) for start in starts
        )
        return {} if spans is None else {"spans": np.array(spans, np.float64).reshape(-1, 2)}

    key = "speech", source.key, detector
    cache_entry = cache.get_or_compute(key, detect_spans, disk=source.path is not None)
    if "spans" not in cache_entry:
        return source
    return replace(source, speech=tuple(map(tuple, (cache_entry["spans"] + source.start).tolist())))


def find_runs(mask: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Return the start and end index of each run of True in `mask`, with shape (runs, 2)."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def find_speech_segments(labels: FrameLabels) -> NDArray[np.int64]:
    """Return the runs of `SPEECH` in `labels`, excluding clicks and the onsets of tones."""
    segments = find_runs(labels == SPEECH)
    precedes_tone = np.append(labels, PAUSE)[segments[:, 1]] == TONE
    max_noise_frames = np.where(precedes_tone, _MAX_TONE_ONSET_FRAMES, _MAX_CLICK_FRAMES)
    return segments[segments[:, 1] - segments[:, 0] > max_noise_frames]


def pad_to_whole_frames(waveform: Waveform) -> Waveform:
    """Zero-pad the first axis of `waveform` to a multiple of `FRAME_SIZE`."""
    return np.pad(waveform, [(0, -len(waveform) % FRAME_SIZE)] + [(0, 0)] * (waveform.ndim - 1))
