"""The table of scores from which a run's metrics are computed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from persid.core.names import get_natural_sort_key
from persid.core.sample import Modality, Sample
from persid.core.scores import Scores, SegmentPredictions
from persid.metrics import table_io
from persid.metrics.table_io import (
    CONDITION_PREFIX,
    SEGMENT_COLUMNS,
    Columns,
    Matrix,
    convert_columns,
)

MISSING_RANK = np.iinfo(np.int64).max
_MAX_ABS_SCORE = 1e30  # The limit keeps sums of scores finite.


@dataclass(frozen=True, eq=False)
class ScoreTable:
    """The scores of a run, with one row for each test of a sample.

    Scores are single precision, which nine digits represent exactly, so a table that is read
    back from CSV gives identical metrics. `table[name]` returns a column of scores.csv.

    Attributes:
        people: The names of the score columns.
        columns: The label columns of scores.csv, followed by the conditions.
        values: Scores of shape (rows, people); NaN where there is none.
        members: The scores of each fusion member, shaped like `values`.
        segment_predictions: The top candidate of each window and each second.
    """

    people: tuple[str, ...]
    columns: Columns
    values: Matrix
    members: Mapping[str, Matrix] = field(default_factory=dict)
    segment_predictions: Mapping[str, Columns] = field(default_factory=dict)

    @classmethod
    def from_scores(
        cls,
        samples: Sequence[Sample],
        scores: Scores,
        repeat: int = 0,
        fold: str | int = 0,
        training_people: Iterable[str] = (),
    ) -> Self:
        """Build the table of one fold from its test `samples` and their `scores`.

        A probe of one of `training_people` whom the model lacks, as a face model lacks a person
        with only recordings, counts as a misidentified mated probe, not as a non-mated one.
        """
        people = _sort_names([*scores.people, *training_people])
        target_indices = _find_indices(
            scores.people, [None if sample.background else sample.person for sample in samples]
        )
        decision_labels = np.array([*scores.people, ""], dtype=object)  # Index -1 is unknown.
        target_accepted = false_accept_counts = np.full(len(samples), np.nan)
        if scores.verification_thresholds is not None:
            is_accepted = scores.get_accepted_mask()
            target_accepted = is_accepted[np.arange(len(samples)), target_indices]
            target_accepted &= target_indices >= 0
            false_accept_counts = is_accepted.sum(axis=1) - target_accepted
        enrolled_people = set(people)
        columns: dict[str, Any] = {
            "repeat": [repeat] * len(samples),
            "fold": [str(fold)] * len(samples),
            "sample": [sample.name for sample in samples],
            "truth": [sample.person or "" for sample in samples],
            "enrolled": [
                sample.person in enrolled_people and not sample.background for sample in samples
            ],
            "decision": decision_labels[scores.get_identified_indices()],
            "claim_accepted": target_accepted,
            "false_claims_accepted": false_accept_counts,
            "inputs": [
                "+".join(modality for modality in Modality if sample.has_modality(modality))
                for sample in samples
            ],
            "duration": [
                round(sample.voice.duration, 3) if sample.voice else np.nan for sample in samples
            ],
            "session": [sample.session or "" for sample in samples],
        }
        for name in _sort_names(name for sample in samples for name in sample.conditions):
            columns[CONDITION_PREFIX + name] = [
                sample.conditions.get(name, "") for sample in samples
            ]
        # A single member would only duplicate the table.
        members = scores.members if len(scores.members) > 1 else {}
        return cls(
            people,
            convert_columns(columns),
            _reindex_columns(scores.values, scores.people, people),
            {
                name: _reindex_columns(member.values, member.people, people)
                for name, member in members.items()
            },
            {
                name: _tabulate_segments(predictions, decision_labels)
                for name, predictions in scores.segment_predictions.items()
            },
        )

    @classmethod
    def concat(cls, tables: Sequence[Self]) -> Self:
        """Concatenate the rows of `tables`, whose people, conditions and members may differ."""
        people = _sort_names(person for table in tables for person in table.people)

        def stack_matrices(matrices: Iterable[Matrix | None]) -> Matrix:
            blocks = []
            for table, matrix in zip(tables, matrices, strict=True):
                values = np.full_like(table.values, np.nan) if matrix is None else matrix
                blocks.append(_reindex_columns(values, table.people, people))
            return np.concatenate(blocks)

        columns = {
            name: np.concatenate(
                [table.columns.get(name, np.full(len(table), "", object)) for table in tables]
            )
            for name in dict.fromkeys(name for table in tables for name in table.columns)
        }
        members = {
            name: stack_matrices(table.members.get(name) for table in tables)
            for name in dict.fromkeys(name for table in tables for name in table.members)
        }
        segment_blocks: dict[str, list[Columns]] = {}
        row_offset = 0
        for table in tables:
            for name, segments in table.segment_predictions.items():
                block = {**segments, "row": segments["row"] + row_offset}
                segment_blocks.setdefault(name, []).append(block)
            row_offset += len(table)
        segment_predictions = {
            name: {key: np.concatenate([block[key] for block in blocks]) for key in SEGMENT_COLUMNS}
            for name, blocks in segment_blocks.items()
        }
        values = stack_matrices(table.values for table in tables)
        return cls(people, columns, values, members, segment_predictions)

    @classmethod
    def read(cls, directory: Path, name: str = "scores", *, auxiliary: bool = True) -> Self:
        """Read a run's score table.

        Args:
            directory: The run's directory.
            name: The file's stem: `scores` or `val_scores`.
            auxiliary: Whether to read the member and segment tables too.

        Returns:
            The table.

        Raises:
            PersidError: If a file is missing or corrupt.
        """
        people, columns, values = table_io.read_scores(directory / f"{name}.csv")
        auxiliary_tables = (
            table_io.read_auxiliary_tables(directory, name) if auxiliary else ({}, {})
        )
        return cls(people, columns, values, *auxiliary_tables)

    def write(self, directory: Path, name: str = "scores") -> None:
        """Write the tables to `directory`; `name`.csv is last, so it marks a complete set."""
        table_io.write_auxiliary_tables(
            directory, name, self.people, self.columns, self.members, self.segment_predictions
        )
        table_io.write_scores(directory / f"{name}.csv", self.people, self.columns, self.values)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, column: str) -> NDArray[Any]:
        return self.columns[column]

    def where(self, row_mask: NDArray[np.bool_]) -> Self:
        """Select rows.

        Args:
            row_mask: Whether to keep each row.

        Returns:
            A table of the selected rows.
        """
        if row_mask.all():
            return self
        new_row_indices = np.cumsum(row_mask) - 1
        segment_predictions = {}
        for name, segments in self.segment_predictions.items():
            selected_columns = {
                key: column[row_mask[segments["row"]]] for key, column in segments.items()
            }
            segment_predictions[name] = {
                **selected_columns,
                "row": new_row_indices[selected_columns["row"]],
            }
        table = type(self)(
            self.people,
            {name: column[row_mask] for name, column in self.columns.items()},
            self.values[row_mask],
            {name: values[row_mask] for name, values in self.members.items()},
            segment_predictions,
        )
        # The selected rows alone may not determine the gallery of their fold.
        table.__dict__["trial_mask"] = self.trial_mask[row_mask]
        return table

    def select_member(self, name: str) -> Self:
        """Return the table of the member `name`, without the input types that it never scores."""
        table = replace(self, values=self.members[name], members={}, segment_predictions={})
        scored_inputs = set(self["inputs"][table.scored])
        return table.where(np.array([inputs in scored_inputs for inputs in self["inputs"]], bool))

    @property
    def calibrated(self) -> bool:
        """Whether every row has verification decisions."""
        return bool(len(self)) and not np.isnan(self["claim_accepted"]).any()

    @cached_property
    def target_indices(self) -> NDArray[np.int64]:
        """The column of each row's true identity, or -1 for a non-mated probe."""
        return np.where(self["enrolled"], _find_indices(self.people, self["truth"]), -1)

    @cached_property
    def trial_mask(self) -> NDArray[np.bool_]:
        """Whether each person is in the gallery of each row's fold, of shape (rows, people).

        A missing score is an unscored trial where the mask is set, and no trial elsewhere.
        """
        mask = ~np.isnan(self.values)
        mask[self["enrolled"], self.target_indices[self["enrolled"]]] = True
        for rows in group_indices(zip(self["repeat"].tolist(), self["fold"], strict=True)).values():
            mask[rows] = mask[rows].any(axis=0)
        return mask

    @cached_property
    def top_indices(self) -> NDArray[np.int64]:
        """The column of each row's top candidate, the first on ties, or -1 if it is unscored."""
        return Scores(self.people, self.values).get_top_indices()  # type: ignore[arg-type]

    @property
    def scored(self) -> NDArray[np.bool_]:
        """Whether each row has any score."""
        return self.top_indices >= 0

    @property
    def correct(self) -> NDArray[np.bool_]:
        """Whether each row's top candidate is its true identity."""
        return self.scored & (self.top_indices == self.target_indices)

    def gather_scores(self, column_indices: NDArray[np.int64]) -> NDArray[np.float32]:
        """Return each row's score at its entry of `column_indices`, or NaN for index -1."""
        scores = self.values[np.arange(len(self)), column_indices]
        return np.where(column_indices >= 0, scores, np.nan)

    @cached_property
    def ranks(self) -> NDArray[np.int64]:
        """The 1-based rank of each row's true identity, with ties broken as in `top_indices`."""
        target_scores = self.gather_scores(self.target_indices)[:, None]
        wins_tie = np.arange(len(self.people)) < self.target_indices[:, None]
        is_ranked_higher = (self.values > target_scores) | (
            (self.values == target_scores) & wins_tie
        )
        return np.where(
            np.isnan(target_scores[:, 0]), MISSING_RANK, is_ranked_higher.sum(axis=1) + 1
        )

    def trials(self, rows: NDArray[np.int64] | slice = slice(None)) -> tuple[Matrix, Matrix]:
        """Split the scores into verification trials.

        Args:
            rows: The row indices to include; all by default.

        Returns:
            The target scores and the non-target scores, with NaN for an unscored trial.
        """
        values = self.values[rows]
        is_target = np.arange(len(self.people)) == self.target_indices[rows, None]
        return values[is_target], values[self.trial_mask[rows] & ~is_target]


def group_indices(keys: Iterable[Any]) -> dict[Any, NDArray[np.int64]]:
    """Return the indices at which each distinct value of `keys` occurs."""
    indices_by_key: dict[Any, list[int]] = {}
    for index, key in enumerate(keys):
        indices_by_key.setdefault(key, []).append(index)
    return {key: np.array(indices) for key, indices in indices_by_key.items()}


def _sort_names(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(names), key=get_natural_sort_key))


def _find_indices(people: Sequence[str], names: Iterable[Any]) -> NDArray[np.int64]:
    """Return the index in `people` of each of `names`, or -1 if it is missing."""
    indices = {person: index for index, person in enumerate(people)}
    return np.array([indices.get(name, -1) for name in names], dtype=np.int64)


def _reindex_columns(
    values: NDArray[Any], source_people: Sequence[str], target_people: Sequence[str]
) -> Matrix:
    """Convert `values` to float32, with the columns of the superset `target_people`."""
    converted_values = values.clip(-_MAX_ABS_SCORE, _MAX_ABS_SCORE).astype(np.float32, copy=False)
    if source_people == target_people:
        return converted_values
    reindexed_values = np.full((len(values), len(target_people)), np.nan, dtype=np.float32)
    reindexed_values[:, _find_indices(target_people, source_people)] = converted_values
    return reindexed_values


def _tabulate_segments(predictions: SegmentPredictions, labels: NDArray[Any]) -> Columns:
    return convert_columns(
        {
            "row": predictions.sample_indices,
            "start": predictions.start_seconds.round(3),
            "best": labels[predictions.top_indices],
        }
    )
