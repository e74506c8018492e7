"""Selection of the detected speech segments of a recording, which are a model's input."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from persid.core.cache import Cache
from persid.core.sample import SAMPLE_RATE, AudioSource, TimeSpan
from persid.media.audio import load_audio
from persid.media.resampling import Waveform, concatenate_blocks

MAX_ENROLLMENT_SECONDS = 60.0
"""The speech duration above which a recording counts as several enrollment samples.

Each sample has the same weight in a classifier. With a lower limit, one long recording would
outweigh a person's other sessions, and raise that person's false positive rate.
"""

# A front end estimates the noise floor from this margin around speech.
_NOISE_MARGIN_SECONDS = 0.25


def load_speech(
    source: AudioSource, cache: Cache, margin: float = _NOISE_MARGIN_SECONDS
) -> Waveform:
    """Concatenate the speech segments of `source`, each extended by `margin` seconds.

    Use `split_into_chunks` first to bound the memory for a long recording.
    """
    if source.speech is None:
        return load_audio(source, cache)
    return concatenate_blocks(
        load_audio(replace(source, start=start, duration=end - start), cache)
        for start, end in get_speech_spans(source, margin)
    )


def get_speech_spans(source: AudioSource, margin: float = _NOISE_MARGIN_SECONDS) -> list[TimeSpan]:
    """Return the spans of `source` that `load_speech` concatenates, relative to the recording."""
    source_start, source_end = source.start, source.start + source.duration
    if source.speech is None:
        return [(source_start, source_end)]
    return merge_spans(
        (max(source_start, start - margin), min(source_end, end + margin))
        for start, end in source.speech
        if start < source_end and end > source_start
    )


def get_speech_duration(source: AudioSource) -> float:
    """Return the total duration of the speech in `source`, in seconds."""
    return sum(end - start for start, end in get_speech_spans(source, 0))


def split_into_chunks(source: AudioSource, max_seconds: float) -> list[AudioSource]:
    """Split `source` into the fewest chunks with equal speech durations of up to `max_seconds`."""
    duration = get_speech_duration(source)
    chunk_count = math.ceil(duration / max_seconds)
    if chunk_count <= 1:
        return [source]
    offsets = np.arange(1, chunk_count) * duration / chunk_count
    cuts = map_concatenated_times(offsets, get_speech_spans(source, 0))
    cuts = np.round(cuts * SAMPLE_RATE) / SAMPLE_RATE
    edges = [source.start, *cuts.tolist(), source.start + source.duration]
    spans = np.array(source.speech or ()).reshape(-1, 2)
    first_indices = np.searchsorted(spans[:, 1], edges[:-1], side="right")
    stop_indices = np.searchsorted(spans[:, 0], edges[1:])
    return [
        replace(
            source,
            start=start,
            duration=end - start,
            speech=source.speech and source.speech[first_index:stop_index],
        )
        for start, end, first_index, stop_index in zip(
            edges, edges[1:], first_indices, stop_indices, strict=False
        )
    ]


def map_to_recording_time(times: NDArray[np.floating], source: AudioSource) -> NDArray[np.float64]:
    """Map `times` in the output of `load_speech` to seconds in the whole recording."""
    return map_concatenated_times(times, get_speech_spans(source))


def map_concatenated_times(
    times: NDArray[np.floating], spans: Sequence[TimeSpan]
) -> NDArray[np.float64]:
    """Map `times` in the concatenation of `spans` to the timeline of `spans`."""
    starts, ends = np.array(spans, np.float64).reshape(-1, 2).T
    offsets = np.cumsum(ends - starts) - (ends - starts)
    span_indices = np.searchsorted(offsets, times, side="right") - 1
    return np.asarray(times + (starts - offsets)[span_indices])


def merge_spans(spans: Iterable[Sequence[float]], max_gap: float = 0.0) -> list[TimeSpan]:
    """Merge sorted `spans` that overlap or are at most `max_gap` apart."""
    merged_spans: list[TimeSpan] = []
    for start, end in spans:
        if merged_spans and start - merged_spans[-1][1] <= max_gap:
            merged_spans[-1] = merged_spans[-1][0], max(end, merged_spans[-1][1])
        else:
            merged_spans.append((start, end))
    return merged_spans
