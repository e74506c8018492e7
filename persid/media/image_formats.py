"""Decoders for images that Pillow cannot read correctly: camera RAW, JPEG XL and deep TIFF.

Each decoder imports its library on first use.
"""

import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from persid.core.errors import UnreadableFileError
from persid.media.file_checks import MAX_IMAGE_PIXELS


class SpecialFormat(NamedTuple):
    """The readers of one format."""

    decode: Callable[[Path], tuple[Image.Image, int]]  # The image, and the original's longer side.
    read_geometry: Callable[[Path], tuple[int, int, int]]  # Stored width, height and orientation.


RAW_SUFFIXES = frozenset(
    f".{extension}"
    for extension in "3fr arw cr2 cr3 crw dcr dng erf iiq kdc mef mos mrw nef nrw orf pef raf rw2 "  # noqa: SIM905
    "rwl sr2 srf srw".split()
)

_TIFF_SIGNATURE = re.compile(rb"II[*+]\0|MM\0[*+]")
_JPEG_XL_SIGNATURE = re.compile(rb"\xff\x0a|\0\0\0\x0cJXL ")
_RAW_SIGNATURE = re.compile(
    rb"II\*\0....CR\x02|....ftypcrx |II....HEAPCCDR|FUJIFILMCCD-RAW|(IIR[OS]|IIU\0|MMOR)[\0-\x18]"
    rb"|\0MRM",
    re.DOTALL,
)
_RAW_PHOTOMETRICS = (32803, 34892)  # A color filter array, and linear raw.
# From this longer side, demosaicing is skipped, which makes decoding 4 times as fast.
_MIN_HALVED_RAW_SIZE = 4000
_LIBRAW_FLIP_ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)
_JPEG_XL_ASPECT_RATIOS = (1, 12 / 10, 4 / 3, 3 / 2, 16 / 9, 5 / 4, 2)

PIXEL_LIMIT_MESSAGE = f"larger than the limit of {MAX_IMAGE_PIXELS // 10**6} megapixels"

# The warnings of tifffile do not name the file.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def has_special_signature(header: bytes) -> bool:
    """Return whether `header` starts a camera RAW or JPEG XL file."""
    return bool(_RAW_SIGNATURE.match(header) or _JPEG_XL_SIGNATURE.match(header))


def detect_special_format(path: Path, header: bytes) -> SpecialFormat | None:
    """Return the format of `path`, which starts with `header`, or None if Pillow reads it."""
    if _RAW_SIGNATURE.match(header):
        return _CAMERA_RAW
    if _JPEG_XL_SIGNATURE.match(header):
        return _JPEG_XL
    if not _TIFF_SIGNATURE.match(header):
        return None
    if path.suffix.lower() in RAW_SUFFIXES:
        return _CAMERA_RAW
    import tifffile

    with path.open("rb") as file, tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        # Most RAW formats are TIFF files whose first image, the one Pillow reads, is a thumbnail.
        has_thumbnail = page.is_reduced and page.subifds
        if has_thumbnail or "DNGVersion" in page.tags or page.photometric in _RAW_PHOTOMETRICS:
            return _CAMERA_RAW
        # Pillow rejects RGB in floats or 12 bits, and keeps only the high byte of 16 bits.
        is_deep_rgb = page.photometric == tifffile.PHOTOMETRIC.RGB and page.bitspersample != 8
        return _DEEP_TIFF if is_deep_rgb else None


def check_pixel_count(path: Path, width: float, height: float) -> None:
    """Raise `UnreadableFileError` if `width * height` exceeds `MAX_IMAGE_PIXELS`."""
    if width * height > MAX_IMAGE_PIXELS:
        raise UnreadableFileError(str(path), PIXEL_LIMIT_MESSAGE)


def convert_to_uint8(values: np.ndarray) -> np.ndarray:
    """Scale pixel `values` to bytes.

    Files rarely declare their white level, so it is taken as the first of 1, 255, 4095 and 65535
    that covers the values.
    """
    if values.dtype == np.uint8:
        return values
    pixels = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
    peak = float(pixels.max())
    levels = (level for level in (255, 4095, 65535) if peak < level + 1)
    pixels *= 255 / (1 if peak < 1.5 else next(levels, peak))
    return np.rint(pixels, out=pixels).clip(0, 255, out=pixels).astype(np.uint8)


def _decode_raw(path: Path) -> tuple[Image.Image, int]:
    """Demosaic `path` with the camera's white balance. LibRaw applies the orientation."""
    import rawpy

    try:
        with path.open("rb") as file, rawpy.imread(file) as raw_image:
            check_pixel_count(path, raw_image.sizes.raw_width, raw_image.sizes.raw_height)
            full_size = max(raw_image.sizes.width, raw_image.sizes.height)
            half_size = full_size >= _MIN_HALVED_RAW_SIZE
            pixels = raw_image.postprocess(half_size=half_size, use_camera_wb=True)
    except rawpy.LibRawError as error:
        raise UnreadableFileError(
            str(path), "the camera RAW data is corrupt or unsupported; export the photo as JPEG"
        ) from error
    return _convert_to_image(pixels), full_size


def _read_raw_geometry(path: Path) -> tuple[int, int, int]:
    import rawpy

    with path.open("rb") as file, rawpy.imread(file) as raw_image:
        return (
            raw_image.sizes.width,
            raw_image.sizes.height,
            _LIBRAW_FLIP_ORIENTATIONS[raw_image.sizes.flip],
        )


def _decode_jpeg_xl(path: Path) -> tuple[Image.Image, int]:
    import imagecodecs

    check_pixel_count(path, *_read_jpeg_xl_geometry(path)[:2])
    image = _convert_to_image(imagecodecs.jpegxl_decode(path.read_bytes(), index=0))
    return image, max(image.size)


def _read_jpeg_xl_geometry(path: Path) -> tuple[int, int, int]:
    """Parse the ISO/IEC 18181-1 image header of `path`, which imagecodecs does not expose."""
    codestream = re.search(rb"(?:\A|jxlc|jxlp....)\xff\x0a(.{10})", path.read_bytes(), re.DOTALL)
    if not codestream:
        raise ValueError("no JPEG XL codestream")
    bits = int.from_bytes(codestream[1], "little")

    def read_bits(bit_count: int) -> int:
        nonlocal bits
        bits, value = divmod(bits, 1 << bit_count)
        return value

    def read_dimension() -> int:
        if is_small:
            return 8 * (1 + read_bits(5))
        return 1 + read_bits((9, 13, 18, 30)[read_bits(2)])

    is_small = read_bits(1)
    height, ratio_code = read_dimension(), read_bits(3)
    width = int(height * _JPEG_XL_ASPECT_RATIOS[ratio_code - 1]) if ratio_code else read_dimension()
    has_orientation = not read_bits(1) and read_bits(1)  # The flags all_default and extra_fields.
    return width, height, 1 + read_bits(3) if has_orientation else 1


def _decode_deep_tiff(path: Path) -> tuple[Image.Image, int]:
    import tifffile

    with path.open("rb") as file, tifffile.TiffFile(file) as tiff:
        page: Any = tiff.pages.first
        # This check also bounds the number of extra channels.
        check_pixel_count(path, page.size / 4, 1)
        check_pixel_count(path, page.imagewidth, page.imagelength)
        pixels = np.moveaxis(page.asarray(), page.axes.index("S"), -1)
        image = _convert_to_image(pixels[..., :4])
        image.getexif()[ExifTags.Base.Orientation] = page.tags.valueof("Orientation", 1)
    return image, max(image.size)


def _read_tiff_geometry(path: Path) -> tuple[int, int, int]:
    import tifffile

    with path.open("rb") as file, tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        return page.imagewidth, page.imagelength, int(page.tags.valueof("Orientation", 1))


def _convert_to_image(pixels: np.ndarray) -> Image.Image:
    """Convert (height, width[, channels]) `pixels` to 8 bits. Alpha has its own white level."""
    pixels = np.atleast_3d(pixels)
    color_count = 3 if pixels.shape[2] >= 3 else 1
    byte_arrays = [
        convert_to_uint8(channel_group)
        for channel_group in np.dsplit(pixels, [color_count])
        if channel_group.size
    ]
    return Image.fromarray(
        np.dstack(byte_arrays) if pixels.shape[2] > 1 else byte_arrays[0][..., 0]
    )


_CAMERA_RAW = SpecialFormat(_decode_raw, _read_raw_geometry)
_JPEG_XL = SpecialFormat(_decode_jpeg_xl, _read_jpeg_xl_geometry)
_DEEP_TIFF = SpecialFormat(_decode_deep_tiff, _read_tiff_geometry)
