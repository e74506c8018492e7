"""Identification and verification of unlabeled samples, in batches of bounded size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.core.parallel import prefetch
from persid.core.sample import ImageSource, Modality, Sample
from persid.core.scores import Floats, Scores
from persid.encoders.face_quality import MIN_FACE_QUALITY, assess_faces, format_low_quality_note
from persid.inference.context import InferenceContext
from persid.inference.decision import Decision
from persid.inference.detections import Detections, detect_in_samples
from persid.inference.inputs import (
    MEDIA_NOUNS,
    list_input_files,
    select_modalities,
    split_into_batches,
)
from persid.inference.results import Claim, FacePrediction, Prediction, Verification
from persid.media.media_type import is_video

Probe = Sequence[Sample]
"""The samples that get one result: one sample, or all of them with `together`."""


def identify_samples(
    context: InferenceContext,
    samples: Sequence[Sample],
    *,
    together: bool = False,
    only: str | None = None,
    closed_set: bool = False,
) -> Iterator[Prediction]:
    """Return an iterator over a prediction for each of `samples`, even an unreadable one."""
    scorer = _ProbeScorer(context, context.resolve_modalities(only), closed_set, list_speakers=True)
    return (prediction for prediction, _ in scorer.score_samples(samples, together))


def verify_samples(
    context: InferenceContext,
    name: str,
    samples: Sequence[Sample],
    *,
    together: bool = False,
    only: str | None = None,
    closed_set: bool = False,
) -> Verification:
    """Verify each of `samples` against the enrolled person `name`."""
    recognizer, name = context.recognizer, context.resolve_person_name(name)
    if closed_set and len(recognizer.people) < 2:
        raise PersidError(
            "closed_set (--closed-set) requires at least 2 people, because it would accept every "
            f"claim; got {len(recognizer.people)}"
        )
    if not closed_set and not recognizer.calibrated:
        raise PersidError(
            "this model is not calibrated, so it cannot reject an impostor. Train it with "
            "calibration=default, or pass --closed-set (closed_set=True) to accept the top "
            "candidate"
        )
    scorer = _ProbeScorer(context, context.resolve_modalities(only), closed_set)
    column, claims = recognizer.people.index(name), []
    for prediction, decision in scorer.score_samples(samples, together):
        claim = Claim(
            prediction.sample,
            prediction.files,
            name,
            errors=prediction.errors,
            notes=prediction.notes,
            members=prediction.members,
            **decision.verify_claim(column)._asdict(),
        )
        claims.append(claim)
    return Verification(tuple(claims))


class _ScoredBatch:
    """The scores of every face and face-voice pair of a batch, each computed once."""

    def __init__(
        self, context: InferenceContext, batch: Sequence[Detections], run_context: RunContext
    ) -> None:
        self.run_context = run_context
        self._face_encoder = context.recognizer.encoders.get(Modality.FACE)
        samples: dict[object, Sample] = {}
        for detections in batch:
            faces = (Sample("face", face=face) for photo in detections.photos for face in photo)
            for sample in (*detections.pair_modalities(), *faces):
                samples.setdefault(self._get_key(sample), sample)
        self._rows = {key: row for row, key in enumerate(samples)}
        self._decisions: dict[tuple[int, ...], Decision] = {}
        self._scores: Scores = context.recognizer.score(
            list(samples.values()) or [Sample("empty")], run_context
        )

    def decide(self, samples: Sequence[Sample], closed_set: bool) -> Decision:
        """Return the decision for `samples`, pooled as one."""
        rows = tuple(self._rows[self._get_key(sample)] for sample in samples)
        if rows not in self._decisions:
            self._decisions[rows] = Decision.from_scores(self._scores, rows, closed_set)
        return self._decisions[rows]

    def is_low_quality(self, sample: Sample) -> bool:
        """Return whether the face of `sample` has no score because of its quality."""
        if not (sample.face and self._face_encoder):
            return False
        face_scores = self._scores.members.get(Modality.FACE, self._scores)
        if not np.isnan(face_scores.values[self._rows[self._get_key(sample)]]).all():
            return False
        _, [quality] = assess_faces(self._face_encoder, [sample], self.run_context)
        return bool(quality < MIN_FACE_QUALITY)

    @staticmethod
    def _get_key(sample: Sample) -> object:
        return sample.face and (sample.face.digest, sample.face.box), sample.voice


@dataclass(frozen=True)
class _ProbeScorer:
    """Detects and scores probes. Detection of the next batch overlaps with scoring of this one."""

    context: InferenceContext
    modalities: frozenset[Modality]
    closed_set: bool
    list_speakers: bool = False  # Whether to search a recording for additional speakers.

    def score_samples(
        self, samples: Sequence[Sample], together: bool
    ) -> Iterator[tuple[Prediction, Decision]]:
        """Return an iterator over the result of each of `samples`, or one result if `together`."""
        probes = [samples] if together else [[sample] for sample in samples]
        has_input = any(
            sample.has_modality(modality) for sample in samples for modality in self.modalities
        )
        batches = prefetch(map(self._detect_batch, split_into_batches(probes)))
        results = (result for batch in batches for result in self._score_batch(*batch, has_input))
        return self.context.log.track_progress(results, "Scoring", len(probes))

    def _detect_batch(
        self, probes: Sequence[Probe]
    ) -> tuple[Sequence[Probe], dict[str, Detections], RunContext]:
        """Run the detectors on `probes`, except videos, which are scored while they are decoded."""
        run_context = self.context.create_run_context()
        samples = [
            select_modalities(sample, self.modalities) for probe in probes for sample in probe
        ]
        samples = [sample for sample in samples if not _is_video(sample)]
        detections = detect_in_samples(samples, run_context.cache, self.context.detectors)
        return probes, detections, run_context

    def _score_batch(
        self,
        probes: Sequence[Probe],
        detections_by_name: dict[str, Detections],
        run_context: RunContext,
        has_input: bool,
    ) -> Iterator[tuple[Prediction, Decision]]:
        def get_detections(sample: Sample) -> Detections:
            if sample.name in detections_by_name:
                return detections_by_name[sample.name]
            from persid.inference.track_identification import detect_in_video

            video = select_modalities(sample, self.modalities)
            return detect_in_video(self.context, video, self.closed_set)

        batch = [Detections.concatenate(list(map(get_detections, probe))) for probe in probes]
        scores = _ScoredBatch(self.context, batch, run_context)
        for probe, detections in zip(probes, batch, strict=True):
            prediction, decision = self._create_prediction(probe, detections, scores)
            if prediction.best is None:
                prediction = self._explain_missing_score(prediction, probe, detections, has_input)
            yield prediction, decision

    def _create_prediction(
        self, probe: Probe, detections: Detections, scores: _ScoredBatch
    ) -> tuple[Prediction, Decision]:
        def decide_face(face: ImageSource) -> Decision:
            return scores.decide([Sample("face", face=face)], self.closed_set)

        pairs = detections.pair_modalities()
        decision = scores.decide(pairs, self.closed_set)
        decisions = [decision]
        if len(probe) > 1:
            decisions += [scores.decide([pair], self.closed_set) for pair in pairs]
        decisions += [decide_face(face) for photo in detections.photos for face in photo]
        people = [person for partial_decision in decisions for person in partial_decision.people]

        tracks = detections.tracks
        # A photo and a recording that are identified as one person are that person's sample.
        is_matched_pair = bool(detections.faces and decision.person)
        is_resolved = bool(tracks) or self.closed_set or is_matched_pair
        if self.list_speakers and detections.voices and not is_resolved:
            # This module imports the diarization pipeline, which a photo does not need.
            from persid.inference.track_identification import find_additional_speakers

            for voice in detections.voices:
                tracks += find_additional_speakers(
                    self.context, scores.run_context, voice, decision, people
                )
        people += [track.person for track in tracks if track.person is not None]

        faces = []
        for face in detections.photos[0] if detections.photos else ():
            assert face.box is not None
            face_decision = decide_face(face)
            faces.append(
                FacePrediction(
                    face.box[:4],
                    face.box.tilt,
                    face_decision.best,
                    face_decision.person,
                    face_decision.score,
                )
            )
        quality_notes = dict.fromkeys(
            format_low_quality_note(str(pair.face.path or probe[0].name))
            for pair in pairs
            if pair.face and scores.is_low_quality(pair)
        )
        scores_by_person: Any = partial(
            map_scores_to_people, decision.scores.people, decision.scores.values[0]
        )
        prediction = Prediction(
            sample=probe[0].name,
            files=list_input_files(probe),
            best=decision.best,
            person=decision.person,
            score=decision.score,
            scores=scores_by_person,
            threshold=decision.threshold,
            closed_set=decision.closed_set,
            faces=tuple(faces),
            errors=detections.errors,
            notes=(*detections.notes, *quality_notes),
            people=tuple(dict.fromkeys(people)),
            conflict=decision.conflict,
            members=decision.members,
            tracks=tracks,
        )
        return prediction, decision

    def _explain_missing_score(
        self, prediction: Prediction, probe: Probe, detections: Detections, has_input: bool
    ) -> Prediction:
        """Add the reason why `prediction` has no score, unless it is evident.

        The reason is an error if no sample of the whole call `has_input` that the model reads.
        """
        has_detections = bool(detections.faces or detections.voices)
        is_gallery_empty = has_detections and not self.context.recognizer.people
        if prediction.errors or prediction.notes or is_gallery_empty:
            return prediction
        modalities = sorted(self.modalities)
        if has_detections:
            media_names = [
                MEDIA_NOUNS[modality]
                for modality in modalities
                if any(sample.has_modality(modality) for sample in probe)
            ]
            cause = f"no input can be scored against the model's {' or '.join(media_names)}"
        else:
            scored_media = " and ".join(MEDIA_NOUNS[modality] for modality in modalities)
            cause = f"this call scores only {scored_media}"
        messages = (f"{(*prediction.files, prediction.sample)[0]}: {cause}",)
        if has_input:
            return replace(prediction, notes=messages)
        return replace(prediction, errors=messages)


def _is_video(sample: Sample) -> bool:
    source = sample.face or sample.voice
    return bool(source and source.path and is_video(source.path))


def map_scores_to_people(people: Sequence[str], scores: Floats) -> dict[str, float]:
    """Return each person's entry of `scores`, omitting those that are NaN."""
    pairs = zip(people, scores.tolist(), strict=True)
    return {person: score for person, score in pairs if score == score}  # NaN is unequal to itself.
