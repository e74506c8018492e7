"""Correlation-based feature selection (Hall, 1999) with a genetic search."""

from collections.abc import Callable
from itertools import combinations
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_is_fitted, check_random_state, check_scalar

from persid.selection.base import RankingSelector
from persid.selection.entropy import (
    Codes,
    Discretizer,
    build_contingency_table,
    compute_symmetrical_uncertainty,
)

Masks = NDArray[np.bool_]  # (subsets, features)


class CFS(RankingSelector):
    """Selects features that correlate with the class and not with each other.

    The ranking begins with the selected subset, and continues greedily by merit. The search's
    defaults are Weka's.

    Args:
        n_features_to_select: Number of features to keep; the size of `subset_` by default.
        population: Number of subsets in each generation.
        generations: Number of generations.
        crossover: Probability that a pair of parents is crossed over.
        mutation: Probability that each bit of a child flips.
        random_state: Seed of the search.

    Attributes:
        subset_: The mask of the best subset found.
        merit_: The merit of `subset_`.
        scores_: The symmetrical uncertainty of each feature with the class.
        redundancy_: The symmetrical uncertainty of each pair of features.
    """

    def __init__(
        self,
        n_features_to_select: int | None = None,
        *,
        population: int = 20,
        generations: int = 20,
        crossover: float = 0.6,
        mutation: float = 0.033,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        super().__init__(n_features_to_select)
        self.population = population
        self.generations = generations
        self.crossover = crossover
        self.mutation = mutation
        self.random_state = random_state

    def compute_merit(self, columns: ArrayLike) -> float:
        """Return ΣSU(feature, class) / √(k + 2 ΣSU(pair)) of k `columns`: indices or a mask."""
        check_is_fitted(self, "redundancy_")
        mask = np.zeros(len(self.scores_), bool)
        if np.size(columns):
            mask[np.asarray(columns)] = True
        return float(self._compute_merits(mask[None])[0])

    def _compute_merits(self, subsets: Masks) -> NDArray[np.float64]:
        redundancy = ((subsets @ self.redundancy_) * subsets).sum(axis=1)
        return subsets @ self.scores_ / np.sqrt(np.maximum(redundancy, 1))

    def _rank_features(self, features: NDArray[Any], classes: Codes) -> NDArray[np.intp]:
        check_scalar(self.population, "population", Integral, min_val=2)
        check_scalar(self.generations, "generations", Integral, min_val=0)
        check_scalar(self.crossover, "crossover", Real, min_val=0, max_val=1)
        check_scalar(self.mutation, "mutation", Real, min_val=0, max_val=1)

        discretizer = Discretizer(classes)
        bins, tables = zip(*(discretizer.discretize(column) for column in features.T), strict=True)
        self.scores_ = np.array(
            [compute_symmetrical_uncertainty(contingency_table) for contingency_table in tables]
        )
        self.redundancy_ = np.eye(len(bins))
        informative_indices = np.flatnonzero(self.scores_)
        for first_index, second_index in combinations(informative_indices, 2):
            uncertainty = compute_symmetrical_uncertainty(
                build_contingency_table(bins[first_index], bins[second_index])
            )
            self.redundancy_[first_index, second_index] = self.redundancy_[
                second_index, first_index
            ] = uncertainty

        # A feature with a single bin can only lower the merit, so the search excludes it.
        def expand_masks(subsets: Masks) -> Masks:
            masks = np.zeros((len(subsets), len(bins)), bool)
            masks[:, informative_indices] = subsets
            return masks

        best_subset = self._run_genetic_search(
            lambda subsets: self._compute_merits(expand_masks(subsets)), len(informative_indices)
        )
        self.subset_ = expand_masks(best_subset[None])[0]
        self.merit_ = self.compute_merit(self.subset_)
        return self._rank_remaining_features()

    def _run_genetic_search(
        self, compute_merits: Callable[[Masks], NDArray[np.float64]], feature_count: int
    ) -> Masks:
        """Return the mask of highest `compute_merits` by Goldberg's elitist genetic algorithm."""
        random_state, population_size = check_random_state(self.random_state), self.population
        # Each subset has a separate inclusion probability, so the sizes are uniformly distributed.
        uniform_values = random_state.rand(population_size, feature_count)
        subsets = uniform_values < random_state.rand(population_size, 1)
        for _ in range(self.generations):
            fitness = compute_merits(subsets)
            pair_count = (population_size + 1) // 2
            first_parents, second_parents = subsets[
                random_state.choice(
                    population_size, (2, pair_count), p=_compute_selection_probabilities(fitness)
                )
            ]
            crossover_points = random_state.randint(1, max(feature_count, 2), (pair_count, 1))
            swap_mask = (np.arange(feature_count) >= crossover_points) & (
                random_state.rand(pair_count, 1) < self.crossover
            )
            children = np.vstack(
                [
                    np.where(swap_mask, second_parents, first_parents),
                    np.where(swap_mask, first_parents, second_parents),
                ]
            )
            children ^= random_state.rand(*children.shape) < self.mutation
            subsets = np.vstack([subsets[fitness.argmax()], children[: population_size - 1]])
        return subsets[compute_merits(subsets).argmax()]

    def _rank_remaining_features(self) -> NDArray[np.intp]:
        order: list[int] = []
        relevance, redundancy, added_redundancy = 0.0, 0.0, np.zeros(len(self.scores_))
        is_informative = self.scores_ > 0
        for group in (self.subset_, is_informative & ~self.subset_, ~is_informative):
            remaining_indices = np.flatnonzero(group).tolist()
            while remaining_indices:
                redundancies = redundancy + 1 + 2 * added_redundancy[remaining_indices]
                best_index = int(
                    ((relevance + self.scores_[remaining_indices]) / np.sqrt(redundancies)).argmax()
                )
                order.append(remaining_indices.pop(best_index))
                relevance, redundancy = (
                    relevance + self.scores_[order[-1]],
                    redundancies[best_index],
                )
                added_redundancy += self.redundancy_[order[-1]]
        return np.array(order, np.intp)

    def _get_default_count(self) -> int:
        return max(int(self.subset_.sum()), 1)


def _compute_selection_probabilities(fitness: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return roulette-wheel probabilities, linear in `fitness` and at most twice their mean."""
    centered_fitness = fitness - fitness.mean()
    weights = np.maximum(1 + centered_fitness / max(np.abs(centered_fitness).max(), 1e-12), 0)
    return weights / weights.sum()
