"""ECAPA-TDNN (Desplanques, Thienpondt and Demuynck, 2020)."""

import torch
from torch import Tensor, nn

from persid.core.errors import PersidError
from persid.models.backbones.layers import AttentiveStatisticsPooling, TdnnLayer

_RES2NET_SCALE = 8
_DILATIONS = (2, 3, 4)
_MAX_BOTTLENECK_CHANNELS = 128
_MAX_AGGREGATION_CHANNELS = 1536  # Both standard widths, 512 and 1024, aggregate to this size.


class EcapaTdnn(nn.Module):
    """Three SE-Res2Blocks, multi-layer feature aggregation and attentive statistics pooling.

    Args:
        width: Channels of the blocks; a multiple of 8.
        embedding_size: Size of the output.
        band_count: Number of log-mel bands in the input.
    """

    def __init__(self, width: int = 512, embedding_size: int = 192, band_count: int = 80) -> None:
        super().__init__()
        if width < _RES2NET_SCALE or width % _RES2NET_SCALE:
            raise PersidError(f"width must be a positive multiple of {_RES2NET_SCALE}, got {width}")
        bottleneck_channels = min(width // 4, _MAX_BOTTLENECK_CHANNELS)
        aggregation_channels = min(len(_DILATIONS) * width, _MAX_AGGREGATION_CHANNELS)
        self.stem = TdnnLayer(band_count, width, kernel_size=5)
        self.blocks = nn.ModuleList(
            _SeRes2Block(width, dilation, bottleneck_channels) for dilation in _DILATIONS
        )
        self.head = nn.Sequential(
            nn.Conv1d(len(_DILATIONS) * width, aggregation_channels, 1),
            nn.ReLU(inplace=True),
            AttentiveStatisticsPooling(aggregation_channels, bottleneck_channels),
            nn.BatchNorm1d(2 * aggregation_channels),
            nn.Linear(2 * aggregation_channels, embedding_size),
            nn.BatchNorm1d(embedding_size),
        )

    def forward(self, features: Tensor) -> Tensor:
        """Map log-mel `features` of shape (batch, frames, bands) to embeddings."""
        frames, block_outputs = self.stem(features.transpose(1, 2)), []
        for block in self.blocks:
            frames = block(frames)
            block_outputs.append(frames)
        return self.head(torch.cat(block_outputs, dim=1))


class _SeRes2Block(nn.Module):
    """A dilated Res2Net convolution between two dense layers, with squeeze-and-excitation."""

    def __init__(self, channels: int, dilation: int, bottleneck_channels: int) -> None:
        super().__init__()
        group_channels = channels // _RES2NET_SCALE
        self.input_layer = TdnnLayer(channels, channels)
        self.group_layers = nn.ModuleList(
            TdnnLayer(group_channels, group_channels, 3, dilation)
            for _ in range(_RES2NET_SCALE - 1)
        )
        self.output_layer = TdnnLayer(channels, channels)
        self.excitation = nn.Sequential(
            nn.Linear(channels, bottleneck_channels),
            nn.ReLU(inplace=True),
            nn.Linear(bottleneck_channels, channels),
            nn.Sigmoid(),
        )

    def forward(self, frames: Tensor) -> Tensor:
        first_group, *groups = self.input_layer(frames).chunk(_RES2NET_SCALE, dim=1)
        outputs = [first_group]
        for index, (layer, group) in enumerate(zip(self.group_layers, groups, strict=True)):
            outputs.append(layer(group + outputs[-1] if index else group))
        residual = self.output_layer(torch.cat(outputs, dim=1))
        return frames + residual * self.excitation(residual.mean(-1)).unsqueeze(-1)
