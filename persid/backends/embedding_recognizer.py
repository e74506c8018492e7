"""Recognizers that consist of a shared encoder and a backend over its embeddings."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, override

import numpy as np
from numpy.typing import ArrayLike

from persid.backends.base import Backend, PersonEmbeddings
from persid.backends.cosine import CosineGallery
from persid.backends.pseudo_impostors import PseudoImpostorGenerator
from persid.core.context import RunContext
from persid.core.interfaces import EmbeddingStatistics, Encoder, Recognizer, Vectors
from persid.core.registry import serializable
from persid.core.sample import Modality, Sample
from persid.core.scores import Scores
from persid.data.splits import group_labeled_samples
from persid.media.speech_segments import get_speech_duration

# Saved template names contain this value. It cannot collide, because no name has a line break.
_PSEUDO_IMPOSTOR_SUFFIX = "\nmade up"
_BATCH_SIZE = 64  # The number of samples whose embeddings are in memory at a time.


@dataclass(frozen=True)
class EncoderRecognizer(Recognizer):
    """The base class of recognizers that score a sample by its embedding."""

    encoder: Encoder

    @property
    @override
    def inputs(self) -> frozenset[Modality]:
        return frozenset({self.encoder.modality})

    @property
    @override
    def encoders(self) -> Mapping[Modality, Encoder]:
        return {self.encoder.modality: self.encoder}

    @override
    def score(self, samples: Sequence[Sample], context: RunContext) -> Scores:
        values, modality = np.full((len(samples), len(self.people)), np.nan), self.encoder.modality
        indices = [index for index, sample in enumerate(samples) if sample.has_modality(modality)]
        for start in range(0, len(indices) if self.people else 0, _BATCH_SIZE):
            batch_indices = indices[start : start + _BATCH_SIZE]
            batch = [samples[index] for index in batch_indices]
            seconds = [get_speech_duration(sample.voice) if sample.voice else 0 for sample in batch]
            vectors = self.encoder.encode(batch, context)
            values[batch_indices] = self.score_embeddings(modality, vectors, seconds).values
        return Scores(self.people, values)

    @override
    def score_embeddings(
        self, modality: Modality, vectors: Vectors, seconds: ArrayLike | None = None
    ) -> Scores:
        values = np.full((len(vectors), len(self.people)), np.nan)
        if self.people and (is_valid := np.isfinite(vectors[:, 0])).any():
            if seconds is not None:
                seconds = np.broadcast_to(seconds, len(vectors))[is_valid]
            values[is_valid] = np.asarray(self._score_valid_embeddings(vectors[is_valid], seconds))
        return Scores(self.people, values)

    @abstractmethod
    def _score_valid_embeddings(self, vectors: Vectors, seconds: ArrayLike | None) -> ArrayLike:
        """Map finite `vectors` of shape (count, dimensions) to scores of shape (count, people)."""


@serializable("embedding_recognizer")
@dataclass(frozen=True)
class EmbeddingRecognizer(EncoderRecognizer):
    """An encoder and a backend. To fit one, enroll the training samples into an empty backend."""

    backend: Backend
    # Adds a background class of pseudo-impostors for each enrolled person.
    negative_generator: PseudoImpostorGenerator | None = None

    @property
    @override
    def people(self) -> tuple[str, ...]:
        return self.backend.people

    @cached_property
    @override
    def without_pseudo_impostors(self) -> Recognizer:
        if not self.negative_generator:
            return self
        negative_names = (person + _PSEUDO_IMPOSTOR_SUFFIX for person in self.people)
        return EmbeddingRecognizer(self.encoder, self.backend.remove(*negative_names))

    @property
    @override
    def impostor_means(self) -> Vectors | float:
        if isinstance(self.backend, CosineGallery) and self.people:
            return self.backend.impostor_means
        return 0.0

    @override
    def get_embedding_statistics(self, modality: Modality) -> EmbeddingStatistics:
        return self.backend.embedding_statistics

    @override
    def enroll(self, samples: Sequence[Sample], context: RunContext) -> Self:
        samples_by_person = group_labeled_samples(samples, self.encoder.modality)
        enrolled_people = {
            name.removesuffix(_PSEUDO_IMPOSTOR_SUFFIX) for name in self.backend.templates
        }
        person_count = len(samples_by_person.keys() | enrolled_people)
        template_count = person_count * (2 if self.negative_generator else 1)
        batches = encode_people(self.encoder, samples_by_person, context, self.negative_generator)
        return replace(self, backend=self.backend.enroll(batches, template_count))

    @override
    def remove(self, *people: str) -> Self:
        negative_names = (person + _PSEUDO_IMPOSTOR_SUFFIX for person in people)
        return replace(self, backend=self.backend.remove(*people, *negative_names))

    @override
    def rename(self, old_name: str, new_name: str) -> Self:
        suffix = _PSEUDO_IMPOSTOR_SUFFIX
        backend = self.backend.rename(old_name, new_name)
        return replace(self, backend=backend.rename(old_name + suffix, new_name + suffix))

    def _score_valid_embeddings(self, vectors: Vectors, seconds: ArrayLike | None) -> ArrayLike:
        return self.backend.score(vectors)


def encode_people(
    encoder: Encoder,
    samples_by_person: Mapping[str, Sequence[Sample]],
    context: RunContext,
    negative_generator: PseudoImpostorGenerator | None = None,
) -> Iterator[PersonEmbeddings]:
    """Yield the finite embeddings of `samples_by_person`, each followed by its pseudo-impostors."""
    groups = context.track_progress(samples_by_person.items(), "Enrolling", len(samples_by_person))
    for person, samples in groups:
        background = samples[0].background
        for start in range(0, len(samples), _BATCH_SIZE):
            batch = samples[start : start + _BATCH_SIZE]
            vectors, weights = encoder.encode_for_enrollment(batch, context)
            if (is_valid := np.isfinite(vectors[:, 0])).any():
                yield PersonEmbeddings(person, background, vectors[is_valid], weights[is_valid])
        if negative_generator and not background:
            vectors = encoder.encode(negative_generator(samples, context), context)
            if len(vectors := vectors[np.isfinite(vectors[:, 0])]):
                weights = np.ones(len(vectors), np.float32)
                yield PersonEmbeddings(person + _PSEUDO_IMPOSTOR_SUFFIX, True, vectors, weights)
