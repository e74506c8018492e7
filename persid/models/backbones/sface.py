"""SFace's MobileNet (Zhong et al., 2021) as a trainable module."""

from pathlib import Path

import torch
from torch import Tensor, nn

from persid.models.backbones.layers import ConvNormPRelu
from persid.onnx_models.weights import SFACE, fetch_weights

_STEM_CHANNELS = 32
# Output channels and stride of each depthwise separable convolution.
_BLOCKS = (
    *((64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2)),
    *((512, 1),) * 5,
    *((1024, 2), (1024, 1)),
)
_MAP_SIZE = 7
_EMBEDDING_SIZE = 128
_BODY_EPS, _HEAD_EPS = 1e-3, 2e-5  # The epsilons of the batch norms in the pretrained graph.


class SFaceNetwork(nn.Module):
    """A stem, 13 depthwise separable convolutions and a BN-FC-BN output layer.

    Args:
        pretrained: Whether to load the pretrained weights, downloading them if necessary.
    """

    def __init__(self, pretrained: bool = True) -> None:
        super().__init__()
        channels = _STEM_CHANNELS
        self.layers = nn.Sequential(ConvNormPRelu(3, channels, 3, eps=_BODY_EPS))
        for out_channels, stride in _BLOCKS:
            self.layers.append(ConvNormPRelu(channels, channels, 3, stride, channels, _BODY_EPS))
            self.layers.append(ConvNormPRelu(channels, out_channels, 1, eps=_BODY_EPS))
            channels = out_channels
        self.head = nn.Sequential(
            nn.BatchNorm2d(channels, _HEAD_EPS),
            nn.Flatten(),
            nn.Linear(channels * _MAP_SIZE**2, _EMBEDDING_SIZE),
            nn.BatchNorm1d(_EMBEDDING_SIZE, _HEAD_EPS),
        )
        if pretrained:
            self._load_onnx_weights(fetch_weights(SFACE.sha256))

    def forward(self, faces: Tensor) -> Tensor:
        """Map aligned RGB `faces` in [0, 1], of shape (batch, 3, 112, 112), to embeddings."""
        return self.head(self.layers((255 * faces - 127.5) / 128))

    def _load_onnx_weights(self, path: Path) -> None:
        """Copy the initializers of the graph at `path`, which has this module's tensor order."""
        import onnx

        graph = onnx.load(path).graph
        initializers = {initializer.name: initializer for initializer in graph.initializer}
        sources = [
            initializers[name]
            for node in graph.node
            if node.op_type in ("Conv", "BatchNormalization", "PRelu", "Gemm")
            for name in node.input[1:]
        ]
        targets = [tensor for tensor in self.state_dict().values() if tensor.is_floating_point()]
        for source, target in zip(sources, targets, strict=True):
            target.copy_(torch.tensor(onnx.numpy_helper.to_array(source)).reshape(target.shape))
