"""MobileFaceNet (Chen, Liu, Gao and Han, 2018)."""

import math

from torch import Tensor, nn

from persid.models.backbones.layers import ConvNormPRelu

# Expansion factor, output channels as a multiple of `width`, block count and first stride.
_STAGES = ((2, 1, 5, 2), (4, 2, 1, 2), (2, 2, 6, 1), (4, 2, 1, 2), (2, 2, 2, 1))
_TOTAL_STRIDE = 16


class MobileFaceNet(nn.Module):
    """Inverted residual blocks, followed by a global depthwise convolution.

    Args:
        width: Channels of the first layers. The last feature map has 8 times as many.
        embedding_size: Size of the output.
        image_size: Height and width of the input, in pixels.
    """

    def __init__(self, width: int = 64, embedding_size: int = 128, image_size: int = 112) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            ConvNormPRelu(3, width, 3, stride=2), ConvNormPRelu(width, width, 3, groups=width)
        )
        channels = width
        for expansion, width_multiplier, block_count, first_stride in _STAGES:
            for block_index in range(block_count):
                stride = first_stride if block_index == 0 else 1
                self.layers.append(
                    _InvertedResidual(channels, width_multiplier * width, expansion, stride)
                )
                channels = width_multiplier * width
        head_channels, map_size = 8 * width, math.ceil(image_size / _TOTAL_STRIDE)
        self.head = nn.Sequential(
            ConvNormPRelu(channels, head_channels, 1),
            nn.Conv2d(head_channels, head_channels, map_size, groups=head_channels, bias=False),
            nn.BatchNorm2d(head_channels),
            nn.Flatten(),
            nn.Linear(head_channels, embedding_size, bias=False),
            nn.BatchNorm1d(embedding_size),
        )

    def forward(self, faces: Tensor) -> Tensor:
        """Map RGB `faces` in [0, 1], of shape (batch, 3, size, size), to embeddings."""
        return self.head(self.layers(2 * faces - 1))


class _InvertedResidual(nn.Module):
    """MobileNetV2's bottleneck: expansion, depthwise convolution and linear projection."""

    def __init__(self, in_channels: int, out_channels: int, expansion: int, stride: int) -> None:
        super().__init__()
        hidden_channels = in_channels * expansion
        self.has_shortcut = stride == 1 and in_channels == out_channels
        self.layers = nn.Sequential(
            ConvNormPRelu(in_channels, hidden_channels, 1),
            ConvNormPRelu(hidden_channels, hidden_channels, 3, stride, groups=hidden_channels),
            nn.Conv2d(hidden_channels, out_channels, 1, bias=False),
            nn.BatchNorm2d(out_channels),
        )

    def forward(self, features: Tensor) -> Tensor:
        return features + self.layers(features) if self.has_shortcut else self.layers(features)
