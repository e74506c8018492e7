"""CAM++ (Wang et al., 2023) as a trainable module.

The submodule names are the keys of the pretrained state dict.
"""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from persid.models.backbones.layers import ResidualBlock, StatisticsPooling
from persid.onnx_models.weights import CAMPPLUS, fetch_weights

_BAND_COUNT = 80
_EMBEDDING_SIZE = 192
_HEAD_CHANNELS = 32
_BOTTLENECK_CHANNELS = 128
_GROWTH_RATE = 32
_DENSE_BLOCKS = ((12, 1), (24, 2), (16, 2))  # Layer count and dilation.
_SEGMENT_FRAME_COUNT = 100


class CamPlusPlusNetwork(nn.Module):
    """A 2-D convolutional front end and a densely connected TDNN with context-aware masking.

    Args:
        pretrained: Whether to load the pretrained weights, downloading them if necessary.
    """

    def __init__(self, pretrained: bool = True) -> None:
        super().__init__()
        self.head = _create_convolutional_front_end()
        channels = _BOTTLENECK_CHANNELS
        stem = nn.Conv1d(_HEAD_CHANNELS * _BAND_COUNT // 8, channels, 5, 2, padding=2, bias=False)
        self.xvector = _create_sequential(
            tdnn=_create_sequential(linear=stem, nonlinear=_create_norm_relu(channels))
        )
        for block_number, (layer_count, dilation) in enumerate(_DENSE_BLOCKS, 1):
            self.xvector.add_module(
                f"block{block_number}", _DenseBlock(channels, layer_count, dilation)
            )
            channels += layer_count * _GROWTH_RATE
            transition = _create_sequential(
                nonlinear=_create_norm_relu(channels),
                linear=nn.Conv1d(channels, channels // 2, 1, bias=False),
            )
            self.xvector.add_module(f"transit{block_number}", transition)
            channels //= 2
        self.xvector.add_module("out_nonlinear", _create_norm_relu(channels))
        self.xvector.add_module("pooling", StatisticsPooling())
        # No ReLU follows the last batch norm. One would load the same weights, and double the EER.
        embedding_layer = _create_sequential(
            unflatten=nn.Unflatten(1, (2 * channels, 1)),
            linear=nn.Conv1d(2 * channels, _EMBEDDING_SIZE, 1, bias=False),
            flatten=nn.Flatten(),
            nonlinear=_create_sequential(batchnorm=nn.BatchNorm1d(_EMBEDDING_SIZE, affine=False)),
        )
        self.xvector.add_module("dense", embedding_layer)
        if pretrained:
            path = fetch_weights(CAMPPLUS.sha256)
            self.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))

    def forward(self, features: Tensor) -> Tensor:
        """Map mean-normalized log-mel `features` of shape (batch, frames, 80) to embeddings."""
        return self.xvector(self.head(features.transpose(1, 2).unsqueeze(1)))


class _DenseBlock(nn.ModuleDict):
    """Layers that each append their output to the channels of their input."""

    def __init__(self, in_channels: int, layer_count: int, dilation: int) -> None:
        super().__init__(
            {
                f"tdnnd{index + 1}": _DenseLayer(in_channels + index * _GROWTH_RATE, dilation)
                for index in range(layer_count)
            }
        )

    def forward(self, frames: Tensor) -> Tensor:
        frame_count = frames.shape[-1]
        segment_count = (frame_count + _SEGMENT_FRAME_COUNT - 1) // _SEGMENT_FRAME_COUNT
        segment_indices = torch.arange(frame_count, device=frames.device) // _SEGMENT_FRAME_COUNT
        membership = torch.arange(segment_count, device=frames.device)[:, None] == segment_indices
        membership = membership.to(frames.dtype)  # (segments, frames)
        # A segment's context is the sum of its own mean and the mean of the whole utterance.
        context_weights = (membership / membership.sum(1, keepdim=True) + 1 / frame_count).T
        for layer in self.values():
            frames = torch.cat([frames, layer(frames, context_weights, membership)], dim=1)
        return frames


class _DenseLayer(nn.Module):
    """A bottleneck and a TDNN layer, gated by a mask that is computed once per segment."""

    def __init__(self, in_channels: int, dilation: int) -> None:
        super().__init__()
        channels = _BOTTLENECK_CHANNELS
        self.nonlinear1 = _create_norm_relu(in_channels)
        self.linear1 = nn.Conv1d(in_channels, channels, 1, bias=False)
        self.nonlinear2 = _create_norm_relu(channels)
        self.cam_layer = nn.ModuleDict(
            {
                "linear_local": nn.Conv1d(
                    channels, _GROWTH_RATE, 3, padding=dilation, dilation=dilation, bias=False
                ),
                "linear1": nn.Conv1d(channels, channels // 2, 1),
                "linear2": nn.Conv1d(channels // 2, _GROWTH_RATE, 1),
            }
        )

    def forward(self, frames: Tensor, context_weights: Tensor, membership: Tensor) -> Tensor:
        hidden_frames = self.nonlinear2(self.linear1(self.nonlinear1(frames)))
        context = self.cam_layer["linear1"](hidden_frames @ context_weights).relu_()
        mask = self.cam_layer["linear2"](context).sigmoid() @ membership
        return self.cam_layer["linear_local"](hidden_frames) * mask


def _create_convolutional_front_end() -> nn.Sequential:
    """Return the layers from (batch, 1, 80, frames) to (batch, 320, frames)."""
    channels = _HEAD_CHANNELS
    first_stage, second_stage = (
        nn.Sequential(
            ResidualBlock(channels, channels, (2, 1)), ResidualBlock(channels, channels, (1, 1))
        )
        for _ in range(2)
    )
    return _create_sequential(
        conv1=nn.Conv2d(1, channels, 3, padding=1, bias=False),
        bn1=nn.BatchNorm2d(channels),
        relu1=nn.ReLU(inplace=True),
        layer1=first_stage,
        layer2=second_stage,
        conv2=nn.Conv2d(channels, channels, 3, (2, 1), padding=1, bias=False),
        bn2=nn.BatchNorm2d(channels),
        relu2=nn.ReLU(inplace=True),
        flatten=nn.Flatten(1, 2),
    )


def _create_norm_relu(channels: int) -> nn.Sequential:
    return _create_sequential(batchnorm=nn.BatchNorm1d(channels), relu=nn.ReLU(inplace=True))


def _create_sequential(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))
