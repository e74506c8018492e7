"""Execution of the float32 encoder graphs on a GPU, through PyTorch.

ONNX Runtime's CUDA build is a separate package that conflicts with its CPU build, whereas the
PyTorch that persid installs already supports CUDA. Only the operators that `GraphBuilder` emits
for SFace and CAM++ are implemented.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from numpy.typing import NDArray
from torch.nn import functional

from persid.core.errors import PersidError

_OPERATORS: dict[str, Callable[..., torch.Tensor]] = {
    "Add": torch.add,
    "Cast": lambda x, to: x.float(),
    "Concat": lambda *tensors, axis: torch.cat(tensors, axis),
    "Conv": lambda x, kernel, bias=None, pads=(0, 0), strides=1, group=1: functional.conv2d(
        x, kernel, bias, strides, pads[:2], groups=group
    ),
    "Flatten": lambda x: x.flatten(1),
    "Gather": lambda x, indices: x[indices],
    "Gemm": lambda x, matrix, bias: bias.addmm(x, matrix),
    "MatMul": torch.matmul,
    "Mul": torch.mul,
    "Relu": torch.relu,
    "Reshape": lambda x, shape: x.reshape(shape.tolist()),
    "Sigmoid": torch.sigmoid,
    "Sub": torch.sub,
    "Transpose": lambda x, perm=(1, 0): x.permute(perm),
}


class TorchSession:
    """A `Session` that evaluates an ONNX graph node by node on a PyTorch device."""

    def __init__(self, model: bytes | Path, device: str) -> None:
        """Load `model` and copy its initializers to `device`."""
        if device.startswith("cuda") and not torch.cuda.is_available():
            raise PersidError(f"device is {device!r}, but PyTorch detects no CUDA GPU; use 'cpu'")
        graph = (
            onnx.load(model) if isinstance(model, Path) else onnx.load_from_string(model)
        ).graph
        self._device = device
        self._lock = threading.Lock()  # The lock bounds the GPU memory to that of one call.
        self._output_names = [output.name for output in graph.output]
        self._initializers = {
            tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor), device=device)
            for tensor in graph.initializer
        }
        self._nodes = [
            (
                _OPERATORS[node.op_type],
                list(node.input),
                {
                    attribute.name: onnx.helper.get_attribute_value(attribute)
                    for attribute in node.attribute
                },
                node.output[0],
            )
            for node in graph.node
        ]

    def run(
        self, output_names: Sequence[str] | None, inputs: Mapping[str, NDArray[Any]], /
    ) -> list[NDArray[Any]]:
        """Return the outputs in `output_names`, or all outputs if it is None."""
        with self._lock, torch.inference_mode():
            tensors = self._initializers | {
                name: torch.tensor(array, device=self._device) for name, array in inputs.items()
            }
            for operator, input_names, attributes, output_name in self._nodes:
                tensors[output_name] = operator(
                    *(tensors[name] for name in input_names), **attributes
                )
            return [tensors[name].cpu().numpy() for name in output_names or self._output_names]
