"""Hand-crafted face encoders: raw pixels, HOG and Fisher vectors of dense RootSIFT."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, override

import torch
from torch import Tensor
from torch.nn.functional import normalize

from persid.augment.images import ImageAugment
from persid.augment.rng import create_generator
from persid.core.context import RunContext
from persid.core.interfaces import Encoder, Vectors
from persid.core.registry import serializable
from persid.core.sample import Modality, Sample
from persid.detection.cascade import contains_face
from persid.features.extraction import augment_faces, load_face_images, parallel_map
from persid.features.face_alignment import Aligner
from persid.features.gmm import Mixtures, fit_mixtures, initialize_mixtures
from persid.features.gradients import Gradients
from persid.media.image_decoder import LazyImage

_BATCH_SIZE = 4  # The descriptors of one batch of images fit in the CPU cache.
_MAX_CODEBOOK_IMAGES = 96
_MAX_CODEBOOK_PATCHES = 30_000
_POSITION_SCALE = 3.0
_OUTLIER_IMAGE_SIZE = 80
# The correlation with the mean face, which most non-faces do not reach.
_MIN_FACE_SIMILARITY = 0.33


class FaceDescriptor(ABC):
    """A map from square RGB images in [0, 1] to fixed-length vectors."""

    @abstractmethod
    def __call__(self, images: Tensor) -> Tensor:
        """Return the vectors of `images`, with shape (images, dimensions)."""

    def average_with_flip(self, images: Tensor, is_exact: bool = True) -> Tensor:
        """Return the mean of the vectors of each image and of its horizontal flip.

        Unless `is_exact` is true, a subclass may return a faster approximation.
        """
        return (self(images) + self(images.flip(-1))) / 2


@serializable("pixels")
@dataclass(frozen=True)
class PixelDescriptor(FaceDescriptor):
    """All RGB values of an image, each standardized over the training images."""

    mean: Tensor
    scale: Tensor

    @classmethod
    def fit(cls, images: Tensor) -> Self:
        """Estimate the mean and the standard deviation of each value from `images`."""
        std, mean = torch.std_mean(images.flatten(1), 0, correction=0)
        return cls(mean, torch.where(std > 0, std, 1))

    @override
    def __call__(self, images: Tensor) -> Tensor:
        return (images.flatten(1) - self.mean.to(images)) / self.scale.to(images)


@serializable("hog")
@dataclass(frozen=True)
class HogDescriptor(FaceDescriptor):
    """The concatenated, L2-normalized gradient histograms of an image."""

    gradients: Gradients

    @override
    def __call__(self, images: Tensor) -> Tensor:
        return normalize(self.gradients(images).flatten(1))


@serializable("fisher")
@dataclass(frozen=True)
class FisherDescriptor(FaceDescriptor):
    """The power-normalized Fisher vector of an image's patches under a GMM codebook."""

    gradients: Gradients
    projection: Tensor  # (dimensions, 128), the whitening PCA of the patch descriptors
    offset: Tensor  # (dimensions, 1), the projected mean descriptor
    codebook: Mixtures | None = None  # None only during `fit`

    @classmethod
    def fit(
        cls,
        images: Tensor,
        preprocess: Callable[[Tensor], Tensor],
        gradients: Gradients,
        dimension_count: int,
        component_count: int,
        context: RunContext,
    ) -> Self:
        """Fit the PCA and the codebook on a random subset of `images`, after `preprocess`."""
        generator = create_generator(context.seed, "codebook")
        image_indices = torch.randperm(len(images), generator=generator)[:_MAX_CODEBOOK_IMAGES]
        images = preprocess(images[image_indices])
        images = torch.cat([images[::2], images[1::2].flip(-1)]).to(context.device)
        positions = gradients.get_patch_positions(images.shape[-1])
        patches_per_image = positions.shape[1]
        patch_order = torch.randperm(len(images) * patches_per_image, generator=generator)
        patch_indices = patch_order[:_MAX_CODEBOOK_PATCHES]
        patches = torch.cat([gradients(batch).mT.cpu() for batch in images.split(_BATCH_SIZE)])
        patches = patches.flatten(0, 1)[patch_indices]
        variances, directions = torch.linalg.eigh(torch.cov(patches.T, correction=0))
        variances = variances[-dimension_count:].clamp_min(1e-8)
        projection = (directions[:, -dimension_count:] * variances.rsqrt()).T.contiguous()
        descriptor = cls(gradients, projection, projection @ patches.mean(0)[:, None])
        features = descriptor._project_patches(
            patches.T, positions[:, patch_indices % patches_per_image]
        ).T
        initial_mixtures = initialize_mixtures([features], component_count, False, generator)
        # Components start with low variance in position and high variance along the minor PCA axes,
        # so that each converges to one kind of patch in one region of the face.
        variance_scales = torch.cat([variances[-1] / variances, torch.full((2,), 0.05)])
        initial_mixtures = replace(
            initial_mixtures, covariances=initial_mixtures.covariances * variance_scales
        )
        return replace(descriptor, codebook=fit_mixtures([features], initial_mixtures, 10, context))

    @override
    def __call__(self, images: Tensor) -> Tensor:
        positions = self.gradients.get_patch_positions(images.shape[-1]).to(images)
        return self._encode_patches(self.gradients(images), positions)

    @override
    def average_with_flip(self, images: Tensor, is_exact: bool = True) -> Tensor:
        # The flipped image has the same patches, with permuted values at mirrored positions.
        patches = self.gradients(images)
        positions = self.gradients.get_patch_positions(images.shape[-1]).to(images)
        flipped_positions = positions * positions.new_tensor([[-1], [1]])
        # Neighboring patches mostly overlap, so the approximation encodes each one only once.
        step = 1 if is_exact or patches.shape[-1] < 2 else 2
        vectors = self._encode_patches(patches[..., ::step], positions[:, ::step])
        flipped_vectors = self._flipped._encode_patches(
            patches[..., step - 1 :: step], flipped_positions[:, step - 1 :: step]
        )
        return (vectors + flipped_vectors) / 2

    @cached_property
    def _flipped(self) -> Self:
        return replace(self, projection=self.projection[:, self.gradients.get_flip_permutation()])

    def _encode_patches(self, patches: Tensor, positions: Tensor) -> Tensor:
        assert self.codebook
        features = self._project_patches(patches, positions.expand(len(patches), -1, -1))
        statistics = self.codebook.accumulate_statistics(features)
        vectors = torch.cat(self.codebook.compute_fisher_statistics(statistics), -1)
        vectors *= self.codebook.weights.to(vectors).rsqrt()[..., None]
        return normalize((vectors.sign() * vectors.abs().sqrt()).flatten(1))

    def _project_patches(self, patches: Tensor, positions: Tensor) -> Tensor:
        """Apply the PCA to `patches`, and append their scaled `positions`."""
        projected_patches = self.projection.to(patches) @ patches - self.offset.to(patches)
        return torch.cat([projected_patches, _POSITION_SCALE * positions], -2)


@serializable("face_encoder")
@dataclass(frozen=True)
class DescriptorEncoder(Encoder):
    """Encodes a face with a descriptor, after optional alignment."""

    descriptor: FaceDescriptor
    size: int  # The width of the square face crop, in pixels.
    mirror: bool  # Whether to average the descriptors of an image and of its horizontal flip.
    augmentation: ImageAugment
    copy_weight: float  # Enrollment weight of an augmented copy; the original has weight 1.
    aligner: Aligner | None

    @property
    @override
    def modality(self) -> Modality:
        return Modality.FACE

    @override
    def encode(self, samples: Sequence[Sample], context: RunContext) -> Vectors:
        return self._encode_images(load_face_images(samples, self.size, context), context).numpy()

    @override
    def encode_for_enrollment(
        self, samples: Sequence[Sample], context: RunContext
    ) -> tuple[Vectors, Vectors]:
        originals = load_face_images(samples, self.size, context)
        copies = torch.cat([originals[:0], *augment_faces(samples, originals, self.augmentation)])
        weights = torch.tensor([1.0] * len(originals) + [self.copy_weight] * len(copies))
        return self._encode_images(originals, context, copies).numpy(), weights.numpy()

    @override
    def detect_non_faces(self, samples: Sequence[Sample], context: RunContext) -> list[bool]:
        return flag_non_faces(self.aligner, samples, context)

    def _encode_images(
        self, images: Tensor, context: RunContext, copies: Tensor | None = None
    ) -> Tensor:
        """Return the vectors of `images`, followed by approximate ones of augmented `copies`."""

        def encode_batch(task: tuple[Tensor, bool]) -> Tensor:
            batch, is_exact = task[0].to(context.device), task[1]
            batch = self.aligner(batch) if self.aligner else batch
            if self.mirror:
                return self.descriptor.average_with_flip(batch, is_exact)
            return self.descriptor(batch)

        tasks = [(batch, True) for batch in _split_into_batches(images)]
        if copies is not None and len(copies):
            tasks += [(batch, False) for batch in _split_into_batches(copies)]
        vectors = torch.cat(parallel_map(encode_batch, tasks)).cpu()
        return vectors if isinstance(self.descriptor, PixelDescriptor) else normalize(vectors)


def _split_into_batches(images: Tensor) -> tuple[Tensor, ...]:
    """Split `images` into an even number of nearly equal batches, to balance the threads."""
    batch_count = 2 * math.ceil(len(images) / (2 * _BATCH_SIZE))
    return images.tensor_split(max(1, min(batch_count, len(images))))


def flag_non_faces(
    aligner: Aligner | None, samples: Sequence[Sample], context: RunContext
) -> list[bool]:
    """Return whether each image is unlike the mean face of `aligner` and has no detectable face.

    A face from another camera or with another framing can be as far from the mean face as a
    texture is, so an exhaustive cascade search must fail too. With no aligner, nothing is flagged.
    """

    def is_non_face(sample: Sample) -> bool:
        assert aligner and sample.face
        images = load_face_images([sample], _OUTLIER_IMAGE_SIZE, context)
        is_outlier = aligner.compute_similarity(images).item() < _MIN_FACE_SIMILARITY
        return is_outlier and not contains_face(LazyImage(sample.face))

    return [aligner is not None and is_non_face(sample) for sample in samples]
