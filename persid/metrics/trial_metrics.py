"""Metrics of a list of scored sample pairs, with confidence intervals over the people.

`scores` and `targets` have one entry per trial, and `pairs` holds the indices of each trial's two
samples. NaN marks an unscored trial, which counts as a rejection at every threshold.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from persid.core.scores import Floats
from persid.metrics.detection import DetCurve, select_thresholds
from persid.metrics.intervals import (
    BOOTSTRAP_COUNT,
    Estimate,
    Estimates,
    compute_confidence_interval,
)
from persid.metrics.summary import Metrics

FALSE_ACCEPT_PERCENTS = (10, 1, 0.1, 0.01)
# The limit applies to bootstrap curves; point estimates use the exact curve.
_MAX_THRESHOLD_COUNT = 1024
_MAX_IMBALANCE = 0.05  # Deviation of the target fraction from 0.5 in a balanced list.

Mask = NDArray[np.bool_]
Indices = NDArray[np.int64]


def reject_unscored_trials(scores: Floats) -> Floats:
    """Replace NaN in `scores` with -inf, which every threshold rejects."""
    return np.where(np.isnan(scores), -np.inf, scores)


def compute_trial_metrics(
    scores: Floats, targets: Mask, pairs: Indices, fold_count: int
) -> Metrics:
    """Return the value and the 95% confidence interval of each metric of the trial `scores`."""
    estimates = estimate_trial_metrics(scores, targets, pairs, fold_count)
    metrics: Metrics = {
        name: {"mean": estimate.value, "ci95": list(compute_confidence_interval([estimate]))}
        for name, estimate in estimates.items()
    }
    _, fold_accuracies = _cross_validate_accuracy(
        reject_unscored_trials(scores), targets, fold_count
    )
    metrics["accuracy"] |= {
        "standard_error": float(fold_accuracies.std(ddof=1) / len(fold_accuracies) ** 0.5),
        "folds": fold_accuracies.tolist(),
    }
    return metrics


def estimate_trial_metrics(
    scores: Floats, targets: Mask, pairs: Indices, fold_count: int
) -> Estimates:
    """Estimate each metric of a trial list, in display order.

    The accuracy is cross-validated over `fold_count` consecutive blocks, as on LFW. It comes
    first only if the list is balanced, since rejecting everything is accurate on most others.
    """
    is_unscored, scores = np.isnan(scores), reject_unscored_trials(scores)
    target_scores, nontarget_scores = scores[targets], scores[~targets]
    curve = DetCurve.from_scores(target_scores, nontarget_scores)
    curve_metrics: dict[str, Callable[[DetCurve], Floats]] = {
        "eer": DetCurve.compute_eer,
        "min_dcf": DetCurve.compute_min_dcf,
        "min_dcf_p01": partial(DetCurve.compute_min_dcf, miss_cost=1, target_prior=0.01),
        "min_dcf_p05": partial(DetCurve.compute_min_dcf, miss_cost=1, target_prior=0.05),
        "min_cllr": DetCurve.compute_min_cllr,
    }
    for percent in FALSE_ACCEPT_PERCENTS:
        if len(nontarget_scores) * percent >= 100:  # The rate amounts to at least one trial.
            curve_metrics[f"tar_at_{percent}pct"] = partial(
                DetCurve.compute_tar, max_false_accept_rate=percent / 100
            )

    is_correct, fold_accuracies = _cross_validate_accuracy(scores, targets, fold_count)
    identities = infer_identities(pairs, targets)[pairs]
    person_count = int(identities.max()) + 1
    replicates, accuracy_replicates = _bootstrap_curves(scores, targets, is_correct, identities)
    trial_count = min(len(target_scores), len(nontarget_scores))
    estimates = {
        name: Estimate(
            float(compute_metric(curve)), compute_metric(replicates), trial_count, person_count
        )
        for name, compute_metric in curve_metrics.items()
    }
    accuracy = {
        "accuracy": Estimate(
            float(fold_accuracies.mean()), accuracy_replicates, len(scores), person_count
        )
    }
    is_balanced = abs(targets.mean() - 0.5) <= _MAX_IMBALANCE
    estimates = accuracy | estimates if is_balanced else estimates | accuracy
    return estimates | {"failure_to_acquire_rate": estimate_event_rate(is_unscored, identities)}


def estimate_event_rate(events: Mask, identities: Indices) -> Estimate:
    """Estimate the fraction of trials in `events`, given the two `identities` of each trial."""
    replicates = np.full(BOOTSTRAP_COUNT, float(events[0]))
    if (events != events[0]).any():
        replicates = np.array(
            [weights @ events / weights.sum() for weights in _sample_trial_weights(identities)]
        )
    return Estimate(float(events.mean()), replicates, len(events), len(np.unique(identities)))


def cross_validate_decisions(scores: Floats, targets: Mask, fold_indices: Indices) -> Mask:
    """Return whether each of `scores` is decided correctly at the other folds' best threshold."""
    order = np.argsort(scores)
    order = order[np.isfinite(scores[order])]
    sorted_scores, sorted_folds = scores[order], fold_indices[order]
    rejection_gains = np.where(targets[order], -1, 1)
    is_correct = np.zeros(len(scores), bool)
    for fold_index in range(int(fold_indices.max()) + 1):
        train_mask, test_mask = sorted_folds != fold_index, fold_indices == fold_index
        bounds = np.concatenate([[-np.inf], sorted_scores[train_mask], [np.inf]])
        # The gain of rejecting the lowest k trials, wherever a threshold can separate them.
        cumulative_gains = np.append(0, rejection_gains[train_mask].cumsum())
        gains = np.where(bounds[1:] > bounds[:-1], cumulative_gains, -np.inf)
        optima = np.flatnonzero(gains == gains.max())
        threshold = np.nan_to_num(bounds[optima[len(optima) // 2] :][:2]) @ [0.5, 0.5]
        is_correct[test_mask] = (scores[test_mask] >= threshold) == targets[test_mask]
    return is_correct


def infer_identities(pairs: Indices, targets: Mask) -> Indices:
    """Return each sample's identity: its connected component in the graph `pairs[targets]`."""
    first_indices, second_indices = pairs[targets].T
    parents = np.arange(pairs.max() + 1)
    while (is_unmerged := parents[first_indices] != parents[second_indices]).any():
        first_indices, second_indices = first_indices[is_unmerged], second_indices[is_unmerged]
        roots = parents[first_indices], parents[second_indices]
        np.minimum.at(parents, np.maximum(*roots), np.minimum(*roots))
        while (parents != parents[parents]).any():
            parents = parents[parents]
    return np.unique(parents, return_inverse=True)[1]


def _cross_validate_accuracy(scores: Floats, targets: Mask, fold_count: int) -> tuple[Mask, Floats]:
    """Return the correctness of each trial, and the accuracy of `fold_count` consecutive folds."""
    fold_indices = np.arange(len(scores)) * min(fold_count, len(scores)) // len(scores)
    is_correct = cross_validate_decisions(scores, targets, fold_indices)
    return is_correct, np.bincount(fold_indices, is_correct) / np.bincount(fold_indices)


def _bootstrap_curves(
    scores: Floats, targets: Mask, is_correct: Mask, identities: Indices
) -> tuple[DetCurve, Floats]:
    """Return the DET curve and the accuracy of each bootstrap replicate of `identities`."""
    thresholds = select_thresholds(scores[targets], _MAX_THRESHOLD_COUNT)
    # A score is below a threshold, equal to it or above the last, as in `count_rejections`.
    bin_indices = thresholds.searchsorted(scores) + thresholds.searchsorted(scores, "right")
    bin_count = 2 * len(thresholds) + 1
    cell_indices = (bin_indices + bin_count * targets) * 2 + is_correct
    histograms = np.array(
        [
            np.bincount(cell_indices, weights, 4 * bin_count)
            for weights in _sample_trial_weights(identities)
        ]
    ).reshape(BOOTSTRAP_COUNT, 2, bin_count, 2)
    rejection_counts = np.pad(histograms.sum(3).cumsum(2), ((0, 0), (0, 0), (1, 0)))
    accuracies = histograms[..., 1].sum((1, 2)) / histograms.sum((1, 2, 3))
    return DetCurve.from_counts(rejection_counts[:, 1], rejection_counts[:, 0]), accuracies


def _sample_trial_weights(identities: Indices) -> Iterator[Floats]:
    """Yield Bayesian bootstrap weights: the product over each trial's distinct `identities`."""
    person_count, generator = int(identities.max()) + 1, np.random.default_rng(0)
    first_identities = identities[:, 0].copy()
    second_identities = np.where(
        first_identities == identities[:, 1], person_count, identities[:, 1]
    )
    for _ in range(BOOTSTRAP_COUNT):
        weights = np.append(generator.exponential(size=person_count), 1)
        yield weights.take(first_identities) * weights.take(second_identities)
