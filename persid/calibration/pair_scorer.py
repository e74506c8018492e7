"""Cosine scoring and thresholds for pairs of embeddings, with no gallery."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from persid.backends.base import l2_normalize
from persid.core.errors import PersidError
from persid.core.interfaces import Encoder, Recognizer, Vectors
from persid.core.sample import Modality

_DEFAULT_FALSE_ACCEPT_RATE = 0.01


@dataclass(frozen=True)
class PairScorer:
    """A cosine scorer whose thresholds assume normally distributed impostor scores.

    Attributes:
        encoder: The encoder that produced the embeddings.
        center: The vector that is subtracted from every embedding.
        impostor_mean: Mean cosine of two different people recorded in similar conditions.
        impostor_std: Standard deviation of that cosine.
        false_accept_rate: Default fraction of such pairs that may be accepted.
        narrowband_prior: The encoder's `EmbeddingStatistics.compute_narrowband_thresholds`.
    """

    encoder: Encoder
    center: Vectors | float
    impostor_mean: float
    impostor_std: float
    false_accept_rate: float
    narrowband_prior: Callable[[float, Vectors], Vectors] | None = None

    def standardize_embeddings(self, embeddings: Vectors) -> Vectors:
        """Center, project and L2-normalize `embeddings`, so that dot products are scores."""
        return l2_normalize(self.encoder.remove_nuisance(embeddings - self.center))

    def compute_threshold(
        self, target_rate: float | None = None, parameter_name: str = "claim_rate"
    ) -> float:
        """Return the score that the fraction `target_rate` of impostor pairs reaches.

        `parameter_name` is the caller's name for `target_rate`, for the error message.
        """
        if target_rate is None:
            target_rate = self.false_accept_rate
        if not 0 < target_rate < 1:
            raise PersidError(f"{parameter_name} must be in the range (0, 1), got {target_rate}")
        return self.impostor_mean - self.impostor_std * NormalDist().inv_cdf(target_rate)

    def compute_narrowband_thresholds(
        self, narrowband_seconds: ArrayLike, target_rate: float | None = None
    ) -> Vectors:
        """Return the threshold at `target_rate` for two recordings of each of `narrowband_seconds`.

        A duration and its result are NaN for any other sample. The threshold of an unequal
        pair is the geometric mean of its two results, but at least `compute_threshold`.
        """
        seconds = np.asarray(narrowband_seconds, np.float32)
        if self.narrowband_prior is None:
            return np.full_like(seconds, np.nan)
        thresholds = self.narrowband_prior(target_rate or self.false_accept_rate, seconds)
        return np.where(np.isnan(seconds), np.nan, thresholds.clip(0))


def create_pair_scorer(recognizer: Recognizer, modality: Modality) -> PairScorer:
    """Return the pair scorer for the encoder of `modality` in `recognizer`."""
    center, mean, std, narrowband_prior = recognizer.get_embedding_statistics(modality)
    target_rates = recognizer.describe_thresholds().get("aims", {})
    false_accept_rate = target_rates.get("false_claims_accepted", _DEFAULT_FALSE_ACCEPT_RATE)
    return PairScorer(
        recognizer.encoders[modality], center, mean, std, false_accept_rate, narrowband_prior
    )
