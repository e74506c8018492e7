"""Conversion of the calibration of a format 1 model to the current decision rule.

The training samples are not available, so the statistics that training measures are estimated from
the saved parameters. The constants are typical values from training on real corpora.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from persid.backends.embedding_recognizer import EmbeddingRecognizer
from persid.backends.linear import RidgeBackend
from persid.backends.score_norm import MAX_D_PRIME
from persid.calibration.cohort import Cohort, PersonConditions, compute_template_size_factor
from persid.calibration.fusion import Fusion
from persid.calibration.impostor_trials import compute_prior_std
from persid.calibration.llr import Calibration, ImpostorStatistics
from persid.core.interfaces import Recognizer
from persid.core.sample import Modality

# The tail deviation relative to the saved one; the second applies if too few people measured it.
_TAIL_RATIO, _SMALL_GALLERY_TAIL_RATIO = 1.3, 2.0
_RIDGE_TARGET_MARGIN = 0.95  # The margin of an enrollment sample in a large gallery.
_REFERENCE_QUALITY, _VOICE_LOG_STD_SLOPE = 0.6, 0.8
_BASELINE_Z_SCORE = 2.4  # The z-score of pseudo-impostors.
# Only a mismatched channel explains more than this fraction of a template.
_MIN_CHANNEL_FRACTION = 0.3


class _SavedCalibration(NamedTuple):
    mean: float
    std: float
    fusion_weight: float
    min_llr: float


def convert_fusion(fields: dict[str, Any], metadata: dict[str, Any]) -> Fusion:
    """Build a `Fusion` from the decoded `fields` and the `metadata` of a format 1 model."""
    members = fields["members"]
    saved_calibrations = {
        name: _read_calibration(value) for name, value in fields["calibrations"].items()
    }
    # One segment count for all people preserves their ranking.
    hash_counts = [len(hashes) for hashes in metadata.get("trained_on", {}).values()]
    segment_count = max(1, round(np.median(hash_counts or [0]) / len(members)))
    statistics = {
        name: _estimate_statistics(
            member, saved_calibrations[name], name in fields["floors"], segment_count
        )
        for name, member in members.items()
    }
    # The members keep their relative weights, which preserves the ranking of a fusion.
    weights = {
        name: saved_calibration.fusion_weight / saved_calibration.std * statistics[name][-1].std
        for name, saved_calibration in saved_calibrations.items()
    }
    calibrations, cohorts = {}, {}
    for name, member in members.items():
        d_prime = MAX_D_PRIME * weights[name] / max(weights.values())
        calibrations[name] = Calibration(
            tuple(
                replace(size_statistics, d_prime=d_prime) for size_statistics in statistics[name]
            ),
            _REFERENCE_QUALITY,
            _VOICE_LOG_STD_SLOPE * (Modality.VOICE in member.inputs),
            saved_calibrations[name].min_llr,
        )
        baseline = saved_calibrations[name].mean + _BASELINE_Z_SCORE * statistics[name][-1].std
        excesses = _estimate_excess_scores(member) if metadata.get("edited") else {}
        people = {
            person: PersonConditions(
                segment_count, True, baseline + excesses[person] if person in excesses else None
            )
            for person in member.people
        }
        cohorts[name] = Cohort(len(people), segment_count, baseline_score=baseline, people=people)
    rates = fields["stranger_rate"], fields["claim_rate"]
    return Fusion(members, calibrations, *rates, cohorts, margins_in_scores=True)


def _read_calibration(fields: dict[str, Any]) -> _SavedCalibration:
    """Evaluate the saved `fields`, which are linear in a sample's defects, at the best quality.

    Each defect ranges from -1, for the best quality, to 1.
    """
    regressors = np.array([1.0, *[-1.0] * (len(fields["centre"]) - 1)])
    std, weight = (
        float(max(regressors @ fields[key], 0.3 * fields[key][0])) for key in ("spread", "weight")
    )
    mean = float(regressors @ fields["centre"])
    return _SavedCalibration(mean, std, weight, float(fields["lowest"]))


def _estimate_statistics(
    member: Recognizer,
    saved_calibration: _SavedCalibration,
    is_small_gallery: bool,
    segment_count: int,
) -> list[ImpostorStatistics]:
    person_count = max(2, len(member.people))
    if _get_ridge_backend(member) is None:
        tail_ratio = _SMALL_GALLERY_TAIL_RATIO if is_small_gallery else _TAIL_RATIO
        return [
            ImpostorStatistics(
                person_count, saved_calibration.mean, std=saved_calibration.std * tail_ratio
            )
        ]
    sizes = sorted({size for size in (2, 3, 5, 12, person_count) if size <= person_count})
    size_factor = float(compute_template_size_factor(segment_count))
    prior_stds = [
        compute_prior_std(size, _RIDGE_TARGET_MARGIN * (1 - 1 / size), size_factor)
        for size in sizes
    ]
    measured_ratio = max(1.0, _TAIL_RATIO * saved_calibration.std / prior_stds[-1])
    std_ratio = _TAIL_RATIO if is_small_gallery else measured_ratio
    return [
        ImpostorStatistics(size, max(saved_calibration.mean, 0.0), std=std_ratio * prior_std)
        for size, prior_std in zip(sizes, prior_stds, strict=True)
    ]


def _estimate_excess_scores(member: Recognizer) -> dict[str, float]:
    """Estimate the excess pseudo-impostor score of each person of `member` on another channel.

    That person's samples share the channel, so they are much more similar than other people's.
    """
    backend, similarities, squared_norms = _get_ridge_backend(member), {}, {}
    for name, template in backend.templates.items() if backend else ():
        if (sample_count := template.weight) >= 2 and not template.background:
            squared_norms[name] = float(template.mean.square().sum())
            similarities[name] = (sample_count * squared_norms[name] - 1) / (sample_count - 1)
    median = np.median([*similarities.values()] or [0])
    fractions = {
        name: float((similarity - median) / squared_norms[name])
        for name, similarity in similarities.items()
    }
    return {name: value / 2 for name, value in fractions.items() if value > _MIN_CHANNEL_FRACTION}


def _get_ridge_backend(member: Recognizer) -> RidgeBackend | None:
    backend = member.backend if isinstance(member, EmbeddingRecognizer) else None
    return backend if type(backend) is RidgeBackend else None
