"""Format the metrics of a run or an evaluation for the terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

from persid.core.console import format_table
from persid.metrics.summary import (
    PRIMARY_METRICS,
    filter_reported_metrics,
    format_metric,
    get_missing_label,
)


def format_metrics_table(metrics: Mapping[str, Any]) -> Iterator[str]:
    """Yield a table of `metrics`, primary ones first, with their variation over repeats."""
    has_repeats = any(len(metric.get("runs", ())) > 1 for metric in metrics.values())
    statistic_keys = ["std", "best"] if has_repeats else []
    rows = []
    for name in filter_reported_metrics([*PRIMARY_METRICS, *metrics], [metrics]):
        if name not in metrics:
            label = get_missing_label(name, metrics)
            rows.append([name, f"{label}: the test samples include no unknown person"])
        elif (metric := metrics[name])["mean"] or not name.endswith("unscored_rate"):
            mean, *statistic_texts = (
                format_metric(name, metric[key]) for key in ("mean", *statistic_keys)
            )
            rows.append([name, mean, format_interval(name, metric), *statistic_texts])
    is_missing = [row[0] not in metrics for row in rows]
    return format_table(["", "mean", "95% interval", *statistic_keys], rows, is_missing)


def format_interval(name: str, metric: Mapping[str, Any]) -> str:
    """Format the 95% confidence interval of the metric `name`."""
    return " to ".join(format_metric(name, bound) for bound in metric["ci95"])
