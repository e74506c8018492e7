"""Layers that several backbones share."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_MIN_VARIANCE = 1e-7  # The floor keeps the gradient of the square root finite.


class TdnnLayer(nn.Sequential):
    """A dilated 1-D convolution that preserves the frame count, with ReLU and batch norm."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int = 1, dilation: int = 1
    ) -> None:
        padding = kernel_size // 2 * dilation
        super().__init__(
            nn.Conv1d(in_channels, out_channels, kernel_size, padding=padding, dilation=dilation),
            nn.ReLU(inplace=True),
            nn.BatchNorm1d(out_channels),
        )


class StatisticsPooling(nn.Module):
    """The mean and unbiased standard deviation of each channel over time."""

    def forward(self, frames: Tensor) -> Tensor:
        """Map `frames`, (batch, channels, frames), to mean and std, (batch, 2 * channels)."""
        mean = frames.mean(-1)
        variance = (frames - mean.unsqueeze(-1)).square().sum(-1) / (frames.shape[-1] - 1)
        return torch.cat([mean, variance.clamp(min=_MIN_VARIANCE).sqrt()], dim=1)


class AttentiveStatisticsPooling(nn.Module):
    """Statistics pooling with channel-dependent attention and utterance-level context."""

    def __init__(self, channels: int, attention_channels: int) -> None:
        super().__init__()
        self.context_pooling = StatisticsPooling()
        # Equivalent to one convolution over the frames concatenated with their statistics, without
        # repeating the statistics for every frame.
        self.frame_projection = nn.Conv1d(channels, attention_channels, 1)
        self.context_projection = nn.Linear(2 * channels, attention_channels, bias=False)
        self.attention = nn.Conv1d(attention_channels, channels, 1)

    def forward(self, frames: Tensor) -> Tensor:
        """Map `frames`, (batch, channels, frames), to (batch, 2 * channels)."""
        context = self.context_projection(self.context_pooling(frames)).unsqueeze(-1)
        weights = self.attention((self.frame_projection(frames) + context).tanh()).softmax(-1)
        weighted_frames = weights * frames
        mean = weighted_frames.sum(-1)
        variance = (weighted_frames * frames).sum(-1) - mean.square()
        return torch.cat([mean, variance.clamp(min=_MIN_VARIANCE).sqrt()], dim=1)


class ResidualBlock(nn.Module):
    """The basic block of ResNet: two 3 × 3 convolutions and a shortcut.

    The attribute names are those of CAM++'s pretrained state dict.
    """

    def __init__(self, in_channels: int, out_channels: int, stride: tuple[int, int]) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(out_channels)
        self.conv2 = nn.Conv2d(out_channels, out_channels, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(out_channels)
        self.shortcut = create_shortcut(in_channels, out_channels, stride)

    def forward(self, features: Tensor) -> Tensor:
        """Transform `features` of shape (batch, channels, height, width)."""
        residual = self.bn2(self.conv2(self.bn1(self.conv1(features)).relu_()))
        return (residual + self.shortcut(features)).relu_()


class ConvNormPRelu(nn.Sequential):
    """A 2-D convolution with batch norm and PReLU, padded to preserve the size at stride 1."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        groups: int = 1,
        eps: float = 1e-5,
    ) -> None:
        padding = kernel_size // 2
        super().__init__(
            nn.Conv2d(
                in_channels, out_channels, kernel_size, stride, padding, groups=groups, bias=False
            ),
            nn.BatchNorm2d(out_channels, eps),
            nn.PReLU(out_channels),
        )


class _StridedProjection(nn.Conv2d):
    """A strided 1 × 1 convolution, computed by subsampling its input first.

    With a stride, oneDNN's backward pass corrupts the heap on channels-last inputs that have fewer
    channels than a SIMD register holds.
    """

    def forward(self, features: Tensor) -> Tensor:
        return F.conv2d(features[:, :, :: self.stride[0], :: self.stride[1]], self.weight)


def create_shortcut(in_channels: int, out_channels: int, stride: tuple[int, int]) -> nn.Module:
    """Return the identity, or a 1 × 1 projection if `out_channels` or `stride` requires one."""
    if stride == (1, 1) and in_channels == out_channels:
        return nn.Identity()
    return nn.Sequential(
        _StridedProjection(in_channels, out_channels, 1, stride, bias=False),
        nn.BatchNorm2d(out_channels),
    )
