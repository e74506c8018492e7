"""A recognizer over a user's scikit-learn classifier, which is serialized with skops."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self, override

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from persid.backends.base import estimate_embedding_statistics, rename_key
from persid.backends.embedding_recognizer import EncoderRecognizer, encode_people
from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.core.interfaces import EmbeddingStatistics, Vectors
from persid.core.names import get_natural_sort_key
from persid.core.registry import SERIALIZABLE_TYPES, serializable
from persid.core.sample import Modality, Sample
from persid.data.splits import group_labeled_samples

_PROBABILITY_FLOOR = 1e-3  # Trees and nearest neighbors return 0, whose logarithm is infinite.


@dataclass(frozen=True)
class TrustedType:
    """Represents a user's class in a saved model, so that loading requires its plug-in."""

    qualified_name: ClassVar[str]  # The module and class name that skops reports.


@serializable("estimator_recognizer")
@dataclass(frozen=True)
class EstimatorRecognizer(EncoderRecognizer):
    """Keeps all training vectors, and refits the estimator on each enrollment and removal."""

    # The estimator in skops format. A class label is an index into the keys of `vectors`.
    estimator: bytes
    trusted_types: tuple[TrustedType, ...]
    vectors: Mapping[str, Tensor] = field(default_factory=dict)
    background: frozenset[str] = frozenset()

    @cached_property
    @override
    def people(self) -> tuple[str, ...]:
        return tuple(sorted(self.vectors.keys() - self.background, key=get_natural_sort_key))

    @property
    @override
    def min_person_count(self) -> int:
        return 2

    @override
    def get_embedding_statistics(self, modality: Modality) -> EmbeddingStatistics:
        means = torch.stack([vectors.mean(0) for vectors in self.vectors.values()])
        return estimate_embedding_statistics(means)

    @override
    def enroll(self, samples: Sequence[Sample], context: RunContext) -> Self:
        vectors, background = dict(self.vectors), set(self.background)
        samples_by_person = group_labeled_samples(samples, self.encoder.modality)
        for batch in encode_people(self.encoder, samples_by_person, context):
            rows = torch.as_tensor(batch.vectors)
            vectors[batch.person] = torch.cat([vectors.get(batch.person, rows[:0]), rows])
            (background.add if batch.background else background.discard)(batch.person)
        return self._refit_estimator(vectors, frozenset(background))

    @override
    def remove(self, *people: str) -> Self:
        vectors = {name: rows for name, rows in self.vectors.items() if name not in people}
        return self._refit_estimator(vectors, self.background - set(people))

    @override
    def rename(self, old_name: str, new_name: str) -> Self:
        background = frozenset(rename_key(dict.fromkeys(self.background), old_name, new_name))
        vectors = rename_key(self.vectors, old_name, new_name)
        return replace(self, vectors=vectors, background=background)

    def _score_valid_embeddings(self, vectors: Vectors, seconds: ArrayLike | None) -> np.ndarray:
        labels = {name: label for label, name in enumerate(self.vectors)}
        class_scores = _compute_class_scores(self._classifier, vectors)
        return class_scores[:, [labels[name] for name in self.people]]

    def _refit_estimator(self, vectors: Mapping[str, Tensor], background: frozenset[str]) -> Self:
        from sklearn.base import clone

        if len(vectors) < 2:
            raise PersidError(
                f"an estimator requires usable samples of at least two people, got {len(vectors)}"
            )
        labels = np.repeat(np.arange(len(vectors)), [len(rows) for rows in vectors.values()])
        try:
            fitted_classifier = clone(self._classifier).fit(
                torch.cat(list(vectors.values())).numpy(), labels
            )
        except (ValueError, TypeError) as error:
            raise PersidError(f"the estimator cannot be fitted: {error}") from error
        estimator_bytes, trusted_types = serialize_estimator(fitted_classifier)
        return replace(
            self,
            estimator=estimator_bytes,
            trusted_types=trusted_types,
            vectors=vectors,
            background=background,
        )

    @cached_property
    def _classifier(self) -> Any:
        from skops.io import loads
        from skops.io.exceptions import UntrustedTypesFoundException

        trusted_names = [trusted_type.qualified_name for trusted_type in self.trusted_types]
        try:
            return loads(self.estimator, trusted=trusted_names)
        except UntrustedTypesFoundException as error:
            cause = str(error).splitlines()[0]
            raise PersidError(f"the estimator has types not marked @trusted: {cause}") from error


def serialize_estimator(estimator: Any) -> tuple[bytes, tuple[TrustedType, ...]]:
    """Return `estimator` in skops format, and the user's types that it contains."""
    from skops.io import dumps, get_untrusted_types
    from skops.io.exceptions import UnsupportedTypeException

    try:
        estimator_bytes = dumps(estimator)
    except (UnsupportedTypeException, TypeError) as error:
        raise PersidError(f"skops cannot serialize the estimator: {error}") from error
    registered_classes = {
        cls.qualified_name: cls
        for cls in SERIALIZABLE_TYPES.values()
        if issubclass(cls, TrustedType)
    }
    type_names = get_untrusted_types(data=estimator_bytes)
    if unknown_names := [name for name in type_names if name not in registered_classes]:
        raise PersidError(
            f"the estimator has the untrusted types {', '.join(unknown_names)}; mark each with "
            '@trusted("NAME") in your plug-in'
        )
    return estimator_bytes, tuple(registered_classes[name]() for name in type_names)


def _compute_class_scores(classifier: Any, vectors: np.ndarray) -> np.ndarray:
    if not hasattr(classifier, "decision_function"):
        return np.log(classifier.predict_proba(vectors) + _PROBABILITY_FLOOR)
    scores = classifier.decision_function(vectors)
    return np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
