"""Clustering embeddings into an unknown number of identities, and numbering the clusters."""

from collections import Counter
from collections.abc import Sequence
from itertools import count
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike, NDArray

from persid.calibration.pair_scorer import PairScorer
from persid.clustering.average_linkage import (
    AverageLinkage,
    Indices,
    Labels,
    compute_cluster_means,
    compute_pair_scores,
)
from persid.core.context import Logger
from persid.core.interfaces import Vectors
from persid.encoders.campplus import CamPlusPlus
from persid.encoders.sface import SFace

_LINKAGE_THRESHOLDS: dict[type, float] = {SFace: 0.5, CamPlusPlus: 0.59}
# This rate sets the linkage threshold of an encoder that `_LINKAGE_THRESHOLDS` lacks.
_DEFAULT_FALSE_LINK_RATE = 0.01
# The expected number of impostor pairs above the threshold, at any collection size.
_MAX_FALSE_LINKS = 10
_FALSE_ASSIGNMENT_RATE = 0.005  # The fraction of true singletons that may be assigned to a cluster.
_MAX_OUTLIER_SIZE = 2  # A cluster up to this size may be part of a larger one.
_PRIOR_PERSON_COUNT = 5  # The weight of the encoder's prior against this collection's statistics.
_SAMPLED_PAIR_COUNT = 100_000
_MAX_SCORE_COUNT = 1 << 22  # The number of scores in memory at a time.


def cluster_identities(
    vectors: Vectors, is_high_quality: NDArray[np.bool_], scorer: PairScorer, logger: Logger
) -> Labels:
    """Return a cluster label for each of `vectors`, which `scorer` has normalized.

    A vector whose `is_high_quality` is False is a singleton, because it would join the wrong
    cluster more often than the stated rate.
    """
    labels = np.arange(len(vectors)) + len(vectors)
    if is_high_quality.any():
        labels[is_high_quality] = _cluster_high_quality_vectors(
            vectors[is_high_quality], scorer, logger
        )
    return np.unique(labels, return_inverse=True)[1]


def compute_member_similarities(vectors: Vectors, labels: Labels) -> Vectors:
    """Return the mean cosine of each of `vectors` with the rest of its cluster, if any, or NaN."""
    means, sizes = compute_cluster_means(vectors, labels)
    other_counts = np.where(sizes > 1, sizes - 1, np.nan)[labels]
    return (np.vecdot(vectors, means[labels]) * sizes[labels] - 1) / other_counts


def attenuate_narrowband_vectors(
    vectors: Vectors, narrowband_seconds: ArrayLike, scorer: PairScorer
) -> Vectors:
    """Scale `vectors`, so that the linkage threshold also rejects narrowband impostors.

    `narrowband_seconds` is the speech duration of each narrowband recording, and otherwise NaN.
    """
    row_thresholds = scorer.compute_narrowband_thresholds(
        narrowband_seconds, _DEFAULT_FALSE_LINK_RATE
    )
    min_threshold = _select_linkage_threshold(scorer)
    if not (row_thresholds > min_threshold).any():
        return vectors
    return vectors * np.sqrt(min_threshold / np.fmax(row_thresholds, min_threshold))[:, None]


def _select_linkage_threshold(scorer: PairScorer) -> float:
    return _LINKAGE_THRESHOLDS.get(
        type(scorer.encoder), scorer.compute_threshold(_DEFAULT_FALSE_LINK_RATE)
    )


def _cluster_high_quality_vectors(vectors: Vectors, scorer: PairScorer, logger: Logger) -> Labels:
    min_threshold = _select_linkage_threshold(scorer)
    linkage = AverageLinkage(vectors, min_threshold, logger)
    labels = linkage.cut_tree(min_threshold)
    means, _ = compute_cluster_means(vectors, labels)
    # Impostor pairs, and so chance matches, grow with the square of the number of people.
    false_link_rate = _MAX_FALSE_LINKS / (len(means) ** 2 / 2)
    threshold = _estimate_threshold(means, np.arange(len(means)), means, scorer, false_link_rate)
    if threshold > min_threshold:
        labels = linkage.cut_tree(threshold)
    return _assign_outliers(vectors, labels, max(threshold, min_threshold), scorer)


def _assign_outliers(
    vectors: Vectors, labels: Labels, linkage_threshold: float, scorer: PairScorer
) -> Labels:
    """Merge each cluster of at most `_MAX_OUTLIER_SIZE` `vectors` into the nearest larger one.

    Their score must reach `linkage_threshold` or the estimated impostor threshold.
    """
    means, sizes = compute_cluster_means(vectors, labels)
    large_clusters = np.flatnonzero(sizes > _MAX_OUTLIER_SIZE)
    if not len(large_clusters):
        return labels
    large_means, large_indices = means[large_clusters], np.full(len(means), -1)
    large_indices[large_clusters] = np.arange(len(large_clusters))
    target_rate = _FALSE_ASSIGNMENT_RATE / len(large_clusters)
    impostor_threshold = _estimate_threshold(
        vectors, large_indices[labels], large_means, scorer, target_rate
    )
    label_map, outliers = np.arange(len(means)), np.flatnonzero(sizes <= _MAX_OUTLIER_SIZE)
    block_size = max(1, _MAX_SCORE_COUNT // len(large_clusters))
    for start in range(0, len(outliers), block_size):
        block = outliers[start : start + block_size]
        scores = means[block] @ large_means.T
        is_match = scores.max(1) >= min(linkage_threshold, impostor_threshold)
        label_map[block[is_match]] = large_clusters[scores.argmax(1)[is_match]]
    return label_map[labels]


def _estimate_threshold(
    vectors: Vectors, mean_indices: Indices, means: Vectors, scorer: PairScorer, target_rate: float
) -> float:
    """Return the score that the fraction `target_rate` of this collection's impostor pairs reaches.

    A normal distribution is fitted to the scores of `vectors` against `means`, except each
    vector's own in `mean_indices`, and shrunk toward the prior of `scorer`.
    """
    generator = np.random.default_rng(0)
    rows, columns = (
        generator.choice(np.argsort(matrix[:, 0]), _SAMPLED_PAIR_COUNT)
        for matrix in (vectors, means)
    )
    pairs = np.column_stack([rows, len(vectors) + columns])[mean_indices[rows] != columns]
    mean, std = scorer.impostor_mean, scorer.impostor_std
    if len(pairs):
        scores = compute_pair_scores(np.concatenate([vectors, means]), pairs)
        weights = len(means) - 1, _PRIOR_PERSON_COUNT
        mean = float(np.average([scores.mean(), mean], weights=weights))
        std = float(np.average([scores.std(), std], weights=weights))
    return mean - std * NormalDist().inv_cdf(min(target_rate, 0.5))


def assign_group_numbers(
    clusters: Sequence[Sequence[int]],
    previous_numbers: Sequence[int | None],
    first_unused_number: int,
) -> list[int]:
    """Return a number for each of `clusters`, which are lists of row indices.

    Each previous number goes to the cluster that contains most of its rows. A merged cluster keeps
    the number that most of its rows had. The other clusters are numbered in order.

    Args:
        clusters: The row indices of each cluster.
        previous_numbers: Each row's group number in the previous clustering, or None.
        first_unused_number: The lowest number that no earlier clustering has used.
    """
    overlaps = Counter(
        (group_number, cluster_index)
        for cluster_index, rows in enumerate(clusters)
        for row in rows
        if (group_number := previous_numbers[row]) is not None
    )
    inherited_numbers: dict[int, int] = {}
    used_numbers: set[int] = set()
    for group_number, cluster_index in sorted(overlaps, key=lambda key: (-overlaps[key], key)):
        if cluster_index not in inherited_numbers and group_number not in used_numbers:
            inherited_numbers[cluster_index] = group_number
            used_numbers.add(group_number)
    new_numbers = count(first_unused_number)
    return [inherited_numbers.get(index) or next(new_numbers) for index in range(len(clusters))]
