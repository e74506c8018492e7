"""Entropy measures and Fayyad and Irani's MDL discretization, as Weka computes them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.integer[Any]]
"""Zero-based category indices."""


def compute_entropy(class_counts: NDArray[Any]) -> float:
    """Return the entropy in bits of the distribution given by `class_counts`."""
    probabilities = class_counts[class_counts > 0] / class_counts.sum()
    return abs(float(probabilities @ np.log2(probabilities)))


def build_contingency_table(first_codes: Codes, second_codes: Codes) -> Codes:
    """Count each pair of categories, with `first_codes` as rows and `second_codes` as columns."""
    row_count, column_count = int(first_codes.max()) + 1, int(second_codes.max()) + 1
    pairs = first_codes.astype(np.intp) * column_count + second_codes
    return np.bincount(pairs, minlength=row_count * column_count).reshape(row_count, column_count)


def compute_information_gain(table: Codes) -> float:
    """Return the mutual information in bits of the contingency `table`."""
    if min(table.shape) == 1:
        return 0.0
    return max(
        compute_entropy(table.sum(axis=1))
        + compute_entropy(table.sum(axis=0))
        - compute_entropy(table),
        0.0,
    )


def compute_gain_ratio(table: Codes) -> float:
    """Return the information gain divided by the entropy of the feature, the rows of `table`."""
    gain = compute_information_gain(table)
    return gain and gain / compute_entropy(table.sum(axis=1))


def compute_symmetrical_uncertainty(table: Codes) -> float:
    """Return the information gain divided by the mean of the marginal entropies of `table`."""
    gain = compute_information_gain(table)
    return gain and 2 * gain / (
        compute_entropy(table.sum(axis=1)) + compute_entropy(table.sum(axis=0))
    )


class Discretizer:
    """Splits a feature recursively while the information gain exceeds the description length."""

    def __init__(self, classes: Codes) -> None:
        self._class_counts = np.bincount(classes)
        # NumPy sorts narrow integers by radix, in linear time.
        self._classes = classes.astype(np.min_scalar_type(len(self._class_counts)))
        possible_counts = np.arange(len(classes) + 1)
        self._n_log_n = possible_counts * np.log2(np.maximum(possible_counts, 1))
        self._n_log_n_increments = np.diff(self._n_log_n)
        self._ranks_in_class = possible_counts[:-1] - np.repeat(
            self._class_counts.cumsum() - self._class_counts, self._class_counts
        )

    def discretize(self, feature: NDArray[Any]) -> tuple[Codes, Codes]:
        """Return the bin of each value of `feature`, and the bin-by-class contingency table."""
        feature = np.ascontiguousarray(feature)
        order = feature.argsort()
        values, narrow_classes = feature[order], self._classes[order]
        class_ranks = np.empty(len(order), np.intp)  # Number of lower values in the same class.
        class_ranks[narrow_classes.argsort(kind="stable")] = self._ranks_in_class
        classes, is_cut_point = narrow_classes.astype(np.intp), values[:-1] < values[1:]

        table = []
        pending_ranges: list[tuple[int, int, Codes, Codes]]
        pending_ranges = [(0, len(order), np.zeros_like(self._class_counts), self._class_counts)]
        while pending_ranges:
            start, stop, preceding_counts, class_counts = pending_ranges.pop()
            range_classes = classes[start:stop]
            range_ranks = class_ranks[start:stop] - preceding_counts[range_classes]
            left_counts = self._find_best_cut(
                range_classes, range_ranks, is_cut_point[start : stop - 1], class_counts
            )
            if left_counts is None:
                table.append(class_counts)
            else:
                cut_index = start + int(left_counts.sum())
                pending_ranges += [
                    (cut_index, stop, preceding_counts + left_counts, class_counts - left_counts),
                    (start, cut_index, preceding_counts, left_counts),
                ]

        bins = np.empty(len(order), np.int32)
        bins[order] = np.repeat(
            np.arange(len(table)), [class_counts.sum() for class_counts in table]
        )
        return bins, np.array(table)

    def _find_best_cut(
        self,
        classes: Codes,
        range_ranks: Codes,
        is_cut_point: NDArray[np.bool_],
        class_counts: Codes,
    ) -> Codes | None:
        """Return the class counts below the best cut of `classes`, or None if MDL rejects it."""
        row_count, cut_point_count = len(classes), np.count_nonzero(is_cut_point)
        if not cut_point_count or np.count_nonzero(class_counts) < 2:
            return None
        # n·H = n log n - Σ c log c on each side. A row that crosses the cut changes one class's
        # term, so a cumulative sum evaluates every cut in time independent of the class count.
        entropy_changes = (
            self._n_log_n_increments[range_ranks]
            - self._n_log_n_increments[(class_counts - 1)[classes] - range_ranks]
        )
        side_terms = self._n_log_n[1:row_count]
        split_entropies = np.where(
            is_cut_point, side_terms + side_terms[::-1] - entropy_changes[:-1].cumsum(), np.inf
        )
        # The tolerance selects the first of tied minima despite rounding.
        cut_index = 1 + int(np.argmax(split_entropies <= split_entropies.min() + 1e-8))
        left_counts = np.bincount(classes[:cut_index], minlength=len(class_counts))

        partitions = (class_counts, left_counts, class_counts - left_counts)
        total_entropy, left_entropy, right_entropy = (
            compute_entropy(partition) for partition in partitions
        )
        class_count, left_class_count, right_class_count = (
            int(np.count_nonzero(partition)) for partition in partitions
        )
        gain = (
            row_count * total_entropy
            - cut_index * left_entropy
            - (row_count - cut_index) * right_entropy
        )
        # Weka's "better encoding" counts the possible cuts, where the paper counts the rows.
        cost = (
            math.log2(cut_point_count)
            + math.log2(3**class_count - 2)
            - class_count * total_entropy
            + left_class_count * left_entropy
            + right_class_count * right_entropy
        )
        return left_counts if gain > max(cost, 1e-8) else None
