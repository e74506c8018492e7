"""Metrics by subgroup, including error rates at a threshold that all subgroups share."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from persid.core.names import get_natural_sort_key
from persid.core.scores import Floats
from persid.metrics.detection import find_eer_threshold
from persid.metrics.intervals import Estimate, Estimates
from persid.metrics.repeat_metrics import RepeatMetrics
from persid.metrics.summary import Metrics, summarise, summarize_estimates
from persid.metrics.table import ScoreTable, group_indices
from persid.metrics.table_io import CONDITION_PREFIX
from persid.metrics.trial_metrics import Indices, Mask, estimate_event_rate, infer_identities

MAX_GROUP_COUNT = 12
"""A condition with more distinct values has its least frequent ones pooled."""

# Upper bounds in whole seconds: the Patras study's bins, and finer ones that split its first.
_DURATION_BINS = {
    "0–15 s": 15,
    "16–25 s": 25,
    "26–35 s": 35,
    "36–45 s": 45,
    "46–60 s": 60,
    "over 60 s": np.inf,
}
_SHORT_DURATION_BINS = {"0–1 s": 1, "2–3 s": 3, "4–7 s": 7, "8–15 s": 15}


class Breakdown(NamedTuple):
    """The metrics of the samples whose condition `by` equals `value`."""

    by: str
    value: str
    sample_count: int  # The number of distinct samples, however often each was tested.
    metrics: Metrics


def compute_breakdowns(table: ScoreTable) -> list[Breakdown]:
    """Compute the metrics of `table` by each of condition, duration and modality that varies.

    The miss and false accept rates are those of the model's verification threshold or, for raw
    scores, of the EER threshold of the whole repeat.
    """
    conditions = {
        name.removeprefix(CONDITION_PREFIX): column
        for name, column in table.columns.items()
        if name.startswith(CONDITION_PREFIX)
    }
    derived_conditions = {
        "trial length": _bin_durations(table["duration"]),
        "inputs": table["inputs"],
    }
    subgroups = [*_iterate_subgroups(conditions), *_iterate_subgroups(derived_conditions)]
    decisions = {} if table.calibrated or not subgroups else _decide_at_eer_threshold(table)
    table = ScoreTable(table.people, {**table.columns, **decisions}, table.values)
    breakdowns = []
    for name, value, row_mask in subgroups:
        subgroup_table = table.where(row_mask)
        sample_count = len(set(zip(subgroup_table["sample"], subgroup_table["truth"], strict=True)))
        metrics = summarise(subgroup_table, metric_function=_compute_subgroup_metrics)
        breakdowns.append(Breakdown(name, value, sample_count, metrics))
    return breakdowns


def compute_trial_breakdowns(
    scores: Floats,
    targets: Mask,
    pairs: Indices,
    conditions: Mapping[str, ArrayLike],
    repeats: Indices | None = None,
) -> list[Breakdown]:
    """Compute the miss and false accept rates of each subgroup of a trial list.

    A trial belongs to a subgroup if both of its samples do. All subgroups share the EER threshold
    of the whole repeat.

    Args:
        scores: The score of each trial; NaN counts as a rejection.
        targets: Whether each trial is a target.
        pairs: The indices of each trial's two samples.
        conditions: For each condition, the value of each sample.
        repeats: The repeat of each trial; by default there is one.
    """
    repeat_indices = group_indices([0] * len(scores) if repeats is None else repeats.tolist())
    errors = np.zeros(len(scores), bool)
    for indices in repeat_indices.values():
        repeat_scores, repeat_targets = scores[indices], targets[indices]
        threshold = find_eer_threshold(
            repeat_scores[repeat_targets], repeat_scores[~repeat_targets]
        )
        errors[indices] = (repeat_scores >= threshold) != repeat_targets
    identities = infer_identities(pairs, targets)[pairs]
    breakdowns = []
    for name, value, sample_mask in _iterate_subgroups(conditions):
        in_subgroup = sample_mask[pairs].all(axis=1)
        estimates: dict[str, list[Estimate]] = {}
        for metric, is_counted in (
            ("claim_miss_rate", targets),
            ("claim_false_accept_rate", ~targets),
        ):
            for indices in repeat_indices.values():
                if len(trials := indices[(in_subgroup & is_counted)[indices]]):
                    estimate = estimate_event_rate(errors[trials], identities[trials])
                    estimates.setdefault(metric, []).append(estimate)
        if estimates:
            sample_count = len(np.unique(pairs[in_subgroup]))
            breakdowns.append(Breakdown(name, value, sample_count, summarize_estimates(estimates)))
    return breakdowns


def _compute_subgroup_metrics(repeat: RepeatMetrics) -> Estimates:
    return repeat.compute_primary_metrics() | repeat.compute_decision_rates()


def _decide_at_eer_threshold(table: ScoreTable) -> dict[str, Floats]:
    """Return the decision columns of `table` at each repeat's EER threshold, if all have one."""
    is_accepted = np.zeros(table.values.shape, bool)
    for rows in group_indices(table["repeat"].tolist()).values():
        targets, nontargets = table.trials(rows)
        if not (len(targets) and len(nontargets)):
            return {}
        is_accepted[rows] = table.values[rows] >= find_eer_threshold(targets, nontargets)
    target_accepted = is_accepted[np.arange(len(table)), table.target_indices] & table["enrolled"]
    return {
        "claim_accepted": target_accepted.astype(np.float64),
        "false_claims_accepted": is_accepted.sum(axis=1, dtype=np.float64) - target_accepted,
    }


def _iterate_subgroups(conditions: Mapping[str, ArrayLike]) -> Iterator[tuple[str, str, Mask]]:
    """Yield the name, value and mask of each subgroup of the non-constant `conditions`."""
    for name, column in conditions.items():
        labels = _pool_rare_values(np.asarray(column, object))
        values = sorted(set(labels), key=get_natural_sort_key)
        for value in values if len(values) > 1 else ():
            yield name, value, labels == value


def _pool_rare_values(column: NDArray[Any]) -> NDArray[Any]:
    value_counts = Counter(column)
    frequent_counts = value_counts
    if len(value_counts) > MAX_GROUP_COUNT:
        frequent_counts = Counter(dict(value_counts.most_common(MAX_GROUP_COUNT - 1)))
    labels = [
        (value or "(not given)") if value in frequent_counts else "(others)" for value in column
    ]
    return np.array(labels, object)


def _bin_durations(durations: NDArray[Any]) -> NDArray[Any]:
    seconds = durations.round()
    bins: dict[str, Any] = _DURATION_BINS if (seconds > 15).any() else _SHORT_DURATION_BINS
    # NaN sorts after every bound, and so selects the last label.
    return np.array([*bins, "no audio"], object)[np.searchsorted([*bins.values()], seconds)]
