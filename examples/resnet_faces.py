"""Fine-tuning a network from the Hugging Face hub, for faces."""

import timm
from torch import nn
from torchvision.transforms import Normalize

from persid.models.network import network


@network("resnet_faces")
class ResNetFaces(nn.Sequential):
    def __init__(self, name="resnet18.a1_in1k", pretrained=True):
        backbone = timm.create_model(name, pretrained=pretrained, num_classes=0)
        config = backbone.pretrained_cfg
        super().__init__(Normalize(config["mean"], config["std"]), backbone)
