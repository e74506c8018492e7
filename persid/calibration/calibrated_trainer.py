"""The trainer that fits member models, calibrates each on held-out data and fuses them."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, override

import numpy as np

from persid.backends.pseudo_impostors import (
    get_middle_segment,
    split_into_segments,
    subsample_uniformly,
)
from persid.calibration.cohort import (
    EXCESS_PER_STD_WITH_NEGATIVES,
    Cohort,
    compute_template_size_factor,
)
from persid.calibration.fusion import Fusion, filter_by_modality
from persid.calibration.llr import Calibration, compute_llr_threshold
from persid.calibration.quality import compute_quality
from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.core.interfaces import ModelTrainer, Recognizer
from persid.core.names import format_name_list
from persid.core.sample import Modality, Sample, list_people
from persid.data.splits import create_validation_split, group_by_person

_HELD_OUT_GROUP_COUNT = 5  # Each group of people in turn serves as the impostors.
_MAX_TARGET_TRIALS = 200


class _CalibratedMember(NamedTuple):
    recognizer: Recognizer
    calibration: Calibration
    cohort: Cohort
    target_llrs: dict[str, float]  # The target LLR of each held-out sample, keyed by its name.


@dataclass(frozen=True)
class CalibratedTrainer(ModelTrainer):
    """Fits the members, and calibrates each discriminative one on held-out samples and people.

    All members share one validation split. A member is fitted once, without the labels of the
    held-out samples, and then enrolls them. One that learns identities is instead fitted a second
    time on everything, unless the context has unseen validation people to calibrate on. In every
    case, the result ranks people as the uncalibrated model does.
    """

    members: Mapping[str, ModelTrainer]
    stranger_rate: float = 0.01  # The target false positive identification rate.
    claim_rate: float = 0.01  # The target false accept rate of verification.

    def __post_init__(self) -> None:
        Fusion({}, {}, self.stranger_rate, self.claim_rate)  # The constructor validates the rates.

    @property
    @override
    def inputs(self) -> frozenset[Modality]:
        return frozenset().union(*(member.inputs for member in self.members.values()))

    @property
    @override
    def learns_identities(self) -> bool:
        return any(member.learns_identities for member in self.members.values())

    @property
    @override
    def requires_negatives(self) -> bool:
        return any(member.requires_negatives for member in self.members.values())

    @property
    @override
    def has_encoder(self) -> bool:
        return any(member.has_encoder for member in self.members.values())

    @override
    def fit(self, samples: Sequence[Sample], context: RunContext) -> Fusion:
        trainers = self._select_trainable_members(samples, context)
        split = create_validation_split(samples, context.seed)
        members, calibrations, cohorts = {}, {}, {}
        fused_llrs: dict[str, float] = {}
        for name, trainer in trainers.items():
            member_context = context.create_child(name) if len(trainers) > 1 else context
            if not trainer.requires_negatives:
                members[name] = trainer.fit(samples, member_context)
                calibrations[name] = Calibration.for_pretrained_encoder(trainer.inputs)
                continue
            subsets = (filter_by_modality(trainer.inputs, subset) for subset in (samples, *split))
            members[name], calibrations[name], cohorts[name], target_llrs = (
                _fit_calibrated_recognizer(trainer, *subsets, context=member_context)
            )
            for sample_name, llr in target_llrs.items():
                fused_llrs[sample_name] = fused_llrs.get(sample_name, 0.0) + llr
        fusion = Fusion(members, calibrations, self.stranger_rate, self.claim_rate, cohorts)
        if fused_llrs:
            threshold = compute_llr_threshold(self.stranger_rate, len(fusion.people))
            is_identified = [llr >= threshold for llr in fused_llrs.values()]
            context.log_record("expected_named_rate", float(np.mean(is_identified)))
        return fusion

    def _select_trainable_members(
        self, samples: Sequence[Sample], context: RunContext
    ) -> dict[str, ModelTrainer]:
        """Return the members for which `samples` has enough people."""
        trainers = {}
        for name, trainer in self.members.items():
            usable_samples = filter_by_modality(trainer.inputs, samples)
            min_person_count = 2 if trainer.requires_negatives else 1
            if (
                list_people(usable_samples)
                and len(group_by_person(usable_samples)) >= min_person_count
            ):
                trainers[name] = trainer
            elif usable_samples and len(self.members) > 1:
                context.logger.warn(f"Skipped the {name} member: it has data of only one person.")
        if not trainers:
            modalities = " or ".join(sorted(self.inputs))
            minimum = "two people" if self.requires_negatives else "one person"
            raise PersidError(f"training requires a usable {modalities} of at least {minimum}")
        return trainers


def _fit_calibrated_recognizer(
    trainer: ModelTrainer,
    samples: Sequence[Sample],
    train_samples: Sequence[Sample],
    held_out_samples: Sequence[Sample],
    *,
    context: RunContext,
) -> _CalibratedMember:
    """Fit one member on `samples`, which consist of `train_samples` and `held_out_samples`."""
    # This module imports torch, which the pretrained encoders must not load.
    from persid.calibration.impostor_trials import (
        assign_d_primes,
        fit_calibration,
        run_impostor_trials,
    )

    inner_context = context.create_child("calibration")
    held_out_groups = _create_held_out_groups(samples, context.seed)
    trainer = trainer.tune_hyperparameters(train_samples, context)
    unseen_samples = filter_by_modality(trainer.inputs, context.unseen_validation_samples)
    unseen_enrollment, unseen_probes = create_validation_split(unseen_samples, context.seed)
    if trainer.learns_identities and len(list_people(unseen_probes)) >= 2:
        # The validation people are not trained on, so they provide both kinds of trial.
        recognizer = trial_model = trainer.fit(samples, context)
        partial_model = recognizer.enroll(unseen_enrollment, inner_context)
        held_out_groups, held_out_samples = [[*list_people(unseen_samples)]], unseen_probes
        trial_samples = [*samples, *unseen_samples]
    elif trainer.learns_identities:
        # Removal does not undo such training, so the impostors are excluded from the first fit.
        held_out_groups = held_out_groups[:1]
        impostors = {person for group in held_out_groups for person in group}
        inner_samples = [sample for sample in train_samples if sample.person not in impostors]
        partial_model = trainer.fit(inner_samples, replace(inner_context, validation_samples=()))
        recognizer, trial_model = trainer.fit(samples, context), partial_model
        trial_samples = [
            *inner_samples,
            *(trial_sample for trial_sample in samples if trial_sample.person in impostors),
        ]
    else:
        # The encoder needs no labels, so it gets the same input as without calibration.
        unlabeled_samples = [replace(sample, person=None) for sample in held_out_samples]
        positions = {sample.name: index for index, sample in enumerate(samples)}
        inner_samples = sorted(
            [*train_samples, *unlabeled_samples], key=lambda sample: positions.get(sample.name, 0)
        )
        partial_model = trainer.fit(inner_samples, context)
        recognizer = trial_model = partial_model.enroll(held_out_samples, context)
        trial_samples = list(samples)
    if missing_people := sorted(set(list_people(samples)) - set(recognizer.people)):
        name_list = format_name_list(missing_people)
        raise PersidError(f"every training file is blank, silent or only noise for {name_list}")

    segment_counts = [
        sum(len(split_into_segments(sample)) for sample in person_samples)
        for person_samples in group_by_person(samples).values()
    ]
    median_segment_count = float(np.median(segment_counts))
    size_factor = float(compute_template_size_factor(median_segment_count))
    trial_sets, impostor_count = run_impostor_trials(
        trial_model, trial_samples, held_out_groups, inner_context
    )
    calibration = fit_calibration(trial_sets, size_factor, impostor_count)

    columns = {person: column for column, person in enumerate(partial_model.people)}
    targets = [sample for sample in held_out_samples if sample.person in columns]
    probes = list(map(get_middle_segment, subsample_uniformly(targets, _MAX_TARGET_TRIALS)))
    quality = compute_quality(probes, trainer.inputs, inner_context)
    raw_scores = partial_model.score(probes, inner_context).values
    target_cells = np.arange(len(probes)), [columns[str(probe.person)] for probe in probes]
    z_scores = calibration.normalize_scores(raw_scores, quality)[target_cells]
    if (is_scored := np.isfinite(z_scores) & (quality > 0)).any():
        d_prime = float(np.median(z_scores[is_scored] / np.sqrt(quality[is_scored])))
        calibration = assign_d_primes(calibration, trial_sets, d_prime)
    llrs = np.nan_to_num(calibration.compute_llrs(z_scores[:, None], quality, len(columns))[:, 0])
    target_llrs = {probe.name: llr for probe, llr in zip(probes, llrs, strict=True)}

    cohort = Cohort(len(segment_counts), median_segment_count)
    if recognizer.without_pseudo_impostors is not recognizer:
        cohort = replace(cohort, excess_per_std=EXCESS_PER_STD_WITH_NEGATIVES)
    cohort = cohort.enroll(recognizer, calibration, samples, inner_context).mark_as_training_set()
    return _CalibratedMember(recognizer, calibration, cohort, target_llrs)


def _create_held_out_groups(samples: Sequence[Sample], seed: int) -> list[list[str]]:
    """Partition the people of `samples`; keep groups whose removal leaves a target and negative."""
    all_people = sorted({sample.person for sample in samples if sample.person is not None})
    random.Random(seed).shuffle(all_people)
    groups = (all_people[index::_HELD_OUT_GROUP_COUNT] for index in range(_HELD_OUT_GROUP_COUNT))
    targets = set(list_people(samples))
    return [
        group
        for group in groups
        if group and targets - set(group) and len(all_people) - len(group) > 1
    ]
