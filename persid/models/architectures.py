"""The networks of `face_cnn` and `voice_mlp`, as plain modules that load without Lightning."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from persid.models.network import network
from persid.training.layers import PackedDropout, initialize_xavier

_KERAS_BATCH_NORM_EPS = 1e-3
_ORIENTATION_COUNT = 8
_CELL_SIZE = 4  # In pixels.


@network("region_net")
class RegionNet(nn.Module):
    """Wide, sparse convolutions over gradient orientations, pooled in a grid of soft regions.

    Illumination changes brightness far more than edge orientation, and pooling over a region
    tolerates a small head rotation.
    """

    def __init__(self, filters: Sequence[int], kernel: int, regions: int, threshold: float) -> None:
        super().__init__()
        self.regions, self.threshold = regions, threshold
        layers: list[nn.Module] = []
        for in_channels, out_channels in pairwise([_ORIENTATION_COUNT, *filters]):
            layers += [
                nn.Conv2d(in_channels, out_channels, kernel, padding=(kernel - 1) // 2, bias=False),
                nn.BatchNorm2d(out_channels),
                nn.ReLU(inplace=True),
            ]
        self.layers = nn.Sequential(*layers[:-1]).to(memory_format=torch.channels_last)

    def forward(self, faces: Tensor) -> Tensor:
        """Map `faces`, (batch, channels, size, size), to (batch, regions ** 2, filters)."""
        feature_maps = self.layers(compute_orientation_maps(faces) - 1).permute(0, 2, 3, 1)
        # At each position, only filters that are `threshold` deviations above the mean are active.
        bias = feature_maps.new_full(feature_maps.shape[-1:], -self.threshold)
        activations = F.layer_norm(feature_maps, bias.shape, bias=bias).relu_()
        pooling = _create_pooling_matrix(feature_maps.shape[1], self.regions, 0.35)
        pooling_2d = (pooling[:, None, :, None] * pooling[:, None]).flatten(2).flatten(0, 1)
        pooled_activations = pooling_2d.to(activations) @ activations.flatten(1, 2)
        return F.normalize((pooled_activations.to(faces.dtype) + 1e-4).sqrt(), dim=2) / self.regions


def compute_orientation_maps(faces: Tensor) -> Tensor:
    """Return normalized orientation histograms of `faces`, as (batch, 8, size / 4, size / 4)."""
    log_images = F.pad((faces.mean(1) + 0.03).log(), (1, 1, 1, 1), mode="replicate")
    dx = log_images[:, 1:-1, 2:] - log_images[:, 1:-1, :-2]
    dy = log_images[:, 2:, 1:-1] - log_images[:, :-2, 1:-1]
    # An orientation's vote is the gradient magnitude times cos ** 4 of the angle between them.
    scale = (dx.square() + dy.square() + 1e-8).rsqrt_().sqrt_().pow_(3).sqrt_()
    angle_step = 2 * math.pi / _ORIENTATION_COUNT
    angles = torch.arange(_ORIENTATION_COUNT, device=faces.device) * angle_step
    directions = torch.stack([angles.cos(), angles.sin()], 1).to(faces.dtype)
    votes = directions @ torch.stack([dx * scale, dy * scale], 1).flatten(2)
    votes = votes.relu_().square_().square_().unflatten(2, dx.shape[1:])
    image_size = dx.shape[1]
    cell_pooling = _create_pooling_matrix(image_size, image_size // _CELL_SIZE, 0.43).to(votes)
    histograms = (cell_pooling @ (votes @ cell_pooling.T)).to(faces.dtype)
    smoothing = _create_pooling_matrix(len(cell_pooling), len(cell_pooling), 1.5).to(histograms)
    local_contrast = smoothing @ histograms.mean(1, keepdim=True) @ smoothing.T
    return (histograms / (local_contrast + 0.003)).sqrt_()


def _create_pooling_matrix(input_size: int, output_size: int, sigma: float) -> Tensor:
    """Return (output_size, input_size) Gaussian pooling weights. `sigma` is in output steps."""
    centers = torch.arange(output_size) + 0.5
    positions = (torch.arange(input_size) + 0.5) * output_size / input_size
    return (-0.5 * ((positions - centers[:, None]) / sigma).clamp(-6, 6).square()).softmax(1)


class _ChannelsLastFlatten(nn.Module):
    """Flattens feature maps in channels-last order, which needs no copy."""

    def forward(self, feature_maps: Tensor) -> Tensor:
        return feature_maps.permute(0, 2, 3, 1).flatten(1)


@network("block_net")
class BlockNet(nn.Sequential):
    """The CNN of the Brno report, with Keras's initialization and `momentum` convention."""

    def __init__(
        self,
        shape: Sequence[int],
        filters: Sequence[int],
        kernel: int,
        dense: int,
        dropout: float,
        dense_dropout: float,
        momentum: float,
    ) -> None:
        channel_count, image_size = shape[:2]
        layers: list[nn.Module] = []
        for in_channels, out_channels in pairwise([channel_count, *filters]):
            layers += [
                initialize_xavier(nn.Conv2d(in_channels, out_channels, kernel, padding="same")),
                nn.ReLU(inplace=True),
                nn.BatchNorm2d(out_channels, _KERAS_BATCH_NORM_EPS, 1 - momentum),
                nn.MaxPool2d(2),
                PackedDropout(dropout),
            ]
        super().__init__(
            *layers,
            _ChannelsLastFlatten(),
            initialize_xavier(nn.Linear(filters[-1] * (image_size >> len(filters)) ** 2, dense)),
            nn.ReLU(inplace=True),
            nn.BatchNorm1d(dense, _KERAS_BATCH_NORM_EPS, 1 - momentum),
            nn.Dropout(dense_dropout),
        )
        self.to(memory_format=torch.channels_last)


@network("frame_net")
class FrameNet(nn.Module):
    """Fully connected layers over a context window whose `shape` is (frames, features).

    The first `frame_layers` are applied to each frame, and the others to the mean of their outputs.
    With no frame layers, the first layer takes the concatenated frames.
    """

    def __init__(
        self,
        shape: Sequence[int],
        widths: Sequence[int],
        frame_layers: int,
        threshold: float,
        momentum: float,
    ) -> None:
        super().__init__()
        layers = []
        input_size = shape[1] if frame_layers else math.prod(shape)
        for in_features, out_features in pairwise([input_size, *widths]):
            batch_norm = nn.BatchNorm1d(out_features, _KERAS_BATCH_NORM_EPS, 1 - momentum)
            nn.init.constant_(batch_norm.bias, -threshold)
            linear_layer = initialize_xavier(nn.Linear(in_features, out_features, bias=False))
            layers.append(nn.Sequential(linear_layer, batch_norm, nn.ReLU(inplace=True)))
        # The frame layers and the window layers. Saved weights are keyed by these two names.
        self.each = nn.Sequential(*layers[:frame_layers])
        self.whole = nn.Sequential(*layers[frame_layers:])

    def forward(self, windows: Tensor) -> Tensor:
        """Map `windows`, (batch, frames, features), to (batch, widths[-1])."""
        if len(self.each):
            frame_outputs = self.each(windows.flatten(0, 1))
            windows = frame_outputs.unflatten(0, windows.shape[:2]).mean(1)
        return self.whole(windows.flatten(1))
