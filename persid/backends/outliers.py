"""Detection of the outliers among one person's samples."""

import numpy as np
from numpy.typing import NDArray

from persid.backends.base import l2_normalize
from persid.core.interfaces import Vectors

Mask = NDArray[np.bool_]

_MAX_REFERENCE_COUNT = 256  # The number of reference samples used to select a seed.


def compute_leave_one_out_similarities(embeddings: Vectors, references: Mask) -> Vectors:
    """Return each embedding's cosine with the mean of the other `references`, or NaN if none."""
    unit_embeddings = l2_normalize(embeddings)
    sums = unit_embeddings[references].sum(0) - unit_embeddings * references[:, None]
    similarities = (unit_embeddings * l2_normalize(sums)).sum(1)
    return np.where(references.sum() > references, similarities, np.float32(np.nan))


def find_outliers(
    embeddings: Vectors, thresholds: Vectors, is_confirmed: Mask, batch_indices: NDArray[np.int32]
) -> Mask:
    """Return which of one person's samples lie outside the person's main cluster.

    The main cluster grows from the confirmed samples. Without any, it is the largest cluster,
    and among equally large ones the one with the lowest of `batch_indices`. If that leaves a tie,
    the person's cluster is ambiguous, so every sample is an outlier.

    Args:
        embeddings: One row per sample.
        thresholds: The cosine with a cluster's mean that each sample needs in order to join it.
        is_confirmed: The samples that are never outliers.
        batch_indices: The order in which the samples were enrolled.
    """
    is_remaining = np.ones(len(embeddings), bool)
    if is_confirmed.any():
        return ~_grow_cluster(embeddings, thresholds, is_confirmed, is_remaining)
    main_cluster, main_rank = ~is_remaining, (0, 0)
    while is_remaining.sum() >= max(1, main_rank[0]):
        seed = _select_seed(embeddings, thresholds, is_remaining)
        cluster = _grow_cluster(embeddings, thresholds, seed, is_remaining)
        rank = int(cluster.sum()), -int(batch_indices[cluster].min())
        if rank >= main_rank:
            main_cluster, main_rank = cluster & (rank > main_rank), rank
        is_remaining = is_remaining & ~cluster
    return ~main_cluster


def _select_seed(embeddings: Vectors, thresholds: Vectors, candidates: Mask) -> Mask:
    """Return a mask of the one of `candidates` whose embedding is most similar to the others."""
    rows = np.flatnonzero(candidates)
    unit_embeddings = l2_normalize(embeddings[rows])
    cosines = unit_embeddings @ unit_embeddings[:: 1 + len(rows) // _MAX_REFERENCE_COUNT].T
    similarity_sums = np.where(cosines >= thresholds[rows, None], cosines, 0).sum(1)
    return np.asarray(np.arange(len(embeddings)) == rows[similarity_sums.argmax()])


def _grow_cluster(embeddings: Vectors, thresholds: Vectors, seed: Mask, candidates: Mask) -> Mask:
    """Add `candidates` to `seed` while they match the cluster's mean.

    Iterating admits a sample that is similar to the seed only transitively, such as a photo from
    another decade. A sample that matched the seed by chance is dropped at the end.
    """
    cluster = seed
    while True:
        is_consistent = compute_leave_one_out_similarities(embeddings, cluster) >= thresholds
        if not (is_added := is_consistent & candidates & ~cluster).any():
            return seed | (cluster & is_consistent)
        cluster = cluster | is_added
