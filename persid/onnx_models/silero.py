"""The Silero VAD network, with the weights of the ONNX file in the `silero-vad` package.

The published graph computes the STFT as a convolution, and convolves each frame separately. An FFT,
and matrix products over all frames at once, give the same probabilities four times as fast.
"""

from importlib.metadata import distribution
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from persid.onnx_models.graph_builder import Graph, StateDict
from persid.onnx_models.runtime import Session, cache_with_lock, create_session

FRAME_SIZE = 512
"""The number of samples per speech probability: 32 ms at 16 kHz."""

CONTEXT_LENGTH = 64
"""The number of preceding samples that the network receives with each frame."""

_FFT_SIZE, _HOP_LENGTH = 256, 128
# The factor cancels that of an orthonormal FFT, which NumPy computes in single precision.
_WINDOW = (np.hanning(_FFT_SIZE + 1)[:-1] * np.sqrt(_FFT_SIZE)).astype(np.float32)
_CONV_STRIDES = (1, 2, 2, 1)
_STATE_SIZE = 128


class SileroNetwork:
    """A stateful network for one audio stream; its LSTM state persists between calls."""

    def __init__(self) -> None:
        """Start a stream with zero state."""
        self._hidden_state = self._cell_state = np.zeros((1, 1, _STATE_SIZE), np.float32)
        self._context = np.zeros(CONTEXT_LENGTH, np.float32)

    def __call__(self, waveform: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the speech probability of each frame of `waveform`, which holds whole frames."""
        if not len(waveform):
            return waveform
        frames = waveform.reshape(-1, FRAME_SIZE)
        contexts = np.vstack([self._context, frames[:, -CONTEXT_LENGTH:]])
        self._context = contexts[-1]
        reflections = frames[:, -2 : -2 - CONTEXT_LENGTH : -1]
        padded_frames = np.hstack([contexts[:-1], frames, reflections], dtype=np.float32)
        windows = sliding_window_view(padded_frames, _FFT_SIZE, 1)[:, ::_HOP_LENGTH]
        spectra = np.abs(np.fft.rfft(windows * _WINDOW, norm="ortho"))
        probabilities, self._hidden_state, self._cell_state = _load_session().run(
            None, {"spectra": spectra, "h": self._hidden_state, "c": self._cell_state}
        )
        return np.ravel(probabilities)


def get_model_path() -> Path:
    """Locate the model file without importing `silero_vad`.

    That import would load torch and limit it to one thread for the whole process.
    """
    relative_path = "silero_vad/data/silero_vad_16k_sequence.onnx"
    return Path(str(distribution("silero-vad").locate_file(relative_path)))


@cache_with_lock
def _load_session() -> Session:
    """Build the network from spectra of shape (frames, 4, bins) and the LSTM state."""
    import onnx

    tensors = onnx.load(get_model_path()).graph.initializer
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}
    graph = Graph()
    steps = [graph.add_node("Gather", "spectra", np.array(index), axis=1) for index in range(4)]
    for layer_index, stride in enumerate(_CONV_STRIDES):
        steps = _add_conv(graph, weights, f"encoder.{layer_index}", steps, stride)
    sequence = graph.add_node("Unsqueeze", *steps, np.array([1]))
    lstm_weights = [array for name, array in weights.items() if "LSTM" in name]
    outputs, *state = graph.add_multi_output_node(
        "LSTM", 3, sequence, *lstm_weights, "", "h", "c", hidden_size=_STATE_SIZE
    )
    features = graph.add_node("Flatten", graph.add_node("Relu", outputs))
    logits = graph.add_node("Gemm", features, weights["output.weight"][0], weights["output.bias"])
    input_dtypes = dict.fromkeys(("spectra", "h", "c"), np.float32)
    return create_session(graph.serialize(input_dtypes, graph.add_node("Sigmoid", logits), *state))


def _add_conv(
    graph: Graph, weights: StateDict, layer_name: str, steps: list[str], stride: int
) -> list[str]:
    """Apply a zero-padded convolution of width 3 and a ReLU to `steps`, each (frames, channels)."""
    kernel, bias = weights[f"{layer_name}.weight"], weights[f"{layer_name}.bias"]
    output_steps = []
    for center in range(0, len(steps), stride):
        start, stop = max(center - 1, 0), min(center + 2, len(steps))
        taps = kernel.T[start - center + 1 : stop - center + 1].reshape(-1, len(kernel))
        inputs = graph.add_node("Concat", *steps[start:stop], axis=1)
        output_steps.append(graph.add_node("Relu", graph.add_node("Gemm", inputs, taps, bias)))
    return output_steps
