"""Tests of the selection and chunking of speech segments."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from persid.core.cache import Cache
from persid.core.context import RunContext
from persid.core.sample import SAMPLE_RATE, AudioSource, Sample
from persid.data.demo import Demo
from persid.features import extraction
from persid.features.frontend import FrontEnd
from persid.media.speech_segments import (
    get_speech_duration,
    get_speech_spans,
    load_speech,
    split_into_chunks,
)


@given(st.lists(st.integers(0, 400), min_size=2, max_size=12, unique=True), st.integers(1, 30))
def test_split_into_chunks_divides_speech_equally(edges, max_seconds):
    spans = tuple(map(tuple, np.sort(edges)[: len(edges) // 2 * 2].reshape(-1, 2) / 4))
    source = AudioSource("", 100, speech=spans).get_segment(10, 80)
    durations = [get_speech_duration(chunk) for chunk in split_into_chunks(source, max_seconds)]
    assert sum(durations) == pytest.approx(get_speech_duration(source))
    assert max(durations) < min(max_seconds, min(durations)) + 1e-3


@pytest.mark.parametrize("max_chunk_seconds", [600, 1.5])
def test_extract_frames_reads_only_speech_and_keeps_its_times(monkeypatch, max_chunk_seconds):
    monkeypatch.setattr(extraction, "_MAX_CHUNK_SECONDS", max_chunk_seconds)
    waveform = next(Demo(faces=False, seconds=4).generate_samples()).voice.array
    source = replace(AudioSource.from_array(np.tile(waveform, 3)), speech=((1, 3), (8, 10)))
    assert get_speech_spans(source) == [(0.75, 3.25), (7.75, 10.25)]
    assert len(load_speech(source, Cache())) == 5 * SAMPLE_RATE
    [[frames]] = extraction.extract_frames([Sample("", voice=source)], FrontEnd(), RunContext())
    times = frames.times.numpy()
    assert len(times) == pytest.approx(500, abs=10) and (np.diff(times) > 0).all()
    assert np.minimum(abs(times - 2), abs(times - 9)).max() < 1.26
