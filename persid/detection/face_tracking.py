"""Face tracking over the sampled frames of a video.

A detection extends a track if it lies near the predicted position and resembles the track's last
observation. A shot boundary ends every track. An uncertain match starts a new track, because two
tracks of one person are harmless whereas one track of two people causes a misidentification.
"""

import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import batched, chain
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from persid.core.context import Logger
from persid.core.hashing import compute_fingerprint
from persid.core.parallel import prefetch, thread_imap
from persid.core.sample import Box, ImageSource
from persid.detection.cascade import Cascade
from persid.detection.detectors import Detectors
from persid.detection.faces import FaceDetection, FaceDetector, Size, compute_prominence
from persid.detection.track_verification import TrackIdentity
from persid.detection.yunet import YuNet
from persid.media.image_decoder import LazyImage
from persid.media.image_warping import scale_box, warp_square
from persid.media.media_type import probe_video
from persid.media.video import VideoFrame, sample_frames

FRAME_RATE = 4
CASCADE_FRAME_RATE = 1  # The cascade takes about 30 times as long per frame as YuNet.
CROPS_PER_TRACK = 3

_PREFETCH_FRAME_COUNT = 8
_DETECTION_SIZE, _CROPPING_SIZE = 640, 2048  # The maximum longer side of a frame for each purpose.

_PATCH_SIZE, _MAX_PATCH_SHIFT = 32, 3  # Both values are in pixels of the appearance patch.
# The patch size in face sizes. It includes hair and collar, which also distinguish people.
_PATCH_CONTEXT = 1.3
_MAX_USEFUL_FACE_WIDTH = 100  # A wider face has no higher quality.
# The size limit in pixels, and the crop size in face sizes.
_MAX_CROP_SIZE, _CROP_CONTEXT = 256, 2.0

# Reached by about 0.1% of pairs of different people under equal conditions.
MIN_APPEARANCE_SIMILARITY = 0.7
_MAX_DISPLACEMENT = 2.0  # The distance from the predicted position, in face widths.
_MAX_SIZE_RATIO = 1.5  # The ratio of face sizes in consecutive observations.
_MAX_OCCLUSION_SECONDS = 1.0
_MIN_SHOT_CHANGE = 25.0  # The mean absolute difference in gray levels at a shot boundary.
_MIN_SHOT_CHANGE_RATIO = 3.0  # The ratio of that difference to the previous one.


@dataclass(frozen=True)
class FaceTrack:
    """One continuous appearance of a face, from `start` to `end` in seconds."""

    start: float
    end: float
    faces: tuple[ImageSource, ...]  # Preprocessed crops, in descending order of quality.
    weight: float = 0.0  # The face's prominence, integrated over its screen time.


@dataclass(frozen=True)
class TrackObservation:
    """A face detection in one frame, with its appearance and quality."""

    detection: FaceDetection
    frame_size: Size
    appearance: NDArray[np.float32]  # A high-pass filtered patch.
    quality: float  # The value is comparable only within one track.

    @classmethod
    def from_detection(cls, detection: FaceDetection, image: LazyImage) -> Self:
        """Measure the appearance and quality of `detection` in `image`."""
        box = detection.box
        size = _PATCH_CONTEXT * max(box.width, box.height)
        region = Box.from_center(*box.center, size, size, box.tilt)
        patch = image.crop_square(region, 2 * _PATCH_SIZE).convert("L")
        inner_slice = slice(_PATCH_SIZE // 2, -_PATCH_SIZE // 2)
        pixels = np.asarray(patch, np.float32)[inner_slice, inner_slice]
        # The detector's score falls with yaw, and motion blurs only one direction.
        sharpness = min(float(np.abs(np.diff(pixels, 2, axis)).mean()) for axis in (0, 1))
        quality = detection.score**4 * min(box.width, _MAX_USEFUL_FACE_WIDTH) * sharpness**0.5
        patch = patch.reduce(2)
        edges = np.asarray(patch, np.float32) - np.asarray(patch.filter(ImageFilter.BoxBlur(3)))
        return cls(detection, image.size, edges, quality)

    @property
    def center(self) -> complex:
        """The center of the box, as x + iy."""
        return complex(*self.detection.box.center)

    def compute_similarity(self, other: TrackObservation) -> float:
        """Return the peak normalized cross-correlation with `other.appearance`."""
        inner_slice = slice(_MAX_PATCH_SHIFT, -_MAX_PATCH_SHIFT)
        template = self.appearance[inner_slice, inner_slice]
        windows = sliding_window_view(other.appearance, template.shape).reshape(-1, template.size)
        norms = np.linalg.norm(windows, axis=1) * np.linalg.norm(template)
        return float((windows @ template.ravel() / (norms + 1e-6)).max())


_ObservedFrame = tuple[VideoFrame, LazyImage, list[TrackObservation]]


class FaceCrop(NamedTuple):
    """A face with its surroundings at the video's resolution, and its position in `pixels`."""

    quality: float
    pixels: NDArray[np.uint8]
    detection: FaceDetection

    @classmethod
    def from_observation(cls, observation: TrackObservation, frame: Image.Image) -> Self:
        """Crop `observation` from `frame`, which may have a higher resolution."""
        box, score, landmarks = observation.detection
        zoom = frame.width / observation.frame_size[0]
        region_size = _CROP_CONTEXT * max(box.width, box.height)
        region = Box.from_center(*box.center, region_size, region_size)
        size = max(1, min(_MAX_CROP_SIZE, round(region_size * zoom)))
        pixels = np.asarray(warp_square(frame, scale_box(region, zoom), size))
        box = box._replace(left=box.left - region.left, top=box.top - region.top)
        landmarks = landmarks and tuple(
            ((x - region.left) * size / region_size, (y - region.top) * size / region_size)
            for x, y in landmarks
        )
        detection = FaceDetection(scale_box(box, size / region_size), score, landmarks)
        return cls(observation.quality, pixels, detection)

    def confirm_face(self, detector: FaceDetector, path: Path) -> ImageSource | None:
        """Rerun `detector` for landmarks at the crop's resolution. Return None if that fails."""
        detection: FaceDetection | None = self.detection
        if isinstance(detector, YuNet):
            image = LazyImage(ImageSource("", array=self.pixels))
            detection = detector.redetect(image, self.detection)
        return detection and create_face_source(self.pixels, detection, path)


@dataclass(eq=False)
class _ActiveTrack:
    """A track that later frames may extend."""

    start: float
    last_observation: TrackObservation
    verified_observation: TrackObservation  # The latest one whose identity is certain.
    identity: TrackIdentity | None  # It is None for a detector without landmarks.
    end: float = 0.0
    velocity: complex = 0j  # The center's displacement between the last two observations.
    weight: float = 0.0
    crops: list[FaceCrop] = field(default_factory=list)  # In descending order of quality.

    @classmethod
    def from_observation(
        cls, start: float, observation: TrackObservation, image: LazyImage
    ) -> Self:
        landmarks = observation.detection.landmarks
        identity = TrackIdentity(image, landmarks) if landmarks else None
        return cls(start, observation, observation, identity)

    def verify_identity(self, observation: TrackObservation, image: LazyImage) -> bool:
        """Return whether `observation`, which matches the last one, is still the same person."""
        if not (self.identity and (landmarks := observation.detection.landmarks)):
            return True
        if self.verified_observation.compute_similarity(observation) > MIN_APPEARANCE_SIMILARITY:
            return True
        is_match, is_confident = self.identity.match_face(image, landmarks)
        if is_confident:
            self.verified_observation = observation
        return is_match

    def compute_affinity(self, observation: TrackObservation) -> float:
        """Return a score that is positive if `observation` may extend this track."""
        widths = self.last_observation.detection.box.width, observation.detection.box.width
        displacement = observation.center - self.last_observation.center
        distance = min(abs(displacement), abs(displacement - self.velocity))
        relative_distance = distance / (_MAX_DISPLACEMENT * max(widths))
        if relative_distance > 1 or max(widths) > _MAX_SIZE_RATIO * min(widths):
            return 0.0
        similarity = self.last_observation.compute_similarity(observation)
        return (similarity - MIN_APPEARANCE_SIMILARITY) * (2 - relative_distance)

    def add_observation(
        self,
        observation: TrackObservation,
        frame: VideoFrame,
        get_frame_image: Callable[[], Image.Image],
    ) -> None:
        self.velocity = observation.center - self.last_observation.center
        self.last_observation, self.end = observation, frame.end
        prominence = compute_prominence(observation.detection.box, observation.frame_size)
        self.weight += prominence * (frame.end - frame.start)
        # A crop requires converting the whole frame, which a gain under 5% does not justify.
        if len(self.crops) < CROPS_PER_TRACK or observation.quality > 1.05 * self.crops[-1].quality:
            crops = [*self.crops, FaceCrop.from_observation(observation, get_frame_image())]
            self.crops = heapq.nlargest(CROPS_PER_TRACK, crops, key=lambda crop: crop.quality)


def track_faces(
    path: Path, detectors: Detectors, logger: Logger | None = None
) -> Iterator[FaceTrack]:
    """Yield each face track of a video as it ends, so that memory is independent of the length.

    Faces are detected in a video even if `detectors.detect_faces` is False.
    """
    if detectors.face is None:
        return
    for track in _build_tracks(path, detectors.face, logger or Logger()):
        faces = [crop.confirm_face(detectors.face, path) for crop in track.crops]
        if any(faces):
            start, end = round(track.start, 3), round(track.end, 3)
            yield FaceTrack(start, end, tuple(filter(None, faces)), track.weight)


def create_face_source(
    pixels: NDArray[np.uint8], detection: FaceDetection, path: Path
) -> ImageSource:
    """Return a preprocessed source for `detection` in `pixels`, a crop of the video at `path`."""
    box, score, landmarks = detection
    digest = compute_fingerprint(pixels)
    return ImageSource(digest, path, pixels, box, landmarks, score, preprocessed=True)


def _build_tracks(path: Path, detector: FaceDetector, logger: Logger) -> Iterator[_ActiveTrack]:
    tracks: list[_ActiveTrack] = []
    shot_detector = _ShotBoundaryDetector()
    for frame, image, observations in _detect_in_frames(path, detector, logger):
        is_new_shot = shot_detector.detect_boundary(image.initial.image)
        min_end = math.inf if is_new_shot else frame.start - _MAX_OCCLUSION_SECONDS
        yield from (track for track in tracks if track.end < min_end)
        tracks = [track for track in tracks if track.end >= min_end]
        get_frame_image = cache(lambda frame=frame: Image.fromarray(frame.to_rgb(_CROPPING_SIZE)))
        matches = _match_observations(tracks, observations)
        for index, observation in enumerate(observations):
            track = matches.get(index)
            if track and not track.verify_identity(observation, image):
                tracks.remove(track)
                yield track
                track = None
            if track is None:
                tracks.append(
                    track := _ActiveTrack.from_observation(frame.start, observation, image)
                )
            track.add_observation(observation, frame, get_frame_image)
    yield from tracks


def _detect_in_frames(
    path: Path, detector: FaceDetector, logger: Logger
) -> Iterator[_ObservedFrame]:
    """Run `detector` on pairs of frames of `path` on every core, while later frames are decoded."""
    frame_rate = CASCADE_FRAME_RATE if isinstance(detector, Cascade) else FRAME_RATE

    def decode_frames() -> Iterator[tuple[VideoFrame, LazyImage]]:
        for frame in sample_frames(path, frame_rate):
            yield frame, LazyImage(ImageSource("", array=frame.to_rgb(_DETECTION_SIZE)))

    def observe_pair(pair: Sequence[tuple[VideoFrame, LazyImage]]) -> Iterator[_ObservedFrame]:
        frames, images = zip(*pair, strict=True)
        return zip(frames, images, _observe_faces(detector, images), strict=True)

    video = probe_video(path)
    frame_count = math.ceil(video.duration * frame_rate) if video else 0
    pairs = batched(prefetch(decode_frames(), _PREFETCH_FRAME_COUNT), 2, strict=False)
    results = chain.from_iterable(thread_imap(observe_pair, pairs))
    return logger.track_progress(results, "Detecting faces", frame_count or None)


def _observe_faces(
    detector: FaceDetector, images: Sequence[LazyImage]
) -> list[list[TrackObservation]]:
    """Return the observations in each of `images`, which are consecutive frames.

    After the first frame, YuNet searches only around the previous faces, which is several times
    faster. It searches the whole frame if it loses one, or if the shot may have changed.
    """
    observations: list[list[TrackObservation]] = []
    shot_detector = _ShotBoundaryDetector()
    for image in images:
        is_new_shot = shot_detector.detect_boundary(image.initial.image)
        detections = None
        if observations and isinstance(detector, YuNet) and not is_new_shot:
            detections = _redetect_faces(detector, image, observations[-1])
        if detections is None:
            detections = detector.detect(image, is_video_frame=True)
        observations.append(
            [TrackObservation.from_detection(detection, image) for detection in detections]
        )
    return observations


def _redetect_faces(
    detector: YuNet, image: LazyImage, previous_observations: list[TrackObservation]
) -> list[FaceDetection] | None:
    """Locate `previous_observations` in `image`. Return None if one is lost or two coincide."""
    detections: list[FaceDetection] = []
    for observation in previous_observations:
        detection = detector.redetect(image, observation.detection)
        if detection is None or any(
            math.dist(detection.box.center, other_detection.box.center)
            < other_detection.box.width / 2
            for other_detection in detections
        ):
            return None
        detections.append(detection)
    return detections


def _match_observations(
    tracks: list[_ActiveTrack], observations: list[TrackObservation]
) -> dict[int, _ActiveTrack]:
    """Map indices of `observations` to the `tracks` that they extend, greedily by affinity."""
    candidates = [
        (track.compute_affinity(observation), track_index, observation_index)
        for track_index, track in enumerate(tracks)
        for observation_index, observation in enumerate(observations)
    ]
    matches: dict[int, int] = {}
    for affinity, track_index, observation_index in sorted(candidates, reverse=True):
        if (
            affinity > 0
            and observation_index not in matches
            and track_index not in matches.values()
        ):
            matches[observation_index] = track_index
    return {index: tracks[track_index] for index, track_index in matches.items()}


class _ShotBoundaryDetector:
    """Detects a large change of the whole frame that is also abrupt, unlike a camera pan."""

    def __init__(self) -> None:
        self._thumbnail: np.ndarray | None = None
        self._change = 0.0

    def detect_boundary(self, image: Image.Image) -> bool:
        """Return whether `image`, the next frame, starts a new shot."""
        previous_thumbnail, previous_change = self._thumbnail, self._change
        self._thumbnail = np.asarray(
            image.resize((16, 16), Image.Resampling.BOX, reducing_gap=2), np.float32
        )
        if previous_thumbnail is not None:
            self._change = float(np.abs(self._thumbnail - previous_thumbnail).mean())
        return self._change > max(_MIN_SHOT_CHANGE, _MIN_SHOT_CHANGE_RATIO * previous_change)
