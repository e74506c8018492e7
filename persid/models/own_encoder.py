"""Trainers for a custom encoder that needs no training. See docs/own-models.md."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np

from persid.backends.base import Backend
from persid.backends.cosine import CosineGallery
from persid.backends.embedding_recognizer import EmbeddingRecognizer
from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.core.interfaces import Encoder, ModelTrainer
from persid.core.sample import Modality, Sample
from persid.core.validation import validate_choice, validate_minimum
from persid.data.splits import group_labeled_samples
from persid.encoders.adapters import AlignedFaceEncoder, SavedCallable, WaveformEncoder
from persid.encoders.registration import register_class, validate_factory

_MAX_IMPOSTOR_SAMPLE_COUNT = 400
_TAIL_Z_SCORE = NormalDist().inv_cdf(0.99)  # The quantile at which the fitted Gaussian is exact.


def encoder[C: type](type_name: str) -> Callable[[C], C]:
    """Register a class as an encoder that needs no training.

    Its constructor must take plain values, and calling an instance must map an array of inputs to
    one embedding for each.

    Args:
        type_name: The unique name under which a saved model refers to the class.

    Returns:
        A decorator that returns the same class.
    """
    return register_class(type_name, SavedCallable)


@dataclass(frozen=True, kw_only=True)
class _CustomEncoderTrainer(ModelTrainer):
    encoder: Any  # A class decorated with @encoder, or a functools.partial of one.
    file: Path | None = None  # The file's bytes are saved, and passed to the class as `file`.
    scoring: str = "cosine"  # cosine, or head for a ridge classifier

    def __post_init__(self) -> None:
        validate_choice(self, "scoring", "cosine", "head")
        # Building the adapter makes a wrong class or file fail before the data is read.
        _ = self._adapter

    @abstractmethod
    def create_adapter(self, embedder: SavedCallable) -> Encoder:
        """Return the encoder that prepares the inputs of `embedder`."""

    @cached_property
    def _adapter(self) -> Encoder:
        factory: Any = validate_factory(self.encoder, "encoder", SavedCallable)
        try:
            file_argument = {"file": Path(self.file).expanduser().read_bytes()} if self.file else {}
        except OSError as error:
            raise PersidError(f"cannot read {self.file}: {error.strerror}") from error
        return self.create_adapter(factory.func.Saved(factory.keywords | file_argument))

    @property
    def inputs(self) -> frozenset[Modality]:
        """The one modality that the encoder takes."""
        return frozenset({self._adapter.modality})

    def fit(self, samples: Sequence[Sample], context: RunContext) -> EmbeddingRecognizer:
        """Estimate the impostor statistics on `samples`, and enroll their people."""
        backend: Backend = _create_cosine_gallery(self._adapter, samples, context)
        if self.scoring == "head":
            from persid.backends.linear import RidgeBackend  # This module imports torch.

            backend = RidgeBackend()
        return EmbeddingRecognizer(self._adapter, backend).enroll(samples, context)


@dataclass(frozen=True, kw_only=True)
class OwnFaceEncoder(_CustomEncoderTrainer):
    """Applies `encoder` to aligned faces, (batch, 3, size, size), RGB in 0..1."""

    size: int = 112

    requires_landmarks = True

    def create_adapter(self, embedder: SavedCallable) -> Encoder:
        """Return the encoder that aligns faces for `embedder`."""
        validate_minimum(self, 16, "size")
        return AlignedFaceEncoder(embedder, self.size)


@dataclass(frozen=True, kw_only=True)
class OwnVoiceEncoder(_CustomEncoderTrainer):
    """Applies `encoder` to speech, (1, samples), at 16 kHz and in -1..1."""

    piece: float = 20.0  # Longest chunk that is embedded at once, in seconds.

    def create_adapter(self, embedder: SavedCallable) -> Encoder:
        """Return the encoder that splits speech into chunks for `embedder`."""
        validate_minimum(self, 1, "piece")
        return WaveformEncoder(embedder, self.piece)


def _create_cosine_gallery(
    encoder: Encoder, samples: Sequence[Sample], context: RunContext
) -> CosineGallery:
    """Return an empty gallery with the impostor statistics of `encoder` on `samples`."""
    groups = list(group_labeled_samples(samples, encoder.modality).values())
    groups = groups[:_MAX_IMPOSTOR_SAMPLE_COUNT]
    samples_per_person = _MAX_IMPOSTOR_SAMPLE_COUNT // max(1, len(groups))
    sample_subset = [
        sample
        for group in groups
        for sample in group[:: math.ceil(len(group) / samples_per_person)]
    ]
    embeddings = encoder.encode(sample_subset, context) if sample_subset else np.zeros((0, 1))
    is_valid = np.isfinite(embeddings[:, 0])
    people = np.array([sample.person for sample in sample_subset])[is_valid]
    if (person_count := len(set(people))) < 2:
        raise PersidError(
            f"training requires a usable {encoder.modality} of at least two people, "
            f"got {person_count}"
        )
    cosines = (embeddings[is_valid] @ embeddings[is_valid].T)[people[:, None] != people]
    # Cosines are compressed near 1, so their tail is fitted after Fisher's z-transformation. It is
    # widened to a prediction interval, because the mean comes from few people.
    fisher_z = np.arctanh(cosines.clip(-1 + 1e-6, 1 - 1e-6))
    interval_factor = math.sqrt((person_count + 1) / (person_count - 1))
    tail_cosine = np.tanh(fisher_z.mean() + _TAIL_Z_SCORE * fisher_z.std() * interval_factor)
    impostor_std = max(float(tail_cosine - cosines.mean()) / _TAIL_Z_SCORE, 1e-6)
    return CosineGallery(float(cosines.mean()), impostor_std)
