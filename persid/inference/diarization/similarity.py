"""Embeddings of short windows, and the scale that makes their similarity model-independent."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import batched

import numpy as np
from numpy.typing import NDArray

from persid.core.cache import Cache
from persid.core.context import RunContext
from persid.core.interfaces import Recognizer, Vectors
from persid.core.sample import AudioSource, Modality, Sample
from persid.encoders.campplus import CamPlusPlus
from persid.media.resampling import Waveform

Floats = NDArray[np.floating]
Ints = NDArray[np.int64]

_MAX_DIMENSIONS = 2048
_BATCH_SIZE = 64
_SPEED_FACTOR = 1.2  # A speed perturbation this large turns a voice into another speaker's.
_MIN_SEPARATION = 0.005
_MAX_ESTIMATION_WINDOWS = 48


def embed_waveforms(recognizer: Recognizer, waveforms: Sequence[Waveform]) -> Vectors:
    """Return an L2-normalized vector for each of `waveforms`, or NaN if it cannot be encoded.

    The vectors are the embeddings of `recognizer`, or its gallery scores if it has no encoder.
    """
    context = RunContext(cache=Cache(max_memory_bytes=0))  # No window is encoded twice.
    encoder = recognizer.encoders.get(Modality.VOICE)
    batches = []
    for batch in batched(waveforms, _BATCH_SIZE, strict=False):
        samples = [Sample("", voice=AudioSource.from_array(waveform)) for waveform in batch]
        if encoder:
            batches.append(_apply_count_sketch(encoder.encode(samples, context)))
        else:
            batches.append(_compute_score_vectors(recognizer, samples, context))
    vectors = np.concatenate(batches, dtype=np.float32)
    with np.errstate(invalid="ignore"):
        return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def _compute_score_vectors(
    recognizer: Recognizer, samples: Sequence[Sample], context: RunContext
) -> Vectors:
    """Return the centered scores of `samples`, with the enrolled people as anchor models."""
    scores = recognizer.score(samples, context)
    # A log-likelihood ratio has an absolute zero. As an extra column, it separates an unknown
    # speaker even if only one person is enrolled.
    values = np.ma.masked_invalid(np.pad(scores.values, [(0, 0), (0, int(scores.calibrated))]))
    centered_scores = (values - values.mean(1, keepdims=True) + 1e-6).filled(0)
    return np.where(scores.get_top_indices()[:, None] >= 0, centered_scores, np.nan)


def _apply_count_sketch(vectors: Vectors) -> Vectors:
    """Reduce `vectors` to `_MAX_DIMENSIONS`, approximately preserving their dot products.

    This lets the supervectors of hours of speech fit in memory.
    """
    size = vectors.shape[1]
    if size <= _MAX_DIMENSIONS:
        return vectors
    signed_vectors = np.pad(
        vectors * _create_random_signs(size), [(0, 0), (0, -size % _MAX_DIMENSIONS)]
    )
    return np.asarray(signed_vectors.reshape(len(vectors), -1, _MAX_DIMENSIONS).sum(1))


@cache
def _create_random_signs(sign_count: int) -> Vectors:
    return np.random.default_rng(0).choice(np.array([-1, 1], np.float32), sign_count)


@dataclass(frozen=True)
class SimilarityScale:
    """The typical cosines of two full-length windows with the same recording conditions."""

    same_speaker: float
    different_speaker: float

    @property
    def separation(self) -> float:
        """The difference between the two typical cosines, which is positive."""
        return max(self.same_speaker - self.different_speaker, _MIN_SEPARATION)

    def normalize_cosines(self, cosines: Floats) -> Floats:
        """Map `cosines` to similarities of about 1 for one speaker and 0 for two."""
        return (cosines - self.different_speaker) / self.separation

    def compute_duration_gains(self, sizes: Floats) -> Floats:
        """Return the factors that compensate vectors for their `sizes`, in full-length windows.

        Less speech gives a noisier vector, and so a lower cosine with every other vector.
        """
        return np.asarray(np.sqrt(self.same_speaker + (1 - self.same_speaker) / sizes))


_CAMPPLUS_SCALE = SimilarityScale(0.62, 0.2)


def has_pretrained_voice_encoder(recognizer: Recognizer) -> bool:
    """Return whether `recognizer` encodes voices with the pretrained CAM++."""
    return isinstance(recognizer.encoders.get(Modality.VOICE), CamPlusPlus)


class SimilarityScaleEstimator:
    """Estimates the scale on the recording itself, unless the encoder's scale is known.

    The two halves of a window form a same-speaker pair. After speed perturbation of one half,
    they form a different-speaker pair with the same room and microphone.
    """

    def __init__(self, recognizer: Recognizer) -> None:
        self._recognizer = recognizer
        self._is_known = has_pretrained_voice_encoder(recognizer)
        self._cosines: list[Floats] = []

    def add_window(self, waveform: Waveform) -> None:
        """Measure the two cosines of `waveform`, until enough windows have been measured."""
        if self._is_known or len(self._cosines) >= _MAX_ESTIMATION_WINDOWS:
            return
        first_half, second_half = np.array_split(waveform, 2)
        length = round(len(second_half) * _SPEED_FACTOR ** (-1) ** len(self._cosines))
        perturbed_half = np.fft.irfft(np.fft.rfft(second_half), length).astype(np.float32)
        vectors = embed_waveforms(self._recognizer, [first_half, second_half, perturbed_half])
        if np.isfinite(vectors).all():
            self._cosines.append(vectors[1:] @ vectors[0])

    def estimate_scale(self) -> SimilarityScale:
        """Return the scale of the windows added so far, or that of CAM++ if there are none."""
        if not self._cosines:
            return _CAMPPLUS_SCALE
        same_cosine, different_cosine = np.median(self._cosines, 0).clip(0.01).tolist()
        # A full window has half the noise of its halves (the Spearman-Brown formula).
        return SimilarityScale(
            2 * same_cosine / (1 + same_cosine), 2 * different_cosine / (1 + same_cosine)
        )
