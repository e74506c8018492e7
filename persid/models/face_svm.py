"""The `face_svm` model: a hand-crafted face descriptor and a one-vs-rest classifier."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, override

from persid.augment.images import ImageAugment
from persid.augment.rng import create_generator
from persid.backends.embedding_recognizer import EmbeddingRecognizer, encode_people
from persid.backends.kernel_svm import KernelSvmBackend
from persid.backends.linear import RidgeBackend
from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.core.interfaces import ModelTrainer
from persid.core.sample import Modality, Sample
from persid.core.validation import validate_choice, validate_minimum, validate_positive
from persid.data.splits import create_validation_folds, group_labeled_samples
from persid.encoders.face_descriptors import (
    DescriptorEncoder,
    FaceDescriptor,
    FisherDescriptor,
    HogDescriptor,
    PixelDescriptor,
)
from persid.features.extraction import load_face_images
from persid.features.face_alignment import Aligner
from persid.features.gradients import Gradients

_SEARCHABLE_SETTINGS = ("kernel", "loss", "C", "gamma", "degree", "tol", "max_iter", "ridge")
_MAX_ENCODER_IMAGES = 2000  # The image limit for fitting the aligner and the descriptor.
_MAX_PREVIEW_IMAGES = 32


@dataclass(frozen=True)
class FaceSvm(ModelTrainer):
    """The trainer of `face_svm`. `conf/model/face_svm.yaml` documents each setting."""

    descriptor: str
    size: int
    align: bool
    mirror: bool
    gradients: Gradients
    hog_cell: int
    dimensions: int
    components: int
    kernel: str
    loss: str
    ridge: float
    C: float
    gamma: float
    degree: int
    tol: float
    max_iter: int
    augmentation: ImageAugment
    copy_weight: float
    search: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    inputs = frozenset({Modality.FACE})

    def __post_init__(self) -> None:
        validate_choice(self, "descriptor", "pixels", "hog", "fisher")
        validate_choice(self, "loss", "auto", "squared", "hinge", "squared_hinge")
        validate_minimum(self, 8, "size")
        validate_minimum(self, 1, "hog_cell", "dimensions", "components")
        validate_positive(self, "copy_weight")
        if self.loss == "squared" and self.kernel != "linear":
            raise PersidError(
                f"loss=squared requires kernel=linear, got {self.kernel!r}; use loss=hinge"
            )
        if invalid_keys := set(self.search) - set(_SEARCHABLE_SETTINGS):
            raise PersidError(
                f"search can vary only {', '.join(_SEARCHABLE_SETTINGS)}, got {min(invalid_keys)!r}"
            )
        # The constructors validate the remaining settings and each value of the grid.
        self._create_svm_backend("hinge")
        RidgeBackend(self.ridge)
        for name, values in self.search.items():
            for value in values:
                replace(self, search={}, **{name: value})

    def find_inactive_settings(self) -> dict[str, str]:
        """Map each setting that has no effect under the other settings to the reason."""
        unused_settings = {
            "pixels": ["gradients", "hog_cell", "dimensions", "components"],
            "hog": ["dimensions", "components"],
            "fisher": ["hog_cell"],
        }
        reasons = dict.fromkeys(
            unused_settings[self.descriptor], f"descriptor is {self.descriptor!r}"
        )
        if not self.augmentation.copies:
            reasons["copy_weight"] = "augmentation.copies is 0"
        losses = self.search.get("loss") or [self.loss]
        kernels = self.search.get("kernel") or [self.kernel]
        uses_ridge = {_is_ridge(kernel, loss) for kernel in kernels for loss in losses}
        if False not in uses_ridge:
            names = "C", "tol", "max_iter"
            reason = f"kernel=linear and loss={self.loss} select ridge regression; set loss=hinge"
            reasons |= dict.fromkeys(names, reason)
        if True not in uses_ridge:
            reasons["ridge"] = "a hinge loss is regularized by C"
        if set(kernels) == {"linear"}:
            reasons["gamma"] = "kernel is 'linear'"
        if "poly" not in kernels:
            reasons["degree"] = "kernel is not 'poly'"
        searched_names = (name for name, values in self.search.items() if values)
        return reasons | {name: f"search.{name} replaces it" for name in searched_names}

    @override
    def fit(self, samples: Sequence[Sample], context: RunContext) -> EmbeddingRecognizer:
        samples = [sample.select_modality(Modality.FACE) for sample in samples if sample.face]
        if not samples:
            raise PersidError("face_svm requires faces, but the training data has none")
        trainer = self._run_grid_search(samples, context) if any(self.search.values()) else self
        if self.augmentation.copies:
            subset = samples[:: 1 + len(samples) // _MAX_PREVIEW_IMAGES]
            images = load_face_images(subset, self.size, context)
            preview = self.augmentation(images, create_generator(context.seed))
            context.log_images("augmented", (255 * preview).byte().numpy())
        encoder, backend = (
            self._fit_encoder(samples, context),
            trainer._create_backend(context.seed),
        )
        return EmbeddingRecognizer(encoder, backend).enroll(samples, context)

    def _fit_encoder(self, samples: Sequence[Sample], context: RunContext) -> DescriptorEncoder:
        subset = samples[:: 1 + len(samples) // _MAX_ENCODER_IMAGES]
        images = load_face_images(subset, self.size, context)
        aligner = Aligner.fit(images) if self.align else None
        preprocess_images = aligner or (lambda images: images)
        descriptor: FaceDescriptor
        if self.descriptor == "pixels":
            descriptor = PixelDescriptor.fit(preprocess_images(images))
        elif self.descriptor == "hog":
            gradients = replace(self.gradients, cells=[self.hog_cell], stride=2 * self.hog_cell)
            descriptor = HogDescriptor(gradients)
        else:
            descriptor = FisherDescriptor.fit(
                images, preprocess_images, self.gradients, self.dimensions, self.components, context
            )
        return DescriptorEncoder(
            descriptor, self.size, self.mirror, self.augmentation, self.copy_weight, aligner
        )

    def _create_backend(self, seed: int) -> RidgeBackend | KernelSvmBackend:
        if _is_ridge(self.kernel, self.loss):
            return RidgeBackend(self.ridge)
        return self._create_svm_backend("hinge" if self.loss == "auto" else self.loss, seed)

    def _create_svm_backend(self, loss: str, seed: int = 0) -> KernelSvmBackend:
        return KernelSvmBackend(
            self.kernel, loss, self.C, self.gamma, self.degree, self.tol, self.max_iter, seed=seed
        )

    def _run_grid_search(self, samples: Sequence[Sample], context: RunContext) -> FaceSvm:
        """Return the first grid point with the best cross-validated accuracy on `samples`."""
        from sklearn.model_selection import ParameterGrid

        axes = {name: list(values) for name, values in self.search.items() if values}
        grid = list(ParameterGrid(axes))
        candidates = [replace(self, **point) for point in grid]
        correct_counts, probe_count = Counter[int](), 0
        labeled_samples = [sample for sample in samples if sample.person is not None]
        folds = context.track_progress(
            create_validation_folds(labeled_samples, context.seed), "Search"
        )
        for fold_index, (train_samples, probes) in enumerate(folds):
            fold_context = context.create_child(f"search{fold_index}")
            encoder = self._fit_encoder(train_samples, fold_context)
            samples_by_person = group_labeled_samples(train_samples, Modality.FACE)
            # Background people are classes of their own, or a single target would always rank
            # first.
            batches = [
                batch._replace(background=False)
                for batch in encode_people(encoder, samples_by_person, fold_context)
            ]
            vectors = encoder.encode(probes, fold_context)
            probe_count += len(probes)
            for index, candidate in enumerate(candidates):
                backend = candidate._create_backend(context.seed)
                backend = backend.enroll(batches, len(samples_by_person))
                top_indices = backend.score(vectors).argmax(1).tolist()
                correct_counts[index] += sum(
                    backend.people[top_index] == probe.person
                    for top_index, probe in zip(top_indices, probes, strict=True)
                )
        if not probe_count:
            raise PersidError(
                "search requires a person with at least 2 faces, and every person has 1; "
                "add faces or remove search"
            )
        best_index = max(range(len(grid)), key=correct_counts.__getitem__)
        results = [
            {**point, "accuracy": correct_counts[index] / probe_count}
            for index, point in enumerate(grid)
        ]
        context.log_record("search", results)
        context.log_record("chosen", grid[best_index])
        return candidates[best_index]


def _is_ridge(kernel: str, loss: str) -> bool:
    return kernel == "linear" and loss in ("auto", "squared")
