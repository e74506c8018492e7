"""Loading of recordings as mono float32 at 16 kHz, with amplitudes in [-1, 1]."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from persid.core.cache import Arrays, Cache
from persid.core.errors import PersidError, UnreadableFileError
from persid.core.hashing import compute_file_digest, compute_fingerprint
from persid.core.sample import SAMPLE_RATE, AudioSource
from persid.media.audio_decoder import decode_blocks
from persid.media.file_checks import MAX_CHANNELS, MAX_SAMPLE_HOURS, MAX_STREAM_HOURS, read_header
from persid.media.resampling import (
    Waveform,
    concatenate_blocks,
    convert_audio_blocks,
    convert_to_float,
    resize_blocks,
)

# Decoded audio is cached in chunks, so that loading a segment does not load the whole recording.
_CHUNK_SIZE = 120 * SAMPLE_RATE
_MAX_CHUNKS_IN_MEMORY = 30


def stream_audio(path: Path, max_hours: float = MAX_STREAM_HOURS) -> Iterator[Waveform]:
    """Yield mono blocks of about two seconds from `path`.

    Corrupt data raises `UnreadableFileError` when the stream reaches it.
    """
    return convert_audio_blocks(decode_blocks(path, max_hours), str(path))


def convert_to_mono_16k(array: ArrayLike, sample_rate: int) -> Waveform:
    """Downmix and resample `array` of shape (frames,), (frames, channels) or (channels, frames)."""
    samples: NDArray[Any] = np.asarray(array)
    if samples.ndim == 1:
        samples = samples[:, None]
    if samples.ndim != 2 or samples.dtype.kind not in "iuf" or min(samples.shape) > MAX_CHANNELS:
        raise PersidError(
            "audio must be a numeric array of shape (frames,) or (frames, channels), "
            f"got {samples.dtype} of shape {np.shape(array)}"
        )
    if not samples.size:
        raise UnreadableFileError("audio array", "the recording is empty")
    if samples.dtype == np.int64:  # NumPy's type for a list of 16-bit samples
        samples = samples / 32768
    samples = samples if samples.shape[0] >= samples.shape[1] else samples.T
    block = convert_to_float(samples), int(sample_rate)
    return concatenate_blocks(convert_audio_blocks([block], "audio array"))


def load_audio(source: AudioSource, cache: Cache) -> Waveform:
    """Return the time span of `source` in a new array, which the caller may modify."""
    start = round(source.start * SAMPLE_RATE)
    end = start + round(source.duration * SAMPLE_RATE)
    if source.array is not None:
        return source.array[start:end].copy()
    waveform, length = np.empty(end - start, np.float32), 0
    for index in range(start // _CHUNK_SIZE, math.ceil(end / _CHUNK_SIZE)):
        chunk = cache.get_or_compute(
            ("audio", source.digest, index),
            partial(_decode_chunk, source, index, cache),
            disk=_should_cache_on_disk(source, index),
        )
        offset = index * _CHUNK_SIZE
        quantized_samples = chunk["steps"][max(start - offset, 0) : end - offset]
        np.multiply(
            quantized_samples, chunk["step"], out=waveform[length : length + len(quantized_samples)]
        )
        length += len(quantized_samples)
    return waveform[:length]


def index_audio_file(path: Path, cache: Cache) -> AudioSource:
    """Decode all of `path`, and return a source whose digest depends only on the decoded audio."""
    read_header(path)  # This call raises a clear error for a missing or empty file.

    def compute_index() -> Arrays:
        digest, frame_count = "", 0
        first_chunks: list[Arrays] = []
        for chunk in _stream_chunks(path):
            digest = compute_fingerprint(digest, chunk["steps"], chunk["step"])
            frame_count += len(chunk["steps"])
            if len(first_chunks) < _MAX_CHUNKS_IN_MEMORY:
                first_chunks.append(chunk)
        if not frame_count:
            raise UnreadableFileError(str(path), "the recording is empty")
        for index, chunk in enumerate(first_chunks):
            _cache_chunk(AudioSource(digest, frame_count / SAMPLE_RATE, path), index, chunk, cache)
        return {
            "digest": np.frombuffer(bytes.fromhex(digest), np.uint8),
            "frames": np.array([frame_count]),
        }

    cache_entry = cache.get_or_compute(("audio scan", compute_file_digest(path)), compute_index)
    return AudioSource(
        cache_entry["digest"].tobytes().hex(), int(cache_entry["frames"][0]) / SAMPLE_RATE, path
    )


def _stream_chunks(path: Path) -> Iterator[Arrays]:
    """Yield chunks of `path` as 16-bit integers (`steps`) with a power-of-two scale (`step`).

    That halves the memory, and is exact for 16-bit files at any level.
    """
    for waveform in resize_blocks(stream_audio(path, MAX_SAMPLE_HOURS), _CHUNK_SIZE):
        peak = max(float(waveform.max()), -float(waveform.min()) * (1 - 2**-16), 2.0**-60)
        scale = np.array([2.0 ** (math.frexp(peak)[1] - 15)], np.float32)
        quantized_samples = np.rint(waveform / scale).clip(-32768, 32767).astype(np.int16)
        yield {"steps": quantized_samples, "step": scale}


def _decode_chunk(source: AudioSource, index: int, cache: Cache) -> Arrays:
    """Return chunk `index`, and cache the following ones, because decoding cannot seek."""
    assert source.path is not None
    stop = None if cache.directory else index + _MAX_CHUNKS_IN_MEMORY
    chunks = islice(_stream_chunks(source.path), index, stop)
    requested_chunk = next(chunks, None)
    if requested_chunk is None:
        raise UnreadableFileError(str(source.path), "the file changed while it was in use")
    for later_index, chunk in enumerate(chunks, index + 1):
        _cache_chunk(source, later_index, chunk, cache)
    return requested_chunk


def _cache_chunk(source: AudioSource, index: int, chunk: Arrays, cache: Cache) -> None:
    key = "audio", source.digest, index
    cache.get_or_compute(key, lambda: chunk, disk=_should_cache_on_disk(source, index))


def _should_cache_on_disk(source: AudioSource, index: int) -> bool:
    """Return False for chunk `index` 0 of a WAV file, which decodes as fast as the cache reads."""
    return index > 0 or source.path is None or source.path.suffix.lower() != ".wav"
