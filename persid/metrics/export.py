"""Writing a run's score tables, breakdowns and metrics."""

import json
from collections.abc import Iterable
from pathlib import Path

from persid.core.csv_io import format_csv_row, write_lines
from persid.core.filesystem import write_text
from persid.metrics.breakdowns import Breakdown, compute_breakdowns
from persid.metrics.summary import Metrics, summarise
from persid.metrics.table import ScoreTable


def write_results(
    directory: Path,
    test_table: ScoreTable | None,
    validation_table: ScoreTable | None = None,
    extra_metrics: Metrics | None = None,
) -> Metrics:
    """Write the score tables, breakdowns.csv and metrics.json, and return the metrics.

    `extra_metrics` are appended to those of `test_table` and `validation_table`.
    """
    metrics: Metrics = {}
    for table, prefix in ((test_table, ""), (validation_table, "val_")):
        if table:
            table.write(directory, f"{prefix}scores")
            metrics |= summarise(table, prefix)
    if test_table:
        write_breakdowns(directory, compute_breakdowns(test_table))
    metrics |= extra_metrics or {}
    write_text(directory / "metrics.json", json.dumps(metrics, indent=2, allow_nan=False) + "\n")
    return metrics


def write_breakdowns(directory: Path, breakdowns: Iterable[Breakdown]) -> None:
    """Write breakdowns.csv in `directory`, with one row per subgroup and metric."""
    header = "by", "value", "samples", "metric", "mean", "ci95_low", "ci95_high"
    rows = (
        (group.by, group.value, group.sample_count, name, metric["mean"], *metric["ci95"])
        for group in breakdowns
        for name, metric in group.metrics.items()
    )
    write_lines(directory / "breakdowns.csv", map(format_csv_row, [header, *rows]))
