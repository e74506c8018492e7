"""Score a fitted model on a fold: against its gallery, or on pairs of unseen people."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, override

from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.core.filesystem import write_json
from persid.core.interfaces import Encoder, ModelTrainer, Recognizer
from persid.core.sample import Modality, Sample, list_people
from persid.core.scores import Floats, Scores
from persid.data.protocols import EvaluationProtocol, Fold
from persid.data.splits import create_validation_folds
from persid.data.trial_protocol import TrialFold, Trials
from persid.experiment.definition import drop_empty_samples
from persid.experiment.trial_scoring import score_trials
from persid.metrics.export import write_breakdowns, write_results
from persid.metrics.summary import Metrics, summarise
from persid.metrics.table import ScoreTable
from persid.metrics.trial_table import TrialTable

_VALIDATION_TRIAL_METRICS = ("val_eer", "val_min_dcf", "val_min_cllr")


class Evaluator[S, T](ABC):
    """Converts a fitted model into scores of type `S`, tables of type `T`, and metrics."""

    def fit_for_scoring(
        self, trainer: ModelTrainer, samples: Sequence[Sample], context: RunContext
    ) -> Any:
        """Fit `trainer` on `samples` only as far as `score_fold` needs, for an unsaved fit."""
        return trainer.fit(samples, context)

    @abstractmethod
    def add_validation_samples(self, context: RunContext, fold: Fold) -> RunContext:
        """Return the context of a fit, with the validation samples of `fold`."""

    @abstractmethod
    def create_search_folds(self, samples: Sequence[Sample], context: RunContext) -> list[Fold]:
        """Return the folds on which a search compares trials, given its training `samples`."""

    @abstractmethod
    def score_fold(self, recognizer: Recognizer, fold: Fold, context: RunContext) -> dict[str, S]:
        """Return the scores of each evaluation split of `fold`, by split name."""

    @abstractmethod
    def build_table(self, fold: Fold, split: str, scores: S, repeat: int) -> T:
        """Combine the `scores` of one split with its labels."""

    @abstractmethod
    def summarize_table(self, table: T) -> Metrics:
        """Compute the metrics of `table`."""

    @abstractmethod
    def write_results(
        self, directory: Path, tables: Mapping[str, Sequence[T]], extra_metrics: Metrics
    ) -> tuple[Metrics, ScoreTable | None]:
        """Write `tables` and metrics.json to `directory`; return the metrics and gallery scores."""


class FittedEncoders(NamedTuple):
    """The encoders of a model with an empty gallery."""

    encoders: Mapping[Modality, Encoder]


def fit_without_enrollment(
    trainer: ModelTrainer, samples: Sequence[Sample], context: RunContext
) -> Recognizer | FittedEncoders:
    """Fit `trainer`, skipping a network's enrollment, which embeds every training sample."""
    if not hasattr(trainer, "fit_encoder"):
        return trainer.fit(samples, context)
    encoder = trainer.fit_encoder(samples, context)
    return FittedEncoders({encoder.modality: encoder})


def create_evaluator(protocol: EvaluationProtocol) -> Evaluator[Any, Any]:
    """Return the evaluator for the folds of `protocol`."""
    return TrialEvaluator(protocol) if isinstance(protocol, Trials) else GalleryEvaluator()


class GalleryEvaluator(Evaluator[Scores, ScoreTable]):
    """Scores each test sample against every enrolled person."""

    @override
    def add_validation_samples(self, context: RunContext, fold: Fold) -> RunContext:
        return replace(context, validation_samples=drop_empty_samples(fold.validation))

    @override
    def create_search_folds(self, samples: Sequence[Sample], context: RunContext) -> list[Fold]:
        if context.validation_samples:
            return [Fold("validation", samples, test=context.validation_samples)]
        splits = create_validation_folds(samples, context.seed)
        return [
            Fold("validation", train_samples, test=held_out_samples)
            for train_samples, held_out_samples in splits
        ]

    @override
    def score_fold(
        self, recognizer: Recognizer, fold: Fold, context: RunContext
    ) -> dict[str, Scores]:
        # A sample in which nothing was detected remains a trial, and counts as an error.
        return {
            split: recognizer.score([sample.drop_empty_sources() for sample in samples], context)
            for split, samples in fold.evaluation_splits.items()
        }

    @override
    def build_table(self, fold: Fold, split: str, scores: Scores, repeat: int) -> ScoreTable:
        samples = fold.evaluation_splits[split]
        return ScoreTable.from_scores(samples, scores, repeat, fold.name, list_people(fold.train))

    @override
    def summarize_table(self, table: ScoreTable) -> Metrics:
        return summarise(table)

    @override
    def write_results(
        self, directory: Path, tables: Mapping[str, Sequence[ScoreTable]], extra_metrics: Metrics
    ) -> tuple[Metrics, ScoreTable | None]:
        test_table, validation_table = (
            ScoreTable.concat(tables[split]) if split in tables else None
            for split in ("test", "validation")
        )
        return write_results(directory, test_table, validation_table, extra_metrics), test_table


@dataclass(frozen=True)
class TrialEvaluator(Evaluator[Floats, TrialTable]):
    """Scores pairs of samples of people on whom the model was not trained."""

    protocol: Trials

    @override
    def fit_for_scoring(
        self, trainer: ModelTrainer, samples: Sequence[Sample], context: RunContext
    ) -> Any:
        return fit_without_enrollment(trainer, samples, context)

    @override
    def add_validation_samples(self, context: RunContext, fold: Fold) -> RunContext:
        return replace(context, unseen_validation_samples=drop_empty_samples(fold.validation))

    @override
    def create_search_folds(self, samples: Sequence[Sample], context: RunContext) -> list[Fold]:
        if not (held_out_samples := context.unseen_validation_samples):
            raise PersidError(
                "a search requires validation people; "
                "add people or raise protocol.validation_fraction"
            )
        trials = {"test": self.protocol.create_trials(held_out_samples, context.seed)}
        return [TrialFold("validation", samples, test=held_out_samples, trials=trials)]

    @override
    def score_fold(
        self, recognizer: Recognizer, fold: Fold, context: RunContext
    ) -> dict[str, Floats]:
        assert isinstance(fold, TrialFold)
        return score_trials(recognizer.encoders.values(), fold, self.protocol, context)

    @override
    def build_table(self, fold: Fold, split: str, scores: Floats, repeat: int) -> TrialTable:
        assert isinstance(fold, TrialFold)
        pairs, targets = fold.trials[split]
        samples = fold.evaluation_splits[split]
        return TrialTable.from_scores(samples, pairs, targets, scores, repeat)

    @override
    def summarize_table(self, table: TrialTable) -> Metrics:
        return table.summarize()

    @override
    def write_results(
        self, directory: Path, tables: Mapping[str, Sequence[TrialTable]], extra_metrics: Metrics
    ) -> tuple[Metrics, None]:
        test_table = TrialTable.concat(tables["test"])
        test_table.write(directory)
        write_breakdowns(directory, test_table.compute_breakdowns())
        metrics = test_table.summarize()
        if "validation" in tables:
            validation_table = TrialTable.concat(tables["validation"])
            validation_table.write(directory, "val_")
            summary = validation_table.summarize("val_")
            metrics |= {name: summary[name] for name in _VALIDATION_TRIAL_METRICS}
        metrics |= extra_metrics
        write_json(directory / "metrics.json", metrics, indent=2)
        return metrics, None
