"""ResNet34 for speaker embeddings, the r-vector network (Zeinali et al., 2019)."""

import math

from torch import Tensor, nn

from persid.models.backbones.layers import ResidualBlock, StatisticsPooling

_BLOCK_COUNTS = (3, 4, 6, 3)


class ResNet34(nn.Module):
    """Four stages of 2-D residual blocks over the spectrogram, with statistics pooling.

    Args:
        width: Channels of the first stage. Each later stage doubles them.
        embedding_size: Size of the output.
        band_count: Number of log-mel bands in the input.
    """

    def __init__(self, width: int = 32, embedding_size: int = 256, band_count: int = 80) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(1, width, 3, padding=1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(inplace=True),
        )
        channels = width
        for stage_index, block_count in enumerate(_BLOCK_COUNTS):
            for block_index in range(block_count):
                stride = 2 if stage_index > 0 and block_index == 0 else 1
                self.layers.append(ResidualBlock(channels, channels * stride, (stride, stride)))
                channels *= stride
                band_count = math.ceil(band_count / stride)
        self.pooling = StatisticsPooling()
        self.projection = nn.Linear(2 * channels * band_count, embedding_size)

    def forward(self, features: Tensor) -> Tensor:
        """Map log-mel `features` of shape (batch, frames, bands) to embeddings."""
        feature_maps = self.layers(features.transpose(1, 2).unsqueeze(1))
        return self.projection(self.pooling(feature_maps.flatten(1, 2)))
