"""Ranking of runs, with a paired test of each against the best run on the same trials."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from persid.core.errors import PersidError
from persid.metrics.significance import Difference, apply_holm_correction, run_paired_test
from persid.metrics.summary import get_headline_metric, is_higher_better
from persid.report.run_grouping import RunEntry, TrialGroup, group_by_trials, load_entries
from persid.report.runs import find_runs

TESTED_METRICS = ("accuracy", "eer")
SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True)
class Ranking:
    """The finished runs of each set of trials, best first, and the failed runs."""

    groups: list[TrialGroup]
    criteria: list[list[str]]  # For each group, the metric that ranks it and the tie-breaker.
    failed_entries: list[RunEntry]
    run_directories: list[Path]

    @classmethod
    def from_directories(cls, directories: Sequence[Path]) -> Self:
        """Load, group, rank and test the runs in or below `directories`."""
        if not (run_directories := find_runs(directories)):
            raise PersidError("there are no runs to compare; specify at least one directory")
        entries = load_entries(run_directories)
        groups = group_by_trials([entry for entry in entries if not entry.error_message])
        criteria = [_rank_entries(group.entries) for group in groups]
        for group in groups:
            _run_significance_tests(group.entries)
        failed_entries = [entry for entry in entries if entry.error_message]
        return cls(groups, criteria, failed_entries, run_directories)

    @property
    def finished_entries(self) -> list[RunEntry]:
        """The rows of all groups, in order."""
        return [entry for group in self.groups for entry in group.entries]


def _rank_entries(entries: list[RunEntry]) -> list[str]:
    """Sort `entries` in place, set their ranks, and return the metrics that ordered them.

    Test metrics never break a tie in validation, because that would select on the test set.
    """
    metric_names = {name: None for entry in entries for name in entry.run.metrics}
    prefix = "val_" if get_headline_metric(metric_names, "val_") else ""
    criteria = [prefix + name for name in TESTED_METRICS if prefix + name in metric_names]

    def compute_sort_key(entry: RunEntry) -> tuple[float, ...]:
        return tuple(
            round(entry.run.metrics[name]["mean"] * (-1 if is_higher_better(name) else 1), 12)
            if name in entry.run.metrics
            else float("inf")
            for name in criteria
        )

    entries.sort(key=compute_sort_key)
    ranks_by_key: dict[tuple[float, ...], int] = {}
    for position, entry in enumerate(entries, 1):
        if any(name in entry.run.metrics for name in criteria):
            entry.rank = ranks_by_key.setdefault(compute_sort_key(entry), position)
    return criteria


def _run_significance_tests(entries: Sequence[RunEntry]) -> None:
    best_entry, *other_entries = entries
    if best_entry.estimates is None:
        return
    for entry in other_entries:
        entry.reference = best_entry
    for metric in TESTED_METRICS:
        tests = [
            (entry, difference)
            for entry in other_entries
            if entry.estimates
            and (difference := run_paired_test(metric, entry.estimates, best_entry.estimates))
        ]
        p_values = apply_holm_correction([difference.p_value for _, difference in tests])
        for (entry, difference), p_value in zip(tests, p_values, strict=True):
            entry.differences[metric] = Difference(difference.value, p_value)
