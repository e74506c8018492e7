"""The scoring and enrollment steps that the GMM and PNN recognizers share."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import override

import numpy as np
from torch import Tensor

from persid.core.context import RunContext
from persid.core.interfaces import Recognizer
from persid.core.sample import Modality, Sample
from persid.core.scores import Scores
from persid.data.splits import group_labeled_samples
from persid.features.frame_normalizer import FrameNormalizer


@dataclass(frozen=True)
class FrameRecognizer(Recognizer):
    """The base class of recognizers that score acoustic frames directly, with no embedding."""

    normalizer: FrameNormalizer

    inputs = frozenset({Modality.VOICE})

    @override
    def score(self, samples: Sequence[Sample], context: RunContext) -> Scores:
        values = np.full((len(samples), len(self.people)), np.nan)
        for row, frame_versions in enumerate(self.normalizer.extract_raw_frames(samples, context)):
            if self.people and frame_versions and len(frame_versions[0]):
                frames = self.normalizer.normalize(frame_versions[0])
                values[row] = self._score_frames(frames.to(context.device)).cpu().numpy()
        return Scores(self.people, values)

    @abstractmethod
    def _score_frames(self, frames: Tensor) -> Tensor:
        """Return each person's score for the normalized `frames` of one recording."""

    def _extract_person_frames(
        self, samples: Sequence[Sample], context: RunContext
    ) -> Iterator[tuple[str, Tensor]]:
        """Yield the name and normalized enrollment frames of each speaker in `samples`."""
        samples_by_person = group_labeled_samples(samples, Modality.VOICE)
        for person in context.track_progress(list(samples_by_person), "Enrolling"):
            frames = self.normalizer.extract_enrollment_frames(samples_by_person[person], context)
            if len(frames):
                yield person, frames
