"""A recognizer over a frame-level network, which also classifies each window and each second."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import override

import numpy as np
import torch
from torch import Tensor

from persid.backends.embedding_recognizer import EmbeddingRecognizer
from persid.backends.linear import RidgeBackend
from persid.core.context import RunContext
from persid.core.registry import serializable
from persid.core.sample import Sample
from persid.core.scores import Scores, SegmentPredictions
from persid.encoders.neural import VoiceNetworkEncoder, sum_by_index
from persid.features.context_windows import ContextWindows, select_half_full_windows


@serializable("frame_classifier")
@dataclass(frozen=True)
class FrameClassifier(EmbeddingRecognizer):
    """Scores whole recordings, and reports the top candidate of each window and each second."""

    encoder: VoiceNetworkEncoder
    backend: RidgeBackend

    @override
    def score(self, samples: Sequence[Sample], context: RunContext) -> Scores:
        values = np.full((len(samples), len(self.people)), np.nan)
        empty_predictions = SegmentPredictions(
            np.zeros(0, np.int64), np.zeros(0), np.zeros(0, np.int32)
        )
        predictions = {"window": [empty_predictions], "second": [empty_predictions]}
        for row, sample in enumerate(samples):
            if not (sample.voice and self.people):
                continue
            windows = self.encoder.extract_windows(sample, context)
            if not len(windows.starts):
                continue
            values[row], *results = self._score_windows(windows, context)
            for output, (starts, top_indices) in zip(predictions.values(), results, strict=True):
                rows = np.full(len(starts), row)
                output.append(
                    SegmentPredictions(rows, starts.double().numpy(), top_indices.int().numpy())
                )
        joined_predictions = {
            unit: _concatenate_predictions(prediction_batches)
            for unit, prediction_batches in predictions.items()
        }
        return Scores(self.people, values, segment_predictions=joined_predictions)

    def _score_windows(
        self, windows: ContextWindows, context: RunContext
    ) -> tuple[Tensor, tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
        """Return the score of `windows`, then (start times, top indices) by window and second."""
        encoder, front_end = self.encoder, self.encoder.front_end
        window_seconds = encoder.stacking.compute_window_seconds(front_end)
        seconds, bucket_indices = windows.times.floor().unique_consecutive(return_inverse=True)
        # A window that spans two seconds counts for neither, and goes to an extra bucket.
        within_second = windows.times % 1 + window_seconds <= 1
        bucket_indices = bucket_indices.where(within_second, len(seconds))
        window_top_indices = []

        def classify_batches() -> Iterator[Tensor]:
            for embeddings in encoder.embed_windows(windows, context):
                scores = self.backend.score(encoder.normalize_embeddings(embeddings))
                window_top_indices.append(scores.argmax(1))
                yield embeddings

        sums = sum_by_index(classify_batches(), bucket_indices, len(seconds) + 1)
        window_counts = bucket_indices.bincount(minlength=len(sums))[:-1]
        max_window_count = (
            (1 - window_seconds) * front_end.rate / (front_end.hop * encoder.stacking.stride)
        )
        is_valid = select_half_full_windows(window_counts, max_window_count) & (window_counts > 0)
        recording_mean = sums.sum(0)[None] / len(bucket_indices)
        means = torch.cat([recording_mean, (sums[:-1] / window_counts[:, None])[is_valid]])
        scores = self.backend.score(encoder.normalize_embeddings(means))
        window_result = windows.times, torch.cat(window_top_indices)
        return scores[0], window_result, (seconds[is_valid], scores[1:].argmax(1))


def _concatenate_predictions(
    prediction_batches: Sequence[SegmentPredictions],
) -> SegmentPredictions:
    rows = (
        (predictions.sample_indices, predictions.start_seconds, predictions.top_indices)
        for predictions in prediction_batches
    )
    return SegmentPredictions(*map(np.concatenate, zip(*rows, strict=True)))
