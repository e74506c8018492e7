"""Fit and evaluate a model on every fold of every repeat, and write the run directory."""

import gc
import re
import shutil
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from persid.calibration.calibrated_trainer import CalibratedTrainer
from persid.core.console import ProgressReporter
from persid.core.context import Logger, RunContext
from persid.core.errors import PersidError
from persid.core.filesystem import create_private_directory, write_json
from persid.core.interfaces import Recognizer
from persid.core.names import format_name_list
from persid.core.sample import Sample, list_people
from persid.data.protocols import All, Fold
from persid.data.sample_hashes import (
    SAMPLE_HASHES_KEY,
    collect_sample_hashes,
    format_leakage_warning,
)
from persid.experiment.checkpoints import (
    find_checkpoint_overlap,
    find_checkpoints,
    write_sample_hashes,
)
from persid.experiment.definition import Experiment
from persid.experiment.evaluation import create_evaluator, fit_without_enrollment
from persid.experiment.fold_results import CALIBRATION_SCOPE, FitLog, FoldResult, summarize_records
from persid.experiment.provenance import flatten_config
from persid.experiment.run_directory import (
    CHECKPOINT_DIRECTORY_NAME,
    LOG_DIRECTORY_NAME,
    RESULT_PATTERNS,
    WORK_DIRECTORY_NAMES,
    RunDirectory,
)
from persid.experiment.run_logger import RunLogger
from persid.experiment.tensorboard_writer import TensorBoardWriter
from persid.experiment.trial_scoring import encode_samples
from persid.metrics.summary import Metrics
from persid.metrics.table import ScoreTable
from persid.report.plots import render_confusion_image
from persid.report.run_page import write_report
from persid.store import model_directory

# Under the other protocols, the saved model is an additional fit on all samples.
_PROTOCOLS_SAVING_FIRST_FIT = ("holdout", "trials", "all")
_LOGGING_OPTIONS = {"logger", "callbacks", "profiler"}
_MAX_PROJECTOR_SAMPLE_COUNT = 500


@dataclass(frozen=True)
class _FitTask:
    """One call of `ModelTrainer.fit`: a fold of a repeat, or the final fit on all samples."""

    fold: Fold
    repeat: int
    title: str
    log_prefix: str
    work_name: str  # The name of its result file and its checkpoint directory in `unfinished/`.
    is_saved: bool  # Whether its model becomes `model/`.
    is_final: bool = False

    @property
    def subdirectory(self) -> Path:
        """Its relative path under `tensorboard/` and `checkpoints/`."""
        return Path(*(re.sub(r"[^\w+-]", "_", name) for name in self.log_prefix.split("/")))


class ExperimentRunner:
    """Runs the parts of `experiment` that `directory` lacks. The caller holds its lock.

    Args:
        experiment: What to run.
        directory: Where to write it.
        metadata: The initial content of run.json.
        show_progress_bars: Whether this process may draw on the terminal.
    """

    def __init__(
        self,
        experiment: Experiment,
        directory: RunDirectory,
        metadata: dict[str, Any],
        show_progress_bars: bool = True,
    ) -> None:
        self._experiment = experiment
        self._directory = directory
        self._metadata = metadata
        self._tensorboard_path = directory.path / "tensorboard"
        self._evaluator = create_evaluator(experiment.protocol)
        label = "" if show_progress_bars else f"[{directory.path.name}] "
        self._progress = ProgressReporter(label, show_progress_bars)
        self._logger = RunLogger(self._progress, experiment.report_media)
        self._start_time = time.perf_counter()
        self._fit_logs: list[FitLog] = []
        self._saved_recognizer: Recognizer | None = None

    def run_experiment(self) -> None:
        """Run the remaining fits and write the results, or mark the run as failed and raise."""
        with closing(self._progress):
            directory_names = self._claim_directories()
            try:
                for name in directory_names:  # Other libraries would create them world-readable.
                    create_private_directory(self._directory.path / name)
                tasks = list(_create_fit_tasks(self._experiment))
                tables: dict[str, list[Any]] = defaultdict(list)
                records = defaultdict(list)
                for task in tasks:
                    fold_result = self._load_result(task) or self._run_fit_task(task)
                    self._fit_logs.append(fold_result.log)
                    if not task.is_final:
                        records[task.repeat].append(fold_result.log.records)
                    for split, scores in fold_result.scores.items():
                        table = self._evaluator.build_table(task.fold, split, scores, task.repeat)
                        tables[split].append(table)
                self._finish_run(tasks, tables, summarize_records(list(records.values())))
            except Exception as error:
                with suppress(PersidError):
                    self._directory.write_status(self._metadata, "failed", str(error))
                raise
        if LOG_DIRECTORY_NAME in directory_names:
            with suppress(OSError):
                # This succeeds only if the directory is empty.
                (self._directory.path / LOG_DIRECTORY_NAME).rmdir()

    def _claim_directories(self) -> list[str]:
        """Claim and return the directories that are written during training."""
        names = [*WORK_DIRECTORY_NAMES]
        if self._experiment.context.lightning_options.keys() & _LOGGING_OPTIONS:
            names.append(LOG_DIRECTORY_NAME)
        checkpoint_names = [CHECKPOINT_DIRECTORY_NAME] if self._experiment.uses_lightning else []
        is_resumed = self._directory.has_results()
        self._directory.claim_names(self._metadata, [*names, *checkpoint_names])
        if not is_resumed:  # An attempt that failed without results may have had other folds.
            shutil.rmtree(self._tensorboard_path, ignore_errors=True)
        return names

    def _load_result(self, task: _FitTask) -> FoldResult | None:
        """Return the result of `task` if an earlier attempt completed it."""
        fold_result, recognizer = _read_completed_task(self._directory, task)
        if fold_result:
            self._saved_recognizer = recognizer or self._saved_recognizer
            self._progress.print_status(f"{task.title}: already done")
        return fold_result

    def _run_fit_task(self, task: _FitTask) -> FoldResult:
        """Fit the model, score `task.fold`, and save the result for resuming."""
        experiment, fold, work_path = self._experiment, task.fold, self._directory.work_path
        self._progress.print_status(f"{task.title}: training on {len(fold.train)} samples")
        if self._fit_logs:
            gc.collect(1)  # Lightning keeps the previous fit's tensors in reference cycles.
        context = _create_context(experiment, task, self._logger, work_path / task.work_name)
        writer = TensorBoardWriter(self._tensorboard_path, task.subdirectory)
        with self._logger.record_fit(writer, task.log_prefix) as log:
            samples = experiment.prepare_training_samples(fold.train, self._logger)
            self._warn_about_fold(fold, samples)
            fit_context = self._evaluator.add_validation_samples(context, fold)
            fit_start_time = time.perf_counter()
            if task.is_saved:
                recognizer = experiment.trainer.fit(samples, fit_context)
            else:
                recognizer = self._evaluator.fit_for_scoring(
                    experiment.trainer, samples, fit_context
                )
            score_start_time = time.perf_counter()
            scores = self._evaluator.score_fold(recognizer, fold, context)
            log.fit_seconds = score_start_time - fit_start_time
            log.score_seconds = time.perf_counter() - score_start_time
            if experiment.report_media and not self._fit_logs:
                _write_projector_data(writer, recognizer, fold.test, context)
        if task.is_saved:
            self._saved_recognizer = recognizer
        fold_result = FoldResult(scores, log)
        if not task.is_final:  # The final fit is saved directly, and resumes from its checkpoint.
            if task.is_saved:
                model_directory.save_model(recognizer, work_path / "model", {})
            fold_result.write(work_path / f"{task.work_name}.safetensors")
        return fold_result

    def _warn_about_fold(self, fold: Fold, training_samples: Sequence[Sample]) -> None:
        if missing_people := sorted(
            set(list_people(fold.train)) - set(list_people(training_samples))
        ):
            names = format_name_list(missing_people)
            self._logger.warn(f"no usable face or speech is among the training samples of {names}")
        if ckpt_path := self._experiment.context.ckpt_path:
            self._warn_about_checkpoint(ckpt_path, fold)
        for note in fold.notes:
            self._logger.warn(note)

    def _warn_about_checkpoint(self, ckpt_path: Path, fold: Fold) -> None:
        """Warn if the checkpoint was trained on the validation or calibration data of `fold`."""
        if overlap := find_checkpoint_overlap(ckpt_path, fold.validation):
            warning = format_leakage_warning(overlap, len(fold.validation))
            self._logger.warn(f"ckpt_path and the val_ metrics: {warning}")
        if (
            isinstance(self._experiment.trainer, CalibratedTrainer)
            and not (ckpt_path.parent / CALIBRATION_SCOPE).is_dir()
            and find_checkpoint_overlap(ckpt_path, fold.train)
        ):
            self._logger.warn(
                "ckpt_path was trained on the people that calibration holds out, so stranger_rate "
                "and claim_rate may be exceeded; start from a run with calibration=default"
            )

    def _finish_run(
        self, tasks: Sequence[_FitTask], tables: dict[str, list[Any]], record_metrics: Metrics
    ) -> None:
        """Write `tables`, the model and the report, and last of all the finished status."""
        experiment, directory, logs = self._experiment, self._directory, self._fit_logs
        directory.claim_names(self._metadata, RESULT_PATTERNS)
        metrics, test_table = self._evaluator.write_results(directory.path, tables, record_metrics)
        primary_task = next((task for task in tasks if task.is_saved), tasks[0])
        training_samples = primary_task.fold.train
        self._save_model(metrics, training_samples)
        curves = {name: points for log in logs for name, points in log.curves.items()}
        write_json(directory.path / "curves.json", curves, indent=None)
        self._write_tensorboard_summary(metrics, test_table)
        warnings = [*self._metadata["warnings"], *(text for log in logs for text in log.warnings)]
        metadata = self._metadata | {
            "warnings": list(dict.fromkeys(warnings)),
            "seconds": time.perf_counter() - self._start_time,
            "fit_seconds": sum(log.fit_seconds for log in logs),
            "score_seconds": sum(log.score_seconds for log in logs),
            "peak_memory_mb": _measure_peak_memory_mb(),
            "records": {name: record for log in logs for name, record in log.records.items()},
            "from_nothing": experiment.trainer.requires_negatives,
            "samples_each": median(Counter(sample.person for sample in training_samples).values()),
        }
        if experiment.report:
            directory.write_status(metadata, "running")
            # Test samples include the segments that a protocol cuts, which the report can play.
            samples = [
                *{sample.name: sample for task in tasks for sample in task.fold.test}.values()
            ]
            if len(inputs := experiment.trainer.inputs) == 1:  # A voice model shows no faces.
                samples = [sample.select_modality(*inputs) for sample in samples]
            cache = experiment.context.cache
            write_report(directory.path, experiment.report_media, samples, test_table, cache)
        for task in tasks if experiment.uses_lightning else ():
            self._move_checkpoints(task, Path() if task is primary_task else task.subdirectory)
        directory.write_status(metadata, "finished")

    def _save_model(self, metrics: Metrics, training_samples: Sequence[Sample]) -> None:
        if self._saved_recognizer is None:
            return
        experiment, data_description = self._experiment, self._metadata["data"]
        samples = experiment.prepare_training_samples(training_samples, Logger())
        metadata = {
            "settings": self._metadata["settings"],
            "label": self._metadata["label"],
            "protocol": experiment.protocol.name,
            SAMPLE_HASHES_KEY: collect_sample_hashes(samples),
            "metrics": metrics,
            "synthetic": data_description["synthetic"],
            "target": data_description["target"],
        }
        path = self._directory.path / "model"
        model_directory.save_model(self._saved_recognizer, path, metadata, experiment.detectors)

    def _move_checkpoints(self, task: _FitTask, subdirectory: Path) -> None:
        """Move the checkpoints of `task` to `subdirectory` of `checkpoints/`."""
        source_directory = self._directory.work_path / task.work_name
        root = self._directory.path / CHECKPOINT_DIRECTORY_NAME
        paths = find_checkpoints(source_directory, self._experiment.member_names)
        for path in paths:
            for parent in reversed((subdirectory / path).parents):
                create_private_directory(root / parent)
            (source_directory / path).replace(root / subdirectory / path)
        for parent in {path.parent for path in paths}:
            ckpt_path = self._experiment.context.ckpt_path
            write_sample_hashes(root / subdirectory / parent, task.fold.train, ckpt_path)

    def _write_tensorboard_summary(self, metrics: Metrics, test_table: ScoreTable | None) -> None:
        """Write the hyperparameters, and the mean and per-repeat values of `metrics`."""
        hyperparameters = flatten_config(self._metadata["settings"]) | self._metadata["choices"]
        with closing(TensorBoardWriter(self._tensorboard_path)) as writer:
            writer.add_hyperparameters(str(self._directory.path), hyperparameters)
            for name, metric in metrics.items():
                writer.add_scalar(name, metric["mean"])
            if test_table:
                image = render_confusion_image(test_table).transpose(2, 0, 1)
                writer.add_image_grid("confusion", image[None])
        repeat_count = self._experiment.repeats
        complete_metrics = {
            name: metric_summary
            for name, metric_summary in metrics.items()
            if len(metric_summary["runs"]) == repeat_count
        }
        for repeat in range(repeat_count if complete_metrics else 0):
            with closing(
                TensorBoardWriter(self._tensorboard_path, Path(f"repeat{repeat}"))
            ) as writer:
                for name, metric in complete_metrics.items():
                    split = "validation" if name.startswith("val_") else "test"
                    writer.add_scalar(
                        f"{split}/{name.removeprefix('val_')}", metric["runs"][repeat]
                    )


def join_distributed_fits(experiment: Experiment, directory: RunDirectory) -> None:
    """Participate in the remaining fits as a nonzero rank, without writing to `directory`.

    Rank 0 cannot complete a fit before this rank joins it, so both skip the same completed folds
    and resume from the same checkpoints.
    """
    evaluator = create_evaluator(experiment.protocol)
    for task in _create_fit_tasks(experiment) if experiment.uses_lightning else ():
        if directory.is_marked_finished() or _read_completed_task(directory, task)[0]:
            continue
        with tempfile.TemporaryDirectory(prefix="persid-") as temporary_name:
            source_directory, target_directory = (
                directory.work_path / task.work_name,
                Path(temporary_name),
            )
            for path in source_directory.rglob("*.ckpt"):
                create_private_directory(
                    (target_directory / path.relative_to(source_directory)).parent
                )
                shutil.copy(path, target_directory / path.relative_to(source_directory))
            context = _create_context(experiment, task, Logger(), target_directory)
            context = replace(context, log_directory=target_directory / LOG_DIRECTORY_NAME)
            samples = experiment.prepare_training_samples(task.fold.train, Logger())
            context = evaluator.add_validation_samples(context, task.fold)
            fit_without_enrollment(experiment.trainer, samples, context)


def _create_fit_tasks(experiment: Experiment) -> Iterator[_FitTask]:
    """Yield the fits of `experiment` in order."""
    saves_first_fit = experiment.protocol.name in _PROTOCOLS_SAVING_FIRST_FIT
    for repeat in range(experiment.repeats):
        folds = experiment.create_folds(repeat)
        for index, fold in enumerate(folds):
            title = f"repeat {repeat + 1} of {experiment.repeats}, fold {index + 1} of {len(folds)}"
            # A fold may be named after a user's session, and `/` separates the parts of a prefix.
            prefix = f"repeat{repeat}/{fold.name.replace('/', '_')}/"
            is_saved = experiment.save_model and saves_first_fit and repeat == 0
            yield _FitTask(fold, repeat, title, prefix, f"{repeat}-{index}", is_saved)
        if not any(fold.test for fold in folds):
            break
    if experiment.save_model and not saves_first_fit:
        [fold] = All().create_folds(experiment.samples, experiment.context.seed)
        yield _FitTask(fold, 0, "the model to save", "final/all/", "final", True, is_final=True)


def _create_context(
    experiment: Experiment, task: _FitTask, logger: Logger, checkpoint_directory: Path
) -> RunContext:
    context = replace(experiment.context, seed=experiment.context.seed + task.repeat, logger=logger)
    return replace(
        context.create_child(task.fold.name),
        checkpoint_directory=checkpoint_directory,
        log_prefix=task.log_prefix,
    )


def _read_completed_task(
    directory: RunDirectory, task: _FitTask
) -> tuple[FoldResult | None, Recognizer | None]:
    """Return the saved result of `task` and any model that it saves, if all are readable."""
    fold_result = FoldResult.read(directory.work_path / f"{task.work_name}.safetensors")
    if not (fold_result and task.is_saved):
        return fold_result, None
    try:
        return fold_result, model_directory.load_recognizer(directory.work_path / "model")[0]
    except PersidError:
        return None, None


def _write_projector_data(
    writer: TensorBoardWriter,
    recognizer: Recognizer,
    samples: Sequence[Sample],
    context: RunContext,
) -> None:
    """Write the embeddings of evenly spaced test `samples` for TensorBoard's projector."""
    samples = samples[:: 1 + len(samples) // _MAX_PROJECTOR_SAMPLE_COUNT]
    tensors = {}
    for modality, encoder in getattr(recognizer, "encoders", {}).items():
        embeddings = encode_samples(encoder, samples, context)
        indices = np.flatnonzero(np.isfinite(embeddings).all(axis=1)).tolist()
        if indices:
            labels = [(str(samples[index].person), samples[index].name) for index in indices]
            tensors[str(modality)] = embeddings[indices], labels
    if tensors:
        writer.add_embeddings(tensors)


def _measure_peak_memory_mb() -> float | None:
    """Return the process's peak resident memory, which in a sweep includes earlier jobs."""
    if sys.platform == "win32":
        return None
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return round(peak / (1 << 20 if sys.platform == "darwin" else 1 << 10), 1)
