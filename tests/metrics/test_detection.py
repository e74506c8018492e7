import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import log_loss, roc_curve

from persid.core.errors import PersidError
from persid.metrics.detection import compute_cllr, compute_min_cllr, compute_min_dcf, eer

# Few distinct values, so that ties are common.
score_lists = st.lists(st.integers(-8, 8).map(lambda value: value / 2), min_size=1, max_size=40)


def label_scores(targets, nontargets):
    labels = np.repeat([1, 0], [len(targets), len(nontargets)])
    weights = np.where(labels, 1 / len(targets), 1 / len(nontargets))
    return labels, np.array(targets + nontargets), weights


@given(score_lists, score_lists)
def test_eer_and_min_dcf_match_scikit_learn(targets, nontargets):
    false_accept_rates, true_accept_rates, _ = roc_curve(*label_scores(targets, nontargets)[:2])
    steps = np.arange(len(true_accept_rates))
    crossing = brentq(
        lambda step: np.interp(step, steps, false_accept_rates + true_accept_rates - 1),
        0,
        steps[-1],
    )
    assert eer(targets, nontargets) == pytest.approx(
        np.interp(crossing, steps, false_accept_rates), abs=1e-9
    )
    assert compute_min_dcf(targets, nontargets) == pytest.approx(
        (1 - true_accept_rates + 9.9 * false_accept_rates).min()
    )


@given(score_lists, score_lists)
def test_cllr_and_min_cllr_match_scikit_learn(targets, nontargets):
    labels, values, weights = label_scores(targets, nontargets)
    isotonic_posteriors = IsotonicRegression().fit(values, labels, weights).predict(values)
    for compute_cost, posteriors in (
        (compute_cllr, 1 / (1 + np.exp(-values))),
        (compute_min_cllr, isotonic_posteriors.clip(0, 1)),
    ):
        expected = log_loss(labels, posteriors, sample_weight=weights) / np.log(2)
        assert compute_cost(targets, nontargets) == pytest.approx(expected, abs=1e-9)


def test_unscored_trial_is_rejected_and_costs_one_bit():
    targets, nontargets = [50, 50, 50, np.nan], [-50] * 8
    assert eer(targets, nontargets) == pytest.approx(0.25)
    assert compute_cllr(targets, nontargets) == pytest.approx(1 / 8)
    assert eer([1, 2], [np.nan, 0]) == 0


def test_metrics_are_at_chance_for_constant_scores():
    assert [
        compute_metric([0, 0], [0, 0, 0])
        for compute_metric in (eer, compute_min_dcf, compute_cllr, compute_min_cllr)
    ] == [0.5, 1, 1, 1]


def test_eer_requires_targets_and_nontargets():
    with pytest.raises(PersidError, match="both"):
        eer([1.0], [])
