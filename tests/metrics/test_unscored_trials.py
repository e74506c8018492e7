import numpy as np
import pytest

from persid.metrics.trial_metrics import compute_trial_metrics


def create_separable_trials(target_count, nontarget_count):
    targets = np.arange(target_count + nontarget_count) < target_count
    targets = np.random.default_rng(0).permutation(targets)
    return targets.astype(float), targets, np.arange(2 * len(targets)).reshape(-1, 2)


def test_unscored_nontargets_are_rejections():
    scores, targets, pairs = create_separable_trials(1000, 1000)
    scores[np.flatnonzero(~targets)[:12]] = np.nan
    metrics = compute_trial_metrics(scores, targets, pairs, 10)
    assert metrics["tar_at_0.1pct"]["mean"] == metrics["accuracy"]["mean"] == 1
    assert metrics["eer"]["mean"] == 0
    assert metrics["failure_to_acquire_rate"]["mean"] == 12 / 2000


def test_unscored_targets_are_misses():
    scores, targets, pairs = create_separable_trials(100, 100)
    scores[np.flatnonzero(targets)[:5]] = np.nan
    metrics = compute_trial_metrics(scores, targets, pairs, 10)
    assert metrics["tar_at_1pct"]["mean"] == pytest.approx(0.95)
    assert metrics["accuracy"]["mean"] == pytest.approx(0.975)


@pytest.mark.parametrize(("nontarget_count", "expected"), [(50, "accuracy"), (500, "eer")])
def test_first_metric_depends_on_balance(nontarget_count, expected):
    metrics = compute_trial_metrics(*create_separable_trials(50, nontarget_count), 10)
    assert next(iter(metrics)) == expected
