"""The choices of `sampler=`, which select the examples of each batch."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Generator, Tensor

from persid.core.errors import PersidError
from persid.core.validation import validate_minimum
from persid.training.datasets import TrainingDataset


class ExampleSampler(Protocol):
    """Selects the examples of one epoch."""

    def sample_batches(
        self,
        dataset: TrainingDataset,
        batch_size: int,
        step_count: int | None,
        generator: Generator,
    ) -> Iterator[Tensor]:
        """Yield `batch_size` indices into `dataset` for each step. None steps means one pass."""


def count_batches(dataset: TrainingDataset, batch_size: int, step_count: int | None) -> int:
    """Return `step_count`, or if it is None the number of batches that cover `dataset`."""
    return step_count or -(-len(dataset) // batch_size)


@dataclass(frozen=True)
class RandomSampler:
    """Samples examples uniformly: with replacement, or as a permutation for one whole pass."""

    def sample_batches(
        self,
        dataset: TrainingDataset,
        batch_size: int,
        step_count: int | None,
        generator: Generator,
    ) -> Iterator[Tensor]:
        """Yield `batch_size` indices into `dataset` for each step."""
        if step_count:
            order = torch.randint(len(dataset), (step_count * batch_size,), generator=generator)
        else:
            order = torch.randperm(len(dataset), generator=generator)
        # The last batch wraps around, because batch normalization needs several examples.
        missing_indices = order[torch.arange(-len(order) % batch_size) % len(order)]
        yield from torch.cat([order, missing_indices]).split(batch_size)


@dataclass(frozen=True)
class BalancedSampler:
    """Samples P classes uniformly and K examples of each, where P is `batch_size` / K."""

    samples_per_person: int = 4  # K, the number of examples of each class in a batch.

    def __post_init__(self) -> None:
        validate_minimum(self, 1, "samples_per_person")

    def validate_batch_size(self, batch_size: int) -> None:
        """Raise `PersidError` unless `batch_size` holds a whole number of at least two classes."""
        class_count, remainder = divmod(batch_size, self.samples_per_person)
        if remainder or class_count < 2:
            raise PersidError(
                f"batch_size must be a multiple of samples_per_person={self.samples_per_person} "
                f"and at least twice as large, got {batch_size}"
            )

    def sample_batches(
        self,
        dataset: TrainingDataset,
        batch_size: int,
        step_count: int | None,
        generator: Generator,
    ) -> Iterator[Tensor]:
        """Yield `batch_size` indices into `dataset` for each step."""
        nonempty_classes = dataset.class_sizes.nonzero()[:, 0]
        # Classes repeat in a batch only if there are fewer than P.
        positions = torch.arange(batch_size) // self.samples_per_person % len(nonempty_classes)
        for _ in range(count_batches(dataset, batch_size, step_count)):
            order = torch.randperm(len(nonempty_classes), generator=generator)
            labels = nonempty_classes[order[positions]]
            random_values = torch.randint(2**62, (2, batch_size), generator=generator)
            offsets = random_values[0] % dataset.class_sizes[labels]
            copy_numbers = random_values[1] % (1 + dataset.copy_count)
            yield dataset.class_ends[labels] - 1 - offsets + copy_numbers * dataset.original_count
