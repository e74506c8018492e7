"""Clusters of windows, their similarity, and size-aware agglomerative clustering."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from persid.inference.diarization.similarity import Floats, Ints, SimilarityScale

SAME_SPEAKER_SIMILARITY = 0.6
"""The similarity above which two large clusters are one speaker."""

# A small cluster is one turn, and the turns of one speaker vary. So the merge threshold is
# `_BASE_THRESHOLD` minus `_ERROR_WEIGHT` times the standard error, up to `_MAX_STANDARD_ERROR`.
_BASE_THRESHOLD, _ERROR_WEIGHT, _MAX_STANDARD_ERROR = 0.72, 0.52, 0.8
_NOISE_EXPONENT = 0.4  # The standard error grows with this power of the model's noise.
_PRIOR_WINDOW_COUNT = 2.0  # The weight of the scale's same-speaker cosine, in independent windows.


class ClusterStatistics(NamedTuple):
    """The size of one or several clusters in full windows, and the squared norm of their mean."""

    size: Floats
    squared_norm: Floats


@dataclass(frozen=True)
class Clusters:
    """The mean vector of each cluster, and its size in full windows."""

    means: Floats
    sizes: Floats

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def statistics(self) -> ClusterStatistics:
        """The size and squared norm of each cluster."""
        return ClusterStatistics(self.sizes, (self.means**2).sum(1))

    def merge(self, labels: Ints) -> Self:
        """Merge the clusters that have equal `labels`, which are consecutive from 0."""
        membership = np.arange(labels.max() + 1)[:, None] == labels
        weights = membership * self.sizes.astype(np.float32)
        sizes = weights.sum(1)
        return type(self)(weights @ self.means / sizes[:, None], sizes)

    def __add__(self, other: Self) -> Self:
        means = np.concatenate([self.means, other.means])
        return type(self)(means, np.concatenate([self.sizes, other.sizes]))


_MergeCriterion = Callable[[Floats, ClusterStatistics, ClusterStatistics], Floats]


def compute_cluster_similarity(
    products: Floats,
    first_statistics: ClusterStatistics,
    second_statistics: ClusterStatistics,
    scale: SimilarityScale,
) -> Floats:
    """Normalize the dot `products` of cluster means relative to the within-cluster cosines."""
    within_cosine = (
        estimate_within_cosine(first_statistics, scale)
        + estimate_within_cosine(second_statistics, scale)
    ) / 2
    separation = (within_cosine - scale.different_speaker).clip(scale.separation / 4)
    return np.asarray(1 - (within_cosine - products) / separation)


def compute_merge_threshold(
    first_statistics: ClusterStatistics,
    second_statistics: ClusterStatistics,
    scale: SimilarityScale,
) -> Floats:
    """Return the merge threshold for clusters with `first_statistics` and `second_statistics`."""
    error = np.sqrt(1 / first_statistics.size + 1 / second_statistics.size).clip(
        0, _MAX_STANDARD_ERROR
    )
    noise = ((1 - scale.same_speaker) / scale.separation) ** _NOISE_EXPONENT
    threshold = _BASE_THRESHOLD - _ERROR_WEIGHT * error * noise
    return np.asarray(np.minimum(SAME_SPEAKER_SIMILARITY, threshold))


def estimate_within_cosine(cluster: ClusterStatistics, scale: SimilarityScale) -> Floats:
    """Estimate the mean cosine of two windows of `cluster`: its squared norm minus the noise."""
    independent_count = np.minimum(cluster.size, (cluster.size + 1) / 2)  # Windows overlap by half.
    measured_cosine = cluster.squared_norm - (1 - scale.same_speaker) / independent_count
    weight = (independent_count - 1).clip(0)
    prior = _PRIOR_WINDOW_COUNT * scale.same_speaker
    return np.asarray((weight * measured_cosine + prior) / (weight + _PRIOR_WINDOW_COUNT))


def merge_by_average_linkage(
    clusters: Clusters, scale: SimilarityScale, threshold: float | None = None, min_count: int = 1
) -> Ints:
    """Return labels that merge `clusters` down to `threshold`, leaving at least `min_count`.

    Without `threshold`, merging stops when the remaining clusters are different speakers.
    """

    def compute_margin(
        products: Floats, first_statistics: ClusterStatistics, second_statistics: ClusterStatistics
    ) -> Floats:
        similarity = compute_cluster_similarity(
            products, first_statistics, second_statistics, scale
        )
        return similarity - (
            threshold or compute_merge_threshold(first_statistics, second_statistics, scale)
        )

    return _merge_best_pairs(clusters, compute_margin, min_count, len(clusters))


def merge_by_ward(clusters: Clusters, cluster_count: int) -> Ints:
    """Return labels that merge `clusters` down to `cluster_count` by Ward's criterion.

    Unlike average linkage, it does not leave an outlier window as one of the final clusters.
    """

    def compute_negative_cost(
        products: Floats, first_statistics: ClusterStatistics, second_statistics: ClusterStatistics
    ) -> Floats:
        squared_distance = (
            first_statistics.squared_norm + second_statistics.squared_norm - 2 * products
        )
        return np.asarray(
            -squared_distance / (1 / first_statistics.size + 1 / second_statistics.size)
        )

    return _merge_best_pairs(clusters, compute_negative_cost, cluster_count, cluster_count)


def renumber_labels(labels: Ints) -> Ints:
    """Return `labels` renumbered consecutively from 0."""
    return np.unique(labels, return_inverse=True)[1]


def _merge_best_pairs(
    clusters: Clusters,
    criterion: _MergeCriterion,
    min_count: int,
    max_count: int,
) -> Ints:
    """Merge the best pair while its `criterion` is positive, or more than `max_count` remain."""
    sizes, labels = clusters.sizes.astype(float), np.arange(len(clusters))
    products = (clusters.means @ clusters.means.T).astype(float)
    # These are array views, so they reflect each merge.
    statistics = ClusterStatistics(sizes, products.diagonal())

    def score_pairs(rows: Ints) -> Floats:
        row_statistics = ClusterStatistics(sizes[rows, None], statistics.squared_norm[rows, None])
        return criterion(products[rows], row_statistics, statistics)

    scores = score_pairs(labels)
    np.fill_diagonal(scores, -np.inf)
    for remaining_count in range(len(clusters), min_count, -1):
        target, source = np.unravel_index(scores.argmax(), scores.shape)
        if scores[target, source] < 0 and remaining_count <= max_count:
            break
        fraction = sizes[source] / (sizes[target] + sizes[source])
        products[target] += fraction * (products[source] - products[target])
        products[:, target] += fraction * (products[:, source] - products[:, target])
        sizes[target] += sizes[source]
        labels[labels == source] = target
        [row] = score_pairs(np.array([target]))
        scores[target] = scores[:, target] = np.where(np.isinf(scores[target]), -np.inf, row)
        scores[source] = scores[:, source] = -np.inf
    return renumber_labels(labels)
