"""The YuNet face detection network (Wu, Peng and Yu, 2023): one forward pass over one image."""

import functools

import numpy as np
from numpy.typing import NDArray

from persid.onnx_models.graph_builder import FLOAT32, Graph
from persid.onnx_models.runtime import Session, cache_with_lock, create_session
from persid.onnx_models.weights import fetch_weights

Detections = NDArray[np.float64]
"""Shape (anchors, 15): the score, the box's width, height and center, and five landmarks."""

SCORE, SIZE, CENTER = 0, slice(1, 3), slice(3, 5)
POINTS = slice(3, None)
"""The columns of the center and the landmarks, as alternating x and y."""

STRIDES = (8, 16, 32)


def run_yunet(pixels: NDArray[np.uint8], min_score: float, sha256: str) -> Detections:
    """Return the decoded anchors that score above `min_score`, in descending order of score.

    `pixels` is an RGB image whose height and width are multiples of 32.
    """
    outputs = _load_session(sha256).run(None, {"rgb": np.ascontiguousarray(pixels[None])})[0][0]
    scores = np.sqrt(outputs[:, 0] * outputs[:, 1])
    indices = np.flatnonzero(scores > min_score)
    indices = indices[np.argsort(-scores[indices], kind="stable")]
    anchors, outputs = _build_anchors(*pixels.shape[:2])[indices], outputs[indices]
    detections = np.empty((len(indices), 15))
    detections[:, SCORE] = scores[indices]
    detections[:, SIZE] = np.exp(outputs[:, 4:6])
    detections[:, CENTER], detections[:, 5:] = outputs[:, 2:4], outputs[:, 6:]
    detections[:, 3::2] += anchors[:, :1]
    detections[:, 4::2] += anchors[:, 1:2]
    detections[:, 1:] *= anchors[:, 2:]
    return detections


def compute_overlaps(detection: Detections, other_detections: Detections) -> NDArray[np.float64]:
    """Return the intersection of `detection` with `other_detections`, over the smaller box."""
    min_sizes = np.minimum(detection[SIZE], other_detections[:, SIZE])
    distances = np.abs(detection[CENTER] - other_detections[:, CENTER])
    intersections = np.clip(
        (detection[SIZE] + other_detections[:, SIZE]) / 2 - distances, 0, min_sizes
    )
    return np.asarray((intersections / min_sizes).prod(axis=1))


@functools.lru_cache(maxsize=16)
def _build_anchors(height: int, width: int) -> NDArray[np.float32]:
    """Return the column, row and stride of each anchor of a `height` × `width` input."""
    grids = []
    for stride in STRIDES:
        rows, columns = np.divmod(np.arange(height * width // stride**2), width // stride)
        grids.append(np.column_stack([columns, rows, np.full(len(rows), stride)]))
    return np.concatenate(grids).astype(np.float32)


@cache_with_lock
def _load_session(sha256: str) -> Session:
    """Wrap the graph `sha256` to take RGB bytes of any size and return one row per anchor."""
    import onnx

    pretrained_graph = onnx.load(fetch_weights(sha256)).graph
    kernel = next(
        tensor
        for tensor in pretrained_graph.initializer
        if tensor.name == pretrained_graph.node[0].input[1]
    )
    # The network was trained on BGR input.
    rgb_kernel = onnx.numpy_helper.to_array(kernel)[:, ::-1]
    kernel.CopyFrom(onnx.numpy_helper.from_array(rgb_kernel, kernel.name))
    graph = Graph()
    planes = graph.add_node("Transpose", "rgb", perm=[0, 3, 1, 2])
    graph.add_subgraph(pretrained_graph, graph.add_node("Cast", planes, to=FLOAT32))
    heads = [
        graph.add_node("Concat", *(f"{head}_{stride}" for stride in STRIDES), axis=1)
        for head in ("cls", "obj", "bbox", "kps")
    ]
    output_name = graph.add_node("Concat", *heads, axis=2)
    return create_session(graph.serialize({"rgb": np.uint8}, output_name))
