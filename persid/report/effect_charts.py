"""Charts of the headline metric against each swept setting, for runs with the same trials."""

from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from persid.core.names import get_natural_sort_key
from persid.metrics.summary import get_headline_metric
from persid.report.charts import COLOR_COUNT, Axis, Chart, Series
from persid.report.metric_labels import get_metric_label
from persid.report.run_grouping import RunEntry

_MAX_LINES = 6
_LINE_OFFSET = 0.06  # Lines are offset along x, so that their intervals do not overlap.
# These change other settings too, so their rows need not agree in the remaining settings.
_MODEL_KEYS = ("model", "experiment")


def create_effect_charts(entries: Sequence[RunEntry]) -> Iterator[Chart]:
    """Yield a chart for each setting that has several values among `entries`."""
    metric = get_headline_metric({name: None for entry in entries for name in entry.run.metrics})
    if metric is None:
        return
    entries = [entry for entry in entries if metric in entry.run.metrics]
    title = get_metric_label(metric).title
    for key in dict.fromkeys(key for entry in entries for key in entry.method_values):
        plotted_entries = [entry for entry in entries if key in entry.method_values]
        if key not in _MODEL_KEYS:
            lines = _group_by_other_settings(plotted_entries, key).values()
            plotted_entries = [entry for line in lines if len(line) > 1 for entry in line]
        values = sorted(
            {entry.method_values[key] for entry in plotted_entries}, key=_get_value_sort_key
        )
        if len(values) > 1:
            series, note = _create_series(plotted_entries, metric, key, values)
            y_values = np.concatenate([np.append(line.y, line.intervals) for line in series])
            y_axis = Axis.from_values(f"test {title.replace('Acc', 'acc')}", y_values, percent=True)
            x_axis = Axis.for_categories(key, values)
            yield Chart(f"{title} against {key}", x_axis, y_axis, series, note)


def _group_by_other_settings(entries: Sequence[RunEntry], key: str) -> dict[str, list[RunEntry]]:
    """Group the `entries` that differ only in `key`, labeled by their other varying settings."""
    common_items = set.intersection(*(set(entry.method_values.items()) for entry in entries))
    lines: dict[str, list[RunEntry]] = {}
    for entry in entries:
        distinct_settings = (
            setting for setting in entry.method_values.items() if setting not in common_items
        )
        label = " ".join(f"{name}={value}" for name, value in distinct_settings if name != key)
        lines.setdefault(label, []).append(entry)
    return lines


def _create_series(
    entries: Sequence[RunEntry], metric: str, key: str, values: Sequence[str]
) -> tuple[list[Series], str]:
    """Return the series of the chart of `metric` against `key`, and its caption."""

    def get_position(entry: RunEntry) -> int:
        return values.index(entry.method_values[key])

    def get_mean(entry: RunEntry) -> float:
        return float(entry.run.metrics[metric]["mean"])

    entries = sorted(entries, key=get_position)
    lines = _group_by_other_settings(entries, key)
    if len(lines) <= _MAX_LINES:
        series = []
        for index, label in enumerate(sorted(lines, key=_get_value_sort_key)):
            offset, line = _LINE_OFFSET * (index - (len(lines) - 1) / 2), lines[label]
            series.append(
                Series(
                    label or ("no other change" if len(lines) > 1 else ""),
                    [get_position(entry) + offset for entry in line],
                    list(map(get_mean, line)),
                    "marked",
                    [entry.run.metrics[metric]["ci95"] for entry in line],
                )
            )
        return series, "With 95% intervals."
    xs, ys = list(map(get_position, entries)), list(map(get_mean, entries))
    point_series = Series("one row", xs, ys, "dots", color_index=COLOR_COUNT - 1)
    # A mean that included combinations run with only some of the values would be biased.
    positions = list(range(len(values)))
    complete_lines = [line for line in lines.values() if list(map(get_position, line)) == positions]
    if not complete_lines:
        return [point_series], ""
    means = [fmean(get_mean(line[position]) for line in complete_lines) for position in positions]
    note = (
        f"The mean is over the {len(complete_lines)} combinations that were run with every value."
    )
    return [Series("mean over the other settings", positions, means, "marked"), point_series], note


def _get_value_sort_key(value: str) -> tuple[float, object]:
    """Return a key for `value` that sorts numbers by magnitude (1e-3 before 0.01), then text."""
    try:
        return float(value), get_natural_sort_key(value)
    except ValueError:
        return float("inf"), get_natural_sort_key(value)
