"""Speaker embeddings from the pretrained CAM++ network, on ONNX Runtime."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from persid.core.cache import Arrays
from persid.core.context import RunContext
from persid.core.interfaces import Encoder, Vectors
from persid.core.parallel import thread_map
from persid.core.registry import serializable
from persid.core.sample import AudioSource, Modality, Sample
from persid.core.validation import validate_choice
from persid.features.filter_bank import WINDOW_LENGTH, compute_log_mel
from persid.media.resampling import Waveform
from persid.media.speech_segments import get_speech_duration, load_speech, split_into_chunks
from persid.onnx_models.campplus import run_campplus
from persid.onnx_models.weights import CAMPPLUS

EMBEDDING_SIZE = 192

SECTION_SECONDS = 3.0
"""The longest speech duration of a section in `CamPlusPlus.encode_sections`."""

_MAX_CHUNK_SECONDS = 20.0  # The speech duration of one forward pass.
_MARGIN_SECONDS = 0.1  # The context around each speech segment.
_MIN_SAMPLE_COUNT = 4 * WINDOW_LENGTH  # Statistics pooling needs several frames.


class _EncodedChunk(NamedTuple):
    vector: Vectors
    section_vectors: Vectors  # A chunk that is no longer than a section has none.
    seconds: float


@serializable("campplus")
@dataclass(frozen=True)
class CamPlusPlus(Encoder):
    """The CAM++ speaker encoder. A long recording gets the mean embedding of its chunks.

    Attributes:
        sha256: The checksum of the weights file.
        bits: The precision of the large matrix products, 8 or 32. 32 reproduces the original
            outputs, at half the speed.
        floor_db: The dynamic range of the filter bank. The floor removes the effect of a file's
            level, and of quantization noise in empty bands.
    """

    modality = Modality.VOICE

    sha256: str = CAMPPLUS.sha256
    bits: int = 8
    floor_db: float = 35.0

    def __post_init__(self) -> None:
        validate_choice(self, "bits", 8, 32)

    def encode(self, samples: Sequence[Sample], context: RunContext) -> Vectors:
        """Return the L2-normalized mean of the chunk embeddings of each of `samples`."""
        sums = [
            np.nansum([chunk.vector for chunk in chunks], 0)
            for chunks in self._encode_chunks(samples, context)
        ]
        return _l2_normalize(np.array(sums, np.float32).reshape(-1, EMBEDDING_SIZE))

    def encode_for_enrollment(
        self, samples: Sequence[Sample], context: RunContext
    ) -> tuple[Vectors, Vectors]:
        """Return one embedding for each chunk of `samples`, weighted by its speech duration."""
        chunks = list(chain.from_iterable(self._encode_chunks(samples, context)))
        durations = np.array([chunk.seconds for chunk in chunks], np.float32)
        return np.stack([chunk.vector for chunk in chunks]), durations

    def encode_sections(self, source: AudioSource, context: RunContext) -> tuple[Vectors, Vectors]:
        """Return embeddings of consecutive short sections of `source`, and their speech durations.

        They come from the forward pass of `encode`, so `context.cache` avoids a second one.
        """
        [chunks] = self._encode_chunks([Sample("", voice=source)], context)
        section_counts = np.array([len(chunk.section_vectors) for chunk in chunks])
        durations = [chunk.seconds for chunk in chunks] / section_counts.clip(1)
        vectors = np.concatenate([chunk.section_vectors for chunk in chunks], dtype=np.float32)
        return vectors, durations.repeat(section_counts).astype(np.float32)

    def embed(
        self, waveform: Waveform, floor_db: float | None = None, device: str = "cpu"
    ) -> Vectors:
        """Return the unnormalized output for `waveform`; NaN if it is too short or constant."""
        return np.asarray(self._embed_with_sections(waveform, floor_db, device, 0)[0])

    def _embed_with_sections(
        self, waveform: Waveform, floor_db: float | None, device: str, section_count: int
    ) -> Vectors:
        if len(waveform) < _MIN_SAMPLE_COUNT or waveform.min() == waveform.max():
            return np.full((1, EMBEDDING_SIZE), np.nan, np.float32)
        features = compute_log_mel(waveform, floor_db)
        return run_campplus(features, self.sha256, self.bits, device, section_count)

    def _encode_chunks(
        self, samples: Sequence[Sample], context: RunContext
    ) -> list[list[_EncodedChunk]]:
        """Return the encoded chunks of each of `samples`."""

        def encode_chunk(chunk: AudioSource) -> _EncodedChunk:
            seconds = get_speech_duration(chunk)

            def compute_entry() -> Arrays:
                waveform = load_speech(chunk, context.cache, _MARGIN_SECONDS)
                section_count = (
                    math.ceil(seconds / SECTION_SECONDS) if seconds > SECTION_SECONDS else 0
                )
                vectors = _l2_normalize(
                    self._embed_with_sections(
                        waveform, self.floor_db, context.device, section_count
                    )
                )
                return {"vector": vectors[0].copy(), "sections": vectors[1:].astype(np.float16)}

            key = self, chunk.key, context.device, SECTION_SECONDS
            entry = context.cache.get_or_compute(key, compute_entry, disk=chunk.path is not None)
            return _EncodedChunk(entry["vector"], entry["sections"], seconds)

        chunks_by_sample = [
            split_into_chunks(sample.voice, _MAX_CHUNK_SECONDS)
            for sample in samples
            if sample.voice
        ]
        all_chunks = [chunk for chunks in chunks_by_sample for chunk in chunks]
        encoded_chunks = iter(thread_map(encode_chunk, all_chunks))
        return [[next(encoded_chunks) for _ in chunks] for chunks in chunks_by_sample]


def _l2_normalize(vectors: Vectors) -> Vectors:
    with np.errstate(invalid="ignore"):
        return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))
