"""Cosine scoring of speakers, normalized for speech duration, bandwidth and the gallery."""

from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from persid.backends.base import l2_normalize
from persid.backends.sample_table import Templates
from persid.backends.score_norm import compute_cohort_means
from persid.core.interfaces import EmbeddingStatistics, Vectors
from persid.core.registry import serializable
from persid.core.validation import validate_positive

_HALF_RELIABILITY_SECONDS = 0.5  # At this duration, noise is half of an embedding's variance.
_MIN_SECONDS = 1.0  # A shorter recording is corrected as one of this duration.
_FISHER_SCALE = 0.95  # This keeps the transform finite for a corrected cosine of about 1.
_MAX_SCALED_COSINE = 0.99
_MATCH_Z_SCORE = 3.0  # A higher score is probably the same speaker, and so is no cohort score.
_BELOW_PRIOR_WEIGHT = 0.5  # A cohort under other conditions scores below matched impostors.


@serializable("speaker_gallery")
@dataclass(frozen=True)
class SpeakerGallery:
    """A backend that maps the cosine of a probe and a speaker's template to a z-score.

    1. Noise attenuates the cosines of short recordings, for impostors as for targets. Each cosine
       is therefore divided by the square root of both reliabilities (Spearman's correction).
    2. Fisher's transform gives the bounded cosine an approximately normal upper tail.
    3. The prior of impostor scores is subtracted. Narrowband speakers resemble each other more.
    4. The probe's mean score for the other speakers is subtracted (T-norm), which accounts for
       conditions that the gallery shares.

    Attributes:
        impostor_mean: Prior mean cosine of two different people under matched conditions.
        impostor_std: Prior standard deviation of that cosine.
        ridge: The weight of the prior in the T-norm, as a number of people.
        tail_factor: Multiplies `impostor_std`, because the upper tail is heavier than a normal one.
        narrowband_offset: The increase in the transformed impostor mean of a narrowband template.
        templates: The enrolled speakers, whose weights are seconds of speech.
    """

    impostor_mean: float
    impostor_std: float
    ridge: float
    tail_factor: float
    narrowband_offset: float
    templates: Templates | None = None

    impostor_means = 0.0  # The scores need no further correction for the probe's duration.

    def __post_init__(self) -> None:
        validate_positive(self, "impostor_std", "ridge")

    @cached_property
    def people(self) -> tuple[str, ...]:
        """The names that `score` has a column for."""
        if not self.templates:
            return ()
        background_people = self.templates.background_people
        return tuple(name for name in self.templates.names if name not in background_people)

    @property
    def embedding_statistics(self) -> EmbeddingStatistics:
        """The prior of impostor cosines."""
        return EmbeddingStatistics(
            0.0, self.impostor_mean, self.impostor_std, self._compute_narrowband_thresholds
        )

    def with_templates(self, templates: Templates) -> Self:
        """Return a copy that scores against `templates`."""
        return replace(self, templates=templates)

    def score(self, vectors: Vectors, seconds: ArrayLike | None = None) -> Vectors:
        """Return the z-scores of `vectors`, shaped (len(vectors), people).

        `seconds` is the speech duration of each vector. Without it, they count as noise-free.
        """
        z_scores = self._compute_prior_z_scores(_correct_attenuation(vectors, seconds))
        is_cohort = self._is_cohort_member & (z_scores < _MATCH_Z_SCORE)
        cohort_means = compute_cohort_means(z_scores.T, is_cohort.T, self.ridge).T
        z_scores -= np.maximum(cohort_means, _BELOW_PRIOR_WEIGHT * cohort_means)
        return z_scores[:, self._is_scored]

    def _fit_prior(self) -> tuple[float, float]:
        """Return the mean and standard deviation of transformed wideband impostor scores."""
        # The normal distribution is fitted at the prior's mean and at its 99th percentile.
        quantile = NormalDist().inv_cdf(0.99)
        upper_cosine = self.impostor_mean + quantile * self.tail_factor * self.impostor_std
        mean, upper_score = _transform_cosines(np.array([self.impostor_mean, upper_cosine]))
        return mean, max(upper_score - mean, self.impostor_std) / quantile

    def _compute_narrowband_thresholds(self, target_rate: float, seconds: Vectors) -> Vectors:
        """Return the cosine that `target_rate` of narrowband impostors of `seconds` each reach."""
        mean, std = self._fit_prior()
        score = mean + self.narrowband_offset - std * NormalDist().inv_cdf(target_rate)
        corrected_cosine = np.tanh(score) / _FISHER_SCALE
        return np.asarray(corrected_cosine * _compute_reliabilities(seconds), np.float32)

    def _compute_prior_z_scores(self, corrected_vectors: Vectors) -> Vectors:
        """Return the z-scores of `corrected_vectors` for every template, under the prior alone."""
        assert self.templates
        mean, std = self._fit_prior()
        means = mean + self.narrowband_offset * self.templates.narrowband_fractions
        scores = _transform_cosines(corrected_vectors @ self._corrected_templates.T)
        return np.asarray((scores - means) / std, np.float32)

    @cached_property
    def _corrected_templates(self) -> Vectors:
        assert self.templates
        return _correct_attenuation(self.templates.mean_embeddings, self.templates.total_weights)

    @cached_property
    def _is_scored(self) -> NDArray[np.bool_]:
        assert self.templates
        return ~self.templates.create_mask(self.templates.background_people)

    @cached_property
    def _is_cohort_member(self) -> NDArray[np.bool_]:
        """Whether each template is in the cohort, which a forced second name of a person is not."""
        assert self.templates
        is_member = ~self.templates.create_mask(self.templates.secondary_people)
        if not is_member.any():
            return ~is_member
        z_scores = self._compute_prior_z_scores(self._corrected_templates[~is_member])
        is_member[~is_member] = z_scores[:, is_member].max(1) < _MATCH_Z_SCORE
        return is_member


def _compute_reliabilities(seconds: ArrayLike | None) -> NDArray[np.float64]:
    """Return the noise-free fraction of the variance of an embedding of `seconds` of speech."""
    durations = np.fmax(np.inf if seconds is None else seconds, _MIN_SECONDS)
    return np.asarray(1 / (1 + _HALF_RELIABILITY_SECONDS / durations))


def _correct_attenuation(vectors: Vectors, seconds: ArrayLike | None) -> Vectors:
    """Scale `vectors` so that their dot products estimate the cosines of noise-free embeddings."""
    gains = _compute_reliabilities(seconds) ** -0.5
    return np.asarray(l2_normalize(vectors) * np.reshape(gains, (-1, 1)), np.float32)


def _transform_cosines[T: np.floating](cosines: NDArray[T]) -> NDArray[T]:
    """Return Fisher's transform of `cosines`, which may slightly exceed 1."""
    return np.arctanh(np.clip(_FISHER_SCALE * cosines, -_MAX_SCALED_COSINE, _MAX_SCALED_COSINE))
