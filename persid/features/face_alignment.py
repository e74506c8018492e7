"""Landmark-free alignment of faces to the mean training face, by a similarity transform."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from persid.augment.images import apply_affine_warp, apply_gaussian_blur
from persid.core.registry import serializable
from persid.features.gradients import LOG_OFFSET

MAX_ALIGNMENT_IMAGES = 256
"""The maximum number of images from which the mean face is estimated."""

_TEMPLATE_SIZE = 24  # In pixels.
_ITERATION_COUNT = 3
# A pose is a rotation in radians, a log scale, and two translations in half image sizes.
_POSE_LIMITS, _POSE_STEP_COUNTS = (0.4, 0.2, 0.21, 0.21), (9, 5, 7, 7)
_LOGIT_SCALE = 25.0  # Log-odds per unit of correlation.
_POSE_PENALTY = 1.5  # Log-odds subtracted for each pose parameter that is at its limit.


@serializable("aligner")
@dataclass(frozen=True)
class Aligner:
    """Estimates a pose as the posterior mean over a grid, given the correlation with `mean_face`.

    The posterior mean is finer than the grid, and is the identity for an image that fits no pose.
    """

    mean_face: Tensor  # (size, size), contrast-normalized and left-right symmetric

    @classmethod
    def fit(cls, images: Tensor) -> Self:
        """Estimate the mean face by alternately aligning and averaging `images`."""
        images = images[:: 1 + len(images) // MAX_ALIGNMENT_IMAGES]
        normalized_images = aligned_images = _normalize_contrast(images)
        for _ in range(_ITERATION_COUNT):
            poses = cls._from_aligned(aligned_images)._estimate_poses(normalized_images)
            # Centering the poses keeps the mean face from drifting.
            aligned_images = apply_affine_warp(
                normalized_images, _create_matrices(poses - poses.mean(0))
            )
        return cls._from_aligned(aligned_images)

    def __call__(self, images: Tensor) -> Tensor:
        """Align square grayscale or RGB `images` in [0, 1]."""
        matrices = _create_matrices(self._estimate_poses(_normalize_contrast(images)))
        return apply_affine_warp(images, matrices, "bicubic").clamp_(0, 1)

    def compute_similarity(self, images: Tensor) -> Tensor:
        """Return the correlation of each of `images` with the mean face, at the best pose."""
        return self._compute_correlations(_normalize_contrast(images)).amax(1)

    @classmethod
    def _from_aligned(cls, normalized_images: Tensor) -> Self:
        mean = normalized_images.mean((0, 1))
        return cls((mean + mean.flip(-1)) / 2)

    def _estimate_poses(self, normalized_images: Tensor) -> Tensor:
        poses, log_priors = (tensor.to(normalized_images) for tensor in _create_pose_grid())
        logits = _LOGIT_SCALE * self._compute_correlations(normalized_images) + log_priors
        return logits.softmax(1) @ poses

    def _compute_correlations(self, normalized_images: Tensor) -> Tensor:
        templates, masks = (tensor.to(normalized_images) for tensor in self._posed_templates)
        pixels = normalized_images.flatten(1)
        return pixels @ templates / (pixels.square() @ masks + 1e-6).sqrt()

    @cached_property
    def _posed_templates(self) -> tuple[Tensor, Tensor]:
        """The mean face and its Gaussian pixel weights in each pose, shaped (pixels, poses)."""
        axis = torch.linspace(-1, 1, _TEMPLATE_SIZE)
        mask = (-(axis / 0.45).square() / 2 - (axis[:, None] / 0.6).square() / 2).exp()
        poses, _ = _create_pose_grid()
        homogeneous_matrices = pad(_create_matrices(poses), (0, 0, 0, 1))
        homogeneous_matrices[:, 2, 2] = 1
        channels = torch.stack([self.mean_face, mask]).expand(len(poses), -1, -1, -1)
        warped_channels = apply_affine_warp(channels, homogeneous_matrices.inverse()[:, :2])
        templates, masks = warped_channels.flatten(2).unbind(1)
        norms = (templates.square() * masks).sum(1, keepdim=True).add(1e-6).sqrt()
        return (templates * masks / norms).T.contiguous(), masks.T.contiguous()


def _normalize_contrast(images: Tensor) -> Tensor:
    """Downsample the red channel of `images`, and apply local contrast normalization to its log."""
    red = interpolate(images[:, :1], _TEMPLATE_SIZE, mode="bilinear", antialias=True)
    log_red = (red + LOG_OFFSET).log()
    high_pass = log_red - apply_gaussian_blur(log_red, torch.tensor([0.075 * _TEMPLATE_SIZE]))
    variance = apply_gaussian_blur(high_pass.square(), torch.tensor([0.1 * _TEMPLATE_SIZE]))
    return high_pass * (variance + 0.003).rsqrt()


@cache
def _create_pose_grid() -> tuple[Tensor, Tensor]:
    """Return the candidate poses and their unnormalized log priors."""
    grid = torch.cartesian_prod(
        *(torch.linspace(-1, 1, step_count) for step_count in _POSE_STEP_COUNTS)
    )
    return grid * torch.tensor(_POSE_LIMITS), -_POSE_PENALTY * grid.square().sum(1)


def _create_matrices(poses: Tensor) -> Tensor:
    angle, log_scale, x, y = poses.unbind(1)
    cos, sin = log_scale.exp() * angle.cos(), log_scale.exp() * angle.sin()
    return torch.stack([cos, -sin, x, sin, cos, y], 1).view(-1, 2, 3)
