"""Cosine scoring against mean templates, with ridge whitening and Z-normalization."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from persid.backends.base import PersonEmbeddings, l2_normalize
from persid.backends.sample_table import Templates
from persid.backends.score_norm import PRIOR_PERSON_COUNT, apply_mismatch_margin
from persid.core.interfaces import EmbeddingStatistics, Vectors
from persid.core.names import get_natural_sort_key
from persid.core.registry import serializable
from persid.core.validation import validate_positive

_DUPLICATE_Z_SCORE = 2.0  # Two templates this far above the impostor mean are near-duplicates.
_CERTAIN_Z_SCORE = 4.0  # Above this score, two templates are near-duplicates in any gallery.
# In a larger gallery, one pair of near-duplicates has a negligible effect on the statistics.
_MAX_DEDUPLICATED_COUNT = 512


class _ScoringParameters(NamedTuple):
    """Per-person scoring terms, in units of the impostor standard deviation."""

    directions: Vectors  # (people, dimensions)
    offsets: Vectors  # The mean impostor score.
    # The excess of impostors recorded under the person's conditions, if no other person was.
    mismatch_margins: Vectors


@serializable("cosine_gallery")
@dataclass(frozen=True)
class CosineGallery:
    """A backend that scores a probe by its cosine with each person's residual template.

    The residual is the person's mean embedding minus its ridge regression on the other people's
    means. That removes what the gallery shares, such as its microphone, and what similar people
    share. Near-duplicate templates, such as twins, count as one person in that regression and in
    the impostor statistics.

    Attributes:
        impostor_mean: Prior mean cosine of two different people under matched conditions.
        impostor_std: Prior standard deviation of that cosine. The cosines between the gallery's
            people refine both priors.
        ridge: Regularization of the regression. A lower value removes more of the shared part.
        names: Every person in natural order, background people included.
        mean_embeddings: Weighted mean of each person's unit embeddings, (names, dimensions).
        total_weights: Sum of the weights in each mean.
        background_people: People who take part in the regression and are never scored.
        tail_factor: Multiplies the measured standard deviation, or the prior one in a gallery of
            one, for an encoder whose impostor cosines have a heavier tail than a normal one.
        secondary_people: People who do not represent their group of near-duplicates, so that
            adding them leaves all other scores unchanged.
    """

    impostor_mean: float = 0.0
    impostor_std: float = 1.0
    ridge: float = 1.0
    names: tuple[str, ...] = ()
    mean_embeddings: Vectors = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    total_weights: Vectors = field(default_factory=lambda: np.zeros(0, np.float32))
    background_people: frozenset[str] = frozenset()
    tail_factor: float = 1.15
    secondary_people: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        validate_positive(self, "impostor_std", "ridge")

    @cached_property
    def templates(self) -> Mapping[str, int]:
        """The row of `mean_embeddings` for each name."""
        return {name: row for row, name in enumerate(self.names)}

    @cached_property
    def people(self) -> tuple[str, ...]:
        """The enrolled names in natural order, without background people."""
        return tuple(name for name in self.names if name not in self.background_people)

    @property
    def embedding_statistics(self) -> EmbeddingStatistics:
        """The impostor statistics of the embeddings."""
        return EmbeddingStatistics(0.0, self.impostor_mean, self.impostor_std)

    @property
    def impostor_means(self) -> Vectors:
        """The mean score of matched-condition impostors, which `score` subtracts per person."""
        return self._parameters.offsets + self._parameters.mismatch_margins

    def with_templates(self, templates: Templates) -> Self:
        """Return a copy that contains only `templates`."""
        return replace(
            self,
            names=templates.names,
            mean_embeddings=templates.mean_embeddings,
            total_weights=templates.total_weights,
            background_people=templates.background_people,
            secondary_people=templates.secondary_people,
        )

    def score(self, vectors: Vectors, seconds: ArrayLike | None = None) -> Vectors:
        """Return the Z-normalized scores of `vectors`, shaped (len(vectors), people).

        `seconds` has no effect, because the calibration corrects these scores for duration.
        """
        directions, offsets, mismatch_margins = self._parameters
        scores = l2_normalize(vectors) @ directions.T - offsets
        return apply_mismatch_margin(scores, scores - mismatch_margins)

    def enroll(self, batches: Iterable[PersonEmbeddings], template_count: int) -> Self:
        """Return a copy with `batches` added to the templates."""
        if not (batches := list(batches)):
            return self
        names = {*self.names, *(batch.person for batch in batches)}
        rows = {name: row for row, name in enumerate(sorted(names, key=get_natural_sort_key))}
        sums = np.zeros((len(rows), batches[0].vectors.shape[1]), np.float32)
        weights, background_people = np.zeros(len(rows), np.float32), set(self.background_people)
        if existing_rows := [rows[name] for name in self.names]:
            sums[existing_rows] = self.mean_embeddings * self.total_weights[:, None]
            weights[existing_rows] = self.total_weights
        for batch in batches:
            sums[rows[batch.person]] += batch.weights @ l2_normalize(batch.vectors)
            weights[rows[batch.person]] += batch.weights.sum()
            if batch.background:
                background_people.add(batch.person)
            else:
                background_people.discard(batch.person)
        return replace(
            self,
            names=tuple(rows),
            mean_embeddings=sums / weights[:, None],
            total_weights=weights,
            background_people=frozenset(background_people),
        )

    def remove(self, *people: str) -> Self:
        """Return a copy without the templates of `people`. Unknown names are ignored."""
        removed_people = set(people)
        return self._select_rows(
            {name: row for name, row in self.templates.items() if name not in removed_people}
        )

    def rename(self, old_name: str, new_name: str) -> Self:
        """Return a copy in which `old_name`, if present, is called `new_name`."""
        return self._select_rows(
            {new_name if name == old_name else name: row for name, row in self.templates.items()}
        )

    def _select_rows(self, rows_by_name: Mapping[str, int]) -> Self:
        """Return a copy that holds the rows of `rows_by_name` under its names, in natural order."""
        names = tuple(sorted(rows_by_name, key=get_natural_sort_key))
        rows = [rows_by_name[name] for name in names]
        new_names = {self.names[row]: name for name, row in rows_by_name.items()}
        background_people, secondary_people = (
            frozenset(new_names[name] for name in people if name in new_names)
            for people in (self.background_people, self.secondary_people)
        )
        return replace(
            self,
            names=names,
            mean_embeddings=self.mean_embeddings[rows],
            total_weights=self.total_weights[rows],
            background_people=background_people,
            secondary_people=secondary_people,
        )

    @cached_property
    def _parameters(self) -> _ScoringParameters:
        """The scoring terms of `people`.

        Each group of near-duplicates is represented by the mean of its primary members. A member
        is scored as if it were alone in its group, so near-duplicates do not cancel each other.
        """
        means = self.mean_embeddings
        labels = self._group_near_duplicates()
        group_sizes = np.bincount(labels)
        group_means = np.zeros((len(group_sizes), means.shape[1]), np.float32)
        is_primary = np.array([name not in self.secondary_people for name in self.names])
        is_primary |= np.bincount(labels, is_primary)[labels] == 0
        weights = is_primary / np.bincount(labels, is_primary)[labels]
        np.add.at(group_means, labels, means * weights[:, None].astype(np.float32))
        parameters = [term[labels] for term in self._solve_parameters(group_means)]
        pending_rows = np.flatnonzero(group_sizes[labels] > 1)
        while len(pending_rows):
            groups, first_indices = np.unique(labels[pending_rows], return_index=True)
            rows, substituted_means = pending_rows[first_indices], group_means.copy()
            substituted_means[groups] = means[rows]
            solution = self._solve_parameters(substituted_means)
            for term, solved_term in zip(parameters, solution, strict=True):
                term[rows] = solved_term[groups]
            pending_rows = np.delete(pending_rows, first_indices)
        scored_rows = [self.templates[name] for name in self.people]
        return _ScoringParameters(*(term[scored_rows] for term in parameters))

    def _group_near_duplicates(self) -> NDArray[np.intp]:
        """Return a group label for each name; near-duplicate templates share a label."""
        person_count = len(self.names)
        labels = np.arange(person_count)
        if not 1 < person_count <= _MAX_DEDUPLICATED_COUNT:
            return labels
        unit_means = l2_normalize(self.mean_embeddings)
        cosines = unit_means @ unit_means.T
        gains = 1 / np.linalg.norm(self.mean_embeddings, axis=1)
        pair_gains = np.outer(gains, gains)
        prior_means, prior_stds = self.impostor_mean * pair_gains, self.impostor_std * pair_gains
        # Certain duplicates are joined first, since they may be most of the pairs.
        labels = _join_pairs(labels, cosines > prior_means + _CERTAIN_Z_SCORE * prior_stds)
        # Under shared conditions, such as one camera, every pair exceeds the prior mean.
        if labels.max() > 1:
            prior_means = np.maximum(prior_means, np.median(cosines[labels[:, None] != labels]))
        return _join_pairs(labels, cosines > prior_means + _DUPLICATE_Z_SCORE * prior_stds)

    def _solve_parameters(self, means: Vectors) -> _ScoringParameters:
        """Solve the leave-one-out ridge regressions of `means`, and estimate impostor scores."""
        unit_means = l2_normalize(means).astype(np.float64)
        person_count, dimensions = unit_means.shape
        other_count = max(1, person_count - 1)
        # A large gallery is only partly whitened.
        ridge = self.ridge * (1 + person_count / dimensions)
        if person_count < dimensions:
            gram = unit_means @ unit_means.T
            residuals = np.linalg.solve(gram + ridge * np.eye(person_count), unit_means)
        else:
            gram = unit_means.T @ unit_means
            residuals = np.linalg.solve(gram + ridge * np.eye(dimensions), unit_means.T).T
        residual_norms = np.linalg.norm(residuals, axis=1)

        # Dividing a template's scores by 1 - leverage gives its scores as a left-out impostor.
        shrinkage = 1 - (residuals * unit_means).sum(1)
        score_sums = residuals @ (unit_means.T @ (1 / shrinkage)) - (1 - shrinkage) / shrinkage
        mean_cosines = (unit_means @ unit_means.sum(0) - 1) / other_count
        # A real impostor is scored with one more template, which removes more of the shared part.
        shared_cosines = mean_cosines.clip(0)
        retained_fractions = 1 - shared_cosines / (1 + ridge + other_count * shared_cosines)
        offsets = score_sums / other_count * retained_fractions / residual_norms

        # Diverse samples have a mean of small norm, and normalizing it raises every cosine with it.
        gains = 1 / np.linalg.norm(means, axis=1)
        mean_square = (np.square(gram).sum() - person_count) / (person_count * other_count)
        measured_variance = self.tail_factor**2 * (mean_square - mean_cosines.mean() ** 2)
        measured_weight = max(0, person_count - 2)
        prior_variances = (self.impostor_std * gains) ** 2
        variances = PRIOR_PERSON_COUNT * prior_variances + measured_weight * measured_variance
        stds = np.sqrt(variances / (PRIOR_PERSON_COUNT + measured_weight))
        if person_count == 1:
            # No other template reveals the tail, or removes the shared component.
            stds *= self.tail_factor

        unexplained_means = np.maximum(self.impostor_mean * gains - mean_cosines, 0)
        mismatch_margins = unexplained_means * shrinkage / (residual_norms * ridge)
        return _ScoringParameters(
            (residuals / (residual_norms * stds)[:, None]).astype(np.float32),
            (offsets / stds).astype(np.float32),
            (mismatch_margins / stds).astype(np.float32),
        )


def _join_pairs(labels: NDArray[np.intp], is_pair: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return consecutive `labels` after merging the groups of each pair of rows in `is_pair`."""
    for first_row, second_row in np.argwhere(np.triu(is_pair & (labels[:, None] != labels))):
        labels = np.where(labels == labels[second_row], labels[first_row], labels)
    return np.unique(labels, return_inverse=True)[1]
