"""The face detector interface, and the geometry of face boxes within an image."""

import math
from typing import NamedTuple, Protocol

from persid.core.sample import Box, Landmarks
from persid.media.image_decoder import LazyImage

Size = tuple[float, float]
"""The width and height of an image, in pixels."""

THUMBNAIL_SIZE = 200
"""An image whose longer side is at most this may be a face crop, whatever its aspect ratio."""

TINY_IMAGE_SIZE = 112
"""An image whose longer side is at most this has too few pixels to be cropped more tightly."""

_CROP_ASPECT_RATIOS = (0.7, 1.1)  # The range of width over height.
# The fraction of a crop's area that its face covers.
_MIN_CROP_FRACTION, _MIN_TINY_CROP_FRACTION = 0.45, 0.3
_OFF_CENTER_PENALTY = 0.8  # A face at the midpoint of an edge has the weight exp(-penalty).


class FaceDetection(NamedTuple):
    """A detected face. With every detector, `box` extends from the hairline to the chin."""

    box: Box
    score: float  # In [0, 1].
    landmarks: Landmarks | None = None


class FaceDetector(Protocol):
    """A face detector. Implementations are frozen dataclasses marked `@serializable`."""

    @property
    def version(self) -> object:
        """A part of the cache key, which must change whenever the detections change."""

    @property
    def misses_crops(self) -> bool:
        """Whether the detector often misses a face that fills the image."""

    def detect(self, image: LazyImage, is_video_frame: bool = False) -> list[FaceDetection]:
        """Return the faces in `image`, in any order.

        With `is_video_frame`, an image without a confident face is not searched again.
        """


def is_crop_shaped(size: Size) -> bool:
    """Return whether an image of `size` has the aspect ratio of a face crop."""
    return _CROP_ASPECT_RATIOS[0] <= size[0] / size[1] <= _CROP_ASPECT_RATIOS[1]


def compute_area_fraction(box: Box, size: Size) -> float:
    """Return the area of `box` as a fraction of an image of `size`."""
    return box.width * box.height / (size[0] * size[1])


def is_face_crop(box: Box, size: Size) -> bool:
    """Return whether an image of `size` is a crop of the face in `box`."""
    min_fraction = _MIN_TINY_CROP_FRACTION if max(size) <= TINY_IMAGE_SIZE else _MIN_CROP_FRACTION
    is_large = compute_area_fraction(box, size) > min_fraction
    return is_crop_shaped(size) and is_large and abs(box.tilt) < 45


def compute_prominence(box: Box, size: Size) -> float:
    """Return the visible size of `box`, discounted by its distance from the image center."""
    width = min(size[0], box.left + box.width) - max(0.0, box.left)
    height = min(size[1], box.top + box.height) - max(0.0, box.top)
    squared_offset = sum(
        (2 * position / length - 1) ** 2 for position, length in zip(box.center, size, strict=True)
    )
    visible_size = math.sqrt(max(0.0, width) * max(0.0, height))
    return visible_size * math.exp(-_OFF_CENTER_PENALTY * squared_offset)
