"""Inference sessions for ONNX models."""

import functools
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray


class Session(Protocol):
    """The part of `onnxruntime.InferenceSession` that persid uses."""

    def run(
        self, output_names: Sequence[str] | None, inputs: Mapping[str, NDArray[Any]], /
    ) -> list[NDArray[Any]]:
        """Return the outputs in `output_names`, or all outputs if it is None."""


def create_session(model: bytes | Path, device: str = "cpu") -> Session:
    """Create a session on `device` for a serialized model or a model file.

    A CPU session is single-threaded. Callers distribute whole inputs over threads, which uses the
    cores better than splitting small layers, and makes results independent of the thread count.
    """
    if device != "cpu":
        from persid.onnx_models.torch_session import TorchSession  # This module imports torch.

        return TorchSession(model, device)
    import onnxruntime

    # The caller may have imported onnxruntime before persid.
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3  # Errors only.
    session: Session = onnxruntime.InferenceSession(
        model, options, providers=["CPUExecutionProvider"]
    )
    return session


def cache_with_lock[T](function: Callable[..., T]) -> Callable[..., T]:
    """Memoize `function` like `functools.cache`, but make concurrent callers share one call."""
    cached_function, lock = functools.cache(function), threading.Lock()

    @functools.wraps(function)
    def call_with_lock(*arguments: Hashable) -> T:
        with lock:
            return cached_function(*arguments)

    return call_with_lock
