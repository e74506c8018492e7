"""Grouping of a video's face tracks by person, and selection of the video's main faces.

Every shot boundary ends a track, so the longest track may belong to a bystander. The main person is
the one whose tracks have the largest total weight.
"""

import heapq
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from persid.core.cache import Arrays, Cache
from persid.core.hashing import compute_file_digest
from persid.core.interfaces import Vectors
from persid.core.sample import Box, ImageSource
from persid.detection.detectors import Detectors
from persid.detection.face_tracking import (
    MIN_APPEARANCE_SIMILARITY,
    FaceTrack,
    TrackObservation,
    create_face_source,
    track_faces,
)
from persid.detection.faces import FaceDetection
from persid.media.image_decoder import LazyImage
from persid.onnx_models.sface import MIN_MATCH_COSINE, embed_faces

_CACHE_VERSION = 4
_MAX_GROUP_COUNT = 64  # The limit bounds the memory for a long video of a crowd.
_MAX_MAIN_FACE_COUNT = 4


@dataclass(eq=False)
class TrackGroup:
    """The tracks of one person: the one with the largest weight, and their total `weight`."""

    best_track: FaceTrack
    weight: float = 0.0

    def add_track(self, track: FaceTrack) -> None:
        """Count `track` as this person's."""
        self.weight += track.weight
        if track.weight > self.best_track.weight:
            self.best_track = track


class TrackGrouper:
    """Assigns each track to the most similar group so far, or else to a new group.

    Faces with landmarks are compared by their SFace embeddings. The cascade must not require
    a pretrained network, so its faces are compared by their pixels, which joins fewer tracks.
    """

    def __init__(self) -> None:
        self._descriptors: dict[TrackGroup, Vectors | TrackObservation] = {}

    @property
    def groups(self) -> list[TrackGroup]:
        """The groups in the order of their first tracks."""
        return list(self._descriptors)

    def add_track(self, track: FaceTrack, cache: Cache) -> TrackGroup:
        """Add `track` to a group, and return that group."""
        descriptor = _compute_descriptor(track, cache)
        margins = {
            group: _compute_margin(descriptor, group_descriptor)
            for group, group_descriptor in self._descriptors.items()
        }
        group = max(margins, key=margins.__getitem__, default=None)
        if group is None or margins[group] < 0:
            if len(self._descriptors) == _MAX_GROUP_COUNT:
                del self._descriptors[min(self._descriptors, key=lambda group: group.weight)]
            group = TrackGroup(track)
            self._descriptors[group] = descriptor
        elif isinstance(descriptor, np.ndarray):
            self._descriptors[group] = descriptor + np.asarray(self._descriptors[group])
        group.add_track(track)
        return group


def detect_main_faces(path: Path, detectors: Detectors, cache: Cache) -> list[ImageSource]:
    """Return the best crop of each prominent person in the video at `path`, the main one first."""

    def compute_entry() -> Arrays:
        grouper = TrackGrouper()
        for track in track_faces(path, detectors):
            grouper.add_track(track, Cache())
        groups = heapq.nlargest(
            _MAX_MAIN_FACE_COUNT, grouper.groups, key=lambda group: group.weight
        )
        cache_entry: Arrays = {}
        for index, group in enumerate(groups):
            track, face, weight = group.best_track, group.best_track.faces[0], group.weight
            assert face.array is not None and face.box is not None
            if index == 1 and face.landmarks is None:  # All the other groups may be one person.
                weight = sum(group.weight for group in grouper.groups if group is not groups[0])
            landmarks = np.ravel(face.landmarks or ())
            row = [weight, track.start, track.end, face.score, *face.box, *landmarks]
            cache_entry |= {
                f"pixels {index}": face.array,
                f"face {index}": np.array(row, np.float64),
            }
        return cache_entry

    detector_version = detectors.face and detectors.face.version
    key = ("video", _CACHE_VERSION, compute_file_digest(path), detector_version)
    cache_entry = cache.get_or_compute(key, compute_entry)
    faces = []
    for index in range(len(cache_entry) // 2):
        weight, start, end, score, *row = cache_entry[f"face {index}"].tolist()
        landmarks = tuple(zip(row[5::2], row[6::2], strict=True))
        detection = FaceDetection(Box(*row[:5]), score, landmarks or None)
        face = create_face_source(cache_entry[f"pixels {index}"], detection, path)
        faces.append(replace(face, prominence=weight, span=(start, end)))
    return faces


def _compute_descriptor(track: FaceTrack, cache: Cache) -> Vectors | TrackObservation:
    face = track.faces[0]
    if face.landmarks is not None:
        return np.asarray(embed_faces(track.faces, cache).mean(axis=0))
    assert face.box is not None
    return TrackObservation.from_detection(FaceDetection(face.box, 1.0), LazyImage(face))


def _compute_margin(
    first_descriptor: Vectors | TrackObservation, second_descriptor: Vectors | TrackObservation
) -> float:
    """Return the similarity of `first_descriptor` and `second_descriptor` minus the threshold."""
    if isinstance(first_descriptor, TrackObservation):
        assert isinstance(second_descriptor, TrackObservation)
        return first_descriptor.compute_similarity(second_descriptor) - MIN_APPEARANCE_SIMILARITY
    assert isinstance(second_descriptor, np.ndarray)
    cosine = (
        first_descriptor
        @ second_descriptor
        / (np.linalg.norm(first_descriptor) * np.linalg.norm(second_descriptor))
    )
    return float(cosine) - MIN_MATCH_COSINE
