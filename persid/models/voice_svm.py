"""The `voice_svm` model: GMM supervectors and a least-squares linear classifier."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import override

import torch
from torch import Tensor

from persid.augment.audio import AudioAugment
from persid.augment.rng import create_generator
from persid.backends.embedding_recognizer import EmbeddingRecognizer
from persid.backends.linear import RidgeBackend
from persid.backends.pseudo_impostors import PseudoImpostorGenerator
from persid.core.context import RunContext
from persid.core.interfaces import ModelTrainer
from persid.core.sample import Modality, Sample
from persid.core.validation import validate_minimum, validate_positive
from persid.encoders.supervectors import SupervectorEncoder
from persid.features.frame_normalizer import FrameNormalizer
from persid.features.frontend import FrontEnd
from persid.features.gmm import Mixtures, estimate_mixtures, fit_mixtures, initialize_mixtures

_MAX_UBM_FRAMES = 15_000  # The limit applies to each mixture.
_MAX_WHITENING_FRAMES = 15_000
_WHITENING_SHRINKAGE = 0.2  # The weight of the identity matrix in the shrunk correlations.


@dataclass(frozen=True)
class VoiceSvm(ModelTrainer):
    """The trainer of `voice_svm`. `conf/model/voice_svm.yaml` documents each setting."""

    front_end: FrontEnd
    inertia: float | None
    mixtures: int
    components: int
    iterations: int
    sharpness: float
    whiten: bool
    relevance: float
    variance_relevance: float
    ridge: float
    augmentation: AudioAugment
    copy_weight: float
    rival_stretch: float | None = None

    inputs = frozenset({Modality.VOICE})

    def __post_init__(self) -> None:
        validate_minimum(self, 1, "mixtures", "components", "iterations")
        validate_positive(self, "sharpness", "relevance", "variance_relevance")
        validate_positive(self, "ridge", "copy_weight")
        validate_minimum(self, 0, "inertia")
        validate_minimum(self, 1.01, "rival_stretch")

    def find_inactive_settings(self) -> dict[str, str]:
        """Map each setting that has no effect under the other settings to the reason."""
        return {} if self.augmentation.copies else {"copy_weight": "augmentation.copies is 0"}

    @override
    def fit(self, samples: Sequence[Sample], context: RunContext) -> EmbeddingRecognizer:
        normalizer, pooled_frames = FrameNormalizer.fit(
            samples, self.front_end, self.augmentation, self.inertia, context
        )
        generator = create_generator(context.seed, "ubm")
        frame_sets = [
            pooled_frames[torch.randperm(len(pooled_frames), generator=generator)[:_MAX_UBM_FRAMES]]
            for _ in range(self.mixtures)
        ]
        initial_mixtures = initialize_mixtures(frame_sets, self.components, False, generator)
        ubm = fit_mixtures(frame_sets, initial_mixtures, self.iterations, context)
        encoder = SupervectorEncoder(
            normalizer,
            ubm,
            self._fit_whitening(ubm, pooled_frames[:_MAX_WHITENING_FRAMES].to(context.device)),
            self.sharpness,
            self.relevance,
            self.variance_relevance,
            self.copy_weight,
        )
        negatives = PseudoImpostorGenerator(self.rival_stretch) if self.rival_stretch else None
        recognizer = EmbeddingRecognizer(encoder, RidgeBackend(self.ridge), negatives)
        return recognizer.enroll(samples, context)

    def _fit_whitening(self, ubm: Mixtures, frames: Tensor) -> Tensor:
        """Return, per component, the matrix that removes the correlations `ubm` does not model."""
        identity = torch.eye(frames.shape[1])
        if not self.whiten:
            return identity.expand(*ubm.weights.shape, -1, -1).contiguous()
        statistics = ubm.accumulate_statistics(frames.T, self.sharpness, is_full_covariance=True)
        covariances, stds = estimate_mixtures(statistics, True).covariances, ubm.covariances.sqrt()
        correlations = covariances / stds[..., None] / stds[..., None, :]
        shrunk_correlations = torch.lerp(correlations, identity, _WHITENING_SHRINKAGE)
        return (
            torch.linalg.inv(torch.linalg.cholesky(shrunk_correlations.double()))
            .float()
            .contiguous()
        )
