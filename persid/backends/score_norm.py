"""Constants of Z-normalized scores, and the margin for mismatched recording conditions."""

from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_D_PRIME = 3.5
"""The upper limit of the sensitivity index d′. Larger estimates do not hold across sessions."""

VERIFICATION_Z_SCORE = NormalDist().inv_cdf(0.99) ** 2 / 2 / MAX_D_PRIME + MAX_D_PRIME / 2
"""The z-score that passes verification at `MAX_D_PRIME` and the default false accept rate."""

PRIOR_PERSON_COUNT = 10
"""The weight of a prior on impostor scores, as a number of people."""

_MARGIN_DECAY_SLOPE = 3.0


def apply_mismatch_margin(general_z: NDArray[Any], matched_z: NDArray[Any]) -> NDArray[Any]:
    """Combine z-scores relative to impostors in general and to condition-matched impostors.

    Matched impostors, who share a person's camera or microphone, affect only the few people who
    were enrolled under those conditions. So `matched_z` applies in full up to the verification
    threshold, and the margin decays above it instead of growing with the gallery size.
    """
    excess_z = np.maximum(matched_z - VERIFICATION_Z_SCORE, 0)
    return np.asarray(np.minimum(general_z, matched_z + (_MARGIN_DECAY_SLOPE - 1) * excess_z))


def subtract_cohort_means(z_scores: NDArray[Any]) -> NDArray[Any]:
    """Z-normalize the speakers of one recording, in the rows of `z_scores`, against each other.

    The other speakers are impostors under the same conditions, so their mean score for a person
    updates the prior mean of 0. A score that passes verification may be genuine, and is left out.
    """
    is_impostor = z_scores < VERIFICATION_Z_SCORE
    return np.asarray(z_scores - compute_cohort_means(z_scores, is_impostor, PRIOR_PERSON_COUNT))


def compute_cohort_means(
    z_scores: NDArray[Any], is_cohort: NDArray[np.bool_], prior_count: float
) -> NDArray[Any]:
    """Return, for each of `z_scores`, the mean of the other `is_cohort` scores in its column.

    The mean is shrunk toward 0 by `prior_count` additional scores of 0.
    """
    cohort_scores = np.where(is_cohort, z_scores, 0)
    cohort_sizes = is_cohort.sum(0) - is_cohort
    return np.asarray((cohort_scores.sum(0) - cohort_scores) / (cohort_sizes + prior_count))


def compute_margin_factor(
    required_z: NDArray[Any], general_scale: NDArray[Any], matched_scale: NDArray[Any]
) -> NDArray[Any]:
    """Return the factor by which a z-score must exceed `required_z` to reach it after the margin.

    This inverts `apply_mismatch_margin(z / general_scale, z / matched_scale)`.
    """
    undecayed_fraction = VERIFICATION_Z_SCORE / np.maximum(required_z, VERIFICATION_Z_SCORE)
    decay = undecayed_fraction + (1 - undecayed_fraction) / _MARGIN_DECAY_SLOPE
    return np.asarray(np.maximum(general_scale, matched_scale * decay))
