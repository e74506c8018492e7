"""The report section on feature selection: the selected subsets, their errors and their savings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from statistics import fmean
from typing import Any

import numpy as np
from markupsafe import Markup

from persid.metrics.summary import format_metric
from persid.metrics.table import ScoreTable
from persid.report.charts import Axis, Chart, Series
from persid.report.html import render_template
from persid.report.metric_labels import get_metric_label
from persid.report.plots import compute_det_curve, create_det_chart
from persid.report.runs import SavedRun
from persid.report.tables import Cell, Number, Table

_COST_TITLES = {
    "fit_seconds": "training time",
    "score_seconds": "scoring time",
    "bytes": "model memory",
}
# One or two features give errors so high that they would flatten the rest of the chart.
_MAX_ERROR_RATIO = 4


@dataclass(frozen=True)
class _SelectionRun:
    run: SavedRun
    label: str
    # The record that `FeatureSelectionTrainer` logs for each fold and repeat. Empty for a baseline.
    fits: list[Mapping[str, Any]]

    def average_selected_subsets(self, key: str) -> float | None:
        """Return the mean of `key` for the selected subset, or None if no subset was searched."""
        values = [fit_record["chosen"][key] for fit_record in self.fits if fit_record["chosen"]]
        return fmean(values) if values else None

    def average_all_features(self, key: str) -> float:
        """Return the mean of `key` with all features, on the same validation data."""
        searches = (fit_record["trials"] for fit_record in self.fits if fit_record["chosen"])
        return fmean(max(trials, key=lambda trial: trial["count"])[key] for trials in searches)

    def compute_error_curve(self, metric: str) -> dict[int, float]:
        """Map each subset size to the mean over fits of the lowest `metric` at that size."""
        errors_by_size = defaultdict(list)
        for fit_record in self.fits:
            descending_trials = sorted(fit_record["trials"], key=lambda trial: -trial[metric])
            for size, error in {
                trial["count"]: trial[metric] for trial in descending_trials
            }.items():
                errors_by_size[size].append(error)
        return {size: fmean(errors_by_size[size]) for size in sorted(errors_by_size)}


def render_selection_section(runs: Sequence[SavedRun]) -> Markup:
    """Return the section for the finished `runs`, which is empty if none selected features."""
    entries = _collect_selection_runs(runs)
    selecting_entries = [entry for entry in entries if entry.fits]
    if not selecting_entries:
        return Markup()
    charts = [_create_size_chart(entries, metric) for metric in ("eer", "min_dcf")]
    return render_template(
        "selection.html",
        subsets_table=_build_subsets_table(entries),
        charts=[chart for chart in (*charts, _create_test_det_chart(entries)) if chart],
        rankings_table=_build_rankings_table(selecting_entries),
        has_several_fits=any(len(entry.fits) > 1 for entry in selecting_entries),
    )


def _collect_selection_runs(runs: Sequence[SavedRun]) -> list[_SelectionRun]:
    """Return the `runs` that selected features, then their baselines that use all features."""

    def get_baseline_key(run: SavedRun) -> object:
        return run.data.get("fingerprint"), run.settings.get("model"), run.settings.get("protocol")

    def get_sort_key(entry: _SelectionRun) -> float:
        return float("inf") if (eer := entry.average_selected_subsets("eer")) is None else eer

    selector_runs: list[_SelectionRun] = []
    baselines: list[_SelectionRun] = []
    for run in runs:
        all_records = run.metadata.get("records", {})
        records = {name: all_records[name] for name in all_records if name.endswith("/selection")}
        # "final" is the fit on all samples, which has no test set.
        tested_fits = [record for name, record in records.items() if not name.startswith("final/")]
        label = run.label.replace("selection=", "")
        entry = _SelectionRun(run, label, tested_fits or list(records.values()))
        (selector_runs if records else baselines).append(entry)
    selector_runs.sort(key=get_sort_key)
    selector_setups = [get_baseline_key(entry.run) for entry in selector_runs]
    entries = [
        *selector_runs,
        *(entry for entry in baselines if get_baseline_key(entry.run) in selector_setups),
    ]
    if len({entry.label for entry in entries}) < len(entries):
        return [
            replace(entry, label=f"{entry.label} ({run_number})")
            for run_number, entry in enumerate(entries, 1)
        ]
    return entries


def _build_subsets_table(entries: Sequence[_SelectionRun]) -> Table:
    rows = []
    for entry in entries:
        row: list[Cell] = [entry.label, "all"]
        if entry.fits:
            size = fmean(len(fit_record["kept"]) for fit_record in entry.fits)
            row[1] = Number(f"{size:.4g} of {len(entry.fits[0]['ranking'])}", size)
        eer = entry.average_selected_subsets("eer")
        row.append("" if eer is None else Number(format_metric("eer", eer), eer))
        row += [Number.from_metric(name, entry.run.metrics) for name in ("eer", "min_dcf")]
        rows.append([*row, *(_create_savings_cell(entry, key) for key in _COST_TITLES)])
    header = ["run", "features", "validation EER", "test EER", "test minDCF"]
    return Table([*header, *(f"{title} saved" for title in _COST_TITLES.values())], rows)


def _create_savings_cell(entry: _SelectionRun, key: str) -> Cell:
    cost = entry.average_selected_subsets(key)
    if cost is None or not (full_cost := entry.average_all_features(key)):
        return ""
    scale, unit = (1e6, "MB") if key == "bytes" else (1, "s")
    saved_fraction = 1 - cost / full_cost
    detail_text = f"{full_cost / scale:.2f} → {cost / scale:.2f} {unit}"
    return Number(f"{round(100 * saved_fraction)}%", saved_fraction, detail=detail_text)


def _create_size_chart(entries: Sequence[_SelectionRun], metric: str) -> Chart | None:
    series: list[Series] = []
    sizes: list[int] = []
    errors: list[float] = []
    for index, entry in enumerate(entries):
        if curve := entry.compute_error_curve(metric):
            size, error = (entry.average_selected_subsets(key) or 0.0 for key in ("count", metric))
            series += [
                Series("", [size], [error], "dots", color_index=index),
                Series(entry.label, list(curve), list(curve.values()), color_index=index),
            ]
            sizes += curve
            errors += curve.values()
    if not series:
        return None
    title = get_metric_label(metric).title
    y_limit = min(max(errors), max(_MAX_ERROR_RATIO * min(errors), float(np.median(errors))))
    return Chart(
        f"{title} against the number of features",
        Axis.from_values("features", [0, max(sizes)]),
        Axis.from_values(f"validation {title}", [0, y_limit], percent=metric == "eer"),
        series,
        "A dot marks the selected subset. Higher errors are clipped to the top edge.",
    )


def _create_test_det_chart(entries: Sequence[_SelectionRun]) -> Chart | None:
    curves = {
        entry.label: compute_det_curve(
            *ScoreTable.read(entry.run.directory, auxiliary=False).trials()
        )
        for entry in entries
        if "eer" in entry.run.metrics
    }
    return create_det_chart(curves, "The selected subsets on the test set") if curves else None


def _build_rankings_table(entries: Sequence[_SelectionRun]) -> Table:
    columns = [
        [f"{name} ✓" if name in fit_record["kept"] else name for name in fit_record["ranking"]]
        for fit_record in (entry.fits[0] for entry in entries)
    ]
    ranked_rows = enumerate(zip_longest(*columns, fillvalue=""), 1)
    header = ["rank", *(entry.label for entry in entries)]
    return Table(header, [[Number(str(rank), rank), *names] for rank, names in ranked_rows])
