"""Tests of the packing of speech into Whisper's chunks."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from persid.detection.voice_activity import FRAME_SECONDS, SPEECH
from persid.inference.diarization.turns import Segment
from persid.inference.diarization.windows import ChannelActivity
from persid.inference.transcription.chunks import plan_chunks


def create_activity(segments, frame_count):
    is_speech = np.zeros(frame_count, bool)
    for segment in segments:
        is_speech[segment.start : segment.end] = True
    labels = (SPEECH * is_speech).astype(np.int8)
    return ChannelActivity(labels, is_speech, 0 * is_speech, is_speech.astype(np.float32))


@given(st.lists(st.integers(0, 6000), min_size=2, max_size=30, unique=True))
def test_plan_chunks_covers_speech_once_within_whispers_limit(edges):
    pairs = np.sort(edges)[: len(edges) // 2 * 2].reshape(-1, 2).tolist()
    segments = [Segment(start, end, 0, 0) for start, end in pairs]
    activity, coverage = create_activity(segments, 6000), np.zeros(6000, int)
    for chunk in plan_chunks(segments, [activity]):
        assert 0 < sum(end - start for start, end in chunk.spans) * FRAME_SECONDS <= 30
        for start, end in chunk.spans:
            coverage[start:end] += 1
    assert coverage.max() == 1 and coverage[activity.is_speech].all()
    assert coverage.sum() <= activity.is_speech.sum() + len(segments) * 0.5 / FRAME_SECONDS


def test_plan_chunks_cuts_continuous_speech_at_its_quietest_point():
    segments = [Segment(0, 1500, 0, 0)]
    activity = create_activity(segments, 1500)
    activity.levels[798:803] = 0.1
    assert [chunk.spans for chunk in plan_chunks(segments, [activity])] == [
        [(0, 800)],
        [(800, 1500)],
    ]
