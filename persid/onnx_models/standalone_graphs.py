"""Self-contained ONNX models of the 8-bit encoders, for export.

persid runs the inexpensive first and last steps of these encoders in NumPy. The models here add
those steps as nodes around the same quantized graphs, so they reproduce persid's embeddings.
"""

from collections.abc import Sequence

import numpy as np
import onnx

from persid.onnx_models import campplus, sface
from persid.onnx_models.graph_builder import FLOAT32, Graph, QuantizedGraphBuilder
from persid.onnx_models.state_dict import read_state_dict
from persid.onnx_models.weights import fetch_weights


def build_sface_model(sha256: str) -> onnx.ModelProto:
    """Return a model of weights `sha256` that embeds `faces`: (batch, 3, 112, 112), in 0..1."""
    backbone, head = sface.build_network(sha256, bits=8, batch_size=1)
    graph = Graph()
    pixels = graph.add_node("Round", graph.add_node("Mul", "face", np.array(255, np.float32)))
    pixels = graph.add_node("Cast", pixels, to=onnx.TensorProto.UINT8)
    pixels = graph.add_node("Unsqueeze", pixels, np.array([0]))
    x = _add_model(graph, backbone, graph.add_node("Transpose", pixels, perm=[0, 2, 3, 1]))
    return _create_batched_model(graph, "face", head.add_nodes(graph, x), "faces")


def build_campplus_model(sha256: str) -> onnx.ModelProto:
    """Return a model of weights `sha256` for mean-normalized log mels: (batch, frames, 80)."""
    state_dict, graph = read_state_dict(fetch_weights(sha256)), Graph()
    frame_model = campplus.build_frame_graph(QuantizedGraphBuilder(state_dict))
    frame_count = graph.add_node("Gather", graph.add_node("Shape", "recording"), np.array(0))
    row_count = _add_ceiling_division(graph, frame_count, 2)
    rows = _add_model(graph, frame_model, *_add_campplus_inputs(graph, frame_count, row_count))
    mean = graph.add_node("ReduceMean", rows, axes=[0])
    squares = graph.add_node("ReduceSumSquare", graph.add_node("Sub", rows, mean), axes=[0])
    divisor = graph.add_node("Cast", graph.add_node("Sub", row_count, np.array(1)), to=FLOAT32)
    std = graph.add_node("Sqrt", graph.add_node("Div", squares, divisor))
    statistics = graph.add_node("Concat", mean, std, axis=1)
    embedding = graph.add_node("Gemm", statistics, *campplus.fold_embedding_layer(state_dict))
    return _create_batched_model(graph, "recording", embedding, "features")


def _add_campplus_inputs(graph: Graph, frame_count: str, row_count: str) -> list[str]:
    """Add nodes to `graph` that compute `campplus.build_inputs`; return their outputs in order."""
    row_indices = graph.add_node("Range", np.array(0), row_count, np.array(1))
    segment_indices = graph.add_node("Div", row_indices, np.array(campplus.SEGMENT_LENGTH))
    segment_count = _add_ceiling_division(graph, row_count, campplus.SEGMENT_LENGTH)
    segments = graph.add_node("Range", np.array(0), segment_count, np.array(1))
    segments = graph.add_node("Unsqueeze", segments, np.array([1]))
    # The weights are computed in float64, as in NumPy, so that they round to the same float32.
    membership, length = (
        graph.add_node("Cast", name, to=onnx.TensorProto.DOUBLE)
        for name in (graph.add_node("Equal", segments, segment_indices), row_count)
    )
    weights = graph.add_node(
        "Add",
        graph.add_node("Div", membership, graph.add_node("ReduceSum", membership, np.array([1]))),
        graph.add_node("Div", np.array(1.0), length),
    )
    center_frames = graph.add_node("Mul", row_indices, np.array(2))
    frame_indices = _add_index_table(graph, center_frames, range(-2, 3), frame_count)
    return [
        graph.add_node("Unsqueeze", graph.add_node("Transpose", "recording"), np.array([0, 1])),
        # This Squeeze only hides the rank, which is unknown in persid's session too. ONNX Runtime
        # would otherwise fuse the next product with its bias, and round differently.
        graph.add_node("Squeeze", frame_indices),
        _add_index_table(graph, row_indices, (-1, 0, 1), row_count),
        _add_index_table(graph, row_indices, (-2, 0, 2), row_count),
        graph.add_node("Cast", weights, to=FLOAT32),
        segment_indices,
    ]


def _add_index_table(graph: Graph, centers: str, offsets: Sequence[int], length: str) -> str:
    centers = graph.add_node("Unsqueeze", centers, np.array([1]))
    indices = graph.add_node("Add", centers, np.array(offsets))
    is_in_range = graph.add_node(
        "And",
        graph.add_node("GreaterOrEqual", indices, np.array(0)),
        graph.add_node("Less", indices, length),
    )
    return graph.add_node("Where", is_in_range, indices, np.array(campplus.PADDING_INDEX))


def _add_ceiling_division(graph: Graph, dividend: str, divisor: int) -> str:
    return graph.add_node(
        "Div", graph.add_node("Add", dividend, np.array(divisor - 1)), np.array(divisor)
    )


def _add_model(graph: Graph, serialized_model: bytes, *input_names: str) -> str:
    """Append the nodes of `serialized_model` to `graph`, and return the name of its output."""
    subgraph = onnx.load_from_string(serialized_model).graph
    onnx.compose.add_prefix_graph(subgraph, "network/", inplace=True)
    graph.add_subgraph(subgraph, *input_names)
    return str(subgraph.output[0].name)


def _create_batched_model(
    graph: Graph, example_name: str, embedding: str, input_name: str
) -> onnx.ModelProto:
    """Return a model that applies `graph` to each example of `input_name`, and normalizes.

    The quantized layers take one example at a time, and `embedding` is shaped (1, dimensions).
    """
    embedding = graph.add_node(
        "Squeeze", graph.add_node("LpNormalization", embedding), np.array([0])
    )
    model = onnx.load_from_string(graph.serialize({example_name: np.float32}, embedding))
    scan = onnx.helper.make_node(
        "Scan", [input_name], ["embeddings"], body=model.graph, num_scan_inputs=1
    )
    inputs = [onnx.helper.make_tensor_value_info(input_name, FLOAT32, None)]
    outputs = [onnx.helper.make_tensor_value_info("embeddings", FLOAT32, ["batch", None])]
    model.graph.CopyFrom(onnx.helper.make_graph([scan], "encoder", inputs, outputs))
    return model
