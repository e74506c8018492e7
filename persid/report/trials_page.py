"""The report page of a scored trial list."""

from persid.inference.trial_scoring import TrialResults
from persid.report import plots
from persid.report.html import render_template
from persid.report.metric_labels import get_metric_label
from persid.report.tables import Number, Table, build_breakdown_tables

_MAX_NOTES = 30


def render_trials_page(results: TrialResults, title: str, synthetic: bool = False) -> str:
    """Return the HTML page of `results`. With `synthetic`, it marks the data as synthetic."""
    metrics = results.metrics
    results_summary = results.as_dict()
    rows = [
        (
            *get_metric_label("pair_accuracy" if name == "accuracy" else name),
            Number.from_metric(name, metrics),
        )
        for name in metrics
    ]
    notes = [*results.errors, *results.notes]
    return render_template(
        "trials.html",
        title=title,
        synthetic=synthetic,
        summary_phrases=[
            f"{results_summary['trials']:,} trials",
            f"{results_summary['targets']:,} target trials",
            f"{results_summary['samples']:,} samples",
            f"{results.trials.fold_count} folds",
        ],
        headlines=rows[:4],
        charts=plots.create_trial_charts(results.scores, results.trials.targets),
        breakdown_tables=build_breakdown_tables(results.breakdowns),
        metrics_table=Table(
            ["metric", "value", "description"],
            [(name, metric_cell, description) for name, description, metric_cell in rows],
        ),
        notes=notes[-_MAX_NOTES:],  # Notes about the whole list come last.
        omitted_note_count=max(0, len(notes) - _MAX_NOTES),
    )
