"""The face-quality measure that decides whether a face can be identified.

Severely degraded faces resemble each other regardless of identity, so their scores do not follow
the impostor distribution that the thresholds assume. The quality is the encoder's relative feature
norm, attenuated for heavy blur, which the norm alone does not reveal.
"""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from persid.core.cache import Cache
from persid.core.context import RunContext
from persid.core.interfaces import Encoder, Vectors
from persid.core.sample import ImageSource, Sample
from persid.media.face_crops import align_face, crop_face

MIN_FACE_QUALITY = 1.0
"""The lowest quality at which a face is scored, enrolled or clustered."""

_FULL_SHARPNESS = 0.2  # The approximate sharpness of an in-focus face that is 12 pixels wide.

_ANALYSIS_SIZE = 56
_HANN_WINDOW = np.outer(*[np.hanning(_ANALYSIS_SIZE)] * 2)
_FREQUENCY_Y, _FREQUENCY_X = np.meshgrid(
    *[np.fft.fftfreq(_ANALYSIS_SIZE, 1 / _ANALYSIS_SIZE)] * 2, indexing="ij"
)
_FREQUENCY = np.hypot(_FREQUENCY_X, _FREQUENCY_Y)  # In cycles per face.
_COARSE_BAND, _FINE_BAND = (
    (low_frequency <= _FREQUENCY) & (2 * low_frequency > _FREQUENCY) for low_frequency in (2, 8)
)
_FINE_WAVE_VECTORS = np.stack([_FREQUENCY_X[_FINE_BAND], _FREQUENCY_Y[_FINE_BAND]])


def assess_faces(
    encoder: Encoder, samples: Sequence[Sample], context: RunContext, *, augment: bool = False
) -> tuple[Vectors, Vectors]:
    """Return the embedding and the quality of each sample's face, however low the quality.

    `augment` selects test-time augmentation for the embeddings and does not affect the quality.
    """
    # This serial step comes first, while the detection of the next batch occupies the other cores.
    sharpness = np.array(
        [_compute_sharpness(sample.face, context.cache) for sample in samples if sample.face],
        np.float32,
    )
    embeddings, relative_norms = encoder.encode_with_norms(samples, context, augment=augment)
    return embeddings, relative_norms * np.minimum(1, sharpness / _FULL_SHARPNESS)


def format_low_quality_note(name: str) -> str:
    """Return the note for the file or sample `name`, whose face is below `MIN_FACE_QUALITY`."""
    return f"{name}: face quality is too low to identify (blurred, pixelated, noisy or compressed)"


def _compute_sharpness(face: ImageSource, cache: Cache) -> float:
    """Return the ratio of fine to coarse gradient energy of `face`, independent of its size.

    Fine gradients are measured in their weakest direction, because motion blurs only one.
    """
    pixels = align_face(face, cache) if face.landmarks else crop_face(face, cache)
    image = Image.fromarray(pixels).convert("L")
    size = _ANALYSIS_SIZE, _ANALYSIS_SIZE
    gray_pixels = np.asarray(image.resize(size, Image.Resampling.BICUBIC), np.float64)
    power = np.abs(np.fft.fft2((gray_pixels - gray_pixels.mean()) * _HANN_WINDOW)) ** 2
    structure_tensor = (_FINE_WAVE_VECTORS * power[_FINE_BAND]) @ _FINE_WAVE_VECTORS.T
    coarse_energy = power[_COARSE_BAND] @ _FREQUENCY[_COARSE_BAND] ** 2
    return float(2 * np.linalg.eigvalsh(structure_tensor)[0] / (coarse_energy + 1e-9))
