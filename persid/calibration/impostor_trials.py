"""Estimation of the impostor score distribution from people who are held out of the gallery."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from persid.backends.pseudo_impostors import get_middle_segment, subsample_uniformly
from persid.backends.score_norm import MAX_D_PRIME
from persid.calibration.llr import Calibration, ImpostorStatistics
from persid.calibration.probes import EncodedProbes, create_degraded_probes
from persid.calibration.quality import compute_quality
from persid.core.context import RunContext
from persid.core.interfaces import Recognizer
from persid.core.sample import Sample
from persid.core.scores import Floats
from persid.data.splits import group_by_person

# The prior impostor deviation is this fraction of the target margin, and decreases with this
# power of the gallery size.
_PRIOR_STD_FRACTION, _PRIOR_STD_EXPONENT = 0.24, 0.26

# These values only bound the cost.
_SMALL_GALLERY_SIZES, _GALLERIES_PER_SIZE = (1, 2, 5, 12), 3
_MAX_IMPOSTOR_COUNT, _PROBES_PER_IMPOSTOR = 100, 3
_MAX_DEGRADED_IMPOSTOR_COUNT = 10

HeldOutGroups = Sequence[Sequence[str]]
"""Groups of people. Removing each group from the recognizer yields one gallery."""


@dataclass(frozen=True)
class ImpostorTrials:
    """The non-target trials against the galleries of one size."""

    gallery_size: int
    scores: Floats
    quality: Floats  # The quality of each trial's probe.
    pair_ids: NDArray[np.int64]  # Trials between the same two people have the same ID.
    target_margin: float  # An enrollment sample's target score, minus its mean score.


def run_impostor_trials(
    recognizer: Recognizer,
    samples: Sequence[Sample],
    held_out_groups: HeldOutGroups,
    context: RunContext,
) -> tuple[list[ImpostorTrials], int]:
    """Return the trials by ascending gallery size, and the number of people used as impostors.

    The people of `held_out_groups` are impostors of each gallery that they are removed from.
    """
    samples_by_person, generator = group_by_person(samples), random.Random(context.seed)
    all_people = sorted(filter(None, samples_by_person))
    candidates = sorted({person for group in held_out_groups for person in group})
    impostors = generator.sample(candidates, min(len(candidates), _MAX_IMPOSTOR_COUNT))
    probes = [
        get_middle_segment(sample)
        for person in impostors
        for sample in subsample_uniformly(samples_by_person[person], _PROBES_PER_IMPOSTOR)
    ]
    for person in impostors[:_MAX_DEGRADED_IMPOSTOR_COUNT]:
        probes += create_degraded_probes(samples_by_person[person], context)
    impostor_probes = EncodedProbes.from_samples(probes, recognizer, context)
    quality = compute_quality(probes, recognizer.inputs, context)
    target_count = min(len(recognizer.people), 2 * max(_SMALL_GALLERY_SIZES))
    targets = generator.sample(recognizer.people, target_count)
    target_samples = [get_middle_segment(samples_by_person[person][0]) for person in targets]
    target_probes = EncodedProbes.from_samples(target_samples, recognizer, context)

    person_ids = {person: index for index, person in enumerate(all_people)}
    probe_ids = np.array([person_ids[str(probe.person)] for probe in probes], np.int64)

    def score_galleries(groups: HeldOutGroups) -> ImpostorTrials:
        scores, qualities, pair_ids = [np.zeros(0)], [np.zeros(0)], [np.zeros(0, np.int64)]
        margins, gallery_size = [], 0
        for removed_people in map(set, groups):
            gallery = recognizer.remove(*removed_people) if removed_people else recognizer
            gallery_size = max(gallery_size, len(gallery.people))
            if indices := [
                index for index, probe in enumerate(probes) if probe.person in removed_people
            ]:
                values = impostor_probes.compute_scores(gallery, context, indices).values
                rows, columns = np.nonzero(np.isfinite(values))
                scores.append(values[rows, columns])
                qualities.append(quality[indices][rows])
                gallery_ids = np.array([person_ids[person] for person in gallery.people])
                lower_ids, higher_ids = np.sort(
                    [probe_ids[indices][rows], gallery_ids[columns]], axis=0
                )
                pair_ids.append(lower_ids * len(all_people) + higher_ids)
            indices = [
                index for index, person in enumerate(targets) if person not in removed_people
            ]
            values = target_probes.compute_scores(gallery, context, indices).values
            for index, row in zip(indices, values, strict=True):
                target_score = row[gallery.people.index(targets[index])]
                margins.append(target_score - row.mean() if len(row) > 1 else target_score)
        return ImpostorTrials(
            gallery_size,
            np.concatenate(scores),
            np.concatenate(qualities),
            np.concatenate(pair_ids),
            max(float(np.nanmean(margins)), 1e-6),
        )

    def iterate_gallery_sizes() -> Iterator[HeldOutGroups]:
        for size in _SMALL_GALLERY_SIZES:
            if recognizer.min_person_count <= size <= len(recognizer.people) / 2:
                galleries = ({*generator.sample(targets, size)} for _ in range(_GALLERIES_PER_SIZE))
                yield [
                    [name for name in all_people if name not in members] for members in galleries
                ]
        if held_out_groups:
            yield held_out_groups
        yield [()]

    trials_by_size: dict[int, ImpostorTrials] = {}
    for trials in map(score_galleries, iterate_gallery_sizes()):
        previous_trials = trials_by_size.get(trials.gallery_size)
        if previous_trials is None or len(trials.scores) > len(previous_trials.scores):
            trials_by_size[trials.gallery_size] = trials
    return [trials_by_size[size] for size in sorted(trials_by_size)], len(impostors)


def fit_calibration(
    trial_sets: Sequence[ImpostorTrials], template_size_factor: float, impostor_count: int
) -> Calibration:
    """Fit the impostor statistics of each of `trial_sets`. `assign_d_primes` completes the result.

    The deviation is that of a normal distribution with the same upper tail. A small impostor set
    underestimates that tail, so the prior is a lower bound.
    """
    prior_stds = [
        compute_prior_std(trials.gallery_size, trials.target_margin, template_size_factor)
        for trials in trial_sets
    ]
    trial_sets = list(map(_drop_near_duplicates, trial_sets, prior_stds, strict=True))
    largest_set = max(trial_sets, key=lambda trials: len(trials.scores))
    reference_quality, log_std_slope = 0.5, 0.0
    if len(largest_set.scores):
        reference_quality = float(np.median(largest_set.quality))
        _, log_std_slope = _fit_quality_slopes(largest_set)
    statistics, mean, mean_slope, std_ratio = [], 0.0, 0.0, 1.0
    for trials, prior_std in zip(trial_sets, prior_stds, strict=True):
        # The full gallery has no impostors, so it reuses the measurement of the previous size.
        if len(trials.scores):
            mean_slope, _ = _fit_quality_slopes(trials)
            quality_offsets = trials.quality - reference_quality
            mean = float(trials.scores.mean() - mean_slope * quality_offsets.mean())
            residuals = trials.scores - mean - mean_slope * quality_offsets
            tail_std = _estimate_tail_std(residuals / np.exp(log_std_slope * quality_offsets))
            std_ratio = max(1.0, tail_std / prior_std)
        std = prior_std * std_ratio
        statistics.append(ImpostorStatistics(trials.gallery_size, mean, mean_slope, std))
    return Calibration(
        tuple(statistics), reference_quality, log_std_slope, impostor_count=impostor_count
    )


def compute_prior_std(
    gallery_size: int, target_margin: float, template_size_factor: float
) -> float:
    """Return the lower bound of the impostor deviation in a gallery of `gallery_size` people."""
    size_factor = (max(gallery_size, 2) + 1) ** -_PRIOR_STD_EXPONENT
    return float(_PRIOR_STD_FRACTION * template_size_factor * target_margin * size_factor)


def assign_d_primes(
    calibration: Calibration, trial_sets: Sequence[ImpostorTrials], d_prime: float
) -> Calibration:
    """Set the full gallery's `d_prime`, and scale it by the target margin of each smaller one.

    A small gallery has a lower d′. With the full gallery's d′, a weak member would
    reject target trials, and so cause conflicts in a fusion.
    """
    pairs = zip(trial_sets, calibration.impostor_statistics, strict=True)
    margins = [trials.target_margin / statistics.std for trials, statistics in pairs]
    updated_statistics = (
        replace(statistics, d_prime=float(np.clip(d_prime * margin / margins[-1], 1, MAX_D_PRIME)))
        for statistics, margin in zip(calibration.impostor_statistics, margins, strict=True)
    )
    return replace(calibration, impostor_statistics=tuple(updated_statistics))


def _drop_near_duplicates(trials: ImpostorTrials, prior_std: float) -> ImpostorTrials:
    """Drop from `trials` the pairs of people whose mean score is that of a target trial.

    Twins, or one person under two names, would otherwise widen the impostor distribution and so
    lower the scores of all other people.
    """
    if not len(trials.scores):
        return trials
    _, pair_indices = np.unique(trials.pair_ids, return_inverse=True)
    pair_means = np.bincount(pair_indices, trials.scores) / np.bincount(pair_indices)
    median = np.median(trials.scores)
    robust_std = np.median(np.abs(trials.scores - median)) / NormalDist().inv_cdf(0.75)
    mask = pair_means[pair_indices] <= median + MAX_D_PRIME * max(prior_std, robust_std)
    return replace(
        trials,
        scores=trials.scores[mask],
        quality=trials.quality[mask],
        pair_ids=trials.pair_ids[mask],
    )


def _fit_quality_slopes(trials: ImpostorTrials) -> tuple[float, float]:
    """Regress the mean and log std of `trials.scores` on `trials.quality`, with an L2 penalty."""
    quality, scores = trials.quality - trials.quality.mean(), trials.scores - trials.scores.mean()
    denominator = 1 + quality @ quality
    mean_slope = quality @ scores / denominator
    deviations = np.abs(scores - mean_slope * quality)
    log_std_slope = quality @ deviations / denominator / (deviations.mean() + 1e-12)
    return float(mean_slope), float(log_std_slope)


def _estimate_tail_std(scores: Floats) -> float:
    """Return the σ of the normal distribution that matches the mean of the top 1% of `scores`."""
    tail_count = min(len(scores), max(3, len(scores) // 100))
    quantiles = [
        -NormalDist().inv_cdf((rank + 0.5) / (len(scores) + tail_count))
        for rank in range(tail_count)
    ]
    tail_std = np.sort(scores)[-tail_count:].mean() / np.mean(quantiles)
    return max(float(tail_std), float(scores.std()))
