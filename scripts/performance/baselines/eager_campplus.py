"""CAM++ in eager torch, layer by layer as its authors run it, with torchaudio's filter bank.

    python scripts/performance/baselines/eager_campplus.py WEIGHTS DIR OUT.npz

Embeds every WAV or FLAC file under DIR, which must be mono at 16 kHz. It detects no speech.
"""

import sys
from pathlib import Path

import numpy as np
import soundfile
import torch
from torch.nn import functional
from torchaudio.compliance.kaldi import fbank

CHUNK_LENGTH = 20 * 16_000  # Samples per forward pass, as in persid.


class CamPlusPlus:
    """The network as a sequence of functional calls on its state dict."""

    def __init__(self, file):
        self.state = torch.load(file, weights_only=True)

    def apply_batch_norm(self, x, name):
        """Apply the batch normalization layer `name` in evaluation mode."""
        parameter_names = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(
            x, *(self.state.get(f"{name}.{parameter}") for parameter in parameter_names)
        )

    def apply_norm_relu(self, x, name):
        """Apply batch normalization `name` and a ReLU to `x`."""
        return self.apply_batch_norm(x, name).relu_()

    def apply_conv(self, x, name, stride=1, dilation=1):
        """Apply convolution `name` to `x`, in 1-D or 2-D as its kernel determines."""
        kernel, bias = self.state[f"{name}.weight"], self.state.get(f"{name}.bias")
        conv_function = functional.conv2d if kernel.ndim == 4 else functional.conv1d
        return conv_function(x, kernel, bias, stride, kernel.shape[-1] // 2 * dilation, dilation)

    def apply_head(self, x):
        """Apply the 2-D convolutional front end to `x`."""
        x = self.apply_norm_relu(self.apply_conv(x, "head.conv1"), "head.bn1")
        for name in (f"head.layer{stage}.{block}" for stage in (1, 2) for block in (0, 1)):
            stride = (2, 1) if name.endswith("0") else 1
            y = self.apply_norm_relu(self.apply_conv(x, f"{name}.conv1", stride), f"{name}.bn1")
            if stride != 1:
                x = self.apply_batch_norm(
                    self.apply_conv(x, f"{name}.shortcut.0", stride), f"{name}.shortcut.1"
                )
            x = (
                x + self.apply_batch_norm(self.apply_conv(y, f"{name}.conv2"), f"{name}.bn2")
            ).relu_()
        return self.apply_norm_relu(self.apply_conv(x, "head.conv2", (2, 1)), "head.bn2").flatten(
            1, 2
        )

    def apply_dense_layer(self, x, name, dilation):
        """Apply TDNN layer `name` with its context-aware mask to `x`."""
        x = self.apply_conv(
            self.apply_norm_relu(x, f"{name}.nonlinear1.batchnorm"), f"{name}.linear1"
        )
        x = self.apply_norm_relu(x, f"{name}.nonlinear2.batchnorm")
        segment_means = functional.avg_pool1d(x, 100, ceil_mode=True).repeat_interleave(100, -1)[
            ..., : x.shape[-1]
        ]
        mask = self.apply_conv(
            segment_means + x.mean(-1, keepdim=True), f"{name}.cam_layer.linear1"
        ).relu_()
        mask = self.apply_conv(mask, f"{name}.cam_layer.linear2").sigmoid_()
        return self.apply_conv(x, f"{name}.cam_layer.linear_local", dilation=dilation) * mask

    @torch.inference_mode()
    def __call__(self, waveform):
        """Return the embedding of `waveform`."""
        features = fbank(waveform[None], num_mel_bins=80)
        x = self.apply_conv(
            self.apply_head((features - features.mean(0)).T[None, None]), "xvector.tdnn.linear", 2
        )
        x = self.apply_norm_relu(x, "xvector.tdnn.nonlinear.batchnorm")
        for block, (layer_count, dilation) in enumerate(((12, 1), (24, 2), (16, 2)), 1):
            for layer in range(1, layer_count + 1):
                x = torch.cat(
                    [x, self.apply_dense_layer(x, f"xvector.block{block}.tdnnd{layer}", dilation)],
                    1,
                )
            x = self.apply_norm_relu(x, f"xvector.transit{block}.nonlinear.batchnorm")
            x = self.apply_conv(x, f"xvector.transit{block}.linear")
        x = self.apply_norm_relu(x, "xvector.out_nonlinear.batchnorm")
        x = self.apply_conv(
            torch.cat([x.mean(-1), x.std(-1)], 1)[..., None], "xvector.dense.linear"
        )
        return self.apply_batch_norm(x, "xvector.dense.nonlinear.batchnorm").flatten()


def main(weights, directory, output):
    """Embed each recording under `directory`, and save the embeddings to `output`."""
    network = CamPlusPlus(Path(weights) / "campplus_cn_en_common.pt")
    paths = sorted(path for path in Path(directory).rglob("*") if path.suffix in (".wav", ".flac"))
    embeddings = []
    for path in paths:
        waveform = torch.from_numpy(soundfile.read(path, dtype="float32")[0])
        chunks = waveform.tensor_split(-(-len(waveform) // CHUNK_LENGTH))
        embeddings.append(
            functional.normalize(torch.stack([network(chunk) for chunk in chunks])).mean(0)
        )
    np.savez(
        output,
        voice_files=list(map(str, paths)),
        voice_embeddings=functional.normalize(torch.stack(embeddings)),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
