"""Preparation of enrollment inputs: decoding, detection and selection of each person's face."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from persid.core.context import RunContext
from persid.core.errors import PersidError, UnreadableFileError
from persid.core.interfaces import Recognizer
from persid.core.sample import AudioSource, Box, ImageSource, Modality, Sample, list_people
from persid.data.discovery import make_names_unique
from persid.data.enrollment_set import list_enrollment_samples
from persid.data.face_selection import find_face_at_box, select_labeled_faces
from persid.detection.face_tracking import track_faces
from persid.detection.preprocessing import NoFaceError, preprocess_samples
from persid.formats.embeddings import Embedding
from persid.inference.captioning import extract_speaker_samples
from persid.inference.context import InferenceContext
from persid.inference.detections import list_detection_notes
from persid.inference.enrollment import Enrollment
from persid.inference.inputs import (
    ErrorHandler,
    create_samples,
    flatten_inputs,
    select_modalities,
)
from persid.inference.stored_embeddings import check_file_unchanged
from persid.media.media_type import is_video

_BATCH_SIZE = 64


class EnrollmentReader:
    """Turns a caller's inputs into an `Enrollment`, warning of each input that it skips.

    Args:
        context: The model to enroll in.
        on_error: Receives each unreadable file's error. If it is None, the error is raised.
        video_voice: Whether to enroll all the audio of a video, without checking who speaks.
    """

    def __init__(
        self, context: InferenceContext, on_error: ErrorHandler | None, video_voice: bool
    ) -> None:
        self.run_context = context.create_run_context()
        self._context = context
        self._on_error = on_error
        self._video_voice = video_voice
        self._warn = context.log.warn

    def read_person(
        self, name: str, inputs: Sequence[Any], sample_rate: int, face_number: int | None = None
    ) -> Enrollment:
        """Read `inputs` as samples of `name`. `face_number` selects a face of the only photo."""
        input_values = list(flatten_inputs(inputs))
        embeddings = [
            input_value for input_value in input_values if isinstance(input_value, Embedding)
        ]
        media_inputs = [
            input_value for input_value in input_values if not isinstance(input_value, Embedding)
        ]
        samples = list(map(self._create_embedding_sample, embeddings))
        if media_inputs or not embeddings:
            samples += create_samples(media_inputs, sample_rate)
        samples = make_names_unique([replace(sample, person=name) for sample in samples])
        boxes = {
            sample.name: row.box
            for sample, row in zip(samples, embeddings, strict=False)
            if row.box
        }
        if face_number is not None:
            _validate_face_number(face_number, samples)
        return self._read_samples(samples, boxes, face_number)

    def read_speaker(
        self,
        name: str,
        inputs: Sequence[Any],
        sample_rate: int,
        speaker: str | None,
        speaker_count: int | None,
    ) -> Enrollment:
        """Read the turns of the diarization label `speaker` in the only recording of `inputs`."""
        if speaker is None:
            raise PersidError("speakers applies only together with speaker, the label to enroll")
        if len(inputs) != 1:
            raise PersidError(f"speaker requires exactly one recording, got {len(inputs)} inputs")
        samples = extract_speaker_samples(
            self._context, inputs[0], speaker, speaker_count=speaker_count, sample_rate=sample_rate
        )
        return Enrollment([name], [replace(sample, person=name) for sample in samples])

    def read_dataset(self, root: str | Path) -> Enrollment:
        """Read `root`: a directory per person, files named after their person, or a manifest."""
        samples, notes = list_enrollment_samples(root)
        splits = {sample.split for sample in samples}
        if "train" in splits and splits & {"dev", "test"}:
            samples = [sample for sample in samples if sample.split in (None, "train")]
            notes.append("only the train split is enrolled, so that the others can test the model")
        for note in notes:
            self._warn(note)
        return self._read_samples(make_names_unique(samples), {})

    def _read_samples(
        self, samples: Sequence[Sample], boxes: Mapping[str, Box], face_number: int | None = None
    ) -> Enrollment:
        """Preprocess `samples` and select their faces. `boxes` selects faces by sample name."""
        recognizer, run_context = self._context.recognizer, self.run_context
        preprocessed_samples = self._preprocess_batches(
            [select_modalities(sample, recognizer.inputs) for sample in samples]
        )
        usable_samples, video_voices = [], []
        for sample in run_context.track_progress(preprocessed_samples, "Reading", len(samples)):
            for note in list_detection_notes(sample):
                self._warn(note)
            sample = sample.drop_empty_sources()
            if sample.face and face_number is not None:
                sample = replace(sample, face=_select_numbered_face(sample, face_number))
            elif sample.face and sample.name in boxes:
                sample = replace(sample, face=find_face_at_box(sample.face, boxes[sample.name]))
                if not sample.face:
                    self._warn(f"Skipped {sample.name}: the selected face is no longer in it.")
            if not self._video_voice and _is_video_audio(sample.voice):
                video_voices.append(sample.select_modality(Modality.VOICE))
                sample = sample.select_modality(Modality.FACE)
            usable_samples.append(sample)
        identify_faces = partial(_identify_faces, recognizer, run_context)
        selection = select_labeled_faces(usable_samples, run_context.cache, identify_faces)
        for note in selection.notes:
            self._warn(note)
        return Enrollment(list_people(samples), selection.samples, video_voices)

    def _preprocess_batches(self, samples: Sequence[Sample]) -> Iterator[Sample]:
        for batch in batched(samples, _BATCH_SIZE, strict=False):
            preprocessing_result = preprocess_samples(
                batch, self.run_context.cache, self._context.detectors
            )
            for error in preprocessing_result.errors:
                if isinstance(error, NoFaceError):
                    self._warn(str(error))
                else:
                    self._report_error(error)
            yield from preprocessing_result.samples

    def _report_error(self, error: UnreadableFileError) -> None:
        if self._on_error is None:
            raise error
        self._on_error(error)

    def _create_embedding_sample(self, embedding: Embedding) -> Sample:
        """Return the sample that `embedding` was computed from; empty if its file has changed."""
        if embedding.file is None:
            raise PersidError(
                f"cannot enroll the embedding of {embedding.sample}, because it has no file; "
                "enroll the image or the recording itself"
            )
        path = Path(embedding.file)
        try:
            check_file_unchanged(embedding)
            if embedding.modality is Modality.VOICE:
                return Sample(embedding.file, voice=AudioSource("", 0.0, path))
            if embedding.time is None:
                return Sample(embedding.file, face=ImageSource("", path))
            return Sample(embedding.file, face=self._find_track_face(path, embedding))
        except UnreadableFileError as error:
            self._report_error(error)
        return Sample(embedding.file)

    def _find_track_face(self, path: Path, embedding: Embedding) -> ImageSource:
        """Return the best frame of the track of the video at `path` that `embedding` describes."""
        encoder = self._context.recognizer.encoders.get(Modality.FACE)
        faces = [
            replace(track.faces[0], span=(track.start, track.end))
            for track in track_faces(path, self._context.detectors, self._context.log)
            if track.start == embedding.time
        ]
        if encoder and faces:  # Several tracks may start at one time.
            vectors = encoder.encode(
                [Sample("frame", face=face) for face in faces], self.run_context
            )
            if vectors.shape[1:] == embedding.vector.shape:
                return faces[np.nan_to_num(vectors @ embedding.vector, nan=-1).argmax()]
        raise UnreadableFileError(str(path), f"the model finds no face at {embedding.time} s")


def _is_video_audio(source: AudioSource | None) -> bool:
    return bool(source and source.path and is_video(source.path))


def _validate_face_number(face_number: int, samples: Sequence[Sample]) -> None:
    if not isinstance(face_number, int) or face_number < 1:
        raise PersidError(f"face must be an integer of at least 1, got {face_number!r:.40}")
    faces = [sample.face for sample in samples if sample.face]
    if len(faces) != 1 or (faces[0].path and is_video(faces[0].path)):
        input_text = "a video" if len(faces) == 1 else f"{len(faces)} photos or videos"
        raise PersidError(f"face requires exactly one photo, got {input_text}")


def _select_numbered_face(sample: Sample, face_number: int) -> ImageSource:
    assert sample.face is not None
    faces = (sample.face, *sample.face.other_faces)
    if face_number > len(faces):
        raise PersidError(
            f"face must be at most {len(faces)}, the number of faces in "
            f"{sample.face.path or sample.name}, got {face_number}"
        )
    return replace(faces[face_number - 1], other_faces=())


def _identify_faces(
    recognizer: Recognizer, context: RunContext, samples: Sequence[Sample]
) -> list[str | None]:
    if not (samples and recognizer.calibrated and recognizer.people):
        return [None] * len(samples)
    columns = recognizer.score(samples, context).get_identified_indices()
    return [recognizer.people[column] if column >= 0 else None for column in columns]
