"""A probabilistic neural network (PNN): kernel density estimates over codebooks of frames."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import batched
from typing import Self, override

import torch
from torch import Generator, Tensor
from torch.nn.utils.rnn import pad_sequence

from persid.augment.rng import create_generator
from persid.backends.base import rename_key
from persid.backends.frame_recognizer import FrameRecognizer
from persid.core.context import RunContext
from persid.core.names import get_natural_sort_key
from persid.core.registry import serializable
from persid.core.sample import Sample

FRAMES_PER_VECTOR = 32
"""The maximum number of frames per codebook vector that k-means receives, which bounds its cost."""

_CPU_BLOCK_VALUES = 1 << 18  # The number of distances per block, sized for the CPU cache.
_GPU_BLOCK_VALUES = 1 << 26
_MASKED_LOGIT = -1e30
_MIN_LOGIT = -30  # This floor, relative to the largest logit, avoids slow denormal numbers.
_PERSON_BATCH_SIZE = 16
_FRAME_BATCH_SIZE = 4096
# This floor, relative to a uniform posterior, bounds the effect of outlier frames.
_POSTERIOR_FLOOR = 0.3


@serializable("codebook")
@dataclass(frozen=True)
class Codebook:
    """Weighted vectors that summarize a set of frames."""

    vectors: Tensor  # (size, features)
    counts: Tensor  # (size,) the number of frames that each vector represents

    def merge(self, other: Codebook, generator: Generator) -> Codebook:
        """Return these vectors and those of `other`, in random order weighted by `counts`."""
        frame_counts = torch.cat([self.counts, other.counts])
        order = frame_counts.multinomial(len(frame_counts), generator=generator)
        return Codebook(torch.cat([self.vectors, other.vectors])[order], frame_counts[order])


@serializable("codebook_prior")
@dataclass(frozen=True)
class CodebookPrior:
    """A speaker-independent codebook, from which each person's is derived by MAP adaptation.

    A phone that is missing from a person's enrollment keeps its prior kernel. With a codebook of
    their frames alone, it would count as evidence against them.
    """

    vectors: Tensor  # (size, features)
    relevance: float  # The MAP relevance factor.

    def adapt(self, codebook: Codebook | None, frames: Tensor, bandwidth: float) -> Codebook:
        """Update a person's adapted `codebook`, or the prior if it is None, with `frames`."""
        codebook = codebook or Codebook(self.vectors, torch.zeros(len(self.vectors)))
        frame_counts = codebook.counts.clone()
        sums = codebook.vectors * (frame_counts[:, None] + self.relevance)
        for batch in frames.split(_FRAME_BATCH_SIZE):
            logits = -0.5 * (torch.cdist(batch, self.vectors) / bandwidth).square()
            posteriors = _compute_posteriors(logits)
            frame_counts += posteriors.sum(0)
            sums += posteriors.T @ batch
        return Codebook(sums / (frame_counts[:, None] + self.relevance), frame_counts)


def _compute_posteriors(logits: Tensor) -> Tensor:
    return (logits - logits.amax(1, keepdim=True)).clamp_min_(_MIN_LOGIT).softmax(1)


def subsample_frames(frames: Tensor, max_count: int, generator: Generator) -> Codebook:
    """Return at most `max_count` random `frames`, with counts that sum to the original count."""
    subset = frames[torch.randperm(len(frames), generator=generator)[:max_count]]
    return Codebook(subset, torch.full((len(subset),), len(frames) / len(subset)))


def fit_codebooks(
    point_sets: Sequence[Codebook], size: int, iteration_count: int, device: str
) -> list[Codebook]:
    """Run weighted k-means on all `point_sets` in one batch, from their first `size` vectors."""
    points = pad_sequence([point_set.vectors for point_set in point_sets], batch_first=True)
    weights = pad_sequence([point_set.counts for point_set in point_sets], batch_first=True)
    points, weights = points.to(device), weights.to(device)[..., None]
    weighted_points = torch.cat([points * weights, weights], 2).flatten(0, 1)
    centroids, frame_counts = points[:, :size], weights[:, :size]
    index_offsets = torch.arange(len(point_sets), device=device)[:, None] * centroids.shape[1]
    for _ in range(iteration_count):
        # No point is assigned to padding or to an empty cluster.
        biases = -0.5 * centroids.square().sum(2, keepdim=True)
        biases = biases.masked_fill(frame_counts == 0, _MASKED_LOGIT).mT
        blocks = _split_into_blocks(points, biases.numel())
        similarities = (torch.baddbmm(biases, block, centroids.mT) for block in blocks)
        assignments = torch.cat([block.max(2).indices for block in similarities], 1)
        sums = points.new_zeros(*frame_counts.shape[:2], weighted_points.shape[1])
        sums.flatten(0, 1).index_add_(0, (assignments + index_offsets).flatten(), weighted_points)
        frame_counts = sums[..., -1:]
        centroids = sums[..., :-1] / frame_counts.clamp_min(1e-20)
    clusters = zip(centroids.cpu(), frame_counts[..., 0].cpu(), strict=True)
    return [Codebook(vectors[sizes > 0], sizes[sizes > 0]) for vectors, sizes in clusters]


def _split_into_blocks(frames: Tensor, values_per_frame: int) -> Sequence[Tensor]:
    block_values = _CPU_BLOCK_VALUES if frames.is_cpu else _GPU_BLOCK_VALUES
    return frames.split(max(64, block_values // values_per_frame), dim=-2)


class KernelDensities:
    """One Gaussian kernel density estimate per codebook, with a shared `bandwidth`."""

    def __init__(self, codebooks: Sequence[Codebook], bandwidth: float) -> None:
        vector_sets = [codebook.vectors for codebook in codebooks]
        biases = [
            -0.5 * vectors.square().sum(1) / bandwidth**2 - math.log(len(vectors))
            for vectors in vector_sets
        ]
        self._codebook_count = len(codebooks)
        self._biases = pad_sequence(biases, batch_first=True, padding_value=_MASKED_LOGIT).flatten()
        padded_vectors = pad_sequence(vector_sets, batch_first=True)
        self._weights = (padded_vectors.flatten(0, 1) / bandwidth**2).T.contiguous()

    def compute_log_densities(self, frames: Tensor) -> Tensor:
        """Return the (frames, codebooks) log densities of `frames`, up to a constant per frame."""
        biases, weights = self._biases.to(frames), self._weights.to(frames)
        blocks = _split_into_blocks(frames, len(biases))
        log_densities = frames.new_empty(len(frames), self._codebook_count)
        buffer = frames.new_empty(len(blocks[0]), len(biases))
        for block, output in zip(blocks, log_densities.split(len(blocks[0])), strict=True):
            logits = torch.addmm(biases, block, weights, out=buffer[: len(block)])
            logits = logits.unflatten(1, (self._codebook_count, -1))
            # This is logsumexp, in place and with a lower bound.
            maxima = logits.amax(2)
            sums = logits.sub_(maxima[..., None]).clamp_min_(_MIN_LOGIT).exp_().sum(2)
            torch.add(sums.log_(), maxima, out=output)
        return log_densities


@serializable("voice_pnn")
@dataclass(frozen=True)
class PNNRecognizer(FrameRecognizer):
    """Scores frames by their density under each person's codebook and under a background one."""

    whitening: Tensor  # (features, features)
    background_codebook: Codebook
    codebook_size: int  # The kernel count for each person.
    iterations: int  # The k-means iteration count.
    kernel_width: float
    decision: str  # "share", "mean" or "posterior"
    seed: int
    codebooks: Mapping[str, Codebook] = field(default_factory=dict)
    background_people: tuple[str, ...] = ()  # Their codebooks only compete in the posterior.
    prior: CodebookPrior | None = None  # None fits each codebook by k-means

    @cached_property
    @override
    def people(self) -> tuple[str, ...]:
        names = self.codebooks.keys() - set(self.background_people)
        return tuple(sorted(names, key=get_natural_sort_key))

    @override
    def enroll(self, samples: Sequence[Sample], context: RunContext) -> Self:
        if self.decision != "posterior":
            samples = [sample for sample in samples if not sample.background]
        codebooks = {**self.codebooks, **dict(self._fit_person_codebooks(samples, context))}
        is_background = {sample.person: sample.background for sample in samples if sample.voice}
        background_people = tuple(
            name for name in codebooks if is_background.get(name, name in self.background_people)
        )
        return replace(self, codebooks=codebooks, background_people=background_people)

    @override
    def remove(self, *people: str) -> Self:
        return replace(
            self,
            codebooks={
                name: codebook for name, codebook in self.codebooks.items() if name not in people
            },
            background_people=tuple(name for name in self.background_people if name not in people),
        )

    @override
    def rename(self, old_name: str, new_name: str) -> Self:
        background_people = rename_key(dict.fromkeys(self.background_people), old_name, new_name)
        codebooks = rename_key(self.codebooks, old_name, new_name)
        return replace(self, codebooks=codebooks, background_people=tuple(background_people))

    def _fit_person_codebooks(
        self, samples: Sequence[Sample], context: RunContext
    ) -> Iterator[tuple[str, Codebook]]:
        """Yield the new or updated codebook of each person in `samples` who has speech."""
        person_frames = self._extract_person_frames(samples, context)
        whitened_frames = ((person, frames @ self.whitening) for person, frames in person_frames)
        if self.prior:
            for person, frames in whitened_frames:
                codebook = self.codebooks.get(person)
                yield person, self.prior.adapt(codebook, frames, self.kernel_width)
            return
        point_sets = (
            (person, self._sample_points(person, frames)) for person, frames in whitened_frames
        )
        for batch in batched(point_sets, _PERSON_BATCH_SIZE, strict=False):
            names, points = zip(*batch, strict=True)
            fitted_codebooks = fit_codebooks(
                points, self.codebook_size, self.iterations, context.device
            )
            yield from zip(names, fitted_codebooks, strict=True)

    def _sample_points(self, person: str, frames: Tensor) -> Codebook:
        """Return the k-means input of `person`: new `frames`, merged with any existing codebook."""
        generator, codebook = create_generator(self.seed, person), self.codebooks.get(person)
        points = subsample_frames(frames, FRAMES_PER_VECTOR * self.codebook_size, generator)
        return codebook.merge(points, generator) if codebook else points

    @cached_property
    def _densities(self) -> tuple[KernelDensities, KernelDensities]:
        codebooks = [self.codebooks[name] for name in (*self.people, *self.background_people)]
        return (
            KernelDensities(codebooks, self.kernel_width),
            KernelDensities([self.background_codebook], self.kernel_width),
        )

    def _score_frames(self, frames: Tensor) -> Tensor:
        batches = (frames @ self.whitening.to(frames)).split(_FRAME_BATCH_SIZE)
        score_sums = torch.stack([self._compute_frame_scores(batch).sum(0) for batch in batches])
        return score_sums.sum(0).double() / len(frames)

    def _compute_frame_scores(self, frames: Tensor) -> Tensor:
        """Return the score of each of `frames` under `decision`, with shape (frames, people)."""
        person_count = len(self.people)
        person_log_densities, background_log_densities = (
            model.compute_log_densities(frames) for model in self._densities
        )
        if self.decision == "posterior":
            logits = torch.cat([person_log_densities, background_log_densities], 1)
            posteriors = _compute_posteriors(logits)
            return (posteriors[:, :person_count] * logits.shape[1] + _POSTERIOR_FLOOR).log_()
        llrs = person_log_densities[:, :person_count] - background_log_densities
        return llrs if self.decision == "mean" else (llrs > 0).float()
