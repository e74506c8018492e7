"""`model=voice_mlp`: a multilayer perceptron that classifies context windows of MFCC frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from persid.core.validation import validate_minimum, validate_order
from persid.models.architectures import FrameNet
from persid.models.network_trainers import FrameWindowTrainer
from persid.training.module import EmbeddingModule
from persid.training.network_trainer import validate_fractions


class VoiceMLPModule(EmbeddingModule):
    """The LightningModule of `model=voice_mlp`.

    Args:
        shape: Frames in a window, and features in a frame.
        widths: Output size of each layer. The last is the embedding size.
        frame_layers: Number of layers that are applied to each frame separately.
        threshold: Initial activation threshold of a unit, in standard deviations.
        momentum: Momentum of batch normalization, in Keras's convention.
        **training_arguments: The keyword arguments of `EmbeddingModule`.
    """

    def __init__(
        self,
        shape: Sequence[int],
        widths: Sequence[int],
        frame_layers: int,
        threshold: float,
        momentum: float,
        **training_arguments: Any,
    ) -> None:
        network_factory = partial(FrameNet, shape, widths, frame_layers, threshold, momentum)
        super().__init__(network_factory, **training_arguments)
        self.save_hyperparameters(logger=False)


@dataclass(frozen=True, kw_only=True)
class VoiceMLP(FrameWindowTrainer):
    """The settings of `model=voice_mlp`, which `conf/model/voice_mlp.yaml` explains."""

    layers: int = 2
    frame_layers: int = 0
    width: int = 192
    last_width: int | None = 2048
    threshold: float = 0.8
    momentum: float = 0.9

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_minimum(self, 1, "layers", "width", *(["last_width"] if self.last_width else []))
        validate_minimum(self, 0, "frame_layers")
        validate_order(self, "frame_layers", "layers")
        validate_fractions(self, "momentum")

    def create_network_factory(self) -> partial[Any]:
        """Return `FrameNet` with its arguments."""
        return partial(
            FrameNet,
            shape=[self.stacking.frames, len(self.front_end.names)],
            widths=[self.width] * (self.layers - 1) + [self.last_width or self.width],
            frame_layers=self.frame_layers,
            threshold=self.threshold,
            momentum=self.momentum,
        )

    def create_module(
        self, network_factory: partial[Any], **training_arguments: Any
    ) -> VoiceMLPModule:
        """Return a `VoiceMLPModule` with the arguments of `network_factory`."""
        return VoiceMLPModule(**network_factory.keywords, **training_arguments)

    def find_inactive_settings(self) -> dict[str, str]:
        """Add `width` to the inherited settings if the only layer has `last_width` outputs."""
        reasons = super().find_inactive_settings()
        if self.layers == 1 and self.last_width:
            reasons["width"] = "the only layer has last_width outputs"
        return reasons
