"""Wrapper feature selection around any voice model that has a front end."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, override

import numpy as np
import torch

from persid.augment.rng import create_generator
from persid.backends.pnn import subsample_frames
from persid.core.context import Logger, RunContext
from persid.core.errors import PersidError
from persid.core.interfaces import ModelTrainer, Recognizer
from persid.core.sample import Modality, Sample, list_people
from persid.core.validation import validate_choice, validate_minimum
from persid.data.splits import create_validation_split, group_labeled_samples
from persid.features.extraction import extract_frames
from persid.features.frontend import FrontEnd
from persid.metrics.detection import DetCurve
from persid.metrics.table import ScoreTable
from persid.selection.subset_search import SEARCHES, Subset, find_best_subset

SubsetResult = dict[str, float]
"""The validation metrics, times and model size of one subset."""


@dataclass(frozen=True)
class FeatureSelectionTrainer(ModelTrainer):
    """Ranks the frame features, selects a subset, and fits `trainer` on that subset.

    conf/selection/ig.yaml documents the settings.
    """

    trainer: Any  # A ModelTrainer with a `front_end`.
    selector: Any  # A scikit-learn selector that sets `ranking_`.
    search: str = "full"
    count: int | None = None
    max_share: float = 1.0
    metric: str = "eer"
    tolerance: float = 0.0
    step: int = 1
    max_frames: int = 100_000

    def __post_init__(self) -> None:
        if not isinstance(getattr(self.trainer, "front_end", None), FrontEnd):
            raise PersidError("selection requires a voice model with a `front_end` setting")
        validate_choice(self, "search", *SEARCHES, "none")
        validate_choice(self, "metric", "eer", "min_dcf", "min_cllr")
        validate_minimum(self, 0, "tolerance")
        validate_minimum(self, 1, "step", "max_frames")
        if not 0 < self.max_share <= 1:
            raise PersidError(f"max_share must be in the range (0, 1], got {self.max_share}")
        feature_count = len(self._feature_names)
        if self.count is not None and not 1 <= self.count <= feature_count:
            raise PersidError(f"count must be in the range [1, {feature_count}], got {self.count}")

    @property
    @override
    def inputs(self) -> frozenset[Modality]:
        return frozenset({Modality.VOICE})

    @property
    def learns_identities(self) -> bool:
        """The value of the wrapped trainer, since enrollment does not change the subset."""
        return bool(self.trainer.learns_identities)

    @override
    def fit(self, samples: Sequence[Sample], context: RunContext) -> Recognizer:
        return self.tune_hyperparameters(samples, context).fit(samples, context)

    def tune_hyperparameters(self, samples: Sequence[Sample], context: RunContext) -> ModelTrainer:
        """Select the features on `samples`, and return the wrapped trainer restricted to them."""
        samples = _select_voices(samples)
        should_search = self.count is None and self.search != "none"
        training_samples, validation_samples = samples, _select_voices(context.validation_samples)
        if should_search and not validation_samples:
            training_samples, validation_samples = create_validation_split(samples, context.seed)
        order, default_count = self._rank_features(training_samples, context)

        results: dict[Subset, SubsetResult] = {}
        if not should_search:
            selected_indices = tuple(sorted(order[: self.count or default_count]))
        elif self._has_validation_trials(training_samples, validation_samples, context):
            selected_indices, results = self._search_subsets(
                order, training_samples, validation_samples, context
            )
        else:
            context.logger.warn(
                "there is too little validation speech to compare subsets, so all features are kept"
            )
            selected_indices = tuple(sorted(order))

        context.log_record("features_kept", len(selected_indices))
        context.log_record(
            "selection",
            {
                "selector": type(self.selector).__name__,
                "search": self.search if results else "none",
                "ranking": [self._feature_names[column] for column in order],
                "kept": [
                    self._feature_names[column] for column in order if column in selected_indices
                ],
                "trials": list(results.values()),
                "chosen": results.get(selected_indices),
            },
        )
        return self._restrict_trainer(selected_indices)

    @property
    def _feature_names(self) -> tuple[str, ...]:
        return tuple(self.trainer.front_end.names)

    def _restrict_trainer(self, columns: Subset) -> ModelTrainer:
        front_end = self.trainer.front_end
        kept_columns = [front_end.keep[column] for column in columns] if front_end.keep else columns
        return replace(self.trainer, front_end=replace(front_end, keep=kept_columns))

    def _rank_features(
        self, samples: Sequence[Sample], context: RunContext
    ) -> tuple[list[int], int]:
        """Return the columns of `samples` from best to worst, and how many the selector keeps."""
        from sklearn.base import clone

        groups, blocks = group_labeled_samples(samples, Modality.VOICE), []
        for person, person_samples in context.track_progress(
            groups.items(), "Reading voices", len(groups)
        ):
            frames = torch.cat(
                [
                    original.values
                    for [original] in extract_frames(
                        person_samples, self.trainer.front_end, context
                    )
                ]
            )
            if len(frames):
                max_frame_count = math.ceil(self.max_frames / len(groups))
                blocks.append(
                    subsample_frames(
                        frames, max_frame_count, create_generator(context.seed, person)
                    ).vectors.numpy()
                )
        if len(blocks) < 2:
            raise PersidError(
                f"ranking features requires speech of at least 2 people, got {len(blocks)}"
            )

        selector = clone(self.selector)
        if selector.get_params().get("random_state", 0) is None:
            selector.set_params(random_state=context.seed % 2**32)
        people = np.repeat(np.arange(len(blocks)), [len(block) for block in blocks])
        try:
            selector.fit(np.concatenate(blocks), people)
        except (ValueError, TypeError) as error:  # Scikit-learn checks settings only here.
            raise PersidError(f"selection.selector: {error}") from error
        return np.argsort(selector.ranking_, kind="stable").tolist(), int(selector.n_features_)

    def _has_validation_trials(
        self,
        training_samples: Sequence[Sample],
        validation_samples: Sequence[Sample],
        context: RunContext,
    ) -> bool:
        """Return whether `validation_samples` yield both target and non-target trials.

        This also fills the cache, so that no subset's time includes feature extraction.
        """

        def filter_speech(samples: Sequence[Sample], augmentation: Any = None) -> list[Sample]:
            frames = extract_frames(samples, self.trainer.front_end, context, augmentation)
            pairs = zip(context.track_progress(samples, "Extracting features"), frames, strict=True)
            return [sample for sample, copies in pairs if len(copies[0].values)]

        enrolled_people = set(
            list_people(
                filter_speech(training_samples, getattr(self.trainer, "augmentation", None))
            )
        )
        speakers = {sample.person for sample in filter_speech(validation_samples)}
        return bool(enrolled_people & speakers) and len(enrolled_people | speakers) > 1

    def _search_subsets(
        self,
        order: list[int],
        training_samples: Sequence[Sample],
        validation_samples: Sequence[Sample],
        context: RunContext,
    ) -> tuple[Subset, dict[Subset, SubsetResult]]:
        # Every subset gets the same seed, so that initialization does not affect the comparison.
        silent_context = replace(context, logger=Logger(), checkpoint_directory=None)
        results: dict[Subset, SubsetResult] = {}
        expected_count = math.ceil(len(order) / self.step) * (
            2 if self.search == "bidirectional" else 1
        )
        progress = context.track_progress(range(expected_count), "Evaluating subsets")

        def evaluate_subset(columns: Subset) -> float:
            next(progress, None)
            subset_result = results[columns] = _evaluate_trainer(
                self._restrict_trainer(columns),
                training_samples,
                validation_samples,
                silent_context,
            )
            context.log_scalar(
                f"selection/val_{self.metric}", subset_result[self.metric], len(results)
            )
            return subset_result[self.metric]

        max_feature_count = max(1, int(self.max_share * len(order)))
        selected_subset = find_best_subset(
            order, evaluate_subset, self.search, self.tolerance, self.step, max_feature_count
        )
        list(progress)
        return selected_subset, results


def _select_voices(samples: Sequence[Sample]) -> list[Sample]:
    return [
        sample.select_modality(Modality.VOICE)
        for sample in samples
        if sample.has_modality(Modality.VOICE)
    ]


def _evaluate_trainer(
    trainer: Any,
    training_samples: Sequence[Sample],
    validation_samples: Sequence[Sample],
    context: RunContext,
) -> SubsetResult:
    start = time.process_time()
    recognizer = trainer.fit(training_samples, context)
    fit_end = time.process_time()
    scores = recognizer.score(validation_samples, context)
    score_end = time.process_time()
    curve = DetCurve.from_scores(*ScoreTable.from_scores(validation_samples, scores).trials())
    return {
        "count": len(trainer.front_end.names),
        "eer": float(curve.compute_eer()),
        "min_dcf": float(curve.compute_min_dcf()),
        "min_cllr": float(curve.compute_min_cllr()),
        "fit_seconds": fit_end - start,
        "score_seconds": score_end - fit_end,
        "bytes": _count_array_bytes(recognizer),
    }


def _count_array_bytes(value: object) -> int:
    """Return the total size of the arrays that `value` contains."""
    if isinstance(value, np.ndarray | torch.Tensor):
        return int(value.nbytes)
    if is_dataclass(value):
        value = [getattr(value, field.name) for field in fields(value) if field.init]
    if isinstance(value, Mapping):
        value = list(value.values())
    return sum(map(_count_array_bytes, value)) if isinstance(value, list | tuple) else 0
