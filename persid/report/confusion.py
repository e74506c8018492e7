"""The confusion matrix of a score table."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from persid.metrics.table import ScoreTable
from persid.report.html import render_template

MAX_PEOPLE = 40
MAX_NAME_LENGTH = 16


class ConfusionCell(NamedTuple):
    """A non-empty cell of a confusion matrix."""

    row: int
    column: int
    sample_count: int
    is_correct: bool
    opacity: float


@dataclass(frozen=True)
class ConfusionMatrix:
    """Counts by true identity (rows) and prediction (columns).

    A prediction is correct on the diagonal, and for an unknown person if it is "(rejected)".
    """

    row_labels: list[str]
    column_labels: list[str]
    counts: NDArray[np.int64]
    correct_mask: NDArray[np.bool_]
    note: str

    @classmethod
    def from_score_table(cls, table: ScoreTable) -> Self:
        """Count the predictions in `table`, keeping the `MAX_PEOPLE` who have the most errors."""
        person_count = len(table.people)
        is_closed_set = bool(table["enrolled"].all()) and person_count > 1
        targets, predictions = table.target_indices, table.top_indices
        note = "The top candidate of each test sample."
        if not is_closed_set:
            predictions = np.where(table["decision"] == "", -1, predictions)
            note = "The model's decisions at its own thresholds."
        shown_people = np.arange(person_count)
        if person_count > MAX_PEOPLE:
            is_error = predictions != targets
            involved_indices = np.concatenate([predictions[is_error], targets[is_error]])
            error_counts = np.bincount(
                involved_indices[involved_indices >= 0], minlength=person_count
            )
            shown_people = np.sort(np.argsort(-error_counts, kind="stable")[:MAX_PEOPLE])
            note += f" Of {person_count:,} people, the {MAX_PEOPLE} with the most errors are shown."
        other_people_index, unknown_index = len(shown_people), len(shown_people) + 1
        matrix_indices = np.full(person_count + 1, other_people_index)
        matrix_indices[shown_people] = np.arange(len(shown_people))
        matrix_indices[-1] = unknown_index
        prediction_counts = np.zeros((unknown_index + 1, unknown_index + 1), dtype=np.int64)
        np.add.at(prediction_counts, (matrix_indices[targets], matrix_indices[predictions]), 1)
        # The other people's correct and wrong predictions would share one cell.
        prediction_counts[other_people_index] = 0
        names = [*(table.people[index] for index in shown_people), "(others)"]
        is_person = np.arange(unknown_index + 1) < other_people_index
        rows = np.flatnonzero(is_person | prediction_counts.any(axis=1))
        columns = np.flatnonzero(is_person | prediction_counts.any(axis=0))
        return cls(
            [[*names, "(unknown)"][row] for row in rows],
            [
                [*names, "(no score)" if is_closed_set else "(rejected)"][column]
                for column in columns
            ],
            prediction_counts[np.ix_(rows, columns)],
            rows[:, None] == columns,
            note,
        )

    def list_cells(self) -> list[ConfusionCell]:
        """Return the non-empty cells, with an opacity that grows with their fraction of the row."""
        # The minimum opacity keeps a single error visible beside a full diagonal.
        opacities = 0.25 + 0.75 * self.counts / self.counts.sum(axis=1, keepdims=True).clip(1)
        return [
            ConfusionCell(
                row,
                column,
                int(self.counts[row, column]),
                bool(self.correct_mask[row, column]),
                round(float(opacities[row, column]), 2),
            )
            for row, column in np.argwhere(self.counts).tolist()
        ]

    def __html__(self) -> str:
        """Return the matrix as a `figure` element."""
        label_length = min(max(map(len, [*self.row_labels, *self.column_labels])), MAX_NAME_LENGTH)
        return render_template(
            "confusion.html",
            matrix=self,
            margin=7 * label_length + 28,
            cell_size=min(max(360 // len(self.column_labels), 16), 64),
            max_name_length=MAX_NAME_LENGTH,
        )
