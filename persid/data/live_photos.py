"""Deciding whether a short video is the clip that a camera recorded with a still image."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from persid.core.errors import UnreadableFileError
from persid.media.ffmpeg import open_container
from persid.media.image_decoder import decode_image, open_image
from persid.media.media_type import probe_video
from persid.media.video import sample_frames

_MAX_CLIP_SECONDS = 5
_CONTENT_IDENTIFIER_KEY = "com.apple.quicktime.content.identifier"
_FRAMES_PER_SECOND = 2
_THUMBNAIL_SIZE = 32
_MIN_CORRELATION = 0.95


def is_live_photo_clip(video_path: Path, image_path: Path) -> bool:
    """Return whether `video_path` and `image_path` are one capture, such as a Live Photo.

    The identifier that an iPhone writes into both files is checked first, because it needs no
    decoding. Without it, a frame of the video must match the image.
    """
    video = probe_video(video_path)
    if video is None or not 0 < video.duration <= _MAX_CLIP_SECONDS:
        return False
    with suppress(UnreadableFileError):  # Preprocessing reports the file.
        return _have_same_identifier(video_path, image_path) or _have_same_frame(
            video_path, image_path
        )
    return False


def _have_same_identifier(video_path: Path, image_path: Path) -> bool:
    with open_container(video_path) as container:
        identifier = container.metadata.get(_CONTENT_IDENTIFIER_KEY)
    if not identifier:
        return False
    with open_image(image_path) as image:  # The identifier is plain text in the EXIF maker note.
        return identifier.encode(errors="replace") in (image.info.get("exif") or b"")


def _have_same_frame(video_path: Path, image_path: Path) -> bool:
    photo_thumbnail = _create_thumbnail(decode_image(image_path, 4 * _THUMBNAIL_SIZE).image)
    return any(
        photo_thumbnail @ _create_thumbnail(Image.fromarray(frame.to_rgb(4 * _THUMBNAIL_SIZE)))
        >= _MIN_CORRELATION
        for frame in sample_frames(video_path, _FRAMES_PER_SECOND)
    )


def _create_thumbnail(image: Image.Image) -> NDArray[np.float64]:
    """Return a zero-mean, unit-norm gray thumbnail of `image`, so dot products are correlations."""
    thumbnail = image.convert("L").resize((_THUMBNAIL_SIZE,) * 2, Image.Resampling.BOX)
    pixels = np.asarray(thumbnail, np.float64).ravel()
    pixels -= pixels.mean()
    return np.asarray(pixels / (np.linalg.norm(pixels) + 1e-9))
