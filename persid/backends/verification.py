"""Scoring of verification trials by cosine, WCCN or PLDA, with optional adaptive S-norm."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from persid.backends.base import l2_normalize
from persid.core.errors import PersidError
from persid.core.scores import Floats

BACKENDS = ("cosine", "wccn", "plda")
SCORE_NORMS = ("none", "as_norm")

_MIN_COHORT_SIZE, _MAX_COHORT_SIZE = 20, 300
_COHORT_FOLD_COUNT = 5
_PRIOR_PEOPLE_PER_DIMENSION = 1 / 3
# Larger embeddings are reduced by PCA before a covariance is estimated.
_MAX_DIMENSION_COUNT = 1024
_BLOCK_ELEMENT_COUNT = 1 << 22  # The limit bounds the memory of intermediate matrices.


@dataclass(frozen=True)
class DurationModel:
    """A power law for the within-person variance of an embedding, given its speech duration.

    Attributes:
        exponent: The variance is proportional to the duration to the power of minus this.
        reference_seconds: The duration at which the variance is that of the training data.
        duration_range: The range of the training durations, outside which it is not extrapolated.
    """

    exponent: float
    reference_seconds: float
    duration_range: tuple[float, float]

    def compute_precisions(self, durations: ArrayLike) -> Floats:
        """Return the relative within-person precision for each of `durations`, in seconds."""
        return (np.clip(durations, *self.duration_range) / self.reference_seconds) ** self.exponent


@dataclass(frozen=True)
class TrialScorer:
    """Scores pairs of embeddings. Create one with `fit_trial_scorer`.

    Attributes:
        center: Subtracted from the L2-normalized embeddings.
        projection: Whitens the within-person covariance; None for the cosine backend.
        between_variances: For PLDA, the between-person variance of each projected dimension.
        cohorts: For AS-norm, each fold's scorer and the mean embeddings of its cohort people.
        cohort_size: For AS-norm, the number of top cohort scores that each embedding uses.
        basis: For high-dimensional embeddings, the principal components that replace them.
        duration_model: For PLDA on speech, how the within-person variance depends on duration.
    """

    center: Floats | float = 0.0
    projection: Floats | None = None
    between_variances: Floats | None = None
    cohorts: tuple[tuple[TrialScorer, Floats], ...] = ()
    cohort_size: int = 0
    basis: Floats | None = None
    duration_model: DurationModel | None = None

    def score_pairs(
        self, embeddings: ArrayLike, pairs: NDArray[np.int64], durations: ArrayLike | None = None
    ) -> Floats:
        """Score `pairs` of row indices into `embeddings`. A NaN row gives NaN scores.

        `durations` are the seconds of speech behind each embedding, which only PLDA uses.
        """
        embeddings = l2_normalize(np.asarray(embeddings, np.float64))
        if self.basis is not None:
            embeddings = l2_normalize(embeddings @ self.basis)
        precisions = np.ones((len(embeddings), 1))
        if self.duration_model and durations is not None:
            precisions = self.duration_model.compute_precisions(durations)[:, None]
        vectors, scores = self._transform_embeddings(embeddings, precisions), np.empty(len(pairs))
        for block in _split_rows(len(pairs), vectors.shape[1]):
            first_indices, second_indices = pairs[block].T
            if self.between_variances is None:
                scores[block] = np.vecdot(vectors[first_indices], vectors[second_indices])
            else:
                scores[block] = self._compute_log_evidence(
                    vectors[first_indices] + vectors[second_indices],
                    precisions[first_indices] + precisions[second_indices],
                )
        if self.between_variances is not None:
            scores -= self._compute_log_evidence(vectors, precisions)[pairs].sum(axis=1)
        if not self.cohorts:
            return scores
        means, stds = self._compute_cohort_statistics(embeddings, precisions)
        return ((scores[:, None] - means[pairs]) / stds[pairs].clip(min=1e-6)).mean(axis=1)

    def _compute_cohort_statistics(
        self, embeddings: Floats, precisions: Floats
    ) -> tuple[Floats, Floats]:
        """Return the mean and standard deviation of the top cohort scores of `embeddings`."""
        cohorts = [
            (scorer, scorer._transform_embeddings(cohort, 1.0)) for scorer, cohort in self.cohorts
        ]
        means, stds = np.empty((2, len(embeddings)))
        for block in _split_rows(len(embeddings), sum(len(cohort) for _, cohort in cohorts)):
            fold_scores = [
                scorer._score_cohort(embeddings[block], precisions[block], cohort)
                for scorer, cohort in cohorts
            ]
            scores = np.partition(np.hstack(fold_scores), -self.cohort_size, axis=1)
            top_scores = scores[:, -self.cohort_size :]
            means[block], stds[block] = top_scores.mean(axis=1), top_scores.std(axis=1)
        return means, stds

    def _score_cohort(self, embeddings: Floats, precisions: Floats, cohort: Floats) -> Floats:
        """Score each embedding against each transformed `cohort` vector, whose precision is 1."""
        vectors = self._transform_embeddings(embeddings, precisions)
        if (variances := self.between_variances) is None:
            return vectors @ cohort.T
        # The log-likelihood ratio of `score_pairs`, with its square expanded into matrix products.
        weights = variances / (1 + (precisions + 1) * variances)
        row_terms = self._compute_log_evidence(vectors, precisions + 1)
        row_terms -= self._compute_log_evidence(vectors, precisions)
        cross_terms = (weights * vectors) @ cohort.T + weights @ cohort.T**2 / 2
        return cross_terms + row_terms[:, None] - self._compute_log_evidence(cohort, 1.0)

    def _transform_embeddings(self, embeddings: Floats, precisions: Floats | float) -> Floats:
        """Project and length-normalize `embeddings`. For PLDA, also weight them by `precisions`."""
        vectors = embeddings - self.center
        if self.projection is not None:
            vectors = vectors @ self.projection
        vectors = l2_normalize(vectors)
        if (variances := self.between_variances) is None:
            return vectors
        # Length normalization to the radius that the model expects.
        radii = np.sqrt(np.mean(vectors**2 / (variances + 1 / precisions), axis=1, keepdims=True))
        return vectors / radii * precisions

    def _compute_log_evidence(self, sums: Floats, precisions: Floats | float) -> Floats:
        """Return the two-covariance log-likelihood that samples share one person.

        `sums` and `precisions` are totals over the samples. Terms that cancel in a likelihood
        ratio are omitted.
        """
        assert self.between_variances is not None
        posterior_ratios = 1 + precisions * self.between_variances
        terms = sums**2 * self.between_variances / posterior_ratios - np.log(posterior_ratios)
        return terms.sum(axis=1) / 2


def fit_trial_scorer(
    embeddings: ArrayLike,
    labels: Sequence[str] | NDArray[np.generic],
    backend: str = "cosine",
    score_norm: str = "none",
    cohort_size: int | None = None,
    durations: ArrayLike | None = None,
) -> TrialScorer:
    """Fit a trial scorer on people who are not in the trials.

    Args:
        embeddings: Training embeddings of shape (samples, dimensions). NaN rows are ignored.
        labels: The person of each embedding.
        backend: `cosine`, `wccn` or `plda`. The last two also center the embeddings.
        score_norm: `none`, or `as_norm` with the training people as the cohort.
        cohort_size: Number of top cohort scores for `as_norm`. The default is a third of the
            training people, limited to the range [20, 300].
        durations: Seconds of speech behind each embedding. PLDA learns from them how much less
            certain the embedding of a short recording is.

    Raises:
        PersidError: If an option is invalid, or the training data is too small for it.
    """
    validate_scoring_options(backend, score_norm, cohort_size)
    if not requires_training_data(backend, score_norm):
        return TrialScorer()
    vectors = np.asarray(embeddings, np.float64)
    is_valid = np.isfinite(vectors).all(axis=1) if len(vectors) else np.zeros(0, bool)
    people, person_indices = np.unique(np.asarray(labels)[is_valid], return_inverse=True)
    if len(people) < 2:
        raise PersidError(
            f"backend={backend} with score_norm={score_norm} requires embeddings of at least 2 "
            f"training people, got {len(people)}"
        )
    vectors, basis = l2_normalize(vectors[is_valid]), None
    if backend != "cosine" and vectors.shape[1] > _MAX_DIMENSION_COUNT:
        from sklearn.utils.extmath import randomized_svd

        basis = randomized_svd(vectors, _MAX_DIMENSION_COUNT, n_iter=2, random_state=0)[2].T
        vectors = l2_normalize(vectors @ basis)
    person_means = np.zeros((len(people), vectors.shape[1]))
    np.add.at(person_means, person_indices, vectors)
    person_means /= np.bincount(person_indices)[:, None]
    residuals = vectors - person_means[person_indices]
    if backend != "cosine" and np.abs(residuals).max() < 1e-9:
        raise PersidError(
            f"backend={backend} requires a training person with at least 2 different samples"
        )
    scorer = replace(_fit_backend(backend, person_means, residuals), basis=basis)
    if backend == "plda" and durations is not None:
        training_durations = np.asarray(durations, np.float64)[is_valid]
        duration_model = _fit_duration_model(residuals, person_indices, training_durations)
        scorer = replace(scorer, duration_model=duration_model)
    if score_norm == "none":
        return scorer

    # A backend scores its own training people unlike unseen ones, so each part of the cohort is
    # scored by a backend that is fitted on the other parts.
    person_folds = np.arange(len(people)) % _COHORT_FOLD_COUNT
    cohorts = []
    for fold in np.unique(person_folds):
        is_training = person_folds != fold
        fold_scorer = _fit_backend(
            backend, person_means[is_training], residuals[is_training[person_indices]]
        )
        cohorts.append((fold_scorer, person_means[~is_training]))
    cohort_size = cohort_size or min(max(len(people) // 3, _MIN_COHORT_SIZE), _MAX_COHORT_SIZE)
    return replace(scorer, cohorts=tuple(cohorts), cohort_size=min(cohort_size, len(people)))


def requires_training_data(backend: str, score_norm: str) -> bool:
    """Return whether `backend` or `score_norm` is fitted on training embeddings."""
    return (backend, score_norm) != ("cosine", "none")


def validate_scoring_options(backend: str, score_norm: str, cohort_size: int | None = None) -> None:
    """Raise `PersidError` unless `backend`, `score_norm` and `cohort_size` have valid values."""
    if backend not in BACKENDS:
        raise PersidError(f"backend must be one of {', '.join(BACKENDS)}, got {backend!r}")
    if score_norm not in SCORE_NORMS:
        raise PersidError(f"score_norm must be one of {', '.join(SCORE_NORMS)}, got {score_norm!r}")
    if cohort_size is not None and cohort_size < 2:
        raise PersidError(f"cohort_size must be at least 2, got {cohort_size}")


def _fit_backend(backend: str, person_means: Floats, residuals: Floats) -> TrialScorer:
    """Fit `backend` on each person's mean and on each sample's deviation from that mean."""
    if backend == "cosine":
        return TrialScorer()
    center, person_count = person_means.mean(axis=0), len(person_means)
    within_covariance = _estimate_covariance(residuals, len(residuals) - person_count, person_count)
    eigenvalues, eigenvectors = np.linalg.eigh(within_covariance)
    projection = eigenvectors / np.sqrt(eigenvalues)
    if backend == "wccn":
        return TrialScorer(center, projection)
    projected_means = (person_means - center) @ projection
    between_covariance = _estimate_covariance(projected_means, person_count - 1, person_count)
    between_variances, rotation = np.linalg.eigh(between_covariance)
    return TrialScorer(center, projection @ rotation, between_variances)


def _fit_duration_model(
    residuals: Floats, person_indices: NDArray[np.int64], durations: Floats
) -> DurationModel | None:
    """Regress the log variance of `residuals` on the log of `durations`, if those vary."""
    sample_counts = np.bincount(person_indices)[person_indices]
    squared_norms = np.vecdot(residuals, residuals)
    is_usable = (squared_norms > 0) & (durations > 0)
    if len(np.unique(durations[is_usable])) < 2:
        return None
    log_durations = np.log(durations[is_usable])
    # A residual from the mean of n samples has (n - 1) / n of the variance.
    log_variances = np.log(squared_norms[is_usable] / (1 - 1 / sample_counts[is_usable]))
    deviations = log_durations - log_durations.mean()
    slope = deviations @ (log_variances - log_variances.mean()) / (deviations @ deviations)
    # An exponent of 1 is the limit of averaging independent frames.
    return DurationModel(
        float(np.clip(-slope, 0, 1)),
        float(np.exp(log_durations.mean())),
        (float(durations[is_usable].min()), float(durations.max())),
    )


def _estimate_covariance(deviations: Floats, degrees_of_freedom: int, person_count: int) -> Floats:
    """Return the covariance of `deviations`, shrunk toward an isotropic one of the same trace.

    The isotropic prior has the weight of a number of people proportional to the dimension count.
    It dominates on a small corpus, whose covariance is singular, and vanishes on a large one.
    """
    dimension_count = deviations.shape[1]
    covariance = deviations.T @ deviations / max(degrees_of_freedom, 1)
    prior_weight = _PRIOR_PEOPLE_PER_DIMENSION * dimension_count
    shrinkage = prior_weight / (prior_weight + person_count)
    mean_variance = max(np.trace(covariance) / dimension_count, 1e-12)
    return (1 - shrinkage) * covariance + shrinkage * mean_variance * np.eye(dimension_count)


def _split_rows(row_count: int, column_count: int) -> list[slice]:
    """Return slices over `row_count` rows, each covering a bounded number of elements."""
    block_size = max(_BLOCK_ELEMENT_COUNT // column_count, 1)
    return [slice(start, start + block_size) for start in range(0, row_count, block_size)]
