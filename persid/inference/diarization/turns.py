"""Conversion of labeled windows to speaker segments, including overlap, and then to turns."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from persid.core.sample import SAMPLE_RATE
from persid.detection.voice_activity import FRAME_SECONDS, TONE, find_runs
from persid.inference.diarization.linkage import Clusters
from persid.inference.diarization.segmentation import MIN_TURN_FRAMES
from persid.inference.diarization.similarity import Floats, Ints
from persid.inference.diarization.windows import (
    SUSTAINED_OVERLAP_FRAMES,
    ChannelActivity,
    Windows,
    convert_to_frames,
)

_MIN_TURN_SECONDS = 0.1
_MAX_PAUSE_SECONDS = 1.4  # The longest pause within a turn.
_MAX_TONE_FRAMES = convert_to_frames(0.5)  # The longest tone within such a pause.
_PADDING_SECONDS = 0.05  # The padding on each side of a turn.
# The VAD cuts this from each onset and decay; the segmentation network does not.
_VAD_TRUNCATION_SECONDS = 0.07

# The speakers of this many segments on each side are candidates for unlabeled speech.
_NEIGHBOR_COUNT = 100
_PROXIMITY_WEIGHT, _PROXIMITY_FRAMES = 0.1, convert_to_frames(1.0)


class Segment(NamedTuple):
    """The continuous speech of one speaker on one channel. Positions count frames."""

    start: int
    end: int
    channel: int
    speaker: int
    is_overlap: bool = False  # Whether another speaker is active on the same channel.


def build_segments(
    windows: Windows, labels: Ints, clusters: Clusters, allow_new_speakers: bool = True
) -> list[Segment]:
    """Return the segments of all speech, sorted by time.

    Speakers are renumbered in order of appearance. With `allow_new_speakers`, a person who speaks
    only in overlap becomes a speaker without a cluster.
    """
    window_segments = list(_merge_windows(windows, labels, clusters))
    segments: list[Segment] = []
    for channel, activity in enumerate(windows.activities):
        channel_segments = [segment for segment in window_segments if segment.channel == channel]
        if activity.segmentation and channel_segments:
            new_speaker = len(clusters) + channel if allow_new_speakers else None
            channel_segments = _add_unembedded_speech(channel_segments, activity, new_speaker)
        segments += channel_segments
    segments.sort()
    speakers = dict.fromkeys(segment.speaker for segment in segments)
    new_indices = {speaker: index for index, speaker in enumerate(speakers)}
    return [segment._replace(speaker=new_indices[segment.speaker]) for segment in segments]


def _merge_windows(windows: Windows, labels: Ints, clusters: Clusters) -> Iterator[Segment]:
    """Merge overlapping `windows` of one speaker, and locate the changes between two speakers."""
    columns = (array.tolist() for array in (windows.starts, windows.ends, windows.channels, labels))
    current_segment, *later_segments = map(Segment, *columns, strict=True)
    for row, window in enumerate(later_segments, 1):
        if current_segment.channel != window.channel or current_segment.end <= window.start:
            yield current_segment
            current_segment = window
        elif current_segment.speaker == window.speaker:
            current_segment = current_segment._replace(end=window.end)
        else:
            change_frame = _locate_change(
                windows, row, clusters.means[[current_segment.speaker, window.speaker]]
            )
            change_frame = min(
                max(change_frame, current_segment.start + MIN_TURN_FRAMES),
                window.end - MIN_TURN_FRAMES,
            )
            yield current_segment._replace(end=change_frame)
            current_segment = window._replace(start=change_frame)
    yield current_segment


def _locate_change(windows: Windows, row: int, means: Floats) -> int:
    """Return the frame of the speaker change between window `row` and the previous one.

    The position of each window's vector between the two `means` gives each voice's fraction.
    """
    rows, direction = slice(row - 1, row + 1), means[0] - means[1]
    fractions = (windows.vectors[rows] - means[1]) @ direction / max(direction @ direction, 1e-9)
    lengths = windows.ends[rows] - windows.starts[rows]
    return round(np.mean(windows.starts[rows] + fractions.clip(0, 1) * lengths))


def _add_unembedded_speech(
    segments: list[Segment], activity: ChannelActivity, new_speaker: int | None
) -> list[Segment]:
    """Add to `segments` the channel's overlaps, and the speech that is too short for a window."""
    assert activity.segmentation
    channel = segments[0].channel
    starts, ends, _, speakers, _ = np.array(segments).T
    speaker_count = speakers.max() + 1
    primary_speakers = np.full(len(activity.is_speech), -1)
    for segment in segments:
        primary_speakers[segment.start : segment.end] = segment.speaker
    single_speaker_labels = np.where(activity.is_overlap, -1, primary_speakers)

    def rank_speakers(start: int, end: int) -> list[int]:
        """Rank speakers by activity from `start` to `end`, then by distance to their speech."""
        assert activity.segmentation
        index = int(np.searchsorted(starts, start))
        neighbor_slice = slice(max(0, index - _NEIGHBOR_COUNT), index + _NEIGHBOR_COUNT)
        distances = np.maximum(starts[neighbor_slice] - end, start - ends[neighbor_slice])
        proximity = _PROXIMITY_WEIGHT / (1 + distances.clip(0) / _PROXIMITY_FRAMES)
        scores = np.zeros(speaker_count)
        np.maximum.at(scores, speakers[neighbor_slice], np.where(distances < 0, np.inf, proximity))
        if end - start >= MIN_TURN_FRAMES:  # Anything shorter must extend an adjacent segment.
            scores += activity.segmentation.score_speakers(
                start, end, single_speaker_labels, speaker_count
            )
        return [int(speaker) for speaker in np.argsort(-scores) if scores[speaker] > 0]

    overlaps = []
    for start, end in find_runs(activity.is_overlap).tolist():
        pair = rank_speakers(start, end)[:2]
        if len(pair) == 1 and new_speaker is not None and end - start >= SUSTAINED_OVERLAP_FRAMES:
            pair.append(new_speaker)
        overlaps += [Segment(start, end, channel, speaker, len(pair) > 1) for speaker in pair]
    is_unlabeled = activity.is_speech & ~activity.is_overlap & (primary_speakers < 0)
    labeled_speakers = single_speaker_labels.copy()
    for start, end in find_runs(is_unlabeled).tolist():
        labeled_speakers[start:end] = rank_speakers(start, end)[0]
    return overlaps + [
        Segment(start, end, channel, speaker)
        for start, end, speaker in _find_constant_runs(labeled_speakers)
        if speaker >= 0
    ]


def _find_constant_runs(values: Ints) -> Iterable[tuple[int, int, int]]:
    """Return the start, end and value of each run of equal `values`."""
    starts = np.flatnonzero(np.r_[True, values[1:] != values[:-1]])
    return zip(
        starts.tolist(), [*starts[1:].tolist(), len(values)], values[starts].tolist(), strict=True
    )


def build_turns(segments: Sequence[Segment], windows: Windows) -> list[tuple[float, float, int]]:
    """Merge sorted `segments` into turns, each with a start and end in seconds and a speaker.

    A turn continues across a short pause in which no other speaker is active.
    """
    truncation = 0 if windows.is_segmented else _VAD_TRUNCATION_SECONDS
    max_pause_frames = convert_to_frames(_MAX_PAUSE_SECONDS + 2 * truncation)
    turns: list[Segment] = []
    last_turn_indices: dict[int, int] = {}
    speech_end = 0  # The latest end time of any speaker so far.
    for segment in segments:
        index = last_turn_indices.get(segment.speaker)
        previous_end = -max_pause_frames if index is None else turns[index].end
        pause = windows.activities[segment.channel].labels[max(0, previous_end) : segment.start]
        continues_turn = segment.start <= previous_end or (
            speech_end == previous_end
            and len(pause) < max_pause_frames
            and np.sum(pause == TONE) < _MAX_TONE_FRAMES
        )
        if index is not None and continues_turn:
            turns[index] = turns[index]._replace(end=max(previous_end, segment.end))
        else:
            last_turn_indices[segment.speaker] = len(turns)
            turns.append(segment)
        speech_end = max(speech_end, segment.end)

    spans = np.array([turn[:2] for turn in turns]).reshape(-1, 2) * FRAME_SECONDS
    gaps = spans[1:, 0] - np.maximum.accumulate(spans[:-1, 1])
    max_padding = _PADDING_SECONDS + truncation
    padding = np.r_[max_padding, (gaps / 2).clip(0, max_padding), max_padding]
    spans += np.stack([-padding[:-1], padding[1:]], 1)[: len(spans)]
    spans = spans.clip(0, windows.sample_count / SAMPLE_RATE).round(3)
    return [
        (start, end, turn.speaker)
        for (start, end), turn in zip(spans.tolist(), turns, strict=True)
        if end - start >= _MIN_TURN_SECONDS
    ]
