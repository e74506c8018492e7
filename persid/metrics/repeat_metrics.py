"""The metrics of one repeat, with their bootstrap replicates over the test people."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from persid.core.scores import Floats
from persid.metrics.detection import (
    DetCurve,
    compute_log_loss,
    compute_min_cllr,
    count_rejections,
    select_thresholds,
    sort_scores,
)
from persid.metrics.intervals import Estimate, Estimates
from persid.metrics.table import ScoreTable, group_indices

# The limit applies to bootstrap curves; point estimates use the exact curve.
_MAX_THRESHOLD_COUNT = 256


class RepeatMetrics:
    """Computes metrics over the pooled folds of one repeat, omitting any that is undefined.

    Args:
        table: The rows of the repeat.
        weights: The bootstrap weights of each test person.
    """

    def __init__(self, table: ScoreTable, weights: Mapping[str, Floats]) -> None:
        self.table = table
        self.weights = weights
        rows_by_person = group_indices(table["truth"])
        self._person_rows = list(rows_by_person.values())
        # (replicates, people)
        self._weight_matrix = np.array([weights[person] for person in rows_by_person]).T
        self._person_indices = np.zeros(len(table), dtype=np.int64)
        for person_index, rows in enumerate(self._person_rows):
            self._person_indices[rows] = person_index

    def compute_all_metrics(self) -> Estimates:
        """Compute every metric, and the primary metrics of each fusion member."""
        estimates = (
            self.compute_accuracy()
            | self.compute_verification_metrics()
            | self.compute_top_k_accuracies()
        )
        estimates |= self.compute_open_set_rates() | self.compute_decision_rates()
        estimates |= self.compute_segment_accuracy()
        for member in self.table.members:
            metrics = RepeatMetrics(self.table.select_member(member), self.weights)
            for name, estimate in metrics.compute_primary_metrics().items():
                estimates[f"{member}_{name}"] = estimate
        trial_counts = np.ones(len(self.table))
        return estimates | self._estimate_rate("unscored_rate", ~self.table.scored, trial_counts)

    def compute_primary_metrics(self) -> Estimates:
        """Compute the accuracy and the EER."""
        return self.compute_accuracy() | self.compute_verification_metrics(include_costs=False)

    def compute_accuracy(self) -> Estimates:
        """Compute the closed-set rank-1 accuracy."""
        return self._estimate_rate("accuracy", self.table.correct, self._closed_set_mask)

    def compute_top_k_accuracies(self) -> Estimates:
        """Compute the closed-set rank-3 and rank-5 accuracies."""
        ranks, mask = self.table.ranks, self._closed_set_mask
        top_3_estimates = self._estimate_rate("top3_accuracy", ranks <= 3, mask)
        return top_3_estimates | self._estimate_rate("top5_accuracy", ranks <= 5, mask)

    def compute_verification_metrics(self, include_costs: bool = True) -> Estimates:
        """Compute the EER and, with `include_costs`, minDCF, Cllr and minCllr."""
        if not self._person_rows:
            return {}
        person_targets, person_nontargets = zip(
            *map(self.table.trials, self._person_rows), strict=True
        )
        targets, nontargets = np.concatenate(person_targets), np.concatenate(person_nontargets)
        if not (len(targets) and len(nontargets)):
            return {}
        curve = DetCurve.from_scores(targets, nontargets)
        replicates = self._bootstrap_curves(person_targets, person_nontargets)
        trial_count = min(self._count_distinct_samples(self.table["enrolled"]), len(nontargets))
        observation_counts = trial_count, len(self._person_rows)
        estimates = {
            "eer": Estimate(
                float(curve.compute_eer()), replicates.compute_eer(), *observation_counts
            )
        }
        if not include_costs:
            return estimates
        target_loss = self._estimate_log_loss(person_targets)
        nontarget_loss = self._estimate_log_loss([-scores for scores in person_nontargets])
        return estimates | {
            "min_dcf": Estimate(
                float(curve.compute_min_dcf()), replicates.compute_min_dcf(), *observation_counts
            ),
            "cllr": Estimate(
                (target_loss.value + nontarget_loss.value) / 2,
                (target_loss.replicates + nontarget_loss.replicates) / 2,
                *observation_counts,
                is_bounded=False,
            ),
            "min_cllr": Estimate(
                compute_min_cllr(targets, nontargets),
                replicates.compute_min_cllr(),
                *observation_counts,
            ),
        }

    def compute_open_set_rates(self) -> Estimates:
        """Compute the true and false positive identification rates."""
        table, is_mated = self.table, self.table["enrolled"]
        estimates: Estimates = {}
        if is_mated.any() and not is_mated.all():
            # A mated probe whose top candidate is wrong is a miss at every threshold.
            top_scores = np.where(
                table.correct | ~is_mated, table.gather_scores(table.top_indices), np.nan
            )
            curve = DetCurve.from_scores(top_scores[is_mated], top_scores[~is_mated])
            replicates = self._bootstrap_curves(
                [top_scores[rows[is_mated[rows]]] for rows in self._person_rows],
                [top_scores[rows[~is_mated[rows]]] for rows in self._person_rows],
            )
            for percent in (1, 5):
                estimates[f"dir_at_{percent}pct"] = Estimate(
                    float(curve.compute_tar(percent / 100)),
                    replicates.compute_tar(percent / 100),
                    self._count_distinct_samples(is_mated),
                    len(self._person_rows),
                )
        estimates |= self._estimate_rate("stranger_accept_rate", table["decision"] != "", ~is_mated)
        if table.calibrated or not is_mated.all():
            is_identified = table["decision"] == table["truth"]
            estimates |= self._estimate_rate("known_named_rate", is_identified, is_mated)
        return estimates

    def compute_decision_rates(self) -> Estimates:
        """Compute the miss and false accept rates of the verification decisions."""
        table, is_mated = self.table, self.table["enrolled"]
        if not table.calibrated:
            return {}
        miss_rate = self._estimate_rate("claim_miss_rate", table["claim_accepted"] == 0, is_mated)
        nontarget_counts = table.trial_mask.sum(axis=1) - is_mated
        return miss_rate | self._estimate_rate(
            "claim_false_accept_rate", table["false_claims_accepted"], nontarget_counts
        )

    def compute_segment_accuracy(self) -> Estimates:
        """Compute the accuracy over single windows and seconds."""
        estimates: Estimates = {}
        for name, predictions in self.table.segment_predictions.items():
            rows, row_count = predictions["row"], len(self.table)
            is_correct = predictions["best"] == self.table["truth"][rows]
            correct_counts = np.bincount(rows, is_correct, minlength=row_count)
            # An unscored sample has no segments, and counts as one incorrect segment.
            segment_counts = np.maximum(np.bincount(rows, minlength=row_count), ~self.table.scored)
            estimates |= self._estimate_rate(
                f"{name}_accuracy", correct_counts, segment_counts * self._closed_set_mask
            )
        return estimates

    @property
    def _closed_set_mask(self) -> NDArray[np.bool_]:
        """The rows that closed-set metrics count; none if the gallery has one person."""
        return self.table["enrolled"] & (len(self.table.people) > 1)

    def _estimate_rate(
        self, name: str, event_counts: NDArray[Any], trial_counts: NDArray[Any]
    ) -> Estimates:
        """Estimate the ratio of `event_counts` to `trial_counts`, both given per row."""
        if not trial_counts.any():
            return {}
        has_trials = trial_counts > 0
        estimate = self._estimate_ratio(
            np.bincount(self._person_indices, event_counts * has_trials),
            np.bincount(self._person_indices, trial_counts),
        )
        distinct_fraction = self._count_distinct_samples(has_trials) / np.count_nonzero(has_trials)
        return {name: estimate._replace(trial_count=estimate.trial_count * distinct_fraction)}

    def _count_distinct_samples(self, row_mask: NDArray[np.bool_]) -> int:
        """Count the samples in `row_mask`; one tested in several folds is one observation."""
        person_indices = self._person_indices[row_mask].tolist()
        return len(set(zip(self.table["sample"][row_mask], person_indices, strict=True)))

    def _estimate_log_loss(self, person_llrs: Sequence[NDArray[Any]]) -> Estimate:
        return self._estimate_ratio(
            [compute_log_loss(llrs).sum() for llrs in person_llrs], [*map(len, person_llrs)]
        )

    def _estimate_ratio(self, sums: Any, trial_counts: Any) -> Estimate:
        """Estimate the ratio of `sums` to `trial_counts`, both given per person."""
        value = float(np.sum(sums) / np.sum(trial_counts))
        replicates = (self._weight_matrix @ sums) / (self._weight_matrix @ trial_counts)
        return Estimate(
            value, replicates, int(np.sum(trial_counts)), int(np.count_nonzero(trial_counts))
        )

    def _bootstrap_curves(
        self, person_targets: Sequence[NDArray[Any]], person_nontargets: Sequence[NDArray[Any]]
    ) -> DetCurve:
        """Return a curve per bootstrap replicate of `person_targets` and `person_nontargets`."""
        thresholds = select_thresholds(np.concatenate(person_targets), _MAX_THRESHOLD_COUNT)
        target_counts, nontarget_counts = (
            self._weight_matrix
            @ np.array([count_rejections(sort_scores(scores), thresholds) for scores in group])
            for group in (person_targets, person_nontargets)
        )
        return DetCurve.from_counts(target_counts, nontarget_counts)
