"""Construction of ONNX graphs, with batch normalization folding and int8 quantization."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
StateDict = Mapping[str, Array]

CONTRIB_DOMAIN = "com.microsoft"
"""The domain of ONNX Runtime's own operators."""

FLOAT32 = 1
"""The value of `onnx.TensorProto.FLOAT`, for the `to` attribute of a Cast node."""

_IR_VERSION, _OPSET_VERSION = 8, 17
_CLIP_STD_COUNT = 10.0  # Standard deviations above its mean at which an activation saturates.


def fold_batch_norm(state_dict: StateDict, norm_name: str) -> tuple[Array, Array]:
    """Return the batch normalization layer `norm_name` as a scale and a shift per channel."""
    std = np.sqrt(state_dict[f"{norm_name}.running_var"] + 1e-5)
    scale = state_dict.get(f"{norm_name}.weight", 1) / std
    mean = state_dict[f"{norm_name}.running_mean"]
    return scale, state_dict.get(f"{norm_name}.bias", 0) - scale * mean


class Graph:
    """An ONNX graph under construction."""

    def __init__(self) -> None:
        """Start with no nodes and no initializers."""
        self._nodes: list[Any] = []
        self._initializers: list[Any] = []

    def add_node(self, op_type: str, *inputs: str | Array, **attributes: Any) -> str:
        """Append an `op_type` node and return its output name. Arrays become initializers."""
        return self.add_multi_output_node(op_type, 1, *inputs, **attributes)[0]

    def add_multi_output_node(
        self, op_type: str, output_count: int, *inputs: str | Array, **attributes: Any
    ) -> list[str]:
        """Like `add_node`, but return the names of the node's first `output_count` outputs."""
        import onnx  # The import takes 0.1 s, and only a process that builds a graph needs it.

        input_names = []
        for value in inputs:
            if not isinstance(value, str):
                tensor = onnx.numpy_helper.from_array(value, f"c{len(self._initializers)}")
                self._initializers.append(tensor)
                value = tensor.name
            input_names.append(value)
        output_names = [f"n{len(self._nodes)}_{index}" for index in range(output_count)]
        self._nodes.append(onnx.helper.make_node(op_type, input_names, output_names, **attributes))
        return output_names

    def add_subgraph(self, subgraph: Any, *input_names: str) -> None:
        """Append `subgraph`, a `GraphProto`, with its leading inputs bound to `input_names`."""
        sources = {subgraph.input[index].name: name for index, name in enumerate(input_names)}
        for node in subgraph.node:
            node.input[:] = [sources.get(name, name) for name in node.input]
        self._nodes += subgraph.node
        self._initializers += subgraph.initializer

    def serialize(self, input_dtypes: Mapping[str, DTypeLike], *output_names: str) -> bytes:
        """Return the serialized model, with `input_dtypes` of any shape and float32 outputs."""
        from onnx import helper

        def declare_tensor(name: str, dtype: DTypeLike) -> Any:
            element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            return helper.make_tensor_value_info(name, element_type, None)

        inputs = [declare_tensor(name, dtype) for name, dtype in input_dtypes.items()]
        outputs = [declare_tensor(name, np.float32) for name in output_names]
        opsets = [helper.make_opsetid("", _OPSET_VERSION), helper.make_opsetid(CONTRIB_DOMAIN, 1)]
        model = helper.make_model(
            helper.make_graph(self._nodes, "network", inputs, outputs),
            ir_version=_IR_VERSION,
            opset_imports=opsets,
        )
        # Extending the model's graph avoids one copy of the weights.
        model.graph.initializer.extend(self._initializers)
        return bytes(model.SerializeToString())


@dataclass(frozen=True)
class FeatureMap:
    """A tensor of shape (1, channels, height, width).

    If it is quantized, each real value is `(byte - zero_point) * scale`.
    """

    name: str
    scale: float = 1.0
    zero_point: int = 0

    @property
    def node_inputs(self) -> tuple[str, Array, Array]:
        """The name, scale and zero point, as the quantized operators take them."""
        return self.name, np.array(self.scale, np.float32), np.array(self.zero_point, np.uint8)


class GraphBuilder(Graph):
    """A float32 graph whose layers take their parameters from a PyTorch state dict.

    Each `add_` method appends nodes and returns their output.
    """

    def __init__(self, state_dict: StateDict) -> None:
        """Start an empty graph over `state_dict`."""
        super().__init__()
        self.state_dict = state_dict

    def add_relu(self, x: str, norm_name: str) -> FeatureMap:
        """Apply a ReLU to `x`, the float32 output of the batch normalization `norm_name`."""
        return FeatureMap(self.add_node("Relu", x))

    def convert_to_float(self, x: FeatureMap) -> str:
        """Return the name of a float32 tensor with the values of `x`."""
        return x.name

    def add_conv(
        self,
        x: FeatureMap,
        layer_name: str,
        norm_name: str,
        stride: tuple[int, int] = (1, 1),
        relu: bool = True,
    ) -> FeatureMap:
        """Apply convolution `layer_name`, batch normalization `norm_name` and an optional ReLU."""
        y = self.add_float_conv(x.name, layer_name, norm_name, stride)
        return self.add_relu(y, norm_name) if relu else FeatureMap(y)

    def add_residual(self, x: FeatureMap, y: FeatureMap) -> FeatureMap:
        """Compute ReLU(`x` + `y`)."""
        return FeatureMap(self.add_node("Relu", self.add_node("Add", x.name, y.name)))

    def add_linear(self, x: str, norm_name: str, matrix: Array, bias: Array) -> str:
        """Apply batch normalization, a ReLU and a linear layer to `x`, (rows, channels)."""
        return self.add_float_linear(x, norm_name, matrix, bias)

    def add_float_linear(self, x: str, norm_name: str, matrix: Array, bias: Array) -> str:
        """Apply `add_linear` to `x` in float32, even in a quantized graph."""
        scale, shift = fold_batch_norm(self.state_dict, norm_name)
        x = self.add_node("Relu", self.add_node("Add", self.add_node("Mul", x, scale), shift))
        return self.add_node("Gemm", x, matrix, bias)

    def add_float_conv(
        self, x: str, layer_name: str, norm_name: str, stride: tuple[int, int] = (1, 1)
    ) -> str:
        """Apply convolution `layer_name` and batch normalization `norm_name` in float32."""
        kernel, bias = self.fold_layer(layer_name, norm_name)
        return self.add_node("Conv", x, kernel, bias, **_get_conv_attributes(kernel, stride))

    def fold_layer(self, layer_name: str, norm_name: str) -> tuple[Array, Array]:
        """Return the kernel and bias of `layer_name` with batch norm `norm_name` folded in."""
        scale, shift = fold_batch_norm(self.state_dict, norm_name)
        return (self.state_dict[f"{layer_name}.weight"].T * scale).T, shift


class QuantizedGraphBuilder(GraphBuilder):
    """A graph that computes its large products in 8-bit integers.

    The activation ranges follow from the batch normalization parameters, so the quantization
    needs no calibration data.
    """

    def add_relu(self, x: str, norm_name: str) -> FeatureMap:
        """Quantize `x` to unsigned bytes, whose saturation at 0 is the ReLU."""
        y = FeatureMap(x, self._estimate_maxima(norm_name).max() / 255)
        return replace(y, name=self.add_node("QuantizeLinear", *y.node_inputs))

    def convert_to_float(self, x: FeatureMap) -> str:
        """Dequantize `x`."""
        return self.add_node("DequantizeLinear", *x.node_inputs)

    def add_conv(
        self,
        x: FeatureMap,
        layer_name: str,
        norm_name: str,
        stride: tuple[int, int] = (1, 1),
        relu: bool = True,
    ) -> FeatureMap:
        """Apply quantized convolution `layer_name`, batch norm `norm_name` and an optional ReLU."""
        kernel, bias = self.fold_layer(layer_name, norm_name)
        quantized_kernel, kernel_scales = _quantize_kernel(kernel)
        maximum = self._estimate_maxima(norm_name).max()
        y = FeatureMap("", maximum / 255) if relu else FeatureMap("", maximum / 127, 128)
        output_name = self.add_node(
            "QLinearConv",
            *x.node_inputs,
            quantized_kernel,
            kernel_scales,
            np.zeros(len(kernel_scales), np.int8),
            *y.node_inputs[1:],
            np.rint(bias / kernel_scales / x.scale).astype(np.int32),
            **_get_conv_attributes(kernel, stride),
        )
        return replace(y, name=output_name)

    def add_residual(self, x: FeatureMap, y: FeatureMap) -> FeatureMap:
        """Compute ReLU(`x` + `y`) on quantized feature maps."""
        maximum = np.hypot(x.scale * (255 - x.zero_point), y.scale * (255 - y.zero_point))
        sum_map = FeatureMap("", float(maximum) / 255)
        inputs = *x.node_inputs, *y.node_inputs, *sum_map.node_inputs[1:]
        return replace(sum_map, name=self.add_node("QLinearAdd", *inputs, domain=CONTRIB_DOMAIN))

    def add_linear(self, x: str, norm_name: str, matrix: Array, bias: Array) -> str:
        """Apply batch normalization, a ReLU and a quantized linear layer to `x`."""
        scale, shift = fold_batch_norm(self.state_dict, norm_name)
        # Each input channel has its own quantization scale, which is folded into the matrix.
        input_scales = self._estimate_maxima(norm_name) / 255
        x = self.add_node("Mul", x, scale / input_scales)
        x = self.add_node("Add", x, shift / input_scales)
        _, unit_scale, zero_point = FeatureMap(x).node_inputs
        quantized_matrix, matrix_scales = _quantize_kernel(matrix.T * input_scales)
        x = self.add_node("QuantizeLinear", x, unit_scale, zero_point)
        inputs = x, quantized_matrix.T, unit_scale, matrix_scales, "", "", bias
        return self.add_node("MatMulIntegerToFloat", *inputs, domain=CONTRIB_DOMAIN)

    def _estimate_maxima(self, norm_name: str) -> Array:
        """Return an upper bound on each output channel of the batch normalization `norm_name`."""
        stds = np.abs(self.state_dict[f"{norm_name}.weight"])
        return np.asarray(self.state_dict[f"{norm_name}.bias"].clip(0) + _CLIP_STD_COUNT * stds)


def _quantize_kernel(kernel: Array) -> tuple[Array, Array]:
    """Return `kernel` as int8 values and the scale of each output channel.

    Each weight's rounding error is diffused into the next weight. The inputs are positive and of
    similar magnitude, so errors that did not cancel would accumulate into a bias.
    """
    scales = np.abs(kernel).max(tuple(range(1, kernel.ndim))).clip(1e-12) / 126
    cumulative_sums = np.rint((kernel.reshape(len(kernel), -1) / scales[:, None]).cumsum(1))
    return np.diff(cumulative_sums, prepend=0).astype(np.int8).reshape(kernel.shape), scales


def _get_conv_attributes(kernel: Array, stride: tuple[int, int]) -> dict[str, Any]:
    return {"pads": [size // 2 for size in kernel.shape[2:]] * 2, "strides": list(stride)}
