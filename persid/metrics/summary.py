"""Aggregation of metrics over repeats, and their display conventions."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from persid.metrics.intervals import (
    Estimate,
    Estimates,
    compute_confidence_interval,
    compute_t_quantile,
    sample_bootstrap_weights,
)
from persid.metrics.repeat_metrics import RepeatMetrics
from persid.metrics.table import ScoreTable

Metrics = dict[str, dict[str, Any]]

PRIMARY_METRICS = ("accuracy", "known_named_rate", "stranger_accept_rate", "eer")
"""Displayed first and together, because a model can rank correctly yet identify few probes."""


def summarise(
    table: ScoreTable,
    prefix: str = "",
    metric_function: Callable[[RepeatMetrics], Estimates] = RepeatMetrics.compute_all_metrics,
) -> Metrics:
    """Compute the metrics of a score table, as they appear in metrics.json.

    Args:
        table: The scores of one or more repeats.
        prefix: Prepended to each metric's name.
        metric_function: Computes the metrics of one repeat.

    Returns:
        The `mean`, `std`, `best`, `ci95` and `runs` of each metric. A metric that is undefined
        for `table` is omitted.
    """
    return summarize_estimates(compute_estimates(table, metric_function), prefix)


def summarize_estimates(estimates: Mapping[str, Sequence[Estimate]], prefix: str = "") -> Metrics:
    """Aggregate each metric's per-repeat `estimates`, prepending `prefix` to its name."""
    return {
        prefix + name: _describe_values(
            name, [estimate.value for estimate in repeats], compute_confidence_interval(repeats)
        )
        for name, repeats in estimates.items()
    }


def compute_estimates(
    table: ScoreTable, metric_function: Callable[[RepeatMetrics], Estimates]
) -> dict[str, list[Estimate]]:
    """Apply `metric_function` to each repeat of `table`.

    Tables of the same people get the same bootstrap weights, so their replicates are paired.
    """
    weights = sample_bootstrap_weights(sorted(set(table["truth"])))
    estimates: dict[str, list[Estimate]] = {}
    for repeat in sorted(set(table["repeat"].tolist())):
        repeat_metrics = RepeatMetrics(table.where(table["repeat"] == repeat), weights)
        for name, estimate in metric_function(repeat_metrics).items():
            estimates.setdefault(name, []).append(estimate)
    return estimates


def aggregate_repeats(name: str, repeats: Sequence[Sequence[float]]) -> dict[str, Any]:
    """Aggregate the (value, low, high) `repeats` of the metric `name`.

    The mean interval is widened to cover the variation between the repeats.
    """
    rows = np.array(repeats)
    values, (mean, low, high) = rows[:, 0].tolist(), rows.mean(axis=0).tolist()
    std = _compute_sample_std(values)
    half_width = compute_t_quantile(len(values) - 1) * std / len(values) ** 0.5 if std else 0.0
    lower_bound = 0.0 if rows.min() >= 0 else -np.inf
    upper_bound = 1.0 if is_fraction(name) and rows.max() <= 1 else np.inf
    interval = (
        max(min(low, mean - half_width), lower_bound),
        min(max(high, mean + half_width), upper_bound),
    )
    return _describe_values(name, values, interval)


def get_missing_label(name: str, metrics: Mapping[str, Any]) -> str:
    """Return a label if the absence of `name` from `metrics` could be misread as a good result."""
    is_expected = name == "stranger_accept_rate" and "known_named_rate" in metrics
    return "not tested" if is_expected and name not in metrics else ""


def filter_reported_metrics(names: Iterable[str], runs: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the `names` that have a value or a missing label in any of `runs`."""
    return [
        name
        for name in dict.fromkeys(names)
        if any(name in metrics or get_missing_label(name, metrics) for metrics in runs)
    ]


def is_higher_better(name: str) -> bool:
    """Return whether higher values of the metric `name` are better."""
    return name.endswith(("accuracy", "pct", "named_rate"))


def is_fraction(name: str) -> bool:
    """Return whether the metric `name` is displayed as a percentage, unlike a cost or a count."""
    return name.endswith(("accuracy", "pct", "eer", "rate"))


def get_headline_metric(metrics: Mapping[str, Any], prefix: str = "") -> str | None:
    """Return the name of the one of `metrics` that ranks a run: its accuracy, or else its EER."""
    return next((prefix + name for name in ("accuracy", "eer") if prefix + name in metrics), None)


def format_metric(name: str, value: float) -> str:
    """Format `value` of the metric `name` for display."""
    if not is_fraction(name):
        return f"{value:.3f}" if abs(value) < 10 else f"{value:.4g}"
    # One decimal would round a few errors among many trials to zero.
    return f"{value:.2%}" if 0 < min(value, 1 - value) < 0.01 else f"{value:.1%}"


def _describe_values(
    name: str, values: list[float], interval: tuple[float, float]
) -> dict[str, Any]:
    return {
        "mean": float(np.mean(values)),
        "std": _compute_sample_std(values),
        "best": max(values) if is_higher_better(name) else min(values),
        "ci95": list(interval),
        "runs": values,
    }


def _compute_sample_std(values: Sequence[float]) -> float:
    return float(np.std(values, ddof=1)) if len(values) > 1 else 0.0
