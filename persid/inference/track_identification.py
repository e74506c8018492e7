"""Identification of the face tracks and the speakers within one video or recording."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import batched, compress, count
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from persid.core.context import Logger, RunContext
from persid.core.errors import UnreadableFileError
from persid.core.interfaces import Recognizer
from persid.core.sample import AudioSource, ImageSource, Modality, Sample
from persid.core.scores import Scores
from persid.detection.face_tracking import track_faces
from persid.detection.track_grouping import TrackGroup, TrackGrouper
from persid.encoders.campplus import SECTION_SECONDS, CamPlusPlus
from persid.inference.captioning import Speaker, find_speakers
from persid.inference.context import InferenceContext
from persid.inference.decision import Decision
from persid.inference.detections import Detections
from persid.inference.results import TrackPrediction
from persid.media.speech_segments import split_into_chunks

_TRACK_BATCH_SIZE = 16
MIN_DIALOGUE_SECONDS = 4.0  # A shorter recording has too little speech to identify two people.
_CHUNK_BATCH_SIZE = 256
# A single speaker's chunk rarely outscores their whole recording by this margin.
_MIN_CHUNK_LLR_GAIN = 2.0
# A fraction of the threshold, since a chunk holds only part of a speaker's speech.
_CANDIDATE_FRACTION = 0.5


class _MainFace(NamedTuple):
    """The best frames of the main person's most prominent track, and their `Decision`."""

    faces: tuple[ImageSource, ...]
    decision: Decision


class _NoteCollector(Logger):
    """Collects warnings as a sample's notes, and forwards progress to `logger`."""

    def __init__(self, logger: Logger) -> None:
        self.notes: list[str] = []
        self._logger = logger

    def warn(self, message: str) -> None:
        self.notes.append(message)

    def track_progress[T](
        self, items: Iterable[T], description: str, total: int | None
    ) -> Iterator[T]:
        return self._logger.track_progress(items, description, total)


def detect_in_video(context: InferenceContext, sample: Sample, closed_set: bool) -> Detections:
    """Identify every track of the video `sample`, and select its main person's face and voice.

    If either the video stream or the audio stream cannot be read, the other is still used.
    """
    collector = _NoteCollector(context.log)
    context = replace(context, log=collector)
    tracks: list[TrackPrediction] = []
    errors, main_face, speakers = [], None, []
    if sample.face and (path := sample.face.path):
        try:
            tracks, main_face = _identify_face_tracks(context, path, closed_set)
            if not main_face:
                collector.warn(f"{path}: no face found")
        except UnreadableFileError as error:
            errors.append(str(error))
    if sample.voice and (path := sample.voice.path):
        try:
            if not (speakers := find_speakers(context, path, closed_set=closed_set)):
                collector.warn(f"{path}: no speech found")
        except UnreadableFileError as error:
            errors.append(str(error))
    main_speaker = _select_main_speaker(
        context, main_face, speakers, {track.person for track in tracks}
    )
    return Detections(
        faces=main_face.faces if main_face else (),
        voices=(main_speaker.voice,) if main_speaker else (),
        tracks=_sort_by_time([*tracks, *_list_speaker_turns(speakers)]),
        errors=tuple(dict.fromkeys(errors)),
        notes=tuple(collector.notes),
    )


def find_additional_speakers(
    context: InferenceContext,
    run_context: RunContext,
    voice: AudioSource,
    decision: Decision,
    people: Collection[str],
) -> tuple[TrackPrediction, ...]:
    """Return the turns of `voice` if it has several speakers, one enrolled and not in `people`.

    The embedding of a whole recording shows only its main speaker, and diarization costs several
    times as much as scoring. So short chunks are scored first, and the recording is diarized only
    if one of them has an LLR for another person that exceeds the recording's LLR in `decision`.
    """
    recognizer = context.recognizer
    is_complete = all(person in people for person in recognizer.people)
    if not recognizer.calibrated or is_complete or voice.duration < MIN_DIALOGUE_SECONDS:
        return ()
    candidates: set[str] = set()
    recording_scores = decision.scores.members.get(Modality.VOICE, decision.scores).values
    for scores in _score_chunks(recognizer, voice, run_context):
        assert scores.identification_thresholds is not None
        is_candidate = scores.values >= _CANDIDATE_FRACTION * scores.identification_thresholds
        is_candidate &= scores.values >= recording_scores + _MIN_CHUNK_LLR_GAIN
        candidates.update(compress(scores.people, is_candidate.any(axis=0)))
    if candidates <= set(people):
        return ()
    recording = voice.path if voice.array is None else voice.array
    # The notes on this recording have been reported with its own score.
    speakers = find_speakers(replace(context, log=_NoteCollector(context.log)), recording)
    if len(speakers) < 2 or all(speaker.person in (None, *people) for speaker in speakers):
        return ()
    return _sort_by_time(_list_speaker_turns(speakers))


def _score_chunks(
    recognizer: Recognizer, voice: AudioSource, run_context: RunContext
) -> Iterator[Scores]:
    """Yield the scores of the short chunks of `voice` in batches, unless it is a single chunk."""
    encoder = recognizer.encoders.get(Modality.VOICE)
    if isinstance(encoder, CamPlusPlus):
        vectors, seconds = encoder.encode_sections(voice, run_context)
        for start in range(0, len(vectors), _CHUNK_BATCH_SIZE):
            rows = slice(start, start + _CHUNK_BATCH_SIZE)
            yield recognizer.score_embeddings(Modality.VOICE, vectors[rows], seconds[rows])
    elif len(chunks := split_into_chunks(voice, SECTION_SECONDS)) > 1:
        for batch in batched(chunks, _CHUNK_BATCH_SIZE, strict=False):
            yield recognizer.score([Sample("chunk", voice=chunk) for chunk in batch], run_context)


def _identify_face_tracks(
    context: InferenceContext, path: Path, closed_set: bool
) -> tuple[list[TrackPrediction], _MainFace | None]:
    """Return a prediction for each face track of `path`, and the most prominent person's face."""
    predictions = []
    grouper = TrackGrouper()
    groups_by_person: dict[str, TrackGroup] = {}
    decisions = WeakKeyDictionary[TrackGroup, Decision]()  # The grouper discards minor groups.
    tracks = track_faces(path, context.detectors, context.log)
    for batch in batched(tracks, _TRACK_BATCH_SIZE, strict=False):
        run_context, rows = context.create_run_context(), count()
        frames = [Sample("frame", face=face) for track in batch for face in track.faces]
        scores = context.recognizer.score(frames, run_context)
        for track in batch:
            decision = Decision.from_scores(scores, [next(rows) for _ in track.faces], closed_set)
            person = decision.person
            predictions.append(
                TrackPrediction(track.start, track.end, "face", person, decision.score)
            )
            if person is None:
                group = grouper.add_track(track, run_context.cache)
            else:
                group = groups_by_person.setdefault(person, TrackGroup(track))
                group.add_track(track)
            if group.best_track is track:
                decisions[group] = decision
    if not decisions:
        return predictions, None
    main_group = max(decisions, key=lambda group: group.weight)
    return predictions, _MainFace(main_group.best_track.faces, decisions[main_group])


def _select_main_speaker(
    context: InferenceContext,
    main_face: _MainFace | None,
    speakers: Sequence[Speaker],
    people_on_screen: set[str | None],
) -> Speaker | None:
    """Return the speaker to fuse with `main_face`. Others on screen may speak without conflict."""
    person = main_face.decision.person if main_face else None
    candidates = [
        speaker for speaker in speakers if speaker.person not in people_on_screen - {None, person}
    ]
    candidates.sort(key=lambda speaker: -np.diff(speaker.spans).sum())
    if not (main_face and person and len(candidates) > 1):
        return next(iter(candidates), None)
    voices = [Sample("speaker", voice=speaker.voice) for speaker in candidates]
    scores = context.recognizer.score(voices, context.create_run_context())
    person_scores = scores.values[:, main_face.decision.top_column]
    return candidates[np.nan_to_num(person_scores, nan=-np.inf).argmax()]


def _list_speaker_turns(speakers: Sequence[Speaker]) -> list[TrackPrediction]:
    return [
        TrackPrediction(round(start, 3), round(end, 3), "voice", speaker.person, speaker.score)
        for speaker in speakers
        for start, end in speaker.spans
    ]


def _sort_by_time(tracks: Iterable[TrackPrediction]) -> tuple[TrackPrediction, ...]:
    return tuple(sorted(tracks, key=lambda track: (track.start, track.end)))
