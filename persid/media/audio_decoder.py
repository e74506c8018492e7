"""Decoding of audio and video files into multichannel blocks at their native sample rate."""

import io
import re
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from persid.core.errors import UnreadableFileError
from persid.core.sample import SAMPLE_RATE
from persid.media.ffmpeg import (
    check_duration,
    decode_packets,
    demux_packets,
    is_ogg_truncated,
    open_container,
    select_audio_streams,
)
from persid.media.file_checks import (
    MAX_CHANNELS,
    MAX_SAMPLE_RATE,
    MIN_SAMPLE_RATE,
    get_file_size,
    read_header,
)
from persid.media.image_decoder import is_image
from persid.media.resampling import AudioBlock, convert_to_float, resample_channels, resize_blocks

_BLOCK_SIZE = 1 << 16
_MIN_GAP_SECONDS = 0.1  # A smaller jump in the timestamps is jitter.
_MAX_SHORT_OPUS_BYTES = 1 << 20
_MAX_SHORT_OPUS_SAMPLES = 1 << 22
_OGG_STREAM_START = b"OggS\x00\x02"


def decode_blocks(path: Path, max_hours: float) -> Iterator[AudioBlock]:
    """Yield every channel of the selected audio streams of `path`.

    Blocks follow the container's timeline, so a gap in the timestamps becomes silence.
    """
    if is_image(path):
        raise UnreadableFileError(str(path), "it is an image, and a recording is required")
    if opus_block := decode_short_opus(path):
        samples, sample_rate = opus_block
        _validate_format(path, sample_rate, samples.shape[1])
        check_duration(path, len(samples) / sample_rate, max_hours)
        yield opus_block
        return
    is_empty = True
    with open_container(path) as container:
        streams = select_audio_streams(container)
        if not streams:
            raise UnreadableFileError(str(path), _describe_missing_audio(path))
        channel_count = sum(stream.codec_context.layout.nb_channels for stream in streams)
        _validate_format(path, streams[0].codec_context.sample_rate or SAMPLE_RATE, channel_count)
        if len(streams) == 1:
            blocks = _decode_stream(path, container, streams[0], max_hours)
        else:
            blocks = _stack_streams(
                [_reopen_and_decode_stream(path, stream.index, max_hours) for stream in streams]
            )
        for block in blocks:
            is_empty = False
            yield block
    if is_empty:
        raise UnreadableFileError(str(path), "the recording is empty")


def decode_short_opus(path: Path) -> AudioBlock | None:
    """Decode `path`, a short Ogg Opus file, with one libsndfile call at its original sample rate.

    Corpora contain thousands of these. FFmpeg decodes Opus only at 48 kHz, and returns to Python
    every 20 ms, so threads contend for the GIL. Returns None for any other file, and for one that
    has several streams, a gap or corrupt data.
    """
    is_opus = read_header(path)[28:36] == b"OpusHead"
    if not is_opus or get_file_size(path) > _MAX_SHORT_OPUS_BYTES or is_ogg_truncated(path):
        return None
    import soundfile

    if (content := path.read_bytes()).count(_OGG_STREAM_START) != 1:
        return None
    try:
        with soundfile.SoundFile(io.BytesIO(content)) as file:
            sample_count = file.frames * file.channels
            if file.samplerate < SAMPLE_RATE or not 0 < sample_count <= _MAX_SHORT_OPUS_SAMPLES:
                return None
            samples = file.read(dtype="float32", always_2d=True)
            return (samples, file.samplerate) if len(samples) == file.frames else None
    except soundfile.LibsndfileError:
        return None


def _decode_stream(
    path: Path, container: Any, stream: Any, max_hours: float
) -> Iterator[AudioBlock]:
    """Decode `stream`. A FIFO batches its frames of about 20 ms before conversion to an array."""
    import av

    start_time = (container.start_time or 0) / 1e6
    elapsed_seconds, previous_format, fifo = 0.0, None, av.AudioFifo()
    for frame in decode_packets(demux_packets(path, container, stream, max_hours)):
        sample_rate, layout, timestamp = frame.sample_rate, frame.layout, frame.time
        gap_seconds = 0.0 if timestamp is None else timestamp - start_time - elapsed_seconds
        gap_seconds = gap_seconds if gap_seconds > _MIN_GAP_SECONDS else 0.0
        frame_format = sample_rate, layout, frame.format.name
        if frame_format != previous_format or gap_seconds or fifo.samples >= _BLOCK_SIZE:
            yield from _drain_fifo(fifo)
            elapsed_seconds += gap_seconds
            previous_format, fifo = frame_format, av.AudioFifo()
            _validate_format(path, sample_rate, layout.nb_channels)
            check_duration(path, elapsed_seconds, max_hours)
            for remaining_count in range(round(gap_seconds * sample_rate), 0, -_BLOCK_SIZE):
                shape = min(remaining_count, _BLOCK_SIZE), layout.nb_channels
                yield np.zeros(shape, np.float32), sample_rate
        elapsed_seconds += frame.samples / sample_rate
        frame.pts = None  # The FIFO rejects timestamps with jitter.
        fifo.write(frame)
    yield from _drain_fifo(fifo)


def _drain_fifo(fifo: Any) -> Iterator[AudioBlock]:
    if frame := fifo.read():
        samples, channel_count = frame.to_ndarray(), frame.layout.nb_channels
        samples = samples.T if frame.format.is_planar else samples.reshape(-1, channel_count)
        yield convert_to_float(samples), frame.sample_rate


def _reopen_and_decode_stream(path: Path, index: int, max_hours: float) -> Iterator[AudioBlock]:
    """Decode stream `index` with its own demuxer, so memory does not depend on the interleaving."""
    with open_container(path) as container:
        yield from _decode_stream(path, container, container.streams[index], max_hours)


def _stack_streams(streams: list[Iterator[AudioBlock]]) -> Iterator[AudioBlock]:
    """Stack the channels of `streams` at `SAMPLE_RATE`, padding shorter streams with silence."""
    channel_counts = [0] * len(streams)
    resampled_streams = (
        resize_blocks(resample_channels(stream), _BLOCK_SIZE) for stream in streams
    )
    for blocks in zip_longest(*resampled_streams):
        channel_counts = [
            channel_count if block is None else block.shape[1]
            for channel_count, block in zip(channel_counts, blocks, strict=True)
        ]
        length = max(len(block) for block in blocks if block is not None)
        stacked_channels = np.zeros((length, sum(channel_counts)), np.float32)
        for block, end in zip(blocks, np.cumsum(channel_counts), strict=True):
            if block is not None:
                stacked_channels[: len(block), end - block.shape[1] : end] = block
        yield stacked_channels, SAMPLE_RATE


def _describe_missing_audio(path: Path) -> str:
    if coding := re.search(rb"sample_coding -s\d+ ([!-~]+)", read_header(path)):
        return (
            f"its SPHERE coding, {coding[1].decode()}, cannot be decoded; "
            "convert it with `sph2pipe -p -f wav`"
        )
    return "the file has no audio stream that can be decoded"


def _validate_format(path: Path, sample_rate: int, channel_count: int) -> None:
    if not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE:
        raise UnreadableFileError(
            str(path),
            f"its sample rate of {sample_rate} Hz is outside "
            f"{MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE} Hz",
        )
    if channel_count > MAX_CHANNELS:
        raise UnreadableFileError(
            str(path), f"it has {channel_count} channels, over the limit of {MAX_CHANNELS}"
        )
