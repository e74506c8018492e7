"""Tests of reading excerpts from a recording."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from persid.core.context import Logger
from persid.inference.recording import Excerpt, Recording

SAMPLES = np.arange(200, dtype=np.float32).reshape(100, 2)
excerpts = st.builds(
    lambda start, length, channel: Excerpt(start, start + length, channel),
    *(st.integers(0, 99), st.integers(1, 40), st.integers(0, 1)),
)


@given(st.lists(st.lists(excerpts, min_size=1, max_size=4), max_size=5), st.integers(1, 120))
def test_stream_excerpts_yields_each_group_once(groups, block_size):
    recording = Recording(lambda: iter([SAMPLES]), Logger())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("persid.inference.recording._BLOCK_SIZE", block_size)
        results = list(recording.stream_excerpts(groups, ""))
    assert sorted(index for index, _ in results) == list(range(len(groups)))
    for index, waveform in results:
        expected = [SAMPLES[start:end, channel] for start, end, channel in groups[index]]
        np.testing.assert_array_equal(waveform, np.concatenate(expected))
