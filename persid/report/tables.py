"""A table that renders as HTML and exports as CSV or Markdown."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from persid.core.csv_io import format_csv_row
from persid.metrics.breakdowns import Breakdown
from persid.metrics.summary import format_metric, get_missing_label, is_fraction
from persid.report.html import render_template
from persid.report.metric_labels import get_metric_label

type Uncertainty = Literal["ci", "std", "none"]
"""What follows a mean: its 95% confidence interval, its standard deviation, or nothing."""

# An underscore inside a word is not emphasis, and needs no escape.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])")


class Number(NamedTuple):
    """A numeric cell: its formatted `text`, and the unrounded values for CSV."""

    text: str
    value: float | None
    interval: tuple[float, float] | None = None
    detail: str = ""  # Shown in small type after `text`, such as the formatted interval.
    is_fraction: bool = False
    std: float | None = None  # The standard deviation over the repeats, if there are several.

    @classmethod
    def from_metric(
        cls, name: str, metrics: Mapping[str, Any], uncertainty: Uncertainty = "ci"
    ) -> Cell:
        """Return the cell of the metric `name`, which is empty if `metrics` lacks it."""
        if name not in metrics:
            return cls(label, None) if (label := get_missing_label(name, metrics)) else ""
        summary = metrics[name]
        mean, (low, high) = summary["mean"], summary["ci95"]
        std = summary["std"] if len(summary.get("runs", ())) > 1 else None
        text, detail_text = format_metric(name, mean), ""
        if uncertainty == "ci" and low < high:
            detail_text = "–".join(format_metric(name, end).rstrip("%") for end in (low, high))
        elif uncertainty == "std" and std is not None:
            digits = text.rstrip("%")
            decimals, scale = len(digits.partition(".")[2]), 100 if is_fraction(name) else 1
            text = f"{digits} ± {scale * std:.{decimals}f}{text.removeprefix(digits)}"
        return cls(text, mean, (low, high), detail_text, is_fraction(name), std)

    def __str__(self) -> str:
        """Return the text, followed by the detail in parentheses."""
        return f"{self.text} ({self.detail})" if self.detail else self.text


type Cell = Number | str


@dataclass(frozen=True)
class Table:
    """A table that renders itself in a template as `{{ table }}`."""

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    bar_column: int | None = None  # The column whose intervals HTML also draws as bars.

    @property
    def numeric_columns(self) -> list[bool]:
        """Whether each column holds a number. Rows that span the table are ignored."""
        full_rows = [row for row in self.rows if len(row) == len(self.header)]
        columns = zip(self.header, *full_rows, strict=True)
        return [any(isinstance(cell, Number) for cell in column) for column in columns]

    def append_columns(self, columns: Mapping[str, Sequence[Cell]]) -> Table:
        """Return a copy with those of `columns` appended that are not empty."""
        nonempty_columns = {name: cells for name, cells in columns.items() if any(cells)}
        rows = [
            [*row, *(cells[index] for cells in nonempty_columns.values())]
            for index, row in enumerate(self.rows)
        ]
        return Table([*self.header, *nonempty_columns], rows)

    def with_metric_titles(self) -> Table:
        """Return a copy whose header has each metric's title instead of its key."""
        return replace(self, header=[get_metric_label(name).title for name in self.header])

    def __html__(self) -> str:
        """Return the table as HTML."""
        return render_template("table.html", table=self, numeric_columns=self.numeric_columns)

    def format_csv(self) -> str:
        """Return CSV at full precision. A metric gets `_low`, `_high` and `_std` columns."""
        columns = list(self._expand_columns())
        return "".join(format_csv_row(row) + "\n" for row in zip(*columns, strict=True))

    def format_markdown(self) -> str:
        """Return a Markdown table in which every cell is literal text."""
        header, *rows = (
            [_MARKDOWN_SPECIAL.sub(r"\\\g<0>", " ".join(str(cell).split())) for cell in row]
            for row in (self.header, *self.rows)
        )
        separator = ["---:" if is_numeric else "---" for is_numeric in self.numeric_columns]
        return "".join(f"| {' | '.join(row)} |\n" for row in (header, separator, *rows))

    def _expand_columns(self) -> Iterator[list[object]]:
        """Yield each CSV column, with its name first."""
        for name, *cells in zip(self.header, *self.rows, strict=True):
            yield [name, *(cell.value if isinstance(cell, Number) else cell for cell in cells)]
            numeric_cells = [
                cell if isinstance(cell, Number) else Number("", None) for cell in cells
            ]
            if any(numeric_cell.interval for numeric_cell in numeric_cells):
                for end, suffix in enumerate(("low", "high")):
                    yield [
                        f"{name}_{suffix}",
                        *(
                            numeric_cell.interval and numeric_cell.interval[end]
                            for numeric_cell in numeric_cells
                        ),
                    ]
            if any(numeric_cell.std is not None for numeric_cell in numeric_cells):
                yield [f"{name}_std", *(numeric_cell.std for numeric_cell in numeric_cells)]


def build_breakdown_tables(breakdowns: Iterable[Breakdown]) -> list[Table]:
    """Return a table for each condition in `breakdowns`, with a row for each of its subgroups."""
    subgroups_by_condition: dict[str, list[Breakdown]] = {}
    for breakdown in breakdowns:
        subgroups_by_condition.setdefault(breakdown.by, []).append(breakdown)
    tables = []
    for condition, subgroups in subgroups_by_condition.items():
        rows: list[list[Cell]] = [
            [group.value, Number(f"{group.sample_count:,}", group.sample_count)]
            for group in subgroups
        ]
        columns = {
            get_metric_label(name).title: [
                Number.from_metric(name, group.metrics) for group in subgroups
            ]
            for name in ("accuracy", "eer", "claim_miss_rate", "claim_false_accept_rate")
        }
        table = Table([condition, "samples"], rows).append_columns(columns)
        tables.append(replace(table, bar_column=2))
    return tables
