"""Measurement of one command as a whole process, for the benchmarks. Requires Linux."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from persid.core.cache import get_cache_directory
from persid.core.parallel import count_cpus

PERSID_COMMAND = [sys.executable, "-m", "persid"]


@dataclass
class TimedRun:
    """The resource usage and output of a process, and any metrics derived from its output."""

    seconds: float
    cpu_seconds: float
    peak_megabytes: float
    stdout: str
    metrics: dict = field(default_factory=dict)


def run_timed_command(
    *command, cwd=None, stdin=None, is_single_core=False, accepted_exit_codes=(0,)
):
    """Run `command` with a cold cache and one thread per available core, or on a single core.

    The reported peak memory is never below that of this process. `cwd` selects another checkout
    of persid. The command inherits the telemetry opt-out that importing persid sets.
    """
    thread_count = "1" if is_single_core else str(count_cpus())
    if is_single_core:
        command = "taskset", "--cpu-list", min(os.sched_getaffinity(0)), *command
    with tempfile.TemporaryDirectory() as directory:
        variables = {f"{name}_NUM_THREADS": thread_count for name in ("OMP", "MKL", "OPENBLAS")}
        variables |= {
            "TF_NUM_INTRAOP_THREADS": thread_count,
            "PERSID_CACHE": f"{directory}/cache",
            "PYTHONDONTWRITEBYTECODE": "",  # An installed package has compiled bytecode.
        }
        # Only the cache of features is cold: the weights stay where they were downloaded.
        Path(directory, "cache").mkdir()
        for name in ("weights", "whisper"):
            (source_directory := get_cache_directory() / name).mkdir(parents=True, exist_ok=True)
            Path(directory, "cache", name).symlink_to(source_directory.resolve())
        stdout_path, stderr_path = Path(directory, "stdout"), Path(directory, "stderr")
        with stdout_path.open("w") as stdout, stderr_path.open("w") as stderr:
            start_time = time.perf_counter()
            process = subprocess.Popen(
                list(map(str, command)),
                cwd=cwd,
                env=os.environ | variables,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
            )
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start_time
        if os.waitstatus_to_exitcode(status) not in accepted_exit_codes:
            sys.exit(f"{command} failed:\n{stderr_path.read_text()[-2000:]}")
        cpu_seconds = usage.ru_utime + usage.ru_stime
        return TimedRun(seconds, cpu_seconds, usage.ru_maxrss / 1024, stdout_path.read_text())


def select_median_run(runs):
    """Return the one of `runs` with the median wall time, or the slower of the two middle ones."""
    return sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]


def time_training(run_directory, *overrides, metric="accuracy", cwd=None):
    """Time `persid train`, and record the mean of `metric` as the run's `accuracy`."""
    run = run_timed_command(
        *PERSID_COMMAND, "train", *overrides, f"hydra.run.dir={run_directory}", cwd=cwd
    )
    metadata = json.loads((run_directory / "run.json").read_text())
    metrics = json.loads((run_directory / "metrics.json").read_text())
    run.metrics = {"fit_seconds": metadata["fit_seconds"], "accuracy": metrics[metric]["mean"]}
    return run
