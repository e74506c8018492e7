"""Tests of average linkage, identity clustering and cluster numbering."""

import tracemalloc

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.metrics import adjusted_rand_score

from persid.backends.base import l2_normalize
from persid.calibration.pair_scorer import create_pair_scorer
from persid.clustering.average_linkage import AverageLinkage, compute_cluster_means
from persid.clustering.identity_clustering import (
    assign_group_numbers,
    cluster_identities,
    compute_member_similarities,
)
from persid.core.context import Logger
from persid.core.sample import Modality
from persid.models.pretrained import create_pretrained_recognizer

SFACE_SCORER = create_pair_scorer(create_pretrained_recognizer(), Modality.FACE)


def generate_vectors(people, noise_std=0.7, seed=0, dimensions=128):
    generator = np.random.default_rng(seed)
    centers = generator.normal(size=(max(people) + 1, dimensions))[people]
    noise = noise_std * generator.normal(size=centers.shape)
    return l2_normalize(centers + noise).astype(np.float32)


def cluster_vectors(vectors, low_quality_indices=()):
    is_high_quality = ~np.isin(np.arange(len(vectors)), low_quality_indices)
    return cluster_identities(vectors, is_high_quality, SFACE_SCORER, Logger())


def link_vectors(vectors, threshold):
    return AverageLinkage(vectors, threshold, Logger()).cut_tree(threshold)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=90), st.floats(0, 2), st.floats(0.1, 0.8))
def test_linkage_separates_clusters_regardless_of_input_order(people, noise_std, threshold):
    vectors = generate_vectors(people, noise_std, dimensions=8)
    labels = link_vectors(vectors, threshold)
    means, _ = compute_cluster_means(vectors, labels)
    assert np.triu(means @ means.T, 1).max() < threshold + 1e-5
    assert adjusted_rand_score(labels, link_vectors(vectors[::-1], threshold)[::-1]) > 0.999


def test_linkage_matches_scipy():
    vectors = generate_vectors(np.arange(700) % 90, noise_std=0.9, dimensions=48)
    expected = fcluster(linkage(vectors, "average", "cosine"), 1 - 0.45, "distance")
    labels = AverageLinkage(vectors, 0.3, Logger()).cut_tree(0.45)
    assert adjusted_rand_score(expected, labels) > 0.98


def test_clustering_allocates_no_matrix_of_all_pairs():
    people = np.concatenate([np.zeros(3000, int), 1 + np.arange(5000) % 2500])
    vectors = generate_vectors(people, noise_std=0.5)
    vectors[:2000] = vectors[0]
    tracemalloc.start()
    labels = cluster_vectors(vectors)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert adjusted_rand_score(people, labels) == 1
    # The limit is a quarter of a float32 matrix of all pairs.
    assert peak_bytes < len(vectors) ** 2


def test_low_quality_faces_are_singletons_and_link_no_clusters():
    vectors = generate_vectors([0] * 3 + [1] * 3 + [0], noise_std=0.3)
    midpoints = l2_normalize(vectors[:6].mean(0) + 0.01 * generate_vectors([0] * 20, 9, seed=1))
    vectors = np.concatenate([vectors, midpoints])
    assert len(set(cluster_vectors(vectors))) == 1
    labels = cluster_vectors(vectors, low_quality_indices=range(6, 27))
    assert labels[0] == labels[2] != labels[3] and len(set(labels)) == 2 + 21


def test_outlier_joins_its_cluster_where_impostors_score_far_lower():
    people = [*np.arange(400) % 40, *range(40, 140)]
    vectors = generate_vectors(people, noise_std=0.5)
    center = l2_normalize(vectors[:400:40].mean(0))
    outlier = l2_normalize(0.5 * center + 0.87 * generate_vectors([0], seed=5))
    vectors = np.concatenate([vectors, outlier])
    labels = cluster_vectors(vectors)
    assert labels[-1] == labels[0]
    assert 0.33 < compute_member_similarities(vectors, labels)[-1] < 0.5
    assert adjusted_rand_score(people, labels[:-1]) == 1


def test_threshold_rises_to_limit_false_links():
    impostors = generate_vectors(np.arange(3000), dimensions=48)
    false_link_count = 3000 - len(set(link_vectors(impostors, 0.5)))
    assert false_link_count > 200
    assert 3000 - len(set(cluster_vectors(impostors))) < false_link_count / 2


def test_split_and_merged_groups_keep_the_number_of_their_majority():
    previous_numbers = [1, 1, 1, 1, 1, 2, 2, 3, 3, 3]
    clusters = [[5, 6, 7, 8, 9], [0, 1], [2, 3, 4]]
    assert assign_group_numbers(clusters, previous_numbers, first_unused_number=4) == [3, 4, 1]


@given(st.lists(st.tuples(st.integers(0, 5), st.none() | st.integers(1, 5))))
def test_numbers_are_unique_and_either_inherited_or_new(rows):
    previous_numbers = [group_number for _, group_number in rows]
    labels = {label for label, _ in rows}
    clusters = [[index for index, row in enumerate(rows) if row[0] == label] for label in labels]
    group_numbers = assign_group_numbers(clusters, previous_numbers, first_unused_number=6)
    assert len(set(group_numbers)) == len(clusters)
    for group_number, cluster in zip(group_numbers, clusters, strict=True):
        assert group_number >= 6 or group_number in [previous_numbers[index] for index in cluster]
