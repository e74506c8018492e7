"""The faces and speech that the detectors find in probe samples."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from itertools import chain, cycle, islice
from typing import Self

from persid.core.cache import Cache
from persid.core.errors import UnreadableFileError
from persid.core.sample import AudioSource, ImageSource, Sample
from persid.detection.detectors import Detectors
from persid.detection.preprocessing import NoFaceError, preprocess_samples
from persid.inference.inputs import list_source_paths
from persid.inference.results import TrackPrediction
from persid.media.media_type import describe_unused_audio_tracks


@dataclass(frozen=True)
class Detections:
    """The detections in the files of one probe.

    Attributes:
        faces: The faces of the main person.
        voices: The speech of the main person.
        photos: All the faces of each whole photo, the dominant one first.
        tracks: The identified face tracks and speaker turns of each video.
        errors: One message for each file that could not be read.
        notes: Messages about readable files.
    """

    faces: tuple[ImageSource, ...] = ()
    voices: tuple[AudioSource, ...] = ()
    photos: tuple[Sequence[ImageSource], ...] = ()
    tracks: tuple[TrackPrediction, ...] = ()
    errors: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @classmethod
    def concatenate(cls, detection_sets: Sequence[Self]) -> Self:
        """Concatenate each field of `detection_sets`."""
        names = (dataclass_field.name for dataclass_field in fields(cls))
        return cls(
            *(
                tuple(chain(*(getattr(detections, name) for detections in detection_sets)))
                for name in names
            )
        )

    def pair_modalities(self) -> list[Sample]:
        """Pair each face with a voice, repeating the scarcer modality to keep its weight."""
        pairs = zip(cycle(self.faces or [None]), cycle(self.voices or [None]))
        pair_count = max(len(self.faces), len(self.voices))
        return [Sample("probe", None, face, voice) for face, voice in islice(pairs, pair_count)]


def detect_in_samples(
    samples: Sequence[Sample], cache: Cache, detectors: Detectors
) -> dict[str, Detections]:
    """Return the detections of all `samples`, readable or not, by name, which must be unique."""
    preprocessing_result = preprocess_samples(samples, cache, detectors)
    preprocessed_samples = {sample.name: sample for sample in preprocessing_result.samples}
    errors_by_name = defaultdict(list)
    for error in preprocessing_result.errors:
        errors_by_name[error.name].append(error)
    detections = {}
    for sample in samples:
        error_names = [str(path) for path in list_source_paths([sample])] or [sample.name]
        detections[sample.name] = _collect_detections(
            preprocessed_samples.get(sample.name, Sample(sample.name)),
            [error for name in error_names for error in errors_by_name[name]],
        )
    return detections


def list_detection_notes(sample: Sample) -> Iterator[str]:
    """Yield a note for each part of a preprocessed `sample` that no model receives."""
    for source, content in ((sample.face, "face"), (sample.voice, "speech")):
        if source and source.empty:
            yield f"{source.path or sample.name}: no {content} found"
    audio_path = sample.voice.path if sample.voice else None
    if audio_path and (note := describe_unused_audio_tracks(audio_path)):
        yield note


def _collect_detections(sample: Sample, errors: Sequence[UnreadableFileError]) -> Detections:
    usable_sample = sample.drop_empty_sources()
    face, voice = usable_sample.face, usable_sample.voice
    no_face_notes = [str(error) for error in errors if isinstance(error, NoFaceError)]
    return Detections(
        faces=(face,) if face else (),
        voices=(voice,) if voice else (),
        photos=((face, *face.other_faces),) if face and face.box else (),
        errors=tuple(str(error) for error in errors if not isinstance(error, NoFaceError)),
        notes=(*no_face_notes, *list_detection_notes(sample)),
    )
