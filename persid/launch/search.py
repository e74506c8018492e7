"""Hyperparameter search with Optuna.

The search is a trainer that wraps the model, so it receives only a fold's training and validation
samples. Under any protocol, only the best trial is evaluated on the test samples.
"""

import shutil
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from persid.core.context import Logger, RunContext
from persid.core.errors import PersidError
from persid.core.filesystem import read_json, write_json
from persid.core.hashing import compute_fingerprint
from persid.core.interfaces import ModelTrainer, Recognizer
from persid.core.sample import Modality, Sample
from persid.core.validation import validate_minimum
from persid.data.protocols import EvaluationProtocol, Fold
from persid.data.trial_protocol import Trials
from persid.experiment.evaluation import Evaluator, create_evaluator
from persid.launch.builders import TrainerBuilder
from persid.launch.compose import parse_override
from persid.launch.instantiation import instantiate_node
from persid.launch.overrides import ValueOverride, apply_override
from persid.metrics.summary import is_higher_better

FoldMetrics = dict[str, list[float]]
"""For each metric, its value followed by the bounds of its confidence interval."""

_SEARCHABLE_PREFIXES = ("model.", "selection.", "calibration.")
_STARTUP_TRIAL_COUNT = 3


@dataclass(frozen=True)
class SearchConfig:
    """The `search` config node. `space` maps config keys to ranges in Hydra's sweep syntax."""

    space: dict[str, Any]
    trials: int = 30
    metric: Literal["accuracy", "eer", "min_dcf", "min_cllr", "cllr"] = "min_cllr"
    prune: bool = True

    def __post_init__(self) -> None:
        """Validate the settings."""
        validate_minimum(self, 1, "trials")
        if not self.space:
            raise PersidError("search.space is empty; add a range, as in 'model.X=interval(0,1)'")


def validate_search(builder: TrainerBuilder, protocol: EvaluationProtocol) -> None:
    """Raise `PersidError` if the search cannot run under `protocol`."""
    metric = _load_search_config(builder).metric
    if isinstance(protocol, Trials) and metric == "cllr":
        raise PersidError("search.metric=cllr requires calibrated scores; use eer or min_cllr")
    if builder.config.values["trainer"].get("num_nodes", 1) != 1:
        raise PersidError("a search runs on one node; set trainer.num_nodes=1")


def find_unused_search_settings(builder: TrainerBuilder) -> dict[str, str]:
    """Return the settings of `builder` that are unused at its defaults and every range boundary.

    Building each variant also rejects a misspelled key or a mistyped value before the first trial.
    """
    search_space = _parse_space(_load_search_config(builder))
    variants = [builder]
    destinations = dict(builder.config.destinations)
    for key, distribution in search_space.items():
        for value in _list_boundaries(distribution):
            variants.append(_apply_settings(builder, {key: value}))
            if message := variants[-1].config.unapplied_overrides.get(key):
                raise PersidError(message)
            if key in builder.config.override_keys:
                destinations |= variants[-1].config.destinations
    unused_per_variant = [
        replace(
            variant, config=replace(variant.config, destinations=destinations)
        ).find_unused_settings()
        for variant in variants
    ]
    return {
        key: message
        for key, message in unused_per_variant[0].items()
        if all(key in unused_reasons for unused_reasons in unused_per_variant)
    }


@dataclass(frozen=True)
class SearchTrainer(ModelTrainer):
    """Selects hyperparameters on validation data, and then fits the model with the best ones."""

    builder: TrainerBuilder
    evaluator: Evaluator
    config: SearchConfig
    space: dict[str, Any]

    @classmethod
    def from_builder(cls, builder: TrainerBuilder, protocol: EvaluationProtocol) -> Self:
        """Create the search, without the ranges of members that `builder` does not have."""
        config = _load_search_config(builder)
        search_space = {}
        for key, distribution in _parse_space(config).items():
            variant = _apply_settings(builder, {key: _list_boundaries(distribution)[0]})
            if builder.members.keys() & variant.config.destinations.get(key, builder.members):
                search_space[key] = distribution
        return cls(builder, create_evaluator(protocol), config, search_space)

    @property
    def inputs(self) -> frozenset[Modality]:
        """The modalities of the wrapped model."""
        return frozenset(self.builder.modalities)

    @property
    def learns_identities(self) -> bool:
        """Always true, because the selected settings depend on the training people."""
        return True

    @property
    def requires_negatives(self) -> bool:
        """Whether the wrapped model needs at least two people."""
        return self.builder.build_trainer().requires_negatives

    def fit(self, samples: Sequence[Sample], context: RunContext) -> Recognizer:
        """Run the search and fit the best trial's model on all of `samples`."""
        if not (folds := self.evaluator.create_search_folds(samples, context)):
            raise PersidError("there are too few samples to hold out validation data for a search")
        trials = self._run_trials(folds, context)
        complete_trials = [trial for trial in trials if trial["state"] == "complete"]
        if not complete_trials:
            raise PersidError(f"every trial of the search failed: {trials[0]['error']}")
        # A tie goes to the earliest trial, and the first trial has the model's defaults.
        best_trial = min(complete_trials, key=lambda trial: self._get_loss(trial["figures"]))
        summary = {"metric": self.config.metric, "winner": best_trial, "trials": trials}
        context.log_record("search", summary)
        for name, (mean, *interval) in best_trial["figures"].items():
            context.log_record(f"val_{name}", {"mean": mean, "ci95": interval})
        builder = _apply_settings(self.builder, best_trial["settings"])
        return builder.build_trainer().fit(samples, context)

    def _get_loss(self, metrics: FoldMetrics) -> float:
        value = metrics[self.config.metric][0]
        return -value if is_higher_better(self.config.metric) else value

    def _run_trials(self, folds: Sequence[Fold], context: RunContext) -> list[dict[str, Any]]:
        """Run the search on `folds`, and return a JSON record of each trial."""
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(
            sampler=optuna.samplers.TPESampler(seed=context.seed),
            pruner=optuna.pruners.MedianPruner(n_startup_trials=_STARTUP_TRIAL_COUNT),
        )
        validator, records = _CachedValidator(self.evaluator, context), []
        for trial_number in context.track_progress(range(self.config.trials), "search"):
            trial = study.ask(self.space if trial_number else {})
            settings = {key: _parse_sampled_value(value) for key, value in trial.params.items()}
            record: dict[str, Any] = {
                "number": trial_number,
                "settings": settings,
                "state": "complete",
            }
            try:
                record |= self._run_trial(trial, settings, folds, validator)
            except PersidError as error:
                record |= {"state": "fail", "error": str(error)}
                context.logger.warn(f"a trial of the search failed: {error}")
            loss = self._get_loss(record["figures"]) if record["state"] == "complete" else None
            study.tell(trial, loss, optuna.trial.TrialState[record["state"].upper()])
            if loss is not None:
                context.log_scalar(f"search/{self.config.metric}", abs(loss), trial_number)
            records.append(record)
        return records

    def _run_trial(
        self,
        trial: optuna.Trial,
        settings: Mapping[str, Any],
        folds: Sequence[Fold],
        validator: _CachedValidator,
    ) -> dict[str, Any]:
        """Return the state of `trial` and its metrics, averaged over the `folds` that it ran."""
        metric = self.config.metric
        # Calibration costs an extra fit and preserves the ranking, so only Cllr needs it.
        trainer = _apply_settings(self.builder, settings).build_trainer(calibrate=metric == "cllr")
        fold_metrics: list[FoldMetrics] = []
        for index, fold in enumerate(folds):
            fold_metrics.append(validator.compute_metrics(trainer, settings, index, fold))
            if metric not in fold_metrics[-1]:
                raise PersidError(f"{metric} cannot be computed from the validation data")
            means: FoldMetrics = {
                name: np.mean([metrics[name] for metrics in fold_metrics], axis=0).tolist()
                for name in ("accuracy", "eer", metric)
                if all(name in metrics for metrics in fold_metrics)
            }
            trial.report(self._get_loss(means), index)
            if self.config.prune and index + 1 < len(folds) and trial.should_prune():
                return {"state": "pruned", "figures": means}
        return {"state": "complete", "figures": means}


class _CachedValidator:
    """Saves validation metrics, so that a resumed search samples the same trials."""

    def __init__(self, evaluator: Evaluator, context: RunContext) -> None:
        self._evaluator = evaluator
        self._context = replace(
            context.create_child("search"),
            logger=Logger(),
            validation_samples=(),
            unseen_validation_samples=(),
        )
        directory = self._context.checkpoint_directory
        self._path = directory / "metrics.json" if directory else None
        self._metrics = read_json(self._path) if self._path else {}

    def compute_metrics(
        self, trainer: ModelTrainer, settings: Mapping[str, Any], fold_index: int, fold: Fold
    ) -> FoldMetrics:
        key = compute_fingerprint(settings, fold_index)
        if key not in self._metrics:
            # Every trial has the same seeds, so trials differ only in their settings.
            context = self._context.create_child(str(fold_index))
            directory = context.checkpoint_directory and context.checkpoint_directory / key[:16]
            context = replace(context, checkpoint_directory=directory)
            model = self._evaluator.fit_for_scoring(trainer, fold.train, context)
            scores = self._evaluator.score_fold(model, fold, context)
            table = self._evaluator.build_table(fold, "test", scores["test"], repeat=0)
            self._metrics[key] = {
                name: [metric["mean"], *metric["ci95"]]
                for name, metric in self._evaluator.summarize_table(table).items()
            }
            if self._path:
                write_json(self._path, self._metrics)
            if directory:
                shutil.rmtree(directory, ignore_errors=True)
        return dict(self._metrics[key])


def _load_search_config(builder: TrainerBuilder) -> SearchConfig:
    node = {**builder.config.values["search"], "_target_": f"{__name__}.SearchConfig"}
    config: SearchConfig = instantiate_node(node, "search")
    return config


def _apply_settings(builder: TrainerBuilder, settings: Mapping[str, Any]) -> TrainerBuilder:
    """Return a builder with the same members as `builder` and the sampled `settings`."""
    config = deepcopy(builder.config)
    for key, value in settings.items():
        apply_override(config, ValueOverride(key, value))
    return TrainerBuilder.from_config(config).restrict_modalities(builder.modalities)


def _parse_space(config: SearchConfig) -> dict[str, Any]:
    return {key: _parse_distribution(key, text) for key, text in config.space.items()}


def _parse_distribution(key: str, text: object) -> Any:
    """Convert `text`, a range in Hydra's sweep syntax, to an Optuna distribution."""
    if not key.startswith(_SEARCHABLE_PREFIXES):
        searchable_patterns = ", ".join(f"{prefix}*" for prefix in _SEARCHABLE_PREFIXES)
        raise PersidError(f"a search can vary {searchable_patterns}, but not {key}")
    override = parse_override(f"{key}={text}")
    sweep: Any = override.value()
    try:
        if override.is_interval_sweep():
            distribution = IntDistribution if isinstance(sweep.start, int) else FloatDistribution
            return distribution(sweep.start, sweep.end, log="log" in sweep.tags)
        if override.is_sweep_override():
            # The choices stay strings, because Optuna's choices cannot be lists.
            return CategoricalDistribution(list(override.sweep_string_iterator()))
    except ValueError as error:
        raise PersidError(f"cannot search {key}={text}: {str(error).splitlines()[0]}") from error
    raise PersidError(f"cannot search {key}={text}: use choice(…), range(…) or interval(…)")


def _list_boundaries(distribution: Any) -> list[Any]:
    """Return every choice of a categorical `distribution`, or both ends of a numeric one."""
    if isinstance(distribution, CategoricalDistribution):
        return [_parse_sampled_value(choice) for choice in distribution.choices]
    return [distribution.low, distribution.high]


def _parse_sampled_value(value: Any) -> Any:
    if isinstance(value, str):
        return parse_override(f"key={value}").value()
    return float(f"{value:.4g}") if isinstance(value, float) else value
