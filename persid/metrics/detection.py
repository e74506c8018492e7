"""Verification metrics from the scores of target and non-target trials.

NaN marks an unscored trial. It counts as a rejection in error rates, and as a score of 0 in Cllr.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from persid.core.errors import PersidError
from persid.core.scores import Floats


class DetCurve(NamedTuple):
    """Error rates at increasing thresholds, of shape (..., points).

    Tied target and non-target scores form a diagonal segment.
    """

    miss_rates: Floats
    false_accept_rates: Floats

    @classmethod
    def from_scores(cls, targets: ArrayLike, nontargets: ArrayLike) -> Self:
        """Build the exact curve of the scores `targets` and `nontargets`."""
        target_scores, nontarget_scores = sort_scores(targets), sort_scores(nontargets)
        if not (len(target_scores) and len(nontarget_scores)):
            raise PersidError(
                "an error rate requires both target and non-target trials, got "
                f"{len(target_scores)} and {len(nontarget_scores)}"
            )
        # The curve changes direction only at target scores.
        thresholds = np.unique(target_scores)
        return cls.from_counts(
            count_rejections(target_scores, thresholds),
            count_rejections(nontarget_scores, thresholds),
        )

    @classmethod
    def from_counts(cls, targets: Floats, nontargets: Floats) -> Self:
        """Build curves from `targets` and `nontargets`: `count_rejections` or its weighted sums."""
        return cls(targets / targets[..., -1:], 1 - nontargets / nontargets[..., -1:])

    def compute_eer(self) -> Floats:
        """Return the equal error rate, interpolated linearly between points."""
        # The difference increases from -1 to 1.
        difference = self.miss_rates - self.false_accept_rates
        crossing = (difference >= 0).argmax(axis=-1, keepdims=True)
        difference_before, difference_after, miss_before, miss_after = (
            np.take_along_axis(rates, index, axis=-1)[..., 0]
            for rates in (difference, self.miss_rates)
            for index in (crossing - 1, crossing)
        )
        return miss_before + (miss_after - miss_before) * difference_before / (
            difference_before - difference_after
        )

    def compute_min_dcf(
        self, miss_cost: float = 10, false_accept_cost: float = 1, target_prior: float = 0.01
    ) -> Floats:
        """Return the minimum normalized detection cost at the prior `target_prior`."""
        weights = miss_cost * target_prior, false_accept_cost * (1 - target_prior)
        costs = weights[0] * self.miss_rates + weights[1] * self.false_accept_rates
        return costs.min(axis=-1) / min(weights)

    def compute_tar(self, max_false_accept_rate: float) -> Floats:
        """Return the highest true accept rate within `max_false_accept_rate`."""
        is_feasible = self.false_accept_rates <= max_false_accept_rate + 1e-12
        return np.where(is_feasible, 1 - self.miss_rates, 0).max(axis=-1)

    def compute_min_cllr(self) -> Floats:
        """Return Cllr after ideal calibration, which gives each convex hull segment one ratio.

        Multiple curves are treated as bootstrap replicates, and share the hull of their mean.
        """
        mean_miss_rates, mean_false_accept_rates = (
            rates.reshape(-1, rates.shape[-1]).mean(axis=0) for rates in self
        )
        vertices = _find_hull_vertices(mean_miss_rates.tolist(), mean_false_accept_rates.tolist())
        target_mass = np.diff(self.miss_rates[..., vertices]).clip(1e-300)
        nontarget_mass = (-np.diff(self.false_accept_rates[..., vertices])).clip(1e-300)
        target_loss = target_mass * np.log2(1 + nontarget_mass / target_mass)
        nontarget_loss = nontarget_mass * np.log2(1 + target_mass / nontarget_mass)
        return (target_loss + nontarget_loss).sum(axis=-1).round(15) / 2


def eer(targets: ArrayLike, nontargets: ArrayLike) -> float:
    """Compute the equal error rate.

    Args:
        targets: Scores of the trials whose two sides are the same person.
        nontargets: Scores of the trials whose two sides are different people.

    Returns:
        The rate, in [0, 1], at which misses and false accepts are equally frequent.

    Raises:
        PersidError: If `targets` or `nontargets` is empty.
    """
    return float(DetCurve.from_scores(targets, nontargets).compute_eer())


def compute_min_dcf(targets: ArrayLike, nontargets: ArrayLike) -> float:
    """Return normalized minDCF of `targets` and `nontargets` at the NIST 2001 operating point."""
    return float(DetCurve.from_scores(targets, nontargets).compute_min_dcf())


def compute_cllr(targets: ArrayLike, nontargets: ArrayLike) -> float:
    """Return Cllr, in bits, of the natural-log LLRs `targets` and `nontargets`."""
    target_loss = compute_log_loss(targets).mean()
    return float(target_loss + compute_log_loss(np.negative(nontargets)).mean()) / 2


def compute_min_cllr(targets: ArrayLike, nontargets: ArrayLike) -> float:
    """Return Cllr, in bits, of the scores `targets` and `nontargets` after ideal calibration."""
    curve = DetCurve.from_scores(
        _fill_missing_scores(targets, 0), _fill_missing_scores(nontargets, 0)
    )
    return float(curve.compute_min_cllr())


def compute_log_loss(llrs: ArrayLike) -> Floats:
    """Return the loss in bits of each of the natural-log `llrs`, assuming a target trial."""
    scores = _fill_missing_scores(llrs, 0).astype(np.float64)
    return (np.log1p(np.exp(-np.abs(scores))) - scores.clip(max=0)) / np.log(2)


def find_eer_threshold(targets: ArrayLike, nontargets: ArrayLike) -> float:
    """Return the threshold at which the error rates of `targets` and `nontargets` are closest."""
    target_scores, nontarget_scores = sort_scores(targets), sort_scores(nontargets)
    thresholds = np.append(np.unique(np.concatenate([target_scores, nontarget_scores])), np.inf)
    thresholds = thresholds[thresholds > -np.inf]
    miss_rates = target_scores.searchsorted(thresholds) / len(target_scores)
    false_accept_rates = 1 - nontarget_scores.searchsorted(thresholds) / len(nontarget_scores)
    return float(thresholds[np.abs(miss_rates - false_accept_rates).argmin()])


def select_thresholds(targets: ArrayLike, max_count: int) -> NDArray[np.floating]:
    """Select up to `max_count` distinct target scores as thresholds of a bootstrap curve.

    They are densest among the lowest scores, where the errors occur.
    """
    thresholds = np.unique(_fill_missing_scores(targets, -np.inf))
    if len(thresholds) <= max_count:
        return thresholds
    ranks = np.unique(np.geomspace(1, len(thresholds), max_count).round().astype(int))
    return thresholds[ranks - 1]


def sort_scores(scores: ArrayLike) -> NDArray[np.floating]:
    """Return the flattened `scores` in ascending order, with NaN replaced by -inf."""
    sorted_scores = _fill_missing_scores(scores, -np.inf)
    sorted_scores.sort()
    return sorted_scores


def count_rejections(
    sorted_scores: NDArray[np.floating], thresholds: NDArray[np.floating]
) -> Floats:
    """Count the rejected scores just below and just above each of `thresholds`.

    The result begins with 0 and ends with the number of scores.
    """
    rejection_counts = np.zeros(2 * len(thresholds) + 2)
    rejection_counts[1:-1:2] = sorted_scores.searchsorted(thresholds, "left")
    rejection_counts[2:-1:2] = sorted_scores.searchsorted(thresholds, "right")
    rejection_counts[-1] = len(sorted_scores)
    return rejection_counts


def _fill_missing_scores(scores: ArrayLike, fill_value: float) -> NDArray[np.floating]:
    flat_scores = np.ravel(scores)
    return np.where(np.isnan(flat_scores), float(fill_value), flat_scores)


def _find_hull_vertices(x: list[float], y: list[float]) -> list[int]:
    """Return the vertex indices of the lower convex hull of the decreasing curve (`x`, `y`)."""
    vertices: list[int] = []
    for index in range(len(x)):
        while len(vertices) > 1:
            previous_vertex, last_vertex = vertices[-2:]
            if (x[last_vertex] - x[previous_vertex]) * (y[index] - y[previous_vertex]) > (
                y[last_vertex] - y[previous_vertex]
            ) * (x[index] - x[previous_vertex]):
                break
            vertices.pop()
        vertices.append(index)
    return vertices
