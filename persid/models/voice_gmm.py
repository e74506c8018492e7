"""The `voice_gmm` model: one Gaussian mixture per person, adapted from a UBM or fitted alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import override

from persid.augment.audio import AudioAugment
from persid.augment.rng import create_generator
from persid.backends.gmm import AdaptedGmms, SeparateGmms
from persid.core.context import RunContext
from persid.core.interfaces import ModelTrainer
from persid.core.sample import Modality, Sample
from persid.core.validation import validate_choice, validate_minimum, validate_positive
from persid.features.frame_normalizer import FrameNormalizer
from persid.features.frontend import FrontEnd
from persid.features.gmm import fit_mixtures, initialize_mixtures

# The keys are values of `adaptation`. A UBM that only normalizes scores needs fewer frames.
_MAX_UBM_FRAMES = {"map": 60_000, "none": 10_000}


@dataclass(frozen=True)
class VoiceGmm(ModelTrainer):
    """The trainer of `voice_gmm`. `conf/model/voice_gmm.yaml` documents each setting."""

    front_end: FrontEnd
    inertia: float | None
    adaptation: str
    components: int
    covariance: str
    iterations: int
    relevance: float
    sharpness: float
    augmentation: AudioAugment

    inputs = frozenset({Modality.VOICE})
    has_encoder = False
    # Scores are relative to the UBM, which fits its training speakers better than impostors.
    learns_identities = True

    def __post_init__(self) -> None:
        validate_choice(self, "adaptation", "map", "none")
        validate_choice(self, "covariance", "diagonal", "full")
        validate_minimum(self, 1, "components", "iterations")
        validate_positive(self, "relevance", "sharpness")
        validate_minimum(self, 0, "inertia")

    def find_inactive_settings(self) -> dict[str, str]:
        """Map each setting that has no effect under the other settings to the reason."""
        names = () if self.adaptation == "map" else ("relevance", "sharpness")
        return dict.fromkeys(names, "adaptation is 'none'")

    @override
    def fit(self, samples: Sequence[Sample], context: RunContext) -> AdaptedGmms | SeparateGmms:
        normalizer, pooled_frames = FrameNormalizer.fit(
            samples, self.front_end, self.augmentation, self.inertia, context
        )
        frame_sets, is_full_covariance = (
            [pooled_frames[: _MAX_UBM_FRAMES[self.adaptation]]],
            self.covariance == "full",
        )
        generator = create_generator(context.seed)
        initial_mixtures = initialize_mixtures(
            frame_sets, self.components, is_full_covariance, generator
        )
        ubm = fit_mixtures(
            frame_sets, initial_mixtures, self.iterations, context.create_child("background")
        )
        if self.adaptation == "map":
            adapted_gmms = AdaptedGmms(normalizer, ubm, {}, self.relevance, self.sharpness)
            return adapted_gmms.enroll(samples, context)
        separate_gmms = SeparateGmms(normalizer, ubm, {}, self.iterations, context.seed)
        return separate_gmms.enroll(samples, context)
