import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.metrics import adjusted_rand_score, roc_curve

from persid.metrics.trial_metrics import (
    compute_trial_metrics,
    cross_validate_decisions,
    infer_identities,
)


def generate_trials(trial_count, seed, decimals=8, person_count=30):
    """Return scores, targets and pairs, where people differ in how well they match themselves."""
    generator, targets = np.random.default_rng(seed), np.arange(trial_count) % 2 == 0
    first_people = generator.integers(person_count, size=trial_count)
    other_people = (
        first_people + generator.integers(1, person_count, size=trial_count)
    ) % person_count
    target_means = generator.normal(2, 0.7, person_count)
    scores = (generator.normal(size=trial_count) + targets * target_means[first_people]).round(
        decimals
    )
    people = np.column_stack([first_people, np.where(targets, first_people, other_people)])
    return scores, targets, people * 4 + generator.integers(4, size=(trial_count, 2))


@given(st.integers(20, 600), st.integers(0, 99), st.integers(0, 3))
def test_trial_metrics_match_the_roc_of_scikit_learn(trial_count, seed, decimals):
    scores, targets, pairs = generate_trials(trial_count, seed, decimals)
    scores[:: 7 + seed] = np.nan
    fpr, tpr, _ = roc_curve(targets, np.nan_to_num(scores, nan=-99), drop_intermediate=False)
    steps = np.arange(len(tpr))
    eer_step = brentq(lambda step: np.interp(step, steps, fpr + tpr) - 1, 0, steps[-1], xtol=1e-13)
    expected = {
        "eer": np.interp(eer_step, steps, fpr),
        "min_dcf": (0.1 * (1 - tpr) + 0.99 * fpr).min() / 0.1,
        "min_dcf_p01": (1 - tpr + 99 * fpr).min(),
        "min_dcf_p05": (1 - tpr + 19 * fpr).min(),
        "tar_at_10pct": tpr[fpr <= 0.1].max(),
    }
    metrics = compute_trial_metrics(scores, targets, pairs, 10)
    assert {name: metrics[name]["mean"] for name in expected} == pytest.approx(expected, abs=1e-9)
    for metric in metrics.values():
        assert metric["ci95"][0] <= metric["mean"] <= metric["ci95"][1]
    assert ("tar_at_1pct" in metrics) == (trial_count >= 200)


@given(st.integers(0, 99), st.integers(0, 2))
def test_cross_validation_uses_an_optimal_threshold_of_the_other_folds(seed, decimals):
    scores, targets, _ = generate_trials(100, seed, decimals)
    folds = np.arange(100) // 10
    is_correct = cross_validate_decisions(scores, targets, folds)
    for fold in range(10):
        is_test = folds == fold
        values = np.unique(scores[~is_test])
        thresholds = np.concatenate([[-99], (values[1:] + values[:-1]) / 2, [99]])
        outcomes = (scores >= thresholds[:, None]) == targets
        correct_counts = outcomes[:, ~is_test].sum(1)
        optimal_outcomes = outcomes[correct_counts == correct_counts.max()]
        assert is_correct[is_test].tolist() in optimal_outcomes[:, is_test].tolist()


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), min_size=1, max_size=40))
def test_identities_are_the_connected_components_of_target_trials(pairs):
    pairs = np.array(pairs)
    graph = coo_array((np.ones(len(pairs)), pairs.T), shape=[pairs.max() + 1] * 2)
    identities = infer_identities(pairs, np.ones(len(pairs), bool))
    assert adjusted_rand_score(connected_components(graph, directed=False)[1], identities) == 1


def test_confidence_interval_covers_the_sampling_of_people():
    def estimate_eer(trial_count, seed, person_count):
        trials = generate_trials(trial_count, seed, person_count=person_count)
        return compute_trial_metrics(*trials, 10)["eer"]

    expected = estimate_eer(40_000, 0, 4000)["mean"]
    intervals = [estimate_eer(4000, seed, 15)["ci95"] for seed in range(30)]
    assert np.mean([low <= expected <= high for low, high in intervals]) >= 0.9
    assert np.mean(np.diff(intervals)) < 0.15
