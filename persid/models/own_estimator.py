"""Trainers for a user's scikit-learn estimator. See docs/own-models.md."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, override

from persid.augment.audio import AudioAugment
from persid.augment.images import ImageAugment
from persid.backends.sklearn_estimator import EstimatorRecognizer, TrustedType, serialize_estimator
from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.core.interfaces import Encoder, ModelTrainer
from persid.core.registry import serializable
from persid.core.sample import Modality, Sample
from persid.core.validation import validate_minimum
from persid.encoders.neural import FaceNetworkEncoder
from persid.encoders.supervectors import StatisticsPoolingEncoder
from persid.features.frontend import FrontEnd


def trusted[C: Callable[..., Any]](type_name: str) -> Callable[[C], C]:
    """Allow a saved estimator to contain a class or function that skops does not trust.

    Args:
        type_name: The unique name by which a saved model refers to the class or function.

    Returns:
        A decorator that registers its argument and returns it unchanged.
    """

    def register_type(definition: C) -> C:
        qualified_name = f"{definition.__module__}.{definition.__name__}"
        serializable(type_name)(type(type_name, (TrustedType,), {"qualified_name": qualified_name}))
        return definition

    return register_type


@dataclass(frozen=True, kw_only=True)
class _CustomEstimatorTrainer(ModelTrainer):
    estimator: Any

    def __post_init__(self) -> None:
        methods = "decision_function", "predict_proba"
        if not any(hasattr(self.estimator, method) for method in methods):
            raise PersidError(
                "estimator must be a classifier with decision_function or predict_proba, got "
                f"{type(self.estimator).__name__}"
            )
        if getattr(self.estimator, "decision_function_shape", None) == "ovo":
            raise PersidError("the estimator's decision_function_shape must be 'ovr', got 'ovo'")

    @property
    @abstractmethod
    def encoder(self) -> Encoder:
        """The encoder that produces the estimator's input rows."""

    @property
    def inputs(self) -> frozenset[Modality]:
        return frozenset({self.encoder.modality})

    def fit(self, samples: Sequence[Sample], context: RunContext) -> EstimatorRecognizer:
        from sklearn.base import clone

        estimator = clone(self.estimator)
        seeds = {
            name: context.seed
            for name, value in estimator.get_params().items()
            if name.endswith("random_state") and value is None
        }
        estimator.set_params(**seeds)
        recognizer = EstimatorRecognizer(self.encoder, *serialize_estimator(estimator))
        return recognizer.enroll(samples, context)


@dataclass(frozen=True, kw_only=True)
class OwnFaceEstimator(_CustomEstimatorTrainer):
    """Trains a scikit-learn classifier on rows of channels × size × size pixels in [0, 1].

    Args:
        estimator: An unfitted classifier with `decision_function` or `predict_proba`.
        size: The width and height of a face crop, in pixels.
        colour: Whether the crops have three RGB channels instead of one gray channel.
        augmentation: The augmented copies to add to the training rows.

    Raises:
        PersidError: If `estimator` cannot score each class, or `size` is below 2.
    """

    size: int = 40
    colour: bool = False
    augmentation: ImageAugment = field(default_factory=ImageAugment)

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_minimum(self, 2, "size")

    @property
    @override
    def encoder(self) -> Encoder:
        return FaceNetworkEncoder(None, self.size, self.colour, False, self.augmentation)


@dataclass(frozen=True, kw_only=True)
class OwnVoiceEstimator(_CustomEstimatorTrainer):
    """Trains a scikit-learn classifier on each recording's feature means and standard deviations.

    Args:
        estimator: An unfitted classifier with `decision_function` or `predict_proba`.
        front_end: The acoustic features to pool.
        augmentation: The augmented copies to add to the training rows.

    Raises:
        PersidError: If `estimator` cannot score each class.
    """

    front_end: FrontEnd = field(default_factory=FrontEnd)
    augmentation: AudioAugment = field(default_factory=AudioAugment)

    @property
    @override
    def encoder(self) -> Encoder:
        return StatisticsPoolingEncoder(self.front_end, self.augmentation)
