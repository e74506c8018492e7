"""Lightning's Trainer options as plain config, which is read without importing Lightning."""

import os
from collections.abc import Mapping
from typing import Any

from persid.core.errors import PersidError

_ACCELERATORS = ("cpu", "gpu", "cuda", "mps", "auto")


def merge_trainer_options(
    trainer: Mapping[str, Any], logger: Any, callbacks: Any
) -> dict[str, Any]:
    """Return the `trainer` options with the `logger` and `callbacks` config groups prepended."""
    options = dict(trainer)
    for name, group in (("logger", logger), ("callbacks", callbacks)):
        if group:
            options[name] = flatten_nodes(group) + flatten_nodes(options.get(name))
    return options


def flatten_nodes(value: Any) -> list[Any]:
    """Flatten `value`, a `_target_` node or a list or mapping of them, to a list of nodes."""
    if isinstance(value, Mapping) and "_target_" not in value:
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [node for element in value for node in flatten_nodes(element)]
    return [] if value is None or value is False else [value]


def select_accelerator(options: Mapping[str, Any], default: str = "cpu") -> str:
    """Return "cpu", "cuda" or "mps", as Lightning would resolve the `accelerator` in `options`."""
    requested_name = options.get("accelerator", default)
    if requested_name not in _ACCELERATORS:
        choices = ", ".join(_ACCELERATORS)
        raise PersidError(f"trainer.accelerator must be one of {choices}, got {requested_name!r}")
    if requested_name == "cpu":
        return "cpu"
    import torch

    availability = {"mps": torch.backends.mps.is_available(), "cuda": torch.cuda.is_available()}
    for name, is_available in availability.items():
        if is_available and requested_name in (name, "gpu", "auto"):
            return name
    if requested_name != "auto":
        raise PersidError(f"trainer.accelerator is {requested_name}, but torch finds no such GPU")
    return "cpu"


def select_feature_device(options: Mapping[str, Any]) -> str:
    """Return the device for features and EM: this process's CUDA GPU in `options`, or the CPU."""
    if select_accelerator(options) != "cuda":  # EM needs float64, which MPS lacks
        return "cpu"
    index = 0
    if get_external_rank(options) is not None:
        index = int(os.environ.get("LOCAL_RANK") or os.environ["SLURM_LOCALID"])
    if isinstance(devices := options.get("devices"), list) and devices:
        return f"cuda:{devices[index % len(devices)]}"
    return f"cuda:{index}" if index else "cuda"


def is_torchrun_process() -> bool:
    """Return whether torchrun started this process as one of several."""
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ.get("WORLD_SIZE", "1")) > 1


def get_external_rank(options: Mapping[str, Any]) -> int | None:
    """Return this process's global rank if torchrun or srun started the training processes.

    The tasks of a Slurm job count only if `options` asks for several nodes or devices, because
    they may also be independent runs.
    """
    if is_torchrun_process():
        return int(os.environ["RANK"])
    devices = options.get("devices", 1)
    device_count = len(devices) if isinstance(devices, list) else devices
    is_distributed = options.get("num_nodes", 1) != 1 or device_count != 1
    if is_distributed and int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) > 1:
        return int(os.environ["SLURM_PROCID"])
    return None


def get_global_rank(options: Mapping[str, Any]) -> int:
    """Return the external rank under `options`, or 0 if persid starts its own processes."""
    return get_external_rank(options) or 0
