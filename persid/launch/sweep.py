"""Run or resume a sweep and write its comparison report."""

import os
from collections.abc import Sequence
from pathlib import Path

from persid.core.console import print_status
from persid.core.errors import PersidError
from persid.core.filesystem import read_json, write_json
from persid.experiment.provenance import find_changed_settings
from persid.experiment.run_directory import ForeignFileError, RunDirectory, lock_directory
from persid.launch.execution import JobResult, execute_job
from persid.launch.jobs import Job, Plan
from persid.launch.launchers import launch_jobs

_INDEX_FILE_NAME = "sweep.json"


def run_sweep(plan: Plan) -> list[JobResult]:
    """Run the unfinished jobs of `plan`, and return the results of all its jobs in order."""
    assert plan.launcher is not None
    with lock_directory(plan.directory):
        _check_same_sweep(plan)
        index_path = plan.directory / _INDEX_FILE_NAME
        entries = [{"folder": job.directory.name, "label": job.label} for job in plan.jobs]
        previous_index = read_json(index_path)
        # Finished jobs need no worker. One with other data or code raises and stops the sweep,
        # which would otherwise mix two versions.
        results = {
            job.directory: execute_job(job)
            for job in plan.jobs
            if RunDirectory(job.directory).is_marked_finished()
        }
        if reused_count := sum(job_result.is_reused for job_result in results.values()):
            print_status(f"{reused_count} jobs are already finished")
        if pending_jobs := [job for job in plan.jobs if job.directory not in results]:
            write_json(index_path, {"jobs": entries, "reported": False})
            for job, job_result in launch_jobs(pending_jobs, plan.launcher):
                results[job.directory] = job_result
                status = f"failed: {job_result.error}" if job_result.error else "finished"
                progress = f"{len(results)} of {len(plan.jobs)}"
                print_status(f"job {job.directory.name} {status} ({progress})")
        if pending_jobs or previous_index != {"jobs": entries, "reported": True}:
            finished_jobs = [job for job in plan.jobs if not results[job.directory].error]
            _write_sweep_report(plan.directory, finished_jobs)
            write_json(index_path, {"jobs": entries, "reported": True})
    return [results[job.directory] for job in plan.jobs]


def _check_same_sweep(plan: Plan) -> None:
    """Raise `PersidError` if `plan.directory` holds anything but jobs of this sweep."""
    sweep_directory = RunDirectory(plan.directory)
    if sweep_directory.read_metadata():
        raise PersidError(f"{plan.directory} contains a single run; choose a new directory")
    if read_json(plan.directory / _INDEX_FILE_NAME).keys() != {"jobs", "reported"}:
        sweep_directory.check_no_foreign_files()
    for job in plan.jobs:
        directory = RunDirectory(job.directory)
        if not (directory.has_results() and (metadata := directory.read_metadata())):
            continue
        if keys := find_changed_settings(metadata.get("settings", {}), job.config.values):
            raise PersidError(
                f"{plan.directory} contains another sweep (job {job.directory.name} differs in "
                f"{', '.join(keys[:3])}); choose a new directory, or delete that one"
            )


def _write_sweep_report(directory: Path, finished_jobs: Sequence[Job]) -> None:
    if not any(job.config.values["report"] for job in finished_jobs):
        return
    from persid.report.comparison_page import compare_runs
    from persid.report.html import is_report_page

    path = directory / "report.html"
    try:
        if os.path.lexists(path) and not is_report_page(path):
            raise ForeignFileError(path)
        compare_runs([directory], path)
    except PersidError as error:  # The jobs' results and the summary are still valid.
        print_status(f"warning: no report for the sweep: {error}")
