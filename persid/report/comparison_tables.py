"""The tables of a ranking: for the comparison page, for CSV and Markdown, and for a paper."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from persid.core.errors import PersidError
from persid.metrics.significance import Difference
from persid.metrics.summary import PRIMARY_METRICS, filter_reported_metrics, is_higher_better
from persid.report.latex import format_latex
from persid.report.metric_labels import get_metric_label
from persid.report.ranking import SIGNIFICANCE_LEVEL, TESTED_METRICS, Ranking
from persid.report.run_grouping import RunEntry
from persid.report.tables import Cell, Number, Table, Uncertainty

_DEFAULT_METRICS = (
    *(f"val_{name}" for name in TESTED_METRICS),
    *PRIMARY_METRICS,
    *("min_dcf", "cllr", "dir_at_1pct", "window_accuracy", "features_kept"),
)
_P_VALUE_COLUMNS = {f"p_{name}": name for name in TESTED_METRICS}
# A row name gives only the value of these settings, and omits a value that selects nothing.
_SELF_EXPLANATORY_KEYS = ("model", "experiment", "protocol.backend", "protocol.score_norm")
_UNSET_VALUES = {
    **dict.fromkeys(("experiment", "search", "protocol.score_norm"), "none"),
    "ckpt_path": "null",
}
_UNCERTAINTY_DESCRIPTIONS = {
    "ci": "Each cell is the mean, with its 95% confidence interval below.",
    "std": "Each cell is the mean and the standard deviation over the seeds.",
    "none": "Each cell is the mean over the seeds.",
}


@dataclass(frozen=True)
class TableOptions:
    """The selected columns, uncertainty and row names. `compare_runs` documents them."""

    columns: Sequence[str] = ()
    uncertainty: Uncertainty | None = None
    labels: Mapping[str, str] = field(default_factory=dict)

    def validate(self, ranking: Ranking) -> None:
        """Raise if a column or a label matches nothing in `ranking`."""
        entries = ranking.finished_entries
        if self.uncertainty not in (None, *_UNCERTAINTY_DESCRIPTIONS):
            choices = ", ".join(_UNCERTAINTY_DESCRIPTIONS)
            raise PersidError(f"uncertainty must be one of {choices}, got {self.uncertainty!r}")
        metric_names = dict.fromkeys(name for entry in entries for name in entry.run.metrics)
        columns = [*metric_names, "seeds", *_P_VALUE_COLUMNS]
        terms = dict.fromkeys(term for entry in entries for term in _list_label_terms(entry))
        for option_name, requested_names, available_names in (
            ("column", self.columns, columns),
            ("label", self.labels, terms),
        ):
            for name in requested_names:
                if name not in available_names:
                    raise PersidError(
                        f"unknown {option_name} {name!r}; choose from {', '.join(available_names)}"
                    )

    def format_row_name(self, entry: RunEntry) -> str:
        """Return a readable name for `entry`, such as `voice_ecapa, lr = 0.01`."""
        for run_name in entry.run_names:
            if run_name in self.labels:
                return self.labels[run_name]
        name_parts = []
        last_components = [key.rpartition(".")[2] for key in entry.method_values]
        for key, value in entry.method_values.items():
            if value == _UNSET_VALUES.get(key, "auto") and value not in self.labels:
                continue
            value_label = self.labels.get(value, value.strip("'\""))
            short_key = key.rpartition(".")[2]
            key_label = self.labels.get(
                key, key if last_components.count(short_key) > 1 else short_key
            )
            is_self_explanatory = key in _SELF_EXPLANATORY_KEYS
            name_parts.append(
                value_label if is_self_explanatory else f"{key_label} = {value_label}"
            )
        return ", ".join(name_parts) or self.labels.get(entry.run.model_name, entry.run.model_name)

    def format_settings(self, entry: RunEntry) -> str:
        """Return the overrides of `entry`, or its readable name if the user gave labels."""
        return (
            self.format_row_name(entry) if self.labels and not entry.error_message else entry.label
        )


def build_metrics_table(
    entries: Sequence[RunEntry], options: TableOptions, with_p_values: bool = False
) -> Table:
    """Return the rank, name, settings and metrics of each of `entries`."""
    rows: list[list[Cell]] = [
        [
            Number(str(entry.rank), entry.rank) if entry.rank else "",
            entry.name,
            options.format_settings(entry),
        ]
        for entry in entries
    ]
    columns = _build_columns(entries, options, options.uncertainty or "ci", with_p_values)
    return Table(["rank", "run", "settings"], rows).append_columns(columns)


def build_export_table(ranking: Ranking, options: TableOptions) -> Table:
    """Return each row of `ranking` with its tests, its trials if they differ, and its error."""
    entries = [*ranking.finished_entries, *ranking.failed_entries]
    has_several_groups = len(ranking.groups) > 1
    groups = [group for group in ranking.groups for _ in group.entries]
    shows_tests = not options.columns or _P_VALUE_COLUMNS.keys() & options.columns
    padding = [""] * len(ranking.failed_entries)
    return build_metrics_table(entries, options, with_p_values=True).append_columns(
        {
            "against": [
                entry.reference.name if entry.reference and shows_tests else "" for entry in entries
            ],
            "dataset": [group.dataset if has_several_groups else "" for group in groups] + padding,
            "protocol": [group.protocol if has_several_groups else "" for group in groups]
            + padding,
            "note": list(map(_format_note, entries)),
        }
    )


def format_paper_table(ranking: Ranking, options: TableOptions) -> str:
    """Return the finished runs of `ranking` as LaTeX, with a heading row for each set of trials.

    Failed runs are listed only in comments after the `tabular`.
    """
    entries = ranking.finished_entries
    if not entries:
        raise PersidError("no run has finished, so the LaTeX table would be empty")
    has_repeats = all(entry.seed_count > 1 for entry in entries)
    uncertainty = options.uncertainty or ("std" if has_repeats else "ci")
    names = [options.format_row_name(entry) for group in ranking.groups for entry in group.entries]
    table = Table(["System"], [[name] for name in names])
    table = table.append_columns(_build_columns(entries, options, uncertainty, with_p_values=True))
    entry_rows = iter(table.rows)
    rows: list[Sequence[Cell]] = []
    for group in ranking.groups:
        suffix = " (synthetic data)" if group.entries[0].run.is_synthetic else ""
        rows.append([group.title + suffix])
        group_rows = [next(entry_rows) for _ in group.entries]
        group_names = [row[0] for row in group_rows]
        for entry, (name, *cells) in zip(group.entries, group_rows, strict=True):
            rows.append([f"{name} ({entry.name})" if group_names.count(name) > 1 else name, *cells])
    comments = [
        _UNCERTAINTY_DESCRIPTIONS[uncertainty],
        *(
            f"Run {entry.name} ({entry.label}) failed and is omitted."
            for entry in ranking.failed_entries
        ),
    ]
    return format_latex(Table(table.header, rows), comments)


def build_significance_table(entries: Sequence[RunEntry], options: TableOptions) -> Table:
    """Return the paired tests of `entries` against the best of them."""
    metrics = [
        name for name in TESTED_METRICS if any(name in entry.differences for entry in entries)
    ]
    rows = []
    for entry in entries:
        if entry.reference and entry.differences:
            row: list[Cell] = [
                f"{entry.name}: {options.format_settings(entry)}",
                entry.reference.name,
            ]
            for difference in map(entry.differences.get, metrics):
                points = difference and Number(f"{100 * difference.value:+.2f}", difference.value)
                row += [points or "", _create_p_value_cell(difference)]
            rows.append([*row, _format_test_result(entry.differences)])
    titles = [text for name in metrics for text in (f"{get_metric_label(name).title}, points", "p")]
    return Table(["run", "against", *titles, "result"], rows)


def _build_columns(
    entries: Sequence[RunEntry],
    options: TableOptions,
    uncertainty: Uncertainty,
    with_p_values: bool,
) -> dict[str, list[Cell]]:
    default_names = [
        *(["seeds"] if any(entry.seed_count > 1 for entry in entries) else []),
        *filter_reported_metrics(_DEFAULT_METRICS, [entry.run.metrics for entry in entries]),
        *(_P_VALUE_COLUMNS if with_p_values else ()),
    ]

    def create_cell(name: str, entry: RunEntry) -> Cell:
        if name == "seeds":
            return Number(str(entry.seed_count), entry.seed_count) if entry.estimates else ""
        if name in _P_VALUE_COLUMNS:
            return _create_p_value_cell(entry.differences.get(_P_VALUE_COLUMNS[name]))
        return Number.from_metric(name, entry.run.metrics, uncertainty)

    names = options.columns or default_names
    return {name: [create_cell(name, entry) for entry in entries] for name in names}


def _list_label_terms(entry: RunEntry) -> list[str]:
    """Return the terms of the row name of `entry` that a label can replace."""
    values = entry.method_values
    return [*values.values(), *values, entry.run.model_name, *entry.run_names]


def _create_p_value_cell(difference: Difference | None) -> Cell:
    if difference is None:
        return ""
    p_value = difference.p_value
    return Number("<0.001" if p_value < 0.001 else f"{p_value:.3f}", p_value)


def _format_note(entry: RunEntry) -> str:
    if entry.error_message:
        return f"failed: {entry.error_message}"
    return "synthetic data" if entry.run.is_synthetic else ""


def _format_test_result(differences: Mapping[str, Difference]) -> str:
    result_phrases = []
    for name, difference in differences.items():
        if difference.p_value < SIGNIFICANCE_LEVEL:
            is_better = (difference.value > 0) == is_higher_better(name)
            result_phrases.append(
                f"{get_metric_label(name).title} is {'better' if is_better else 'worse'}"
            )
    return f"Significant: {'; '.join(result_phrases)}" if result_phrases else "Not significant"
