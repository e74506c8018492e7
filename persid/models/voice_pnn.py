"""The `voice_pnn` model: a probabilistic neural network over a codebook of each person's frames."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import override

import torch
from torch import Tensor

from persid.augment.audio import AudioAugment
from persid.backends.pnn import (
    FRAMES_PER_VECTOR,
    Codebook,
    CodebookPrior,
    PNNRecognizer,
    fit_codebooks,
)
from persid.core.context import RunContext
from persid.core.interfaces import ModelTrainer
from persid.core.sample import Modality, Sample
from persid.core.validation import validate_choice, validate_minimum
from persid.features.frame_normalizer import FrameNormalizer
from persid.features.frontend import FrontEnd

# The floor keeps a constant or duplicated feature from amplifying rounding errors.
_EIGENVALUE_FLOOR = 0.05


@dataclass(frozen=True)
class VoicePNN(ModelTrainer):
    """The trainer of `voice_pnn`. `conf/model/voice_pnn.yaml` has the tuned, documented values."""

    front_end: FrontEnd
    augmentation: AudioAugment = field(default_factory=AudioAugment)
    inertia: float | None = None
    codebook: int = 128
    background_codebook: int = 256
    width: float = 0.6
    iterations: int = 6
    decision: str = "share"
    whiten: bool = False
    relevance: float | None = None

    inputs = frozenset({Modality.VOICE})
    has_encoder = False
    learns_identities = True  # The background codebook contains the training speakers' frames.

    def __post_init__(self) -> None:
        validate_minimum(self, 1, "codebook", "background_codebook", "iterations")
        validate_minimum(self, 0.01, "width", "relevance")
        validate_choice(self, "decision", "share", "mean", "posterior")
        validate_minimum(self, 0, "inertia")

    @override
    def fit(self, samples: Sequence[Sample], context: RunContext) -> PNNRecognizer:
        normalizer, pooled_frames = FrameNormalizer.fit(
            samples, self.front_end, self.augmentation, self.inertia, context
        )
        background_frames = pooled_frames[: FRAMES_PER_VECTOR * self.background_codebook]
        whitening = (
            _fit_whitening(background_frames) if self.whiten else torch.eye(pooled_frames.shape[1])
        )

        def fit_shared_codebook(size: int) -> Codebook:
            frames = pooled_frames[: FRAMES_PER_VECTOR * size] @ whitening
            points = Codebook(frames, torch.ones(len(frames)))
            return fit_codebooks([points], size, self.iterations, context.device)[0]

        prior = None
        if self.relevance is not None:
            prior = CodebookPrior(fit_shared_codebook(self.codebook).vectors, self.relevance)
        recognizer = PNNRecognizer(
            normalizer,
            whitening,
            fit_shared_codebook(self.background_codebook),
            self.codebook,
            self.iterations,
            self.width,
            self.decision,
            context.seed,
            prior=prior,
        )
        return recognizer.enroll(samples, context)


def _fit_whitening(frames: Tensor) -> Tensor:
    """Return the ZCA whitening matrix of the standardized `frames`."""
    eigenvalues, eigenvectors = torch.linalg.eigh((frames.T @ frames).double() / len(frames))
    return (eigenvectors / eigenvalues.clamp_min(_EIGENVALUE_FLOOR).sqrt() @ eigenvectors.T).float()
