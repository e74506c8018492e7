"""Batched Gaussian mixture models, and their estimation by expectation-maximization (EM).

A Gaussian's log density is linear in a frame's moments: 1, x, and the squares or products of x.
Scoring is therefore one matrix product and accumulating statistics is another, for both diagonal
and full covariances.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple, Self

import torch
from torch import Generator, Tensor
from torch.nn.functional import pad

from persid.core.context import RunContext
from persid.core.registry import serializable

VARIANCE_FLOOR = 1e-3
"""Added to every variance. Features are expected to have a variance of about 1."""

_BLOCK_VALUES = 1 << 19  # About the capacity of the CPU cache.
_BLOCK_FRAMES = 512
# Above this size, the moments are recomputed in each EM iteration.
_MAX_PRECOMPUTED_VALUES = 1 << 26
_MIN_LOG_ODDS = -40.0  # Smaller posteriors would be denormal numbers, which are slow.


class SufficientStatistics(NamedTuple):
    """Zeroth-, first- and second-order Baum-Welch statistics of each mixture component."""

    counts: Tensor  # (..., components, 1)
    sums: Tensor  # (..., components, features)
    products: Tensor  # (..., components, features); the upper triangle for full covariances

    @classmethod
    def from_moments(cls, moments: Tensor, feature_count: int) -> Self:
        """Split `moments`, the posterior-weighted sums of the output of `compute_moments`."""
        return cls(*moments.tensor_split([1, 1 + feature_count], -1))


def compute_moments(frames: Tensor, is_full_covariance: bool) -> Tensor:
    """Map `frames` of shape (..., features, frames) to shape (..., moments, frames)."""
    if is_full_covariance:
        products = [
            frames[..., index : index + 1, :] * frames[..., index:, :]
            for index in range(frames.shape[-2])
        ]
    else:
        products = [frames.square()]
    return torch.cat([torch.ones_like(frames[..., :1, :]), frames, *products], -2)


def compute_posteriors(log_densities: Tensor) -> tuple[Tensor, Tensor]:
    """Return the posteriors and the frame log-likelihoods, overwriting `log_densities`.

    `log_densities` has shape (..., components, frames).
    """
    maxima = log_densities.amax(-2, keepdim=True)
    odds = log_densities.sub_(maxima).clamp_min_(_MIN_LOG_ODDS).exp_()
    odds_sums = odds.sum(-2, keepdim=True)
    return odds.mul_(odds_sums.reciprocal()), (maxima + odds_sums.log())[..., 0, :]


@serializable("mixtures")
@dataclass(frozen=True)
class Mixtures:
    """A batch of Gaussian mixtures with equal numbers of components."""

    weights: Tensor  # (mixtures, components)
    means: Tensor  # (mixtures, components, features)
    covariances: Tensor  # Shaped like `means` if diagonal, else (..., features, features).

    @classmethod
    def concatenate(cls, batches: Sequence[Mixtures]) -> Self:
        """Join `batches` along the mixture dimension."""
        return cls(
            torch.cat([batch.weights for batch in batches]),
            torch.cat([batch.means for batch in batches]),
            torch.cat([batch.covariances for batch in batches]),
        )

    def get_mixture(self, index: int) -> Mixtures:
        """Return a copy of the mixture at `index`, as a batch of one."""
        parameters = self.weights, self.means, self.covariances
        return Mixtures(*(tensor[index : index + 1].clone() for tensor in parameters))

    @property
    def has_full_covariance(self) -> bool:
        """Whether the covariances are full matrices."""
        return self.covariances.ndim == 4

    @cached_property
    def coefficients(self) -> Tensor:
        """The map from moments to weighted log densities: (mixtures, components, moments)."""
        means, covariances = self.means.double(), self.covariances.double()
        feature_count = means.shape[-1]
        if self.has_full_covariance:
            cholesky = torch.linalg.cholesky(covariances)
            precision = torch.cholesky_inverse(cholesky)
            log_det = 2 * cholesky.diagonal(dim1=-2, dim2=-1).log().sum(-1)
            linear_term = (precision @ means[..., None])[..., 0]
            rows, columns = torch.triu_indices(feature_count, feature_count, device=means.device)
            quadratic_term = precision[..., rows, columns] * torch.where(
                rows == columns, -0.5, -1.0
            )
        else:
            log_det, linear_term = covariances.log().sum(-1), means / covariances
            quadratic_term = -0.5 / covariances
        normalizer = feature_count * math.log(2 * math.pi) + log_det + (linear_term * means).sum(-1)
        constant_term = self.weights.double().log() - 0.5 * normalizer
        return torch.cat([constant_term[..., None], linear_term, quadratic_term], -1).to(self.means)

    def compute_log_likelihoods(self, frames: Tensor) -> Tensor:
        """Return the mean log-likelihood of `frames`, shaped (frames, features), per mixture."""
        blocks = self._iterate_blocks(frames.T, 1.0, False)
        block_sums = [log_likelihoods.sum(-1) for *_, log_likelihoods in blocks]
        return torch.stack(block_sums).sum(0) / len(frames)

    def accumulate_statistics(
        self, frames: Tensor, logit_scale: float = 1.0, is_full_covariance: bool = False
    ) -> SufficientStatistics:
        """Return the statistics of `frames`, shaped (..., features, frames), for each mixture.

        A `logit_scale` below 1 flattens the posteriors. `is_full_covariance` accumulates all
        second-order products, even for diagonal mixtures.
        """
        blocks = self._iterate_blocks(frames, logit_scale, is_full_covariance)
        moment_sums = reduce(
            Tensor.add_,
            (posteriors.flatten(-3, -2) @ moments.mT for moments, posteriors, _ in blocks),
        )
        return SufficientStatistics.from_moments(
            moment_sums.unflatten(-2, self.weights.shape), self.means.shape[-1]
        )

    def compute_fisher_statistics(self, statistics: SufficientStatistics) -> tuple[Tensor, Tensor]:
        """Return the standardized log-likelihood gradients for the means and diagonal variances.

        Both come from `statistics`, are sums over frames, and have expectation 0 under the mixture
        itself.
        """
        soft_counts, sums, squares = statistics
        means, variances = self.means.to(sums), self.covariances.to(sums)
        first_order = sums - soft_counts * means
        second_order = (squares - means * (sums + first_order)) / variances - soft_counts
        return first_order * variances.rsqrt(), second_order / math.sqrt(2)

    def _iterate_blocks(
        self, frames: Tensor, logit_scale: float, is_full_covariance: bool
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield the moments, posteriors and log-likelihoods of `frames` in cache-sized blocks."""
        coefficients = self.coefficients.flatten(0, 1).to(frames) * logit_scale
        for block in frames.split(max(64, _BLOCK_VALUES // max(coefficients.shape)), -1):
            moments = compute_moments(block, self.has_full_covariance)
            log_densities = (coefficients @ moments).unflatten(-2, self.weights.shape)
            moments = compute_moments(block, True) if is_full_covariance else moments
            yield moments, *compute_posteriors(log_densities)


def initialize_mixtures(
    frame_sets: Sequence[Tensor],
    component_count: int,
    is_full_covariance: bool,
    generator: Generator,
) -> Mixtures:
    """Return a mixture for each of `frame_sets`, with its covariance and random frames as means."""
    means, covariances = [], []
    for frames in frame_sets:
        order = torch.randperm(len(frames), generator=generator)
        means.append(frames[order[torch.arange(component_count) % len(frames)]])
        centered_frames = frames - frames.mean(0)
        floor = VARIANCE_FLOOR * torch.eye(frames.shape[1])
        covariance = centered_frames.T @ centered_frames / len(frames) + floor
        covariance = covariance if is_full_covariance else covariance.diagonal()
        covariances.append(covariance.expand(component_count, *covariance.shape))
    weights = torch.full((len(frame_sets), component_count), 1 / component_count)
    return Mixtures(weights, torch.stack(means), torch.stack(covariances))


def fit_mixtures(
    frame_sets: Sequence[Tensor],
    initial_mixtures: Mixtures,
    iteration_count: int,
    context: RunContext,
) -> Mixtures:
    """Run EM for a mixture on each of `frame_sets`, which are (frames, features) and ragged."""
    blocks = _MomentBlocks(frame_sets, initial_mixtures, context.device)
    mixtures, frame_count = initial_mixtures, sum(map(len, frame_sets))
    for step in context.track_progress(range(iteration_count), "EM"):
        coefficients = mixtures.coefficients.to(context.device)
        moment_sums = torch.zeros_like(coefficients)
        log_likelihood = torch.zeros((), device=context.device)
        for mixture_indices, moments in blocks:
            posteriors, log_likelihoods = compute_posteriors(
                coefficients[mixture_indices] @ moments
            )
            moment_sums.index_add_(0, mixture_indices, posteriors @ moments.mT)
            log_likelihood += (log_likelihoods * moments[:, 0]).sum()
        statistics = SufficientStatistics.from_moments(moment_sums, frame_sets[0].shape[1])
        mixtures = estimate_mixtures(statistics, initial_mixtures.has_full_covariance)
        context.log_scalar("em/log_likelihood", float(log_likelihood) / frame_count, step)
    return mixtures


def estimate_mixtures(statistics: SufficientStatistics, is_full_covariance: bool) -> Mixtures:
    """Return the maximum-likelihood mixtures for `statistics` (the M-step), on the CPU."""
    statistics = SufficientStatistics(*(tensor.cpu().double() for tensor in statistics))
    soft_counts = statistics.counts + 1e-6
    means, products = statistics.sums / soft_counts, statistics.products / soft_counts
    feature_count = means.shape[-1]
    if is_full_covariance:
        rows, columns = torch.triu_indices(feature_count, feature_count)
        second_moments = products.new_zeros(*means.shape, feature_count)
        second_moments[..., rows, columns] = second_moments[..., columns, rows] = products
        covariances = second_moments - means[..., None] * means[..., None, :]
        covariances += VARIANCE_FLOOR * torch.eye(feature_count)
    else:
        covariances = (products - means.square()).clamp_min(0) + VARIANCE_FLOOR
    weights = soft_counts[..., 0] / soft_counts[..., 0].sum(-1, keepdim=True)
    return Mixtures(weights.float(), means.float(), covariances.float())


class _MomentBlocks:
    """Frame sets padded to equal blocks, so that one batched product serves all mixtures."""

    def __init__(self, frame_sets: Sequence[Tensor], mixtures: Mixtures, device: str) -> None:
        self._is_full_covariance = mixtures.has_full_covariance
        # Column 0 is 1 for a frame and 0 for padding.
        padded_sets = [
            pad(pad(frames, (1, 0), value=1), (0, 0, 0, -len(frames) % _BLOCK_FRAMES))
            for frames in frame_sets
        ]
        block_counts = torch.tensor([len(frames) // _BLOCK_FRAMES for frames in padded_sets])
        _, component_count, moment_count = mixtures.coefficients.shape
        batch_size = max(1, _BLOCK_VALUES // (_BLOCK_FRAMES * max(component_count, moment_count)))
        self._mixture_indices = torch.repeat_interleave(block_counts).to(device).split(batch_size)
        blocks = torch.cat(padded_sets).unflatten(0, (-1, _BLOCK_FRAMES)).mT.contiguous().to(device)
        self._precomputed = len(blocks) * _BLOCK_FRAMES * moment_count <= _MAX_PRECOMPUTED_VALUES
        self._batches = [
            self._compute_moments(batch) if self._precomputed else batch
            for batch in blocks.split(batch_size)
        ]

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        for mixture_indices, batch in zip(self._mixture_indices, self._batches, strict=True):
            yield mixture_indices, batch if self._precomputed else self._compute_moments(batch)

    def _compute_moments(self, batch: Tensor) -> Tensor:
        moments = compute_moments(batch[:, 1:], self._is_full_covariance)
        moments[:, 0] = batch[:, 0]  # Padding then adds nothing to any sum.
        return moments
