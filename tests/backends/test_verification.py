from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from persid.backends.verification import (
    BACKENDS,
    SCORE_NORMS,
    DurationModel,
    TrialScorer,
    fit_trial_scorer,
)
from persid.core.errors import PersidError
from persid.metrics.detection import eer


def sample_embeddings(seed, person_count=40, samples_per_person=6):
    """Sample 12-dimensional embeddings whose first 3 dimensions are mostly session noise."""
    generator = np.random.default_rng(seed)
    labels = np.arange(person_count).repeat(samples_per_person)
    noise = generator.normal(size=(len(labels), 12)) * np.where(np.arange(12) < 3, 3, 0.4)
    return 2 + generator.normal(size=(person_count, 12))[labels] + noise, labels


def list_all_pairs(sample_count):
    return np.array(list(combinations(range(sample_count), 2)))


def compute_test_eer(scorer):
    embeddings, labels = sample_embeddings(1)
    pairs = list_all_pairs(len(labels))
    scores = scorer.score_pairs(embeddings, pairs)
    targets = labels[pairs[:, 0]] == labels[pairs[:, 1]]
    return eer(scores[targets], scores[~targets])


def test_cosine_backend_is_uncentered_and_needs_no_training_data():
    scorer = fit_trial_scorer(np.empty((0, 2)), [])
    assert scorer.score_pairs([[3, 4], [1, 0]], np.array([[0, 1]])) == pytest.approx([0.6])


@pytest.mark.parametrize("backend", ["wccn", "plda"])
def test_trained_backend_suppresses_session_noise(backend):
    scorer = fit_trial_scorer(*sample_embeddings(0), backend)
    assert compute_test_eer(scorer) < compute_test_eer(TrialScorer()) / 2


def test_plda_score_is_gaussian_log_likelihood_ratio():
    variances = np.array([0.5, 2.0, 7.0])
    vectors = np.random.default_rng(0).normal(size=(2, 3))
    vectors /= np.sqrt((vectors**2 / (variances + 1)).mean(axis=1, keepdims=True))
    between_covariance, total_covariance = np.diag(variances), np.diag(variances + 1)
    target_distribution = multivariate_normal(
        cov=np.block(
            [[total_covariance, between_covariance], [between_covariance, total_covariance]]
        )
    )
    expected = target_distribution.logpdf(vectors.ravel())
    expected -= multivariate_normal(cov=total_covariance).logpdf(vectors).sum()
    scorer = TrialScorer(projection=np.eye(3), between_variances=variances)
    assert scorer.score_pairs(vectors, np.array([[0, 1]])) == pytest.approx([expected])


def test_plda_score_scales_within_person_variance_by_duration():
    variances, durations = np.array([0.5, 2.0, 7.0]), np.array([0.25, 4.0])
    total_variances = variances + 1 / np.sqrt(durations)[:, None]
    vectors = np.random.default_rng(0).normal(size=(2, 3))
    vectors /= np.sqrt((vectors**2 / total_variances).mean(axis=1, keepdims=True))
    between_covariance, independent_covariance = (
        np.diag(variances),
        np.diag(total_variances.ravel()),
    )
    target_covariance = independent_covariance + np.block(
        [[0 * between_covariance, between_covariance], [between_covariance, 0 * between_covariance]]
    )
    expected = multivariate_normal(cov=target_covariance).logpdf(vectors.ravel())
    expected -= multivariate_normal(cov=independent_covariance).logpdf(vectors.ravel())
    duration_model = DurationModel(0.5, 1.0, (0.1, 10.0))
    scorer = TrialScorer(0.0, np.eye(3), variances, duration_model=duration_model)
    assert scorer.score_pairs(vectors, np.array([[0, 1]]), durations) == pytest.approx([expected])


@pytest.mark.parametrize("exponent", [0.0, 0.6])
def test_plda_estimates_duration_exponent(exponent):
    generator = np.random.default_rng(0)
    labels, durations = np.arange(40).repeat(50), generator.uniform(0.5, 8, 2000)
    noise = 0.1 * generator.normal(size=(2000, 32)) / durations[:, None] ** (exponent / 2)
    embeddings = generator.normal(size=(40, 32))[labels] + noise
    scorer = fit_trial_scorer(embeddings, labels, "plda", durations=durations)
    assert scorer.duration_model.exponent == pytest.approx(exponent, abs=0.05)


def test_plda_cohort_scores_equal_pair_scores():
    embeddings, labels = sample_embeddings(0)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    scorer = replace(
        fit_trial_scorer(embeddings, labels, "plda"), duration_model=DurationModel(0.5, 1, (0.1, 9))
    )
    pairs = np.array([[0, index] for index in range(1, 6)])
    scores = scorer.score_pairs(embeddings[:6], pairs, [3, 1, 1, 1, 1, 1])
    normalizer = replace(scorer, cohorts=((scorer, embeddings[1:6]),), cohort_size=5)
    [self_score] = scorer.score_pairs(embeddings[:1], np.array([[0, 0]]), [3])
    expected = (self_score - scores.mean()) / scores.std()
    assert normalizer.score_pairs(embeddings[:1], np.array([[0, 0]]), [3]) == pytest.approx(
        [expected]
    )


def test_as_norm_matches_definition():
    cohort, vectors = np.random.default_rng(0).normal(size=(2, 9, 5))
    cohort, vectors = (rows / np.linalg.norm(rows, axis=1)[:, None] for rows in (cohort, vectors))
    top_scores = np.sort(vectors[:2] @ cohort.T)[:, -4:]
    expected = np.mean((vectors[0] @ vectors[1] - top_scores.mean(1)) / top_scores.std(1))
    scorer = fit_trial_scorer(cohort, np.arange(9), score_norm="as_norm", cohort_size=4)
    assert scorer.score_pairs(vectors, np.array([[0, 1]])) == pytest.approx([expected])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("score_norm", SCORE_NORMS)
def test_scores_are_symmetric_and_independent_of_other_samples(backend, score_norm):
    training_embeddings, labels = sample_embeddings(0, person_count=5)
    training_embeddings[0] = np.nan
    scorer = fit_trial_scorer(training_embeddings, labels, backend, score_norm)
    embeddings = sample_embeddings(1)[0]
    embeddings[2] = np.nan
    scores = scorer.score_pairs(embeddings, np.array([[0, 1], [1, 0], [0, 2]]))
    expected = scorer.score_pairs(embeddings[:2], np.array([[0, 1]]))[0]
    assert scores[:2] == pytest.approx([expected, expected])
    assert np.isnan(scores[2])


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ("aab", {"backend": "lda"}, "backend must be one of"),
        ("aab", {"score_norm": "z"}, "score_norm must be one of"),
        ("aaa", {"backend": "plda"}, "at least 2 training people, got 1"),
        ("abc", {"backend": "wccn"}, "at least 2 different samples"),
    ],
)
def test_fit_rejects_invalid_input(labels, options, message):
    with pytest.raises(PersidError, match=message):
        fit_trial_scorer(np.eye(3), list(labels), **options)


def test_high_dimensional_embeddings_are_reduced_by_pca():
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(20_000, 12)))[0].T
    embeddings, labels = sample_embeddings(0, person_count=8)
    scorer = fit_trial_scorer(embeddings @ rotation, labels, "plda", "as_norm")
    assert scorer.projection.shape == (48, 48)
    test_embeddings, test_labels = sample_embeddings(1)
    pairs = list_all_pairs(len(test_labels))
    scores = scorer.score_pairs(test_embeddings @ rotation, pairs)
    targets = test_labels[pairs[:, 0]] == test_labels[pairs[:, 1]]
    assert eer(scores[targets], scores[~targets]) < compute_test_eer(TrialScorer())
