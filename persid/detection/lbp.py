"""A vectorized evaluator for scikit-image's cascade of local binary patterns (LBP).

scikit-image's detector takes one image per call. Most inputs are very small, so its call overhead
and import time would exceed the computation. The tests check that both accept the same windows.
"""

import functools
import importlib.util
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

WINDOW_SIZE = 24

_BATCH_SIZE = 1 << 15  # The number of windows per batch, sized for the CPU cache.
# Up to this product of features and windows, merging stages is faster.
_MAX_MERGED_EVALUATIONS = 6000
_PATTERN_BITS = np.array([[128, 64, 32], [1, 0, 16], [2, 4, 8]], np.uint8)[:, :, None]


class _Stages(NamedTuple):
    """The cascade. Each feature compares the sums of a 3×3 grid of cells with the central sum."""

    rows: NDArray[np.intp]  # (features, 4, 1), the grid lines within the window
    columns: NDArray[np.intp]  # (features, 1, 4)
    responses: NDArray[np.float32]  # (features, 256), for each pattern
    starts: NDArray[np.intp]  # The first feature of each stage, followed by the feature count.
    thresholds: NDArray[np.float32]


def detect_windows(images: Sequence[NDArray[np.uint8]], stride: int) -> NDArray[np.float64]:
    """Return one row per accepted window: its index in `images`, and x and y from the center."""
    shapes = np.array([image.shape for image in images], np.intp).reshape(-1, 2)
    row_offsets, width = np.cumsum([0, *shapes[:, 0]]), int(shapes[:, 1].max(initial=0)) + 1
    # All images share one integral image. It may overflow, because no cell's sum does.
    integral_image = np.zeros((row_offsets[-1] + 1, width), np.uint16)
    corners = [np.empty(0, np.intp)]
    for image, top in zip(images, row_offsets.tolist(), strict=False):
        integral_image[top + 1 : top + 1 + len(image), 1 : 1 + image.shape[1]] = image
        corners.append(top * width + _compute_corners(*image.shape, stride, width))
    integral_image = integral_image.cumsum(1, np.uint16).cumsum(0, np.uint16).ravel()
    all_corners = np.concatenate(corners)
    batches = np.split(all_corners, range(_BATCH_SIZE, len(all_corners), _BATCH_SIZE))
    accepted_windows = np.concatenate(
        [_filter_windows(integral_image, batch, width) for batch in batches]
    )
    rows, columns = np.divmod(accepted_windows, width)
    indices = np.searchsorted(row_offsets, rows, "right") - 1
    x, y = columns - shapes[indices, 1] / 2, rows - row_offsets[indices] - shapes[indices, 0] / 2
    return np.column_stack([indices, x + WINDOW_SIZE / 2, y + WINDOW_SIZE / 2])


@functools.lru_cache(maxsize=32)
def _compute_corners(height: int, width: int, stride: int, row_length: int) -> NDArray[np.intp]:
    """Return the flat index of each window's top-left corner, in rows of `row_length`."""
    rows, columns = (np.arange(0, length - WINDOW_SIZE, stride) for length in (height, width))
    return (rows[:, None] * row_length + columns).ravel()


def _filter_windows(
    integral_image: NDArray[np.uint16], corners: NDArray[np.intp], width: int
) -> NDArray[np.intp]:
    """Return the `corners` whose windows pass every stage."""
    rows, columns, responses, starts, thresholds = _load_stages()
    all_offsets, stage = rows * width + columns, 0
    while stage < len(thresholds) and len(corners):
        first_feature = starts[stage]
        last_feature = first_feature + _MAX_MERGED_EVALUATIONS / len(corners)
        end_stage = max(stage + 1, int(np.searchsorted(starts, last_feature)) - 1)
        offsets = all_offsets[first_feature : starts[end_stage]]
        if end_stage > stage + 1:
            grid = integral_image.take(offsets[..., None] + corners)
        else:  # This branch avoids materializing the indices of many windows.
            grid = np.empty((*offsets.shape, len(corners)), np.uint16)
            grid_rows = grid.reshape(offsets.size, -1)
            for offset, row in zip(offsets.ravel().tolist(), grid_rows, strict=True):
                integral_image[offset:].take(corners, out=row, mode="wrap")
        cell_sums = np.diff(np.diff(grid, axis=1), axis=2)
        is_brighter = (cell_sums >= cell_sums[:, 1:2, 1:2]).view(np.uint8)
        patterns = (is_brighter * _PATTERN_BITS).sum((1, 2), np.uint8)
        scores = responses.take(
            patterns + 256 * np.arange(first_feature, starts[end_stage])[:, None]
        )
        bounds = (starts[stage : end_stage + 1] - first_feature).tolist()
        stage_scores = np.array(
            [scores[start:end].sum(0) for start, end in itertools.pairwise(bounds)]
        )
        corners = corners[(stage_scores >= thresholds[stage:end_stage, None]).all(0)]
        stage = end_stage
    return corners


@functools.cache
def _load_stages() -> _Stages:
    package = importlib.util.find_spec("skimage")
    assert package and package.origin
    path = Path(package.origin).parent / "data" / "lbpcascade_frontalface_opencv.xml"
    root = ElementTree.parse(path)

    def parse_values(tag: str, dtype: type) -> NDArray[Any]:
        return np.array([(node.text or "").split() for node in root.iter(tag)]).astype(dtype)

    nodes, leaf_values = (
        parse_values("internalNodes", np.int64),
        parse_values("leafValues", np.float32),
    )
    x, y, width, height = parse_values("rect", np.intp)[nodes[:, 2]].T[..., None]
    patterns, grid_lines = np.arange(256), np.arange(4)
    is_first_leaf = nodes[:, 3 + patterns // 32] >> patterns % 32 & 1
    # The first `maxWeakCount` is a training setting.
    feature_counts = parse_values("maxWeakCount", np.intp)[1:, 0]
    return _Stages(
        (y + height * grid_lines)[:, :, None],
        (x + width * grid_lines)[:, None, :],
        np.ascontiguousarray(np.where(is_first_leaf, leaf_values[:, :1], leaf_values[:, 1:])),
        np.cumsum([0, *feature_counts]),
        parse_values("stageThreshold", np.float32)[:, 0] - np.float32(1e-5),  # A tie passes.
    )
