"""Batched image augmentation, with independent random parameters for each image."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from persid.augment.rng import sample_bernoulli, sample_uniform
from persid.core.registry import serializable
from persid.core.sample import ImageSource
from persid.core.validation import validate_minimum


@serializable("image_augment")
@dataclass(frozen=True)
class ImageAugment:
    """The random transforms that make the augmented copies of a face.

    Each magnitude is the maximum that is sampled. Lengths are fractions of the image size.

    Attributes:
        copies: Number of augmented copies of each image, in addition to the original.
        rotation: Rotation in degrees.
        shift_x: Horizontal translation.
        shift_y: Vertical translation.
        shear: Horizontal shear factor.
        zoom: Relative change of scale.
        flip: Probability of a horizontal flip.
        brightness: Relative change of gain.
        lighting: Log gain from the center to one edge.
        damage: Probability of each of `noise`, `blur`, `patch` and `coarsen`.
        noise: Standard deviation of Gaussian noise, where full scale is 1.
        blur: Standard deviation of a Gaussian blur.
        patch: Size of an occluding square of one color.
        coarsen: Downsampling factor.
    """

    copies: int = 0
    rotation: float = 0.0
    shift_x: float = 0.0
    shift_y: float = 0.0
    shear: float = 0.0
    zoom: float = 0.0
    flip: float = 0.0
    brightness: float = 0.0
    lighting: float = 0.0
    damage: float = 0.0
    noise: float = 0.0
    blur: float = 0.0
    patch: float = 0.0
    coarsen: float = 0.0

    def __post_init__(self) -> None:
        validate_minimum(self, 0, *vars(self))

    def __call__(self, images: Tensor, generator: Generator) -> Tensor:
        """Return augmented copies of `images`, shaped (batch, channels, height, width) in 0..1."""
        images = self._adjust_lighting(self._apply_random_warp(images, generator), generator)
        for magnitude, apply_degradation in (
            (self.patch, self._apply_occlusion),
            (self.blur, self._apply_random_blur),
            (self.noise, self._add_noise),
            (self.coarsen, self._reduce_resolution),
        ):
            if magnitude and self.damage:
                indices = sample_bernoulli(generator, self.damage, len(images)).nonzero()[:, 0]
                if len(indices):
                    images[indices] = apply_degradation(images[indices], generator)
        return images

    def find_inactive_settings(self) -> dict[str, str]:
        """Return the reason for each setting that has no effect, given the values of the others."""
        if not self.copies:
            return dict.fromkeys(vars(self).keys() - {"copies"}, "copies is 0")
        degradations = ("noise", "blur", "patch", "coarsen")
        if not any(getattr(self, name) for name in degradations):
            return {"damage": "noise, blur, patch and coarsen are 0"}
        return {} if self.damage else dict.fromkeys(degradations, "damage is 0")

    def _apply_random_warp(self, images: Tensor, generator: Generator) -> Tensor:
        limits = [math.radians(self.rotation), self.shift_x, self.shift_y, self.shear, self.zoom]
        if not any(limits) and not self.flip:
            return images
        batch_size = len(images)
        parameters = sample_uniform(generator, -1, 1, 5, batch_size) * torch.tensor(limits)[:, None]
        angle, shift_x, shift_y, shear, zoom = parameters
        flip_sign = 1 - 2 * sample_bernoulli(generator, self.flip, batch_size).float()
        cos, sin = (1 + zoom) * angle.cos(), (1 + zoom) * angle.sin()
        # The sampling grid spans -1..1, so a shift is doubled.
        x_row = [flip_sign * cos, shear * cos - sin, 2 * shift_x]
        y_row = [flip_sign * sin, shear * sin + cos, 2 * shift_y]
        return apply_affine_warp(images, torch.stack(x_row + y_row, 1).view(batch_size, 2, 3))

    def _adjust_lighting(self, images: Tensor, generator: Generator) -> Tensor:
        batch_size, _, height, width = images.shape
        shape = batch_size, 1, 1, 1
        gain = 1 + sample_uniform(generator, -self.brightness, self.brightness, *shape)
        if self.lighting:
            slope_x, slope_y = sample_uniform(generator, -self.lighting, self.lighting, 2, *shape)
            x, y = torch.linspace(-1, 1, width), torch.linspace(-1, 1, height)[:, None]
            gain = gain * (slope_x * x).exp() * (slope_y * y).exp()
        return (images * gain.to(images)).clamp_(0, 1)

    def _apply_occlusion(self, images: Tensor, generator: Generator) -> Tensor:
        batch_size, channel_count, height, width = images.shape
        patch_size = sample_uniform(generator, self.patch / 2, self.patch, batch_size, 1, 1, 1)
        left, top = sample_uniform(generator, 0, 1, 2, batch_size, 1, 1, 1) * (1 - patch_size)
        x, y = torch.linspace(0, 1, width) - left, torch.linspace(0, 1, height)[:, None] - top
        mask = (x >= 0) & (x <= patch_size) & (y >= 0) & (y <= patch_size)
        color = sample_uniform(generator, 0, 1, batch_size, channel_count, 1, 1)
        return torch.where(mask.to(images.device), color.to(images), images)

    def _apply_random_blur(self, images: Tensor, generator: Generator) -> Tensor:
        sigma = sample_uniform(generator, self.blur / 3, self.blur, len(images))
        return apply_gaussian_blur(images, sigma * images.shape[-1])

    def _add_noise(self, images: Tensor, generator: Generator) -> Tensor:
        sigma = sample_uniform(generator, self.noise / 3, self.noise, len(images), 1, 1, 1)
        noise = sigma * torch.randn(images.shape, generator=generator)
        return (images + noise.to(images)).clamp_(0, 1)

    def _reduce_resolution(self, images: Tensor, generator: Generator) -> Tensor:
        """Downsample and upsample `images`, to simulate faces that were small in their photos."""
        from torchvision.transforms.v2.functional import resize  # The import is slow.

        full_size = list(images.shape[-2:])
        factors = sample_uniform(generator, 1, max(1, self.coarsen), len(images)).tolist()
        downsampled_images = (
            resize(image, [max(1, round(length / factor)) for length in full_size])
            for image, factor in zip(images, factors, strict=True)
        )
        return torch.stack([resize(image, full_size) for image in downsampled_images])


def apply_affine_warp(images: Tensor, matrices: Tensor, mode: str = "bilinear") -> Tensor:
    """Resample each of `images` through its (2, 3) matrix in `matrices`, replicating the border."""
    grid = F.affine_grid(matrices.to(images), list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, mode, padding_mode="border", align_corners=False)


def create_impostor_face(image: Tensor, magnitude: float, generator: Generator) -> Tensor:
    """Warp a square `image` by a smooth, mirror-symmetric displacement field.

    `magnitude` is the RMS displacement as a fraction of the image size. The facial features move,
    while the lighting, the camera and any occlusion stay the same.
    """
    displacements = torch.randn(1, 2, 5, 5, generator=generator)
    displacements += displacements.flip(3) * torch.tensor([-1.0, 1.0]).view(2, 1, 1)
    displacements = F.interpolate(
        displacements, image.shape[-1], mode="bicubic", align_corners=True
    )
    displacements -= displacements.mean((2, 3), keepdim=True)
    displacements *= 2 * magnitude / displacements.square().sum(1).mean().sqrt()
    grid = F.affine_grid(torch.eye(2, 3)[None], [1, *image.shape], align_corners=False)
    grid += displacements.permute(0, 2, 3, 1)
    return F.grid_sample(image[None], grid, "bicubic", "border", False)[0].clamp_(0, 1)


def apply_gaussian_blur(images: Tensor, sigma: Tensor) -> Tensor:
    """Blur each of the square `images` with its standard deviation in `sigma`, in pixels."""
    positions = torch.arange(images.shape[-1], device=images.device)
    scale = sigma.to(images).clamp_min(0.05).view(-1, 1, 1, 1)
    distances = (positions[:, None] - positions) / scale
    # Distant weights are set to zero, because denormal numbers would slow the products down.
    weights = (-0.5 * distances.clamp(-5, 5).square()).exp() * (distances.abs() < 5)
    weights /= weights.sum(-1, keepdim=True)
    return weights @ images @ weights.mT


def create_image_source(image: Tensor) -> ImageSource:
    """Convert an RGB `image`, shaped (3, height, width) in 0..1, to an `ImageSource`."""
    return ImageSource.from_array((255 * image).round().byte().permute(1, 2, 0).numpy())
