"""The x-vector time-delay network (Snyder et al., 2018)."""

from torch import Tensor, nn

from persid.models.backbones.layers import StatisticsPooling, TdnnLayer


class XVector(nn.Module):
    """Five TDNN layers, statistics pooling and two segment-level layers.

    Args:
        width: Channels of the frame-level layers. The pooled layer is 1500 / 512 times as wide.
        embedding_size: Size of both segment-level layers.
        band_count: Number of log-mel bands in the input.
    """

    def __init__(self, width: int = 512, embedding_size: int = 512, band_count: int = 80) -> None:
        super().__init__()
        pooled_channels = width * 1500 // 512
        self.frame_layers = nn.Sequential(
            TdnnLayer(band_count, width, kernel_size=5),
            TdnnLayer(width, width, kernel_size=3, dilation=2),
            TdnnLayer(width, width, kernel_size=3, dilation=3),
            TdnnLayer(width, width),
            TdnnLayer(width, pooled_channels),
        )
        self.pooling = StatisticsPooling()
        self.segment_layers = nn.Sequential(
            nn.Linear(2 * pooled_channels, embedding_size),
            nn.ReLU(inplace=True),
            nn.BatchNorm1d(embedding_size),
            nn.Linear(embedding_size, embedding_size),
        )

    def forward(self, features: Tensor) -> Tensor:
        """Map log-mel `features` of shape (batch, frames, bands) to embeddings."""
        return self.segment_layers(self.pooling(self.frame_layers(features.transpose(1, 2))))
