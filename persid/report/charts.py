"""Charts as inline SVG. Importing Matplotlib would take longer than rendering a whole report."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from persid.core.scores import Floats
from persid.report.html import render_template, truncate_middle

COLOR_COUNT = 8
"""The number of series colors that style.css defines."""

_LEFT, _RIGHT, _TOP, _BOTTOM = 54, 384, 10, 226  # The plot area within a 400 × 270 view box.
_MAX_TICK_INTERVALS = 6
_MAX_CATEGORY_TICKS = 8
_AXIS_CHARACTERS = 48

_compute_probit = np.vectorize(NormalDist().inv_cdf, otypes=[float])


@dataclass(frozen=True)
class Axis:
    """An axis from `low` to `high`, with `(value, text)` ticks and a monotonic `transform`."""

    label: str
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    transform: Callable[[Floats], Floats] = np.asarray

    @classmethod
    def from_values(cls, label: str, values: ArrayLike, *, percent: bool = False) -> Self:
        """Return a linear axis whose round ticks cover the finite `values`."""
        finite_values = np.ravel(values)[np.isfinite(np.ravel(values))].astype(float)
        low, high = (finite_values.min(), finite_values.max()) if len(finite_values) else (0.0, 1.0)
        if high - low <= 1e-6 * abs(high):
            margin = 0.02 if percent else abs(high) / 10 or 1.0
            low, high = low - margin, high + margin
        if percent:
            low, high = max(low, 0.0), min(high, 1.0)
        magnitude = 10.0 ** math.floor(math.log10((high - low) / _MAX_TICK_INTERVALS))
        steps = (magnitude * factor for factor in (1, 2, 5, 10, 20))
        step = next(step for step in steps if (high - low) / step <= _MAX_TICK_INTERVALS)
        indices = range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)
        format_tick = _format_percent if percent else "{:.5g}".format
        ticks = [(index * step, format_tick(index * step)) for index in indices]
        return cls(label, ticks[0][0], ticks[-1][0], ticks)

    @classmethod
    def for_error_rates(cls, label: str, low: float = 0.001) -> Self:
        """Return a probit axis from `low`, on which Gaussian scores give a straight DET curve."""
        rates = (0.0001, 0.001, 0.01, 0.05, 0.2, 0.5)
        ticks = [(rate, _format_percent(rate)) for rate in rates if rate >= low]
        return cls(label, low, 0.6, ticks, _compute_probit)

    @classmethod
    def for_ranks(cls, label: str, max_rank: int) -> Self:
        """Return a logarithmic axis from 1 to `max_rank`."""
        ranks = (
            [1, 2, 3, 5, 10, 20, 50] if max_rank < 100 else [1, 3, 10, 30, 100, 300, 1000, 10000]
        )
        ticks = [(rank, str(rank)) for rank in ranks if rank <= max_rank]
        return cls(label, 1, max_rank, ticks, np.log)

    @classmethod
    def for_categories(cls, label: str, names: Sequence[str]) -> Self:
        """Return an axis with `names` at 0, 1, 2 and so on, omitting labels that would overlap."""
        stride = math.ceil(len(names) / _MAX_CATEGORY_TICKS)
        max_length = _AXIS_CHARACTERS * stride // len(names)
        ticks = [
            (float(index), truncate_middle(name, max_length)) for index, name in enumerate(names)
        ]
        return cls(label, -0.5, len(names) - 0.5, ticks[::stride])

    def map_to_pixels(self, values: ArrayLike, start: float, end: float) -> list[float]:
        """Map `values` to coordinates from `start` to `end`, clipping them to the axis range."""
        low, high = self.transform(np.array([self.low, self.high], dtype=float))
        transformed_values = self.transform(
            np.clip(np.asarray(values, dtype=float), self.low, self.high)
        )
        return (start + (end - start) * (transformed_values - low) / (high - low)).round(1).tolist()


@dataclass(frozen=True)
class Series:
    """One line, area or set of points in a chart."""

    label: str  # An empty label omits the series from the legend.
    x: ArrayLike
    y: ArrayLike
    style: Literal["line", "dots", "marked", "area", "guide"] = "line"
    intervals: Sequence[Sequence[float]] = ()  # The low and high end at each point.
    color_index: int | None = None  # By default the index of the series in its chart.


class ChartLayout(NamedTuple):
    """The coordinates that a template needs to draw a chart."""

    # Each series, its color index and its paths.
    series_paths: list[tuple[Series, int, dict[str, str]]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    plot_area: tuple[int, int, int, int] = (_LEFT, _RIGHT, _TOP, _BOTTOM)


@dataclass(frozen=True)
class Chart:
    """A chart that renders itself in a template as `{{ chart }}`."""

    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    note: str = ""

    def __html__(self) -> str:
        """Return the chart as a `figure` element."""
        return render_template("chart.html", chart=self)

    def compute_layout(self) -> ChartLayout:
        """Return the SVG paths and tick positions of the chart."""
        series_paths = []
        for index, series in enumerate(self.series):
            color_index = index if series.color_index is None else series.color_index
            series_paths.append((series, color_index % COLOR_COUNT, self._build_paths(series)))
        x_ticks = _position_ticks(self.x, _LEFT, _RIGHT)
        return ChartLayout(series_paths, x_ticks, _position_ticks(self.y, _BOTTOM, _TOP))

    def _build_paths(self, series: Series) -> dict[str, str]:
        """Return the SVG path data of `series`, keyed by CSS class."""
        xs = self.x.map_to_pixels(series.x, _LEFT, _RIGHT)
        points = zip(xs, self.y.map_to_pixels(series.y, _BOTTOM, _TOP), strict=True)
        vertices = [f"{x:g} {y:g}" for x, y in dict.fromkeys(points) if not math.isnan(x + y)]
        paths = {}
        if len(series.intervals):
            lower_bounds, upper_bounds = (
                self.y.map_to_pixels(ends, _BOTTOM, _TOP) for ends in np.transpose(series.intervals)
            )
            paths["whisker"] = "".join(
                map("M{} {}V{}".format, xs, lower_bounds, upper_bounds, strict=True)
            )
        if vertices and series.style != "dots":
            paths["line" if series.style == "marked" else series.style] = "M" + "L".join(vertices)
        if series.style in ("dots", "marked") or len(vertices) == 1:
            paths["dots"] = "".join(f"M{vertex}h0" for vertex in vertices)
        return paths


def _position_ticks(axis: Axis, start: float, end: float) -> list[tuple[float, str]]:
    values, texts = zip(*axis.ticks, strict=True)
    return list(zip(axis.map_to_pixels(values, start, end), texts, strict=True))


def _format_percent(fraction: float) -> str:
    return f"{100 * fraction:.5g}%"
