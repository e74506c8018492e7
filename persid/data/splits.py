"""Split each person's samples into training and held-out sets, for protocols and validation."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

from persid.core.hashing import derive_seed
from persid.core.names import get_natural_sort_key
from persid.core.sample import SAMPLE_RATE, AudioSource, Modality, Sample

MAX_FOLD_COUNT = 5

_SEGMENT_SECONDS = 10.0
_MIN_SEGMENT_SECONDS = 2.0

Split = tuple[list[Sample], list[Sample]]
"""The training samples and the held-out samples."""

Selector = Callable[[list[Sample]], Iterable[Sample]]
"""Selects the samples to hold out from one person's samples."""


def create_validation_split(samples: Sequence[Sample], seed: int, fraction: float = 0.2) -> Split:
    """Hold out each person's last session, or else `fraction` of their faces and recordings.

    Background people are split like the others. The held-out list is empty if every sample is
    needed for training.
    """
    selector = partial(select_holdout, seed=seed, fraction=fraction, cover_all_strata=True)
    return split_samples(segment_single_recordings(samples), selector)


def create_validation_folds(samples: Sequence[Sample], seed: int) -> list[Split]:
    """Hold out each session of `samples` in turn, or stratified folds for people with one session.

    Folds with nothing held out are omitted.
    """
    samples = segment_single_recordings(samples)
    session_count = count_session_folds(samples)
    fold_count = session_count if session_count > 1 else MAX_FOLD_COUNT

    def select_fold(person_samples: list[Sample], fold_index: int) -> list[Sample]:
        if len(list_sessions(person_samples)) > 1:
            return select_session_fold(person_samples, fold_index, fold_count)
        return select_stratified_fold(person_samples, fold_index, fold_count, seed)

    splits = (
        split_samples(samples, partial(select_fold, fold_index=fold_index))
        for fold_index in range(fold_count)
    )
    return [
        (train_samples, held_out_samples)
        for train_samples, held_out_samples in splits
        if held_out_samples
    ]


def split_samples(samples: Sequence[Sample], selector: Selector) -> Split:
    """Hold out what `selector` selects, but keep each person's modalities in the training set."""
    held_out_samples: set[Sample] = set()
    for person_samples in group_by_person(samples).values():
        held_out_samples |= _retain_training_modalities(
            person_samples, set(selector(person_samples))
        )
    train_samples = [sample for sample in samples if sample not in held_out_samples]
    return train_samples, remove_overlap(
        [sample for sample in samples if sample in held_out_samples], train_samples
    )


def group_by_person(samples: Iterable[Sample]) -> dict[str | None, list[Sample]]:
    """Group `samples` by their `person`, preserving their order."""
    groups = defaultdict(list)
    for sample in samples:
        groups[sample.person].append(sample)
    return groups


def group_labeled_samples(samples: Iterable[Sample], modality: Modality) -> dict[str, list[Sample]]:
    """Group by person the `samples` that have a label and `modality`."""
    groups = group_by_person(sample for sample in samples if sample.has_modality(modality))
    return {person: group for person, group in groups.items() if person is not None}


def list_sessions(samples: Iterable[Sample]) -> list[str | None]:
    """Return the sessions of `samples` in natural order, with None (no session) first."""
    sessions = {sample.session for sample in samples}
    return sorted(sessions, key=lambda session: get_natural_sort_key(session or ""))


def count_session_folds(samples: Iterable[Sample], max_count: int = MAX_FOLD_COUNT) -> int:
    """Return the largest number of sessions that a person has, up to `max_count`."""
    session_counts = (len(list_sessions(group)) for group in group_by_person(samples).values())
    return min(max_count, max(session_counts, default=0))


def select_session_fold(
    person_samples: list[Sample], fold_index: int, fold_count: int
) -> list[Sample]:
    """Select the samples of every `fold_count`-th session, starting at `fold_index`."""
    sessions = set(list_sessions(person_samples)[fold_index::fold_count])
    return [sample for sample in person_samples if sample.session in sessions]


def select_stratified_fold(
    person_samples: list[Sample], fold_index: int, fold_count: int, seed: int
) -> list[Sample]:
    """Return fold `fold_index` of `person_samples`: round-robin by stratum from a seeded offset."""
    first_fold = derive_seed(seed, person_samples[0].person, "first fold")
    ordered_samples = [
        sample for stratum in _shuffle_strata(person_samples, seed) for sample in stratum
    ]
    return ordered_samples[(fold_index - first_fold) % fold_count :: fold_count]


def select_holdout(
    person_samples: list[Sample], seed: int, fraction: float, cover_all_strata: bool
) -> list[Sample]:
    """Select the person's last session, or a seeded `fraction` of their only session."""
    sessions = list_sessions(person_samples)
    if len(sessions) == 1:
        return _select_fraction(person_samples, seed, fraction, cover_all_strata)
    selected_samples = [sample for sample in person_samples if sample.session == sessions[-1]]
    # A modality may have only one session, as with photos from several days and one voice memo.
    for modality in Modality:
        samples = [sample for sample in person_samples if sample.has_modality(modality)]
        if len(list_sessions(samples)) == 1 and not any(
            sample.face and sample.voice for sample in samples
        ):
            selected_samples = [
                sample for sample in selected_samples if not sample.has_modality(modality)
            ]
            selected_samples += _select_fraction(samples, seed, fraction, cover_all_strata)
    return selected_samples


def segment_single_recordings(samples: Sequence[Sample]) -> list[Sample]:
    """Cut the recording of each person with only one in `samples`, so segments can be held out."""
    single_recordings = set()
    for person_samples in group_by_person(samples).values():
        recordings = [sample for sample in person_samples if sample.voice and not sample.background]
        if len({sample.voice.key for sample in recordings if sample.voice}) == 1:
            single_recordings.add(recordings[0])
    segmented_samples = []
    for sample in samples:
        duration = sample.voice.duration if sample.voice and sample in single_recordings else 0.0
        segment_count = max(
            min(MAX_FOLD_COUNT, int(duration / _MIN_SEGMENT_SECONDS)),
            round(duration / _SEGMENT_SECONDS),
        )
        times = [duration * index / segment_count for index in range(1, segment_count)]
        # A segment that holds only a pause is not a sample of the person.
        segmented_samples += [
            segment
            for segment in cut_sample(sample, times)
            if segment.face or not (segment.voice and segment.voice.empty)
        ] or [sample]
    return segmented_samples


def cut_sample(sample: Sample, times: Sequence[float]) -> list[Sample]:
    """Cut `sample` at `times`, in seconds. Segments are named by span; the first keeps the face."""
    voice = sample.voice
    if voice is None or not times:
        return [sample]
    boundaries = [0.0, *(round(time * SAMPLE_RATE) / SAMPLE_RATE for time in times), voice.duration]
    return [
        replace(
            sample,
            name=f"{sample.name}@{start:.2f}-{end:.2f}",
            face=None if start else sample.face,
            voice=voice.get_segment(start, end - start),
        )
        for start, end in pairwise(boundaries)
    ]


def remove_overlap(
    held_out_samples: Sequence[Sample], train_samples: Sequence[Sample]
) -> list[Sample]:
    """Return `held_out_samples` without the faces and audio segments of `train_samples`."""
    face_digests = {sample.face.digest for sample in train_samples if sample.face}
    segments_by_digest = defaultdict(list)
    for sample in train_samples:
        if sample.voice:
            segments_by_digest[sample.voice.digest].append(sample.voice)
    disjoint_samples = []
    for sample in held_out_samples:
        if sample.face and sample.face.digest in face_digests:
            sample = replace(sample, face=None)
        if (voice := sample.voice) and any(
            _is_overlapping(voice, segment) for segment in segments_by_digest.get(voice.digest, ())
        ):
            sample = replace(sample, voice=None)
        if sample.face or sample.voice:
            disjoint_samples.append(sample)
    return disjoint_samples


def _is_overlapping(first_source: AudioSource, second_source: AudioSource) -> bool:
    end = min(
        first_source.start + first_source.duration, second_source.start + second_source.duration
    )
    return end - max(first_source.start, second_source.start) > 0.5 / SAMPLE_RATE


def _retain_training_modalities(
    person_samples: list[Sample], held_out_samples: set[Sample]
) -> set[Sample]:
    """Remove from `held_out_samples` the earliest session of each fully held-out modality."""
    for modality in Modality:
        samples = [sample for sample in person_samples if sample.has_modality(modality)]
        if samples and held_out_samples.issuperset(samples):
            first_session = list_sessions(samples)[0]
            held_out_samples = held_out_samples - {
                sample for sample in samples if sample.session == first_session
            }
    return held_out_samples


def _select_fraction(
    person_samples: list[Sample], seed: int, fraction: float, cover_all_strata: bool
) -> list[Sample]:
    """Select a seeded `fraction` of the samples, rounded up, proportionally from each stratum."""
    strata = _shuffle_strata(person_samples, seed)
    min_count = len(strata) if cover_all_strata else 0
    target_count = max(math.ceil(round(fraction * len(person_samples), 9)), min_count)
    quantiles = {
        sample: index / len(stratum) for stratum in strata for index, sample in enumerate(stratum)
    }
    remaining_counts = {
        modality: sum(sample.has_modality(modality) for sample in person_samples)
        for modality in Modality
    }
    selected_samples: list[Sample] = []
    for sample in sorted(quantiles, key=quantiles.__getitem__):
        modalities = [modality for modality in Modality if sample.has_modality(modality)]
        if len(selected_samples) < target_count and all(
            remaining_counts[modality] > 1 for modality in modalities
        ):
            selected_samples.append(sample)
            for modality in modalities:
                remaining_counts[modality] -= 1
    return selected_samples


def _shuffle_strata(person_samples: list[Sample], seed: int) -> list[list[Sample]]:
    """Shuffle `person_samples` and group them into faces, recordings and pairs of both.

    The order depends only on the person and the sample names, so other people's files do not
    affect it.
    """
    ordered_samples = sorted(person_samples, key=lambda sample: sample.name)
    random.Random(derive_seed(seed, person_samples[0].person)).shuffle(ordered_samples)
    strata = defaultdict(list)
    for sample in ordered_samples:
        strata[sample.face is None, sample.voice is None].append(sample)
    return list(strata.values())
