"""Voice encoders that pool frame statistics: GMM supervectors, and mean-deviation pooling."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import override

import torch
from torch import Tensor
from torch.nn.functional import normalize

from persid.augment.audio import AudioAugment
from persid.core.context import RunContext
from persid.core.interfaces import Encoder, Vectors
from persid.core.registry import serializable
from persid.core.sample import Modality, Sample
from persid.features.extraction import extract_frames, parallel_map
from persid.features.frame_normalizer import FrameNormalizer
from persid.features.frontend import Frames, FrontEnd
from persid.features.gmm import Mixtures
from persid.media.speech_segments import MAX_ENROLLMENT_SECONDS


@serializable("supervectors")
@dataclass(frozen=True)
class SupervectorEncoder(Encoder):
    """Concatenates the MAP offsets of the means and variances of several UBMs."""

    normalizer: FrameNormalizer
    ubm: Mixtures
    whitening: Tensor  # (mixtures, components, features, features), applied to the mean offsets
    sharpness: float  # The logit scale of the component posteriors.
    relevance: float  # The MAP relevance factor of the means.
    variance_relevance: float
    copy_weight: float  # Enrollment weight of an augmented copy; the original has weight 1.

    @property
    @override
    def modality(self) -> Modality:
        return Modality.VOICE

    @override
    def encode(self, samples: Sequence[Sample], context: RunContext) -> Vectors:
        versions_by_sample = self.normalizer.extract_raw_frames(samples, context)
        return self._encode_segments(
            [frame_versions[0] for frame_versions in versions_by_sample], context
        ).numpy()

    @override
    def encode_for_enrollment(
        self, samples: Sequence[Sample], context: RunContext
    ) -> tuple[Vectors, Vectors]:
        segments: list[Tensor] = []
        weights = []
        for frame_versions in self.normalizer.extract_raw_frames(samples, context, augmented=True):
            for copy_index, features in enumerate(frame_versions):
                seconds = len(features) * self.normalizer.frame_seconds
                segment_count = max(1, math.ceil(seconds / MAX_ENROLLMENT_SECONDS))
                segments += features.tensor_split(segment_count)
                weights += [self.copy_weight if copy_index else 1.0] * segment_count
        return self._encode_segments(segments, context).numpy(), torch.tensor(weights).numpy()

    def _encode_segments(self, segments: Sequence[Tensor], context: RunContext) -> Tensor:
        def compute_offsets(features: Tensor) -> tuple[Tensor, Tensor]:
            frames = self.normalizer.normalize(features).T.to(context.device)
            statistics = self.ubm.accumulate_statistics(frames, self.sharpness)
            first_order, second_order = self.ubm.compute_fisher_statistics(statistics)
            return (
                first_order / (statistics.counts + self.relevance),
                second_order / (statistics.counts + self.variance_relevance),
            )

        mean_offsets, variance_offsets = zip(*parallel_map(compute_offsets, segments), strict=True)
        whitened_offsets = self.whitening.to(context.device) @ torch.stack(mean_offsets, -1)
        offsets = torch.cat(
            [whitened_offsets.movedim(-1, 0), torch.stack(variance_offsets)], -1
        ).flatten(2)
        vectors = normalize(offsets, dim=-1).flatten(1).cpu() / math.sqrt(offsets.shape[1])
        vectors[torch.tensor([not len(features) for features in segments])] = torch.nan
        return vectors


@serializable("frame_moments")
@dataclass(frozen=True)
class StatisticsPoolingEncoder(Encoder):
    """Encodes a recording as the means of its features, followed by their standard deviations."""

    modality = Modality.VOICE

    front_end: FrontEnd
    augmentation: AudioAugment

    @override
    def encode(self, samples: Sequence[Sample], context: RunContext) -> Vectors:
        versions_by_sample = extract_frames(samples, self.front_end, context)
        return torch.stack(
            [_pool_statistics(frame_versions[0]) for frame_versions in versions_by_sample]
        ).numpy()

    @override
    def encode_for_enrollment(
        self, samples: Sequence[Sample], context: RunContext
    ) -> tuple[Vectors, Vectors]:
        versions_by_sample = extract_frames(samples, self.front_end, context, self.augmentation)
        vectors = [
            _pool_statistics(frames)
            for frame_versions in versions_by_sample
            for frames in frame_versions
        ]
        return torch.stack(vectors).numpy(), torch.ones(len(vectors)).numpy()


def _pool_statistics(frames: Frames) -> Tensor:
    mean = frames.values.mean(0)
    return torch.cat([mean, (frames.values - mean).square().mean(0).sqrt()])
