"""Packing of the detected speech into chunks that fill Whisper's input window."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from persid.detection.voice_activity import SPEECH
from persid.inference.diarization.turns import Segment
from persid.inference.diarization.windows import ChannelActivity, convert_to_frames
from persid.inference.transcription.whisper import MAX_CHUNK_SECONDS
from persid.media.speech_segments import merge_spans

_MAX_CHUNK_FRAMES = convert_to_frames(MAX_CHUNK_SECONDS) - 1
# The padding keeps soft onsets, and a pause between two segments.
_PADDING_FRAMES = convert_to_frames(0.2)
_BALANCE_SLACK_FRAMES = convert_to_frames(4)
_CUT_SMOOTHING_FRAMES = 5


class Chunk(NamedTuple):
    """Spans of frames on one channel, which are concatenated and recognized together."""

    channel: int
    spans: list[tuple[int, int]]


def plan_chunks(segments: Sequence[Segment], activities: Sequence[ChannelActivity]) -> list[Chunk]:
    """Pack the speech in `segments` into chunks that begin and end in pauses.

    The cost of the encoder is the same for any chunk, so silence is omitted to reduce their count.
    """
    chunks = []
    for channel, activity in enumerate(activities):
        padded_spans = (
            (max(0, start - _PADDING_FRAMES), min(end + _PADDING_FRAMES, len(activity.labels)))
            for start, end, segment_channel, *_ in segments
            if segment_channel == channel
        )
        spans = [
            subspan
            for start, end in merge_spans(padded_spans)
            if _is_confirmed_speech(int(start), int(end), activity)
            for subspan in _split_long_span(int(start), int(end), activity)
        ]
        chunks += [Chunk(channel, group) for group in _pack_spans(spans)]
    return chunks


def _is_confirmed_speech(start: int, end: int, activity: ChannelActivity) -> bool:
    """Return whether both detectors find speech in `start:end`; Whisper hallucinates otherwise."""
    is_speech = activity.labels[start:end] == SPEECH
    if activity.segmentation:
        is_speech &= activity.segmentation.compute_count_probabilities(start, end)[:, 0] < 0.5
    return bool(is_speech.any())


def _split_long_span(start: int, end: int, activity: ChannelActivity) -> Iterator[tuple[int, int]]:
    """Cut the speech from `start` to `end` at the lowest level in the last third of each chunk."""
    while end - start > _MAX_CHUNK_FRAMES:
        earliest_cut = start + 2 * _MAX_CHUNK_FRAMES // 3
        levels = activity.levels[earliest_cut : start + _MAX_CHUNK_FRAMES]
        smoothed_levels = np.convolve(levels, np.ones(_CUT_SMOOTHING_FRAMES), "valid")
        cut_frame = earliest_cut + int(smoothed_levels.argmin()) + _CUT_SMOOTHING_FRAMES // 2
        yield start, cut_frame
        start = cut_frame
    yield start, end


def _pack_spans(spans: Sequence[tuple[int, int]]) -> list[list[tuple[int, int]]]:
    """Group consecutive `spans` into chunks of similar length.

    Whisper is less accurate on a short remainder, which has little context.
    """
    groups: list[list[tuple[int, int]]] = []
    remaining_frames, capacity = sum(end - start for start, end in spans), 0.0
    for start, end in spans:
        if end - start > capacity:
            even_length = remaining_frames / math.ceil(remaining_frames / _MAX_CHUNK_FRAMES)
            capacity = min(_MAX_CHUNK_FRAMES, even_length + _BALANCE_SLACK_FRAMES)
            groups.append([])
        groups[-1].append((start, end))
        capacity -= end - start
        remaining_frames -= end - start
    return groups
