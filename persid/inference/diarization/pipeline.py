"""The offline diarization pipeline: windows, clustering, segments and each speaker's audio."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from persid.core.errors import PersidError
from persid.core.sample import SAMPLE_RATE, AudioSource, Modality
from persid.detection.voice_activity import FRAME_SIZE, SpeechDetector
from persid.inference.context import InferenceContext
from persid.inference.diarization.clustering import MAX_SPEAKERS, cluster_windows
from persid.inference.diarization.outliers import Outlier, find_outliers
from persid.inference.diarization.similarity import has_pretrained_voice_encoder
from persid.inference.diarization.turns import Segment, build_segments, build_turns
from persid.inference.diarization.windows import (
    MARGIN_FRAMES,
    MAX_PAUSE_FRAMES,
    MIN_SINGLE_SPEAKER_FRAMES,
    Windows,
    convert_to_frames,
    extract_windows,
)
from persid.inference.recording import Excerpt, Recording
from persid.onnx_models.segmentation import load_segmentation_session

_MAX_EXCERPT_FRAMES = convert_to_frames(10)


class _PaddedSegment(NamedTuple):
    """A segment and the non-speech frames around it, from which a model estimates the noise."""

    segment: Segment
    frames_before: int
    frames_after: int


@dataclass(frozen=True)
class Diarization:
    """The speaker segments of a recording. Speakers are numbered from 0 in order of appearance."""

    recording: Recording
    windows: Windows
    segments: list[Segment]
    outliers: Sequence[Outlier] = ()

    @property
    def speaker_count(self) -> int:
        """The number of speakers in `segments`."""
        return len({segment.speaker for segment in self.segments})

    def get_turns(self) -> list[tuple[float, float, int]]:
        """Return the start and end in seconds, and the speaker, of each turn."""
        return build_turns(self.segments, self.windows)

    def map_speakers(self, new_speakers: Sequence[int]) -> Self:
        """Return a copy in which each speaker is replaced by their entry of `new_speakers`."""
        segments = [
            segment._replace(speaker=new_speakers[segment.speaker]) for segment in self.segments
        ]
        return replace(self, segments=segments)

    def split_outliers(self) -> tuple[Self, list[int]]:
        """Return a copy in which each outlier is a new speaker, and each one's original speaker."""
        segments = list(self.segments)
        starts, ends, channels, speakers, is_overlap = np.array(segments).reshape(-1, 5).T
        speaker_count, original_speakers = self.speaker_count, list[int]()
        for start, end, channel in self.outliers:
            rows = np.flatnonzero(
                (starts < end) & (ends > start) & (channels == channel) & (is_overlap == 0)
            )
            if not len(rows):
                continue
            original_speaker, new_speaker = (
                speakers[rows[0]],
                speaker_count + len(original_speakers),
            )
            original_speakers.append(int(original_speaker))
            for row in rows[speakers[rows] == original_speaker]:
                # Outliers are sorted, so `segments[row]` keeps what a later one may still need.
                segment = segments[row]
                inner_start = (
                    start if start - segment.start >= MIN_SINGLE_SPEAKER_FRAMES else segment.start
                )
                inner_end = end if segment.end - end >= MIN_SINGLE_SPEAKER_FRAMES else segment.end
                segments[row] = segment._replace(start=inner_end)
                segments.append(segment._replace(end=inner_start))
                segments.append(Segment(inner_start, inner_end, channel, new_speaker))
        segments = sorted(segment for segment in segments if segment.start < segment.end)
        return replace(self, segments=segments, outliers=()), original_speakers

    def extract_voices(self, speakers: Sequence[int], max_seconds: float) -> dict[int, AudioSource]:
        """Return up to about `max_seconds` of each of `speakers`, sampled across their speech.

        Overlap is excluded, so a speaker whose speech always overlaps has no entry.
        """
        excerpts_by_speaker = self._split_single_speaker_speech()
        selections = {
            speaker: _subsample_uniformly(excerpts_by_speaker[speaker], max_seconds)
            for speaker in speakers
            if speaker in excerpts_by_speaker
        }
        groups = [
            [
                Excerpt(
                    (start - leading_padding) * FRAME_SIZE,
                    (end + trailing_padding) * FRAME_SIZE,
                    channel,
                )
                for (start, end, channel, *_), leading_padding, trailing_padding in selection
            ]
            for selection in selections.values()
        ]
        waveforms = dict(self.recording.stream_excerpts(groups, "Minutes read for identification"))
        voices = {}
        for index, (speaker, selection) in enumerate(selections.items()):
            waveform = waveforms[index]
            edges = np.cumsum([0, *(excerpt.end - excerpt.start for excerpt in groups[index])])
            padding = np.array([padded_segment[1:] for padded_segment in selection])
            insets = (padding - MARGIN_FRAMES).clip(0) * FRAME_SIZE * [1, -1]
            spans = (np.stack([edges[:-1], edges[1:]], 1) + insets).clip(0, len(waveform))
            speech = tuple(
                (start, end) for start, end in (spans / SAMPLE_RATE).tolist() if start < end
            )
            source = AudioSource.from_array(waveform)
            longest_segment = max(
                (padded_segment.segment for padded_segment in selection),
                key=lambda segment: segment.end - segment.start,
            )
            span = (
                longest_segment.start * FRAME_SIZE / SAMPLE_RATE,
                longest_segment.end * FRAME_SIZE / SAMPLE_RATE,
            )
            voices[speaker] = replace(source, path=self.recording.path, speech=speech, span=span)
        return voices

    def _split_single_speaker_speech(self) -> dict[int, list[_PaddedSegment]]:
        """Return each speaker's speech without overlap, in excerpts of `_MAX_EXCERPT_FRAMES`."""
        starts, ends = np.array([segment[:2] for segment in self.segments]).T
        gaps = np.r_[starts[0], starts[1:] - ends[:-1] - MARGIN_FRAMES, MAX_PAUSE_FRAMES]
        paddings = pairwise(gaps.clip(0, MAX_PAUSE_FRAMES).tolist())
        excerpts: dict[int, list[_PaddedSegment]] = defaultdict(list)
        for segment, (leading_padding, trailing_padding) in zip(
            self.segments, paddings, strict=True
        ):
            if not segment.is_overlap:
                excerpt_count = math.ceil((segment.end - segment.start) / _MAX_EXCERPT_FRAMES)
                edges = (
                    np.linspace(segment.start, segment.end, excerpt_count + 1).astype(int).tolist()
                )
                excerpts[segment.speaker] += [
                    _PaddedSegment(
                        segment._replace(start=start, end=end),
                        leading_padding * (start == segment.start),
                        trailing_padding * (end == segment.end),
                    )
                    for start, end in pairwise(edges)
                ]
        return excerpts


def _subsample_uniformly(excerpts: list[_PaddedSegment], seconds: float) -> list[_PaddedSegment]:
    """Return evenly spaced `excerpts` whose total duration is about `seconds`, or all of them."""
    frame_count = sum(segment.end - segment.start for segment, _, _ in excerpts)
    excerpt_count = math.ceil(min(1, convert_to_frames(seconds) / frame_count) * len(excerpts))
    return [
        excerpts[int(row)] for row in np.linspace(0, len(excerpts), excerpt_count, endpoint=False)
    ]


def diarize_recording(
    context: InferenceContext, recording: Recording, speaker_count: int | None
) -> Diarization:
    """Diarize `recording`. A `speaker_count` of None estimates the number of speakers."""
    if speaker_count is not None and speaker_count not in range(1, MAX_SPEAKERS + 1):
        raise PersidError(
            f"speakers must be an integer from 1 to {MAX_SPEAKERS}, got {speaker_count!r:.40}"
        )
    windows = extract_windows(
        recording.stream_minutes("Minutes diarized"),
        get_speech_detector(context),
        context.recognizer,
        _can_use_segmentation(context),
    )
    if not len(windows):
        return Diarization(recording, windows, [])
    labels, clusters = cluster_windows(windows, int(speaker_count) if speaker_count else None)
    segments = build_segments(windows, labels, clusters, allow_new_speakers=not speaker_count)
    return Diarization(recording, windows, segments, find_outliers(windows, labels, clusters))


def get_speech_detector(context: InferenceContext) -> SpeechDetector:
    """Return the VAD of `context`, or raise `PersidError` if its model has no voice input."""
    context.resolve_modalities(Modality.VOICE)
    assert context.detectors.speech
    return context.detectors.speech


def _can_use_segmentation(context: InferenceContext) -> bool:
    """Load the segmentation network, except for a model trained from scratch.

    Such a model downloads nothing. An offline installation may have only the encoders' weights.
    """
    if not has_pretrained_voice_encoder(context.recognizer):
        return False
    try:
        load_segmentation_session()
    except PersidError as error:
        context.log.warn(f"overlap and short turns are not detected, because {error}")
        return False
    return True
