"""A custom torch module for faces."""

from torch import nn

from persid.models.network import network


@network("small_cnn")
class SmallCNN(nn.Sequential):
    def __init__(self, width=16):
        super().__init__(
            nn.InstanceNorm2d(1),
            nn.Conv2d(1, width, 5, stride=2),
            nn.BatchNorm2d(width),
            nn.ReLU(),
            nn.Conv2d(width, 2 * width, 3, stride=2),
            nn.BatchNorm2d(2 * width),
            nn.ReLU(),
            nn.AdaptiveAvgPool2d(4),
            nn.Flatten(),
        )
