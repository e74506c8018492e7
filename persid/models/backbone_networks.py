"""The backbones as registered networks, which load without Lightning."""

from typing import Any

from torch import Tensor, nn

from persid.augment.spec_augment import apply_spec_augment
from persid.features.log_mel import LogMelFilterBank
from persid.models.backbones.campplus import CamPlusPlusNetwork
from persid.models.backbones.ecapa import EcapaTdnn
from persid.models.backbones.iresnet import IResNet
from persid.models.backbones.mobilefacenet import MobileFaceNet
from persid.models.backbones.resnet import ResNet34
from persid.models.backbones.sface import SFaceNetwork
from persid.models.backbones.xvector import XVector
from persid.models.network import network

network("mobilefacenet")(MobileFaceNet)
network("iresnet")(IResNet)
network("sface_network")(SFaceNetwork)


class SpeakerNetwork(nn.Module):
    """Maps waveforms to embeddings: a filter bank, SpecAugment in training, and `backbone`."""

    def __init__(self, backbone: nn.Module, floor_db: float | None, spec_augment: bool) -> None:
        super().__init__()
        self.filter_bank, self.backbone = LogMelFilterBank(floor_db), backbone
        self.spec_augment = spec_augment

    def forward(self, waveforms: Tensor) -> Tensor:
        """Map `waveforms`, (batch, samples), to (batch, dimensions)."""
        features = self.filter_bank(waveforms)
        if self.training and self.spec_augment:
            features = apply_spec_augment(features)
        return self.backbone(features)


@network("xvector")
class XVectorSpeakerNetwork(SpeakerNetwork):
    """`XVector` over waveforms."""

    def __init__(self, floor_db: float | None, spec_augment: bool, **arguments: Any) -> None:
        super().__init__(XVector(**arguments), floor_db, spec_augment)


@network("ecapa_tdnn")
class EcapaSpeakerNetwork(SpeakerNetwork):
    """`EcapaTdnn` over waveforms."""

    def __init__(self, floor_db: float | None, spec_augment: bool, **arguments: Any) -> None:
        super().__init__(EcapaTdnn(**arguments), floor_db, spec_augment)


@network("resnet34")
class ResNetSpeakerNetwork(SpeakerNetwork):
    """`ResNet34` over waveforms."""

    def __init__(self, floor_db: float | None, spec_augment: bool, **arguments: Any) -> None:
        super().__init__(ResNet34(**arguments), floor_db, spec_augment)


@network("campplus_network")
class CamPlusPlusSpeakerNetwork(SpeakerNetwork):
    """`CamPlusPlusNetwork` over waveforms."""

    def __init__(self, floor_db: float | None, spec_augment: bool, pretrained: bool = True) -> None:
        super().__init__(CamPlusPlusNetwork(pretrained), floor_db, spec_augment)
