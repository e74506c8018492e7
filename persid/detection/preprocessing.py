"""Preprocessing between files and models: decode each source, run its detector, collect errors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched

import numpy as np
from PIL import Image

from persid.core.cache import Arrays, Cache
from persid.core.errors import UnreadableFileError
from persid.core.hashing import compute_file_digest, compute_fingerprint
from persid.core.parallel import thread_map
from persid.core.sample import AudioSource, Box, ImageSource, Sample
from persid.detection.detectors import DEFAULT_DETECTORS, Detectors
from persid.detection.faces import (
    THUMBNAIL_SIZE,
    FaceDetector,
    Size,
    compute_prominence,
    is_crop_shaped,
    is_face_crop,
)
from persid.detection.track_grouping import detect_main_faces
from persid.detection.voice_activity import mark_speech
from persid.media.audio import index_audio_file
from persid.media.face_crops import align_face, crop_face, is_slow_to_decode
from persid.media.file_checks import format_error_cause, read_header
from persid.media.image_decoder import LazyImage
from persid.media.media_type import is_video

_CACHE_VERSION = 2
_BATCH_SIZE = 1024  # The number of samples per batch, which bounds the task queue.


class NoFaceError(UnreadableFileError):
    """A valid image or video without a face, which prediction reports as a note."""

    def __init__(self, name: str, cause: str, source: ImageSource | None = None) -> None:
        """Store `source`, the preprocessed source that is marked as empty."""
        super().__init__(name, cause)
        self.source = source


@dataclass(frozen=True)
class PreprocessingResult:
    """The usable samples, and errors named by the file's path or by the array's sample."""

    samples: list[Sample]
    errors: list[UnreadableFileError]

    @cached_property
    def faces_by_digest(self) -> Mapping[str, list[ImageSource]]:
        """All faces of each uncropped image, with the dominant face first."""
        faces = (sample.face for sample in self.samples if sample.face and sample.face.box)
        return {face.digest: [face, *face.other_faces] for face in faces}


def preprocess_samples(
    samples: Sequence[Sample],
    cache: Cache,
    detectors: Detectors = DEFAULT_DETECTORS,
    keep_faceless: bool = False,
) -> PreprocessingResult:
    """Decode `samples` in order, dropping unusable sources and samples left without a source.

    With `keep_faceless`, an image without a face remains as an empty source, so that an
    evaluation counts it as a trial.
    """

    def preprocess_sample(sample: Sample) -> tuple[Sample, list[UnreadableFileError]]:
        face, voice, errors = None, None, []
        for source in (sample.face, sample.voice):
            try:
                if isinstance(source, AudioSource) and detectors.speech:
                    audio = _preprocess_audio(source, sample.name, cache)
                    voice = mark_speech(audio, detectors.speech, cache)
                elif isinstance(source, ImageSource) and detectors.face:
                    face = _preprocess_image(source, sample, cache, detectors)
            except UnreadableFileError as error:
                if keep_faceless and isinstance(error, NoFaceError):
                    face = error.source
                # A new instance releases the traceback.
                errors.append(type(error)(error.name, error.cause))
            except OSError as error:
                name = error.filename or sample.name
                errors.append(UnreadableFileError(name, format_error_cause(error)))
        return replace(sample, face=face, voice=voice), errors

    results = [
        preprocessing_result
        for batch in batched(samples, _BATCH_SIZE, strict=False)
        for preprocessing_result in thread_map(preprocess_sample, batch)
    ]
    unique_errors = {str(error): error for _, errors in results for error in errors}
    return PreprocessingResult(
        [sample for sample, _ in results if sample.face or sample.voice],
        list(unique_errors.values()),
    )


def detect_dominant_face(
    source: ImageSource, name: str, cache: Cache, detector: FaceDetector | None
) -> ImageSource:
    """Return the most prominent face of an image, with the rest as its `other_faces`.

    Without a `detector`, the whole image is the face. `name` identifies an array in errors.
    """
    image = LazyImage(source)
    # A file is hashed only if an earlier run may have cached a result that is slow to compute.
    if source.path and cache.directory and (detector or is_slow_to_decode(source)):
        read_header(source.path)  # This call rejects a named pipe.
        file_digest = compute_file_digest(source.path)
        key = ("faces", _CACHE_VERSION, file_digest, detector and detector.version)
        cache_entry = cache.get_or_compute(key, lambda: _analyze_image(source, image, detector))
    else:
        cache_entry = _analyze_image(source, image, detector)

    source = replace(source, digest=cache_entry["digest"].tobytes().hex(), preprocessed=True)
    size = tuple(cache_entry["size"].tolist())
    faces = [_parse_face_row(source, row, size) for row in cache_entry["faces"].round(2).tolist()]
    faces.sort(key=lambda face: -face.prominence)
    if not faces:
        empty_source = replace(source, empty=True)
        if detector and not (is_crop_shaped(size) or max(size) <= THUMBNAIL_SIZE):
            raise NoFaceError(str(source.path or name), "no face found", empty_source)
        if cache_entry["blank"][0] or (detector and not detector.misses_crops):
            return empty_source
        faces = [replace(source, unconfirmed=detector is not None)]
    elif len(faces) == 1 and faces[0].box and is_face_crop(faces[0].box, size):
        faces = [replace(faces[0], box=None)]
    if image.is_decoded:  # Caching the crops now avoids decoding the image again for a model.
        for face in faces:
            (align_face if face.landmarks else crop_face)(face, cache, image)
    return replace(faces[0], other_faces=tuple(faces[1:]))


def _preprocess_audio(source: AudioSource, name: str, cache: Cache) -> AudioSource:
    if source.path is not None and not source.digest:
        return index_audio_file(source.path, cache)
    if source.array is not None and not (source.array.size and np.isfinite(source.array).all()):
        raise UnreadableFileError(name, "the recording is empty or has samples that are not finite")
    return source


def _preprocess_image(
    source: ImageSource, sample: Sample, cache: Cache, detectors: Detectors
) -> ImageSource | None:
    if source.preprocessed or source.box:
        return source
    if source.path is None or not is_video(source.path):
        detector = detectors.face if detectors.detect_faces else None
        return detect_dominant_face(source, sample.name, cache, detector)
    if faces := detect_main_faces(source.path, detectors, cache):
        return replace(faces[0], other_faces=tuple(faces[1:]))
    if sample.voice and detectors.speech:
        return None
    # Reports show this image, because they cannot show a video file.
    placeholder = np.zeros((1, 1, 3), np.uint8)
    digest = compute_file_digest(source.path)
    empty_source = ImageSource(digest, source.path, placeholder, empty=True, preprocessed=True)
    raise NoFaceError(str(source.path), "no face found", empty_source)


def _analyze_image(source: ImageSource, image: LazyImage, detector: FaceDetector | None) -> Arrays:
    """Return the cache entry of `image`. Its digest covers the pixels, whatever the file format."""
    pixels = image.initial.image
    faces = detector.detect(image) if detector else []
    rows = [[*face.box, 100 * face.score, *np.ravel(face.landmarks or ())] for face in faces]
    digest = source.digest or compute_fingerprint(np.asarray(pixels))
    return {
        "digest": np.frombuffer(bytes.fromhex(digest), np.uint8),
        "size": np.array(image.size, np.float64),
        "faces": np.array(rows, np.float64),
        "blank": np.array([not faces and _is_blank(pixels)]),
    }


def _parse_face_row(source: ImageSource, row: list[float], size: Size) -> ImageSource:
    box, landmarks = Box(*row[:5]), tuple(zip(row[6::2], row[7::2], strict=True))
    return replace(
        source,
        box=box,
        score=round(row[5] / 100, 4),
        landmarks=landmarks or None,
        prominence=compute_prominence(box, size),
    )


def _is_blank(image: Image.Image) -> bool:
    """Return whether `image` is uniform, a smooth gradient or pure noise."""
    gray_pixels = np.asarray(image.resize((80, 80), Image.Resampling.BICUBIC)).mean(axis=2) / 255
    # Immerkaer's noise estimate. Averaging 8×8 blocks reduces the noise by a factor of 8.
    noise = np.median(np.abs(np.diff(np.diff(gray_pixels, 2, 0), 2, 1))) / (6 * 0.6745)
    block_means = gray_pixels.reshape(10, 8, 10, 8).mean(axis=(1, 3))
    curvature = sum(np.abs(np.diff(block_means, 2, axis)).mean() for axis in (0, 1))
    return bool(curvature < 0.004 + noise)
