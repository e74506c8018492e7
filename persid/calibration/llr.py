"""The map from raw scores to log-likelihood ratios (LLRs), and the LLR decision threshold."""

import math
import sys
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from statistics import NormalDist
from typing import Self

import numpy as np
from numpy.typing import NDArray

from persid.backends.score_norm import MAX_D_PRIME
from persid.core.registry import serializable
from persid.core.sample import Modality
from persid.core.scores import Floats

_PRETRAINED_REFERENCE_QUALITY = 0.65  # A pretrained encoder's prior holds at this quality.


@serializable("stranger_scores")
@dataclass(frozen=True)
class ImpostorStatistics:
    """The impostor score distribution, and the sensitivity index d′, at one gallery size.

    The defaults describe scores that are already Z-normalized.
    """

    gallery_size: int = 1
    mean: float = 0.0  # The mean at the calibration's reference quality.
    mean_slope: float = 0.0  # The derivative of `mean` with respect to quality.
    std: float = 1.0
    d_prime: float = MAX_D_PRIME  # The value at a quality of 1.


@serializable("score_calibration")
@dataclass(frozen=True)
class Calibration:
    """Z-norm, followed by an equal-variance Gaussian LLR with a quality-dependent d′."""

    # The statistics are sorted by ascending gallery size.
    impostor_statistics: Sequence[ImpostorStatistics] = (ImpostorStatistics(),)
    reference_quality: float = 0.5  # `impostor_statistics` hold at this quality.
    log_std_slope: float = 0.0  # The derivative of log(std) with respect to quality.
    min_llr: float = -(MAX_D_PRIME**2) / 2  # The LLR of an average impostor at a quality of 1.
    impostor_count: int = 0  # The number of people held out to measure the statistics.
    quality_bias_slope: float = 0.0  # Relative growth of the mean impostor cosine with quality.

    @classmethod
    def for_pretrained_encoder(cls, inputs: frozenset[Modality]) -> Self:
        """Return the calibration of a recognizer of `inputs` whose scores are Z-normalized.

        Longer speech raises all cosines, including those of impostors.
        """
        return cls(
            reference_quality=_PRETRAINED_REFERENCE_QUALITY,
            quality_bias_slope=float(Modality.VOICE in inputs),
        )

    def remove_quality_bias(
        self, raw_scores: Floats, quality: Floats, impostor_means: NDArray[np.floating] | float
    ) -> Floats:
        """Subtract the change in each person's `impostor_means` that `quality` predicts."""
        if not self.quality_bias_slope:
            return raw_scores
        quality_offsets = quality[:, None] - self.reference_quality
        return np.asarray(raw_scores - self.quality_bias_slope * quality_offsets * impostor_means)

    def interpolate_statistics(self, gallery_size: int) -> ImpostorStatistics:
        """Interpolate the statistics linearly in log(`gallery_size`), without extrapolation."""
        sizes, *columns = zip(*map(astuple, self.impostor_statistics), strict=True)
        log_size = math.log(max(1, gallery_size))
        values = (float(np.interp(log_size, np.log(sizes), column)) for column in columns)
        return ImpostorStatistics(gallery_size, *values)

    def compute_quality_std_scale(self, quality: Floats) -> Floats:
        """Return the impostor deviation at `quality`, relative to that at the reference quality."""
        return np.asarray(np.exp(self.log_std_slope * (quality - self.reference_quality)))

    def normalize_scores(self, raw_scores: Floats, quality: Floats) -> Floats:
        """Z-normalize `raw_scores`, shaped (samples, people), so that impostors are N(0, 1)."""
        statistics = self.interpolate_statistics(raw_scores.shape[1])
        quality_offsets = quality[:, None] - self.reference_quality
        means = statistics.mean + statistics.mean_slope * quality_offsets
        stds = statistics.std * self.compute_quality_std_scale(quality)[:, None]
        return np.asarray((raw_scores - means) / stds)

    def compute_d_primes(self, quality: Floats, gallery_size: int) -> Floats:
        """Return the d′ of each sample from its `quality`, with shape (samples, 1)."""
        d_prime = self.interpolate_statistics(gallery_size).d_prime
        return np.asarray(d_prime * np.sqrt(quality)[:, None])

    def compute_llrs(self, z_scores: Floats, quality: Floats, gallery_size: int) -> Floats:
        """Return d′·z − d′²/2 for each of `z_scores`, softly bounded below by `min_llr`."""
        d_primes = self.compute_d_primes(quality, gallery_size)
        excess_llrs = d_primes * z_scores - (d_primes**2 / 2 + self.min_llr)
        # This softplus is several times as fast as np.logaddexp.
        return np.asarray(
            np.maximum(excess_llrs, 0) + np.log1p(np.exp(-np.abs(excess_llrs))) + self.min_llr
        )


def compute_llr_threshold(target_rate: float, gallery_size: int = 1) -> float:
    """Return the LLR threshold that bounds the false positive rate of a search at `target_rate`.

    The Šidák correction gives the rate of each of the `gallery_size` comparisons, and so a critical
    value c. An impostor's LLR is d′·z − d′²/2 for a standard normal z, and for every d′ it exceeds
    c²/2 no more often than z exceeds c. A sum of such LLRs has the same form, so one threshold
    serves every quality, every member and their fusion.
    """
    comparison_rate = -math.expm1(math.log1p(-target_rate) / max(1, gallery_size))
    comparison_rate = max(comparison_rate, sys.float_info.min)  # A tiny rate can underflow to 0.
    return max(0.0, -NormalDist().inv_cdf(comparison_rate)) ** 2 / 2
