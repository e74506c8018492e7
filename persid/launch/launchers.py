"""Run a sweep's jobs sequentially, on joblib or on submitit.

The settings are those of Hydra's launcher plug-ins, but the engines are called directly, because
the plug-ins abort the whole sweep when the process of one job dies.

The thread count changes floating-point rounding, which network training amplifies. Every launcher
therefore gives a job one thread by default, so that all of them produce the same metrics.
"""

import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from multiprocessing.process import BaseProcess
from typing import Any, cast

from persid.core.console import print_status
from persid.core.errors import PersidError
from persid.core.parallel import count_cpus
from persid.launch.execution import PROCESS_DIED_MESSAGE, JobResult, record_failure, try_execute_job
from persid.launch.jobs import Job
from persid.launch.process import configure_memory_management

CompletedJobs = Iterator[tuple[Job, JobResult]]

_SUBMITIT_CLUSTERS = {"SlurmLauncher": "slurm", "LocalLauncher": "local"}
_WATCHDOG_THREAD_NAME = "watchdog"
_WATCHDOG_POLL_SECONDS = 0.2


def launch_jobs(jobs: Sequence[Job], launcher: Mapping[str, Any]) -> CompletedJobs:
    """Run `jobs` with the Hydra `launcher` node, and yield each result as it completes."""
    options = dict(launcher)
    class_name = options.pop("_target_").rpartition(".")[2]
    if class_name == "BasicLauncher":
        return _run_sequentially(jobs)
    if class_name == "JoblibLauncher":
        return _run_on_joblib(jobs, options)
    if class_name in _SUBMITIT_CLUSTERS:
        from persid.launch.slurm import run_on_submitit

        return run_on_submitit(jobs, _SUBMITIT_CLUSTERS[class_name], options)
    raise PersidError(
        f"hydra/launcher must be basic, joblib, submitit_slurm or submitit_local, got {class_name}"
    )


def _run_sequentially(jobs: Sequence[Job]) -> CompletedJobs:
    if len(jobs) > 1 and count_cpus() > 1:
        print_status(f"{len(jobs)} jobs in sequence; hydra/launcher=joblib runs one on each core")
    for job in jobs:
        print_status(f"job {job.directory.name}: {job.label}")
        yield job, try_execute_job(job, 1, show_progress_bars=True)


def _run_on_joblib(jobs: Sequence[Job], options: dict[str, Any]) -> CompletedJobs:
    from joblib import Parallel, delayed, effective_n_jobs, parallel_config
    from joblib.externals.loky.process_executor import TerminatedWorkerError

    if options["n_jobs"] == 0:
        raise PersidError("hydra.launcher.n_jobs must be a worker count or -1 for all cores, got 0")
    requested_count = effective_n_jobs(options["n_jobs"])
    worker_count = min(requested_count, len(jobs))
    thread_count = max(count_cpus() // requested_count, 1)
    for name in ("backend", "require", "timeout"):
        if options[name] not in (None, "loky"):
            print_status(f"warning: hydra.launcher.{name} has no effect")
    thread_noun = "thread" if thread_count == 1 else "threads"
    print_status(f"{len(jobs)} jobs on {worker_count} workers, {thread_count} {thread_noun} each")
    pending_jobs = dict(enumerate(jobs))

    def run_batch(indices: list[int]) -> CompletedJobs:
        # With n_jobs=1, joblib would run the job in this process, which a crash would terminate.
        with parallel_config("loky", inner_max_num_threads=thread_count):
            pool = Parallel(
                max(worker_count, 2),
                return_as="generator_unordered",
                pre_dispatch=worker_count,
                batch_size=1,
                verbose=options["verbose"],
            )
        tasks = (
            delayed(_run_in_worker)(index, jobs[index], thread_count, os.getpid())
            for index in indices
        )
        for index, job_result in pool(tasks):
            yield pending_jobs.pop(index), job_result

    while pending_jobs:
        try:
            yield from run_batch(list(pending_jobs))
        except TerminatedWorkerError:
            # One dead worker terminates the pool. Resuming each job alone identifies the cause.
            for index in list(pending_jobs)[:worker_count]:
                try:
                    yield from run_batch([index])
                except TerminatedWorkerError:
                    yield jobs[index], record_failure(pending_jobs.pop(index), PROCESS_DIED_MESSAGE)


def _run_in_worker(
    index: int, job: Job, thread_count: int, parent_pid: int
) -> tuple[int, JobResult]:
    if not any(thread.name == _WATCHDOG_THREAD_NAME for thread in threading.enumerate()):
        configure_memory_management()
        threading.Thread(
            target=_exit_with_parent, args=(parent_pid,), name=_WATCHDOG_THREAD_NAME, daemon=True
        ).start()
    return index, try_execute_job(job, thread_count, show_progress_bars=False)


def _exit_with_parent(parent_pid: int) -> None:
    """Exit when `parent_pid` does, because an orphaned worker would keep its run locked."""
    if sys.platform == "win32":  # An orphan keeps its parent's PID, but loky provides a handle.
        cast(BaseProcess, multiprocessing.parent_process()).join()
    else:
        while os.getppid() == parent_pid:
            time.sleep(_WATCHDOG_POLL_SECONDS)
    os._exit(1)
