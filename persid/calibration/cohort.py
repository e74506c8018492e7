"""Per-person estimates of the scores of impostors who share that person's recording conditions.

A model that is trained from scratch has seen only its gallery, so it may recognize a person by
their microphone or camera. Pseudo-impostors, generated from the person's own samples, measure that.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from persid.backends.base import compress_rows, rename_key
from persid.backends.pseudo_impostors import (
    PseudoImpostorGenerator,
    split_into_segments,
    subsample_uniformly,
)
from persid.calibration.llr import Calibration, ImpostorStatistics
from persid.calibration.quality import compute_quality
from persid.core.context import RunContext
from persid.core.interfaces import Recognizer
from persid.core.registry import serializable
from persid.core.sample import Sample
from persid.core.scores import Floats
from persid.data.splits import group_by_person
from persid.features.bandwidth import compute_high_band_ratio_db

_PERTURBATION = 0.09  # The distance of a pseudo-impostor from the real person.
_GENERATOR = PseudoImpostorGenerator(stretch=1 + 2 * _PERTURBATION, warp=_PERTURBATION, max_count=6)
# The excess score of pseudo-impostors per unit of deviation of condition-matched impostors. Those
# impostors score lower in a gallery that was trained against pseudo-impostors.
_EXCESS_PER_STD, EXCESS_PER_STD_WITH_NEGATIVES = 0.8, 2.3
# The relative increase for recording conditions that only one training person shares.
_UNSEEN_STD_INCREASE = 1.9
_BANDWIDTH_MISMATCH_DB = 25.0  # The high-band ratio that separates telephone from wideband speech.
_BATCH_SIZE = 256  # The number of people per batch.


@serializable("cohort_person")
@dataclass(frozen=True)
class PersonConditions:
    """The statistics of one person's enrollment samples that determine their mismatch margin."""

    segment_count: int = 0  # A long recording has several segments.
    in_training_set: bool = False  # Whether the shared parameters were fitted on this person.
    pseudo_impostor_score: float | None = None  # The score, divided by `quality_std_scale`.
    # The mean embedding of the pseudo-impostors, kept for rescoring.
    pseudo_impostor_embedding: NDArray[Any] | None = None
    quality_std_scale: float = 1.0
    high_band_ratio_db: float | None = None
    # The scale of `pseudo_impostor_embedding`, which may be quantized.
    embedding_scale: float = 1.0


@serializable("cohort")
@dataclass(frozen=True)
class Cohort:
    """The recording conditions of each enrolled person, and those of the training set."""

    training_person_count: int
    median_segment_count: float  # The median is taken over the training people.
    excess_per_std: float = _EXCESS_PER_STD
    # The median pseudo-impostor score, which is due to their similarity to the source person.
    baseline_score: float = 0.0
    high_band_ratios_db: Sequence[float] = ()  # These are measured on the training people.
    people: Mapping[str, PersonConditions] = field(default_factory=dict)

    def compute_std_scales(
        self, names: Sequence[str], statistics: ImpostorStatistics
    ) -> tuple[Floats, Floats]:
        """Return the deviation of general and of condition-matched impostors for each of `names`.

        Both are relative to `statistics.std`, and at least 1. A name outside the cohort has no
        scores, so its scales are arbitrary.
        """
        people = [self.people.get(name, PersonConditions()) for name in names]
        size_factors = compute_template_size_factor([person.segment_count for person in people])
        median_factor = compute_template_size_factor(self.median_segment_count)
        general_scales = np.maximum(size_factors / median_factor, 1)
        unseen_scales = [self._compute_unseen_scale(person) for person in people]
        measured_scales = [
            self.estimate_matched_std(person, statistics) / statistics.std for person in people
        ]
        matched_scales = np.maximum(general_scales * unseen_scales, measured_scales)
        # Impostors in general have the recording conditions of the training people.
        is_training_person = [person.in_training_set for person in people]
        return np.where(is_training_person, matched_scales, general_scales), matched_scales

    def estimate_matched_std(
        self, person: PersonConditions, statistics: ImpostorStatistics
    ) -> float:
        """Estimate the std of condition-matched impostors from `person.pseudo_impostor_score`."""
        if person.pseudo_impostor_score is None:
            return statistics.std
        # The impostor trials already cover the variation among the training people.
        expected_score = self.baseline_score + statistics.std * person.in_training_set
        excess_score = max(0.0, person.pseudo_impostor_score - expected_score)
        return statistics.std + excess_score / self.excess_per_std

    def count_bandwidth_matches(self, person: PersonConditions) -> int:
        """Return the number of training people with the same audio bandwidth as `person`."""
        if person.high_band_ratio_db is None or not len(self.high_band_ratios_db):
            return self.training_person_count
        differences = np.subtract(self.high_band_ratios_db, person.high_band_ratio_db)
        return int((np.abs(differences) < _BANDWIDTH_MISMATCH_DB).sum())

    def enroll(
        self,
        recognizer: Recognizer,
        calibration: Calibration,
        samples: Sequence[Sample],
        context: RunContext,
    ) -> Self:
        """Add the conditions of single-modality `samples`, which `recognizer` has enrolled."""
        people = dict(self.sync_with_gallery(recognizer).people)
        samples_by_person = group_by_person(samples)
        names = [name for name in recognizer.people if name in samples_by_person]
        for name in context.track_progress(names, "Scoring pseudo-impostors"):
            old_conditions = people.get(name, PersonConditions())
            new_conditions = _measure_conditions(
                recognizer, calibration, samples_by_person[name], context
            )
            # The least discriminative samples determine the margin.
            people[name] = replace(
                max(new_conditions, old_conditions, key=_get_sortable_score),
                segment_count=old_conditions.segment_count + new_conditions.segment_count,
                in_training_set=old_conditions.in_training_set,
                high_band_ratio_db=min(
                    new_conditions, old_conditions, key=self.count_bandwidth_matches
                ).high_band_ratio_db,
            )
        return replace(self, people=people)

    def mark_as_training_set(self) -> Self:
        """Return a copy that treats the current people as the training set."""
        people = {
            name: replace(person, in_training_set=True) for name, person in self.people.items()
        }
        scores = [person.pseudo_impostor_score for person in people.values()]
        ratios = [person.high_band_ratio_db for person in people.values()]
        return replace(
            self,
            baseline_score=float(
                np.median([score for score in scores if score is not None] or [0])
            ),
            high_band_ratios_db=sorted(round(ratio) for ratio in ratios if ratio is not None),
            people=people,
        )

    def sync_with_gallery(self, recognizer: Recognizer) -> Self:
        """Drop the people who are not in `recognizer`, and rescore the others' pseudo-impostors."""
        columns = {name: column for column, name in enumerate(recognizer.people)}
        people = {name: person for name, person in self.people.items() if name in columns}
        names = [name for name in people if people[name].pseudo_impostor_embedding is not None]
        for batch in batched(names, _BATCH_SIZE, strict=False):
            [modality] = recognizer.encoders
            vectors = np.array([people[name].pseudo_impostor_embedding for name in batch], "f4")
            vectors *= np.array([[people[name].embedding_scale] for name in batch], "f4")
            scores = recognizer.without_pseudo_impostors.score_embeddings(modality, vectors)
            for name, row in zip(batch, scores.values, strict=True):
                score = float(row[columns[name]] / people[name].quality_std_scale)
                people[name] = replace(people[name], pseudo_impostor_score=score)
        return replace(self, people=people)

    def rename(self, old_name: str, new_name: str) -> Self:
        """Return a copy in which `old_name`, if present, is `new_name`."""
        return replace(self, people=rename_key(self.people, old_name, new_name))

    def _compute_unseen_scale(self, person: PersonConditions) -> float:
        """Return a std factor that grows as fewer training people match `person` in bandwidth."""
        match_count = self.count_bandwidth_matches(person)
        in_majority = 2 * match_count >= len(self.high_band_ratios_db)
        if person.in_training_set and len(self.people) > 1 and in_majority:
            return 1.0
        return 1 + _UNSEEN_STD_INCREASE / max(1, match_count)


def compute_template_size_factor(segment_count: Sequence[float] | float) -> Floats:
    """Return the factor by which scores, including impostors', grow with `segment_count`."""
    return np.asarray(np.sqrt(np.divide(segment_count, np.add(segment_count, 1))))


def _get_sortable_score(person: PersonConditions) -> float:
    return -np.inf if person.pseudo_impostor_score is None else person.pseudo_impostor_score


def _measure_conditions(
    recognizer: Recognizer, calibration: Calibration, samples: Sequence[Sample], context: RunContext
) -> PersonConditions:
    """Measure the conditions of one person from `samples` alone."""
    from persid.calibration.probes import EncodedProbes  # This module imports torch.

    segments = [segment for sample in samples for segment in split_into_segments(sample)]
    subset = subsample_uniformly(segments, _GENERATOR.max_count)
    ratios = [
        compute_high_band_ratio_db(voice_sample.voice, context.cache)
        for voice_sample in subset
        if voice_sample.voice
    ]
    person = PersonConditions(
        len(segments), high_band_ratio_db=float(np.median(ratios)) if ratios else None
    )
    gallery = recognizer.without_pseudo_impostors
    probes = EncodedProbes.from_samples(_GENERATOR(subset, context), gallery, context)
    column = recognizer.people.index(str(samples[0].person))
    scores = probes.compute_scores(gallery, context).values[:, column]
    # Only the upper half counts, because an occlusion may be in only some of the samples.
    indices = np.flatnonzero(np.isfinite(scores))
    indices = indices[np.argsort(scores[indices])[len(indices) // 2 :]]
    if not len(indices):
        return person
    quality = compute_quality(subset, recognizer.inputs, context)
    std_scale = float(calibration.compute_quality_std_scale(quality).mean())
    score = float(scores[indices].mean() / std_scale)
    person = replace(person, pseudo_impostor_score=score, quality_std_scale=std_scale)
    if probes.vectors is None:
        return person
    [embedding], [scale] = compress_rows(probes.vectors[indices].mean(0, keepdims=True))
    return replace(person, pseudo_impostor_embedding=embedding, embedding_scale=scale)
