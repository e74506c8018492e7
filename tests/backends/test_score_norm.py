"""Tests of the normalization of one recording's speakers against each other."""

import numpy as np
import pytest

from persid.backends.score_norm import PRIOR_PERSON_COUNT, subtract_cohort_means


def test_subtract_cohort_means_leaves_a_single_speaker_unchanged():
    z_scores = np.array([[1.5, -0.5, np.nan]])
    np.testing.assert_array_equal(subtract_cohort_means(z_scores), z_scores)


@pytest.mark.parametrize("impostor_mean", [-1.0, 1.0])
def test_subtract_cohort_means_ignores_genuine_and_missing_scores(impostor_mean):
    z_scores = np.array([2.0, 6.0, np.nan, *[impostor_mean] * PRIOR_PERSON_COUNT])[:, None]
    assert subtract_cohort_means(z_scores)[0, 0] == pytest.approx(2 - impostor_mean / 2)
