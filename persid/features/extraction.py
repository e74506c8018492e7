"""Conversion of samples to tensors: face images, and cached acoustic frames."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from persid.augment.audio import AudioAugment
from persid.augment.images import ImageAugment
from persid.augment.rng import create_generator
from persid.core.cache import Arrays
from persid.core.context import RunContext
from persid.core.parallel import thread_map
from persid.core.sample import SAMPLE_RATE, AudioSource, Sample
from persid.features.frontend import Frames, FrontEnd
from persid.media.face_crops import load_faces
from persid.media.speech_segments import load_speech, map_to_recording_time, split_into_chunks

_BATCH_SIZE = 16  # The number of samples per batch.
_MAX_CHUNK_SECONDS = 600.0  # The speech duration that is analyzed in one pass.
# A longer recording is augmented only in part, because further copies would be redundant.
_MAX_AUGMENTED_CHUNKS, _AUGMENTED_CHUNK_SECONDS = 8, 150.0


def parallel_map[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Apply `function` to `items` on torch's thread count, with intra-op parallelism disabled.

    The tensors of one sample are too small for intra-op parallelism to be efficient.
    """
    thread_count = torch.get_num_threads()
    if thread_count == 1 or len(items) < 2:
        return [function(item) for item in items]
    torch.set_num_threads(1)
    try:
        return thread_map(function, items, thread_count)
    finally:
        torch.set_num_threads(thread_count)


def load_face_pixels(
    samples: Sequence[Sample], size: int, context: RunContext, color: bool = True
) -> Tensor:
    """Return the faces of `samples` as a uint8 CPU tensor of shape (faces, 3 or 1, size, size)."""
    sources = [sample.face for sample in samples if sample.face]
    pixels = torch.from_numpy(load_faces(sources, size, context.cache))
    return pixels if color else pixels.float().mean(1, keepdim=True).round().byte()


def load_face_images(
    samples: Sequence[Sample], size: int, context: RunContext, color: bool = True
) -> Tensor:
    """Return the result of `load_face_pixels` for `samples`, scaled to [0, 1]."""
    return load_face_pixels(samples, size, context, color) / 255


def augment_faces(
    samples: Sequence[Sample], images: Tensor, augmentation: ImageAugment
) -> Iterator[Tensor]:
    """Yield the augmented copies of each of `images`.

    The seed is the face's content hash, so enrollment and training produce the same copies.
    """
    for sample, image in zip(samples, images, strict=True):
        if sample.face and augmentation.copies:
            copies = image.expand(augmentation.copies, -1, -1, -1)
            yield augmentation(copies, create_generator(sample.face.key))


def extract_frames(
    samples: Sequence[Sample],
    front_end: FrontEnd,
    context: RunContext,
    augmentation: AudioAugment | None = None,
) -> Iterator[list[Frames]]:
    """Yield the frames of each of `samples`, then those of its augmented copies, on the CPU.

    A sample with no recording yields an empty list, and one with no speech yields empty frames.
    """
    copy_count = augmentation.copies if augmentation else 0

    def extract_versions(sample: Sample) -> list[Frames]:
        if sample.voice is None:
            return []
        source, chunk_front_end = sample.voice, front_end
        if source.speech is not None:  # `trim` applies to the recording, not to its speech
            trim = front_end.get_trim_length(round(source.duration * SAMPLE_RATE)) / SAMPLE_RATE
            source = source.get_segment(trim, source.duration - 2 * trim)
            chunk_front_end = replace(front_end, trim=0.0)
        chunks = split_into_chunks(source, _MAX_CHUNK_SECONDS)
        copy_chunks = split_into_chunks(source, _AUGMENTED_CHUNK_SECONDS) if chunks[1:] else chunks
        copy_chunks = copy_chunks[:: math.ceil(len(copy_chunks) / _MAX_AUGMENTED_CHUNKS)]
        frame_versions = []
        for copy_index in range(1 + copy_count):
            transform = augmentation if copy_index else None
            chunk_frames = [
                _extract_chunk(
                    chunk, sample.voice.start, chunk_front_end, context, transform, copy_index
                )
                for chunk in (copy_chunks if copy_index else chunks)
            ]
            if len(chunk_frames) == 1:
                frame_versions.append(chunk_frames[0])
            else:
                frame_versions.append(Frames(*map(torch.cat, zip(*chunk_frames, strict=True))))
        return frame_versions

    for start in range(0, len(samples), _BATCH_SIZE):
        yield from parallel_map(extract_versions, samples[start : start + _BATCH_SIZE])


def _extract_chunk(
    source: AudioSource,
    origin_seconds: float,
    front_end: FrontEnd,
    context: RunContext,
    augmentation: AudioAugment | None,
    copy_index: int,
) -> Frames:
    # All features are cached, so that feature selection never recomputes them.
    full_front_end = front_end if front_end.keep is None else replace(front_end, keep=None)

    def compute_arrays() -> Arrays:
        waveform = torch.from_numpy(load_speech(source, context.cache))
        if augmentation and len(waveform):
            # The seed is the content hash, so folds, repeats and enrollment share their copies.
            waveform = augmentation(waveform, create_generator(source.key, copy_index), copy_index)
        frames = full_front_end.compute_frames(waveform.to(context.device))
        return {name: tensor.cpu().numpy() for name, tensor in frames._asdict().items()}

    key = ("frames", source.key, full_front_end, augmentation, copy_index)
    arrays = context.cache.get_or_compute(key, compute_arrays, disk=source.path is not None)
    times = (map_to_recording_time(arrays["times"], source) - origin_seconds).astype(np.float32)
    features = front_end.select_columns(torch.from_numpy(arrays["values"]))
    return Frames(features, torch.from_numpy(times))
