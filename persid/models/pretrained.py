"""Models over the pretrained encoders, for which fitting only enrolls the training samples."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, override

from persid.backends.cosine import CosineGallery
from persid.backends.gallery_recognizer import GalleryRecognizer
from persid.backends.speaker_gallery import SpeakerGallery
from persid.calibration.fusion import Fusion
from persid.calibration.llr import Calibration
from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.core.interfaces import Encoder, ModelTrainer
from persid.core.sample import Modality, Sample
from persid.core.validation import validate_positive
from persid.detection.detectors import Detectors
from persid.detection.silero_vad import Silero
from persid.detection.yunet import YuNet
from persid.encoders.campplus import CamPlusPlus
from persid.encoders.sface import SFace

PRETRAINED_DETECTORS = Detectors(YuNet(), Silero())


@dataclass(frozen=True)
class PretrainedTrainer(ModelTrainer):
    """The settings of a gallery over a pretrained encoder.

    Attributes:
        alike: Prior mean cosine of two different people under matched conditions.
        spread: Prior standard deviation of that cosine.
        ridge: L2 regularization of the backend's normalization by the gallery's other people.
    """

    alike: float
    spread: float
    ridge: float = 1.0

    requires_negatives = False
    tail_factor: ClassVar[float]  # See CosineGallery.
    min_similarity: ClassVar[float]  # See GalleryRecognizer.

    def __post_init__(self) -> None:
        validate_positive(self, "spread", "ridge")

    @property
    @abstractmethod
    def encoder(self) -> Encoder:
        """The pretrained encoder."""

    @property
    @override
    def inputs(self) -> frozenset[Modality]:
        return frozenset({self.encoder.modality})

    def create_empty_recognizer(self) -> GalleryRecognizer:
        """Return a recognizer with these settings and an empty gallery."""
        return GalleryRecognizer(self.encoder, self._create_backend(), self.min_similarity)

    @abstractmethod
    def _create_backend(self) -> CosineGallery | SpeakerGallery:
        """Return an empty backend with these settings."""

    @override
    def fit(self, samples: Sequence[Sample], context: RunContext) -> GalleryRecognizer:
        recognizer = self.create_empty_recognizer().enroll(samples, context)
        if not recognizer.people:
            raise PersidError(f"the training data has no usable {self.encoder.modality}")
        return recognizer


@dataclass(frozen=True)
class FaceSFace(PretrainedTrainer):
    """`model=face_sface`: a gallery of SFace embeddings."""

    alike: float = 0.17
    spread: float = 0.1

    encoder = SFace()
    requires_landmarks = True
    tail_factor = 1.0
    min_similarity = 0.32  # About the 99th percentile of impostor cosines.

    @override
    def _create_backend(self) -> CosineGallery:
        return CosineGallery(self.alike, self.spread, self.ridge, tail_factor=self.tail_factor)


@dataclass(frozen=True)
class VoiceCamPlusPlus(PretrainedTrainer):
    """`model=voice_campp`: a gallery of CAM++ embeddings."""

    alike: float = 0.31
    spread: float = 0.13
    ridge: float = 2.0

    encoder = CamPlusPlus()
    tail_factor = 1.15
    min_similarity = 0.48

    @override
    def _create_backend(self) -> SpeakerGallery:
        return SpeakerGallery(
            self.alike, self.spread, self.ridge, self.tail_factor, narrowband_offset=0.2
        )


def create_pretrained_recognizer() -> Fusion:
    """Return the recognizer of `model=pretrained`, with an empty gallery."""
    trainers = {"face": FaceSFace(), "voice": VoiceCamPlusPlus()}
    return Fusion(
        {name: trainer.create_empty_recognizer() for name, trainer in trainers.items()},
        {
            name: Calibration.for_pretrained_encoder(trainer.inputs)
            for name, trainer in trainers.items()
        },
    )
