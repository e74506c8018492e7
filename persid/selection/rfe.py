"""Recursive feature elimination with linear SVMs (Guyon et al., 2002)."""

from collections import Counter
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils.validation import check_random_state, check_scalar

from persid.selection.base import RankingSelector
from persid.selection.entropy import Codes


class SVMRFE(RankingSelector):
    """Repeatedly eliminates the standardized feature with the smallest squared SVM weight.

    Each class is ranked one-versus-rest (`class_orders_`), and the rankings are interleaved. That
    takes classes × features fits.

    Args:
        n_features_to_select: Number of features to keep; half of them by default.
        C: The SVM's inverse regularization strength.
        max_rows: Maximum number of positive rows, and of negative rows, in each fit.
        random_state: Seed of the row subsampling.
    """

    def __init__(
        self,
        n_features_to_select: int | None = None,
        *,
        C: float = 1.0,  # noqa: N803 (scikit-learn's name)
        max_rows: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        super().__init__(n_features_to_select)
        self.C = C
        self.max_rows = max_rows
        self.random_state = random_state

    def _rank_features(self, features: NDArray[Any], classes: Codes) -> NDArray[np.intp]:
        check_scalar(self.C, "C", Real, min_val=0, include_boundaries="neither")
        if self.max_rows is not None:
            check_scalar(self.max_rows, "max_rows", Integral, min_val=1)
        random_state = check_random_state(self.random_state)
        features = StandardScaler().fit_transform(features)
        class_count = int(classes.max()) + 1
        orders = []
        for target in range(class_count if class_count > 2 else 1):
            row_groups = (
                np.flatnonzero(row_mask) for row_mask in (classes == target, classes != target)
            )
            rows = np.concatenate(
                [random_state.permutation(row_group)[: self.max_rows] for row_group in row_groups]
            )
            orders.append(self._eliminate_features(features[rows], classes[rows] == target))
        self.class_orders_ = np.array(orders)
        return interleave_rankings(self.class_orders_)

    def _eliminate_features(self, features: NDArray[Any], target: NDArray[np.bool_]) -> list[int]:
        # The loss is the squared hinge: the plain hinge gives all-zero weights to a class that
        # is surrounded by the others.
        svm = LinearSVC(C=self.C, dual=False, random_state=0)
        remaining_indices, eliminated_indices = list(range(features.shape[1])), []
        with config_context(assume_finite=True, skip_parameter_validation=True):
            while len(remaining_indices) > 1:
                weights = svm.fit(features[:, remaining_indices], target).coef_[0]
                eliminated_indices.append(remaining_indices.pop(int(np.argmin(weights**2))))
        return remaining_indices + eliminated_indices[::-1]


def interleave_rankings(orders: NDArray[np.intp]) -> NDArray[np.intp]:
    """Merge the rankings `orders` rank by rank, omitting features that are already ranked.

    Within a rank, features are ordered by vote count. Otherwise the first few classes would
    determine the whole ranking whenever there are more classes than features.
    """
    vote_counts = (Counter(choices).most_common() for choices in orders.T.tolist())
    return np.array(
        list(dict.fromkeys(column for votes in vote_counts for column, _ in votes)), np.intp
    )
