"""The comparison of runs and sweeps, as an HTML page, a table or overlaid DET curves."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from persid.core.errors import PersidError
from persid.report.charts import COLOR_COUNT, Chart
from persid.report.comparison_tables import (
    TableOptions,
    build_export_table,
    build_metrics_table,
    build_significance_table,
    format_paper_table,
)
from persid.report.effect_charts import create_effect_charts
from persid.report.html import render_template, write_page
from persid.report.plots import create_det_chart
from persid.report.ranking import Ranking
from persid.report.run_grouping import RunEntry, TrialGroup
from persid.report.runs import SavedRun
from persid.report.selection_page import render_selection_section
from persid.report.tables import Table, Uncertainty


def compare_runs(
    directories: Sequence[Path],
    output: Path | None = None,
    format: str | None = None,
    *,
    columns: Sequence[str] = (),
    uncertainty: Uncertainty | None = None,
    labels: Mapping[str, str] | None = None,
) -> str:
    """Rank the runs in or below `directories`, and format the comparison.

    Args:
        directories: Runs, sweeps or evaluations, or directories that hold them.
        output: A file to write the comparison to.
        format: `html`, `csv`, `md`, `tex`, or `svg` for the overlaid DET curves. The default is
            the extension of `output`, or `md` without one.
        columns: The metrics to show, in order. `seeds`, `p_accuracy` and `p_eer` are also valid.
        uncertainty: What follows each mean: `ci`, `std` or `none`. The default is `ci`, except in a
            LaTeX table whose rows all have several seeds, where it is `std`.
        labels: Replacements in the row names, keyed by run name, setting or setting value.

    Returns:
        The comparison in the chosen format.

    Raises:
        PersidError: If there is no run, or if the format, a column or a label is unknown.
    """
    output_format = format or (output.suffix.removeprefix(".").lower() if output else "md")
    if output_format not in _FORMATTERS:
        format_source = f"the format {format!r}" if format else f"the extension of {output}"
        raise PersidError(f"{format_source} is not one of {', '.join(_FORMATTERS)}")
    ranking = Ranking.from_directories(directories)
    options = TableOptions(columns, uncertainty, labels or {})
    options.validate(ranking)
    text = _FORMATTERS[output_format](ranking, options)
    if output:
        write_page(output, text)
    return text


def _render_page(ranking: Ranking, options: TableOptions) -> str:
    failed_entries, run_count = ranking.failed_entries, len(ranking.run_directories)
    entries = (*ranking.finished_entries, *failed_entries)
    summary_phrases = [f"{run_count - len(failed_entries)} finished"]
    if failed_entries:
        summary_phrases.append(f"{len(failed_entries)} failed")
    if varying_keys := dict.fromkeys(key for entry in entries for key in entry.values):
        summary_phrases.append(f"varying {', '.join(varying_keys)}")
    sections = [
        {
            "title": group.title,
            "criteria": criteria,
            "metrics_table": build_metrics_table(group.entries, options).with_metric_titles(),
            "has_unranked_rows": any(entry.rank is None for entry in group.entries),
            "has_pooled_rows": any(len(entry.run_names) > 1 for entry in group.entries),
            "significance_table": build_significance_table(group.entries, options),
            "det_chart": _create_det_overlay(group, options, "Detection error trade-off"),
            "effect_charts": list(create_effect_charts(group.entries)),
            "selection_section": render_selection_section(list(map(_relabel_run, group.entries))),
        }
        for group, criteria in zip(ranking.groups, ranking.criteria, strict=True)
    ]
    failure_rows = [
        [entry.name, entry.label, entry.error_message or ""] for entry in failed_entries
    ]
    return render_template(
        "comparison.html",
        title=f"{run_count} runs compared" if run_count > 1 else "1 run",
        summary_phrases=summary_phrases,
        synthetic=any(entry.run.is_synthetic for entry in ranking.finished_entries),
        sections=sections,
        uncertainty=options.uncertainty or "ci",
        failures_table=Table(["run", "settings", "cause"], failure_rows),
    )


def _render_det_figure(ranking: Ranking, options: TableOptions) -> str:
    charts = [_create_det_overlay(group, options, group.title) for group in ranking.groups]
    if not any(charts):
        raise PersidError("no run has both target and non-target trials, so there is no DET curve")
    return render_template("det_figure.svg", charts=list(filter(None, charts)))


def _create_det_overlay(group: TrialGroup, options: TableOptions, title: str) -> Chart | None:
    """Return the DET curves of the best rows of `group`, one for each available color."""
    names = [options.format_row_name(entry) for entry in group.entries]
    curves = [
        (f"{name} ({entry.name})" if names.count(name) > 1 else name, entry.det_curve)
        for name, entry in zip(names, group.entries, strict=True)
        if entry.det_curve
    ]
    if not curves:
        return None
    if len(curves) > COLOR_COUNT:
        title = f"{title} (best {COLOR_COUNT} of {len(curves)})"
    return create_det_chart(dict(curves[:COLOR_COUNT]), title)


def _relabel_run(entry: RunEntry) -> SavedRun:
    return replace(entry.run, metadata={**entry.run.metadata, "label": entry.label})


_FORMATTERS: dict[str, Callable[[Ranking, TableOptions], str]] = {
    "html": _render_page,
    "csv": lambda ranking, options: build_export_table(ranking, options).format_csv(),
    "md": lambda ranking, options: build_export_table(ranking, options).format_markdown(),
    "tex": format_paper_table,
    "svg": _render_det_figure,
}
