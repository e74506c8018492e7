"""Model-independent sample quality in [0, 1], which scales the d′ of the calibration."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from persid.core.cache import Arrays, Cache
from persid.core.context import RunContext
from persid.core.sample import SAMPLE_RATE, AudioSource, ImageSource, Modality, Sample
from persid.core.scores import Floats
from persid.media.face_crops import crop_inner_face
from persid.media.speech_segments import get_speech_duration, load_speech, split_into_chunks

_FACE_SIZE = 80
_FRAME_LENGTH = SAMPLE_RATE // 20
_MAX_ANALYZED_SECONDS = 60  # The speech duration from which the noise is estimated.

# Each of these values halves the quality.
_HALF_QUALITY_SECONDS = 2.0
_HALF_QUALITY_BLUR = 4.0  # The ratio of coarse detail to fine detail.
_HALF_QUALITY_NOISE = 0.4  # Noise amplitude relative to the speech, or to the coarse detail.


def compute_quality(
    samples: Sequence[Sample], inputs: frozenset[Modality], context: RunContext
) -> Floats:
    """Return each sample's highest quality among the modalities `inputs`; 0 if it has none."""

    def get_quality(source: ImageSource | AudioSource) -> float:
        measure_source = partial(_measure_source, source, context.cache)
        arrays = context.cache.get_or_compute(("quality", source.key), measure_source, disk=False)
        return float(arrays["quality"])

    def list_sources(sample: Sample) -> list[ImageSource | AudioSource]:
        sources = {Modality.FACE: sample.face, Modality.VOICE: sample.voice}
        return [source for modality in inputs if (source := sources[modality])]

    return np.array(
        [max(map(get_quality, list_sources(input_sample)), default=0.0) for input_sample in samples]
    )


def _measure_source(source: ImageSource | AudioSource, cache: Cache) -> Arrays:
    if isinstance(source, ImageSource):
        return {"quality": np.array(compute_face_quality(crop_inner_face(source, cache)))}
    waveform = load_speech(split_into_chunks(source, _MAX_ANALYZED_SECONDS)[0], cache)
    return {"quality": np.array(compute_voice_quality(waveform, get_speech_duration(source)))}


def compute_face_quality(pixels: np.ndarray) -> float:
    """Return a quality that decreases with blur and noise, for `pixels` shaped (3, 80, 80)."""
    gray_pixels = pixels.sum(0, dtype=np.float32) / (3 * 255)

    def measure_detail(block_size: int) -> float:
        pooled_pixels = gray_pixels.reshape(
            _FACE_SIZE // block_size, block_size, -1, block_size
        ).mean((1, 3))
        return float(sum(np.abs(np.diff(pooled_pixels, 2, axis)).mean() for axis in (0, 1))) + 1e-4

    # The median of a high-pass residual, scaled to the σ of white noise.
    noise_std = np.median(np.abs(np.diff(np.diff(gray_pixels, 2, 0), 2, 1))) / (6 * 0.6745)
    fine_detail, coarse_detail = measure_detail(2), measure_detail(8)
    blur, noise = (
        coarse_detail / fine_detail / _HALF_QUALITY_BLUR,
        noise_std / coarse_detail / _HALF_QUALITY_NOISE,
    )
    return float(1 / (1 + blur**4 + noise**2))


def compute_voice_quality(waveform: np.ndarray, speech_seconds: float) -> float:
    """Return a quality that increases with `speech_seconds` and decreases with noise."""
    frame_count = len(waveform) // _FRAME_LENGTH
    powers = waveform[: frame_count * _FRAME_LENGTH].reshape(-1, _FRAME_LENGTH).var(1)
    if not (powers := powers[powers > 0]).size:
        return 0.0
    noise_ratio = np.quantile(powers, 0.05) / powers.mean()
    noise_penalty = 1 + noise_ratio / _HALF_QUALITY_NOISE**2
    return float(compute_duration_quality(speech_seconds) / noise_penalty)


def compute_duration_quality(speech_seconds: ArrayLike) -> Floats:
    """Return the quality of `speech_seconds` of noise-free speech."""
    return np.asarray(np.divide(speech_seconds, np.add(speech_seconds, _HALF_QUALITY_SECONDS)))
