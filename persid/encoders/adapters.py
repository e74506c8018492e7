"""Encoders that apply any network or callable to aligned faces or to waveforms."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, ClassVar, Protocol

import numpy as np

from persid.core.cache import Arrays
from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.core.interfaces import Encoder, Vectors
from persid.core.registry import serializable
from persid.core.sample import SAMPLE_RATE, AudioSource, Modality, Sample
from persid.encoders.sface import load_aligned_faces
from persid.media.speech_segments import get_speech_duration, load_speech, split_into_chunks

MIN_WAVEFORM_LENGTH = SAMPLE_RATE // 2
"""A shorter waveform is repeated to this many samples, because few networks accept it."""

_FACE_BATCH_SIZE = 32


class Embedder(Protocol):
    """A function from input arrays to embeddings that can be saved with a model."""

    def embed(self, inputs: Vectors, device: str) -> Vectors:
        """Map `inputs`, shaped (batch, ...), to embeddings shaped (batch, dimensions)."""


@dataclass(frozen=True)
class SavedCallable:
    """An embedder that needs no training. Each `@encoder` class has a serializable subclass."""

    architecture: ClassVar[type]

    settings: Mapping[str, Any]  # The constructor's arguments.

    def embed(self, inputs: Vectors, device: str) -> Vectors:
        """Call the user's object on `inputs`. It selects its own device."""
        try:
            embeddings = np.asarray(self._instance(inputs), np.float32)
            if embeddings.ndim < 2 or len(embeddings) != len(inputs):
                raise ValueError(f"expected one row for each input, got shape {embeddings.shape}")
        except Exception as error:
            class_name, cause = self.architecture.__name__, " ".join(str(error).split())
            raise PersidError(
                f"{class_name} cannot embed a batch of shape {inputs.shape}: {cause}"
            ) from error
        return embeddings.reshape(len(inputs), -1)

    @cached_property
    def _instance(self) -> Callable[[Vectors], Any]:
        return self.architecture(**deepcopy(dict(self.settings)))

    def __getstate__(self) -> dict[str, Any]:
        return {"settings": self.settings}  # `_instance` may not be picklable.


@dataclass(frozen=True)
class _EmbedderAdapter(Encoder):
    embedder: Embedder

    def _get_cached_embedding(
        self, source_key: str, compute_embedding: Callable[[], Vectors], context: RunContext
    ) -> Vectors:
        """Return the normalized result of `compute_embedding`, which the folds of one run share.

        It is not cached on disk, because the user's code may change between runs.
        """

        def compute_entry() -> Arrays:
            return {"embedding": normalize_embeddings(compute_embedding())}

        key = self._instance_id, source_key
        return context.cache.get_or_compute(key, compute_entry, disk=False)["embedding"]

    @cached_property
    def _instance_id(self) -> str:
        return uuid.uuid4().hex


@serializable("aligned_face_encoder")
@dataclass(frozen=True)
class AlignedFaceEncoder(_EmbedderAdapter):
    """Embeds RGB faces in 0..1 that are aligned to the ArcFace landmark template."""

    modality = Modality.FACE

    image_size: int

    def encode(self, samples: Sequence[Sample], context: RunContext) -> Vectors:
        """Return a unit embedding for each of `samples`, or NaN for a blank image."""

        @cache
        def embed_batch(batch_index: int) -> Vectors:
            start = batch_index * _FACE_BATCH_SIZE
            batch = samples[start : start + _FACE_BATCH_SIZE]
            faces = load_aligned_faces(batch, self.image_size, context.cache)
            inputs = np.divide(faces, 255, dtype=np.float32)
            has_contrast = np.ptp(faces, axis=(2, 3)).any(1)[:, None]
            return np.where(has_contrast, self.embedder.embed(inputs, context.device), np.nan)

        def embed_face(index: int) -> Vectors:
            batch_index, row = divmod(index, _FACE_BATCH_SIZE)
            return embed_batch(batch_index)[row]

        keys = [sample.face.key for sample in samples if sample.face]
        return np.stack(
            [
                self._get_cached_embedding(key, partial(embed_face, index), context)
                for index, key in enumerate(keys)
            ]
        )


@serializable("wave_encoder")
@dataclass(frozen=True)
class WaveformEncoder(_EmbedderAdapter):
    """Embeds speech in chunks of at most `chunk_seconds`, and averages their embeddings."""

    modality = Modality.VOICE

    chunk_seconds: float

    def encode(self, samples: Sequence[Sample], context: RunContext) -> Vectors:
        """Return a unit embedding for each of `samples`, or NaN for silence."""
        chunk_embeddings = (self.encode_for_enrollment([sample], context)[0] for sample in samples)
        return normalize_embeddings(np.stack([np.nansum(rows, 0) for rows in chunk_embeddings]))

    def encode_for_enrollment(
        self, samples: Sequence[Sample], context: RunContext
    ) -> tuple[Vectors, Vectors]:
        """Return an embedding per chunk of `samples`, weighted by its length / `chunk_seconds`."""
        chunks = [
            chunk
            for sample in samples
            if sample.voice
            for chunk in split_into_chunks(sample.voice, self.chunk_seconds)
        ]
        embeddings = [
            self._get_cached_embedding(
                chunk.key, partial(self._embed_chunk, chunk, context), context
            )
            for chunk in chunks
        ]
        weights = [get_speech_duration(chunk) / self.chunk_seconds for chunk in chunks]
        return np.stack(embeddings), np.array(weights, np.float32)

    def _embed_chunk(self, chunk: AudioSource, context: RunContext) -> Vectors:
        waveform = load_speech(chunk, context.cache)
        batch = np.resize(waveform, (1, max(len(waveform), MIN_WAVEFORM_LENGTH)))
        [embedding] = self.embedder.embed(batch, context.device)
        has_signal = waveform.size > 0 and np.ptp(waveform) > 0
        return embedding if has_signal else embedding * np.nan


def normalize_embeddings(embeddings: Vectors) -> Vectors:
    """Scale `embeddings` to unit length. A zero vector becomes NaN, which means unscored."""
    with np.errstate(invalid="ignore"):
        return np.asarray(embeddings / np.linalg.norm(embeddings, axis=-1, keepdims=True))
