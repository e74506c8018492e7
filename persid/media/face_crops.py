"""Square face images: cropped by their box, or aligned by their landmarks."""

import cmath
import functools
import math
from collections.abc import Callable, Sequence
from itertools import batched

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from persid.core.cache import Cache
from persid.core.parallel import thread_map
from persid.core.sample import Box, ImageSource, Landmarks
from persid.media.file_checks import get_file_size
from persid.media.image_decoder import DecodedImage, LazyImage
from persid.media.image_warping import scale_box, warp_box

Pixels = NDArray[np.uint8]

ALIGNED_FACE_SIZE = 112
ARCFACE_TEMPLATE = (
    38.2946 + 51.6963j,
    73.5318 + 51.5014j,
    56.0252 + 71.7366j,
    41.5493 + 92.3655j,
    70.7299 + 92.2041j,
)
"""The positions of the five landmarks in an aligned face, as x + iy."""

_MAX_CROP_SIZE = 224  # Crops are cached at up to this size, which serves every model.
_MAX_FAST_DECODE_BYTES = 100_000  # A smaller file decodes about as fast as a cache entry loads.
_BATCH_SIZE = 32


def load_faces(sources: Sequence[ImageSource], size: int, cache: Cache) -> Pixels:
    """Return the upright crops of `sources`, with shape (sources, 3, size, size).

    A source without a box gives its whole image.
    """
    faces = np.empty((len(sources), 3, size, size), np.uint8)

    def load_batch(rows: tuple[int, ...]) -> None:
        load_image = create_image_loader()
        for row in rows:
            face = crop_face(sources[row], cache, load_image(sources[row]))
            if face.shape[:2] != (size, size):
                resized_image = Image.fromarray(face).resize((size, size), Image.Resampling.BICUBIC)
                face = np.asarray(resized_image)
            faces[row] = face.transpose(2, 0, 1)

    thread_map(load_batch, list(batched(range(len(sources)), _BATCH_SIZE, strict=False)))
    return faces


def create_image_loader() -> Callable[[ImageSource], LazyImage]:
    """Return a function that gives consecutive sources of one image the same `LazyImage`."""
    last_image: dict[str, LazyImage] = {}

    def load_image(source: ImageSource) -> LazyImage:
        if not source.digest or source.digest not in last_image:
            last_image.clear()
            last_image[source.digest] = LazyImage(source)
        return last_image[source.digest]

    return load_image


def crop_face(source: ImageSource, cache: Cache, image: LazyImage | None = None) -> Pixels:
    """Return the face crop, (height, width, 3). Pass `image` if it is already decoded."""
    if source.array is not None and not source.box and max(source.array.shape) <= _MAX_CROP_SIZE:
        return source.array
    cache_entry = cache.get_or_compute(
        ("face", source.key),
        lambda: {"pixels": np.asarray(_crop_box(image or LazyImage(source), source.box))},
        disk=source.box is not None or is_slow_to_decode(source),
    )
    return cache_entry["pixels"]


def align_face(
    source: ImageSource, cache: Cache, image: LazyImage | None = None, size: int = ALIGNED_FACE_SIZE
) -> Pixels:
    """Warp the face of `source` onto `ARCFACE_TEMPLATE`, with shape (`size`, `size`, 3).

    Pixels outside the image are black, as in the training data of the pretrained encoders.
    """
    assert source.landmarks is not None
    box = compute_alignment_box(source.landmarks)
    cache_entry = cache.get_or_compute(
        ("aligned", source.digest, box, size),
        lambda: {"pixels": np.asarray((image or LazyImage(source)).crop_square(box, size))},
        disk=is_slow_to_decode(source),
    )
    return cache_entry["pixels"]


def crop_inner_face(source: ImageSource, cache: Cache) -> Pixels:
    """Return a (3, 80, 80) crop of `source` for quality estimation, from the cached crop."""
    if source.landmarks is None:
        return np.asarray(load_faces([source], 80, cache)[0])
    return align_face(source, cache)[24:104, 16:96].transpose(2, 0, 1)


# Detection, alignment and the quality measure all call this function.
@functools.lru_cache(maxsize=1024)
def compute_alignment_box(landmarks: Landmarks) -> Box:
    """Return the square that the least-squares similarity transform of `landmarks` aligns."""
    points = [complex(*point) for point in landmarks]
    point_mean = sum(points) / len(points)
    template_mean = sum(ARCFACE_TEMPLATE) / len(ARCFACE_TEMPLATE)
    variance = sum(abs(point - point_mean) ** 2 for point in points)
    covariance = sum(
        (point - point_mean).conjugate() * (target - template_mean)
        for point, target in zip(points, ARCFACE_TEMPLATE, strict=True)
    )
    scale_rotation = variance / (covariance or 1)  # It maps template pixels to image pixels.
    # The template's origin is the center of the first pixel, and a box's origin is its corner.
    template_center = (ALIGNED_FACE_SIZE - 1) * (0.5 + 0.5j)
    center = point_mean + scale_rotation * (template_center - template_mean) + (0.5 + 0.5j)
    size = max(1.0, abs(scale_rotation) * ALIGNED_FACE_SIZE)
    return Box.from_center(
        center.real, center.imag, size, size, math.degrees(cmath.phase(scale_rotation))
    )


def decode_source(source: ImageSource) -> DecodedImage:
    """Decode the whole image of `source` at its initial resolution."""
    return LazyImage(source).initial


def is_slow_to_decode(source: ImageSource) -> bool:
    """Return whether decoding `source` takes longer than loading a cache entry."""
    return source.path is not None and get_file_size(source.path) > _MAX_FAST_DECODE_BYTES


def _crop_box(lazy_image: LazyImage, box: Box | None) -> Image.Image:
    if box is None:
        image = lazy_image.initial.image
        return image.resize(_limit_crop_size(*image.size), Image.Resampling.BICUBIC)
    image, scale, _ = lazy_image.decode_at_zoom(_MAX_CROP_SIZE / 2 / box.width)
    box = scale_box(box, 1 / scale)
    return warp_box(image, box, _limit_crop_size(box.width, box.height))


def _limit_crop_size(width: float, height: float) -> tuple[int, int]:
    zoom = min(1.0, _MAX_CROP_SIZE / max(width, height))
    return max(1, round(width * zoom)), max(1, round(height * zoom))
