"""The choices of `loss=`.

Each takes `embedding_size` and `class_count`. Its `forward` maps embeddings and labels to the loss
and to the logits from which accuracy is computed, or None if it has no classifier.
"""

import math
from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from persid.core.validation import validate_minimum, validate_positive
from persid.training.layers import initialize_xavier


class CrossEntropyLoss(nn.Module):
    """Softmax cross-entropy over a linear output layer."""

    def __init__(self, embedding_size: int, class_count: int, label_smoothing: float = 0.0) -> None:
        super().__init__()
        self.linear = initialize_xavier(nn.Linear(embedding_size, class_count))
        self.label_smoothing = label_smoothing

    def forward(self, embeddings: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean cross-entropy of `embeddings` with `labels`, and the logits."""
        logits = self.linear(embeddings)
        return F.cross_entropy(logits, labels, label_smoothing=self.label_smoothing), logits


class MarginSoftmaxLoss(nn.Module, ABC):
    """Cross-entropy over cosines times `scale`, with a `margin` on the target class.

    The margin rises linearly from 0 during the first `warmup_fraction` of the steps.
    """

    def __init__(
        self,
        embedding_size: int,
        class_count: int,
        margin: float = 0.2,
        scale: float = 32.0,
        warmup_fraction: float = 0.0,
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__()
        self.margin, self.scale, self.warmup_fraction = margin, scale, warmup_fraction
        self.label_smoothing, self.current_margin = label_smoothing, margin
        validate_minimum(self, 0, "margin", "warmup_fraction", "label_smoothing")
        validate_positive(self, "scale")
        self.weight = nn.Parameter(
            nn.init.xavier_uniform_(torch.empty(class_count, embedding_size))
        )

    def set_progress(self, progress: float) -> None:
        """Set the margin for `progress`, the fraction of the training steps that are complete."""
        warmup_progress = progress / self.warmup_fraction if self.warmup_fraction else 1
        self.current_margin = self.margin * min(1, warmup_progress)

    def forward(self, embeddings: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean loss of `embeddings`, and the cosines without the margin."""
        with torch.autocast(embeddings.device.type, enabled=False):  # bf16 is too coarse for angles
            cosines = F.normalize(embeddings.float()) @ F.normalize(self.weight.float()).T
        target_cosines = self.apply_margin(cosines.gather(1, labels[:, None]))
        logits = self.scale * cosines.scatter(1, labels[:, None], target_cosines)
        return F.cross_entropy(logits, labels, label_smoothing=self.label_smoothing), cosines

    @abstractmethod
    def apply_margin(self, cosines: Tensor) -> Tensor:
        """Return the target `cosines` after the penalty of `current_margin`."""


class AMSoftmaxLoss(MarginSoftmaxLoss):
    """Additive margin softmax, also called CosFace (Wang et al., 2018)."""

    def apply_margin(self, cosines: Tensor) -> Tensor:
        """Subtract the margin from `cosines`."""
        return cosines - self.current_margin


class AAMSoftmaxLoss(MarginSoftmaxLoss):
    """Additive angular margin softmax, also called ArcFace (Deng et al., 2019)."""

    def apply_margin(self, cosines: Tensor) -> Tensor:
        """Add the margin to the angles of `cosines`."""
        margin_cos, margin_sin = math.cos(self.current_margin), math.sin(self.current_margin)
        sines = (1 - cosines.square()).clamp_min(1e-7).sqrt()
        # Past an angle of pi the cosine would rise again, so it continues linearly.
        return torch.where(
            cosines > -margin_cos,
            cosines * margin_cos - sines * margin_sin,
            cosines + margin_cos - 1,
        )


class TripletLoss(nn.Module):
    """Batch-hard triplet loss (Hermans et al., 2017) on the cosine distance.

    An anchor needs another example of its class in the batch, so `sampler=auto` is balanced.
    """

    def __init__(self, embedding_size: int, class_count: int, margin: float = 0.2) -> None:
        super().__init__()
        self.margin = margin
        validate_minimum(self, 0, "margin")

    def forward(self, embeddings: Tensor, labels: Tensor) -> tuple[Tensor, None]:
        """Return the mean loss of those `embeddings` that have a positive and a negative."""
        unit_vectors = F.normalize(embeddings.float())
        cosines = unit_vectors @ unit_vectors.T
        is_negative = labels[:, None] != labels
        is_positive = (~is_negative).fill_diagonal_(False)
        hardest_positive = cosines.masked_fill(~is_positive, 1).amin(1)
        hardest_negative = cosines.masked_fill(~is_negative, -1).amax(1)
        is_anchor = is_positive.any(1) & is_negative.any(1)
        losses = (hardest_negative - hardest_positive + self.margin).relu() * is_anchor
        return losses.sum() / is_anchor.sum().clamp_min(1), None
