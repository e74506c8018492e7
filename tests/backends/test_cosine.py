from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from persid.backends.base import PersonEmbeddings, l2_normalize
from persid.backends.cosine import CosineGallery

UNIT_WEIGHT = np.ones(1, np.float32)


def sample_people(person_count, seed, mean_cosine=0.3, dimensions=64):
    """Return unit embeddings whose mutual cosines are about `mean_cosine`."""
    generator = np.random.default_rng(seed)
    shared_component = l2_normalize(generator.normal(size=dimensions))
    individual_components = l2_normalize(generator.normal(size=(person_count, dimensions)))
    embeddings = (
        mean_cosine**0.5 * shared_component + (1 - mean_cosine) ** 0.5 * individual_components
    )
    return l2_normalize(embeddings).astype(np.float32)


def enroll_people(embeddings, first_number=0, gallery=None):
    batches = (
        PersonEmbeddings(str(person_number), False, embedding[None], UNIT_WEIGHT)
        for person_number, embedding in enumerate(embeddings, first_number)
    )
    return (gallery or CosineGallery(0.3, 0.11)).enroll(batches, 0)


def perturb_embedding(embedding, seed):
    noise = l2_normalize(np.random.default_rng(seed).normal(size=embedding.shape))
    return l2_normalize(embedding + 0.6 * noise).astype(np.float32)


@given(st.integers(2, 30), st.sampled_from([8, 64]))
def test_direction_is_residual_of_ridge_regression_on_other_people(person_count, dimensions):
    people = sample_people(person_count, person_count, dimensions=dimensions).astype(float)
    template, other_embeddings, ridge = people[0], people[1:], 1 + person_count / dimensions
    coefficients = np.linalg.solve(
        other_embeddings @ other_embeddings.T + ridge * np.eye(person_count - 1),
        other_embeddings @ template,
    )
    # The large prior deviation disables near-duplicate grouping.
    gallery = enroll_people(people, gallery=CosineGallery(0.3, 1.0))
    expected = l2_normalize(template - coefficients @ other_embeddings)
    assert l2_normalize(gallery._parameters.directions[0]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("person_count", [1, 2, 5, 30, 300])
def test_score_of_matched_impostors_is_bounded_by_standard_normal(person_count):
    scores = []
    for seed in range(20):
        people = sample_people(person_count + 200, seed)
        scores.append(enroll_people(people[:person_count]).score(people[person_count:]).ravel())
    assert 1 < np.quantile(np.concatenate(scores), 0.99) < 2.45


@pytest.mark.parametrize("person_count", [3, 12, 40])
def test_score_of_impostors_has_zero_mean_above_the_prior(person_count):
    scores = []
    for seed in range(40):
        people = sample_people(person_count + 200, seed, mean_cosine=0.6)
        scores.append(enroll_people(people[:person_count]).score(people[person_count:]).mean())
    assert np.mean(scores) == pytest.approx(0, abs=0.15)


def test_score_of_impostors_is_bounded_for_person_from_new_conditions():
    scores = []
    for seed in range(20):
        mismatched_people = sample_people(200, 100 + seed)
        gallery = enroll_people(sample_people(40, seed, mean_cosine=0.1))
        scores.append(
            enroll_people(mismatched_people[:1], 40, gallery).score(mismatched_people[1:])[:, -1]
        )
    assert np.quantile(np.concatenate(scores), 0.99) < 2.45


def test_enroll_in_parts_and_remove_equal_single_enrollment():
    people = sample_people(6, 0)
    extra_batch = PersonEmbeddings("0", False, people[3:4], UNIT_WEIGHT)
    edited_gallery = enroll_people(
        people[4:], 10, enroll_people(people[:3]).enroll([extra_batch], 0)
    )
    edited_gallery = edited_gallery.remove("10", "11", "missing-person")
    both_samples = PersonEmbeddings("0", False, people[[0, 3]], np.ones(2))
    expected = enroll_people(people[1:3], 1).enroll([both_samples], 0)
    assert edited_gallery.people == ("0", "1", "2")
    assert edited_gallery.score(people) == pytest.approx(expected.score(people), abs=1e-4)


def test_rename_reorders_columns_and_keeps_scores():
    people = sample_people(3, 0)
    gallery = enroll_people(people)
    renamed_gallery = gallery.rename("0", "z").rename("missing-person", "y")
    assert renamed_gallery.people == ("1", "2", "z")
    assert renamed_gallery.score(people) == pytest.approx(
        gallery.score(people)[:, [1, 2, 0]], abs=1e-5
    )


@given(st.integers(3, 12), st.integers(0, 99))
def test_secondary_duplicate_leaves_other_scores_unchanged(person_count, seed):
    people = sample_people(person_count, seed, mean_cosine=0.1, dimensions=256)
    gallery = enroll_people(people)
    duplicated_gallery = enroll_people(
        perturb_embedding(people[:1], seed + 100), person_count, gallery
    )
    duplicated_gallery = replace(
        duplicated_gallery, secondary_people=frozenset({str(person_count)})
    )
    scores = duplicated_gallery.score(people)
    assert scores[:, :person_count] == pytest.approx(gallery.score(people), abs=1e-4)
    assert scores[0, person_count] > 0.7 * scores[0, 0]
