"""Detection of short turns with a low similarity to the cluster that they were assigned to."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from persid.inference.diarization.linkage import Clusters, ClusterStatistics, estimate_within_cosine
from persid.inference.diarization.similarity import Ints
from persid.inference.diarization.windows import Windows, convert_to_frames

_MIN_SIMILARITY = 0.65  # About 1% of other speakers' turns of over a second reach this similarity.
_MAX_OUTLIER_FRAMES = convert_to_frames(3.0)  # Clustering can separate a longer turn.
# The longest gap between consecutive outliers that form one turn.
_MAX_GAP_FRAMES = convert_to_frames(1.5)


class Outlier(NamedTuple):
    """A range of frames on one channel."""

    start: int
    end: int
    channel: int


def find_outliers(windows: Windows, labels: Ints, clusters: Clusters) -> list[Outlier]:
    """Return the short runs of `windows` that are dissimilar to the rest of their cluster.

    Clustering merges a short turn leniently, because too little speech cannot establish a new
    speaker. That is not enough evidence to give it a person's name.
    """
    is_boundary = (windows.starts[1:] >= windows.ends[:-1]) | (np.diff(windows.channels) != 0)
    edges = np.flatnonzero(np.r_[True, is_boundary, True]).tolist()
    outliers: list[Outlier] = []
    previous_stop = -1
    for first_row, stop_row in pairwise(edges):
        start, end = int(windows.starts[first_row]), int(windows.ends[stop_row - 1])
        channel, label = int(windows.channels[first_row]), labels[first_row]
        if end - start > _MAX_OUTLIER_FRAMES or (labels[first_row:stop_row] != label).any():
            continue
        run = windows.create_clusters(slice(first_row, stop_row)).merge(
            0 * labels[first_row:stop_row]
        )
        [mean], [size] = run.means, run.sizes
        if (remaining_size := clusters.sizes[label] - size) <= size:
            continue
        remainder = (clusters.means[label] * clusters.sizes[label] - mean * size) / remaining_size
        statistics = ClusterStatistics(remaining_size, remainder @ remainder)
        scale = replace(
            windows.scale, same_speaker=float(estimate_within_cosine(statistics, windows.scale))
        )
        if scale.normalize_cosines(mean @ remainder) >= _MIN_SIMILARITY:
            continue
        is_adjacent = first_row == previous_stop and labels[first_row - 1] == label
        if is_adjacent and 0 <= start - outliers[-1].end <= _MAX_GAP_FRAMES:
            start = outliers.pop().start
        outliers.append(Outlier(start, end, channel))
        previous_stop = stop_row
    return outliers
