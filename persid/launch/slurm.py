"""Run a sweep's jobs with submitit, on Slurm or on its local executor."""

import getpass
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import Any

import submitit
from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf
from submitit.core.utils import FailedJobError, UncompletedJobError

from persid.core.console import print_status
from persid.core.errors import PersidError
from persid.launch.execution import PROCESS_DIED_MESSAGE, JobResult, record_failure, try_execute_job
from persid.launch.jobs import Job
from persid.launch.process import configure_memory_management

_RESULT_POLL_SECONDS = 0.5
_QUEUE_POLL_SECONDS = 10.0
# The time allowed for a result file to appear on a network file system.
_RESULT_TIMEOUT_SECONDS = 30.0


class _Task:
    def __call__(self, job: Job, thread_count: int) -> JobResult:
        configure_memory_management()
        return try_execute_job(job, thread_count, show_progress_bars=False)

    def checkpoint(self, *arguments: Any) -> Any:
        """Requeue the job on preemption or timeout. It resumes from its run directory."""
        return submitit.helpers.DelayedSubmission(self, *arguments)


def run_on_submitit(
    jobs: Sequence[Job], cluster: str, options: dict[str, Any]
) -> Iterator[tuple[Job, JobResult]]:
    """Submit `jobs` as an array to `cluster`, "slurm" or "local", and yield their results."""
    common_names = {field.name for field in fields(BaseQueueConf)}
    parameters = {
        name if name in common_names else f"{cluster}_{name}": value
        for name, value in options.items()
    }
    executor_arguments = {
        name: parameters.pop(name) for name in parameters.keys() & {f"{cluster}_max_num_timeout"}
    }
    if parameters["tasks_per_node"] * parameters["nodes"] != 1:
        raise PersidError(
            "hydra.launcher.nodes and tasks_per_node must be 1, got "
            f"{parameters['nodes']} and {parameters['tasks_per_node']}. Use trainer.devices for "
            "several processes on a node, or start a single run with srun for several nodes"
        )
    try:
        log_directory = parameters.pop("submitit_folder")
        executor = submitit.AutoExecutor(log_directory, cluster, **executor_arguments)
        executor.update_parameters(**parameters)
        handles = executor.map_array(_Task(), jobs, [parameters["cpus_per_task"] or 1] * len(jobs))
    except (FailedJobError, RuntimeError, OSError) as error:
        raise PersidError(f"cannot submit to {cluster}: {str(error).strip()}") from error
    print_status(f"{len(jobs)} jobs submitted; their logs are in {executor.folder.parent}")
    pending_jobs = dict(zip(handles, jobs, strict=True))
    has_ended = _QueueMonitor().has_ended if cluster == "slurm" else lambda handle: handle.done()
    try:
        while pending_jobs:
            for handle in list(filter(has_ended, pending_jobs)):
                job = pending_jobs.pop(handle)
                yield job, _collect_result(handle, job)
            time.sleep(_RESULT_POLL_SECONDS)
    finally:
        for handle in pending_jobs:  # Jobs are still pending only after Ctrl-C.
            handle.cancel(check=False)


def _collect_result(handle: Any, job: Job) -> JobResult:
    message = PROCESS_DIED_MESSAGE
    if handle.paths.result_pickle.exists():
        try:
            job_result: JobResult = handle.result()
            return job_result
        except UncompletedJobError as error:
            message = "the job timed out" if "timed-out" in str(error) else "the job failed to run"
    return record_failure(job, f"{message}; see {handle.paths.stderr}")


class _QueueMonitor:
    """Polls squeue. Submitit polls sacct, which never reports a killed job without accounting."""

    def __init__(self) -> None:
        self._poll_time = 0.0
        self._queued_ids: list[str] | None = None
        self._last_seen_times: dict[str, float] = {}

    def has_ended(self, handle: Any) -> bool:
        if handle.paths.result_pickle.exists():
            return True
        if time.monotonic() - self._poll_time > _QUEUE_POLL_SECONDS:
            command = ["squeue", "--noheader", "--all", "--array", "-o%i", f"-u{getpass.getuser()}"]
            process = subprocess.run(command, capture_output=True, text=True)
            self._poll_time = time.monotonic()
            self._queued_ids = None if process.returncode else process.stdout.split()
        if self._queued_ids is None or handle.job_id in self._queued_ids:
            self._last_seen_times[handle.job_id] = self._poll_time
        last_seen_time = self._last_seen_times.setdefault(handle.job_id, self._poll_time)
        return self._poll_time - last_seen_time > _RESULT_TIMEOUT_SECONDS
