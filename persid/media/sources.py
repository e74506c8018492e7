"""Conversion of paths, bytes, file objects, arrays and PIL images into undecoded sources."""

import io
import os
import shutil
import sys
import tempfile
import weakref
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from persid.core.errors import PersidError
from persid.core.hashing import compute_file_digest
from persid.core.sample import SAMPLE_RATE, AudioSource, ImageSource, Modality, Sample
from persid.media.audio import convert_to_mono_16k
from persid.media.file_checks import MAX_IMAGE_PIXELS, MAX_SAMPLE_HOURS, format_error_cause
from persid.media.image_decoder import convert_to_upright_rgb
from persid.media.image_formats import convert_to_uint8
from persid.media.media_type import detect_modality, probe_video

_MAX_AUDIO_CHANNELS = 8  # A 2-D array whose shorter axis is longer than this is an image.


class SpooledPath(type(Path())):  # type: ignore[misc]
    """The path of a temporary copy of in-memory or piped content.

    `str` gives its `label`, because the temporary location would mean nothing in a message.
    """

    label = ""
    location = ""

    def __str__(self) -> str:
        """Return the label, such as `<stdin>`."""
        return self.label or os.fspath(self)

    def __fspath__(self) -> str:
        """Return the location at which the operating system opens the copy."""
        return self.location or str(super().__str__())


def spool_to_file(content: Any, name: str = "", group: str = "") -> Path:
    """Copy bytes, or a binary file from its current position, to a private temporary file.

    The copy is then decoded like any named file, and a long video need not fit in memory. It is
    deleted when the returned path is garbage collected. On Linux it has no directory entry, so
    even a killed process leaves nothing behind.

    `name` becomes the path's last component. Paths with the same non-empty `group` share a
    virtual parent directory, so that they pair by stem, and are labeled with `name` alone.
    """
    source_file = content if hasattr(content, "read") else io.BytesIO(content)
    with ExitStack() as cleanup:
        try:
            if sys.platform == "linux":
                spool_file = cleanup.enter_context(tempfile.TemporaryFile())
                location = f"/proc/self/fd/{spool_file.fileno()}"
            else:
                spool_file = cleanup.enter_context(
                    tempfile.NamedTemporaryFile(delete_on_close=False)
                )
                location = spool_file.name
            shutil.copyfileobj(source_file, spool_file)
            spool_file.flush()
        except TypeError, UnicodeDecodeError:
            raise PersidError("a file must be opened in binary mode: open(path, 'rb')") from None
        except (OSError, ValueError) as error:
            cause = format_error_cause(error)
            raise PersidError(f"cannot read {name or 'the given file'}: {cause}") from error
        path = SpooledPath(location if not group else f"<{group}>", Path(name).name or "bytes")
        weakref.finalize(path, cleanup.pop_all().close)
    path.location = location
    path.label = path.name if group else f"<{name or f'bytes {compute_file_digest(path)[:8]}'}>"
    return path


def is_file_input(input_value: Any) -> bool:
    """Return whether `input_value` is a path, the bytes of a file, or an open file."""
    is_bytes = isinstance(input_value, bytes | bytearray | memoryview)
    return is_bytes or isinstance(input_value, str | os.PathLike) or hasattr(input_value, "read")


def resolve_input_path(input_value: Any) -> Path | None:
    """Return the path of `input_value`, spooling bytes and open files, or None if it is no file."""
    if not isinstance(input_value, str | os.PathLike):
        return spool_to_file(input_value) if is_file_input(input_value) else None
    if isinstance(input_value, Path) and not os.fspath(input_value).startswith("~"):
        return input_value
    return Path(os.path.expanduser(input_value))  # noqa: PTH111 (Path's method raises on an unknown user)


def create_file_sample(name: str, image_path: Path | None, audio_path: Path | None) -> Sample:
    """Return an undecoded sample. A video at `audio_path` gives the face if there is no image."""
    if audio_path and (video := probe_video(audio_path)):
        image_path, audio_path = image_path or audio_path, audio_path if video.has_audio else None
    return Sample(
        name,
        face=ImageSource("", image_path) if image_path else None,
        voice=AudioSource("", 0.0, audio_path) if audio_path else None,
    )


def create_sample(input_value: Any, input_number: int, sample_rate: int = SAMPLE_RATE) -> Sample:
    """Convert `input_value` as in `create_source`, to a sample with a name such as `video-3`."""
    source = create_source(input_value, sample_rate)
    if isinstance(source, ImageSource):
        return Sample(f"image-{input_number}", face=source)
    if source.path and probe_video(source.path):
        return create_file_sample(f"video-{input_number}", None, source.path)
    return Sample(f"audio-{input_number}", voice=source)


def create_source(input_value: Any, sample_rate: int = SAMPLE_RATE) -> ImageSource | AudioSource:
    """Convert `input_value` (file, PIL image, array, tensor or (samples, rate)) to a source.

    A file is not decoded yet, and a video gives its audio.
    """
    if path := resolve_input_path(input_value):
        if detect_modality(path) is Modality.FACE:
            return ImageSource("", path)
        return AudioSource("", 0.0, path)
    if isinstance(input_value, Image.Image):
        return _create_image_source(input_value)
    if isinstance(input_value, tuple) and len(input_value) == 2:
        # scipy.io.wavfile.read returns (rate, samples).
        is_rate_first = np.isscalar(input_value[0])
        samples, sample_rate = input_value[::-1] if is_rate_first else input_value
        return _create_audio_source(_convert_to_array(samples), sample_rate)
    values = _convert_to_array(input_value)
    if values.ndim == 3 or (values.ndim == 2 and min(values.shape) > _MAX_AUDIO_CHANNELS):
        return _create_image_source(Image.fromarray(_convert_to_pixels(values)))
    return _create_audio_source(values, sample_rate)


def _create_image_source(image: Image.Image) -> ImageSource:
    if not 0 < image.width * image.height <= MAX_IMAGE_PIXELS:
        raise PersidError(
            f"an image must have from 1 pixel to {MAX_IMAGE_PIXELS // 10**6} megapixels, "
            f"got {image.width}×{image.height}"
        )
    try:
        return ImageSource.from_array(np.asarray(convert_to_upright_rgb(image)))
    except (OSError, ValueError) as error:
        raise PersidError(f"cannot read the image: {format_error_cause(error)}") from error


def _create_audio_source(samples: np.ndarray, sample_rate: int) -> AudioSource:
    if not np.isscalar(sample_rate) or isinstance(sample_rate, str):
        raise PersidError(
            f"the rate in (samples, rate) must be a number in Hz, got {type(sample_rate).__name__}"
        )
    if max(samples.shape) > 3600 * MAX_SAMPLE_HOURS * sample_rate > 0:
        hours = max(samples.shape) / sample_rate / 3600
        raise PersidError(
            f"the audio of {hours:.2f} hours exceeds the limit of {MAX_SAMPLE_HOURS} hours"
        )
    return AudioSource.from_array(convert_to_mono_16k(samples, sample_rate))


def _convert_to_array(input_value: Any) -> np.ndarray:
    try:
        values = np.asarray(
            input_value.detach().cpu() if hasattr(input_value, "detach") else input_value
        )
    except TypeError, ValueError:
        values = np.asarray(None)
    if values.dtype.kind not in "biuf" or not values.ndim:
        raise PersidError(
            f"expected a path, a file's bytes, a PIL image or an array, "
            f"got {type(input_value).__name__}"
        )
    return values


def _convert_to_pixels(values: np.ndarray) -> np.ndarray:
    """Convert `values`, 2-D or with 1, 3 or 4 channels first or last, to channels-last bytes."""
    shape = values.shape
    if values.ndim == 3 and shape[2] not in (1, 3, 4):
        values = values.transpose(1, 2, 0)
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[..., 0]
    if not values.size or values.ndim < 2 or values.shape[2:] not in ((), (3,), (4,)):
        raise PersidError(
            f"an image array must have shape (height, width) or (height, width, 3), got {shape}"
        )
    if not np.isfinite(values).all() or values.min() < -0.25:
        raise PersidError(
            "pixel values must be finite and in the range [0, 1] or [0, 255], "
            f"got {values.min()} to {values.max()}"
        )
    return convert_to_uint8(values)
