"""The abstract encoder, recognizer and trainer that every model implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.core.sample import Modality, Sample
from persid.core.scores import Scores

Vectors = NDArray[np.float32]


class EmbeddingStatistics(NamedTuple):
    """The distribution of cosine similarities between embeddings of different people."""

    center: Vectors | float  # The vector subtracted from both embeddings before scoring.
    impostor_mean: float  # The mean over pairs with the same recording conditions.
    impostor_std: float
    # If narrowband impostors have higher cosines, this maps a false accept rate and speech
    # durations to the threshold for two narrowband recordings of each duration.
    compute_narrowband_thresholds: Callable[[float, Vectors], Vectors] | None = None


class Encoder(ABC):
    """A map from faces or voices to embeddings.

    Subclasses are frozen dataclasses marked `@serializable`. They receive only samples that have
    their modality.
    """

    @property
    @abstractmethod
    def modality(self) -> Modality:
        """The modality that this encoder reads."""

    @property
    def rejects_low_quality(self) -> bool:
        """Whether `encode` has its own quality gate, which replaces that of the calibration."""
        return False

    @abstractmethod
    def encode(self, samples: Sequence[Sample], context: RunContext) -> Vectors:
        """Return the embeddings of `samples`, one row each, with L2 norms of about 1.

        A row is NaN if its sample has no usable face or speech.
        """

    def encode_for_enrollment(
        self, samples: Sequence[Sample], context: RunContext
    ) -> tuple[Vectors, Vectors]:
        """Return any number of embeddings of one person's `samples`, and a weight for each."""
        return self.encode(samples, context), np.ones(len(samples), np.float32)

    def encode_with_augmentation(self, samples: Sequence[Sample], context: RunContext) -> Vectors:
        """Encode `samples` with test-time augmentation, which is too slow for bulk embedding."""
        return self.encode(samples, context)

    def encode_with_norms(
        self, samples: Sequence[Sample], context: RunContext, *, augment: bool = False
    ) -> tuple[Vectors, Vectors]:
        """Return the embeddings of `samples`, whatever their quality, and their feature norms.

        Each norm is relative to the smallest one at which an embedding identifies a person.
        `augment` enables test-time augmentation.
        """
        encode_samples = self.encode_with_augmentation if augment else self.encode
        return encode_samples(samples, context), np.ones(len(samples), np.float32)

    def remove_nuisance(self, vectors: Vectors) -> Vectors:
        """Project directions unrelated to identity out of `vectors`, without renormalizing."""
        return vectors

    def detect_non_faces(self, samples: Sequence[Sample], context: RunContext) -> list[bool]:
        """Return whether each image of `samples` is an outlier relative to the training faces."""
        return [False] * len(samples)


class Recognizer(ABC):
    """A fitted model that scores samples against a gallery.

    Subclasses are frozen dataclasses marked `@serializable`, and depend on neither Lightning nor
    Hydra. They receive preprocessed samples, whose files are known to decode.
    """

    @property
    @abstractmethod
    def people(self) -> tuple[str, ...]:
        """The enrolled names, in natural sort order."""

    @property
    @abstractmethod
    def inputs(self) -> frozenset[Modality]:
        """The modalities that this recognizer reads."""

    @property
    def encoders(self) -> Mapping[Modality, Encoder]:
        """The encoder of each modality; empty for a model that scores frames directly."""
        return {}

    @property
    def calibrated(self) -> bool:
        """Whether the scores are log-likelihood ratios with decision thresholds."""
        return False

    @property
    def requires_negatives(self) -> bool:
        """Whether a person's score is defined only relative to the other enrolled people."""
        return True

    @property
    def min_person_count(self) -> int:
        """The smallest gallery that `remove` may leave."""
        return 1

    @property
    def without_pseudo_impostors(self) -> Recognizer:
        """This recognizer without any pseudo-impostors in its gallery."""
        return self

    @property
    def impostor_means(self) -> Vectors | float:
        """The mean impostor score of each person, which `score` subtracts."""
        return 0.0

    def get_embedding_statistics(self, modality: Modality) -> EmbeddingStatistics:
        """Return the impostor statistics of the encoder of `modality`."""
        raise PersidError(f"this model has no {modality} encoder")

    def score_embeddings(
        self, modality: Modality, vectors: Vectors, seconds: ArrayLike | None = None
    ) -> Scores:
        """Score the encoder's `vectors`. `seconds` is the speech duration of each, if known."""
        raise PersidError(f"this model has no {modality} encoder")

    def score_multimodal_embeddings(
        self, vectors: Mapping[Modality, Vectors], seconds: ArrayLike | None = None
    ) -> Scores:
        """Score and fuse `vectors`, which have one row per sample; a NaN row is a missing input.

        `seconds` is the speech duration of each sample, if known.
        """
        if len(vectors) != 1:
            raise PersidError("this model cannot combine a face with a voice")
        [(modality, rows)] = vectors.items()
        return self.score_embeddings(modality, rows, seconds)

    @abstractmethod
    def score(self, samples: Sequence[Sample], context: RunContext) -> Scores:
        """Score `samples` independently. A row is NaN if its sample has no usable input."""

    def score_speakers(self, samples: Sequence[Sample], context: RunContext) -> Scores:
        """Score `samples`, the speakers of one recording, who may normalize each other's scores."""
        return self.score(samples, context)

    @abstractmethod
    def enroll(self, samples: Sequence[Sample], context: RunContext) -> Self:
        """Return a copy with `samples` added, for new or already enrolled people."""

    @abstractmethod
    def remove(self, *people: str) -> Self:
        """Return a copy without the templates of `people`. Unknown names are ignored."""

    def rename(self, old_name: str, new_name: str) -> Self:
        """Return a copy in which `old_name`, if it is enrolled, is the unused `new_name`."""
        raise PersidError(f"{type(self).__name__} does not support renaming a person")

    def with_target_rates(
        self, stranger_rate: float | None = None, claim_rate: float | None = None
    ) -> Self:
        """Return a copy whose thresholds, if any, target `stranger_rate` and `claim_rate`."""
        return self

    def describe_thresholds(self) -> dict[str, Any]:
        """Return the thresholds and the statistics behind them as JSON-serializable values."""
        return {}


class ModelTrainer(ABC):
    """The settings of a method, and the procedure that fits its recognizer.

    Subclasses are frozen dataclasses, instantiated by Hydra or directly.
    """

    @property
    @abstractmethod
    def inputs(self) -> frozenset[Modality]:
        """The modalities that the fitted recognizer reads."""

    @property
    def learns_identities(self) -> bool:
        """Whether the shared parameters favor the training identities, as a network's do.

        If not, enrolling a sample is equivalent to training on it, and a removed person scores
        like an impostor.
        """
        return False

    @property
    def requires_negatives(self) -> bool:
        """Whether the model is discriminative, and so needs at least two training identities.

        If not, its scores are in standard deviations of the impostor distribution.
        """
        return True

    @property
    def has_encoder(self) -> bool:
        """Whether the fitted recognizer has an encoder, which trial lists require."""
        return True

    @property
    def uses_lightning(self) -> bool:
        """Whether `fit` trains a network with a Lightning `Trainer`."""
        return False

    @property
    def requires_landmarks(self) -> bool:
        """Whether faces are aligned by landmarks, which makes YuNet the default detector."""
        return False

    def tune_hyperparameters(self, samples: Sequence[Sample], context: RunContext) -> ModelTrainer:
        """Run any hyperparameter search on `samples`; return a trainer with the selected values."""
        return self

    @abstractmethod
    def fit(self, samples: Sequence[Sample], context: RunContext) -> Recognizer:
        """Fit a recognizer on `samples`, skipping those that have no usable input.

        Unless the trainer `learns_identities`, a sample's `person` may be None. Such a sample can
        train the encoder, and is not enrolled.
        """
