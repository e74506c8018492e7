"""The charts of scores and of training curves, and the confusion image for TensorBoard."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw, ImageFont

from persid.metrics.detection import DetCurve
from persid.metrics.intervals import compute_wilson_interval
from persid.metrics.table import ScoreTable
from persid.report.charts import Axis, Chart, Series
from persid.report.confusion import MAX_NAME_LENGTH, ConfusionMatrix
from persid.report.html import truncate_middle

_POINTS_PER_LINE = 120  # This bounds the size of a page.
_MAX_FITS_PER_CHART = 10
_MAX_TRAINING_CHARTS = 12
_FIT_PREFIX = re.compile(r"(repeat\d+|final)/[^/]*/")
_DIAGONAL = Series("", [0, 1], [0, 1], "guide")


def compute_det_curve(target_scores: ArrayLike, nontarget_scores: ArrayLike) -> DetCurve:
    """Return the DET curve of `target_scores` and `nontarget_scores`, subsampled for a chart."""
    miss_rates, false_accept_rates = DetCurve.from_scores(target_scores, nontarget_scores)
    rates = np.geomspace(1e-4, 1, _POINTS_PER_LINE)
    crossings = np.append(
        miss_rates.searchsorted(rates), (-false_accept_rates).searchsorted(-rates)
    )
    indices = np.unique(np.append(crossings, crossings - 1).clip(0))
    return DetCurve(miss_rates[indices], false_accept_rates[indices])


def create_det_chart(
    curves: Mapping[str, DetCurve], title: str = "Detection error trade-off"
) -> Chart:
    """Return a chart that overlays `curves`, which are keyed by their legend labels."""
    x_axis = Axis.for_error_rates("false accept rate")
    y_axis = Axis.for_error_rates("miss rate")
    lines = []
    for label, (miss_rates, false_accept_rates) in curves.items():
        # A curve ends where it leaves the chart; clipping would draw a false plateau at the edge.
        is_before_chart = (false_accept_rates > x_axis.high) | (miss_rates <= y_axis.low)
        start = max(int(is_before_chart.sum()) - 1, 0)
        end = int(((miss_rates < y_axis.high) & (false_accept_rates > x_axis.low)).sum())
        visible_range = slice(start, max(start, end) + 1)
        lines.append(Series(label, false_accept_rates[visible_range], miss_rates[visible_range]))
    note = "Lower left is better. A curve crosses the diagonal at its EER."
    return Chart(title, x_axis, y_axis, [*lines, _DIAGONAL], note)


def create_cmc_chart(tables: Mapping[str, ScoreTable]) -> Chart:
    """Return the cumulative match characteristic of each of `tables`."""
    max_rank = max(len(table.people) for table in tables.values())
    ranks = np.unique(np.geomspace(1, max_rank, _POINTS_PER_LINE).round())
    match_rates = {}
    for label, table in tables.items():
        target_ranks = np.sort(table.ranks[table["enrolled"]])
        match_rates[label] = target_ranks.searchsorted(ranks, "right") / len(target_ranks)
    y_values = np.concatenate([*match_rates.values(), [0.95, 1]])
    return Chart(
        "Cumulative match",
        Axis.for_ranks("rank", max_rank),
        Axis.from_values("identification rate", y_values, percent=True),
        [Series(label, ranks, rates) for label, rates in match_rates.items()],
        "The fraction of test samples whose true identity is within each rank.",
    )


def create_histogram_chart(
    target_scores: NDArray[Any], nontarget_scores: NDArray[Any], is_calibrated: bool
) -> Chart:
    """Return histograms of `target_scores` and `nontarget_scores`, which must not hold NaN."""
    scores_by_label = {"target": target_scores, "non-target": nontarget_scores}
    limits = [np.quantile(scores, [0.002, 0.998]) for scores in scores_by_label.values()]
    x_axis = Axis.from_values("log-likelihood ratio" if is_calibrated else "raw score", limits)
    edges = np.linspace(x_axis.low, x_axis.high, 41)
    series = []
    for label, scores in scores_by_label.items():
        bin_counts, _ = np.histogram(scores.astype(float).clip(x_axis.low, x_axis.high), edges)
        heights = np.pad((bin_counts / len(scores)).repeat(2), 1)
        series.append(Series(label, edges.repeat(2), heights, "area"))
    y_values = np.array([histogram.y for histogram in series])
    y_axis = Axis.from_values("fraction of trials", y_values, percent=True)
    note = f"{len(target_scores):,} target and {len(nontarget_scores):,} non-target trials."
    return Chart("Score histograms", x_axis, y_axis, series, note)


def create_trial_charts(scores: NDArray[Any], is_target: NDArray[np.bool_]) -> list[Chart]:
    """Return the DET curve and the histograms of raw trial `scores`, where NaN is unscored."""
    trial_scores = scores[is_target], scores[~is_target]
    charts = [create_det_chart({"": compute_det_curve(*trial_scores)})]
    target_scores, nontarget_scores = (values[~np.isnan(values)] for values in trial_scores)
    if len(target_scores) and len(nontarget_scores):
        charts.append(create_histogram_chart(target_scores, nontarget_scores, is_calibrated=False))
    return charts


def create_reliability_chart(
    target_scores: NDArray[Any], nontarget_scores: NDArray[Any], is_calibrated: bool
) -> Chart:
    """Return a reliability diagram of `target_scores` and `nontarget_scores` at equal priors."""
    edges = np.array([0, 0.02, 0.15, 0.4, 0.6, 0.85, 0.98, 1])
    bin_count = len(edges) - 1
    counts_by_trial_type, posterior_sums = [], np.zeros(bin_count)
    for scores in (target_scores, nontarget_scores):
        posteriors = (1 + np.tanh(scores.astype(float) / 2)) / 2
        bins = np.digitize(posteriors, edges[1:-1])
        counts_by_trial_type.append(np.bincount(bins, minlength=bin_count))
        posterior_sums += np.bincount(bins, posteriors, bin_count) / len(scores)
    is_filled = counts_by_trial_type[0] + counts_by_trial_type[1] > 0
    target_counts, nontarget_counts = (
        counts_by_trial_type[0][is_filled],
        counts_by_trial_type[1][is_filled],
    )
    class_ratio = len(target_scores) / len(nontarget_scores)

    def equalize_priors(fractions: NDArray[Any]) -> NDArray[Any]:
        return fractions / (fractions + (1 - fractions) * class_ratio)

    trial_counts = target_counts + nontarget_counts
    target_fractions = target_counts / trial_counts
    intervals = list(map(compute_wilson_interval, target_fractions, trial_counts, strict=True))
    bin_weights = target_counts / len(target_scores) + nontarget_counts / len(nontarget_scores)
    points = Series(
        "",
        posterior_sums[is_filled] / bin_weights,
        equalize_priors(target_fractions),
        "dots",
        equalize_priors(np.array(intervals)).tolist(),
    )
    return Chart(
        "Calibration",
        Axis.from_values("predicted probability of a target", [0, 1], percent=True),
        Axis.from_values("observed fraction of targets", [0, 1], percent=True),
        [points, _DIAGONAL],
        "At equal priors, with 95% intervals. Calibrated scores lie on the diagonal."
        if is_calibrated
        else "These scores are not calibrated, so they need not lie on the diagonal.",
    )


def create_training_charts(curves: Mapping[str, Sequence[Sequence[float | None]]]) -> list[Chart]:
    """Return a chart for each logged metric in `curves`, with a line for each fit.

    A validation metric `val_X` shares the chart of `X`.
    """
    fits_by_metric: dict[str, list[NDArray[Any]]] = {}
    for name, points in curves.items():
        if len(points) > 1:
            indices = np.unique(
                np.linspace(0, len(points) - 1, _POINTS_PER_LINE).round().astype(int)
            )
            metric = _FIT_PREFIX.sub("", name, count=1)
            fits_by_metric.setdefault(metric, []).append(np.array(points, float)[indices])
    charts = []
    for metric, fits in fits_by_metric.items():
        if metric.replace("/val_", "/") in fits_by_metric.keys() - {metric}:
            continue
        parent, _, name = metric.rpartition("/")
        validation_fits = fits_by_metric.get(f"{parent}/val_{name}", [])
        splits = {"training": fits, "validation": validation_fits}
        lines = [
            Series(
                split if validation_fits and not index else "",
                fit_curve[:, 0],
                fit_curve[:, 1],
                color_index=color,
            )
            for color, (split, split_fits) in enumerate(splits.items())
            for index, fit_curve in enumerate(split_fits[:_MAX_FITS_PER_CHART])
        ]
        steps, values = np.concatenate([np.array([line.x, line.y]) for line in lines], axis=1)
        fit_count = min(len(fits), _MAX_FITS_PER_CHART)
        note = f"One line for each of {fit_count} fits." if fit_count > 1 else ""
        title = metric.replace("/", " › ").replace("_", " ")
        y_axis = Axis.from_values(name.replace("_", " "), values, percent=name.endswith("accuracy"))
        charts.append(Chart(title, Axis.from_values("step", steps), y_axis, lines, note))
    return charts[:_MAX_TRAINING_CHARTS]


def render_confusion_image(table: ScoreTable) -> NDArray[np.uint8]:
    """Return the confusion matrix of `table` as RGB pixels of shape (height, width, 3)."""
    matrix = ConfusionMatrix.from_score_table(table)
    cell_size, font = 18, ImageFont.load_default(11)

    def render_labels(names: Sequence[str]) -> Image.Image:
        labels = [truncate_middle(" ".join(name.split()), MAX_NAME_LENGTH) for name in names]
        width = int(max(map(font.getlength, labels))) + 8
        label_strip = Image.new("RGB", (width, cell_size * len(names)), "white")
        for index, label in enumerate(labels):
            ImageDraw.Draw(label_strip).text((4, cell_size * index + 2), label, "black", font)
        return label_strip

    row_strip, column_strip = render_labels(matrix.row_labels), render_labels(matrix.column_labels)
    left, top = row_strip.width, column_strip.width
    image = Image.new("RGB", (left + column_strip.height, top + row_strip.height), "white")
    image.paste(row_strip, (0, top))
    image.paste(column_strip.transpose(Image.Transpose.ROTATE_90), (left, 0))
    drawing_context = ImageDraw.Draw(image, "RGBA")
    for cell in matrix.list_cells():
        x, y = left + cell_size * cell.column, top + cell_size * cell.row
        color = (31, 102, 193) if cell.is_correct else (207, 74, 23)
        corners = x, y, x + cell_size - 2, y + cell_size - 2
        drawing_context.rectangle(corners, (*color, round(255 * cell.opacity)))
    return np.array(image)
