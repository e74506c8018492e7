"""Datasets of faces, context windows and waveform crops, which are read a batch at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor
from torch.utils.data import Dataset

from persid.augment.audio import AudioAugment, resample_to_length
from persid.augment.images import ImageAugment
from persid.augment.rng import create_generator
from persid.core.context import RunContext
from persid.core.sample import SAMPLE_RATE, AudioSource, Sample
from persid.features.context_windows import ContextWindows, WindowLayout
from persid.features.face_alignment import Aligner
from persid.media.speech_segments import get_speech_spans, load_speech, split_into_chunks
from persid.training.row_store import RowStore

Batch = tuple[Tensor, Tensor]
"""Network inputs and their class indices."""

SamplesByPerson = Mapping[str, Sequence[Sample]]

_FACE_LOAD_BATCH_SIZE = 256
_PREVIEW_IMAGE_COUNT = 32
_CROPS_PER_CHUNK = 8  # A chunk is read whole for each of its crops, so it is kept short.
_CROP_OVERLAP = 4  # The number of crops that contain each audio sample.


class BatchRequest(NamedTuple):
    """The examples of one batch, and the seed of their augmentation; None disables it."""

    indices: Tensor
    seed: int | None = None


class TrainingDataset(Dataset[Batch], ABC):
    """Examples sorted by class, followed by `copy_count` augmented repetitions of all of them."""

    def __init__(self, class_sizes: Sequence[int], copy_count: int = 0) -> None:
        self.class_sizes = torch.tensor(class_sizes, dtype=torch.int64)
        self.class_ends = self.class_sizes.cumsum(0)
        self.copy_count = copy_count
        self.original_count = sum(class_sizes)

    def __len__(self) -> int:
        return self.original_count * (1 + self.copy_count)

    def __getitem__(self, request: BatchRequest) -> Batch:
        generator = None if request.seed is None else Generator().manual_seed(request.seed)
        return self.load_inputs(request.indices, generator), self.get_labels(request.indices)

    def get_labels(self, indices: Tensor) -> Tensor:
        """Return the class index of each example in `indices`."""
        return torch.searchsorted(self.class_ends, indices % self.original_count, right=True)

    @abstractmethod
    def load_inputs(self, indices: Tensor, generator: Generator | None) -> Tensor:
        """Return the network inputs for `indices`, augmented unless `generator` is None."""

    def close(self) -> None:
        """Delete any temporary files."""


class FaceDataset(TrainingDataset):
    """Face images in 0..1. A copy is augmented anew each time that it is read.

    `load_pixels` returns uint8 images shaped (batch, channels, size, size), and `aligner` is the
    one that it applies, if any. A validation set has no `augmentation`.
    """

    def __init__(
        self,
        samples_by_person: SamplesByPerson,
        load_pixels: Callable[[Sequence[Sample]], Tensor],
        augmentation: ImageAugment | None,
        context: RunContext,
        aligner: Aligner | None = None,
    ) -> None:
        self.augmentation, self.aligner = augmentation or ImageAugment(), aligner
        super().__init__(list(map(len, samples_by_person.values())), self.augmentation.copies)
        self.pixels = RowStore(context.checkpoint_directory)
        samples = [sample for group in samples_by_person.values() for sample in group]
        for batch in batched(
            context.track_progress(samples, "Faces"), _FACE_LOAD_BATCH_SIZE, strict=False
        ):
            self.pixels.extend(load_pixels(batch))
        if samples and augmentation:
            generator = create_generator(context.seed, "sheet")
            indices = torch.randint(len(self), (_PREVIEW_IMAGE_COUNT,), generator=generator)
            preview = self.load_inputs(indices, generator)
            context.log_images("augmented", (preview * 255).round().byte().numpy())

    def load_inputs(self, indices: Tensor, generator: Generator | None) -> Tensor:
        """Return the faces for `indices`, shaped (batch, channels, size, size)."""
        faces = self.pixels[indices % self.original_count] / 255
        is_copy = indices >= self.original_count
        if generator is not None and is_copy.any():
            faces[is_copy] = self.augmentation(faces[is_copy], generator)
        return faces

    def close(self) -> None:
        """Delete the stored pixels."""
        self.pixels.close()


class WindowDataset(TrainingDataset):
    """Standardized context windows. Each frame is stored once, in float16.

    `recordings` holds (class index, windows) pairs in class order. `noise_std` is the standard
    deviation of the Gaussian noise that is added after standardization.
    """

    def __init__(
        self,
        recordings: Iterable[tuple[int, ContextWindows]],
        class_count: int,
        stacking: WindowLayout,
        noise_std: float = 0.0,
        directory: Path | None = None,
    ) -> None:
        self.stacking, self.noise_std = stacking, noise_std
        self.frames, self.window_starts = RowStore(directory), RowStore(directory)
        class_sizes, moment_sums = [0] * class_count, torch.zeros(2, 1, dtype=torch.float64)
        for label, windows in recordings:
            if len(windows.starts):
                class_sizes[label] += len(windows.starts)
                self.window_starts.extend(windows.starts + len(self.frames))
                self.frames.extend(windows.rows.half())
                features = windows.rows.double()
                moment_sums = moment_sums + torch.stack([features.sum(0), features.square().sum(0)])
        super().__init__(class_sizes)
        mean, mean_square = moment_sums / max(1, len(self.frames))
        self.feature_mean = mean.float()
        self.feature_std = (mean_square - mean.square()).clamp_min(1e-6).sqrt().float()

    def load_inputs(self, indices: Tensor, generator: Generator | None) -> Tensor:
        """Return the windows for `indices`, shaped (batch, frames, features)."""
        spans = self.frames.read_slices(self.window_starts[indices], self.stacking.span)
        windows = (spans[:, :: self.stacking.spacing] - self.feature_mean) / self.feature_std
        if generator is not None and self.noise_std:
            windows.add_(torch.randn(windows.shape, generator=generator), alpha=self.noise_std)
        return windows

    def close(self) -> None:
        """Delete the stored frames."""
        self.frames.close()
        self.window_starts.close()


class WaveformDataset(TrainingDataset):
    """Overlapping crops of `crop_length` samples, which are decoded when a batch needs them.

    Only the bounded cache holds audio, so the corpus can have any size. Each factor in
    `augmentation.speed_classes` adds one class for each person.
    """

    def __init__(
        self,
        samples_by_person: SamplesByPerson,
        crop_length: int,
        augmentation: AudioAugment,
        context: RunContext,
    ) -> None:
        self.crop_length, self.crop_stride = crop_length, crop_length // _CROP_OVERLAP
        self.augmentation, self.cache = augmentation, context.cache
        self.speed_factors = (1.0, *augmentation.speed_classes)
        self.chunks: list[AudioSource] = []
        chunk_seconds = _CROPS_PER_CHUNK * crop_length / SAMPLE_RATE
        crop_counts: list[int] = []
        class_sizes = []
        for group in samples_by_person.values():
            sources = (sample.voice for sample in group if sample.voice)
            chunks = [
                chunk for voice in sources for chunk in split_into_chunks(voice, chunk_seconds)
            ]
            person_crop_counts = list(map(self._count_crops, chunks))
            self.chunks += chunks
            crop_counts += person_crop_counts
            class_sizes.append(sum(person_crop_counts))
        self.chunk_offsets = torch.tensor([0, *crop_counts]).cumsum(0)
        super().__init__(class_sizes * len(self.speed_factors), augmentation.copies)

    def load_inputs(self, indices: Tensor, generator: Generator | None) -> Tensor:
        """Return the crops for `indices`, shaped (batch, crop_length)."""
        return torch.stack([self._load_crop(index, generator) for index in indices.tolist()])

    def _count_crops(self, chunk: AudioSource) -> int:
        length = int(SAMPLE_RATE * sum(end - start for start, end in get_speech_spans(chunk)))
        return max(0, length - self.crop_length) // self.crop_stride + 1 if length else 0

    def _load_crop(self, index: int, generator: Generator | None) -> Tensor:
        copy_number, original_index = divmod(index, self.original_count)
        speed_index, crop_index = divmod(original_index, int(self.chunk_offsets[-1]))
        chunk_index = int(torch.searchsorted(self.chunk_offsets, crop_index, right=True)) - 1
        waveform = load_speech(self.chunks[chunk_index], self.cache)
        start = (crop_index - int(self.chunk_offsets[chunk_index])) * self.crop_stride
        if generator is not None:
            start += int(torch.randint(self.crop_stride, (), generator=generator))
        source_length = round(self.crop_length * self.speed_factors[speed_index])
        start = max(0, min(start, len(waveform) - source_length))
        # np.resize repeats a waveform that is too short.
        crop = torch.from_numpy(np.resize(waveform[start : start + source_length], source_length))
        crop = resample_to_length(crop, self.crop_length)
        if generator is None or not copy_number:
            return crop
        augmented_crop = self.augmentation(crop, generator, copy_number)
        return torch.from_numpy(np.resize(augmented_crop.numpy(), self.crop_length))
