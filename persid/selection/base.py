"""The scikit-learn base class of the ranking selectors."""

from abc import abstractmethod
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_scalar, validate_data

from persid.selection.entropy import Codes


class RankingSelector(SelectorMixin, BaseEstimator):
    """A transformer that ranks features by their relevance to the class, and keeps the best.

    Args:
        n_features_to_select: Number of features to keep; half of them by default.

    Attributes:
        order_: The column indices from best to worst. Constant columns are last.
        ranking_: The 1-based rank of each column.
        n_features_: Number of features kept.
    """

    def __init__(self, n_features_to_select: int | None = None) -> None:
        self.n_features_to_select = n_features_to_select

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:  # noqa: N803 (scikit-learn's name)
        """Rank the columns of `X`.

        Args:
            X: Finite values of shape (samples, features).
            y: The class of each sample.

        Returns:
            This selector.

        Raises:
            ValueError: If `y` has one class, or a parameter is out of range.
        """
        features, labels = validate_data(self, X, y, dtype=(np.float64, np.float32))
        check_classification_targets(labels)
        class_names, classes = np.unique(labels, return_inverse=True)
        if len(class_names) < 2:
            raise ValueError("ranking features requires at least 2 classes in y, got 1 class")
        selected_count, feature_count = self.n_features_to_select, features.shape[1]
        if selected_count is not None:
            check_scalar(
                selected_count, "n_features_to_select", Integral, min_val=1, max_val=feature_count
            )

        order = self._rank_features(features, classes)
        is_constant = (features == features[0]).all(axis=0)
        self.order_ = order[is_constant[order].argsort(kind="stable")]
        self.ranking_ = self.order_.argsort() + 1
        self.n_features_ = selected_count or self._get_default_count()
        return self

    @abstractmethod
    def _rank_features(self, features: NDArray[Any], classes: Codes) -> NDArray[np.intp]:
        """Return the column indices of `features` from best to worst."""

    def _get_default_count(self) -> int:
        return max(len(self.order_) // 2, 1)

    def _get_support_mask(self) -> NDArray[np.bool_]:
        check_is_fitted(self, "ranking_")
        return self.ranking_ <= self.n_features_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
