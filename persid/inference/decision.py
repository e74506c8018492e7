"""The decision rule: from one sample's scores to an identity, an accepted claim or a conflict."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from persid.core.scores import Floats, Scores
from persid.inference.results import MemberPrediction

_MAX_ABSOLUTE_SCORE = 1e30  # JSON has no infinity.


class ClaimDecision(NamedTuple):
    """The outcome of verifying one sample against one person."""

    accepted: bool
    score: float | None
    threshold: float | None
    conflict: bool


@dataclass(frozen=True)
class Decision:
    """The identification and verification decisions for one sample.

    Attributes:
        scores: The sample's scores, in one row.
        closed_set: Whether the top candidate is accepted without a threshold.
    """

    scores: Scores
    closed_set: bool

    @classmethod
    def from_scores(cls, scores: Scores, rows: Sequence[int], closed_set: bool) -> Self:
        """Create the decision for `rows` of `scores`, pooled as one sample."""
        return cls(_pool_rows(scores, list(rows)), closed_set or not scores.calibrated)

    @cached_property
    def top_column(self) -> int:
        """The top candidate's column, or -1 if the sample has no score."""
        return int(self.scores.get_top_indices()[0])

    @property
    def best(self) -> str | None:
        """The top candidate."""
        return self.scores.people[self.top_column] if self.top_column >= 0 else None

    @cached_property
    def person(self) -> str | None:
        """The top candidate, if it passes the threshold and there is no conflict."""
        is_identified = self.closed_set or self.scores.get_identified_indices()[0] >= 0
        return self.best if is_identified and not self.conflict else None

    @property
    def score(self) -> float | None:
        """The top candidate's score."""
        return _get_finite_value(self.scores.values, self.top_column)

    @property
    def threshold(self) -> float | None:
        """The top candidate's identification threshold, or None in a closed set."""
        thresholds = None if self.closed_set else self.scores.identification_thresholds
        return _get_finite_value(thresholds, self.top_column)

    @property
    def people(self) -> list[str]:
        """The identified person or, in a conflict, every person whom a member identifies."""
        predictions = self.members.values() if self.conflict else [self]
        return [prediction.person for prediction in predictions if prediction.person is not None]

    @cached_property
    def members(self) -> dict[str, MemberPrediction]:
        """The open-set identification by each member of a fusion."""
        return {
            name: MemberPrediction(
                decision.best,
                decision.person if decision.scores.calibrated else None,
                decision.score,
            )
            for name, decision in self._member_decisions.items()
        }

    @cached_property
    def conflict(self) -> bool:
        """Whether members identify different people, or one accepts and one rejects a candidate."""
        identified_columns = {
            decision.top_column
            for name, decision in self._member_decisions.items()
            if self.members[name].person
        }
        candidate_columns = {self.top_column, *identified_columns}
        return len(identified_columns) > 1 or any(map(self._has_conflict, candidate_columns))

    def verify_claim(self, column: int) -> ClaimDecision:
        """Decide the claim that the sample is the person in `column`."""
        conflict = self.conflict or self._has_conflict(column)
        if self.closed_set:
            is_accepted, threshold = self.top_column == column, None
        else:
            is_accepted = bool(self.scores.get_accepted_mask()[0, column])
            threshold = _get_finite_value(self.scores.verification_thresholds, column)
        score = _get_finite_value(self.scores.values, column)
        return ClaimDecision(is_accepted and not conflict, score, threshold, conflict)

    @cached_property
    def _member_decisions(self) -> dict[str, Decision]:
        return {name: Decision(scores, False) for name, scores in self.scores.members.items()}

    def _has_conflict(self, column: int) -> bool:
        conflicts = self.scores.conflicts
        return conflicts is not None and column >= 0 and bool(conflicts[0, column])


def _get_finite_value(table: Floats | None, column: int) -> float | None:
    if table is None or column < 0 or not np.isfinite(table[0, column]):
        return None
    return float(table[0, column])


def _pool_rows(scores: Scores, rows: list[int]) -> Scores:
    """Return the mean of `rows`. A sum would treat files of one session as independent evidence.

    A conflict in any row is kept, so that additional files cannot hide it.
    """

    def compute_mean(table: Floats) -> Floats:
        if len(rows) == 1:
            return table[rows]
        is_scored = ~np.isnan(scores.values[rows])
        score_counts = np.where(is_scored.any(axis=0), is_scored.sum(axis=0), np.nan)
        return np.where(is_scored, table[rows], 0).sum(axis=0, keepdims=True) / score_counts

    identification_thresholds, verification_thresholds = (
        None if table is None else compute_mean(table)
        for table in (scores.identification_thresholds, scores.verification_thresholds)
    )
    conflicts = scores.conflicts
    return Scores(
        scores.people,
        compute_mean(scores.values).clip(-_MAX_ABSOLUTE_SCORE, _MAX_ABSOLUTE_SCORE),
        identification_thresholds,
        verification_thresholds,
        {name: _pool_rows(member, rows) for name, member in scores.members.items()},
        conflicts=None if conflicts is None else np.atleast_2d(conflicts[rows].any(axis=0)),
    )
