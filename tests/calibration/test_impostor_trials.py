import numpy as np
import pytest

from persid.calibration.impostor_trials import ImpostorTrials, fit_calibration


def fit_statistics(scores):
    pair_ids, quality = np.arange(len(scores)) // 10, np.full(len(scores), 0.8)
    trials = ImpostorTrials(30, scores, quality, pair_ids, target_margin=1.0)
    [statistics] = fit_calibration([trials], 1.0, impostor_count=30).impostor_statistics
    return statistics


@pytest.mark.parametrize(("true_std", "expected_std"), [(0.5, 0.5), (0.001, 0.1)])
def test_fit_calibration_raises_prior_std_but_never_lowers_it(true_std, expected_std):
    statistics = fit_statistics(np.random.default_rng(0).normal(3, true_std, 20_000))
    assert (statistics.mean, statistics.std) == pytest.approx((3, expected_std), rel=0.05)


def test_fit_calibration_ignores_pair_of_twins():
    scores = np.random.default_rng(0).normal(0, 0.1, 1000)
    scores_with_duplicates = np.concatenate([scores, np.full(10, 0.7)])
    assert fit_statistics(scores_with_duplicates) == fit_statistics(scores)
