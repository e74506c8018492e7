"""Tests of the aggregation of local speakers, with a stub in place of the network."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from persid.detection.voice_activity import FRAME_SIZE, SPEECH
from persid.inference.diarization import segmentation as segmentation_module
from persid.inference.diarization.segmentation import LocalSegmentation, detect_overlap

# The powerset class of each frame: speaker 1, both, speaker 2, silence, and speakers 1 and 2.
CLASSES = np.repeat([1, 4, 2, 0, 1, 2], [200, 50, 150, 100, 100, 133])
SWAPPED_CLASSES = np.array([0, 2, 1, 3, 4, 6, 5])


def run_stub_network(waveforms, frame_size):
    """Read each frame's class from its samples, and swap two local speakers in odd chunks."""
    classes = waveforms[:, ::frame_size].astype(int)
    classes[1::2] = SWAPPED_CLASSES[classes[1::2]]
    return np.eye(7, dtype=np.float32)[classes]


def segment_in_blocks(block_frames):
    waveform = np.repeat(CLASSES, FRAME_SIZE).astype(np.float32)
    labels, segmentation = np.full(len(CLASSES), SPEECH), LocalSegmentation()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(segmentation_module, "run_segmentation", run_stub_network)
        for end in [*range(block_frames, len(CLASSES), block_frames), len(CLASSES)]:
            start = segmentation.required_start
            block = waveform[start * FRAME_SIZE : end * FRAME_SIZE]
            segmentation.process_chunks(
                block, labels[start:end], start, is_last=end == len(CLASSES)
            )
    return segmentation


@given(st.integers(50, 800))
def test_count_probabilities_and_changes_do_not_depend_on_the_blocks(block_frames):
    segmentation = segment_in_blocks(block_frames)
    speaker_counts = segmentation.compute_count_probabilities(0, len(CLASSES)).argmax(1)
    np.testing.assert_array_equal(speaker_counts, np.array([0, 1, 1, 1, 2])[CLASSES])
    assert list(segmentation.find_speaker_changes(100, len(CLASSES))) == [600]


def test_compute_pair_counts_separates_only_different_speakers():
    starts = np.array([100, 150, 260, 690])
    different_counts, total_counts = segment_in_blocks(800).compute_pair_counts(starts, starts + 40)
    assert different_counts[0, 1] == 0 < total_counts[0, 1]
    assert different_counts[0, 2] == total_counts[0, 2] > 0
    assert total_counts[0, 3] == 0  # No chunk contains both.


def test_score_speakers_maps_both_voices_of_an_overlap():
    frame_speakers = np.array([-1, 3, 1, -1, -1])[CLASSES]
    scores = segment_in_blocks(800).score_speakers(200, 250, frame_speakers, 4)
    assert list(np.flatnonzero(scores > 0.5)) == [1, 3] and scores[[0, 2]].max() == 0


def test_detect_overlap_applies_hysteresis_and_a_minimum_length():
    probabilities = np.repeat([0.3, 0.6, 0.3, 0, 0.4, 0, 0.9], [2, 1, 2, 1, 6, 1, 3])
    assert list(np.flatnonzero(detect_overlap(probabilities))) == [0, 1, 2, 3, 4]
