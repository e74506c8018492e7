"""Identification of the samples in an index from their stored embeddings, without their files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import batched
from typing import Any

import numpy as np

from persid.core.interfaces import Recognizer
from persid.core.sample import Modality
from persid.core.scores import Scores
from persid.encoders.face_quality import format_low_quality_note
from persid.formats.embeddings import Embedding, Embeddings, SourceFile
from persid.inference.context import InferenceContext
from persid.inference.decision import Decision
from persid.inference.embedding import EMPTY_FILE_CAUSES
from persid.inference.identification import map_scores_to_people
from persid.inference.results import FacePrediction, Prediction

_BATCH_SIZE = 256

_Probe = tuple[Embedding, ...]
"""The rows that are scored as one: a face, a voice, or a face and a voice."""


@dataclass(frozen=True)
class StoredSample:
    """The stored embeddings of one sample, and the files that were read for it."""

    name: str
    rows: list[Embedding] = field(default_factory=list)
    source_files: list[SourceFile] = field(default_factory=list)

    @property
    def main_probe(self) -> _Probe:
        """The dominant face and the voice."""
        first_rows = {row.modality: row for row in reversed(self.rows)}
        return tuple(first_rows[modality] for modality in Modality if modality in first_rows)


def list_stored_samples(embeddings: Embeddings) -> list[StoredSample]:
    """Return the samples of `embeddings`, including those with no face or speech."""
    samples: dict[str, StoredSample] = {}
    for file in embeddings.source_files:
        samples.setdefault(file.sample, StoredSample(file.sample)).source_files.append(file)
    for row in embeddings.rows:
        samples.setdefault(row.sample, StoredSample(row.sample)).rows.append(row)
    return list(samples.values())


def identify_stored_samples(
    context: InferenceContext, samples: Sequence[StoredSample], closed_set: bool
) -> Iterator[Prediction]:
    """Yield a prediction for each of `samples`."""
    tracked_samples = context.log.track_progress(samples, "Scoring", len(samples))
    for batch in batched(tracked_samples, _BATCH_SIZE, strict=False):
        probes = dict.fromkeys(
            probe for sample in batch for probe in (sample.main_probe, *zip(sample.rows))
        )
        scores = _score_probes(context.recognizer, list(probes))
        decisions = {
            probe: Decision.from_scores(scores, [index], closed_set)
            for index, probe in enumerate(probes)
        }
        yield from (_create_prediction(sample, decisions) for sample in batch)


def _score_probes(recognizer: Recognizer, probes: Sequence[_Probe]) -> Scores:
    """Return a row of scores for each of `probes`, to which low-quality faces add nothing."""
    vectors, seconds = {}, np.ones(len(probes))
    for modality in Modality:
        rows = {
            index: row
            for index, probe in enumerate(probes)
            for row in probe
            if row.modality is modality and row.clear
        }
        if not rows:
            continue
        available_vectors = np.array([row.vector for row in rows.values()])
        vectors[modality] = np.full((len(probes), available_vectors.shape[1]), np.nan, np.float32)
        vectors[modality][list(rows)] = available_vectors
        if modality is Modality.VOICE:
            seconds[list(rows)] = [row.seconds for row in rows.values()]
    if not vectors:
        missing_scores = np.full((len(probes), len(recognizer.people)), np.nan)
        thresholds = missing_scores if recognizer.calibrated else None
        return Scores(recognizer.people, missing_scores, thresholds, thresholds)
    return recognizer.score_multimodal_embeddings(vectors, seconds)


def _create_prediction(sample: StoredSample, decisions: dict[_Probe, Decision]) -> Prediction:
    probe = sample.main_probe
    faces = {row: decisions[row,] for row in sample.rows if row.modality is Modality.FACE}
    people = [person for decision in faces.values() for person in decision.people]
    if len(probe) == 2 and probe[0].time is not None:
        speaker = decisions[probe[1],].person
        if speaker in people and speaker != faces[probe[0]].person:
            probe = probe[:1]  # In a video, another person on screen may speak without conflict.
    decision = decisions[probe]

    notes = [format_low_quality_note(row.file or row.sample) for row in probe if not row.clear]
    modalities = {row.modality for row in sample.rows}
    notes += [
        f"{file.path}: {EMPTY_FILE_CAUSES[file.modality]}"
        for file in sample.source_files
        if file.modality not in modalities
    ]
    files = [*(file.path for file in sample.source_files), *(row.file for row in sample.rows)]
    scores: Any = partial(map_scores_to_people, decision.scores.people, decision.scores.values[0])
    return Prediction(
        sample=sample.name,
        files=tuple(dict.fromkeys(filter(None, files))),
        best=decision.best,
        person=decision.person,
        score=decision.score,
        scores=scores,
        threshold=decision.threshold,
        closed_set=decision.closed_set,
        faces=tuple(
            FacePrediction(
                row.box[:4],
                row.box.tilt,
                face_decision.best,
                face_decision.person,
                face_decision.score,
            )
            for row, face_decision in faces.items()
            if row.box
        ),
        notes=tuple(notes),
        people=tuple(dict.fromkeys([*decision.people, *people])),
        conflict=decision.conflict,
        members=decision.members,
    )
