"""The calibrated recognizer: the sum fusion of one or more members' LLRs, with thresholds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Any, Self, override

import numpy as np
from numpy.typing import ArrayLike

from persid.backends.score_norm import apply_mismatch_margin, subtract_cohort_means
from persid.calibration.cohort import Cohort
from persid.calibration.llr import Calibration, compute_llr_threshold
from persid.calibration.quality import compute_duration_quality, compute_quality
from persid.calibration.thresholds import MemberScores, add_mismatch_margins
from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.core.interfaces import EmbeddingStatistics, Encoder, Recognizer, Vectors
from persid.core.names import get_natural_sort_key
from persid.core.registry import serializable
from persid.core.sample import Modality, Sample
from persid.core.scores import Floats, Scores


@serializable("fusion")
@dataclass(frozen=True)
class Fusion(Recognizer):
    """Calibrates the scores of each member recognizer, and sums the resulting LLRs."""

    members: Mapping[str, Recognizer]
    calibrations: Mapping[str, Calibration]
    stranger_rate: float = 0.01  # The target false positive identification rate.
    claim_rate: float = 0.01  # The target false accept rate of verification.
    # Only a member that was trained from scratch has a cohort.
    cohorts: Mapping[str, Cohort] = field(default_factory=dict)
    conflict_llr_threshold: float = -1.5  # A member's LLR below this value rejects the person.
    # Models of formats 1 and 2 rank people after the mismatch margin, and so keep it in the score.
    margins_in_scores: bool = False

    calibrated = True

    def __post_init__(self) -> None:
        for name, target_rate in (
            ("stranger_rate", self.stranger_rate),
            ("claim_rate", self.claim_rate),
        ):
            if not 0 < target_rate < 1:
                raise PersidError(f"{name} must be in the range (0, 1), got {target_rate}")

    @cached_property
    @override
    def people(self) -> tuple[str, ...]:
        galleries = {member.people for member in self.members.values()} - {()}
        if len(galleries) == 1:
            return galleries.pop()
        return tuple(sorted(frozenset().union(*galleries), key=get_natural_sort_key))

    @property
    @override
    def inputs(self) -> frozenset[Modality]:
        return frozenset().union(*(member.inputs for member in self.members.values()))

    @property
    @override
    def encoders(self) -> Mapping[Modality, Encoder]:
        return {
            modality: encoder
            for member in self.members.values()
            for modality, encoder in member.encoders.items()
        }

    @property
    @override
    def requires_negatives(self) -> bool:
        return bool(self.cohorts)

    @override
    def get_embedding_statistics(self, modality: Modality) -> EmbeddingStatistics:
        return self.members[self._find_encoding_member(modality)].get_embedding_statistics(modality)

    @override
    def with_target_rates(
        self, stranger_rate: float | None = None, claim_rate: float | None = None
    ) -> Self:
        return replace(
            self,
            stranger_rate=self.stranger_rate if stranger_rate is None else stranger_rate,
            claim_rate=self.claim_rate if claim_rate is None else claim_rate,
        )

    @override
    def score(self, samples: Sequence[Sample], context: RunContext) -> Scores:
        return self._fuse_scores(*self._score_members(samples, context), len(samples))

    @override
    def score_speakers(self, samples: Sequence[Sample], context: RunContext) -> Scores:
        raw_scores, qualities = self._score_members(samples, context)
        return self._fuse_scores(raw_scores, qualities, len(samples), is_one_recording=True)

    def _score_members(
        self, samples: Sequence[Sample], context: RunContext
    ) -> tuple[dict[str, Scores], dict[str, Floats]]:
        """Return the raw scores and the sample qualities of each member that reads `samples`."""
        raw_scores, qualities = {}, {}
        for name, member in self.members.items():
            if member.people and filter_by_modality(member.inputs, samples):
                raw_scores[name] = member.score(samples, context)
                if any(encoder.rejects_low_quality for encoder in member.encoders.values()):
                    qualities[name] = np.ones(len(samples))
                else:
                    qualities[name] = compute_quality(samples, member.inputs, context)
        return raw_scores, qualities

    @override
    def score_embeddings(
        self, modality: Modality, vectors: Vectors, seconds: ArrayLike | None = None
    ) -> Scores:
        return self.score_multimodal_embeddings({modality: vectors}, seconds)

    @override
    def score_multimodal_embeddings(
        self, vectors: Mapping[Modality, Vectors], seconds: ArrayLike | None = None
    ) -> Scores:
        [sample_count] = {len(rows) for rows in vectors.values()}
        raw_scores, qualities = {}, {}
        for modality, rows in vectors.items():
            name = self._find_encoding_member(modality)
            raw_scores[name] = self.members[name].score_embeddings(modality, rows, seconds)
            qualities[name] = np.ones(sample_count)
            if seconds is not None and modality is Modality.VOICE:
                qualities[name] *= compute_duration_quality(seconds)
        return self._fuse_scores(raw_scores, qualities, sample_count)

    @override
    def enroll(self, samples: Sequence[Sample], context: RunContext) -> Self:
        members, cohorts = dict(self.members), dict(self.cohorts)
        for name, member in self.members.items():
            if not (member_samples := filter_by_modality(member.inputs, samples)):
                continue
            members[name] = updated_member = member.enroll(member_samples, context)
            if name in cohorts:
                # This module imports torch, which the pretrained encoders must not load.
                from persid.calibration.enrollment_check import validate_enrollment, validate_faces

                validate_faces(member, member_samples, context)
                calibration = self.calibrations[name]
                cohorts[name] = cohorts[name].enroll(
                    updated_member, calibration, member_samples, context
                )
                validate_enrollment(
                    updated_member, calibration, cohorts[name], member_samples, context
                )
        return replace(self, members=members, cohorts=cohorts)

    @override
    def remove(self, *people: str) -> Self:
        members = {name: member.remove(*people) for name, member in self.members.items()}
        cohorts = {
            name: cohort.sync_with_gallery(members[name]) for name, cohort in self.cohorts.items()
        }
        return replace(self, members=members, cohorts=cohorts)

    @override
    def rename(self, old_name: str, new_name: str) -> Self:
        members = {name: member.rename(old_name, new_name) for name, member in self.members.items()}
        cohorts = {name: cohort.rename(old_name, new_name) for name, cohort in self.cohorts.items()}
        return replace(self, members=members, cohorts=cohorts)

    @override
    def describe_thresholds(self) -> dict[str, Any]:
        identification_threshold, verification_threshold = self._thresholds
        thresholds = {
            "+".join(names): {
                "name": identification_threshold,
                "verify": verification_threshold,
                "basis": "; ".join(dict.fromkeys(map(self._describe_basis, names))),
            }
            for member_count in range(1, len(self.members) + 1)
            for names in combinations(self.members, member_count)
        }
        rates = {"strangers_named": self.stranger_rate, "false_claims_accepted": self.claim_rate}
        return {"aims": rates, "thresholds": thresholds}

    @property
    def _thresholds(self) -> tuple[float, float]:
        """The LLR thresholds of identification and of verification, before any margin."""
        return (
            compute_llr_threshold(self.stranger_rate, len(self.people)),
            compute_llr_threshold(self.claim_rate),
        )

    @cached_property
    def _std_scales(self) -> dict[str, tuple[Floats, Floats]]:
        """The result of `Cohort.compute_std_scales` for each member, over the fusion's people."""
        scales = {}
        for name, cohort in self.cohorts.items():
            gallery_size = len(self.members[name].people)
            statistics = self.calibrations[name].interpolate_statistics(gallery_size)
            scales[name] = cohort.compute_std_scales(self.people, statistics)
        return scales

    def _calibrate_scores(
        self, name: str, raw_scores: Scores, quality: Floats, is_one_recording: bool
    ) -> MemberScores:
        calibration, gallery_size = self.calibrations[name], len(raw_scores.people)
        impostor_means = self.members[name].impostor_means
        values = calibration.remove_quality_bias(raw_scores.values, quality, impostor_means)
        normalized_scores = Scores(raw_scores.people, calibration.normalize_scores(values, quality))
        z_scores, scales = (
            normalized_scores.reindex_people(self.people).values,
            self._std_scales.get(name),
        )
        if scales and self.margins_in_scores:
            z_scores = apply_mismatch_margin(z_scores / scales[0], z_scores / scales[1])
            scales = None
        if is_one_recording and name not in self.cohorts:  # Such a member has only a prior.
            z_scores = subtract_cohort_means(z_scores)
        llrs = calibration.compute_llrs(z_scores, quality, gallery_size)
        d_primes = calibration.compute_d_primes(quality, gallery_size)
        return MemberScores(llrs, z_scores, d_primes, scales)

    def _fuse_scores(
        self,
        raw_scores: Mapping[str, Scores],
        qualities: Mapping[str, Floats],
        sample_count: int,
        is_one_recording: bool = False,
    ) -> Scores:
        """Calibrate each member's `raw_scores`, and sum the LLRs as independent evidence."""
        shape = sample_count, len(self.people)
        calibrated_scores = {
            name: self._calibrate_scores(name, scores, qualities[name], is_one_recording)
            for name, scores in raw_scores.items()
        }

        def sum_members(*names: str) -> Scores:
            members = [calibrated_scores[name] for name in names if name in calibrated_scores]
            values = members[0].llrs if members else np.full(shape, np.nan)
            if len(members) > 1:
                llrs = np.array([member.llrs for member in members])
                values = np.where(np.isnan(llrs).all(0), np.nan, np.nansum(llrs, 0))
            thresholds = [
                add_mismatch_margins(base_threshold, members, shape)
                for base_threshold in self._thresholds
            ]
            return Scores(self.people, values, thresholds[0], thresholds[1])

        members = {name: sum_members(name) for name in self.members if len(self.members) > 1}
        conflicts = None
        if len(calibrated_scores) > 1:
            accept_masks = [members[name].get_accepted_mask() for name in calibrated_scores]
            reject_masks = [
                member.llrs < add_mismatch_margins(self.conflict_llr_threshold, [member], shape)
                for member in calibrated_scores.values()
            ]
            conflicts = np.any(accept_masks, 0) & np.any(reject_masks, 0)
        segment_predictions = {
            unit: predictions
            for scores in raw_scores.values()
            if scores.segment_predictions
            for unit, predictions in scores.reindex_people(self.people).segment_predictions.items()
        }
        return replace(
            sum_members(*calibrated_scores),
            members=members,
            segment_predictions=segment_predictions,
            conflicts=conflicts,
        )

    def _find_encoding_member(self, modality: Modality) -> str:
        for name, member in self.members.items():
            if modality in member.encoders:
                return name
        raise PersidError(f"this model has no {modality} encoder")

    def _describe_basis(self, name: str) -> str:
        """Describe the data behind the calibration of the member `name`."""
        person_count = len(self.members[name].people)
        if name not in self.cohorts:
            suffix = ", updated from the gallery" if person_count > 2 else ""
            return f"a conservative prior for the pretrained encoder{suffix}"
        sources = ["a conservative prior"]
        if impostor_count := self.calibrations[name].impostor_count:
            sources.append(f"{impostor_count} people held out as impostors")
        people = self.cohorts[name].people.values()
        if measured_count := sum(person.pseudo_impostor_score is not None for person in people):
            sources.append(f"pseudo-impostors for {measured_count} of {person_count} people")
        margin_count = int((self._std_scales[name][1] > 1).sum())
        if margin_count and not self.margins_in_scores:
            sources.append(f"a higher {name} threshold for {margin_count} of {person_count} people")
        return ", ".join(sources)


def filter_by_modality(inputs: frozenset[Modality], samples: Sequence[Sample]) -> list[Sample]:
    """Return the `samples` that have any of the modalities `inputs`, without their other ones."""
    usable_samples = [sample for sample in samples if any(map(sample.has_modality, inputs))]
    return (
        [sample.select_modality(*inputs) for sample in usable_samples]
        if len(inputs) == 1
        else usable_samples
    )
