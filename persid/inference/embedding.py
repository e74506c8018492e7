"""Embedding every face and recording of a list of samples, in bounded batches."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from persid.backends.base import l2_normalize
from persid.calibration.pair_scorer import create_pair_scorer
from persid.core.cache import Cache
from persid.core.context import RunContext
from persid.core.errors import PersidError, UnreadableFileError
from persid.core.hashing import compute_file_digest, compute_fingerprint
from persid.core.interfaces import Encoder, Vectors
from persid.core.parallel import thread_map
from persid.core.sample import SAMPLE_RATE, AudioSource, ImageSource, Modality, Sample
from persid.data.sample_hashes import compute_sample_hash
from persid.detection.face_tracking import track_faces
from persid.detection.preprocessing import NoFaceError, preprocess_samples
from persid.encoders.face_quality import MIN_FACE_QUALITY, assess_faces
from persid.features.bandwidth import is_narrowband
from persid.formats.embeddings import Embedding, Embeddings, FileStatus, SourceFile
from persid.inference.context import InferenceContext
from persid.inference.inputs import (
    MEDIA_NOUNS,
    create_samples,
    list_input_files,
    select_modalities,
    split_into_batches,
)
from persid.media.face_crops import load_faces
from persid.media.file_checks import read_header
from persid.media.media_type import describe_unused_audio_tracks, is_video
from persid.media.speech_segments import get_speech_duration
from persid.store.codec import serialize_object
from persid.store.encoder_ids import compute_encoder_id

THUMBNAIL_SIZE = 96
EMPTY_FILE_CAUSES = {Modality.FACE: "no face found", Modality.VOICE: "no speech found"}

_ENCODING_BATCH_SIZE = 64
_UNIFORM_MATCH_RATE = 0.001  # The target fraction of normal faces that match a uniform image.


@dataclass(frozen=True)
class SampleEmbeddings:
    """The embeddings and messages of one sample."""

    name: str
    rows: list[Embedding] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Only readable files have an entry.
    source_files: dict[Modality, SourceFile] = field(default_factory=dict)
    # These hashes detect overlap with the training data.
    sample_hashes: set[str] = field(default_factory=set)


class _Detection(NamedTuple):
    """A face or a voice to encode, with the result that receives its row."""

    result: SampleEmbeddings
    sample: Sample  # The sample has exactly one modality.
    file: str | None
    time: float | None = None


@dataclass(frozen=True)
class Embedder:
    """Decodes samples, detects their faces and speech, and encodes them.

    Attributes:
        context: The model's detectors and logger.
        encoders: The encoder of each modality to embed.
        for_verification: Whether to embed only each sample's dominant face, with test-time
            augmentation, and to skip hashing the files.
    """

    context: InferenceContext
    encoders: Mapping[Modality, Encoder]
    for_verification: bool = False

    @classmethod
    def from_context(
        cls, context: InferenceContext, only: str | None = None, for_verification: bool = False
    ) -> Self:
        """Return an embedder with the model's encoders, or with the one that `only` names."""
        modalities, available_encoders = (
            context.resolve_modalities(only),
            context.recognizer.encoders,
        )
        encoders = {
            modality: available_encoders[modality]
            for modality in Modality
            if modality in modalities and modality in available_encoders
        }
        if not encoders:
            media_description = " and ".join(
                MEDIA_NOUNS[modality] for modality in sorted(modalities)
            )
            raise PersidError(
                f"this model scores {media_description} frame by frame, and produces no embedding. "
                "Omit model (--model) to use the pretrained encoders"
            )
        return cls(context, encoders, for_verification)

    @cached_property
    def encoder_ids(self) -> Mapping[Modality, str]:
        """The id of each encoder."""
        return {
            modality: compute_encoder_id(encoder) for modality, encoder in self.encoders.items()
        }

    @cached_property
    def detectors_id(self) -> str:
        """A hash of the detectors' types and settings."""
        return compute_fingerprint(serialize_object(self.context.detectors)[0])[:12]

    def iterate_sample_embeddings(
        self, samples: Sequence[Sample], after_batch: Callable[[], object] = lambda: None
    ) -> Iterator[SampleEmbeddings]:
        """Yield a result for each of `samples`, which have unique names, even unreadable ones.

        `after_batch` is called whenever all the results that were computed have been consumed.
        """
        samples = [select_modalities(sample, frozenset(self.encoders)) for sample in samples]
        if samples and not any(sample.face or sample.voice for sample in samples):
            media_description = " or ".join(MEDIA_NOUNS[modality] for modality in self.encoders)
            raise PersidError(f"the inputs contain no {media_description}")

        def generate_results() -> Iterator[SampleEmbeddings]:
            for batch in split_into_batches([[sample] for sample in samples]):
                yield from self._embed_batch([sample for [sample] in batch])
                after_batch()

        return self.context.log.track_progress(generate_results(), "Embedding", len(samples))

    def collect_embeddings(self, samples: Sequence[Sample]) -> Embeddings:
        """Return the combined results of `iterate_sample_embeddings` for `samples`."""
        results = list(self.iterate_sample_embeddings(samples))
        return Embeddings(
            tuple(row for sample_embeddings in results for row in sample_embeddings.rows),
            tuple(error for sample_embeddings in results for error in sample_embeddings.errors),
            tuple(note for sample_embeddings in results for note in sample_embeddings.notes),
            tuple(
                file
                for sample_embeddings in results
                for file in sample_embeddings.source_files.values()
            ),
            self.detectors_id,
        )

    def _embed_batch(self, samples: Sequence[Sample]) -> Iterable[SampleEmbeddings]:
        run_context = self.context.create_run_context()
        results = {sample.name: SampleEmbeddings(sample.name) for sample in samples}
        if not self.for_verification:
            # Hashing before decoding ensures that a concurrent change is detected later.
            for sample, files in zip(samples, thread_map(_hash_sources, samples), strict=True):
                results[sample.name].source_files.update(files)
        remaining_samples = []
        for sample in samples:
            if sample.face and sample.face.path and is_video(sample.face.path):
                self._embed_face_tracks(sample, results[sample.name])
                sample = replace(sample, face=None)
            remaining_samples.append(sample)
        preprocessing_result = preprocess_samples(
            remaining_samples, run_context.cache, self.context.detectors
        )
        results_by_name = {
            str(source.path or sample.name): (results[sample.name], modality)
            for sample in remaining_samples
            for modality, source in iterate_sources(sample)
        }
        for error in preprocessing_result.errors:
            sample_embeddings, modality = results_by_name.get(error.name) or next(
                iter(results_by_name.values())
            )
            if isinstance(error, NoFaceError):
                sample_embeddings.notes.append(str(error))
            else:
                sample_embeddings.errors.append(str(error))
                sample_embeddings.source_files.pop(modality, None)

        for modality in self.encoders:
            detections = [
                detection
                for sample in preprocessing_result.samples
                if sample.has_modality(modality)
                for detection in self._list_detections(
                    sample.select_modality(modality), results[sample.name]
                )
            ]
            for batch in batched(detections, _ENCODING_BATCH_SIZE, strict=False):
                self._encode_detections(modality, batch, run_context)
        return results.values()

    def _list_detections(self, sample: Sample, result: SampleEmbeddings) -> list[_Detection]:
        """Return what to encode of a preprocessed `sample` that has one modality."""
        [(modality, source)], file = iterate_sources(sample), _get_file(sample)
        result.sample_hashes.add(compute_sample_hash(source))
        if sample.voice and source.path and (note := describe_unused_audio_tracks(source.path)):
            result.notes.append(note)
        if source.empty:
            result.notes.append(f"{file or sample.name}: {EMPTY_FILE_CAUSES[modality]}")
            return []
        other_faces = sample.face.other_faces if sample.face and not self.for_verification else ()
        samples = [sample, *(replace(sample, face=face) for face in other_faces)]
        return [_Detection(result, detected_sample, file) for detected_sample in samples]

    def _embed_face_tracks(self, sample: Sample, result: SampleEmbeddings) -> None:
        """Add to `result` a row for each face track of `sample`, the most prominent first."""
        assert sample.face and sample.face.path
        file, weighted_rows = _get_file(sample.select_modality(Modality.FACE)), []
        try:
            for track in track_faces(sample.face.path, self.context.detectors, self.context.log):
                frames = SampleEmbeddings(sample.name, source_files=result.source_files)
                detections = [
                    _Detection(frames, Sample(sample.name, face=face), file, track.start)
                    for face in track.faces
                ]
                run_context = self.context.create_run_context()
                self._encode_detections(Modality.FACE, detections, run_context)
                if rows := [row for row in frames.rows if row.clear] or frames.rows:
                    vector = l2_normalize(np.mean([row.vector for row in rows], axis=0))
                    # A frame's box is relative to a crop, not to the video.
                    weighted_rows.append((track.weight, replace(rows[0], vector=vector, box=None)))
        except UnreadableFileError as error:
            result.errors.append(str(error))
            result.source_files.pop(Modality.FACE, None)
            return
        weighted_rows.sort(key=lambda pair: -pair[0])
        result.rows.extend(row for _, row in weighted_rows[: 1 if self.for_verification else None])
        if not weighted_rows:
            result.notes.append(f"{file or sample.name}: {EMPTY_FILE_CAUSES[Modality.FACE]}")

    def _compute_detail_factors(self, vectors: Vectors) -> Vectors:
        """Return a quality factor that is below 1 for the `vectors` that match a uniform image.

        Faces that have lost their detail converge on that embedding, and so match each other.
        """
        scorer = create_pair_scorer(self.context.recognizer, Modality.FACE)
        unit_vectors = scorer.standardize_embeddings(
            np.vstack([vectors, self._uniform_image_vector])
        )
        excess_cosines = unit_vectors[:-1] @ unit_vectors[-1] - scorer.compute_threshold(
            _UNIFORM_MATCH_RATE
        )
        return np.asarray(1 / (1 + np.fmax(excess_cosines, 0)), np.float32)

    @cached_property
    def _uniform_image_vector(self) -> Vectors:
        image = ImageSource.from_array(np.full((THUMBNAIL_SIZE, THUMBNAIL_SIZE, 3), 128, np.uint8))
        encoder, run_context = self.encoders[Modality.FACE], self.context.create_run_context()
        return encoder.encode([Sample("uniform", face=image)], run_context)

    def _encode_detections(
        self, modality: Modality, detections: Sequence[_Detection], run_context: RunContext
    ) -> None:
        encoder, samples = self.encoders[modality], [detection.sample for detection in detections]
        if modality is Modality.FACE:
            vectors, qualities = assess_faces(
                encoder, samples, run_context, augment=self.for_verification
            )
            if not encoder.rejects_low_quality:
                qualities = qualities * self._compute_detail_factors(vectors)
        elif self.for_verification:
            vectors = encoder.encode_with_augmentation(samples, run_context)
        else:
            vectors = encoder.encode(samples, run_context)
        for index, (sample_embeddings, sample, file, time) in enumerate(detections):
            vector = np.asarray(vectors[index], np.float32)
            if not np.isfinite(vector).all():
                sample_embeddings.notes.append(
                    f"{file or sample.name}: the {modality} is too small or too short to encode"
                )
                continue
            source_file = sample_embeddings.source_files.get(modality)
            digest = source_file.digest if source_file else None
            encoder_id = self.encoder_ids[modality]
            row = Embedding(sample.name, file, modality, encoder_id, vector, digest=digest)
            if voice := sample.voice:
                seconds = round(get_speech_duration(voice), 2)
                narrowband = is_narrowband(voice, run_context.cache)
                row = replace(row, seconds=seconds, narrowband=narrowband, source=voice)
            elif face := sample.face:
                quality = float(qualities[index])
                is_high_quality = quality >= MIN_FACE_QUALITY
                row = replace(row, box=face.box, time=time, clear=is_high_quality, quality=quality)
                if not self.for_verification and (file is None or time is not None):
                    row = replace(row, source=_create_thumbnail(face, run_context.cache))
            sample_embeddings.rows.append(row)


def embed_samples(
    context: InferenceContext,
    *inputs: Any,
    only: str | None = None,
    detect: bool | None = None,
    sample_rate: int = SAMPLE_RATE,
) -> Embeddings:
    """Embed every face and recording in `inputs`. See `Model.embed`."""
    embedder = Embedder.from_context(context.with_face_detection(detect), only)
    return embedder.collect_embeddings(create_samples(inputs, sample_rate))


def iterate_sources(sample: Sample) -> Iterator[tuple[Modality, ImageSource | AudioSource]]:
    """Yield each modality that `sample` has, with its source."""
    for modality, source in ((Modality.FACE, sample.face), (Modality.VOICE, sample.voice)):
        if source:
            yield modality, source


def read_file_status(path: Path) -> FileStatus:
    """Return values that change whenever the file at `path` is written or replaced."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def hash_file(path: Path) -> tuple[str, FileStatus] | None:
    """Return the SHA-256 and the status of the file at `path`, or None if it is unreadable."""
    with suppress(UnreadableFileError, OSError):
        read_header(path)  # This call raises for a pipe, on which hashing would block.
        status = read_file_status(path)
        return compute_file_digest(path), status
    return None


def _hash_sources(sample: Sample) -> dict[Modality, SourceFile]:
    hashes = {file: hash_file(Path(file)) for file in list_input_files([sample])}
    return {
        modality: SourceFile(str(source.path), modality, sample.name, *digest_and_status)
        for modality, source in iterate_sources(sample)
        if (digest_and_status := hashes.get(str(source.path)))
    }


def _create_thumbnail(face: ImageSource, cache: Cache) -> ImageSource:
    return ImageSource.from_array(load_faces([face], THUMBNAIL_SIZE, cache)[0].transpose(1, 2, 0))


def _get_file(sample: Sample) -> str | None:
    return next(iter(list_input_files([sample])), None)
