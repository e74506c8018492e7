"""Execute one job in the current process."""

import os
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from persid.core.console import print_status
from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.core.hashing import compute_fingerprint
from persid.core.interfaces import ModelTrainer
from persid.core.parallel import count_cpus
from persid.core.sample import Modality
from persid.data.corpus import Corpus
from persid.data.protocols import EvaluationProtocol
from persid.data.trial_protocol import Trials
from persid.experiment.definition import Experiment
from persid.experiment.provenance import describe_code, describe_corpus, flatten_config
from persid.experiment.run_directory import LOG_DIRECTORY_NAME, RunDirectory, lock_directory
from persid.launch.builders import TrainerBuilder
from persid.launch.corpus_loading import (
    DetectorConfig,
    describe_unused_samples,
    get_shared_cache,
    load_corpus,
)
from persid.launch.instantiation import instantiate_node
from persid.launch.jobs import Job
from persid.launch.overrides import LIGHTNING_GROUPS, get_member_nodes
from persid.launch.validation import find_unused_settings, reject_unused_overrides
from persid.report.runs import RUN_FORMAT
from persid.store.plugins import load_plugin
from persid.training.options import get_global_rank, merge_trainer_options, select_feature_device

PROCESS_DIED_MESSAGE = "its process terminated unexpectedly, possibly for lack of memory"


@dataclass(frozen=True)
class JobResult:
    """The outcome of a job: its error message, and whether it had already finished earlier."""

    error: str | None = None
    is_reused: bool = False


def try_execute_job(job: Job, thread_count: int | None, show_progress_bars: bool) -> JobResult:
    """Execute `job` of a sweep, recording a failure in its directory instead of raising."""
    try:
        return execute_job(job, thread_count, show_progress_bars)
    except PersidError as error:
        return record_failure(job, str(error))


def record_failure(job: Job, message: str) -> JobResult:
    """Mark `job` as failed in its run.json, unless the directory holds another run's results."""
    directory = RunDirectory(job.directory)
    with suppress(PersidError), lock_directory(job.directory):
        previous_metadata = directory.read_metadata()
        if not directory.has_results():
            settings = job.config.values
            metadata = {"label": job.label, "overrides": job.overrides, "settings": settings}
            directory.write_status(metadata, "failed", message)
        elif (
            previous_metadata.get("status") == "running"
            and previous_metadata.get("overrides") == job.overrides
        ):
            directory.write_status(previous_metadata, "failed", message)
    return JobResult(message)


def execute_job(
    job: Job, thread_count: int | None = None, show_progress_bars: bool = True
) -> JobResult:
    """Run or resume the validated `job`, unless its directory holds the same run, finished.

    Args:
        job: The job to execute.
        thread_count: Thread limit if the config sets none; None uses every core.
        show_progress_bars: Whether this process may draw on the terminal.
    """
    values, directory = job.config.values, RunDirectory(job.directory)
    with _convert_errors(directory):
        if values["plugin"]:
            load_plugin(values["plugin"])
        # Under torchrun or srun, only rank 0 checks and writes the directory.
        is_primary_rank = get_global_rank(values["trainer"]) == 0
        if is_primary_rank:
            directory.check_same_run({"settings": values})
        # Returning early avoids importing torch.
        if directory.is_marked_finished() and directory.has_results():
            detector_config = DetectorConfig(**directory.read_metadata()["reading"])
        else:
            members = TrainerBuilder.from_config(job.config).members.values()
            detector_config = DetectorConfig.from_members(values, members)
        corpus = load_corpus(job.command_id, values["dataset"], detector_config)
        protocol = instantiate_node(values["protocol"], "protocol")
        data_description = describe_corpus(corpus)
        if isinstance(protocol, Trials):
            detectors = detector_config.build_detectors()
            detectors = detectors.with_face_detection(values["dataset"].get("detect", True))
            protocol = protocol.load_files(get_shared_cache(job.command_id), detectors)
            fingerprint = compute_fingerprint(corpus.fingerprint, protocol.fingerprint)
            data_description["fingerprint"] = fingerprint
            data_description["skipped"] += protocol.skip_messages
        metadata = {
            "format": RUN_FORMAT,
            "label": job.label,
            "overrides": job.overrides,
            "choices": detector_config.resolve_choices(job.choices),
            "settings": values,
            "reading": detector_config._asdict(),
            "data": data_description,
            "code": describe_code(find_user_files(values)),
        }
        if is_primary_rank and directory.is_finished(metadata):
            return JobResult(is_reused=True)

        from persid.experiment.runner import ExperimentRunner, join_distributed_fits

        experiment, warnings = _build_experiment(job, protocol, detector_config, corpus)
        if not is_primary_rank:
            with _limit_threads(values["threads"] or thread_count):
                join_distributed_fits(experiment, directory)
            return JobResult()
        experiment.create_folds(0)  # A protocol may reject the data before the directory exists.
        for warning in warnings:
            print_status(f"warning: {warning}")
        if directory.has_results() and (previous_count := directory.read_metadata().get("threads")):
            # The thread count affects rounding, so a resumed run keeps that of its earlier folds.
            thread_count = min(previous_count, count_cpus())
        with (
            lock_directory(job.directory),
            _limit_threads(values["threads"] or thread_count) as thread_count,
        ):
            if directory.is_finished(metadata):  # The previous holder of the lock finished it.
                return JobResult(is_reused=True)
            metadata |= {"warnings": warnings, "threads": thread_count}
            ExperimentRunner(experiment, directory, metadata, show_progress_bars).run_experiment()
    return JobResult()


def find_user_files(values: Mapping[str, Any]) -> set[Path]:
    """Return the user's files that determine the results of `values`, apart from the dataset.

    They are the plug-in, the initial checkpoint, an encoder's `file`, and the top-level module of
    each `_target_` that is neither persid's nor passed to Lightning.
    """
    settings = flatten_config(
        {key: value for key, value in values.items() if key not in LIGHTNING_GROUPS}
    )
    modules = {value.split(".")[0] for key, value in settings.items() if key.endswith("._target_")}
    specs = map(find_spec, modules - {"persid", "__main__"})
    files = [values["plugin"], values["ckpt_path"]]
    files += [spec.origin for spec in specs if spec and spec.has_location]
    files += [member.get("file") for member in get_member_nodes(values).values()]
    return {Path(file).resolve() for file in files if file}


def _build_experiment(
    job: Job, protocol: EvaluationProtocol, detector_config: DetectorConfig, corpus: Corpus
) -> tuple[Experiment, list[str]]:
    """Return the experiment of `job`, and warnings about its unused settings and samples."""
    values = job.config.values
    modalities = [
        modality
        for modality in Modality
        if any(sample.drop_empty_sources().has_modality(modality) for sample in corpus.samples)
    ]
    full_builder = TrainerBuilder.from_config(job.config)
    builder = full_builder.restrict_modalities(modalities)
    unused_settings = find_unused_settings(job, builder)
    if job.is_representative and len(builder.members) < len(full_builder.members):
        # Only the loaded data shows which members of a fusion are dropped. Settings that are
        # unused even with all members were checked against the other jobs before the launch.
        checked_keys = find_unused_settings(job, full_builder).keys()
        new_messages = {
            key: value for key, value in unused_settings.items() if key not in checked_keys
        }
        reject_unused_overrides(job.config.override_keys, [new_messages])
    trainer: ModelTrainer
    if values.get("search"):
        from persid.launch.search import SearchTrainer

        trainer = SearchTrainer.from_builder(builder, protocol)
    else:
        trainer = builder.build_trainer()
    inputs = trainer.inputs
    samples = [sample for sample in corpus.samples if any(map(sample.has_modality, inputs))]
    options = merge_trainer_options(values["trainer"], values["logger"], values["callbacks"])
    context = RunContext(
        seed=values["seed"],
        device=select_feature_device(options),
        cache=get_shared_cache(job.command_id),
        lightning_options=options,
        log_directory=job.directory / LOG_DIRECTORY_NAME,
        ckpt_path=values["ckpt_path"] and Path(values["ckpt_path"]),
    )
    detectors = detector_config.build_detectors()
    experiment = Experiment(
        trainer,
        protocol,
        samples,
        context,
        detectors.with_face_detection(values["dataset"].get("detect", True)),
        repeats=values["repeats"],
        save_model=values["save_model"],
        report=values["report"],
        report_media=values["report_media"],
        uses_lightning=builder.uses_lightning,
        member_names=tuple(builder.members),
    )
    warnings = [
        # The message of an unapplied override suggests a remedy, but another job does use it.
        *(
            f"{key} has no effect in some jobs"
            if key in job.config.unapplied_overrides
            else message
            for key, message in unused_settings.items()
        ),
        *builder.find_augmentation_warnings(),
        *describe_unused_samples(corpus, samples),
    ]
    if corpus.synthetic and not trainer.requires_negatives:
        warnings.append(
            "the pretrained encoders were trained on real people, and barely distinguish the "
            "demo's synthetic ones"
        )
    return experiment, warnings


@contextmanager
def _convert_errors(directory: RunDirectory) -> Iterator[None]:
    """Convert any exception to a one-line `PersidError`; log an unexpected one in `directory`."""
    try:
        yield
    except PersidError:
        raise
    except OSError as error:
        path = error.filename or directory.path
        raise PersidError(f"cannot access {path}: {error.strerror or error}") from error
    except Exception as error:
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        first_line = str(error).strip().partition("\n")[0]
        message = f"{type(error).__name__}: {first_line}"
        with suppress(PersidError, OSError):
            if not directory.is_marked_finished() and directory.write_traceback(
                traceback.format_exc()
            ):
                message += f" (traceback in {directory.error_log_path})"
        raise PersidError(message) from error


@contextmanager
def _limit_threads(thread_count: int | None) -> Iterator[int]:
    """Limit torch and BLAS to `thread_count` threads, and yield the count that is in effect."""
    import torch
    from threadpoolctl import threadpool_limits

    previous_count = torch.get_num_threads()
    if thread_count is None:
        yield previous_count
        return
    try:
        with threadpool_limits(thread_count):
            torch.set_num_threads(thread_count)
            yield thread_count
    finally:
        torch.set_num_threads(previous_count)
