"""Media type detection by content, because file extensions are often wrong or missing."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from persid.core.errors import UnreadableFileError
from persid.core.sample import Modality
from persid.media.ffmpeg import (
    is_container,
    open_container,
    select_audio_streams,
    select_video_stream,
)
from persid.media.file_checks import is_text, read_header
from persid.media.image_decoder import is_image, open_image
from persid.media.image_formats import RAW_SUFFIXES


def _parse_suffixes(extensions: str) -> frozenset[str]:
    return frozenset(f".{extension}" for extension in extensions.split())


_IMAGE_SUFFIXES = RAW_SUFFIXES | _parse_suffixes(
    "avif bmp exr gif heic heif hif j2k jfif jp2 jpe jpeg jpg jxl jxr mpo pbm pgm png pnm ppm psb "
    "psd qoi tga tif tiff webp xcf"
)
_AUDIO_SUFFIXES = _parse_suffixes(
    "3ga aac ac3 aif aifc aiff amr au awb caf eac3 flac m4a m4b mka mp2 mp3 oga opus qta rf64 snd "
    "sph spx w64 wav wave weba wma wv"
)
_VIDEO_SUFFIXES = _parse_suffixes(
    "3g2 3gp asf avi flv m2ts m4v mkv mov mp4 mpeg mpg mts ogg ogv webm wmv"
)
_CONTAINER_SUFFIXES = _AUDIO_SUFFIXES | _VIDEO_SUFFIXES
# `.ts` is also TypeScript's suffix, so only the content can classify such a file.
_MEDIA_SUFFIXES = _IMAGE_SUFFIXES | _CONTAINER_SUFFIXES | {".ts"}


class VideoInfo(NamedTuple):
    """The properties of a video that its header declares."""

    duration: float  # In seconds; 0 if undeclared.
    has_audio: bool


def detect_modality(path: Path) -> Modality | None:
    """Return FACE if `path` is an image, VOICE for audio or video, and None for a non-media file.

    A corrupt file is classified by its suffix, so that it is reported rather than skipped.
    """
    suffix = path.suffix.lower()
    with suppress(UnreadableFileError):
        if is_image(path):
            if suffix not in _IMAGE_SUFFIXES and is_text(read_header(path)):
                # This call raises for text that starts with an image signature, such as "BMW".
                with open_image(path):
                    pass
            return Modality.FACE
    if suffix in _CONTAINER_SUFFIXES or is_container(path):
        return Modality.VOICE
    return Modality.FACE if suffix in _IMAGE_SUFFIXES else None


def probe_video(path: Path) -> VideoInfo | None:
    """Read the video header of `path`. Return None for an image, audio or an unreadable file."""
    if path.suffix.lower() in _AUDIO_SUFFIXES or is_image(path):
        return None
    with suppress(UnreadableFileError), open_container(path) as container:
        if select_video_stream(container):
            return VideoInfo((container.duration or 0) / 1e6, bool(container.streams.audio))
    return None


def is_video(path: Path) -> bool:
    """Return whether `path` is a readable container with a video stream."""
    return probe_video(path) is not None


def describe_unused_audio_tracks(path: Path) -> str | None:
    """Return a note for the user if `path` has audio tracks that are not decoded."""
    with suppress(UnreadableFileError), open_container(path) as container:
        streams, selected_streams = list(container.streams.audio), select_audio_streams(container)
        if 0 < len(selected_streams) < len(streams):
            track_numbers = " and ".join(
                str(streams.index(stream) + 1) for stream in selected_streams
            )
            return (
                f"{path}: only audio track {track_numbers} of {len(streams)}, the default, "
                "is used; "
                f"the other tracks are ignored"
            )
    return None


def strip_media_extension(name: str) -> str:
    """Remove a media extension from `name`. Any other one is kept, as in `subject01.happy`."""
    stem, dot, extension = name.rpartition(".")
    return stem if stem and f"{dot}{extension}".lower() in _MEDIA_SUFFIXES else name
