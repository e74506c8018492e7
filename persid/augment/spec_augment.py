"""SpecAugment (Park et al., 2019): one time mask and one frequency mask for each spectrogram."""

import torch
from torch import Generator, Tensor

from persid.augment.rng import sample_uniform

# About 10 of 200 frames and 8 of 80 bands, as in VoxCeleb recipes.
_MAX_TIME_FRACTION = 0.05
_MAX_FREQUENCY_FRACTION = 0.1


def apply_spec_augment(spectrograms: Tensor, generator: Generator | None = None) -> Tensor:
    """Return `spectrograms`, shaped (batch, frames, bands), with the masked regions set to zero.

    Without a `generator` the masks come from torch's global random state, as dropout does.
    """
    batch_size, frame_count, band_count = spectrograms.shape
    time_mask = _sample_masks(batch_size, frame_count, _MAX_TIME_FRACTION, generator)
    frequency_mask = _sample_masks(batch_size, band_count, _MAX_FREQUENCY_FRACTION, generator)
    mask = time_mask[:, :, None] | frequency_mask[:, None, :]
    return spectrograms.masked_fill(mask.to(spectrograms.device), 0)


def _sample_masks(
    batch_size: int, length: int, max_fraction: float, generator: Generator | None
) -> Tensor:
    """Return a (`batch_size`, `length`) mask with one contiguous true run in each row."""
    widths = sample_uniform(generator, 0, max_fraction * length, batch_size, 1).round()
    starts = (sample_uniform(generator, 0, 1, batch_size, 1) * (length - widths + 1)).floor()
    positions = torch.arange(length)
    return (positions >= starts) & (positions < starts + widths)
