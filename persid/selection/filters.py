"""Filter selectors, which score each feature independently of the others."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from persid.selection import entropy
from persid.selection.base import RankingSelector


class _FilterSelector(RankingSelector):
    _compute_score: ClassVar[Callable[[entropy.Codes], float]]

    def _rank_features(self, features: NDArray[Any], classes: entropy.Codes) -> NDArray[np.intp]:
        discretizer, compute_score = entropy.Discretizer(classes), type(self)._compute_score
        self.scores_ = np.array(
            [compute_score(discretizer.discretize(column)[1]) for column in features.T]
        )
        return np.argsort(-self.scores_, kind="stable")


class InformationGain(_FilterSelector):
    """Ranks by information gain: `scores_` is H(class) - H(class | feature), in bits."""

    _compute_score = entropy.compute_information_gain


class GainRatio(_FilterSelector):
    """Ranks by gain ratio: `scores_` is IG / H(feature), which penalizes features of many bins."""

    _compute_score = entropy.compute_gain_ratio


class SymmetricalUncertainty(_FilterSelector):
    """Ranks by symmetrical uncertainty: `scores_` is 2 IG / (H(feature) + H(class)), in [0, 1]."""

    _compute_score = entropy.compute_symmetrical_uncertainty
