"""Restores the process-wide state that Lightning changes during a fit."""

import logging
import os
import signal
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

_LOGGER_NAMES = ("pytorch_lightning", "lightning_fabric", "torch.multiprocessing.spawn")


def suppress_lightning_logs() -> None:
    """Silence Lightning's warnings, and its log messages below the error level."""
    for name in _LOGGER_NAMES:
        logging.getLogger(name).setLevel(logging.ERROR)
        warnings.filterwarnings("ignore", module=name)


@contextmanager
def isolate_process_state(device: torch.device) -> Iterator[None]:
    """Silence Lightning and make every new file private, then restore the process's state.

    That is the random state of the CPU and `device`, the signal handlers, the environment and
    torch's determinism flags.
    """
    gpu_indices = [] if device.type == "cpu" else [device.index or 0]
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(gpu_indices, device_type=device.type))
        stack.enter_context(warnings.catch_warnings())
        for logger in map(logging.getLogger, _LOGGER_NAMES):
            stack.callback(logger.setLevel, logger.level)
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(_set_signal_handler, signal_number, signal.getsignal(signal_number))
        stack.callback(_set_environment, dict(os.environ))
        stack.callback(_set_determinism, *_get_determinism())
        stack.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        stack.callback(os.umask, os.umask(0o077))
        if not torch.cuda.is_available():
            # Otherwise each optimizer step searches for an NVIDIA driver again.
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        suppress_lightning_logs()
        yield


def _get_determinism() -> tuple[bool, bool]:
    return (
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
    )


def _set_determinism(enabled: bool, warn_only: bool) -> None:
    if _get_determinism() != (enabled, warn_only):  # Setting the flag imports torch's compiler.
        torch.use_deterministic_algorithms(enabled, warn_only=warn_only)


def _set_signal_handler(signal_number: int, handler: Any) -> None:
    if signal.getsignal(signal_number) is not handler:  # Only the main thread may set a handler.
        signal.signal(signal_number, handler)


def _set_environment(variables: dict[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables.items() - os.environ.items())
