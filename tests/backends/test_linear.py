import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from persid.backends.base import MIN_HIGH_DIMENSION, PersonEmbeddings
from persid.backends.linear import RidgeBackend, SoftmaxBackend

PROBES = np.random.default_rng(1).standard_normal((5, 30), np.float32)
SAMPLE_COUNTS = st.lists(st.integers(1, 6), min_size=2, max_size=5)


def create_people(sample_counts, dimension_count=30):
    generator, people = np.random.default_rng(0), []
    for index, sample_count in enumerate(sample_counts):
        mean = generator.standard_normal(dimension_count, np.float32)
        vectors = mean + generator.standard_normal((sample_count, dimension_count), np.float32)
        people.append(
            PersonEmbeddings(str(index), False, vectors, 0.2 + generator.random(sample_count, "f"))
        )
    return people


def compute_sklearn_scores(people, probes):
    vectors = np.concatenate([person.vectors for person in people])
    weights = np.concatenate([person.weights for person in people])
    mean = np.average(vectors, 0, weights)
    total_variance = np.average(np.square(vectors - mean).sum(1), weights=weights)
    targets = np.eye(len(people)).repeat([len(person.vectors) for person in people], 0)
    return (probes - mean) @ Ridge(0.3 * total_variance).fit(vectors, targets, weights).coef_.T


@given(SAMPLE_COUNTS)
def test_ridge_backend_matches_weighted_sklearn_ridge(sample_counts):
    people = create_people(sample_counts)
    scores = RidgeBackend(0.3).enroll(people, len(people)).score(PROBES)
    np.testing.assert_allclose(scores, compute_sklearn_scores(people, PROBES), atol=5e-3)


def test_quantized_templates_match_sklearn_ridge():
    people = create_people([4] * 20, MIN_HIGH_DIMENSION)
    probes = np.array([person.vectors[0] for person in people])
    enrolled_batches = [
        person_embeddings._replace(
            vectors=person_embeddings.vectors[1:], weights=person_embeddings.weights[1:]
        )
        for person_embeddings in people
    ]
    backend = RidgeBackend(0.3).enroll(enrolled_batches, len(people))
    assert all(template.rows.dtype == torch.int8 for template in backend.templates.values())
    expected = compute_sklearn_scores(enrolled_batches, probes)
    np.testing.assert_allclose(backend.score(probes), expected, atol=5e-3)


@given(SAMPLE_COUNTS, st.randoms())
def test_scores_are_independent_of_enrollment_order_and_removed_people(sample_counts, generator):
    *people, removed_person = create_people([*sample_counts, 3])
    single_samples = [
        person._replace(vectors=vector[None], weights=weight[None])
        for person in people
        for vector, weight in zip(person.vectors, person.weights, strict=True)
    ]
    generator.shuffle(single_samples)
    backend = RidgeBackend().enroll([removed_person], 1)
    for batch in single_samples:
        backend = backend.enroll([batch], len(people))
    expected = RidgeBackend().enroll(people, len(people)).score(PROBES)
    np.testing.assert_allclose(
        backend.remove(removed_person.person).score(PROBES), expected, atol=1e-2
    )


def test_templates_are_truncated_to_max_rank():
    backend = RidgeBackend(max_rank=12).enroll(create_people([200] * 4), 4)
    assert backend.gram.shape == (4 + 12, 4 + 12)


def test_high_dimensional_templates_keep_only_means_above_max_rank():
    people = create_people([3] * 5, MIN_HIGH_DIMENSION)
    backend = RidgeBackend(max_rank=4).enroll(people, 5).enroll(people[:1], 5)
    assert backend.gram.shape == (5, 5)
    probes = np.array([person.vectors[0] for person in people])
    assert backend.score(probes).argmax(1).tolist() == [0, 1, 2, 3, 4]


def test_softmax_rename_moves_score_column():
    ridge = RidgeBackend().enroll(create_people([2, 2, 2]), 3)
    output_weights = {name: torch.arange(31.0).roll(int(name)) for name in ridge.people}
    backend = SoftmaxBackend.from_ridge(ridge, output_weights)
    renamed_backend = backend.rename("0", "9")
    assert renamed_backend.people == ("1", "2", "9")
    torch.testing.assert_close(renamed_backend.score(PROBES), backend.score(PROBES).roll(-1, 1))
