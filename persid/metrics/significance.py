"""Paired significance tests between runs that share their trials."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from persid.core.hashing import compute_fingerprint
from persid.core.scores import Floats
from persid.metrics.intervals import (
    Estimate,
    combine_variances,
    compute_p_value,
    compute_person_variance,
    compute_seed_variance,
)
from persid.metrics.repeat_metrics import RepeatMetrics
from persid.metrics.summary import compute_estimates
from persid.metrics.table import ScoreTable


class Difference(NamedTuple):
    """The difference between two runs in one metric."""

    value: float
    p_value: float  # Two-sided.


@dataclass(frozen=True)
class RunEstimates:
    """The statistics of a run that a paired test needs, which are far smaller than its scores."""

    # Runs with the same trials and multiplicities have the same fingerprint.
    trial_fingerprint: str
    estimates: dict[str, list[Estimate]]  # Accuracy and EER.
    # The count for each test person, averaged over the repeats.
    correct_counts: Floats | None = None

    @classmethod
    def from_table(cls, table: ScoreTable) -> Self:
        """Compute the statistics of the run whose scores are `table`."""
        columns = (table[name].tolist() for name in ("repeat", "sample", "truth", "enrolled"))
        row_counts = Counter(zip(*columns, strict=True))
        trials = sorted({(*row[1:], row_count) for row, row_count in row_counts.items()})
        _, person_indices = np.unique(table["truth"], return_inverse=True)
        repeat_count = len(set(table["repeat"].tolist()))
        return cls(
            compute_fingerprint(table.people, trials),
            compute_estimates(table, RepeatMetrics.compute_primary_metrics),
            np.bincount(person_indices, table.correct) / repeat_count,
        )


def run_paired_test(
    metric: str, first_run: RunEstimates, second_run: RunEstimates
) -> Difference | None:
    """Test `first_run` minus `second_run` in `metric` with a t-test clustered by person.

    Returns None unless both runs have the metric and the same trials.
    """
    if first_run.trial_fingerprint != second_run.trial_fingerprint or not (
        metric in first_run.estimates and metric in second_run.estimates
    ):
        return None
    first_repeats, second_repeats = first_run.estimates[metric], second_run.estimates[metric]
    first_mean, first_replicates = _average_repeats(first_repeats)
    second_mean, second_replicates = _average_repeats(second_repeats)
    difference = first_mean - second_mean
    if abs(difference) < 1e-12:
        return Difference(0.0, 1.0)
    person_count = first_repeats[0].person_count
    variance, degrees_of_freedom = combine_variances(
        compute_person_variance(first_replicates - second_replicates, person_count),
        compute_seed_variance(first_repeats),
        compute_seed_variance(second_repeats),
    )
    p_value = compute_p_value(difference / variance**0.5, degrees_of_freedom) if variance else 0.0
    # The sign test bounds the p-value: k people all favor one run with probability 2^(1-k). The
    # t-test alone would report a difference in only two people as certain.
    differing_count = person_count
    first_counts, second_counts = first_run.correct_counts, second_run.correct_counts
    if metric == "accuracy" and first_counts is not None and second_counts is not None:
        differing_count = int((abs(first_counts - second_counts) > 1e-9).sum())
    return Difference(difference, min(max(p_value, 2.0 ** (1 - differing_count)), 1.0))


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Adjust `p_values` for multiple comparisons with Holm's step-down method."""
    order = np.argsort(p_values)
    adjusted_p_values = np.empty(len(order))
    scaled_p_values = np.array(p_values)[order] * np.arange(len(order), 0, -1)
    adjusted_p_values[order] = np.maximum.accumulate(scaled_p_values).clip(max=1)
    return adjusted_p_values.tolist()


def _average_repeats(repeats: Sequence[Estimate]) -> tuple[float, Floats]:
    """Return the mean value and the mean bootstrap replicates of `repeats`."""
    return (
        float(np.mean([estimate.value for estimate in repeats])),
        np.mean([estimate.replicates for estimate in repeats], axis=0),
    )
