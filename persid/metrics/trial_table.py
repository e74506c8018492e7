"""The scored pairs of a `protocol=trials` run, and their CSV files."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from persid.core.csv_io import format_csv_row, read_csv_rows, unescape_formula, write_lines
from persid.core.errors import PersidError
from persid.core.hashing import compute_fingerprint
from persid.core.sample import Sample
from persid.metrics.breakdowns import Breakdown, compute_trial_breakdowns
from persid.metrics.intervals import Estimate
from persid.metrics.summary import Metrics, summarize_estimates
from persid.metrics.table_io import CONDITION_PREFIX
from persid.metrics.trial_metrics import estimate_trial_metrics

_SCORE_COLUMNS = ["repeat", "enrollment", "test", "target", "score"]
_SAMPLE_COLUMNS = ["sample", "person"]
_LFW_FOLD_COUNT = 10


@dataclass(frozen=True, eq=False)
class TrialTable:
    """One row for each trial of each repeat.

    Scores are single precision, which nine digits represent exactly, so a table that is read back
    gives the same metrics.

    Attributes:
        names: The name of each sample.
        people: The person of each sample, or "" where a trial list does not identify them.
        repeats: The repeat of each trial.
        pairs: Shape (trials, 2); the indices in `names` of each trial's samples.
        targets: Whether each trial's samples are of the same person.
        scores: The score of each trial, or NaN for a failure to acquire.
        conditions: For each manifest condition, the value of each sample.
    """

    names: NDArray[Any]
    people: NDArray[Any]
    repeats: NDArray[np.int64]
    pairs: NDArray[np.int64]
    targets: NDArray[np.bool_]
    scores: NDArray[np.float32]
    conditions: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    @classmethod
    def from_scores(
        cls,
        samples: Sequence[Sample],
        pairs: NDArray[np.int64],
        targets: NDArray[np.bool_],
        scores: NDArray[Any],
        repeat: int = 0,
    ) -> Self:
        """Create the table of one repeat, whose `pairs` are indices into `samples`."""
        condition_names = sorted({name for sample in samples for name in sample.conditions})
        return cls(
            np.array([sample.name for sample in samples], object),
            np.array([sample.person or "" for sample in samples], object),
            np.full(len(pairs), repeat),
            pairs,
            targets,
            scores.astype(np.float32),
            {
                name: np.array([sample.conditions.get(name, "") for sample in samples], object)
                for name in condition_names
            },
        )

    @classmethod
    def concat(cls, tables: Sequence[Self]) -> Self:
        """Concatenate the trials of `tables`, merging the samples that have the same name."""
        all_names = np.concatenate([table.names for table in tables])
        names, first_indices, inverse_indices = np.unique(
            all_names, return_index=True, return_inverse=True
        )
        offsets = np.cumsum([0, *(len(table.names) for table in tables)])
        conditions = {
            name: np.concatenate(
                [
                    table.conditions.get(name, np.full(len(table.names), "", object))
                    for table in tables
                ]
            )[first_indices]
            for name in sorted({name for table in tables for name in table.conditions})
        }
        return cls(
            names,
            np.concatenate([table.people for table in tables])[first_indices],
            np.concatenate([table.repeats for table in tables]),
            np.concatenate(
                [
                    inverse_indices[table.pairs + offsets[index]]
                    for index, table in enumerate(tables)
                ]
            ),
            np.concatenate([table.targets for table in tables]),
            np.concatenate([table.scores for table in tables]),
            conditions,
        )

    def __len__(self) -> int:
        return len(self.scores)

    @cached_property
    def fingerprint(self) -> str:
        """A hash that is equal for tables whose repeats have the same sets of trials."""
        repeat_fingerprints = {
            compute_fingerprint(
                self.pairs[self.repeats == repeat], self.targets[self.repeats == repeat]
            )
            for repeat in np.unique(self.repeats)
        }
        return compute_fingerprint(self.names.tolist(), sorted(repeat_fingerprints))

    def compute_estimates(self) -> dict[str, list[Estimate]]:
        """Return each repeat's estimate of each metric that every repeat can provide."""
        estimates = defaultdict(list)
        repeats = np.unique(self.repeats)
        for repeat in repeats:
            in_repeat = self.repeats == repeat
            # The bootstrap must not count the samples of other repeats as people.
            pairs = np.unique(self.pairs[in_repeat], return_inverse=True)[1].reshape(-1, 2)
            scores = self.scores[in_repeat].astype(np.float64)
            metrics = estimate_trial_metrics(
                scores, self.targets[in_repeat], pairs, _LFW_FOLD_COUNT
            )
            # Only a balanced list leads with its accuracy. The name `accuracy` is reserved for
            # identification, with which a run's pair accuracy must not be compared.
            if next(iter(metrics)) == "accuracy":
                estimates["pair_accuracy"].append(metrics["accuracy"])
            for name, estimate in metrics.items():
                if name != "accuracy":
                    estimates[name].append(estimate)
        return {name: values for name, values in estimates.items() if len(values) == len(repeats)}

    def summarize(self, prefix: str = "") -> Metrics:
        """Return the metrics over all repeats, with `prefix` before their names."""
        return summarize_estimates(self.compute_estimates(), prefix)

    def compute_breakdowns(self) -> list[Breakdown]:
        """Return the error rates of each subgroup at the threshold that all of them share."""
        scores = self.scores.astype(np.float64)
        return compute_trial_breakdowns(
            scores, self.targets, self.pairs, self.conditions, self.repeats
        )

    def write(self, directory: Path, prefix: str = "") -> None:
        """Write trial_scores.csv and trial_samples.csv, with `prefix` before their names."""
        header = [*_SAMPLE_COLUMNS, *(CONDITION_PREFIX + name for name in self.conditions)]
        sample_rows = zip(self.names, self.people, *self.conditions.values(), strict=True)
        sample_lines = map(format_csv_row, chain([header], sample_rows))
        write_lines(directory / f"{prefix}trial_samples.csv", sample_lines)
        cells = [format_csv_row([name]) for name in self.names]
        columns = (self.repeats, self.pairs, self.targets, self.scores)
        score_lines = (
            f"{repeat},{cells[first_index]},{cells[second_index]},{target:d},"
            + ("" if score != score else f"{score:.9g}")
            for repeat, (first_index, second_index), target, score in zip(
                *(column.tolist() for column in columns), strict=True
            )
        )
        lines = chain([format_csv_row(_SCORE_COLUMNS)], score_lines)
        write_lines(directory / f"{prefix}trial_scores.csv", lines)

    @staticmethod
    def exists(directory: Path) -> bool:
        """Return whether `directory` holds the test trials of a run."""
        return (directory / "trial_scores.csv").exists()

    @classmethod
    def read(cls, directory: Path, prefix: str = "") -> Self:
        """Read what `write` saved in `directory`; raise `PersidError` if they are corrupt."""
        try:
            header, *sample_rows = read_csv_rows(directory / f"{prefix}trial_samples.csv")
            indices = {row[0]: index for index, row in enumerate(sample_rows)}
            names, people, *conditions = (
                np.array([unescape_formula(cell) for cell in column], object)
                for column in zip(*sample_rows, strict=True)
            )
            rows = read_csv_rows(directory / f"{prefix}trial_scores.csv")
            next(rows)
            values = np.fromiter(
                (
                    (
                        int(repeat),
                        indices[first_name],
                        indices[second_name],
                        int(target),
                        float(score or "nan"),
                    )
                    for repeat, first_name, second_name, target, score in rows
                ),
                np.dtype((np.float64, len(_SCORE_COLUMNS))),
            )
            condition_names = (name.removeprefix(CONDITION_PREFIX) for name in header[2:])
            return cls(
                names,
                people,
                values[:, 0].astype(np.int64),
                values[:, 1:3].astype(np.int64),
                values[:, 3].astype(bool),
                values[:, 4].astype(np.float32),
                dict(zip(condition_names, conditions, strict=True)),
            )
        except (KeyError, ValueError, StopIteration) as error:
            raise PersidError(f"{directory / f'{prefix}trial_scores.csv'} is corrupt") from error
