"""Divisive refinement of clusters that contain two similar voices.

Embeddings alone cannot separate two similar voices from one variable voice. The segmentation
network compares voices within ten seconds, and so gives independent cannot-link evidence.
"""

import numpy as np

from persid.inference.diarization.linkage import (
    ClusterStatistics,
    compute_cluster_similarity,
    compute_merge_threshold,
    merge_by_ward,
)
from persid.inference.diarization.similarity import Floats, Ints
from persid.inference.diarization.windows import Windows, convert_to_frames

_MAX_TESTED_WINDOWS = 300  # A larger cluster is tested on its first windows only.
_MIN_HALF_SIZE = 1.5  # This size counts full windows.
# Two halves are different speakers below a similarity threshold, which rises from its base by the
# fraction of their window pairs that are different local speakers.
_BASE_THRESHOLD, _MAX_THRESHOLD = 0.33, 0.85
_PRIOR_PAIR_COUNT = 8.0  # This prior shrinks that fraction toward 0 when few windows share a chunk.
# If no other cluster exists, no third voice can explain different local speakers. Their fraction
# then has this weight, and the base is the threshold of agglomerative clustering.
_SINGLE_CLUSTER_WEIGHT = 2.0
_CHANNEL_CONTEXT_FRAMES = convert_to_frames(10)


def split_mixed_clusters(windows: Windows, labels: Ints, max_cluster_count: int) -> Ints:
    """Return `labels` with mixed clusters bisected recursively, up to `max_cluster_count`."""
    labels, cluster_count = labels.copy(), int(labels.max()) + 1
    pending_labels = list(range(cluster_count))
    while pending_labels and cluster_count < max_cluster_count:
        label = pending_labels.pop()
        rows = np.flatnonzero(labels == label)
        means = _bisect_cluster(windows, rows[:_MAX_TESTED_WINDOWS], cluster_count == 1)
        if means is None:
            continue
        scores = windows.vectors[rows] @ (means / np.linalg.norm(means, axis=1, keepdims=True)).T
        if 0 < len(moved_rows := rows[scores[:, 1] > scores[:, 0]]) < len(rows):
            labels[moved_rows] = cluster_count
            pending_labels += [label, cluster_count]
            cluster_count += 1
    return labels


def _bisect_cluster(windows: Windows, rows: Ints, is_single_cluster: bool) -> Floats | None:
    """Return the means of the two halves of `rows`, or None if they are one speaker."""
    clusters = windows.create_clusters(rows)
    if clusters.sizes.sum() < 2 * _MIN_HALF_SIZE:
        return None
    half_labels = merge_by_ward(clusters, 2)
    half_clusters = clusters.merge(half_labels)
    if half_clusters.sizes.min() < _MIN_HALF_SIZE:
        return None
    first_weights, second_weights = np.eye(2)[half_labels].T * clusters.sizes
    different_count, pair_count = first_weights @ _count_pairs(windows, rows) @ second_weights
    different_fraction = different_count / (pair_count + _PRIOR_PAIR_COUNT)
    first_statistics, second_statistics = (
        ClusterStatistics(*values) for values in np.transpose(half_clusters.statistics)
    )
    threshold = _BASE_THRESHOLD + different_fraction
    if is_single_cluster:
        threshold = compute_merge_threshold(first_statistics, second_statistics, windows.scale)
        threshold = threshold + _SINGLE_CLUSTER_WEIGHT * different_fraction
    product = half_clusters.means[0] @ half_clusters.means[1]
    similarity = compute_cluster_similarity(
        product, first_statistics, second_statistics, windows.scale
    )
    return half_clusters.means if similarity < min(threshold, _MAX_THRESHOLD) else None


def _count_pairs(windows: Windows, rows: Ints) -> Floats:
    """Extend `LocalSegmentation.compute_pair_counts` for `rows` to several channels.

    Nearby windows on independent channels count as different speakers.
    """
    starts, ends, channels = windows.starts[rows], windows.ends[rows], windows.channels[rows]
    is_nearby = np.abs(starts[:, None] - starts) < _CHANNEL_CONTEXT_FRAMES
    pair_counts = np.stack([is_nearby & (channels[:, None] != channels)] * 2).astype(float)
    for channel in np.unique(channels):
        if segmentation := windows.activities[channel].segmentation:
            indices = np.flatnonzero(channels == channel)
            channel_counts = segmentation.compute_pair_counts(starts[indices], ends[indices])
            pair_counts[:, indices[:, None], indices] = channel_counts
    return pair_counts
