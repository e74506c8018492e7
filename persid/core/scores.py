"""The score matrix that a recognizer returns, and the decisions derived from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class SegmentPredictions:
    """The top candidates of short segments, such as a frame classifier's windows.

    Every array has shape (segments,).
    """

    sample_indices: NDArray[np.int64]  # The row of the score matrix that each segment belongs to.
    start_seconds: Floats  # The offset from the start of the segment's sample.
    top_indices: NDArray[np.int32]  # 32 bits, because an hour of audio has 100,000 windows


@dataclass(frozen=True)
class Scores:
    """Similarity scores of shape (samples, people). NaN marks an unscored pair.

    A calibrated model provides log-likelihood ratios and both threshold matrices. Otherwise the
    scores are raw, and only closed-set identification is possible.
    """

    people: tuple[str, ...]
    values: Floats
    # The thresholds of the top score in a 1:N search.
    identification_thresholds: Floats | None = None
    verification_thresholds: Floats | None = None  # The thresholds of the score of a 1:1 claim.
    # The scores of a fusion's members, which have the same shape.
    members: Mapping[str, Scores] = field(default_factory=dict)
    # Keyed by "window" and "second".
    segment_predictions: Mapping[str, SegmentPredictions] = field(default_factory=dict)
    # Whether one fusion member accepts the person and another rejects them.
    conflicts: NDArray[np.bool_] | None = None

    @property
    def calibrated(self) -> bool:
        """Whether the scores come with thresholds."""
        return self.identification_thresholds is not None

    def reindex_people(self, people: tuple[str, ...]) -> Self:
        """Return the raw scores with one column for each of `people`; NaN for a missing name."""
        if people == self.people:
            return self
        old_indices = {person: index for index, person in enumerate(self.people)}
        source_columns = np.array([old_indices.get(person, -1) for person in people], np.int64)
        values = np.pad(self.values, ((0, 0), (0, 1)), constant_values=np.nan)[:, source_columns]

        new_indices = {person: index for index, person in enumerate(people)}
        target_columns = np.array([new_indices.get(person, -1) for person in self.people], np.int32)
        segment_predictions = {
            name: replace(predictions, top_indices=target_columns[predictions.top_indices])
            for name, predictions in self.segment_predictions.items()
        }
        return type(self)(people, values, segment_predictions=segment_predictions)

    def get_top_indices(self) -> NDArray[np.int64]:
        """Return the column of each sample's top candidate, or -1 for an unscored sample."""
        if not self.people:
            return np.full(len(self.values), -1)
        is_unscored = np.isnan(self.values)
        top_indices = np.where(is_unscored, -np.inf, self.values).argmax(axis=1)
        return np.where(is_unscored.all(axis=1), -1, top_indices)

    def get_accepted_mask(self) -> NDArray[np.bool_]:
        """Return whether each verification claim is accepted. Requires calibrated scores."""
        assert self.verification_thresholds is not None
        is_accepted = self.values >= self.verification_thresholds
        return is_accepted if self.conflicts is None else is_accepted & ~self.conflicts

    def get_identified_indices(self) -> NDArray[np.int64]:
        """Return the column of each sample's identified person, or -1 for an unknown one."""
        top_indices = self.get_top_indices()
        if self.identification_thresholds is None or not self.people:
            return top_indices
        top_cells = np.arange(len(top_indices)), top_indices
        is_identified = self.values[top_cells] >= self.identification_thresholds[top_cells]
        if self.conflicts is not None:
            is_identified &= ~self.conflicts[top_cells]
        return np.where(is_identified, top_indices, -1)
