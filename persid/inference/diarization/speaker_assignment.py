"""Identification of diarized speakers by voice and, in a video, with the help of their faces."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from persid.core.sample import AudioSource, ImageSource, Modality, Sample, TimeSpan
from persid.core.scores import Scores
from persid.inference.context import InferenceContext
from persid.inference.diarization.similarity import Ints
from persid.media.media_type import is_video
from persid.media.speech_segments import merge_spans

_REPEAT_RATE_FRACTION = 0.25  # This applies to a second speaker with an identified person's name.
_MAX_RELAXED_RATE = 0.5
_MIN_SPEAKER_COVERAGE = 0.8  # The fraction of a speaker's talk time with the face on screen.
# The same fraction for the other speakers, if the camera follows the speaker.
_MAX_OTHER_SPEAKER_COVERAGE = 0.3


class SpeakerIdentity(NamedTuple):
    """The identified person, and the top candidate's score. Either may be None."""

    person: str | None = None
    score: float | None = None


def identify_voices(
    context: InferenceContext, voices: Sequence[AudioSource], closed_set: bool
) -> list[SpeakerIdentity]:
    """Identify `voices`, which are different speakers of one recording.

    This is a weighted form of Holm's step-down procedure. Clustering rarely splits a speaker, so an
    identified person keeps only a fraction of their share of the target false positive rate. The
    people who have not been identified divide the remainder, and the total stays at the target.
    """
    recognizer, run_context = context.recognizer, context.create_run_context()
    if not (recognizer.people and voices):
        return [SpeakerIdentity()] * len(voices)
    samples = [Sample("", voice=voice) for voice in voices]
    scores = recognizer.score_speakers(samples, run_context)
    top_indices, person_count = scores.get_top_indices(), len(scores.people)
    target_rate = recognizer.describe_thresholds().get("aims", {}).get("strangers_named")
    if closed_set or not target_rate:
        columns = top_indices if closed_set else scores.get_identified_indices()
        return _create_identities(scores, columns.tolist())

    def identify_at_rate(rate_factor: float) -> Ints:
        adjusted_rate = min(rate_factor * target_rate, max(target_rate, _MAX_RELAXED_RATE))
        adjusted_recognizer = recognizer.with_target_rates(adjusted_rate)
        return adjusted_recognizer.score_speakers(samples, run_context).get_identified_indices()

    rows_by_column: dict[int, int] = {}  # The top-scoring speaker of each identified person.
    top_scores = scores.values[np.arange(len(samples)), top_indices]
    columns = scores.get_identified_indices()
    while new_columns := set(columns.tolist()) - {-1, *rows_by_column}:
        for column in new_columns:
            rows_by_column[column] = int(np.where(columns == column, top_scores, -np.inf).argmax())
        remaining_count = person_count - len(rows_by_column)
        if set(top_indices.tolist()) - {-1, *rows_by_column}:
            remaining_shares = person_count - _REPEAT_RATE_FRACTION * len(rows_by_column)
            columns = identify_at_rate(remaining_shares / remaining_count)
    columns = np.full(len(samples), -1)
    if np.isin(top_indices, list(rows_by_column)).sum() > len(rows_by_column):
        columns = identify_at_rate(_REPEAT_RATE_FRACTION)
    columns[list(rows_by_column.values())] = list(rows_by_column)
    return _create_identities(scores, columns.tolist())


def identify_outliers(
    context: InferenceContext, voices: Sequence[AudioSource], claims: Sequence[str | None]
) -> list[SpeakerIdentity]:
    """Identify the `voices` of short turns, whose clusters were identified as `claims`.

    A turn that a 1:N search leaves unknown keeps its cluster's name only if it passes verification.
    """
    if not voices:
        return []
    samples = [Sample("", voice=voice) for voice in voices]
    scores = context.recognizer.score(samples, context.create_run_context())
    identified_indices, is_accepted = (
        scores.get_identified_indices().tolist(),
        scores.get_accepted_mask(),
    )
    for row, claim in enumerate(claims):
        if identified_indices[row] < 0 and claim and is_accepted[row, scores.people.index(claim)]:
            identified_indices[row] = scores.people.index(claim)
    return _create_identities(scores, identified_indices)


def _create_identities(scores: Scores, columns: Sequence[int]) -> list[SpeakerIdentity]:
    """Return the person in each of `columns`, or None for -1, with the top score of its row."""
    top_scores = scores.values[np.arange(len(columns)), scores.get_top_indices()]
    return [
        SpeakerIdentity(
            scores.people[column] if column >= 0 else None,
            None if np.isnan(score) else float(score),
        )
        for column, score in zip(columns, top_scores, strict=True)
    ]


def identify_speakers_by_face(
    context: InferenceContext,
    path: Path,
    speakers: Mapping[int, tuple[str | None, Sequence[TimeSpan], AudioSource]],
) -> dict[int, SpeakerIdentity]:
    """Identify those `speakers` of the video `path` whom their voice alone left unknown.

    Each value of `speakers` is the identified person, the turns and the voice. A face may belong to
    a listener, or appear under a narrator's voice. So the fused score must identify the person,
    and either the camera follows this speaker or the voice alone passes verification.
    """
    recognizer = context.recognizer
    identified_people = {person for person, _, _ in speakers.values()}
    has_face_gallery = Modality.FACE in recognizer.inputs and recognizer.people
    if not (
        None in identified_people and has_face_gallery and recognizer.calibrated and is_video(path)
    ):
        return {}
    best_matches: dict[int, tuple[float, str]] = {}
    for person, (face, screen_spans) in _find_people_on_screen(context, path).items():
        column = recognizer.people.index(person)
        for index, (voice_person, spans, voice) in speakers.items():
            if voice_person or person in identified_people:
                continue
            if _compute_coverage(spans, screen_spans) < _MIN_SPEAKER_COVERAGE:
                continue
            samples = [Sample("", face=face, voice=voice), Sample("", voice=voice)]
            scores = recognizer.score(samples, context.create_run_context())
            other_spans = [
                span
                for other_index in speakers
                if other_index != index
                for span in speakers[other_index][1]
            ]
            follows_speaker = bool(other_spans) and (
                _compute_coverage(other_spans, screen_spans) <= _MAX_OTHER_SPEAKER_COVERAGE
            )
            is_identified = scores.get_identified_indices()[0] == column
            if is_identified and (follows_speaker or scores.get_accepted_mask()[1, column]):
                match = float(scores.values[0, column]), person
                best_matches[index] = max(best_matches.get(index, match), match)
    return {
        index: SpeakerIdentity(person, score) for index, (score, person) in best_matches.items()
    }


def _find_people_on_screen(
    context: InferenceContext, path: Path
) -> dict[str, tuple[ImageSource, list[TimeSpan]]]:
    """Return the top-scoring face and the screen time of each identified person in `path`."""
    from persid.detection.face_tracking import track_faces

    best_faces: dict[str, tuple[float, ImageSource]] = {}
    spans = defaultdict(list)
    for track in track_faces(path, context.detectors, context.log):
        samples = [Sample("", face=face) for face in track.faces]
        scores = context.recognizer.score(samples, context.create_run_context())
        columns = scores.get_identified_indices()
        for face, row, column in zip(track.faces, scores.values, columns, strict=True):
            if column >= 0:
                person = scores.people[column]
                spans[person].append((track.start, track.end))
                if person not in best_faces or row[column] > best_faces[person][0]:
                    best_faces[person] = row[column], face
    return {
        person: (face, merge_spans(sorted(spans[person])))
        for person, (_, face) in best_faces.items()
    }


def _compute_coverage(spans: Sequence[TimeSpan], covering_spans: Sequence[TimeSpan]) -> float:
    """Return the fraction of the duration of `spans` that lies in the disjoint `covering_spans`."""
    edges = np.ravel(covering_spans)
    cumulative_seconds = np.cumsum(np.diff(edges, prepend=0) * (np.arange(len(edges)) % 2))
    covered_seconds = np.diff(np.interp(spans, edges, cumulative_seconds))
    return float(covered_seconds.sum() / np.diff(spans).sum())
