"""The base trainer for each type of network input: its dataset, its encoder and their settings."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor

from persid.augment.audio import AudioAugment
from persid.augment.images import ImageAugment
from persid.backends.frame_classifier import FrameClassifier
from persid.backends.linear import RidgeBackend
from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.core.sample import SAMPLE_RATE, Modality, Sample
from persid.core.validation import validate_minimum, validate_positive
from persid.encoders.adapters import AlignedFaceEncoder, WaveformEncoder
from persid.encoders.neural import FaceNetworkEncoder, SavedNetwork, VoiceNetworkEncoder
from persid.encoders.sface import load_aligned_faces
from persid.features.context_windows import MAX_WINDOW_SECONDS
from persid.features.extraction import extract_frames, load_face_images, load_face_pixels
from persid.features.face_alignment import MAX_ALIGNMENT_IMAGES, Aligner
from persid.features.frontend import FrontEnd
from persid.models.frame_windows import Stacking
from persid.training.datasets import FaceDataset, SamplesByPerson, WaveformDataset, WindowDataset
from persid.training.network_trainer import NetworkTrainer


@dataclass(frozen=True, kw_only=True)
class FaceCropTrainer(NetworkTrainer):
    """Trains a network on face crops, (batch, channels, size, size) in 0..1."""

    modality: ClassVar[Modality] = Modality.FACE

    size: int = 80
    colour: bool = False
    align: bool = False
    mirror: bool = True
    augmentation: ImageAugment = field(default_factory=ImageAugment)

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_minimum(self, 16, "size")

    def create_dataset(
        self, samples_by_person: SamplesByPerson, context: RunContext, train_dataset: Any = None
    ) -> FaceDataset:
        """Return the crops of `samples_by_person`, aligned to the mean training face if `align`."""
        if train_dataset is None:
            aligner, augmentation = self._fit_aligner(samples_by_person, context), self.augmentation
        else:
            aligner, augmentation = train_dataset.aligner, None

        def load_pixels(samples: Sequence[Sample]) -> Tensor:
            pixels = load_face_pixels(samples, self.size, context, self.colour)
            return (255 * aligner(pixels / 255)).round().byte() if aligner else pixels

        return FaceDataset(samples_by_person, load_pixels, augmentation, context, aligner)

    def create_encoder(self, network: SavedNetwork, train_dataset: Any) -> FaceNetworkEncoder:
        """Return the encoder over `network`, with the aligner of `train_dataset`."""
        return FaceNetworkEncoder(
            network,
            image_size=self.size,
            color=self.colour,
            mirror=self.mirror,
            augmentation=self.augmentation,
            normalize=self.scoring == "head",
            aligner=train_dataset.aligner,
        )

    def _fit_aligner(
        self, samples_by_person: SamplesByPerson, context: RunContext
    ) -> Aligner | None:
        samples = [sample for group in samples_by_person.values() for sample in group]
        if not (self.align and samples):
            return None
        sample_subset = samples[:: 1 + len(samples) // MAX_ALIGNMENT_IMAGES]
        return Aligner.fit(load_face_images(sample_subset, self.size, context, self.colour))


@dataclass(frozen=True, kw_only=True)
class AlignedFaceTrainer(NetworkTrainer):
    """Trains a network on faces aligned by landmarks, (batch, 3, size, size), RGB in 0..1."""

    modality: ClassVar[Modality] = Modality.FACE
    scoring_choices = ("head",)
    requires_landmarks = True

    size: int = 112
    augmentation: ImageAugment = field(
        default=ImageAugment(8, 5, 0.03, 0.03, zoom=0.05, flip=0.5, brightness=0.3, lighting=0.4)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_minimum(self, 16, "size")

    def create_dataset(
        self, samples_by_person: SamplesByPerson, context: RunContext, train_dataset: Any = None
    ) -> FaceDataset:
        """Return the aligned faces of `samples_by_person`."""

        def load_pixels(samples: Sequence[Sample]) -> Tensor:
            return torch.from_numpy(load_aligned_faces(samples, self.size, context.cache))

        augmentation = self.augmentation if train_dataset is None else None
        return FaceDataset(samples_by_person, load_pixels, augmentation, context)

    def create_encoder(self, network: SavedNetwork, train_dataset: Any) -> AlignedFaceEncoder:
        """Return the encoder over `network`."""
        return AlignedFaceEncoder(network, self.size)


@dataclass(frozen=True, kw_only=True)
class FrameWindowTrainer(NetworkTrainer):
    """Trains a network on context windows of standardized features, (batch, frames, features)."""

    modality: ClassVar[Modality] = Modality.VOICE

    front_end: FrontEnd = field(default_factory=FrontEnd)
    stacking: Stacking = field(default_factory=Stacking)
    augmentation: AudioAugment = field(default_factory=AudioAugment)
    input_noise: float = 0.0  # Standard deviation, on standardized features.
    piece: float = 10.0  # Seconds of speech in one enrollment embedding.
    enroll_stride: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_minimum(self, 0, "input_noise")
        validate_minimum(self, 1, "enroll_stride")
        validate_positive(self, "piece")
        if (seconds := self.stacking.compute_window_seconds(self.front_end)) > MAX_WINDOW_SECONDS:
            raise PersidError(
                f"a window must span at most {MAX_WINDOW_SECONDS:.3f} s, got {seconds:.3f} s; "
                "lower stacking.frames or stacking.spacing"
            )

    def create_dataset(
        self, samples_by_person: SamplesByPerson, context: RunContext, train_dataset: Any = None
    ) -> WindowDataset:
        """Return the windows of the recordings in `samples_by_person` and of augmented copies."""
        augmentation = self.augmentation if train_dataset is None else None
        groups = context.track_progress(list(samples_by_person.values()), "Features")
        recordings = (
            (label, self.stacking.create_windows(frames, self.front_end))
            for label, samples in enumerate(groups)
            for copies in extract_frames(samples, self.front_end, context, augmentation)
            for frames in copies
        )
        dataset = WindowDataset(
            recordings,
            len(samples_by_person),
            self.stacking,
            self.input_noise,
            context.checkpoint_directory,
        )
        if train_dataset is not None:
            dataset.feature_mean = train_dataset.feature_mean
            dataset.feature_std = train_dataset.feature_std
        return dataset

    def create_encoder(self, network: SavedNetwork, train_dataset: Any) -> VoiceNetworkEncoder:
        """Return the encoder over `network`, with the feature statistics of `train_dataset`."""
        return VoiceNetworkEncoder(
            network,
            front_end=self.front_end,
            stacking=self.stacking,
            feature_mean=train_dataset.feature_mean,
            feature_std=train_dataset.feature_std,
            augmentation=self.augmentation,
            chunk_seconds=self.piece,
            enroll_stride=self.enroll_stride,
            normalize=self.scoring == "head",
        )

    def create_recognizer(self, encoder: Any) -> FrameClassifier:
        """Return an empty recognizer for `encoder` that also classifies each window and second."""
        return FrameClassifier(encoder, RidgeBackend(self.ridge, self.rank))


@dataclass(frozen=True, kw_only=True)
class WaveformTrainer(NetworkTrainer):
    """Trains a network on crops of speech, (batch, samples), at 16 kHz and in -1..1."""

    modality: ClassVar[Modality] = Modality.VOICE
    scoring_choices = ("head",)
    applied_nested_settings: ClassVar[Sequence[str]] = ("augmentation.speed_classes",)

    crop: float = 2.0  # Seconds in a training example.
    piece: float = 20.0  # Longest chunk that is embedded at once after training, in seconds.
    augmentation: AudioAugment = field(default_factory=AudioAugment)

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_minimum(self, 0.1, "crop")
        validate_minimum(self, 1, "piece")

    @property
    def waveform_augmentation(self) -> AudioAugment:
        """The part of `augmentation` that the dataset applies."""
        return self.augmentation

    def create_dataset(
        self, samples_by_person: SamplesByPerson, context: RunContext, train_dataset: Any = None
    ) -> WaveformDataset:
        """Return the crops of `samples_by_person`, which are streamed from the recordings."""
        augmentation = self.waveform_augmentation if train_dataset is None else AudioAugment()
        crop_length = round(self.crop * SAMPLE_RATE)
        return WaveformDataset(samples_by_person, crop_length, augmentation, context)

    def create_encoder(self, network: SavedNetwork, train_dataset: Any) -> WaveformEncoder:
        """Return the encoder over `network`."""
        return WaveformEncoder(network, self.piece)
