"""Local speaker segmentation: speech, overlap and speaker changes, from chunks of ten seconds.

The network labels up to three local speakers in each chunk, in an arbitrary order. Everything that
this module aggregates across chunks is invariant to that order.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import batched

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from persid.core.parallel import thread_map
from persid.detection.voice_activity import FRAME_SIZE, SPEECH, FrameLabels, find_runs
from persid.inference.diarization.similarity import Floats, Ints
from persid.media.resampling import Waveform
from persid.onnx_models.segmentation import POWERSET_CLASSES, run_segmentation

_CHUNK_FRAMES = 312  # 10 s
_STEP_FRAMES = _CHUNK_FRAMES // 2
_BATCH_SIZE = 3
_TAPER = np.hamming(_CHUNK_FRAMES)  # The network has the most context in the middle of a chunk.
# The one-hot speaker count of each class.
_SPEAKER_COUNTS = np.eye(3)[POWERSET_CLASSES.sum(1).astype(int)]
_SINGLE_SPEAKER_CLASSES = slice(1, 4)

_OVERLAP_ONSET, _OVERLAP_OFFSET = 0.5, 0.25  # Hysteresis thresholds on the probability.
# The number of frames compared on each side of a candidate speaker change.
_CHANGE_CONTEXT_FRAMES = 8
_MIN_CHANGE_SCORE = 0.3

MIN_TURN_FRAMES = 4
"""The length of the shortest turn or overlap, which is just over 0.1 s."""


class LocalSegmentation:
    """The network's output for one channel, computed incrementally. Positions count frames."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._probabilities: list[NDArray[np.float16]] = []
        self.complete_end = 0  # No later chunk starts before this frame.

    def process_chunks(
        self, waveform: Waveform, labels: FrameLabels, offset: int, is_last: bool
    ) -> None:
        """Process the new chunks of `waveform`, whose first frame is `offset`.

        `waveform` must reach back to `required_start`. A chunk without speech in `labels` is
        skipped, which also keeps the network from mistaking music for speech.
        """
        end = offset + len(labels)
        starts = list(range(self.complete_end, end - _CHUNK_FRAMES + 1, _STEP_FRAMES))
        self.complete_end += _STEP_FRAMES * len(starts)
        if is_last:
            if end < _CHUNK_FRAMES or (end - _CHUNK_FRAMES) % _STEP_FRAMES:
                starts.append(max(0, end - _CHUNK_FRAMES))
            self.complete_end = end
        starts = [start for start in starts if SPEECH in labels[start - offset :][:_CHUNK_FRAMES]]

        def process_batch(batch: tuple[int, ...]) -> Floats:
            chunks = np.zeros((len(batch), _CHUNK_FRAMES * FRAME_SIZE), np.float32)
            for chunk, start in zip(chunks, batch, strict=True):
                samples = waveform[(start - offset) * FRAME_SIZE :][: len(chunk)]
                chunk[: len(samples)] = samples
            return run_segmentation(chunks, FRAME_SIZE)

        for outputs in thread_map(process_batch, list(batched(starts, _BATCH_SIZE, strict=False))):
            self._probabilities += list(outputs.astype(np.float16))
        self._starts += starts

    @property
    def required_start(self) -> int:
        """The first frame that a later chunk may need. The last one is aligned with the end."""
        return max(0, self.complete_end - _STEP_FRAMES)

    def compute_count_probabilities(self, start: int, end: int) -> Floats:
        """Return P(0, 1 and 2 active speakers) for frames `start` to `end`, shaped (frames, 3)."""
        sums = np.tile([1e-6, 0, 0], (end - start, 1))  # A frame in no chunk is silent.
        for chunk_start, probabilities in self._iterate_chunks(start, end):
            _add_at_offset(
                sums, _TAPER[:, None] * probabilities @ _SPEAKER_COUNTS, chunk_start - start
            )
        return np.asarray(sums / sums.sum(1, keepdims=True))

    def find_speaker_changes(self, start: int, end: int) -> Ints:
        """Return the frames from `start` to `end` at which the local speaker changes."""
        context = _CHANGE_CONTEXT_FRAMES
        scores, weights = np.zeros(end - start), np.full(end - start, 1e-9)
        for chunk_start, probabilities in self._iterate_chunks(start, end):
            padded_probabilities = np.pad(
                probabilities[:, _SINGLE_SPEAKER_CLASSES], [(context, context), (0, 0)]
            )
            sums = sliding_window_view(padded_probabilities, context, axis=0).sum(2)
            preceding_sums, following_sums = sums[:_CHUNK_FRAMES], sums[context:-1]
            pair_counts = preceding_sums.sum(1) * following_sums.sum(1)
            different_fractions = (pair_counts - (preceding_sums * following_sums).sum(1)) / (
                pair_counts + 2
            )
            _add_at_offset(scores, _TAPER * different_fractions, chunk_start - start)
            _add_at_offset(weights, _TAPER, chunk_start - start)
        scores /= weights
        local_maxima = sliding_window_view(np.pad(scores, context), 2 * context + 1).max(1)
        return start + np.flatnonzero((scores > _MIN_CHANGE_SCORE) & (scores == local_maxima))

    def compute_pair_counts(self, starts: Ints, ends: Ints) -> Floats:
        """Return (2, windows, windows) soft counts for the windows from `starts` to `ends`.

        They count the chunks that give the two windows different local speakers, and the chunks
        that contain both.
        """
        pair_counts = np.zeros((2, len(starts), len(starts)))
        for chunk_start, probabilities in self._iterate_chunks(int(starts.min()), int(ends.max())):
            rows = np.flatnonzero((starts < chunk_start + _CHUNK_FRAMES) & (ends > chunk_start))
            cumulative_probabilities = np.pad(
                probabilities[:, _SINGLE_SPEAKER_CLASSES].cumsum(0), [(1, 0), (0, 0)]
            )
            edges = (np.stack([starts[rows], ends[rows]]) - chunk_start).clip(0, _CHUNK_FRAMES)
            activity = (cumulative_probabilities[edges[1]] - cumulative_probabilities[edges[0]]) / (
                ends - starts
            )[rows, None]
            activity_products = np.outer(activity.sum(1), activity.sum(1))
            pair_counts[:, rows[:, None], rows] += (
                activity_products - activity @ activity.T,
                activity_products,
            )
        return pair_counts

    def score_speakers(
        self, start: int, end: int, frame_speakers: Ints, speaker_count: int
    ) -> Floats:
        """Return the mean activities of `speaker_count` global speakers from `start` to `end`.

        In each chunk, the local speakers are mapped to global ones by their co-occurrence with
        `frame_speakers`, which has the speaker of each frame or -1.
        """
        scores = np.zeros(speaker_count)
        for chunk_start, probabilities in self._iterate_chunks(start, end):
            activity = probabilities @ POWERSET_CLASSES
            speakers = frame_speakers[chunk_start : chunk_start + _CHUNK_FRAMES]
            cooccurrence = activity[: len(speakers)].T @ (
                speakers[:, None] == np.arange(speaker_count)
            )
            mapping = cooccurrence / (cooccurrence.sum(1, keepdims=True) + MIN_TURN_FRAMES)
            frames = slice(max(0, start - chunk_start), end - chunk_start)
            scores += _TAPER[frames] @ activity[frames] @ mapping
        return scores / (end - start)

    def _iterate_chunks(self, start: int, end: int) -> Iterator[tuple[int, Floats]]:
        """Yield the start and class probabilities of each chunk that overlaps `start` to `end`."""
        first_index = bisect_right(self._starts, start - _CHUNK_FRAMES)
        for index in range(first_index, bisect_left(self._starts, end)):
            yield self._starts[index], self._probabilities[index].astype(np.float32)


def detect_overlap(probabilities: Floats) -> NDArray[np.bool_]:
    """Binarize the overlap `probabilities` of consecutive frames, with hysteresis."""
    is_overlap = np.zeros(len(probabilities), bool)
    for start, end in find_runs(probabilities > _OVERLAP_OFFSET):
        is_long_enough = end - start >= MIN_TURN_FRAMES
        is_overlap[start:end] = is_long_enough and probabilities[start:end].max() > _OVERLAP_ONSET
    return is_overlap


def _add_at_offset(target: Floats, values: Floats, offset: int) -> None:
    """Add `values` to `target` from index `offset`, ignoring those that fall outside."""
    destination = target[max(0, offset) : offset + len(values)]
    destination += values[max(0, -offset) :][: len(destination)]
