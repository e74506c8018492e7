"""The protocol of a backend over embeddings, and the helpers that backends share."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from persid.core.interfaces import EmbeddingStatistics, Vectors

MIN_HIGH_DIMENSION = 4096
"""The embedding size from which templates dominate a model's size, and are stored compactly."""

_MAX_COMPARED_PEOPLE = 200
_MAX_IMPOSTOR_STD = 0.22  # The standard deviation of impostor cosines in the smallest galleries.


class PersonEmbeddings(NamedTuple):
    """A batch of weighted enrollment embeddings of one person."""

    person: str
    background: bool
    vectors: Vectors  # (count, dimensions)
    weights: Vectors  # (count,)


class Backend(Protocol):
    """A gallery of embeddings. Implementations are frozen dataclasses marked `@serializable`."""

    @property
    def templates(self) -> Mapping[str, Any]:
        """The template of each person, including background people."""

    @property
    def people(self) -> tuple[str, ...]:
        """The names that can be identified, in natural sort order."""

    @property
    def embedding_statistics(self) -> EmbeddingStatistics:
        """The impostor statistics of the embeddings."""

    def score(self, vectors: Vectors) -> ArrayLike:
        """Map `vectors` of shape (count, dimensions) to scores of shape (count, people)."""

    def enroll(self, batches: Iterable[PersonEmbeddings], template_count: int, /) -> Self:
        """Return a copy with `batches` added, which will have `template_count` templates."""

    def remove(self, *people: str) -> Self:
        """Return a copy without the templates of `people`. Unknown names are ignored."""

    def rename(self, old_name: str, new_name: str) -> Self:
        """Return a copy in which `old_name`, if it is enrolled, is the unused `new_name`."""


def rename_key[T](mapping: Mapping[str, T], old_name: str, new_name: str) -> dict[str, T]:
    """Return a copy of `mapping` in the same order, with the key `old_name` as `new_name`."""
    return {new_name if name == old_name else name: value for name, value in mapping.items()}


def l2_normalize[T: np.floating](vectors: NDArray[T]) -> NDArray[T]:
    """Scale each row of `vectors` to unit length. A zero row stays zero."""
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)


def compress_rows(rows: Vectors) -> tuple[NDArray[Any], tuple[float, ...]]:
    """Return `rows` in a compact type, and the factor that restores each row.

    High-dimensional rows are quantized to int8, whose rounding errors average out in a dot product.
    Other rows are converted to float16.
    """
    if rows.shape[1] < MIN_HIGH_DIMENSION:
        return rows.astype(np.float16), (1.0,) * len(rows)
    scales = np.abs(rows).max(1, keepdims=True).clip(1e-12) / 127
    return np.rint(rows / scales).astype(np.int8), tuple(scales[:, 0].tolist())


def estimate_embedding_statistics(person_means: ArrayLike) -> EmbeddingStatistics:
    """Estimate the impostor statistics from `person_means`, one mean embedding per person.

    The estimate is conservative, because cosines between means vary more than between samples.
    """
    means = np.asarray(person_means, np.float32)
    if len(means) < 3:
        return EmbeddingStatistics(0.0, 0.0, _MAX_IMPOSTOR_STD)
    center = means.mean(0)
    unit_vectors = l2_normalize(means[:: 1 + len(means) // _MAX_COMPARED_PEOPLE] - center)
    cosines = (unit_vectors @ unit_vectors.T)[np.triu_indices(len(unit_vectors), 1)]
    # Centering a few people biases their cosines down by as much as it biases those of unknown
    # people up, so the deviation is taken about 0.
    std = float(np.sqrt(np.square(cosines).mean()))
    return EmbeddingStatistics(center, 0.0, min(std, _MAX_IMPOSTOR_STD))
