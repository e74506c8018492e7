"""The Python interface to training: `persid.train` and its result."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from persid.core.console import print_status
from persid.core.errors import PersidError
from persid.core.interfaces import ModelTrainer
from persid.experiment.run_directory import RunDirectory
from persid.launch.arguments import parse_arguments
from persid.launch.builders import TrainerBuilder
from persid.launch.corpus_loading import clear_shared_caches
from persid.launch.execution import JobResult, execute_job
from persid.launch.jobs import Plan, create_plan
from persid.launch.summary import format_run_summary, format_sweep_summary
from persid.launch.sweep import run_sweep
from persid.launch.validation import validate_input_paths, validate_plan
from persid.training.options import get_global_rank


@dataclass(frozen=True)
class Run:
    """The result of a training run or of a sweep.

    Attributes:
        folder: The run directory or the sweep directory.
        metrics: The content of metrics.json. It is empty for a sweep and for a failed job.
        jobs: The runs of a sweep, in grid order.
        error: Why this job of a sweep failed, or None if it finished.
    """

    folder: Path
    metrics: dict[str, dict[str, Any]] = field(repr=False)
    jobs: tuple[Run, ...] = field(default=(), repr=False)
    error: str | None = None


def train(*overrides: str) -> Run:
    """Train and evaluate a model, or run a sweep, and print its summary.

    Args:
        *overrides: The arguments of `persid train`, such as `"model=face_cnn"` or `"-m"`.

    Returns:
        The run. For a sweep, `jobs` holds the runs, and a failed job has an `error`.

    Raises:
        PersidError: If a setting or the data is invalid, or if a single run fails.
    """
    arguments = parse_arguments([str(override) for override in overrides])
    if arguments.help or arguments.cfg:
        raise PersidError("--help and --cfg are available only on the command line, persid train")
    plan = create_plan(arguments)
    runs = tuple(
        Run(
            job.directory,
            {} if job_result.error else RunDirectory(job.directory).read_metrics(),
            error=job_result.error,
        )
        for job, job_result in zip(plan.jobs, run_plan(plan), strict=True)
    )
    return runs[0] if plan.launcher is None else Run(plan.directory, {}, runs)


def build_trainer(*overrides: str) -> ModelTrainer:
    """Return the trainer that `persid train` builds from `overrides` for faces and voices."""
    config = create_plan(parse_arguments(overrides)).jobs[0].config
    for message in config.unapplied_overrides.values():
        raise PersidError(message)
    return TrainerBuilder.from_config(config).build_trainer()


def run_plan(plan: Plan) -> list[JobResult]:
    """Validate and run the jobs of `plan`, print the summary, and return their results."""
    validate_input_paths(plan)
    validate_plan(plan)
    first_job = plan.jobs[0]
    try:
        if get_global_rank(first_job.config.values["trainer"]):
            # Under torchrun or srun, rank 0 writes the results and the other ranks only train.
            return [execute_job(job, 1 if plan.launcher else None) for job in plan.jobs]
        if plan.launcher is None:
            results = [execute_job(first_job)]
            if results[0].is_reused:
                print_status("this run is already finished")
            lines = format_run_summary(first_job)
        else:
            results = run_sweep(plan)
            lines = format_sweep_summary(plan, results)
    finally:
        clear_shared_caches()
    print("\n".join(lines))
    return results
