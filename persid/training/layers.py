"""Layers and initializers that the built-in networks share."""

import torch
from torch import Tensor, nn


def initialize_xavier[L: (nn.Linear, nn.Conv2d)](layer: L) -> L:
    """Initialize `layer` as Keras does, with Xavier weights and zero bias, and return it."""
    nn.init.xavier_uniform_(layer.weight)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


class PackedDropout(nn.Dropout):
    """Dropout that takes several mask elements from each 64-bit random number on a CPU.

    With `nn.Dropout`, a training step of `experiment=brno_cnn` takes 8% longer.
    """

    def forward(self, input: Tensor) -> Tensor:
        """Zero each element of `input` with probability `p`, and rescale the others."""
        if not (self.training and self.p and input.is_cpu):
            return super().forward(input)
        # The byte count suffices to represent `p` accurately.
        byte_count = 1 if self.p * 2**8 % 1 == 0 else 2
        random_words = torch.empty(-(-input.numel() * byte_count // 8), dtype=torch.int64)
        random_values = random_words.random_(-(2**63), None).numpy().view(f"u{byte_count}")
        # NumPy's comparison is faster than torch's.
        keep_mask = random_values >= int(self.p * 2 ** (8 * byte_count))
        gains = torch.from_numpy(keep_mask).view(torch.uint8).to(input.dtype).div_(1 - self.p)
        return input * gains.as_strided(input.shape, input.stride())
