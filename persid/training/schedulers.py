"""The choices of `scheduler=`. Each scheduler is stepped after every optimizer step."""

import math
from collections.abc import Callable
from functools import partial

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from persid.core.errors import PersidError


def create_cosine_scheduler(
    optimizer: Optimizer, total_steps: float, warmup_fraction: float = 0.0
) -> LambdaLR:
    """Warm up linearly for `warmup_fraction` of `total_steps`, then decay to 0 along a cosine."""

    def compute_decay(progress: float) -> float:
        return 0.5 + 0.5 * math.cos(math.pi * progress)

    return _create_warmup_scheduler(optimizer, total_steps, warmup_fraction, compute_decay)


def create_exponential_scheduler(
    optimizer: Optimizer,
    total_steps: float,
    warmup_fraction: float = 0.0,
    final_factor: float = 0.01,
) -> LambdaLR:
    """Warm up linearly, then decay exponentially to `final_factor` times the learning rate."""
    if not 0 < final_factor <= 1:
        raise PersidError(f"final_factor must be in the range (0, 1], got {final_factor}")
    return _create_warmup_scheduler(
        optimizer, total_steps, warmup_fraction, partial(pow, final_factor)
    )


def create_inverse_time_scheduler(optimizer: Optimizer, decay: float = 0.0) -> LambdaLR:
    """Divide the learning rate by 1 + `decay` * step, as Keras does. 0 keeps it constant."""
    return LambdaLR(optimizer, lambda step: 1 / (1 + decay * step))


def _create_warmup_scheduler(
    optimizer: Optimizer,
    total_steps: float,
    warmup_fraction: float,
    compute_decay: Callable[[float], float],
) -> LambdaLR:
    if not 0 <= warmup_fraction < 1:
        raise PersidError(f"warmup_fraction must be in the range [0, 1), got {warmup_fraction}")

    def compute_factor(step: int) -> float:
        if not 0 < total_steps < math.inf:  # trainer.max_epochs=-1 has no last step
            return 1.0
        progress = (step + 0.5) / total_steps
        if progress < warmup_fraction:
            return progress / warmup_fraction
        return compute_decay(min(1, (progress - warmup_fraction) / (1 - warmup_fraction)))

    return LambdaLR(optimizer, compute_factor)
