"""The pyannote segmentation network (Plaquet and Bredin, 2023), on ONNX Runtime."""

import numpy as np
from numpy.typing import NDArray

from persid.onnx_models.runtime import Session, cache_with_lock, create_session
from persid.onnx_models.weights import SEGMENTATION, fetch_weights

POWERSET_CLASSES = np.array(
    [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1], [0, 1, 1]], np.float32
)
"""Which of the three local speakers are active in each of the network's seven classes."""

_HOP_LENGTH, _RECEPTIVE_FIELD = 270, 991  # Both describe an output frame, in samples.


@cache_with_lock
def load_segmentation_session() -> Session:
    """Return the network's session, downloading the weights if they are missing."""
    return create_session(fetch_weights(SEGMENTATION.sha256))


def run_segmentation(waveforms: NDArray[np.float32], frame_size: int) -> NDArray[np.float32]:
    """Return the probabilities of `POWERSET_CLASSES` for each frame of `frame_size` samples.

    `waveforms` has shape (chunks, samples), with about ten seconds a chunk. The result has shape
    (chunks, frames, classes).
    """
    # The epsilon of the network's own normalization is too large for very quiet audio.
    normalized_waveforms = waveforms / (waveforms.std(1, keepdims=True) + 1e-9)
    [log_probabilities] = load_segmentation_session().run(
        None, {"input_values": normalized_waveforms[:, None]}
    )
    centers = (np.arange(waveforms.shape[1] // frame_size) + 0.5) * frame_size
    indices = np.rint((centers - _RECEPTIVE_FIELD // 2) / _HOP_LENGTH).astype(int)
    return np.asarray(np.exp(log_probabilities.take(indices, axis=1, mode="clip")))
