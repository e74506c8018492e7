"""The CAM++ speaker embedding network (Wang et al., 2023), built from its PyTorch state dict."""

from collections.abc import Sequence

import numpy as np

from persid.onnx_models.graph_builder import (
    Array,
    GraphBuilder,
    QuantizedGraphBuilder,
    StateDict,
    fold_batch_norm,
)
from persid.onnx_models.runtime import Session, cache_with_lock, create_session
from persid.onnx_models.state_dict import read_state_dict
from persid.onnx_models.weights import fetch_weights

# A "row" is one time step of the dense blocks, which run at half the frame rate.
_INPUT_DTYPES = {
    "features": np.float32,  # (1, 1, 80, frames), mean-normalized log mel energies
    "frame_indices": np.int64,  # (rows, 5), the frames in each row's receptive field
    "neighbor_indices_1": np.int64,  # (rows, 3), each row and its neighbors at dilation 1
    "neighbor_indices_2": np.int64,  # The same at dilation 2.
    "context_weights": np.float32,  # (segments, rows), pooling weights of each segment's context
    "segment_indices": np.int64,  # (rows,)
}

_DENSE_BLOCKS = ((12, 1), (24, 2), (16, 2))  # The layer count and the dilation of each block.
SEGMENT_LENGTH = 100  # The number of rows that share a context vector.
PADDING_INDEX = -1  # This index selects the row of zeros that `_add_temporal_conv` appends.


def run_campplus(
    features: Array, sha256: str, bits: int, device: str = "cpu", section_count: int = 0
) -> Array:
    """Return unnormalized embeddings of log mel `features` of shape (frames, 80).

    The first row embeds all frames. Each further row pools one of `section_count` equal sections
    of the same forward pass. `bits` is 8 or 32, the precision of the large products on a CPU. A GPU
    always uses 32.
    """
    session, matrix, bias = _load_network(sha256, bits if device == "cpu" else 32, device)
    [rows] = session.run(None, build_inputs(features))
    sections = [rows, *np.array_split(rows, section_count)] if section_count else [rows]
    statistics = [np.concatenate([section.mean(0), section.std(0, ddof=1)]) for section in sections]
    return np.array([section_statistics @ matrix + bias for section_statistics in statistics])


@cache_with_lock
def _load_network(sha256: str, bits: int, device: str) -> tuple[Session, Array, Array]:
    state_dict = read_state_dict(fetch_weights(sha256))
    builder = QuantizedGraphBuilder(state_dict) if bits == 8 else GraphBuilder(state_dict)
    return create_session(build_frame_graph(builder), device), *fold_embedding_layer(state_dict)


def build_frame_graph(graph: GraphBuilder) -> bytes:
    """Add the frame-level layers, from `build_inputs` to (rows, 512), and serialize `graph`.

    The dense blocks are matrix products, which ONNX Runtime computes faster than 1-D
    convolutions. They gather each row's neighbors through index tables.
    """
    x = graph.add_relu(graph.add_float_conv("features", "head.conv1", "head.bn1"), "head.bn1")
    for name in (f"head.layer{stage}.{block}" for stage in (1, 2) for block in (0, 1)):
        stride = (2, 1) if name.endswith("0") else (1, 1)
        y = graph.add_conv(x, f"{name}.conv1", f"{name}.bn1", stride)
        if stride != (1, 1):
            x = graph.add_conv(x, f"{name}.shortcut.0", f"{name}.shortcut.1", stride, relu=False)
        x = graph.add_residual(x, graph.add_conv(y, f"{name}.conv2", f"{name}.bn2", relu=False))
    feature_map = graph.convert_to_float(graph.add_conv(x, "head.conv2", "head.bn2", (2, 1)))
    rows = graph.add_node("Transpose", graph.add_node("Reshape", feature_map, np.array([320, -1])))
    kernel, bias = graph.fold_layer("xvector.tdnn.linear", "xvector.tdnn.nonlinear.batchnorm")
    rows = _add_temporal_conv(graph, rows, "frame_indices", kernel)
    rows = graph.add_node("Relu", graph.add_node("Add", rows, bias))
    for block, (layer_count, dilation) in enumerate(_DENSE_BLOCKS, 1):
        for layer in range(1, layer_count + 1):
            output = _add_dense_layer(graph, rows, f"xvector.block{block}.tdnnd{layer}", dilation)
            rows = graph.add_node("Concat", rows, output, axis=1)
        if block < len(_DENSE_BLOCKS):
            name = f"xvector.transit{block}"
            matrix = graph.state_dict[f"{name}.linear.weight"][..., 0].T
            rows = graph.add_linear(rows, f"{name}.nonlinear.batchnorm", matrix, 0 * matrix[0])
    # The last layer's weights have outliers, which would dominate the quantization error.
    name = "xvector.transit3"
    kernel, bias = graph.fold_layer(f"{name}.linear", "xvector.out_nonlinear.batchnorm")
    rows = graph.add_float_linear(rows, f"{name}.nonlinear.batchnorm", kernel[..., 0].T, bias)
    return graph.serialize(_INPUT_DTYPES, graph.add_node("Relu", rows))


def fold_embedding_layer(state_dict: StateDict) -> tuple[Array, Array]:
    """Return the matrix and bias in `state_dict` that embed pooled statistics, with no ReLU."""
    scale, shift = fold_batch_norm(state_dict, "xvector.dense.nonlinear.batchnorm")
    return state_dict["xvector.dense.linear.weight"][..., 0].T * scale, shift


def build_inputs(features: Array) -> dict[str, Array]:
    """Return the graph inputs for log mel `features` of shape (frames, 80)."""
    rows = np.arange((len(features) + 1) // 2)
    segment_indices = rows // SEGMENT_LENGTH
    membership = np.arange(segment_indices[-1] + 1)[:, None] == segment_indices
    context_weights = membership / membership.sum(1, keepdims=True) + 1 / len(rows)
    return {
        "features": np.ascontiguousarray((features - features.mean(0)).T)[None, None],
        "frame_indices": _build_index_table(2 * rows, range(-2, 3), len(features)),
        "neighbor_indices_1": _build_index_table(rows, (-1, 0, 1), len(rows)),
        "neighbor_indices_2": _build_index_table(rows, (-2, 0, 2), len(rows)),
        "context_weights": context_weights.astype(np.float32),
        "segment_indices": segment_indices,
    }


def _build_index_table(centers: Array, offsets: Sequence[int], length: int) -> Array:
    indices = centers[:, None] + offsets
    return np.where((indices >= 0) & (indices < length), indices, PADDING_INDEX)


def _add_dense_layer(graph: GraphBuilder, x: str, name: str, dilation: int) -> str:
    """Apply to `x` a bottleneck and a temporal convolution gated by the context-aware mask."""
    kernel, bias = graph.fold_layer(f"{name}.linear1", f"{name}.nonlinear2.batchnorm")
    x = graph.add_linear(x, f"{name}.nonlinear1.batchnorm", kernel[..., 0].T, bias)
    x = graph.add_node("Relu", x)
    mask = graph.add_node("MatMul", "context_weights", x)
    for layer, activation in (("linear1", "Relu"), ("linear2", "Sigmoid")):
        kernel = graph.state_dict[f"{name}.cam_layer.{layer}.weight"]
        bias = graph.state_dict[f"{name}.cam_layer.{layer}.bias"]
        mask = graph.add_node(activation, graph.add_node("Gemm", mask, kernel[..., 0].T, bias))
    kernel = graph.state_dict[f"{name}.cam_layer.linear_local.weight"]
    output = _add_temporal_conv(graph, x, f"neighbor_indices_{dilation}", kernel)
    return graph.add_node("Mul", output, graph.add_node("Gather", mask, "segment_indices"))


def _add_temporal_conv(graph: GraphBuilder, x: str, index_table: str, kernel: Array) -> str:
    """Convolve the rows of `x` with `kernel`, of shape (outputs, inputs, taps)."""
    padded_input = graph.add_node("Concat", x, np.zeros((1, kernel.shape[1]), np.float32), axis=0)
    stacked_input = graph.add_node("Flatten", graph.add_node("Gather", padded_input, index_table))
    return graph.add_node("MatMul", stacked_input, kernel.T.reshape(-1, len(kernel)))
