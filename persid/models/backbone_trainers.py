"""The trainers of the standard embedding networks, from scratch or from pretrained weights.

The files in `conf/model/` explain the settings.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import pytorch_lightning as pl
import torch
from torch import nn

from persid.augment.audio import AudioAugment
from persid.core.errors import PersidError
from persid.core.validation import validate_choice, validate_minimum
from persid.encoders.neural import SavedNetwork
from persid.models.backbone_networks import (
    CamPlusPlusSpeakerNetwork,
    EcapaSpeakerNetwork,
    ResNetSpeakerNetwork,
    XVectorSpeakerNetwork,
)
from persid.models.backbones.iresnet import IResNet
from persid.models.backbones.mobilefacenet import MobileFaceNet
from persid.models.backbones.sface import SFaceNetwork
from persid.models.network_trainers import AlignedFaceTrainer, WaveformTrainer
from persid.training.callbacks import ClassWeightImprinter
from persid.training.datasets import TrainingDataset
from persid.training.network_trainer import NetworkTrainer, validate_fractions


@dataclass(frozen=True, kw_only=True)
class _BackboneTrainer(NetworkTrainer):
    network_class: ClassVar[type[nn.Module]]

    def __post_init__(self) -> None:
        super().__post_init__()
        factory = self.create_network_factory()
        arguments = {"pretrained": False} if "pretrained" in factory.keywords else {}
        # The meta device allocates nothing, so the constructor's checks cost little here.
        with torch.device("meta"):
            self._validate_network(factory(**arguments))

    def get_network_arguments(self) -> dict[str, Any]:
        """Return the arguments of `network_class`. Each subclass adds its own."""
        return {}

    def create_network_factory(self) -> partial[Any]:
        """Return `network_class` with its arguments."""
        return partial(self.network_class, **self.get_network_arguments())

    def build_module(self, dataset: TrainingDataset) -> tuple[partial[Any], pl.LightningModule]:
        """Return the module for `dataset`, channels-last because 2-D convolutions are faster."""
        network_factory, module = super().build_module(dataset)
        return network_factory, module.to(memory_format=torch.channels_last)

    def _validate_network(self, network: nn.Module) -> None:
        """Raise `PersidError` if a setting does not fit the layers of `network`."""


@dataclass(frozen=True, kw_only=True)
class _FromScratchTrainer(_BackboneTrainer):
    width: int
    embedding_size: int

    def __post_init__(self) -> None:
        validate_minimum(self, 1, "width", "embedding_size")
        super().__post_init__()

    def get_network_arguments(self) -> dict[str, Any]:
        sizes = {"width": self.width, "embedding_size": self.embedding_size}
        return super().get_network_arguments() | sizes


@dataclass(frozen=True, kw_only=True)
class _FineTuningTrainer(_BackboneTrainer):
    frozen_layers: Sequence[str] = ()  # Names of submodules whose parameters are not trained.
    pretrained_fraction: float = 0.0  # The weight of the pretrained network in the final average.

    def __post_init__(self) -> None:
        validate_fractions(self, "pretrained_fraction")
        super().__post_init__()

    def get_network_arguments(self) -> dict[str, Any]:
        return super().get_network_arguments() | {"pretrained": True}

    def create_encoder(self, network: SavedNetwork, train_dataset: Any) -> Any:
        """Interpolate `network` toward the pretrained weights (WiSE-FT; Wortsman et al., 2022).

        Fine-tuning on a small corpus loses features that separate the people outside it.
        """
        if self.pretrained_fraction:
            with torch.random.fork_rng([]):  # Initialization must not advance dropout's state.
                pretrained_weights = self.create_network_factory()().state_dict()
            weights = {
                name: tensor.lerp(pretrained_weights[name].to(tensor), self.pretrained_fraction)
                if tensor.is_floating_point()
                else tensor
                for name, tensor in network.weights.items()
            }
            network = replace(network, weights=weights)
        return super().create_encoder(network, train_dataset)  # type: ignore[safe-super]

    def build_module(self, dataset: TrainingDataset) -> tuple[partial[Any], pl.LightningModule]:
        """Return the module for `dataset`, with `frozen_layers` frozen."""
        network_factory, module = super().build_module(dataset)
        for name in self.frozen_layers:
            module.get_submodule(f"network.{name}").requires_grad_(False)
        return network_factory, module

    def create_callbacks(self, dataset: TrainingDataset) -> list[pl.Callback]:
        """Initialize the class weights from the pretrained embeddings of `dataset`."""
        return [ClassWeightImprinter(dataset)] if self.epochs else []

    def _validate_network(self, network: nn.Module) -> None:
        names = [name for name, _ in network.named_modules() if name]
        if unknown_names := [name for name in self.frozen_layers if name not in names]:
            raise PersidError(
                f"frozen_layers must name submodules of the network, such as {names[1]!r}, "
                f"got {unknown_names[0]!r}"
            )


@dataclass(frozen=True, kw_only=True)
class _SpeakerTrainer(_BackboneTrainer, WaveformTrainer):
    applied_nested_settings = ("augmentation.speed_classes", "augmentation.spec_augment")

    floor_db: float | None = 35.0

    @property
    def waveform_augmentation(self) -> AudioAugment:
        """`augmentation` without SpecAugment, which the network applies to its filter bank."""
        return replace(self.augmentation, spec_augment=False)

    def get_network_arguments(self) -> dict[str, Any]:
        front_end = {"floor_db": self.floor_db, "spec_augment": self.augmentation.spec_augment}
        return super().get_network_arguments() | front_end


@dataclass(frozen=True, kw_only=True)
class VoiceXVector(_FromScratchTrainer, _SpeakerTrainer):
    """The settings of `model=voice_xvector`."""

    network_class = XVectorSpeakerNetwork

    width: int = 512
    embedding_size: int = 512


@dataclass(frozen=True, kw_only=True)
class VoiceEcapa(_FromScratchTrainer, _SpeakerTrainer):
    """The settings of `model=voice_ecapa`."""

    network_class = EcapaSpeakerNetwork

    width: int = 512
    embedding_size: int = 192


@dataclass(frozen=True, kw_only=True)
class VoiceResNet34(_FromScratchTrainer, _SpeakerTrainer):
    """The settings of `model=voice_resnet34`."""

    network_class = ResNetSpeakerNetwork

    width: int = 32
    embedding_size: int = 256


@dataclass(frozen=True, kw_only=True)
class VoiceCamPlusPlusFineTuning(_FineTuningTrainer, _SpeakerTrainer):
    """The settings of `model=voice_campp_finetune`."""

    network_class = CamPlusPlusSpeakerNetwork


@dataclass(frozen=True, kw_only=True)
class FaceMobileFaceNet(_FromScratchTrainer, AlignedFaceTrainer):
    """The settings of `model=face_mobilefacenet`."""

    network_class = MobileFaceNet

    width: int = 64
    embedding_size: int = 128

    def get_network_arguments(self) -> dict[str, Any]:
        """Add the input size, which the last layer depends on."""
        return super().get_network_arguments() | {"image_size": self.size}


@dataclass(frozen=True, kw_only=True)
class FaceIResNet(_FromScratchTrainer, AlignedFaceTrainer):
    """The settings of `model=face_iresnet`."""

    network_class = IResNet

    width: int = 64
    embedding_size: int = 512
    depth: int = 18
    dropout: float = 0.0

    def get_network_arguments(self) -> dict[str, Any]:
        """Add the depth, the dropout probability and the input size."""
        arguments = {"depth": self.depth, "dropout": self.dropout, "image_size": self.size}
        return super().get_network_arguments() | arguments


@dataclass(frozen=True, kw_only=True)
class FaceSFaceFineTuning(_FineTuningTrainer, AlignedFaceTrainer):
    """The settings of `model=face_sface_finetune`."""

    network_class = SFaceNetwork

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_choice(self, "size", 112)
