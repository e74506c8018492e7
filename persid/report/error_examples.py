"""A run's most confident errors, with previews of the faces and voices involved."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, zip_longest

import numpy as np

from persid.core.cache import Cache
from persid.core.errors import PersidError
from persid.core.sample import Sample
from persid.media.face_crops import load_faces
from persid.metrics.detection import find_eer_threshold
from persid.metrics.table import ScoreTable
from persid.metrics.trial_table import TrialTable
from persid.report.previews import encode_face_uri, encode_voice_uri

_MAX_EXAMPLES = 6
_FACE_SIZE = 96


@dataclass(frozen=True)
class PersonPreview:
    """A person's name and score, with data URIs of their face and voice where available."""

    role: str
    person: str
    score: float | None
    face_uri: str = ""
    voice_uri: str = ""


@dataclass(frozen=True)
class ErrorExample:
    """An error, with the true person and any predicted one, or with the two sides of a trial."""

    error_type: str
    sample: str
    previews: list[PersonPreview]


def find_worst_errors(
    table: ScoreTable, samples: Sequence[Sample], cache: Cache
) -> list[ErrorExample]:
    """Return the most confident errors, alternating among the error types.

    `samples` supply the faces and audio of the previews.
    """
    is_enrolled, is_identified = table["enrolled"], table["decision"] != ""
    top_scores = table.gather_scores(table.top_indices)
    target_scores = table.gather_scores(table.target_indices)
    masks_and_sort_keys = {
        "Misidentified": (is_enrolled & table.scored & ~table.correct, target_scores - top_scores),
        "Unknown person falsely identified": (~is_enrolled & is_identified, -top_scores),
        "Correct, but below the threshold": (table.correct & ~is_identified, target_scores),
        "Not scored": (is_enrolled & ~table.scored, target_scores),
    }
    queues = [
        [(error_type, row) for row in np.flatnonzero(mask)[np.argsort(keys[mask], kind="stable")]]
        for error_type, (mask, keys) in masks_and_sort_keys.items()
    ]
    samples_by_key = {(sample.name, sample.person): sample for sample in samples}
    test_names = set(table["sample"])
    examples: dict[tuple[str, str], ErrorExample] = {}
    for error_type, row in filter(None, chain.from_iterable(zip_longest(*queues))):
        key = sample_name, true_person = table["sample"][row], table["truth"][row]
        if key in examples:
            continue
        sample = samples_by_key.get(key)
        previews = [_create_preview("truth", true_person, target_scores[row], sample, cache)]
        if table.scored[row] and not table.correct[row]:
            person = table.people[table.top_indices[row]]
            reference_sample = _select_reference_sample(person, samples, test_names)
            previews.append(
                _create_preview("predicted", person, top_scores[row], reference_sample, cache)
            )
        examples[key] = ErrorExample(error_type, sample_name, previews)
        if len(examples) == _MAX_EXAMPLES:
            break
    return list(examples.values())


def find_worst_trials(
    table: TrialTable, samples: Sequence[Sample], cache: Cache
) -> list[ErrorExample]:
    """Return the first repeat's most confident false accepts and misses at its EER threshold.

    `samples` supply the faces and audio of the previews.
    """
    rows = np.flatnonzero((table.repeats == table.repeats.min()) & ~np.isnan(table.scores))
    rows = rows[np.argsort(table.scores[rows])]
    target_rows, nontarget_rows = rows[table.targets[rows]], rows[~table.targets[rows]][::-1]
    if not (len(target_rows) and len(nontarget_rows)):
        return []
    threshold = find_eer_threshold(table.scores[target_rows], table.scores[nontarget_rows])
    samples_by_name = {sample.name: sample for sample in samples}
    examples = []
    for error_type, error_rows in (
        ("False accept", nontarget_rows[table.scores[nontarget_rows] >= threshold]),
        ("Miss", target_rows[table.scores[target_rows] < threshold]),
    ):
        for row in error_rows[: _MAX_EXAMPLES // 2]:
            names, people = table.names[table.pairs[row]], table.people[table.pairs[row]]
            trial_sides = zip(
                ("enrollment", "test"), people, (np.nan, table.scores[row]), names, strict=True
            )
            previews = [
                _create_preview(role, person, score, samples_by_name.get(name), cache)
                for role, person, score, name in trial_sides
            ]
            examples.append(ErrorExample(error_type, " against ".join(names), previews))
    return examples


def _select_reference_sample(
    person: str, samples: Sequence[Sample], test_names: set[str]
) -> Sample:
    """Return a face and a voice of `person`, preferring training samples."""
    candidates = [sample.drop_empty_sources() for sample in samples if sample.person == person]
    candidates.sort(key=lambda sample: sample.name in test_names)
    face = next((sample.face for sample in candidates if sample.face), None)
    voice = next((sample.voice for sample in candidates if sample.voice), None)
    return Sample(person, face=face, voice=voice)


def _create_preview(
    role: str, person: str, score: float, sample: Sample | None, cache: Cache
) -> PersonPreview:
    face_uri = voice_uri = ""
    # A file that was deleted after scoring must not fail the run, so its preview stays empty.
    with suppress(PersidError):
        if sample and sample.face:
            face_uri = encode_face_uri(load_faces([sample.face], _FACE_SIZE, cache)[0])
        if sample and (voice := sample.voice):  # Without detected speech, use the whole audio.
            voice_uri = encode_voice_uri(
                replace(voice, speech=None) if voice.empty else voice, cache
            )
    return PersonPreview(
        role, person, None if np.isnan(score) else float(score), face_uri, voice_uri
    )
