"""IResNet, the improved residual network of ArcFace (Deng, Guo, Xue and Zafeiriou, 2019)."""

import math

from torch import Tensor, nn

from persid.core.errors import PersidError
from persid.models.backbones.layers import ConvNormPRelu, create_shortcut

_BLOCK_COUNTS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 14, 3), 100: (3, 13, 30, 3)}


class IResNet(nn.Module):
    """Four stages of pre-normalized residual blocks, with a BN-dropout-FC-BN output layer.

    Args:
        width: Channels of the first stage. Each later stage doubles them.
        embedding_size: Size of the output.
        depth: Number of layers: 18, 34, 50 or 100.
        dropout: Dropout probability before the linear layer.
        image_size: Height and width of the input, in pixels.
    """

    def __init__(
        self,
        width: int = 64,
        embedding_size: int = 512,
        depth: int = 18,
        dropout: float = 0.0,
        image_size: int = 112,
    ) -> None:
        super().__init__()
        if depth not in _BLOCK_COUNTS:
            choices = ", ".join(map(str, _BLOCK_COUNTS))
            raise PersidError(f"depth must be one of {choices}, got {depth!r}")
        self.layers = nn.Sequential(ConvNormPRelu(3, width, 3))
        channels, map_size = width, image_size
        for stage_index, block_count in enumerate(_BLOCK_COUNTS[depth]):
            stage_channels = width << stage_index
            for block_index in range(block_count):
                stride = 2 if block_index == 0 else 1
                self.layers.append(_ImprovedBlock(channels, stage_channels, stride))
                channels, map_size = stage_channels, math.ceil(map_size / stride)
        self.head = nn.Sequential(
            nn.BatchNorm2d(channels),
            nn.Flatten(),
            nn.Dropout(dropout),
            nn.Linear(channels * map_size**2, embedding_size),
            nn.BatchNorm1d(embedding_size),
        )

    def forward(self, faces: Tensor) -> Tensor:
        """Map RGB `faces` in [0, 1], of shape (batch, 3, size, size), to embeddings."""
        return self.head(self.layers(2 * faces - 1))


class _ImprovedBlock(nn.Module):
    """A BN-conv-BN-PReLU-conv-BN residual unit, whose second convolution has the stride."""

    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.BatchNorm2d(in_channels),
            ConvNormPRelu(in_channels, out_channels, 3),
            nn.Conv2d(out_channels, out_channels, 3, stride, padding=1, bias=False),
            nn.BatchNorm2d(out_channels),
        )
        self.shortcut = create_shortcut(in_channels, out_channels, (stride, stride))

    def forward(self, features: Tensor) -> Tensor:
        return self.layers(features) + self.shortcut(features)
