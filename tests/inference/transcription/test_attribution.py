"""Tests of the attribution of words to speakers."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from persid.detection.voice_activity import FRAME_SECONDS
from persid.formats.transcripts import Word
from persid.inference.transcription.attribution import attribute_words
from persid.inference.transcription.chunks import Chunk


def create_words(text):
    """Return the words of `text`, each 10 frames long."""
    return [
        Word(10 * index * FRAME_SECONDS, 10 * (index + 1) * FRAME_SECONDS, f" {word}")
        for index, word in enumerate(text.split())
    ]


@pytest.mark.parametrize("change_frame", [22, 30, 38])
def test_attribute_words_moves_a_speaker_change_to_the_sentence_end(change_frame):
    segments = np.array([[0, change_frame, 0], [change_frame, 60, 1]])
    results = attribute_words(
        create_words("how are you? fine thank you."), Chunk(0, [(0, 60)]), segments
    )
    assert [speaker for speaker, _ in results] == [0, 0, 0, 1, 1, 1]


def test_attribute_words_follows_an_interruption_within_a_sentence():
    segments = np.array([[0, 30, 0], [30, 60, 1]])
    results = attribute_words(
        create_words("so I think no wait please"), Chunk(0, [(0, 60)]), segments
    )
    assert [speaker for speaker, _ in results] == [0, 0, 0, 1, 1, 1]


@given(st.lists(st.floats(0, 2.5), min_size=2, max_size=12).map(sorted))
def test_attribute_words_keeps_each_word_within_one_span_and_in_order(times):
    words = [Word(start, end, " a") for start, end in pairwise(times)]
    segments = np.array([[105, 125, 3], [505, 535, 7]])
    results = attribute_words(words, Chunk(0, [(100, 130), (500, 540)]), segments)
    frames = np.array([(word.start, word.end) for _, word in results]) / FRAME_SECONDS
    lengths = np.diff(frames)
    assert (lengths > 0).all() and (lengths <= 40.01).all()
    assert (np.diff(frames[:, 1]) >= 0).all() or (np.diff(frames[:, 0]) >= 0).all()
    assert {speaker for speaker, _ in results} <= {3, 7}
