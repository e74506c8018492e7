"""Per-person thresholds, which include the margin for that person's recording conditions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from persid.backends.score_norm import compute_margin_factor
from persid.core.scores import Floats

_EPSILON = 1e-9


class MemberScores(NamedTuple):
    """One member's calibrated scores, with a column for each person of the fusion."""

    llrs: Floats  # (samples, people); NaN for an unscored pair
    z_scores: Floats  # (samples, people)
    d_primes: Floats  # (samples, 1)
    # The scales of general and condition-matched impostors, shaped (people,); None for no margin.
    std_scales: tuple[Floats, Floats] | None


def add_mismatch_margins(
    base_threshold: float, members: Sequence[MemberScores], shape: tuple[int, int]
) -> Floats:
    """Return the threshold of the summed LLRs of `members`, for each sample and person.

    The sum is Σ d′·z − Σ d′²/2. If a person's impostor deviation is s times larger, the first term
    must be s times as large to keep the error rate of `base_threshold`. The factors of several
    members are averaged by the evidence that each contributes after its margin, so a mismatched
    voice does not raise the threshold for a decision that rests on the face.
    """
    if all(member.std_scales is None for member in members):
        return np.broadcast_to(base_threshold, shape)
    d_primes = [np.where(np.isnan(member.llrs), 0, member.d_primes) for member in members]
    squared_d_prime = sum((np.square(d_prime) for d_prime in d_primes), np.zeros(shape))
    required_sum = base_threshold + squared_d_prime / 2
    required_z = required_sum / np.sqrt(squared_d_prime + _EPSILON)
    weighted_excess, total_weight = np.zeros(shape), np.full(shape, _EPSILON**3)
    for member, d_prime in zip(members, d_primes, strict=True):
        scales = member.std_scales
        factor = 1.0 if scales is None else compute_margin_factor(required_z, *scales)
        weight = d_prime * np.fmax(member.z_scores, _EPSILON) / factor
        weighted_excess += weight * (factor - 1)
        total_weight += weight
    return np.asarray(base_threshold + required_sum * weighted_excess / total_weight)
