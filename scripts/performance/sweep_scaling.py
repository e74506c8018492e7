"""Time a sweep on one worker with one core, on two workers, and when it is already finished.

    python scripts/performance/sweep_scaling.py [KEY=VALUE ...]

Overrides with a comma replace the default sweep; add dataset=… to time it on your own files. It
requires Linux and two idle cores, and takes a few minutes.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TRAIN_SCRIPT = Path(__file__).parents[2] / "train.py"
DEFAULT_SWEEP = ["model=face_cnn,voice_mlp,fusion", "seed=0,1,2,3"]
JOBLIB_OVERRIDES = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]


def time_sweep(overrides: list[str], directory: Path, cores: list[int]) -> float:
    """Return the sweep's wall-clock seconds. Each `directory` starts with an empty cache."""
    command = [sys.executable, TRAIN_SCRIPT, "-m", *overrides, f"hydra.sweep.dir={directory}"]
    start_time = time.perf_counter()
    process = subprocess.run(
        command,
        env=os.environ | {"PERSID_CACHE": f"{directory}-cache"},
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
        capture_output=True,
        text=True,
    )
    if process.returncode:
        sys.exit(process.stderr + process.stdout)
    return time.perf_counter() - start_time


def read_metrics(directory: Path) -> dict[str, bytes]:
    """Return the metrics.json of each job of the sweep in `directory`."""
    return {path.parent.name: path.read_bytes() for path in directory.glob("*/metrics.json")}


def main() -> int:
    """Print the times, and return 1 if the parallel metrics differ from the serial ones."""
    overrides = sys.argv[1:]
    if not any("," in override for override in overrides):
        overrides = [*DEFAULT_SWEEP, *overrides]
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        sys.exit("this script requires two cores")
    with tempfile.TemporaryDirectory() as temporary_name:
        serial_directory, parallel_directory = (
            Path(temporary_name, "serial"),
            Path(temporary_name, "parallel"),
        )
        serial_seconds = time_sweep(overrides, serial_directory, cores[:1])
        parallel_seconds = time_sweep([*overrides, *JOBLIB_OVERRIDES], parallel_directory, cores)
        rerun_seconds = time_sweep(overrides, serial_directory, cores[:1])
        serial_metrics, parallel_metrics = (
            read_metrics(serial_directory),
            read_metrics(parallel_directory),
        )
    is_equal = serial_metrics == parallel_metrics
    speedup, rerun_fraction = serial_seconds / parallel_seconds, rerun_seconds / serial_seconds
    print(f"{len(serial_metrics)} jobs: {' '.join(overrides)}")
    print(f"one worker, one core  {serial_seconds:7.1f} s")
    print(f"two workers           {parallel_seconds:7.1f} s  {speedup:.2f}× as fast")
    print(f"finished, run again   {rerun_seconds:7.1f} s  {rerun_fraction:.1%} of the time")
    print(f"the parallel metrics {'equal' if is_equal else 'DIFFER FROM'} the serial ones")
    return 0 if is_equal else 1


if __name__ == "__main__":
    sys.exit(main())
