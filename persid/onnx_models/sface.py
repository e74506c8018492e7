"""The SFace embedding network (Zhong et al., 2021), rebuilt to run faster than its ONNX file.

ONNX Runtime has no PReLU for its blocked memory layout, and would reorder the tensors around each
one. PReLU with slope a equals (1 - a) * (relu(x) + a / (1 - a) * x). The sum fuses into a depthwise
convolution, and the factor (1 - a) folds into the next layer, as batch normalization folds into
the previous one.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import batched, groupby

import numpy as np
from numpy.typing import NDArray

from persid.core.cache import Arrays, Cache
from persid.core.parallel import single_threaded_blas, thread_map
from persid.core.sample import ImageSource
from persid.media.face_crops import ALIGNED_FACE_SIZE, Pixels, align_face, create_image_loader
from persid.onnx_models.graph_builder import CONTRIB_DOMAIN, FLOAT32, Graph
from persid.onnx_models.runtime import Session, cache_with_lock, create_session
from persid.onnx_models.weights import SFACE, fetch_weights

Floats = NDArray[np.float32]
# The parameters of each node, keyed by operator type.
_LayerParameters = dict[str, list[list[Floats]]]

EMBEDDING_SIZE = 128
MIN_MATCH_COSINE = 0.4  # About 0.1% of impostor pairs exceed this cosine.

_BATCH_SIZE = 128
_FACES_PER_TASK = 3  # A photo with no more faces than this starts no thread pool.
_STRIDED_LAYERS = (3, 7, 11, 23)  # The convolutions with a stride of 2.
# With fewer input channels, the layout change costs more than int8 saves.
_MIN_QUANTIZED_CHANNELS = 256


def embed_faces(
    sources: Sequence[ImageSource],
    cache: Cache,
    sha256: str = SFACE.sha256,
    bits: int = 8,
    mirror: bool = False,
    device: str = "cpu",
    normalize: bool = True,
) -> Floats:
    """Align and embed `sources`, which must have landmarks, through `cache`.

    `mirror` flips the faces horizontally. With `normalize=False` the embeddings keep the norm of
    the network's output, which measures face quality.
    """

    def align_faces(group: Sequence[ImageSource]) -> list[Pixels]:
        load_image = create_image_loader()
        return [align_face(source, cache, load_image(source)) for source in group]

    def compute_entries(indices: list[int]) -> Iterator[Arrays]:
        for batch in batched((sources[index] for index in indices), _BATCH_SIZE, strict=False):
            groups = [list(group) for _, group in groupby(batch, lambda source: source.digest)]
            faces = np.concatenate(thread_map(align_faces, groups))
            outputs = run_sface(faces[:, :, ::-1] if mirror else faces, sha256, bits, device)
            yield from ({"vector": output} for output in outputs)

    keys = [
        ("sface", sha256, bits, device, mirror, source.digest, source.landmarks)
        for source in sources
    ]
    vectors = [entry["vector"] for entry in cache.get_or_compute_batch(keys, compute_entries)]
    embeddings = np.array(vectors, np.float32).reshape(-1, EMBEDDING_SIZE)
    if normalize:
        embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    return embeddings


def run_sface(faces: Pixels, sha256: str, bits: int, device: str = "cpu") -> Floats:
    """Return the unnormalized embeddings of aligned RGB `faces`, of shape (faces, 112, 112, 3).

    `bits` is 8 or 32, the precision of the widest layers on a CPU. A GPU always uses 32.
    """
    backbone, head = _load_network(sha256, bits if device == "cpu" else 32, device)
    # On a CPU the convolutions are fastest on a single face, whose activations stay in the cache.
    # The linear layer is fastest on several, because its matrix does not fit in the cache.
    batches = faces[:, None] if device == "cpu" else faces[None]

    def run_backbone(task: Sequence[Pixels]) -> Floats:
        inputs = ({"faces": np.ascontiguousarray(batch)} for batch in task)
        return np.concatenate([backbone.run(None, feed)[0] for feed in inputs])

    tasks = list(batched(batches, _FACES_PER_TASK, strict=False))
    return head(np.concatenate(thread_map(run_backbone, tasks)))


def build_network(sha256: str, bits: int, batch_size: int) -> tuple[bytes, _EmbeddingHead]:
    """Return the serialized convolutional layers at `bits` precision, and the embedding head."""
    parameters = _read_parameters(sha256)
    backbone, pending_scale = _build_backbone(parameters, bits, batch_size)
    return backbone, _EmbeddingHead(parameters, pending_scale)


@cache_with_lock
def _load_network(sha256: str, bits: int, device: str) -> tuple[Session, _EmbeddingHead]:
    backbone, head = build_network(sha256, bits, 1 if device == "cpu" else -1)
    return create_session(backbone, device), head


def _read_parameters(sha256: str) -> _LayerParameters:
    import onnx

    graph = onnx.load(fetch_weights(sha256)).graph
    tensors = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    parameters = defaultdict(list)
    for node in graph.node:
        parameters[node.op_type].append([tensors[name] for name in node.input if name in tensors])
    return parameters


def _build_backbone(
    parameters: _LayerParameters, bits: int, batch_size: int
) -> tuple[bytes, Floats]:
    """Return the serialized convolutions of `parameters`, and the scale left for the head."""
    [[pixel_mean]], [[pixel_scale]] = parameters["Sub"], parameters["Mul"]
    graph, size = Graph(), ALIGNED_FACE_SIZE
    x = graph.add_node("Transpose", "faces", perm=[0, 3, 1, 2])
    x = graph.add_node("Cast", x, to=FLOAT32)
    # The explicit shape enables shape inference.
    x = graph.add_node("Reshape", x, np.array([batch_size, 3, size, size]))
    x = graph.add_node("Sub", x, pixel_mean)
    pending_scale = np.repeat(pixel_scale, 3)
    layers = zip(
        parameters["Conv"], parameters["BatchNormalization"], parameters["PRelu"], strict=False
    )
    for index, ([kernel], batch_norm, [slope]) in enumerate(layers):
        scale, bias = _fold_batch_norm(batch_norm, epsilon=1e-3)
        input_channels = kernel.shape[1]
        is_depthwise = input_channels == 1
        factors = (
            (scale * pending_scale)[:, None] if is_depthwise else np.outer(scale, pending_scale)
        )
        kernel = kernel * factors[..., None, None]
        stride = 2 if index in _STRIDED_LAYERS else 1
        size //= stride
        pending_scale = 1 - slope.ravel()
        linear_gain = slope.ravel() / pending_scale
        if bits == 8 and input_channels >= _MIN_QUANTIZED_CHANNELS:
            x = _add_quantized_pointwise_layer(graph, x, kernel, bias, linear_gain, size)
        else:
            x = _add_float_layer(graph, x, kernel, bias, linear_gain, stride)
    return graph.serialize({"faces": np.uint8}, x), pending_scale


def _add_float_layer(
    graph: Graph, x: str, kernel: Floats, bias: Floats, linear_gain: Floats, stride: int
) -> str:
    """Compute relu(y) + `linear_gain` * y, where y is the convolution of `x`."""
    group_count = len(kernel) if kernel.shape[1] == 1 else 1
    pads = [kernel.shape[-1] // 2] * 4
    x = graph.add_node("Conv", x, kernel, bias, group=group_count, pads=pads, strides=[stride] * 2)
    relu_output = graph.add_node("Relu", x)
    linear_output = graph.add_node("Conv", x, linear_gain.reshape(-1, 1, 1, 1), group=len(kernel))
    return graph.add_node("Add", linear_output, relu_output)


def _add_quantized_pointwise_layer(
    graph: Graph, x: str, kernel: Floats, bias: Floats, linear_gain: Floats, size: int
) -> str:
    """Apply a 1×1 `_add_float_layer` to `x` in int8, quantizing each face dynamically."""
    matrix = kernel[:, :, 0, 0].T
    scales = np.abs(matrix).max(0).clip(1e-20) / 127
    quantized_matrix = np.rint(matrix / scales).astype(np.int8)
    x = graph.add_node("Transpose", x, perm=[0, 2, 3, 1])
    x = graph.add_node(
        "DynamicQuantizeMatMul", x, quantized_matrix, scales, "", bias, domain=CONTRIB_DOMAIN
    )
    # In the channels-last layout, so that the transpose below fuses with the next layer's reorder.
    x = graph.add_node("Add", graph.add_node("Mul", x, linear_gain), graph.add_node("Relu", x))
    x = graph.add_node("Reshape", x, np.array([1, size, size, len(kernel)]))
    return graph.add_node("Transpose", x, perm=[0, 3, 1, 2])


class _EmbeddingHead:
    """The linear layer, with the batch normalizations before and after it.

    It runs in NumPy, because copying its 26 MB matrix into a session would slow down start-up.
    """

    def __init__(self, parameters: _LayerParameters, pending_scale: Floats) -> None:
        [[self._matrix, self._bias]] = parameters["Gemm"]
        input_norm, output_norm = parameters["BatchNormalization"][-2:]
        scale, shift = _fold_batch_norm(input_norm, epsilon=2e-5)
        self._input_scale = (scale * pending_scale)[:, None, None]
        self._input_shift = shift[:, None, None]
        self._output_scale, self._output_shift = _fold_batch_norm(output_norm, epsilon=2e-5)

    def __call__(self, feature_maps: Floats) -> Floats:
        features = feature_maps * self._input_scale + self._input_shift
        # After a multithreaded product, BLAS threads spin and slow down concurrent callers.
        with single_threaded_blas:
            outputs = features.reshape(len(features), -1) @ self._matrix.T + self._bias
        return np.asarray(outputs * self._output_scale + self._output_shift)

    def add_nodes(self, graph: Graph, feature_maps: str) -> str:
        """Append this layer to `graph` for export, and return the name of its output."""
        x = graph.add_node("Mul", feature_maps, self._input_scale)
        x = graph.add_node("Flatten", graph.add_node("Add", x, self._input_shift))
        x = graph.add_node("Gemm", x, self._matrix, self._bias, transB=1)
        return graph.add_node(
            "Add", graph.add_node("Mul", x, self._output_scale), self._output_shift
        )


def _fold_batch_norm(parameters: list[Floats], epsilon: float) -> tuple[Floats, Floats]:
    """Return the scale and shift of an ONNX BatchNormalization node's `parameters`."""
    gamma, beta, mean, variance = parameters
    scale = np.asarray(gamma / np.sqrt(variance + epsilon), np.float32)
    return scale, beta - mean * scale
