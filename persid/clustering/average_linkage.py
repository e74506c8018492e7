"""Average-linkage clustering of unit vectors, without a matrix of all pairs.

The mean cosine between two clusters is the dot product of their mean vectors, so a cluster needs
only its mean. Clusters merge along the edges of a nearest-neighbor graph, most similar first, in
narrow bands of similarity (approximate agglomeration, as in ParHAC by Dhulipala et al.).
"""

import numpy as np
from numpy.typing import NDArray

from persid.core.context import Logger
from persid.core.interfaces import Vectors

Labels = NDArray[np.int64]
Indices = NDArray[np.int64]
IndexPairs = NDArray[np.int64]

_NEIGHBOR_COUNT = 16
_BAND_COUNT = 48
_BLOCK_ROW_COUNT = 512
_MAX_GATHERED_VALUES = 1 << 18  # The limit keeps the gathered vectors in the CPU cache.


class AverageLinkage:
    """A neighbor graph of `vectors` that can be cut at any threshold from `min_threshold` up."""

    def __init__(self, vectors: Vectors, min_threshold: float, logger: Logger) -> None:
        self._vectors, self._logger = vectors, logger
        # Sorting makes the result independent of the input order.
        self._order = np.argsort(vectors[:, 0])
        self._edges = self._order[_find_edges(vectors[self._order], min_threshold, logger)]

    def cut_tree(self, threshold: float) -> Labels:
        """Return labels from 0 such that all mean cosines of clusters are below `threshold`."""
        means, sizes = self._vectors.astype(np.float32), np.ones(len(self._vectors), np.int64)
        labels, active_indices = np.arange(len(means)), self._order
        edges = self._edges[compute_pair_scores(means, self._edges) >= threshold]
        while len(edges):
            roots = _merge_clusters(means, sizes, edges, threshold)
            # The remaining scores are within rounding error of the threshold.
            if (roots == np.arange(len(roots))).all():
                break
            # A merged cluster is no closer to a third than the closer of its parts was, so a
            # cluster with no neighbor above the threshold is final.
            labels, active_indices = (
                roots[labels],
                active_indices[np.isin(active_indices, roots[edges])],
            )
            edges = active_indices[_find_edges(means[active_indices], threshold, self._logger)]
        return np.unique(labels, return_inverse=True)[1]


def compute_cluster_means(vectors: Vectors, labels: Labels) -> tuple[Vectors, NDArray[np.int64]]:
    """Return each cluster's mean and size. `labels` must be consecutive from 0."""
    sizes = np.bincount(labels)
    sums = np.add.reduceat(vectors[np.argsort(labels, kind="stable")], sizes.cumsum() - sizes)
    return (sums / sizes[:, None]).astype(np.float32), sizes


def compute_pair_scores(vectors: Vectors, pairs: IndexPairs) -> Vectors:
    """Return the dot product of the two `vectors` that each row of `pairs` indexes."""
    block_size = max(1, _MAX_GATHERED_VALUES // vectors.shape[1])
    starts = range(0, len(pairs) or 1, block_size)
    blocks = (pairs[start : start + block_size].T for start in starts)
    return np.concatenate(
        [
            np.vecdot(vectors[first_indices], vectors[second_indices])
            for first_indices, second_indices in blocks
        ]
    )


def _find_edges(means: Vectors, threshold: float, logger: Logger) -> IndexPairs:
    """Link each of `means` to its nearest neighbor in each shard, which is faster than top-k."""
    shard_count = min(_NEIGHBOR_COUNT, len(means))
    shards = [np.arange(offset, len(means), _NEIGHBOR_COUNT) for offset in range(shard_count)]
    shard_matrices = [np.ascontiguousarray(means[shard].T) for shard in shards]
    edges, starts = [np.zeros((0, 2), np.int64)], range(0, len(means), _BLOCK_ROW_COUNT)
    for start in logger.track_progress(starts, "Clustering", len(starts)):
        block = means[start : start + _BLOCK_ROW_COUNT]
        rows = np.arange(len(block))
        for shard_index, shard in enumerate(shards):
            scores = block @ shard_matrices[shard_index]
            self_rows = rows[(start + rows) % _NEIGHBOR_COUNT == shard_index]
            scores[self_rows, (start + self_rows) // _NEIGHBOR_COUNT] = -np.inf
            nearest_indices = scores.argmax(1)
            is_edge = scores[rows, nearest_indices] >= threshold
            edges.append(np.column_stack([start + rows[is_edge], shard[nearest_indices[is_edge]]]))
    return np.concatenate(edges)


def _merge_clusters(
    means: Vectors, sizes: NDArray[np.int64], edges: IndexPairs, threshold: float
) -> Indices:
    """Return the cluster that each cluster merged into, and update `means` and `sizes` in place."""
    roots = np.arange(len(means))
    edges = _deduplicate_edges(edges, len(means))
    scores = compute_pair_scores(means, edges)
    for band_threshold in np.linspace(scores.max(), threshold, _BAND_COUNT)[1:]:
        band = np.flatnonzero(scores >= band_threshold)
        parents: dict[int, int] = {}
        for first_cluster, second_cluster in edges[
            band[np.argsort(-scores[band], kind="stable")]
        ].tolist():
            first_cluster, second_cluster = (
                _find_root(parents, first_cluster),
                _find_root(parents, second_cluster),
            )
            if (
                first_cluster != second_cluster
                and means[first_cluster] @ means[second_cluster] >= band_threshold
            ):
                parent, child = (
                    (first_cluster, second_cluster)
                    if sizes[first_cluster] >= sizes[second_cluster]
                    else (second_cluster, first_cluster)
                )
                sizes[parent] += sizes[child]
                means[parent] += (means[child] - means[parent]) * (sizes[child] / sizes[parent])
                parents[child] = parent
        if parents:
            band_roots = np.arange(len(means))
            band_roots[list(parents)] = [_find_root(parents, child) for child in parents]
            roots = band_roots[roots]
            is_stale = np.isin(band_roots[edges], band_roots[list(parents)]).any(1)
            new_edges = _deduplicate_edges(band_roots[edges[is_stale]], len(means))
            edges = np.concatenate([edges[~is_stale], new_edges])
            scores = np.concatenate([scores[~is_stale], compute_pair_scores(means, new_edges)])
    return roots


def _find_root(parents: dict[int, int], cluster: int) -> int:
    while cluster in parents:
        cluster = parents[cluster]
    return cluster


def _deduplicate_edges(edges: IndexPairs, node_count: int) -> IndexPairs:
    """Return each of the undirected `edges` once, without self-loops."""
    lower_indices, higher_indices = edges.min(1), edges.max(1)
    return np.column_stack(
        np.divmod(
            np.unique(
                (lower_indices * node_count + higher_indices)[lower_indices < higher_indices]
            ),
            node_count,
        )
    )
