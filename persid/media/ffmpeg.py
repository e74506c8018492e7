"""FFmpeg containers: opening, stream selection, demuxing and truncation checks."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from persid.core.errors import UnreadableFileError
from persid.media.file_checks import format_error_cause, is_text, read_header

MAX_REORDERED_FRAMES = 16
"""The maximum number of frames that H.264 and HEVC decode ahead of their presentation order."""

# FFmpeg may open these containers and no protocol, so a file cannot make it read another resource.
_SANDBOX_OPTIONS = {
    "format_whitelist": "aac,ac3,aiff,amr,asf,au,avi,caf,eac3,flac,flv,matroska,mov,mp3,mpeg,"
    "mpegts,nistsphere,ogg,w64,wav,wv",
    "protocol_whitelist": "none",
}
# FFmpeg probes a WAV file for surround sound disguised as PCM, which takes longer than decoding.
_WAV_OPTIONS = {"max_probe_packets": "1"}
_MIN_PROBE_SCORE = 25  # Up to this score, FFmpeg itself reports a possible misdetection.

_MIN_PLACEHOLDER_LENGTH = 10**9  # A streaming muxer writes a length of 0, or about 2³⁰ or more.
_SAMPLE_EXACT_FORMATS = ("aiff", "au", "caf", "flac", "nistsphere", "wav")
_RESCALED_FORMATS = ("asf", "avi")  # FFmpeg rescales their declared duration to the file size


@contextmanager
def open_container(path: Path) -> Iterator[Any]:
    """Yield a PyAV container for `path`. Errors in the block become an `UnreadableFileError`."""
    import av

    header, container = read_header(path), None
    options = _SANDBOX_OPTIONS | (_WAV_OPTIONS if b"WAVE" in header[:12] else {})
    try:
        with path.open("rb") as file, av.open(file, "r", container_options=options) as container:
            yield container
    except (av.FFmpegError, OSError, ValueError) as error:
        if container is not None:
            cause = f"the file is truncated or corrupt ({format_error_cause(error)})"
        elif header.startswith(b"PK\x03\x04"):
            cause = "a ZIP archive or a file from `persid embed`, not an image or a recording"
        elif is_text(header):
            cause = "text, not an image or a recording in a known format; playlists are not opened"
        else:
            cause = "the file is truncated or corrupt, or is not in a known format"
        raise UnreadableFileError(str(path), cause) from error


def is_container(path: Path) -> bool:
    """Return whether `path` opens as an audio or video container."""
    with suppress(UnreadableFileError):
        if not is_text(read_header(path)):
            with open_container(path) as container:
                return bool(container.probe_score > _MIN_PROBE_SCORE)
    return False


def select_audio_streams(container: Any) -> list[Any]:
    """Return the single default audio stream of `container`, or else all decodable ones."""
    # A phone may add a spatial audio stream, which has no decoder, beside the stereo one.
    return _select_default_streams(
        [stream for stream in container.streams.audio if stream.codec_context]
    )


def select_video_stream(container: Any) -> Any:
    """Return the main video stream of `container`, or None.

    Cover art and thumbnails do not count.
    """
    from av.stream import Disposition

    still_flags = Disposition.attached_pic | Disposition.timed_thumbnails
    streams = [stream for stream in container.streams.video if not stream.disposition & still_flags]
    return next(iter(_select_default_streams(streams)), None)


def _select_default_streams(streams: list[Any]) -> list[Any]:
    from av.stream import Disposition

    default_streams = [stream for stream in streams if stream.disposition & Disposition.default]
    return default_streams if len(default_streams) == 1 else streams


def decode_packets(packets: Iterable[Any]) -> Iterator[Any]:
    """Decode `packets`, skipping isolated invalid ones such as a tag inside an MP3 file.

    FLAC packets have checksums, so an invalid one always means corruption.
    """
    import av

    invalid_count = 0
    for index, packet in enumerate(packets):
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            invalid_count += 1
            if invalid_count > 2 + index / 100 or packet.stream.codec_context.name == "flac":
                raise


def check_duration(path: Path, seconds: float, max_hours: float) -> None:
    """Raise `UnreadableFileError` if `seconds` exceeds `max_hours`."""
    if seconds > 3600 * max_hours:
        raise UnreadableFileError(
            str(path), f"longer than the limit of {max_hours:g} hours; split it into shorter files"
        )


def demux_packets(path: Path, container: Any, stream: Any, max_hours: float) -> Iterator[Any]:
    """Yield the packets of `stream`, and raise if the file is too long or truncated.

    FFmpeg reads a truncated file to its end without an error, so the duration that was demuxed is
    compared with the one that the header declares.
    """
    format_name = container.format.name
    if (format_name in ("wav", "w64") and _is_wav_truncated(path, format_name)) or (
        format_name == "ogg" and is_ogg_truncated(path)
    ):
        raise UnreadableFileError(str(path), "the file is truncated")
    declared_seconds, streams = _read_declared_duration(path, container, stream)
    check_duration(path, declared_seconds, max_hours)
    last_packets: dict[Any, deque[Any]] = {
        stream: deque(maxlen=MAX_REORDERED_FRAMES) for stream in streams
    }
    for packet in container.demux(streams):
        last_packets[packet.stream].append(packet)
        if packet.stream is stream:
            yield packet
    # The duration of a whole container may count from zero or from its first packet.
    start = (stream.start_time or 0) * stream.time_base if stream.duration else 0
    ends = (
        max(map(_get_end_timestamp, packets), default=0) * demuxed_stream.time_base
        for demuxed_stream, packets in last_packets.items()
    )
    actual_seconds = float(max(ends, default=0) - (start if len(streams) == 1 else 0))
    is_exact = format_name in _SAMPLE_EXACT_FORMATS
    if actual_seconds < (declared_seconds - 0.01 if is_exact else 0.95 * declared_seconds - 0.2):
        raise UnreadableFileError(
            str(path),
            f"the file is truncated: it contains {actual_seconds:.1f} s "
            f"of {declared_seconds:.1f} s",
        )


def _get_end_timestamp(packet: Any) -> int:
    return int((packet.pts or packet.dts or 0) + (packet.duration or 0))


def _read_declared_duration(path: Path, container: Any, stream: Any) -> tuple[float, list[Any]]:
    """Return the declared duration of `path` (0 if only estimated) and the streams it covers."""
    import av

    format_name, codec = container.format.name, stream.codec_context
    if format_name in _RESCALED_FORMATS:
        with path.open("rb") as file:
            # The wrapper hides the file size from FFmpeg.
            unseekable_file: Any = SimpleNamespace(read=file.read)
            with av.open(unseekable_file, "r", format_name) as header:
                is_placeholder = any(
                    stream.frames >= _MIN_PLACEHOLDER_LENGTH for stream in header.streams
                )
                is_declared = header.duration_estimation_method == "stream" and not is_placeholder
                return is_declared * (header.duration or 0) / 1e6, list(container.streams)
    if format_name == "caf" and codec.name.startswith("pcm") and codec.sample_rate:
        seconds = stream.frames / codec.sample_rate
    elif container.duration_estimation_method != "stream":
        seconds = 0.0
    elif stream.duration:
        seconds = float(stream.duration * stream.time_base)
    else:
        return (container.duration or 0) / 1e6, list(container.streams)
    declared_bytes = seconds * (codec.bit_rate or 0) / 8
    max_plausible_bytes = max(_MIN_PLACEHOLDER_LENGTH, container.size)
    is_placeholder = format_name in _SAMPLE_EXACT_FORMATS and declared_bytes > max_plausible_bytes
    return 0.0 if is_placeholder else seconds, [stream]


def _is_wav_truncated(path: Path, format_name: str) -> bool:
    """Check the header of `path` directly: FFmpeg hides a declared length that exceeds the file."""
    header = read_header(path)
    # Without a data chunk in the header, the enclosing RIFF chunk is checked.
    chunk_offset = max(header.find(b"data"), 0)
    chunk = header[chunk_offset:]
    size_field = chunk[16:24] if format_name == "w64" else chunk[4:8]
    declared_bytes = int.from_bytes(size_field, "big" if header.startswith(b"RIFX") else "little")
    return path.stat().st_size < declared_bytes < _MIN_PLACEHOLDER_LENGTH


def is_ogg_truncated(path: Path) -> bool:
    """Return whether the last Ogg page of `path` is incomplete; Ogg declares no total length."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - (1 << 16)))
        _, capture_pattern, page = file.read().rpartition(b"OggS\x00")
    segment_count = page[21] if len(page) > 21 else 0
    page_size = 22 + segment_count + sum(page[22 : 22 + segment_count])
    return bool(capture_pattern) and len(page) < page_size
