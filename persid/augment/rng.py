"""Seeded random sampling. It runs on the CPU, so that every device sees the same values."""

import torch
from torch import Generator, Tensor

from persid.core.hashing import derive_seed


def create_generator(*seed_parts: object) -> Generator:
    """Return a CPU generator whose seed is derived from `seed_parts`."""
    return Generator().manual_seed(derive_seed(*seed_parts))


def sample_uniform(generator: Generator | None, low: float, high: float, *shape: int) -> Tensor:
    """Return a tensor of `shape` that is uniformly distributed in [`low`, `high`)."""
    return low + (high - low) * torch.rand(shape, generator=generator)


def sample_bernoulli(generator: Generator, probability: float, *shape: int) -> Tensor:
    """Return a boolean tensor of `shape` whose elements are true with `probability`."""
    return torch.rand(shape, generator=generator) < probability
