"""A one-vs-rest support vector machine over embeddings, with a choice of kernel."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from persid.backends.base import PersonEmbeddings, estimate_embedding_statistics, rename_key
from persid.core.interfaces import EmbeddingStatistics, Vectors
from persid.core.names import get_natural_sort_key
from persid.core.registry import serializable
from persid.core.validation import validate_choice, validate_minimum, validate_positive


@serializable("vectors")
@dataclass(frozen=True)
class SvmTemplate:
    """All enrollment embeddings of one person, from which the SVM is refitted."""

    vectors: Tensor  # (count, dimensions)
    weights: Tensor  # (count,)
    background: bool


@serializable("kernel_head")
@dataclass(frozen=True)
class KernelSvmBackend:
    """Minimizes liblinear's objective in the span of the training vectors.

    The change of basis is exact, and leaves liblinear at most as many dimensions as vectors. Above
    `max_basis_size` vectors, an evenly spaced subset forms the basis (the Nyström method).
    """

    kernel: str = "linear"
    loss: str = "hinge"
    C: float = 1.0
    gamma: float = 1.0  # In units of 1 / total_variance.
    degree: int = 3
    tol: float = 1e-2
    max_iter: int = 1500
    max_basis_size: int = 2048
    seed: int = 0
    templates: Mapping[str, SvmTemplate] = field(default_factory=dict)
    total_variance: float = 1.0  # The mean squared distance of the vectors from `center`.
    center: Tensor | None = None
    duals: Tensor | None = None  # (basis vectors, people)
    biases: Tensor | None = None

    def __post_init__(self) -> None:
        validate_choice(self, "kernel", "linear", "rbf", "poly", "sigmoid")
        validate_choice(self, "loss", "hinge", "squared_hinge")
        validate_positive(self, "C", "gamma", "tol")
        validate_minimum(self, 1, "degree", "max_iter", "max_basis_size")

    @property
    def people(self) -> tuple[str, ...]:
        """The enrolled names in natural order, without background people."""
        names = (name for name, template in self.templates.items() if not template.background)
        return tuple(sorted(names, key=get_natural_sort_key))

    @property
    def embedding_statistics(self) -> EmbeddingStatistics:
        """The impostor statistics of the embeddings."""
        means = torch.stack([template.vectors.mean(0) for template in self.templates.values()])
        return estimate_embedding_statistics(means)

    def score(self, vectors: Vectors | Tensor) -> Tensor:
        """Map `vectors` of shape (count, dimensions) to scores of shape (count, people)."""
        assert self.duals is not None and self.biases is not None
        basis = self._select_basis(self._stack_vectors())
        return self._compute_kernel(torch.as_tensor(vectors), basis) @ self.duals + self.biases

    def enroll(self, batches: Iterable[PersonEmbeddings], template_count: int) -> Self:
        """Return a copy with `batches` added to the templates."""
        templates = dict(self.templates)
        for batch in batches:
            vectors, weights = torch.as_tensor(batch.vectors), torch.as_tensor(batch.weights)
            if template := templates.get(batch.person):
                vectors = torch.cat([template.vectors, vectors])
                weights = torch.cat([template.weights, weights])
            templates[batch.person] = SvmTemplate(vectors, weights, batch.background)
        return self._refit_svm(templates)

    def remove(self, *people: str) -> Self:
        """Return a copy without the templates of `people`. Unknown names are ignored."""
        templates = {
            name: template for name, template in self.templates.items() if name not in people
        }
        return self._refit_svm(templates)

    def rename(self, old_name: str, new_name: str) -> Self:
        """Return a copy in which `old_name`, if it is enrolled, is `new_name`."""
        renamed_backend = replace(self, templates=rename_key(self.templates, old_name, new_name))
        if self.duals is None or self.biases is None:
            return renamed_backend
        old_columns = {name: column for column, name in enumerate(self.people)}
        old_columns = rename_key(old_columns, old_name, new_name)
        columns = [old_columns[name] for name in renamed_backend.people]
        return replace(renamed_backend, duals=self.duals[:, columns], biases=self.biases[columns])

    def _refit_svm(self, templates: Mapping[str, SvmTemplate]) -> Self:
        backend = replace(self, templates=templates, center=None, duals=None, biases=None)
        if not backend.people:
            return backend
        vectors = backend._stack_vectors()
        center = vectors.mean(0)
        total_variance = float((vectors - center).square_().sum()) / len(vectors) or 1.0
        backend = replace(backend, center=center, total_variance=total_variance)
        gram = backend._compute_kernel(vectors, backend._select_basis(vectors)).double()
        eigenvalues, eigenvectors = torch.linalg.eigh(backend._select_basis(gram))
        # The sigmoid kernel is not positive definite.
        is_positive = eigenvalues > 1e-6 * eigenvalues[-1].abs()
        projection = eigenvectors[:, is_positive] * eigenvalues[is_positive].rsqrt()
        # A QR rotation makes the features triangular, and liblinear skips zeros.
        rotation, triangular_factor = torch.linalg.qr((gram @ projection).T)
        weights, biases = backend._run_liblinear(triangular_factor.T.contiguous())
        duals = projection @ rotation @ weights
        return replace(backend, duals=duals.float(), biases=biases.float())

    def _run_liblinear(self, features: Tensor) -> tuple[Tensor, Tensor]:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.svm import LinearSVC

        person_count, templates = len(self.people), self.templates.values()
        columns = {name: column for column, name in enumerate(self.people)}
        # All background people share the last class.
        classes = [columns.get(name, person_count) for name in self.templates]
        if len(set(classes)) < 2 or not features.shape[1]:
            weights = features.new_zeros(features.shape[1], person_count)
            return weights, features.new_zeros(person_count)
        labels = np.repeat(classes, [len(template.weights) for template in templates])
        sample_weights = torch.cat([template.weights for template in templates])
        svm = LinearSVC(C=self.C, loss=self.loss, tol=self.tol, max_iter=self.max_iter)
        svm.set_params(dual=True, random_state=self.seed)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # max_iter is part of the method
            svm.fit(features.numpy(), labels, sample_weights.numpy())
        solution = torch.from_numpy(np.vstack([svm.coef_.T, svm.intercept_]))
        if solution.shape[1] == 1:  # A binary problem has one solution for both classes.
            solution = torch.cat([-solution, solution], 1)
        return solution[:-1, :person_count], solution[-1, :person_count]

    def _stack_vectors(self) -> Tensor:
        return torch.cat([template.vectors for template in self.templates.values()])

    def _select_basis(self, rows: Tensor) -> Tensor:
        if len(rows) <= self.max_basis_size:
            return rows
        return rows[torch.arange(self.max_basis_size) * len(rows) // self.max_basis_size]

    def _compute_kernel(self, left_vectors: Tensor, right_vectors: Tensor) -> Tensor:
        if self.kernel == "linear":
            return left_vectors @ right_vectors.T
        assert self.center is not None
        gamma = self.gamma / self.total_variance
        if self.kernel == "rbf":
            return (-gamma * torch.cdist(left_vectors, right_vectors).square()).exp()
        products = gamma * (left_vectors - self.center) @ (right_vectors - self.center).T
        return products.tanh() if self.kernel == "sigmoid" else (products + 1) ** self.degree
