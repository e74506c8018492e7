"""Sampling of video frames at a regular rate, as upright RGB with square pixels."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from persid.core.errors import UnreadableFileError
from persid.core.parallel import get_thread_count
from persid.media.ffmpeg import (
    MAX_REORDERED_FRAMES,
    check_duration,
    decode_packets,
    demux_packets,
    open_container,
    select_video_stream,
)
from persid.media.file_checks import MAX_FRAME_PIXELS, MAX_SAMPLE_HOURS, format_error_cause

_MAX_PIXEL_ASPECT_RATIO = 4  # No camera exceeds this.

# Code points of ITU-T H.273.
_YCGCO_MATRIX = 8
# The reserved matrix is treated as unspecified, and constant luminance as BT.2020.
_SUBSTITUTE_MATRICES = {3: 2, 10: 9}
_PQ_TRANSFER = 16  # HLG, the other HDR transfer function, is designed to display as SDR

_YCGCO_FILTER = "colorspace", "all=bt709:iall=bt709:ispace=ycgco:fast=1"
_TONE_MAPPING_FILTER = (
    "scale",
    "w=min(iw,2048):h=min(ih,2048):force_original_aspect_ratio=decrease:force_divisible_by=2"
    ":out_transfer=bt709:out_primaries=bt709:intent=perceptual",
)


@dataclass(frozen=True)
class VideoFrame:
    """The frame that represents `start` to `end`, in seconds on the audio's timeline."""

    start: float
    end: float
    path: Path
    av_frame: Any  # The frame is converted to RGB only on demand.
    pixel_aspect_ratio: float
    # All frames share the reformatter, because creating it costs more than converting a frame.
    get_reformatter: Callable[[int], Any]

    def to_rgb(self, max_size: int) -> NDArray[np.uint8]:
        """Return upright, square RGB pixels, with a longer side of at most `max_size`."""
        display_size = self.av_frame.width * self.pixel_aspect_ratio, self.av_frame.height
        zoom = min(1.0, max_size / max(display_size))
        width, height = (max(1, round(zoom * length)) for length in display_size)
        try:
            rgb_frame = self.get_reformatter(max_size).reformat(
                self.av_frame, width, height, "rgb24", interpolation="AREA", threads=1
            )
        except (OSError, ValueError) as error:
            raise UnreadableFileError(
                str(self.path),
                f"cannot convert its color format to RGB ({format_error_cause(error)}); "
                f"re-encode it as BT.709",
            ) from error
        return np.ascontiguousarray(_apply_display_matrix(rgb_frame.to_ndarray(), self.av_frame))


def sample_frames(path: Path, frame_rate: float) -> Iterator[VideoFrame]:
    """Yield the frame that is displayed at each tick of `frame_rate` ticks per second.

    A frame that spans several ticks is yielded once.
    """
    from av.video.reformatter import VideoReformatter

    get_reformatter = cache(lambda max_size: VideoReformatter())
    color_converter = _ColorConverter()
    with open_container(path) as container:
        stream = select_video_stream(container)
        if stream is None or not stream.codec_context:
            raise UnreadableFileError(str(path), "the file has no decodable video stream")
        _check_frame_size(path, stream.codec_context)
        stream.codec_context.thread_type = "AUTO"
        # A frame thread often waits for its reference frames, so one per core leaves cores idle.
        stream.codec_context.thread_count = 2 * get_thread_count() - 1
        aspect_ratio = float(stream.sample_aspect_ratio or 1)
        aspect_ratio = min(max(aspect_ratio, 1 / _MAX_PIXEL_ASPECT_RATIO), _MAX_PIXEL_ASPECT_RATIO)
        for av_frame, start, end in _select_frames(path, container, stream, frame_rate):
            av_frame = color_converter.convert(av_frame)
            yield VideoFrame(start, end, path, av_frame, aspect_ratio, get_reformatter)


def _select_frames(
    path: Path, container: Any, stream: Any, frame_rate: float
) -> Iterator[tuple[Any, float, float]]:
    """Yield PyAV frames at `frame_rate`, each with the start and end of the time it represents."""
    origin_seconds, duration = (container.start_time or 0) / 1e6, (container.duration or 0) / 1e6
    packets = demux_packets(path, container, stream, MAX_SAMPLE_HOURS)
    frames = decode_packets(_skip_unsampled_frames(packets, stream, origin_seconds, frame_rate))
    previous_frame, start, end = None, 0.0, 0.0
    for frame, frame_start, end in _add_timestamps(
        frames, origin_seconds, stream.guessed_rate or 25
    ):
        _check_frame_size(path, frame)
        check_duration(path, end, MAX_SAMPLE_HOURS)
        tick_time = _get_next_tick(frame_start, frame_rate) / frame_rate
        if previous_frame is None:
            start = frame_start
        elif tick_time > _get_next_tick(start, frame_rate) / frame_rate:
            is_last = frame_start <= duration < tick_time
            yield previous_frame, start, duration if is_last else tick_time
            start = tick_time
        previous_frame = frame
    if previous_frame is not None and (end > start or not start):
        yield previous_frame, start, end


def _get_next_tick(seconds: float, frame_rate: float) -> int:
    """Return the index of the first sampling tick at or after `seconds`."""
    return math.ceil(seconds * frame_rate - 1e-6)


def _skip_unsampled_frames(
    packets: Iterable[Any], stream: Any, origin_seconds: float, frame_rate: float
) -> Iterator[Any]:
    """Yield `packets`, and skip decoding a non-reference frame that is replaced before a tick."""
    recent_packets: deque[tuple[int, int]] = deque(maxlen=MAX_REORDERED_FRAMES)
    for packet in packets:
        is_replaced = False
        if packet.pts is not None:
            tick = _get_next_tick(float(packet.pts * stream.time_base) - origin_seconds, frame_rate)
            is_replaced = any(
                packet_tick == tick and pts > packet.pts for packet_tick, pts in recent_packets
            )
            recent_packets.append((tick, packet.pts))
        stream.codec_context.skip_frame = "NONREF" if is_replaced else "DEFAULT"
        yield packet


def _add_timestamps(
    frames: Iterable[Any], origin_seconds: float, nominal_rate: float
) -> Iterator[tuple[Any, float, float]]:
    """Yield each of `frames` with its start and end in seconds, which never decrease."""
    start = end = 0.0
    for frame in frames:
        timestamp = end if frame.time is None else frame.time - origin_seconds
        if timestamp < start - 1:  # Concatenated recordings restart the clock.
            origin_seconds, timestamp = origin_seconds + timestamp - end, end
        start = max(start, timestamp)
        duration = frame.duration * frame.time_base if frame.duration else 1 / nominal_rate
        end = start + float(duration)
        yield frame, start, end


class _ColorConverter:
    """Converts the frames of one video that PyAV's reformatter would reject or not tone-map."""

    def __init__(self) -> None:
        self._graph: Any = None
        self._graph_key: object = None

    def convert(self, frame: Any) -> Any:
        frame.colorspace = _SUBSTITUTE_MATRICES.get(frame.colorspace, frame.colorspace)
        if frame.colorspace == _YCGCO_MATRIX:
            return self._apply_filter(frame, _YCGCO_FILTER)
        if frame.color_trc == _PQ_TRANSFER:
            return self._apply_filter(frame, _TONE_MAPPING_FILTER)
        return frame

    def _apply_filter(self, frame: Any, filter_spec: tuple[str, str]) -> Any:
        from av.filter import Graph

        # The graph is reused, because the tone-mapping lookup table takes seconds to compute.
        if (key := (filter_spec, frame.width, frame.height, frame.format.name)) != self._graph_key:
            graph = Graph()
            source = graph.add_buffer(
                width=frame.width,
                height=frame.height,
                format=frame.format,
                time_base=frame.time_base,
            )
            graph.link_nodes(source, graph.add(*filter_spec), graph.add("buffersink")).configure()
            self._graph, self._graph_key = graph, key
        self._graph.push(frame)
        return self._graph.pull()


def _apply_display_matrix(pixels: NDArray[np.uint8], frame: Any) -> NDArray[np.uint8]:
    """Rotate and mirror `pixels` by the frame's matrix, which maps (x, y) to (ax+cy, bx+dy)."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return pixels
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
    if abs(b) > abs(a):
        pixels, a, d = pixels.transpose(1, 0, 2), c, b
    return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]


def _check_frame_size(path: Path, frame: Any) -> None:
    if frame.width * frame.height > MAX_FRAME_PIXELS:
        raise UnreadableFileError(
            str(path),
            f"its {frame.width}×{frame.height} frames exceed the limit of "
            f"{MAX_FRAME_PIXELS // 10**6} megapixels",
        )
