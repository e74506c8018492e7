"""`model=face_cnn`: a convolutional network for faces that is trained from scratch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from persid.core.errors import PersidError
from persid.core.validation import validate_choice, validate_minimum
from persid.models.architectures import BlockNet, RegionNet
from persid.models.network_trainers import FaceCropTrainer
from persid.training.module import EmbeddingModule
from persid.training.network_trainer import validate_fractions

_NETWORK_CLASSES = {"regions": RegionNet, "blocks": BlockNet}
_ARCHITECTURE_SETTINGS = {
    "regions": ("regions", "threshold"),
    "blocks": ("dense", "dropout", "dense_dropout", "momentum"),
}
_LOGIT_SCALE = 12.0


class FaceCNNModule(EmbeddingModule):
    """The LightningModule of `model=face_cnn`.

    Args:
        architecture: "regions" for `RegionNet`, or "blocks" for `BlockNet`.
        network_arguments: Keyword arguments of that class.
        **training_arguments: The keyword arguments of `EmbeddingModule`.
    """

    def __init__(
        self, architecture: str, network_arguments: dict[str, Any], **training_arguments: Any
    ) -> None:
        network_factory = partial(_NETWORK_CLASSES[architecture], **network_arguments)
        super().__init__(network_factory, **training_arguments)
        self.save_hyperparameters(logger=False)


class RegionSoftmaxLoss(nn.Module):
    """Cosine softmax with a classifier for each region, so that each is discriminative alone."""

    def __init__(
        self, embedding_size: int, class_count: int, region_count: int, label_smoothing: float = 0.0
    ) -> None:
        super().__init__()
        region_size = embedding_size // region_count
        self.weight = nn.Parameter(0.05 * torch.randn(region_count, region_size, class_count))
        self.label_smoothing = label_smoothing

    def forward(self, embeddings: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean loss of the regions of `embeddings`, and the sum of their logits."""
        regions = embeddings.unflatten(1, self.weight.shape[:2])
        unit_vectors = F.normalize(regions - regions.mean(0), dim=2).transpose(0, 1)
        logits = _LOGIT_SCALE * (unit_vectors @ F.normalize(self.weight, dim=1)).permute(1, 2, 0)
        region_labels = labels[:, None].expand(-1, logits.shape[2])
        loss = F.cross_entropy(logits, region_labels, label_smoothing=self.label_smoothing)
        return loss, logits.detach().sum(2)


@dataclass(frozen=True, kw_only=True)
class FaceCNN(FaceCropTrainer):
    """The settings of `model=face_cnn`, which `conf/model/face_cnn.yaml` explains."""

    architecture: str = "regions"
    filters: Sequence[int] = (256,)
    kernel: int = 4
    regions: int = 4
    threshold: float = 1.5
    dense: int = 256
    dropout: float = 0.25
    dense_dropout: float = 0.5
    momentum: float = 0.99

    def __post_init__(self) -> None:
        validate_choice(self, "architecture", *_NETWORK_CLASSES)
        validate_minimum(self, 1, "kernel", "regions", "dense")
        super().__post_init__()
        validate_fractions(self, "dropout", "dense_dropout", "momentum")
        if not self.filters or min(self.filters) < 2:
            raise PersidError(
                f"filters must list channel counts of at least 2, got {list(self.filters)}"
            )
        depth = len(self.filters)
        validate_minimum(self, 2**depth if self.architecture == "blocks" else 4 * depth + 4, "size")

    def create_network_factory(self) -> partial[Any]:
        """Return `RegionNet` or `BlockNet` with its arguments."""
        names = ("kernel", *_ARCHITECTURE_SETTINGS[self.architecture])
        arguments = {"filters": list(self.filters)} | {name: getattr(self, name) for name in names}
        if self.architecture == "blocks":
            arguments["shape"] = [3 if self.colour else 1, self.size, self.size]
        return partial(_NETWORK_CLASSES[self.architecture], **arguments)

    def create_module(
        self, network_factory: partial[Any], **training_arguments: Any
    ) -> FaceCNNModule:
        """Return a `FaceCNNModule` with the arguments of `network_factory`."""
        return FaceCNNModule(self.architecture, network_factory.keywords, **training_arguments)

    def get_default_loss(self) -> partial[Any]:
        """Return the loss for each region, unless one output layer is needed for scoring."""
        if self.architecture == "regions" and self.scoring == "head":
            return partial(
                RegionSoftmaxLoss,
                region_count=self.regions**2,
                label_smoothing=self.label_smoothing,
            )
        return super().get_default_loss()

    def find_inactive_settings(self) -> dict[str, str]:
        """Add the settings of the other architecture to the inherited ones."""
        other_architecture = "blocks" if self.architecture == "regions" else "regions"
        return super().find_inactive_settings() | dict.fromkeys(
            _ARCHITECTURE_SETTINGS[other_architecture], f"architecture is {self.architecture!r}"
        )
