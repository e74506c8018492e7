"""Chart axes, and the charts of scores and training curves."""

import numpy as np
import pytest

from persid.metrics.detection import DetCurve
from persid.report.charts import Axis
from persid.report.plots import (
    compute_det_curve,
    create_det_chart,
    create_reliability_chart,
    create_training_charts,
)


def test_subsampled_det_curve_keeps_its_eer():
    generator = np.random.default_rng(0)
    trial_scores = generator.normal(3, 1, 5000), generator.normal(0, 1, 50_000)
    curve = compute_det_curve(*trial_scores)
    assert len(curve.miss_rates) < 500
    expected_eer = DetCurve.from_scores(*trial_scores).compute_eer()
    assert curve.compute_eer() == pytest.approx(expected_eer, rel=0.02)


@pytest.mark.parametrize("gap", [-50, 0, 3, 50])
def test_det_chart_draws_each_curve_but_not_along_the_edges(gap):
    generator = np.random.default_rng(0)
    curve = compute_det_curve(generator.normal(gap, 1, 500), generator.normal(0, 1, 5000))
    chart = create_det_chart({"system": curve})
    line = chart.series[0]
    assert len(line.x) > 0
    assert (line.x <= chart.x.low).sum() <= 1 and (line.y <= chart.y.low).sum() <= 1


@pytest.mark.parametrize("values", [[0.3, 17], [-1e9, -2e3], [1e-9, 3e-9], [5, 5], [0, 0]])
def test_linear_axis_covers_its_values_with_distinct_ticks(values):
    axis = Axis.from_values("", values)
    assert axis.low <= min(values) <= max(values) <= axis.high * (1 + 1e-9) + 1e-20
    assert 3 <= len({text for _, text in axis.ticks}) == len(axis.ticks) <= 8


@pytest.mark.parametrize(("offset", "is_calibrated"), [(0, True), (2, False)])
def test_reliability_chart_is_diagonal_only_for_true_llrs(offset, is_calibrated):
    generator = np.random.default_rng(0)
    trial_scores = generator.normal(offset + 2, 2, 20_000), generator.normal(offset - 2, 2, 200_000)
    points = create_reliability_chart(*trial_scores, is_calibrated=True).series[0]
    assert (np.abs(points.x - points.y).max() < 0.02) == is_calibrated


def test_validation_curve_shares_the_chart_of_its_training_curve():
    names = ("loss", "val_loss", "val_eer")
    curves = {f"repeat0/a/network/{name}": [[0, 0.5], [9, 0.8]] for name in names}
    loss_chart, eer_chart = create_training_charts(curves)
    assert [series.label for series in loss_chart.series] == ["training", "validation"]
    assert eer_chart.title == "network › val eer"
