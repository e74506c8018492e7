"""Clustering of windows into speakers: average linkage alternating with Viterbi resegmentation.

It processes about ten minutes of speech at a time, so memory is linear in the recording's length.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from persid.inference.diarization.cepstral_model import CepstralModel
from persid.inference.diarization.linkage import (
    SAME_SPEAKER_SIMILARITY,
    Clusters,
    estimate_within_cosine,
    merge_by_average_linkage,
    merge_by_ward,
    renumber_labels,
)
from persid.inference.diarization.similarity import Floats, Ints, SimilarityScale
from persid.inference.diarization.splitting import split_mixed_clusters
from persid.inference.diarization.windows import Mask, Windows, convert_to_frames

MAX_SPEAKERS = 200

SPEAKER_CHANGE_PENALTY = 0.1
"""The cost of a speaker change, in units of similarity times full windows."""

_BATCH_SIZE = 800  # The number of windows per batch.
# This threshold splits a speaker into several clusters, but rarely merges two speakers.
_INITIAL_THRESHOLD = 0.8
_SIMILARITY_STD = 0.3  # The standard deviation for one full window.
_ITERATION_COUNT = 2
_BOUNDARY_WEIGHT = 0.2  # The weight of a window at a speaker change, which may contain both voices.
_MIN_SPEAKER_FRAMES = convert_to_frames(1.0)  # Shorter windows alone are often noise.


class _Batch(NamedTuple):
    rows: slice
    clusters: Clusters  # Each cluster holds one window.
    overlaps_next: Mask  # Whether each window shares audio with the next one.
    # The cost of a speaker change between each window and the previous one.
    change_penalties: Floats


def cluster_windows(windows: Windows, speaker_count: int | None = None) -> tuple[Ints, Clusters]:
    """Return the speaker label of each of `windows`, and the speakers' clusters.

    If `speaker_count` is given and there are enough windows, that many labels occur.
    """
    labels, clusters = _link_batches(windows)
    if windows.is_segmented:
        labels = split_mixed_clusters(windows, labels, speaker_count or MAX_SPEAKERS)
        clusters = _accumulate_clusters(windows, labels)
    if speaker_count and len(clusters) < speaker_count:
        labels, _ = _link_batches(windows, speaker_count)
    elif speaker_count:
        labels = merge_by_ward(clusters, speaker_count)[labels]
    clusters = _accumulate_clusters(windows, labels)
    refined_labels = _refine_labels(windows, labels, clusters, keep_speakers=bool(speaker_count))
    if speaker_count and len(np.unique(refined_labels)) < speaker_count:
        return labels, clusters
    return refined_labels, clusters


def decode_viterbi(scores: Floats, change_penalties: Floats) -> Ints:
    """Return the best state sequence for `scores` of shape (steps, states).

    Entering another state at a step costs that step's entry of `change_penalties`.
    """
    path_scores = np.zeros(scores.shape[1])
    keeps_state = np.empty(scores.shape, bool)
    best_states = np.empty(len(scores), np.int64)
    for step, (step_scores, penalty) in enumerate(zip(scores, change_penalties, strict=True)):
        best_states[step] = best_state = path_scores.argmax()
        entry_score = path_scores[best_state] - penalty
        keeps_state[step] = path_scores >= entry_score
        path_scores = np.maximum(path_scores, entry_score) + step_scores
    path, state = np.empty(len(scores), np.int64), path_scores.argmax()
    for step in reversed(range(len(scores))):
        path[step] = state
        state = state if keeps_state[step, state] else best_states[step]
    return path


def _iterate_batches(windows: Windows) -> Iterator[_Batch]:
    edges = np.linspace(0, len(windows), len(windows) // _BATCH_SIZE + 2).astype(int)
    for rows in map(slice, edges[:-1], edges[1:], strict=True):
        starts, ends, channels = windows.starts[rows], windows.ends[rows], windows.channels[rows]
        overlaps_next = (starts[1:] < ends[:-1]) & (channels[1:] == channels[:-1])
        penalties = np.full(len(starts), SPEAKER_CHANGE_PENALTY)
        if windows.is_segmented:  # A change is unlikely where the network found none.
            penalties *= 2 * np.r_[False, overlaps_next]
        yield _Batch(rows, windows.create_clusters(rows), overlaps_next, penalties)


def _link_batches(windows: Windows, speaker_count: int | None = None) -> tuple[Ints, Clusters]:
    """Cluster each batch of `windows`, and merge its clusters with those of earlier batches."""
    scale, labels = windows.scale, np.zeros(0, np.int64)
    clusters = Clusters(np.zeros((0, windows.vectors.shape[1]), np.float32), np.zeros(0))
    for batch in _iterate_batches(windows):
        batch_labels = merge_by_average_linkage(
            batch.clusters, scale, _INITIAL_THRESHOLD, speaker_count or 1
        )
        for _ in range(0 if speaker_count else _ITERATION_COUNT):
            batch_clusters = batch.clusters.merge(batch_labels)
            scores = _score_clusters(batch, batch_labels, batch_clusters, scale)
            batch_labels = renumber_labels(decode_viterbi(scores, batch.change_penalties))
            batch_clusters = _merge_without_boundaries(batch, batch_labels)
            batch_labels = merge_by_average_linkage(batch_clusters, scale)[batch_labels]
        labels = np.concatenate([labels, batch_labels + len(clusters)])
        clusters += _merge_without_boundaries(batch, batch_labels)
        mapping = np.arange(len(clusters))
        if not speaker_count:
            mapping = merge_by_average_linkage(clusters, scale)
        mapping = merge_by_ward(clusters.merge(mapping), speaker_count or MAX_SPEAKERS)[mapping]
        labels, clusters = mapping[labels], clusters.merge(mapping)
    return labels, clusters


def _refine_labels(windows: Windows, labels: Ints, clusters: Clusters, keep_speakers: bool) -> Ints:
    """Resegment all `windows` against the final `clusters`, with their cepstra as evidence too.

    Without `keep_speakers`, a cluster that has only short segmented windows is dissolved.
    """
    speaker_scores = np.zeros(len(clusters))
    if windows.is_segmented and not keep_speakers:
        has_long_window = np.bincount(labels, windows.ends - windows.starts >= _MIN_SPEAKER_FRAMES)
        speaker_scores[(has_long_window == 0) & has_long_window.any()] = -np.inf
    if windows.cepstra is not None:
        cepstral_model = CepstralModel.fit(windows.cepstra, windows.get_sizes(), labels)
    label_batches = []
    for batch in _iterate_batches(windows):
        batch_labels, sizes = labels[batch.rows], batch.clusters.sizes
        scores = _score_clusters(batch, batch_labels, clusters, windows.scale) + speaker_scores
        if windows.cepstra is not None:
            cepstra = windows.cepstra[batch.rows]
            distances = cepstral_model.compute_distances(cepstra, sizes, batch_labels)
            # The embedding of a full window is reliable, and that of a short one is not.
            scores -= (sizes * (1 - sizes).clip(0))[:, None] * np.log1p(distances)
        label_batches.append(decode_viterbi(scores, batch.change_penalties))
    return np.concatenate(label_batches)


def _merge_without_boundaries(batch: _Batch, labels: Ints) -> Clusters:
    """Merge the windows of `batch` by `labels`, downweighting those at speaker changes."""
    is_change = batch.overlaps_next & (labels[1:] != labels[:-1])
    weights = np.where(np.r_[is_change, False] | np.r_[False, is_change], _BOUNDARY_WEIGHT, 1)
    return replace(batch.clusters, sizes=batch.clusters.sizes * weights).merge(labels)


def _accumulate_clusters(windows: Windows, labels: Ints) -> Clusters:
    """Return the cluster of each value in `labels`, with all `windows` at their full weight."""
    sums = np.zeros((labels.max() + 1, windows.vectors.shape[1]), np.float32)
    sizes = np.zeros(len(sums))
    for batch in _iterate_batches(windows):
        present_labels, batch_labels = np.unique(labels[batch.rows], return_inverse=True)
        clusters = batch.clusters.merge(batch_labels)
        sums[present_labels] += clusters.means * clusters.sizes[:, None]
        sizes[present_labels] += clusters.sizes
    return Clusters(np.divide(sums, sizes[:, None], dtype=np.float32), sizes)


def _score_clusters(
    batch: _Batch, labels: Ints, clusters: Clusters, scale: SimilarityScale
) -> Floats:
    """Return the scores of the windows of `batch` for `clusters`, given their current `labels`.

    Each window is scored leave-one-out: without itself and the windows that it overlaps.
    """
    vectors, sizes, rows = batch.clusters.means, batch.clusters.sizes, np.arange(len(labels))
    product_sums = vectors @ clusters.means.T * clusters.sizes
    cluster_sizes = np.tile(clusters.sizes, (len(labels), 1))
    overlap_rows = np.flatnonzero(batch.overlaps_next)
    for scored_rows, removed_rows in (
        (rows, rows),
        (overlap_rows, overlap_rows + 1),
        (overlap_rows + 1, overlap_rows),
    ):
        products = (vectors[scored_rows] * vectors[removed_rows]).sum(1)
        product_sums[scored_rows, labels[removed_rows]] -= sizes[removed_rows] * products
        cluster_sizes[scored_rows, labels[removed_rows]] -= sizes[removed_rows]
    cluster_sizes = cluster_sizes.clip(0)
    # A mean with a large norm is similar to every window, so half its excess is subtracted.
    bias = (estimate_within_cosine(clusters.statistics, scale) - scale.same_speaker) / 2
    scores = scale.normalize_cosines(product_sums / cluster_sizes.clip(1e-3) - bias) * cluster_sizes
    # Each cluster gets one pseudo-window, with a similarity of 0, or a barely sufficient one in
    # the current cluster. So a speaker with little speech remains, unless another speaker fits.
    scores[rows, labels] += SAME_SPEAKER_SIMILARITY - _SIMILARITY_STD / np.sqrt(sizes)
    return np.asarray(scores * sizes[:, None] / (cluster_sizes + 1))
