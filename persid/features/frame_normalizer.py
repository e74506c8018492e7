"""Cepstral mean and variance normalization (CMVN) for the frame-based voice models."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from persid.augment.audio import AudioAugment
from persid.augment.rng import create_generator
from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.core.registry import serializable
from persid.core.sample import Sample
from persid.features.extraction import extract_frames
from persid.features.frontend import FrontEnd

_MAX_POOL_FRAMES = 120_000
_MAX_POOL_RECORDINGS = 600
# The original and its first copy: components that model rarer degradations cost accuracy.
_MAX_POOL_VERSIONS = 2
_CHANNEL_INVARIANT_FEATURES = ("log_f0", "voicing")


@serializable("voice_space")
@dataclass(frozen=True)
class FrameNormalizer:
    """Subtracts each recording's MAP mean, and divides by the global standard deviation.

    The mean of a long recording reflects the channel, and that of a short one reflects the speaker
    and the words. With t seconds of speech, t / (t + mean_prior_seconds) of its offset from the
    global `mean` is subtracted.
    """

    front_end: FrontEnd
    augmentation: AudioAugment
    mean_prior_seconds: float | None  # None subtracts only the global mean
    mean: Tensor
    scale: Tensor

    @classmethod
    def fit(
        cls,
        samples: Sequence[Sample],
        front_end: FrontEnd,
        augmentation: AudioAugment,
        mean_prior_seconds: float | None,
        context: RunContext,
    ) -> tuple[Self, Tensor]:
        """Return the normalizer of `samples`, and a bounded, shuffled pool of frames for a UBM."""
        generator = create_generator(context.seed, "pool")
        recordings = [sample for sample in samples if sample.voice]
        indices = torch.randperm(len(recordings), generator=generator)[:_MAX_POOL_RECORDINGS]
        recordings = [recordings[index] for index in indices.sort().values]
        version_count = min(_MAX_POOL_VERSIONS, 1 + augmentation.copies)
        max_frame_count = _MAX_POOL_FRAMES // (max(1, len(recordings)) * version_count)
        segments = []  # A subset of the frames, the mean of all of them, and their count.
        versions_by_sample = extract_frames(recordings, front_end, context, augmentation)
        for frame_versions in context.track_progress(
            versions_by_sample, "Extracting features", len(recordings)
        ):
            for features, _ in frame_versions[:version_count]:
                if len(features):
                    order = torch.randperm(len(features), generator=generator)
                    subset = features[order[:max_frame_count]]
                    segments.append((subset, features.mean(0), len(features)))
        if not segments:
            raise PersidError("the training data contains no speech")
        mean = torch.cat([subset for subset, _, _ in segments]).mean(0)
        normalizer = cls(front_end, augmentation, mean_prior_seconds, mean, torch.ones_like(mean))
        pooled_frames = torch.cat(
            [
                subset - normalizer._estimate_mean(center, frame_count)
                for subset, center, frame_count in segments
            ]
        )
        scale = pooled_frames.std(0, correction=0).clamp_min(1e-4)
        shuffled_pool = pooled_frames[torch.randperm(len(pooled_frames), generator=generator)]
        return replace(normalizer, scale=scale), shuffled_pool / scale

    @property
    def frame_seconds(self) -> float:
        """The hop between frames, in seconds."""
        return self.front_end.hop / self.front_end.rate

    def extract_raw_frames(
        self, samples: Sequence[Sample], context: RunContext, augmented: bool = False
    ) -> Iterator[list[Tensor]]:
        """Yield the unnormalized features of `samples`, so that callers can segment them."""
        augmentation = self.augmentation if augmented else None
        for frame_versions in extract_frames(samples, self.front_end, context, augmentation):
            yield [frames.values for frames in frame_versions]

    def extract_enrollment_frames(self, samples: Sequence[Sample], context: RunContext) -> Tensor:
        """Return the concatenated, normalized frames of `samples` and of their augmented copies."""
        versions_by_sample = self.extract_raw_frames(samples, context, augmented=True)
        return torch.cat(
            [
                self.normalize(frames)
                for frame_versions in versions_by_sample
                for frames in frame_versions
            ]
        )

    def normalize(self, features: Tensor) -> Tensor:
        """Normalize the `features` of one segment."""
        if not len(features):
            return features
        return (features - self._estimate_mean(features.mean(0), len(features))) / self.scale

    def _estimate_mean(self, segment_mean: Tensor, frame_count: int) -> Tensor:
        if self.mean_prior_seconds is None:
            return self.mean
        seconds = frame_count * self.frame_seconds
        names = self.front_end.names
        mask = torch.tensor([name not in _CHANNEL_INVARIANT_FEATURES for name in names])
        weight = seconds / (seconds + self.mean_prior_seconds)
        return self.mean + (segment_mean - self.mean) * mask * weight
