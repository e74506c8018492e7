"""Decoding of image files into upright RGB, lazily and at reduced resolution."""

import math
import struct
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageSequence, UnidentifiedImageError

from persid.core.errors import UnreadableFileError
from persid.core.sample import Box, ImageSource
from persid.media.ffmpeg import is_container
from persid.media.file_checks import MAX_IMAGE_PIXELS, format_error_cause, read_header
from persid.media.image_formats import (
    PIXEL_LIMIT_MESSAGE,
    check_pixel_count,
    convert_to_uint8,
    detect_special_format,
    has_special_signature,
)
from persid.media.image_warping import scale_box, warp_square

INITIAL_DECODE_SIZE = 960
"""A JPEG is first decoded at 1/2, 1/4 or 1/8 scale, as long as its longer side reaches this."""

MAX_DECODE_SIZE = 2048
"""An image whose longer side is at least twice this is always reduced by an integer factor."""

# Pillow supports more formats, but delegates some to other programs, such as EPS to Ghostscript.
_PILLOW_FORMATS = (
    *("JPEG", "PNG", "PPM", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "HEIF", "JPEG2000", "PSD", "QOI"),
)
_ANIMATION_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")  # Other formats' frames are pages or layers.
_MAX_ANIMATION_FRAMES = 64
_ORIENTATION_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Below this fraction of the requested resolution, a file is decoded again.
_MIN_RESOLUTION_FRACTION = 0.7
_LARGE_IMAGE_PIXELS = 30_000_000
_large_image_lock = threading.Lock()  # The lock bounds the memory to one large image at a time.

# Pillow rejects twice its own limit, which some phone photos exceed, and warns in between.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_IMAGE_PIXELS // 2)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# The warnings about invalid EXIF do not name the file.
warnings.filterwarnings("ignore", module=r"PIL\.TiffImagePlugin")


class DecodedImage(NamedTuple):
    """An upright RGB image, possibly at a lower resolution than its file."""

    image: Image.Image
    scale: float  # Pixels of the original per pixel of `image`.
    is_draft: bool = False  # Whether decoding the file again can give a higher resolution.


class LazyImage:
    """An image that is decoded on first use, at no higher a resolution than is needed.

    Boxes and sizes are in pixels of the upright original.
    """

    def __init__(self, source: ImageSource) -> None:
        """Wrap `source` without reading it."""
        self._source = source
        self._high_resolution: DecodedImage | None = None

    @cached_property
    def initial(self) -> DecodedImage:
        """The image at its initial resolution, which is the same for every caller."""
        if self._source.array is not None:
            return DecodedImage(Image.fromarray(self._source.array), 1.0)
        assert self._source.path is not None
        return decode_image(self._source.path)

    @property
    def is_decoded(self) -> bool:
        """Whether `initial` has been computed."""
        return "initial" in vars(self)

    @property
    def size(self) -> tuple[float, float]:
        """The width and height of the original."""
        image, scale, _ = self.initial
        return image.width * scale, image.height * scale

    def decode_at_zoom(self, zoom: float) -> DecodedImage:
        """Return the image with about `zoom` or more pixels per original pixel, if available."""
        if not self.initial.is_draft or zoom * self.initial.scale * _MIN_RESOLUTION_FRACTION <= 1:
            return self.initial
        if self._high_resolution is None:
            assert self._source.path is not None
            self._high_resolution = decode_image(self._source.path, math.ceil(max(self.size)))
        return self._high_resolution

    def crop_square(self, box: Box, size: int, fill_level: int = 0) -> Image.Image:
        """Warp the square `box` to `size` pixels, with `fill_level` outside the image."""
        image, scale, _ = self.decode_at_zoom(size / box.width)
        return warp_square(image, scale_box(box, 1 / scale), size, fill_level)


def is_image(path: Path) -> bool:
    """Return whether `path` has an image signature, whatever its suffix and even if corrupt."""
    try:
        header = read_header(path)
    except UnreadableFileError:
        return False
    return has_special_signature(header) or bool(_match_pillow_formats(header))


def decode_image(path: Path, min_size: int = INITIAL_DECODE_SIZE) -> DecodedImage:
    """Decode `path`. A JPEG is decoded at reduced scale, down to a longer side of `min_size`."""
    with _translate_decoder_errors(path):
        if special_format := detect_special_format(path, read_header(path)):
            with _large_image_lock:
                return _reduce_image(*special_format.decode(path))
    with open_image(path) as image:
        full_size, min_size = max(image.size), min(min_size, MAX_DECODE_SIZE)
        if full_size >= 2 * min_size:
            width, height = (length * min_size // full_size or 1 for length in image.size)
            image.draft(None, (width, height))
        is_draft = max(image.size) < min(full_size, MAX_DECODE_SIZE)
        is_large = image.width * image.height > _LARGE_IMAGE_PIXELS
        with _large_image_lock if is_large else nullcontext():
            if image.format in _ANIMATION_FORMATS and getattr(image, "is_animated", False):
                image.seek(_select_animation_frame(image))
            return _reduce_image(image, full_size)._replace(is_draft=is_draft)


def read_stored_geometry(path: Path) -> tuple[int, int, int]:
    """Return the width, height and EXIF orientation of `path` as stored, before rotation."""
    with _translate_decoder_errors(path):
        if special_format := detect_special_format(path, read_header(path)):
            return special_format.read_geometry(path)
    with open_image(path) as image:
        # pillow_heif rotates the pixels itself, and the TIFF plugin reports the rotated size.
        orientation = image.info.get("original_orientation") or _read_orientation(image)
        is_transposed = image.format in ("HEIF", "TIFF") and orientation >= 5
        width, height = image.size[::-1] if is_transposed else image.size
        return width, height, orientation


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Yield `path` as an undecoded Pillow image.

    Errors in the block become `UnreadableFileError`.
    """
    formats = _match_pillow_formats(read_header(path))
    if not formats:
        if is_container(path):
            raise UnreadableFileError(str(path), "expected an image, got a recording or video")
        raise UnreadableFileError(
            str(path), "not an image in a known format; convert it to JPEG or PNG"
        )
    with _translate_decoder_errors(path), Image.open(path, formats=formats) as image:
        check_pixel_count(path, *image.size)
        yield image


def convert_to_upright_rgb(image: Image.Image, reduction_factor: int = 1) -> Image.Image:
    """Return `image` as RGB, oriented by its EXIF tag and alpha-composited over white."""
    image.load()
    transpose_method = _ORIENTATION_TRANSPOSES.get(_read_orientation(image))
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        image = Image.fromarray(convert_to_uint8(np.asarray(image)))
    elif image.has_transparency_data:
        image = image if image.mode == "RGBA" else image.convert("RGBA")
    elif image.mode not in ("L", "RGB"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    if reduction_factor > 1:
        image = image.reduce(reduction_factor)
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    if image.mode != "RGB":
        image = image.convert("RGB")
    return image if transpose_method is None else image.transpose(transpose_method)


def _read_orientation(image: Image.Image) -> int:
    with suppress(SyntaxError, ValueError, struct.error):  # Invalid EXIF leaves the pixels usable.
        if (orientation := image.getexif().get(ExifTags.Base.Orientation, 1)) in range(1, 9):
            return int(orientation)
    return 1


def _reduce_image(image: Image.Image, full_size: int) -> DecodedImage:
    reduced_image = convert_to_upright_rgb(image, max(image.size) // MAX_DECODE_SIZE)
    return DecodedImage(reduced_image, full_size / max(reduced_image.size))


def _select_animation_frame(image: Image.Image) -> int:
    """Return the first frame index of `image` that is not blank, a title card or in a fade-in.

    Such frames have a gray-level entropy more than one bit below that of the others.
    """
    frame_count = min(_MAX_ANIMATION_FRAMES, MAX_IMAGE_PIXELS // (image.width * image.height))
    frames = islice(ImageSequence.Iterator(image), frame_count)
    entropies = np.array([frame.convert("L").entropy() for frame in frames])
    return int(np.argmax(entropies > entropies.max() - 1))


@contextmanager
def _translate_decoder_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except UnreadableFileError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise UnreadableFileError(str(path), PIXEL_LIMIT_MESSAGE) from error
    except UnidentifiedImageError as error:
        cause = "the file is truncated or corrupt, or is an unsupported variant of its format"
        raise UnreadableFileError(str(path), cause) from error
    except Exception as error:  # Each decoder has its own exception types.
        cause = f"the file is truncated or corrupt ({format_error_cause(error)})"
        raise UnreadableFileError(str(path), cause) from error


def _match_pillow_formats(header: bytes) -> list[str]:
    """Return the names of the allowed Pillow formats whose signature matches `header`."""

    def match_loaded_formats() -> list[str]:
        signature_checks = {
            name: Image.OPEN[name][1] for name in _PILLOW_FORMATS if name in Image.OPEN
        }
        return [
            name
            for name, accepts_header in signature_checks.items()
            if accepts_header and accepts_header(header) is True
        ]

    # Only the common plugins are loaded, because loading all takes longer than decoding a photo.
    Image.preinit()
    if formats := match_loaded_formats():
        return formats
    _load_all_plugins()
    return match_loaded_formats()


@cache
def _load_all_plugins() -> None:
    import pillow_heif

    Image.init()
    pillow_heif.register_heif_opener()
