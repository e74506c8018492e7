"""Clustering unlabeled faces and recordings by person, and identifying the clusters."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from persid.calibration.pair_scorer import create_pair_scorer
from persid.clustering.identity_clustering import (
    assign_group_numbers,
    attenuate_narrowband_vectors,
    cluster_identities,
    compute_member_similarities,
)
from persid.core.sample import SAMPLE_RATE, Modality
from persid.core.scores import Scores
from persid.formats.embeddings import Embedding, Embeddings, EmbeddingTable
from persid.inference.cluster_results import Clustering, ClusterMember
from persid.inference.context import InferenceContext
from persid.inference.embedding import Embedder
from persid.inference.file_export import exclude_exported_copies, validate_link_option
from persid.inference.inputs import create_samples
from persid.inference.stored_embeddings import (
    load_stored_embeddings,
    merge_embeddings,
    partition_inputs,
)

_MAX_SCORED_MEMBERS = 16  # The number of members from which a cluster is identified.
_CLUSTER_BATCH_SIZE = 64
_MAX_NEIGHBOR_COUNT = 4096  # The old rows that an update clusters, beside one for each new row.
_MAX_SCORE_COUNT = 1 << 22  # The number of scores in memory at a time.


class _Cluster(NamedTuple):
    indices: list[int]  # The row indices of the members.
    similarities: list[float]  # Each row's mean cosine with the others.
    number: int | None = None  # None for a singleton


def cluster_samples(
    context: InferenceContext,
    *inputs: Any,
    only: str | None = None,
    stranger_rate: float | None = None,
    copy_to: str | Path | None = None,
    link: bool = False,
    detect: bool | None = None,
    sample_rate: int = SAMPLE_RATE,
) -> Clustering:
    """Cluster the faces and, separately, the voices in `inputs`. See `Model.cluster`."""
    validate_link_option(link, copy_to)
    context = context.with_face_detection(detect).with_error_rates(stranger_rate)
    embedder = Embedder.from_context(context, only)
    stored_inputs, media_inputs = partition_inputs(inputs)
    # Stored embeddings are loaded first, so that an invalid file is refused before any work.
    embedding_sets = load_stored_embeddings(stored_inputs, embedder)
    if media_inputs or not embedding_sets:
        samples = exclude_exported_copies(create_samples(media_inputs, sample_rate), copy_to)
        embedding_sets.append(embedder.collect_embeddings(samples))
    embeddings = merge_embeddings(embedding_sets)

    rows, notes = embeddings.rows, list(embeddings.notes)
    if context.recognizer.people and not context.recognizer.calibrated:
        notes.append("this model is not calibrated and has no threshold, so no group is identified")
    clusters = _find_clusters(context, embeddings)
    people = _identify_clusters(
        context, [[rows[index] for index in cluster.indices] for cluster in clusters]
    )
    members = [ClusterMember(row) for row in rows]
    for cluster, person in zip(clusters, people, strict=True):
        for index, similarity in zip(cluster.indices, cluster.similarities, strict=True):
            score = similarity if cluster.number else None
            members[index] = ClusterMember(rows[index], cluster.number, person, score)
    if low_quality_count := sum(not row.clear for row in rows):
        notes.append(f"faces whose quality is too low to identify or to group: {low_quality_count}")

    clustering = Clustering(tuple(members), embeddings.errors, tuple(notes), embedder)
    if copy_to is None:
        return clustering
    errors = list(embeddings.errors)
    clustering.copy_to(copy_to, lambda error: errors.append(str(error)), link=link)
    return replace(clustering, errors=tuple(errors))


def record_groups(context: InferenceContext, embeddings: Embeddings) -> Embeddings:
    """Return `embeddings` with a `previous_group` in every row, which `cluster` then inherits.

    Only the rows that have none, and their nearest neighbors, are clustered. So the cost of adding
    rows to an index is linear in its size. A subset of an index can be grouped differently from the
    whole, so it changes no existing group number.
    """
    rows, group_count = list(embeddings.rows), embeddings.group_count
    indices = _select_new_rows_with_neighbors(context, embeddings)
    subset = replace(embeddings, rows=tuple(rows[index] for index in indices))
    for cluster in _find_clusters(context, subset):
        group_number = cluster.number or 0
        for index in (indices[subset_index] for subset_index in cluster.indices):
            previous_number = rows[index].previous_group
            if previous_number != group_number and (
                len(indices) == len(rows) or not previous_number
            ):
                rows[index] = replace(rows[index], previous_group=group_number)
                group_count = max(group_count, group_number)
    return replace(embeddings, rows=tuple(rows), group_count=group_count)


def _select_new_rows_with_neighbors(context: InferenceContext, embeddings: Embeddings) -> list[int]:
    """Return the indices of `embeddings` with no `previous_group`, and of their neighbors."""
    is_new = np.array([row.previous_group is None for row in embeddings.rows], bool)
    is_selected = np.ones_like(is_new)
    for modality in context.recognizer.encoders:
        indices = np.flatnonzero([row.modality is modality for row in embeddings.rows])
        if len(old_indices := indices[~is_new[indices]]) <= _MAX_NEIGHBOR_COUNT:
            continue
        scorer = create_pair_scorer(context.recognizer, modality)
        vectors = scorer.standardize_embeddings(embeddings.vectors(modality))
        new_vectors, old_vectors = vectors[is_new[indices]], vectors[~is_new[indices]]
        blocks = np.array_split(
            old_vectors, 1 + len(new_vectors) * len(old_vectors) // _MAX_SCORE_COUNT
        )
        similarities = np.concatenate(
            [(block @ new_vectors.T).max(1, initial=-1) for block in blocks]
        )
        neighbor_count = _MAX_NEIGHBOR_COUNT + len(new_vectors)
        is_selected[old_indices[np.argsort(-similarities)[neighbor_count:]]] = False
    return list(np.flatnonzero(is_selected).tolist())


def _find_clusters(context: InferenceContext, embeddings: Embeddings) -> list[_Cluster]:
    """Return the clusters and singletons of `embeddings`: faces first, and the largest first."""
    rows, clusters = embeddings.rows, []
    for modality in (modality for modality in Modality if modality in context.recognizer.encoders):
        indices = np.flatnonzero([row.modality is modality for row in rows])
        if not len(indices):
            continue
        scorer = create_pair_scorer(context.recognizer, modality)
        table = EmbeddingTable.from_rows([rows[index] for index in indices])
        vectors = scorer.standardize_embeddings(table.vectors)
        labels = cluster_identities(
            attenuate_narrowband_vectors(vectors, table.narrowband_seconds, scorer),
            table.is_high_quality,
            scorer,
            context.log,
        )
        similarities = compute_member_similarities(vectors, labels).round(4)
        partition = np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1])
        partition.sort(key=lambda members: (-len(members), members[0]))
        clusters += [
            _Cluster(indices[members].tolist(), similarities[members].tolist())
            for members in partition
        ]
    group_numbers = assign_group_numbers(
        [cluster.indices for cluster in clusters if len(cluster.indices) > 1],
        [row.previous_group or None for row in rows],
        embeddings.group_count + 1,
    )
    remaining_numbers = iter(group_numbers)
    return [
        cluster._replace(number=next(remaining_numbers)) if len(cluster.indices) > 1 else cluster
        for cluster in clusters
    ]


def _identify_clusters(
    context: InferenceContext, clusters: Sequence[Sequence[Embedding]]
) -> list[str | None]:
    """Identify each of `clusters` by its members' mean score, as `predict --together` would."""
    people: list[str | None] = [None] * len(clusters)
    if not (context.recognizer.people and context.recognizer.calibrated):
        return people
    batches = [
        batch
        for modality in Modality
        for batch in batched(_select_members(clusters, modality), _CLUSTER_BATCH_SIZE, strict=False)
    ]
    for batch in context.log.track_progress(batches, "Identifying", len(batches)):
        rows = [row for _, members in batch for row in members]
        sizes = np.array([len(members) for _, members in batch])
        modality, vectors = rows[0].modality, np.array([row.vector for row in rows])
        seconds = np.array([row.seconds for row in rows]) if modality is Modality.VOICE else None
        scores = context.recognizer.score_embeddings(modality, vectors, seconds)
        assert scores.identification_thresholds is not None
        starts = sizes.cumsum() - sizes
        mean_scores = np.add.reduceat(scores.values, starts) / sizes[:, None]
        pooled_scores = Scores(scores.people, mean_scores, scores.identification_thresholds[starts])
        for (index, _), column in zip(batch, pooled_scores.get_identified_indices(), strict=True):
            people[index] = scores.people[column] if column >= 0 else None
    return people


def _select_members(
    clusters: Sequence[Sequence[Embedding]], modality: Modality
) -> Iterator[tuple[int, Sequence[Embedding]]]:
    """Yield each `modality` cluster's index, and a uniform subsample of its high-quality rows."""
    for index, cluster in enumerate(clusters):
        if rows := [row for row in cluster if row.clear and row.modality is modality]:
            yield index, rows[:: -(-len(rows) // _MAX_SCORED_MEMBERS)]
