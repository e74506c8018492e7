"""Linear backends: one-vs-rest ridge regression, and the output layer of a trained network."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import batched
from typing import Self, override

import numpy as np
import torch
from torch import Tensor

from persid.backends.base import (
    MIN_HIGH_DIMENSION,
    PersonEmbeddings,
    compress_rows,
    estimate_embedding_statistics,
    rename_key,
)
from persid.core.interfaces import EmbeddingStatistics, Vectors
from persid.core.names import get_natural_sort_key
from persid.core.registry import serializable
from persid.core.validation import validate_minimum, validate_positive

_TEMPLATE_BATCH_SIZE = 16  # The number of templates that are decompressed at a time.


@serializable("template")
@dataclass(frozen=True)
class RidgeTemplate:
    """A person's sufficient statistics for least squares: the mean and a scatter matrix factor."""

    weight: float  # The total weight of the person's embeddings.
    rows: Tensor  # (1 + rank, dimensions) from `compress_rows`: the mean, then the factor
    background: bool
    row_scales: tuple[float, ...] = (1.0,)  # One scale per row, or a single scale for all rows.

    @property
    def mean(self) -> Tensor:
        """The weighted mean of the person's embeddings."""
        return self.rows[0].float() * self.row_scales[0]


@serializable("head")
@dataclass(frozen=True)
class RidgeBackend:
    """One-vs-rest ridge regression, solved in the dual, with incremental enrollment and removal.

    The solution is exact while the ranks of the scatter matrices sum to at most `max_rank`.
    Beyond that, each is truncated, so the linear system does not grow with the sample count.
    """

    ridge: float = 0.3  # The penalty, relative to the total variance of the embeddings.
    max_rank: int = 1024
    templates: Mapping[str, RidgeTemplate] = field(default_factory=dict)
    # The Gram matrix of all template rows.
    gram: Tensor = field(default_factory=lambda: torch.empty(0, 0))

    def __post_init__(self) -> None:
        validate_positive(self, "ridge")
        validate_minimum(self, 1, "max_rank")

    @cached_property
    def people(self) -> tuple[str, ...]:
        """The enrolled names in natural order, without background people."""
        names = (name for name, template in self.templates.items() if not template.background)
        return tuple(sorted(names, key=get_natural_sort_key))

    @property
    def embedding_statistics(self) -> EmbeddingStatistics:
        """The impostor statistics of the embeddings."""
        means = torch.stack([template.mean for template in self.templates.values()])
        return estimate_embedding_statistics(means)

    def score(self, vectors: Vectors | Tensor) -> Tensor:
        """Map `vectors` of shape (count, dimensions) to scores of shape (count, people)."""
        weights, offsets = self._solution
        return torch.as_tensor(vectors) @ weights - offsets

    def enroll(self, batches: Iterable[PersonEmbeddings], template_count: int) -> Self:
        """Return a copy with `batches` added; `template_count` templates share `max_rank`."""
        rank = self.max_rank // max(1, template_count)
        updated_templates: dict[str, RidgeTemplate] = {}
        for batch in batches:
            template = updated_templates.get(batch.person) or self.templates.get(batch.person)
            updated_templates[batch.person] = _update_template(template, batch, rank)
        if not updated_templates:
            return self
        unchanged_backend = self.remove(*updated_templates)
        templates = {**unchanged_backend.templates, **updated_templates}
        old_gram = unchanged_backend.gram.numpy()
        old_rows, new_rows = np.split(_stack_rows(templates.values()).numpy(), [len(old_gram)])
        cross_products = new_rows @ old_rows.T
        # Unlike torch, NumPy computes only one triangle of a matrix times its own transpose.
        gram = np.block([[old_gram, cross_products.T], [cross_products, new_rows @ new_rows.T]])
        return replace(self, templates=templates, gram=torch.from_numpy(np.ascontiguousarray(gram)))

    def remove(self, *people: str) -> Self:
        """Return a copy without the templates of `people`. Unknown names are ignored."""
        removed_people = set(people)
        templates = {
            name: template
            for name, template in self.templates.items()
            if name not in removed_people
        }
        kept_row_flags = [
            name in templates for name, template in self.templates.items() for _ in template.rows
        ]
        mask = torch.tensor(kept_row_flags, dtype=torch.bool)
        return replace(self, templates=templates, gram=self.gram[mask][:, mask])

    def rename(self, old_name: str, new_name: str) -> Self:
        """Return a copy in which `old_name`, if it is enrolled, is `new_name`."""
        return replace(self, templates=rename_key(self.templates, old_name, new_name))

    @cached_property
    def _solution(self) -> tuple[Tensor, Tensor]:
        """The weights, shaped (dimensions, people), and the offsets, shaped (people,).

        In the normal equations, a centered mean times the square root of its weight replaces all
        of a person's embeddings, and the scatter rows have targets of 0.
        """
        if len(self.templates) == 1:
            # The negative class is the negated mean, as it is in a centered gallery of two.
            mean = _stack_rows(self.templates.values())[:1].T
            return mean / (2 * (1 + self.ridge) * mean.square().sum()), torch.zeros(1)
        row_counts = torch.tensor([len(template.rows) for template in self.templates.values()])
        mean_rows = row_counts.cumsum(0) - row_counts
        weights = torch.tensor([template.weight for template in self.templates.values()]).double()
        priors, weight_roots = weights / weights.sum(), weights.sqrt()[:, None]

        def center_mean_rows(matrix: Tensor) -> Tensor:
            centered_means = matrix[mean_rows] - priors @ matrix[mean_rows]
            return matrix.index_copy(0, mean_rows, weight_roots * centered_means)

        system_matrix = center_mean_rows(center_mean_rows(self.gram.double()).T)
        system_matrix.diagonal().add_(self.ridge * system_matrix.trace() / weights.sum() + 1e-6)
        template_indices = {name: index for index, name in enumerate(self.templates)}
        classes = torch.tensor([template_indices[name] for name in self.people])
        targets = system_matrix.new_zeros(len(system_matrix), len(classes))
        targets[mean_rows[classes], torch.arange(len(classes))] = weight_roots[classes, 0]
        duals = torch.linalg.solve(system_matrix, targets)
        mean_duals = weight_roots * duals[mean_rows]
        duals[mean_rows] = mean_duals - priors[:, None] * mean_duals.sum(0)
        offsets = priors @ self.gram[mean_rows].double() @ duals
        return self._combine_rows(duals.float()), offsets.float()

    def _combine_rows(self, coefficients: Tensor) -> Tensor:
        """Return rows.T @ `coefficients` for all template rows, decompressed in batches."""
        dimension_count = next(iter(self.templates.values())).rows.shape[1]
        product, start = torch.zeros(coefficients.shape[1], dimension_count), 0
        for batch in batched(self.templates.values(), _TEMPLATE_BATCH_SIZE, strict=False):
            rows = _stack_rows(batch)
            product.addmm_(coefficients[start : start + len(rows)].T, rows)
            start += len(rows)
        return product.T


@serializable("softmax_head")
@dataclass(frozen=True)
class SoftmaxBackend(RidgeBackend):
    """Scores with the mean-centered logits of a network, as the published systems do.

    The output layer has no row for a new person. After the first enrollment, ridge regression
    therefore scores all people, scaled to the magnitude of the logits.
    """

    # Each value holds a person's weights, followed by the bias.
    output_weights: Mapping[str, Tensor] = field(default_factory=dict)
    logit_scale: float = 1.0

    @classmethod
    def from_ridge(cls, ridge: RidgeBackend, output_weights: Mapping[str, Tensor]) -> Self:
        """Combine `ridge` with `output_weights`, which has a row for each of its templates."""
        mean_row = torch.stack(list(output_weights.values())).mean(0)
        centered_weights = {name: output_weights[name] - mean_row for name in ridge.people}
        backend = cls(ridge.ridge, ridge.max_rank, ridge.templates, ridge.gram, centered_weights)
        means = torch.stack([ridge.templates[name].mean for name in ridge.people])
        logit_scale = backend.score(means).norm() / ridge.score(means).norm().clamp_min(1e-6)
        return replace(backend, logit_scale=float(logit_scale))

    @override
    def score(self, vectors: Vectors | Tensor) -> Tensor:
        if not self.output_weights:
            return self.logit_scale * super().score(vectors)
        return torch.as_tensor(vectors) @ self._output_layer[:-1] + self._output_layer[-1]

    @override
    def enroll(self, batches: Iterable[PersonEmbeddings], template_count: int) -> Self:
        return replace(super().enroll(batches, template_count), output_weights={})

    def remove(self, *people: str) -> Self:
        """Return a copy without the templates of `people`. Unknown names are ignored."""
        rows = {name: row for name, row in self.output_weights.items() if name not in people}
        return replace(super().remove(*people), output_weights=rows)

    def rename(self, old_name: str, new_name: str) -> Self:
        """Return a copy in which `old_name`, if it is enrolled, is `new_name`."""
        rows = rename_key(self.output_weights, old_name, new_name)
        return replace(super().rename(old_name, new_name), output_weights=rows)

    @cached_property
    def _output_layer(self) -> Tensor:
        return torch.stack([self.output_weights[name] for name in self.people], 1)


def _stack_rows(templates: Collection[RidgeTemplate]) -> Tensor:
    """Decompress and concatenate the rows of `templates`, without an intermediate copy."""
    row_counts = [len(template.rows) for template in templates]
    shape = sum(row_counts), next(iter(templates)).rows.shape[1]
    rows = torch.from_numpy(np.empty(shape, np.float32))  # NumPy's huge pages avoid page faults.
    for target, template in zip(rows.split(row_counts), templates, strict=True):
        target.copy_(template.rows).mul_(torch.tensor(template.row_scales)[:, None])
    return rows


def _update_template(
    template: RidgeTemplate | None, batch: PersonEmbeddings, rank: int
) -> RidgeTemplate:
    """Merge `batch` into `template`, and truncate the scatter matrix to `rank`."""
    vectors, weights = torch.as_tensor(batch.vectors), torch.as_tensor(batch.weights)
    weight = float(weights.sum())
    mean = weights @ vectors / weight
    scatter = (vectors - mean) * weights.sqrt()[:, None]
    if template:
        mean_difference, total_weight = template.mean - mean, template.weight + weight
        between_batches = mean_difference * (template.weight * weight / total_weight) ** 0.5
        scatter = torch.cat([scatter, _stack_rows([template])[1:], between_batches[None]])
        mean, weight = mean + mean_difference * template.weight / total_weight, total_weight
    if len(mean) < MIN_HIGH_DIMENSION:
        # Low-dimensional rows are small, and together they model within-person variation.
        rank = max(1, rank)
    # Centering leaves the smallest eigenvalue at 0, so its eigenvector is always dropped.
    leading_vectors = torch.linalg.eigh(scatter @ scatter.T).eigenvectors[
        :, max(1, len(scatter) - rank) :
    ]
    rows, row_scales = compress_rows(torch.cat([mean[None], leading_vectors.T @ scatter]).numpy())
    return RidgeTemplate(weight, torch.from_numpy(rows), batch.background, row_scales)
