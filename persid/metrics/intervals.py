"""Confidence intervals that account for both the sampling of test people and the seed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from persid.core.scores import Floats

BOOTSTRAP_COUNT = 200


class Estimate(NamedTuple):
    """The value of a metric in one repeat, with its bootstrap replicates."""

    value: float
    replicates: Floats  # (BOOTSTRAP_COUNT,)
    trial_count: float  # Upper bound on the number of independent observations.
    person_count: int
    is_bounded: bool = True  # Whether the metric lies in [0, 1].


Estimates = dict[str, Estimate]


class Variance(NamedTuple):
    """A variance estimate."""

    value: float
    degrees_of_freedom: float


def sample_bootstrap_weights(people: Sequence[str]) -> dict[str, Floats]:
    """Return the weight of each of `people` in each replicate of a Bayesian bootstrap.

    Unlike resampling, this never omits a person, so a single target is in every replicate.
    """
    weights = np.random.default_rng(0).exponential(size=(len(people), BOOTSTRAP_COUNT))
    return dict(zip(people, weights, strict=True))


def compute_confidence_interval(repeats: Sequence[Estimate]) -> tuple[float, float]:
    """Return the 95% confidence interval of the mean of `repeats`."""
    mean = float(np.mean([estimate.value for estimate in repeats]))
    replicates = np.mean([estimate.replicates for estimate in repeats], axis=0)
    person_count = max(estimate.person_count for estimate in repeats)
    variance, degrees_of_freedom = combine_variances(
        compute_person_variance(replicates, person_count), compute_seed_variance(repeats)
    )
    quantile = compute_t_quantile(degrees_of_freedom)
    trial_count = float(max(estimate.trial_count for estimate in repeats))
    if not repeats[0].is_bounded:
        factor = float(np.exp(min(quantile * variance**0.5 / mean, 5))) if mean > 0 else 1.0
        # Errors too rare to occur among the trials would still cost about one bit each.
        return mean / factor, max(mean * factor, mean + compute_wilson_interval(0, trial_count)[1])
    # The effective sample size is the number of independent trials that has this variance. It is
    # capped at the actual count, so that a perfect result still has an interval of nonzero width.
    if variance > 0 and 1e-12 < mean < 1 - 1e-12:
        trial_count = min(trial_count, mean * (1 - mean) / variance)
    return compute_wilson_interval(mean, trial_count, quantile)


def compute_wilson_interval(
    proportion: float, trial_count: float, quantile: float = 1.96
) -> tuple[float, float]:
    """Return the Wilson score interval of a `proportion` of independent trials."""
    correction = quantile**2 / trial_count
    center = (proportion + correction / 2) / (1 + correction)
    variance = (max(proportion * (1 - proportion), 0) + correction / 4) / trial_count
    half_width = quantile * variance**0.5 / (1 + correction)
    return (
        min(proportion, max(center - half_width, 0.0)),
        max(proportion, min(center + half_width, 1.0)),
    )


def compute_person_variance(replicates: Floats, person_count: int) -> Variance:
    """Return a metric's variance due to sampling test people, from its bootstrap `replicates`."""
    degrees_of_freedom = max(person_count - 1, 1)
    # The factor corrects the downward bias of the Bayesian bootstrap's variance.
    variance = float(replicates.var()) * (person_count + 1) / degrees_of_freedom
    return Variance(variance, degrees_of_freedom)


def compute_seed_variance(repeats: Sequence[Estimate]) -> Variance:
    """Return the variance of the mean of `repeats`, which is 0 for a single repeat."""
    degrees_of_freedom = max(len(repeats) - 1, 1)
    variance = float(np.var([estimate.value for estimate in repeats])) / degrees_of_freedom
    return Variance(variance, degrees_of_freedom)


def combine_variances(*variances: Variance) -> Variance:
    """Return the sum of `variances`, with Satterthwaite's degrees of freedom."""
    total_variance = sum(variance.value for variance in variances)
    # Such a variance is rounding error, so the trial count alone determines the interval.
    if total_variance < 1e-24:
        return Variance(0.0, 1000)
    return Variance(
        total_variance,
        1
        / sum(
            (value / total_variance) ** 2 / degrees_of_freedom
            for value, degrees_of_freedom in variances
        ),
    )


def compute_t_quantile(degrees_of_freedom: float) -> float:
    """Return the 97.5% quantile of Student's t distribution with `degrees_of_freedom`."""
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, 0.975))


def compute_p_value(t_statistic: float, degrees_of_freedom: float) -> float:
    """Return the two-sided p-value of `t_statistic`."""
    from scipy.special import stdtr

    return float(2 * stdtr(degrees_of_freedom, -abs(t_statistic)))
