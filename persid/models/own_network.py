"""Trainers for a custom torch module or LightningModule. See docs/own-models.md."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from persid.core.errors import PersidError
from persid.encoders.neural import SavedNetwork
from persid.encoders.registration import validate_factory
from persid.models.network_trainers import (
    AlignedFaceTrainer,
    FaceCropTrainer,
    FrameWindowTrainer,
    WaveformTrainer,
)
from persid.training.network_trainer import NetworkTrainer


@dataclass(frozen=True, kw_only=True)
class _CustomNetworkTrainer(NetworkTrainer):
    network: Any  # A class decorated with @network, or a functools.partial of one.

    def __post_init__(self) -> None:
        super().__post_init__()
        if self._is_lightning_network and self.scoring == "softmax":
            raise PersidError("scoring must be head for a LightningModule network, got softmax")

    def create_network_factory(self) -> partial[Any]:
        """Return `network` as a partial of a registered class."""
        return validate_factory(self.network, "network", SavedNetwork)


@dataclass(frozen=True, kw_only=True)
class OwnFaceNetwork(_CustomNetworkTrainer, FaceCropTrainer):
    """Trains `network` on face crops, (batch, channels, size, size) in 0..1."""


@dataclass(frozen=True, kw_only=True)
class OwnVoiceNetwork(_CustomNetworkTrainer, FrameWindowTrainer):
    """Trains `network` on standardized context windows, (batch, frames, features)."""


@dataclass(frozen=True, kw_only=True)
class OwnAlignedFaceNetwork(_CustomNetworkTrainer, AlignedFaceTrainer):
    """Trains `network` on aligned faces, (batch, 3, size, size), RGB in 0..1."""


@dataclass(frozen=True, kw_only=True)
class OwnWaveNetwork(_CustomNetworkTrainer, WaveformTrainer):
    """Trains `network` on speech, (batch, samples), at 16 kHz and in -1..1."""
