"""Histograms of oriented gradients on a grid: dense RootSIFT, and HOG as its coarse case."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import pad

from persid.augment.images import apply_gaussian_blur
from persid.core.errors import PersidError
from persid.core.registry import serializable
from persid.core.validation import validate_minimum

LOG_OFFSET = 0.04
"""Added to intensities before the logarithm, so that it does not amplify noise in dark pixels."""

_ORIENTATION_COUNT = 8
_CELLS_PER_SIDE = 4


@serializable("gradients")
@dataclass(frozen=True)
class Gradients:
    """A dense RootSIFT extractor with illumination normalization."""

    cells: Sequence[int] = (3,)  # Cell sizes in pixels; a patch has 4 × 4 cells.
    stride: int = 2  # Pixels between patches.
    colours: Sequence[float] = (0.299, 0.587, 0.114)  # RGB weights of the grayscale conversion
    denoise: float = 12.0  # Blur σ in pixels per unit of estimated noise σ.
    shading: float = 0.0  # σ in pixels of the illumination estimate to subtract; 0 disables it

    def __post_init__(self) -> None:
        validate_minimum(self, 1, "stride")
        validate_minimum(self, 0, "denoise", "shading")
        if not self.cells or min(self.cells) < 1:
            raise PersidError(f"cells must list sizes of at least 1 pixel, got {list(self.cells)}")
        if len(self.colours) != 3:
            raise PersidError(f"colours must list 3 weights, got {len(self.colours)}")

    def __call__(self, images: Tensor) -> Tensor:
        """Map square RGB `images` in [0, 1] to descriptors of shape (images, 128, patches)."""
        image_count, image_size = len(images), images.shape[-1]
        orientation_maps = _compute_orientation_maps(self._compute_log_intensity(images))
        scales = []
        for cell_size in self.cells:
            pooling, centers = _create_pooling_grid(image_size, cell_size, self.stride)
            pooling, grid_size = pooling.to(images), len(centers)
            histograms = (pooling @ (orientation_maps @ pooling.T)).view(
                image_count, -1, _CELLS_PER_SIDE, grid_size, _CELLS_PER_SIDE, grid_size
            )
            scales.append(histograms.transpose(3, 4).reshape(image_count, -1, grid_size**2))
        descriptors = scales[0] if len(scales) == 1 else torch.cat(scales, 2)
        return descriptors.mul_((descriptors.sum(1, keepdim=True) + 1e-2).reciprocal_()).sqrt_()

    def get_flip_permutation(self) -> Tensor:
        """Return the order of a descriptor's 128 values that describes the mirrored patch."""
        indices = torch.arange(_ORIENTATION_COUNT * _CELLS_PER_SIDE**2)
        indices = indices.view(_ORIENTATION_COUNT, _CELLS_PER_SIDE, _CELLS_PER_SIDE)
        # A horizontal flip maps the orientation θ to π − θ, and reverses the cell columns.
        return indices.flip(0, 2).roll(_ORIENTATION_COUNT // 2 + 1, 0).flatten()

    def get_patch_positions(self, image_size: int) -> Tensor:
        """Return x and y in [-1, 1] of each patch at `image_size`, with shape (2, patches)."""
        axes = [_create_pooling_grid(image_size, size, self.stride)[1] for size in self.cells]
        return torch.cat([torch.cartesian_prod(axis, axis).T.flip(0) for axis in axes], 1)

    def _compute_log_intensity(self, images: Tensor) -> Tensor:
        """Return the denoised log intensity of `images`, whose gradients are gain-invariant."""
        gray_pixels = (images * images.new_tensor(self.colours).view(3, 1, 1)).sum(1, keepdim=True)
        blur_sigmas = (self.denoise * _estimate_noise_std(gray_pixels)).clamp_min(0.3)
        log_intensity = (apply_gaussian_blur(gray_pixels, blur_sigmas) + LOG_OFFSET).log()
        if not self.shading:
            return log_intensity
        return log_intensity - apply_gaussian_blur(log_intensity, torch.tensor([self.shading]))


def _estimate_noise_std(images: Tensor) -> Tensor:
    """Estimate the pixel noise σ of each of `images` from the median of a high-pass residual."""
    residuals = images.diff(n=2, dim=-1).diff(n=2, dim=-2).flatten(1)
    return residuals.abs().median(1).values / (6 * 0.6745)


def _compute_orientation_maps(images: Tensor) -> Tensor:
    """Split each gradient magnitude of `images` between the two nearest orientation bins."""
    padded_images = pad(images, (1, 1, 1, 1), mode="replicate")
    dx = padded_images[..., 1:-1, 2:] - padded_images[..., 1:-1, :-2]
    dy = padded_images[..., 2:, 1:-1] - padded_images[..., :-2, 1:-1]
    positions = torch.atan2(dy, dx) * (_ORIENTATION_COUNT / (2 * math.pi)) + _ORIENTATION_COUNT
    lower_bins, magnitudes = positions.floor(), torch.hypot(dx, dy)
    upper_weights = magnitudes * (positions - lower_bins)
    # The fill value is not 0, because the square root of 0 is slow.
    maps = images.new_full((len(images), _ORIENTATION_COUNT, *images.shape[2:]), 1e-9)
    maps.scatter_(1, lower_bins.long() % _ORIENTATION_COUNT, magnitudes - upper_weights)
    return maps.scatter_(1, (lower_bins.long() + 1) % _ORIENTATION_COUNT, upper_weights)


@cache
def _create_pooling_grid(image_size: int, cell_size: int, stride: int) -> tuple[Tensor, Tensor]:
    """Return the triangular weights of each `cell_size` cell, and the patch centers, in 1-D."""
    patch_size = _CELLS_PER_SIDE * cell_size
    if (max_start := image_size - patch_size) < 0:
        raise PersidError(
            f"size must be at least {patch_size} for cells of {cell_size} pixels, got {image_size}"
        )
    starts = max_start % stride / 2 + torch.arange(0, max_start + 1, stride)
    cell_centers = starts + (torch.arange(_CELLS_PER_SIDE)[:, None] + 0.5) * cell_size - 0.5
    distances = (torch.arange(image_size) - cell_centers[..., None]).abs()
    weights = (1 - distances / cell_size).clamp_min(0) / cell_size
    return weights.flatten(0, 1), (cell_centers.mean(0) + 0.5) / image_size * 2 - 1
