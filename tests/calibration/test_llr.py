import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from persid.calibration.llr import Calibration, ImpostorStatistics, compute_llr_threshold

RATES = st.floats(1e-5, 0.3)
NORMAL_QUANTILES = norm.ppf((np.arange(200_000) + 0.5) / 200_000)[None]


@given(RATES, st.floats(0.01, 1), st.floats(1, 3.5))
def test_threshold_bounds_false_accepts_for_any_quality_and_d_prime(target_rate, quality, d_prime):
    calibration = Calibration((ImpostorStatistics(d_prime=d_prime),), min_llr=-40)
    llrs = calibration.compute_llrs(NORMAL_QUANTILES, np.array([quality]), 1)
    assert (llrs >= compute_llr_threshold(target_rate)).mean() <= target_rate + 1e-5


@given(RATES, st.integers(1, 10_000))
def test_threshold_applies_sidak_correction(target_rate, gallery_size):
    comparison_rate = norm.sf(np.sqrt(2 * compute_llr_threshold(target_rate, gallery_size)))
    assert 1 - (1 - comparison_rate) ** gallery_size == pytest.approx(target_rate, rel=1e-6)


def test_threshold_is_finite_for_denormal_rate():
    assert compute_llr_threshold(1e-9, 100) < compute_llr_threshold(5e-324, 100) < np.inf


@given(st.floats(0.05, 1), st.floats(-2, 2))
def test_llr_increases_with_raw_score(quality, log_std_slope):
    calibration, qualities = Calibration(log_std_slope=log_std_slope), np.array([quality])
    z_scores = calibration.normalize_scores(np.linspace(-1, 9, 50)[None], qualities)
    llrs = calibration.compute_llrs(z_scores, qualities, 50)
    assert (np.diff(llrs) > 0).all() and llrs.min() >= calibration.min_llr


def test_statistics_are_interpolated_but_not_extrapolated():
    calibration = Calibration((ImpostorStatistics(2, std=0.1), ImpostorStatistics(8, std=0.3)))
    stds = [calibration.interpolate_statistics(size).std for size in (1, 2, 4, 8, 1000)]
    assert stds == pytest.approx([0.1, 0.1, 0.2, 0.3, 0.3])
