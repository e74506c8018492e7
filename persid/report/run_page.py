"""The report.html of one run."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from persid.core.cache import Cache
from persid.core.filesystem import read_json
from persid.core.sample import Sample
from persid.metrics.breakdowns import Breakdown, compute_breakdowns
from persid.metrics.summary import PRIMARY_METRICS, Metrics, filter_reported_metrics, format_metric
from persid.metrics.table import ScoreTable
from persid.metrics.trial_table import TrialTable
from persid.report import plots
from persid.report.charts import Chart
from persid.report.confusion import ConfusionMatrix
from persid.report.error_examples import ErrorExample, find_worst_errors, find_worst_trials
from persid.report.html import render_template, truncate_middle, write_page
from persid.report.metric_labels import get_metric_label
from persid.report.runs import SavedRun
from persid.report.selection_page import render_selection_section
from persid.report.shell_quoting import format_command_line
from persid.report.tables import Cell, Number, Table, build_breakdown_tables

_HEADLINE_METRICS = (
    *PRIMARY_METRICS,
    "dir_at_1pct",
    "window_accuracy",
    "min_dcf",
    "cllr",
    "min_dcf_p01",
    "tar_at_1pct",
)
_MAX_LIST_LENGTH = 30  # The limit applies to notes, skipped files and fit records.


class _TestSections(NamedTuple):
    """The parts of the page that are computed from the test scores."""

    summary_phrases: Sequence[str] = ()
    charts: Sequence[Chart] = ()
    breakdowns: Sequence[Breakdown] = ()
    error_examples: Sequence[ErrorExample] = ()


def write_report(
    directory: Path,
    media: bool = True,
    samples: Sequence[Sample] = (),
    table: ScoreTable | None = None,
    cache: Cache | None = None,
) -> Path:
    """Write report.html from the files of a run.

    Args:
        directory: The run's directory.
        media: Whether the page may show faces and audio.
        samples: The samples that supply the faces and audio of the error examples.
        table: The run's test scores, if the caller already has them in memory.
        cache: The cache of decoded media, if the caller has one.

    Returns:
        The path of the page.

    Raises:
        PersidError: If a file of the run is corrupt, or the page cannot be written.
    """
    run = SavedRun.read(directory)
    if table is None and (directory / "scores.csv").exists():
        table = ScoreTable.read(directory)
    previewed_samples, cache = samples if media else (), cache or Cache()
    sections = _TestSections()
    if table:
        sections = _describe_identification(table, previewed_samples, cache)
    elif TrialTable.exists(directory):
        sections = _describe_trials(TrialTable.read(directory), previewed_samples, cache)
    headline_names = filter_reported_metrics(_HEADLINE_METRICS, [run.metrics])[:4]
    page = render_template(
        "run.html",
        title=run.label,
        synthetic=run.is_synthetic,
        summary_phrases=list(_list_summary_phrases(run, table, sections.summary_phrases)),
        notes=[*run.metadata.get("warnings", ()), *run.data.get("notes", ())][:_MAX_LIST_LENGTH],
        skipped_files=run.data.get("skipped", ()),
        max_list_length=_MAX_LIST_LENGTH,
        is_tested=bool(sections.summary_phrases),
        is_uncalibrated=table and not table.calibrated,
        headlines=[
            (*get_metric_label(name), Number.from_metric(name, run.metrics))
            for name in headline_names
        ],
        metrics_table=_build_metrics_table(run.metrics, len(table.people) if table else 0),
        score_charts=sections.charts,
        confusion_matrix=ConfusionMatrix.from_score_table(table) if table else None,
        breakdown_tables=build_breakdown_tables(sections.breakdowns),
        error_examples=sections.error_examples,
        has_media=media,
        selection_section=render_selection_section([run]),
        training_charts=plots.create_training_charts(read_json(directory / "curves.json")),
        command="overrides" in run.metadata
        and format_command_line(["persid", "train", *run.metadata["overrides"]]),
        settings_table=Table(["setting", "value"], list(_flatten_settings(run.settings))),
        records_table=_build_records_table(run.metadata.get("records", {})),
    )
    write_page(directory / "report.html", page)
    return directory / "report.html"


def _describe_identification(
    table: ScoreTable, samples: Sequence[Sample], cache: Cache
) -> _TestSections:
    summary_phrases = [
        f"{len(set(zip(table['sample'], table['truth'], strict=True))):,} tested",
        _format_count(len(set(table["fold"])), "fold"),
        _format_count(len(np.unique(table["repeat"])), "repeat"),
    ]
    charts = list(_create_score_charts(table))
    return _TestSections(
        summary_phrases, charts, compute_breakdowns(table), find_worst_errors(table, samples, cache)
    )


def _describe_trials(table: TrialTable, samples: Sequence[Sample], cache: Cache) -> _TestSections:
    summary_phrases = [
        _format_count(len(table), "trial"),
        _format_count(int(table.targets.sum()), "target trial"),
        _format_count(len(np.unique(table.repeats)), "repeat"),
    ]
    charts = plots.create_trial_charts(table.scores, table.targets)
    return _TestSections(
        summary_phrases,
        charts,
        table.compute_breakdowns(),
        find_worst_trials(table, samples, cache),
    )


def _format_count(count: int, singular: str, plural: str = "") -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def _list_summary_phrases(
    run: SavedRun, table: ScoreTable | None, test_phrases: Sequence[str]
) -> Iterator[str]:
    if person_count := run.data.get("people") or (table and len(table.people)):
        yield _format_count(person_count, "person", "people")
    if "samples" in run.data:
        yield _format_count(run.data["samples"], "sample")
    yield from test_phrases
    if fit_seconds := run.metadata.get("fit_seconds"):
        yield f"trained in {fit_seconds:,.1f} s"
    if peak_memory_mb := run.metadata.get("peak_memory_mb"):
        yield f"peak memory {peak_memory_mb:,.0f} MB"


def _build_metrics_table(metrics: Metrics, person_count: int) -> Table:
    trivial_names = [f"top{rank}_accuracy" for rank in (3, 5) if person_count <= rank]
    primary_names = filter_reported_metrics(PRIMARY_METRICS, [metrics])
    names = dict.fromkeys([*primary_names, *(name.removeprefix("val_") for name in metrics)])
    has_repeats = any(len(summary.get("runs", ())) > 1 for summary in metrics.values())
    has_validation = any(name.startswith("val_") for name in metrics)
    statistics = ["std", "best"] if has_repeats else []
    rows = []
    for name in names:
        summary = metrics.get(name)
        if name in trivial_names or (name == "unscored_rate" and summary and not summary["mean"]):
            continue
        title, description = get_metric_label(name)
        row: list[Cell] = [title, Number.from_metric(name, metrics)]
        for key in statistics:
            row.append(Number(format_metric(name, summary[key]), summary[key]) if summary else "")
        if has_validation:
            row.append(Number.from_metric(f"val_{name}", metrics))
        rows.append([*row, description])
    validation_header = ["validation"] if has_validation else []
    return Table(["metric", "test", *statistics, *validation_header, "description"], rows)


def _create_score_charts(table: ScoreTable) -> Iterator[Chart]:
    tables = {"fused" if table.members else "": table}
    tables |= {f"{name} alone": table.select_member(name) for name in table.members}
    curves = {}
    for label, member_table in tables.items():
        if all(map(len, trial_scores := member_table.trials())):
            curves[label] = plots.compute_det_curve(*trial_scores)
    if curves:
        yield plots.create_det_chart(curves)
    if len(table.people) > 1 and table["enrolled"].any():
        labels = (label for label in tables if tables[label]["enrolled"].any())
        yield plots.create_cmc_chart({label: tables[label] for label in labels})
    target_scores, nontarget_scores = (scores[~np.isnan(scores)] for scores in table.trials())
    if len(target_scores) and len(nontarget_scores):
        yield plots.create_histogram_chart(target_scores, nontarget_scores, table.calibrated)
        yield plots.create_reliability_chart(target_scores, nontarget_scores, table.calibrated)


def _build_records_table(records: Mapping[str, Any]) -> Table:
    rows = [
        (name, truncate_middle(json.dumps(record, ensure_ascii=False), 300))
        for name, record in records.items()
    ]
    return Table(["record", "value"], rows[:_MAX_LIST_LENGTH])


def _flatten_settings(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, dict) and value:
            yield from _flatten_settings(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value if isinstance(value, str) else json.dumps(value)
