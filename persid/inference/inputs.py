"""Conversion of a caller's inputs into samples, or into a stream of audio blocks."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from numbers import Number
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from persid.core.errors import PersidError, UnreadableFileError
from persid.core.sample import AudioSource, Modality, Sample
from persid.data.discovery import find_samples, make_names_unique
from persid.media.audio import stream_audio
from persid.media.file_checks import get_file_size
from persid.media.resampling import Resampler, Waveform, convert_to_float
from persid.media.sources import (
    SpooledPath,
    create_sample,
    create_source,
    is_file_input,
    resolve_input_path,
)

type MediaInput = (
    str | os.PathLike[str] | bytes | IO[bytes] | Image.Image | ArrayLike | Iterable[Any]
)
"""A path, a file's bytes, a binary file, a PIL image, an array or tensor of pixels or audio
samples, a pair `(samples, rate)`, or a list of these."""

type ErrorHandler = Callable[[UnreadableFileError], object]
"""Receives the error of each unreadable file, which is then skipped."""

MEDIA_NOUNS = {Modality.FACE: "images", Modality.VOICE: "recordings"}

_BATCH_SIZE = 64
# Limiting the total file size keeps the results of long files from delaying each other.
_MAX_BATCH_BYTES = 64 << 20


def is_path(input_value: Any) -> bool:
    """Return whether `input_value` is a file system path."""
    return isinstance(input_value, str | os.PathLike)


def flatten_inputs(inputs: Iterable[Any]) -> Iterator[Any]:
    """Yield `inputs`, expanding each one that is a collection of inputs."""
    for input_value in inputs:
        if _is_input_collection(input_value):
            yield from input_value
        else:
            yield input_value


def create_samples(inputs: Iterable[Any], sample_rate: int) -> list[Sample]:
    """Return unread, uniquely named samples for `inputs`, with audio arrays at `sample_rate`.

    Files that share a directory and a stem form one sample. Any other input is a sample of its own.
    """
    samples: list[Sample] = []
    for are_paths, group in groupby(flatten_inputs(inputs), is_path):
        if are_paths:
            samples += find_samples(group)
        else:
            numbered_items = enumerate(group, len(samples) + 1)
            samples += [
                create_sample(input_value, input_number, sample_rate)
                for input_number, input_value in numbered_items
            ]
    if not samples:
        raise PersidError("inputs must contain a file, directory, image or array, got none")
    return make_names_unique(samples)


def select_modalities(sample: Sample, modalities: frozenset[Modality]) -> Sample:
    """Return `sample` without its sources of other modalities, which then are not decoded."""
    return replace(
        sample,
        face=sample.face if Modality.FACE in modalities else None,
        voice=sample.voice if Modality.VOICE in modalities else None,
    )


def list_source_paths(samples: Iterable[Sample]) -> list[Path]:
    """Return each path in `samples` once, although a video is the source of a face and a voice."""
    sources = (source for sample in samples for source in (sample.face, sample.voice) if source)
    return list(dict.fromkeys(source.path for source in sources if source.path))


def list_input_files(samples: Iterable[Sample]) -> tuple[str, ...]:
    """Return the paths in `samples`, except temporary files that hold bytes or standard input."""
    paths = list_source_paths(samples)
    return tuple(str(path) for path in paths if not isinstance(path, SpooledPath))


def stream_audio_blocks(recording: Any, sample_rate: int) -> Iterator[Waveform]:
    """Return 16 kHz mono blocks of `recording`: a file, an array, `(samples, rate)` or blocks."""
    if path := resolve_input_path(recording):
        return stream_audio(path)
    if _is_input_collection(recording):
        return _resample_blocks(recording, Resampler(sample_rate))
    source = create_source(recording, sample_rate)
    if not isinstance(source, AudioSource) or source.array is None:
        raise PersidError("expected a recording, got an image")
    return iter([source.array])


def _resample_blocks(blocks: Iterable[Any], resampler: Resampler) -> Iterator[Waveform]:
    for block in map(np.asarray, blocks):
        is_mono = block.ndim == 1 or block.shape[1:] == (1,)
        if not is_mono or block.dtype.kind not in "iuf" or not np.isfinite(block).all():
            raise PersidError(
                "each block of a stream must be mono samples, as finite numbers, "
                f"got {block.dtype.name} values of shape {block.shape}"
            )
        yield resampler(convert_to_float(block.reshape(-1)))
    yield resampler.flush()


def _is_input_collection(input_value: Any) -> bool:
    """Return whether `input_value` holds inputs, unlike audio samples or a file object."""
    if isinstance(input_value, Iterator):
        return not is_file_input(input_value)
    return isinstance(input_value, list | tuple | set) and not any(
        isinstance(element, Number) for element in input_value
    )


def split_into_batches(groups: Sequence[Sequence[Sample]]) -> Iterator[Sequence[Sequence[Sample]]]:
    """Yield consecutive `groups` of samples in batches of bounded count and file size."""
    start = byte_count = 0
    for end, group in enumerate(groups, 1):
        byte_count += sum(map(get_file_size, list_source_paths(group)))
        if end - start == _BATCH_SIZE or byte_count >= _MAX_BATCH_BYTES or end == len(groups):
            yield groups[start:end]
            start, byte_count = end, 0
