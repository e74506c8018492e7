"""Tests of window clustering, and of the segments and turns that are built from it."""

import itertools
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.cluster.hierarchy import fcluster, linkage

from persid.core.sample import SAMPLE_RATE
from persid.detection.voice_activity import FRAME_SIZE, SPEECH
from persid.inference.diarization.clustering import cluster_windows, decode_viterbi
from persid.inference.diarization.linkage import Clusters, merge_by_ward
from persid.inference.diarization.similarity import SimilarityScale
from persid.inference.diarization.splitting import split_mixed_clusters
from persid.inference.diarization.turns import build_segments, build_turns
from persid.inference.diarization.windows import HOP_FRAMES, WINDOW_FRAMES, ChannelActivity, Windows

SCALE = SimilarityScale(0.62, 0.2)


def is_same_partition(first_labels, second_labels):
    return (
        len(set(zip(first_labels, second_labels, strict=True)))
        == len(set(first_labels))
        == len(set(second_labels))
    )


def create_windows(speakers, seed):
    """Return turns of six windows with CAM++'s statistics, and the speaker of each window."""
    generator, labels = np.random.default_rng(seed), np.repeat(speakers, 6)
    channel, voices, noise = (
        generator.normal(size=(row_count, 192)) for row_count in (1, 5, len(labels))
    )
    vectors = (0.2**0.5 * channel + 0.42**0.5 * voices[labels] + 0.38**0.5 * noise) / 192**0.5
    starts = HOP_FRAMES * np.arange(len(labels))
    is_speech = np.ones(starts[-1] + WINDOW_FRAMES, bool)
    activity = ChannelActivity(SPEECH * is_speech, is_speech, ~is_speech, 1.0 * is_speech)
    ends, sample_count = starts + WINDOW_FRAMES, len(is_speech) * FRAME_SIZE
    return Windows([activity], 0 * starts, starts, ends, vectors, SCALE, sample_count), labels


@given(arrays(int, (5, 3), elements=st.integers(-4, 4)), arrays(int, 5, elements=st.integers(0, 4)))
def test_decode_viterbi_matches_exhaustive_search(scores, penalties):
    def score_path(path):
        return scores[range(5), path].sum() - penalties[1:][np.diff(path) != 0].sum()

    expected = max(score_path(list(path)) for path in itertools.product(range(3), repeat=5))
    assert score_path(decode_viterbi(scores, penalties)) == expected


@given(st.integers(0, 1000), st.integers(1, 6))
def test_merge_by_ward_matches_scipy(seed, cluster_count):
    points = np.random.default_rng(seed).normal(size=(15, 4))
    labels = merge_by_ward(Clusters(points, np.ones(15)), cluster_count)
    assert is_same_partition(labels, fcluster(linkage(points, "ward"), cluster_count, "maxclust"))


@pytest.mark.parametrize(("different_fraction", "expected_count"), [(0.05, 1), (0.2, 2), (0.9, 2)])
def test_split_mixed_clusters_follows_the_local_speakers(different_fraction, expected_count):
    windows, speakers = create_windows([0, 1, 0, 1], 0)
    vectors = 0.6 * windows.vectors + 0.4 * windows.vectors.mean(0)  # Two similar voices.
    is_different = speakers[:, None] != speakers
    pair_counts = np.stack([different_fraction * is_different, np.ones_like(is_different)])
    segmentation = SimpleNamespace(
        compute_pair_counts=lambda starts, ends: pair_counts[:, starts // HOP_FRAMES][
            ..., starts // HOP_FRAMES
        ]
    )
    activity = replace(windows.activities[0], segmentation=segmentation)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    windows = replace(windows, activities=[activity], vectors=vectors)
    labels = split_mixed_clusters(windows, 0 * speakers, 10)
    assert is_same_partition(labels, speakers % expected_count)


@pytest.mark.parametrize("cepstrum_speaker", [0, 1])
def test_cluster_windows_assigns_an_ambiguous_short_window_by_its_cepstrum(cepstrum_speaker):
    windows, speakers = create_windows([0, 1, 0, 1], 0)
    starts, ends, vectors = windows.starts.copy(), windows.ends.copy(), windows.vectors.copy()
    starts[-1], ends[-1] = ends[-2], ends[-2] + WINDOW_FRAMES // 3
    vectors[-1], speakers[-1] = vectors.mean(0), cepstrum_speaker
    cepstra = np.random.default_rng(0).normal(2 * speakers[:, None], size=(len(speakers), 30))
    windows = replace(windows, starts=starts, ends=ends, vectors=vectors, cepstra=cepstra)
    assert is_same_partition(cluster_windows(windows)[0], speakers)


@given(st.lists(st.integers(0, 4), min_size=1, max_size=12), st.integers(0, 1000))
def test_cluster_windows_counts_speakers_whose_turns_tile_the_speech(speakers, seed):
    windows, expected_labels = create_windows(speakers, seed)
    labels, clusters = cluster_windows(windows)
    assert is_same_partition(labels, expected_labels)
    turns = build_turns(build_segments(windows, labels, clusters), windows)
    starts, ends, turn_speakers = zip(*turns, strict=True)
    assert starts[1:] == ends[:-1]
    assert (starts[0], ends[-1]) == (0, windows.sample_count / SAMPLE_RATE)
    assert list(dict.fromkeys(turn_speakers)) == list(range(len(set(speakers))))


@given(arrays(int, 12, elements=st.integers(0, 2)), st.integers(0, 1000))
def test_build_turns_has_no_turn_under_100_ms_for_any_labels(labels, seed):
    windows, _ = create_windows([0, 1], seed)
    clusters = Clusters(windows.vectors[[0, 5, 11]], np.ones(3))
    starts, ends, _ = np.transpose(build_turns(build_segments(windows, labels, clusters), windows))
    assert (ends - starts).min() >= 0.1
    assert list(starts[1:]) == list(ends[:-1])
