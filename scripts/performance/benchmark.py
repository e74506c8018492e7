"""Compare persid with baseline tools: whole processes, alternating, with cold caches.

    python -m venv ENV && ENV/bin/pip install -r scripts/performance/baselines/requirements.txt
    python scripts/performance/benchmark.py CORPORA ENV/bin/python [CASE ...] [--old CHECKOUT]

CORPORA contains brno31, lfw, libri17 and orl. Prefix the command with `taskset` to choose the
cores. Each row is the median of `--runs` runs. Requires the `dev` extra.
"""

import argparse
import json
import tempfile
from functools import cached_property
from itertools import count
from pathlib import Path

import pretrained_cases
import scaling_cases
import trained_cases
from timing import PERSID_COMMAND, run_timed_command, select_median_run, time_training
from workloads import Workloads

CASES = pretrained_cases.CASES | trained_cases.CASES | scaling_cases.CASES
COLUMNS = ("seconds", "CPU seconds", "peak MB", "accuracy, %")


class BenchmarkContext:
    """The inputs and models that cases share.

    A case is a generator of (task, baseline name, persid's run, the baseline's run).
    """

    def __init__(self, args, scratch_directory):
        self.args, self.scratch_directory = args, scratch_directory
        self.workloads = Workloads(args.corpora, args.work or scratch_directory)
        self.brno_directory = self.workloads.corpora / "brno31"
        self._path_numbers = count()

    def generate_path(self, suffix=""):
        """Return an unused path with `suffix` in the scratch directory."""
        return self.scratch_directory / f"{next(self._path_numbers)}{suffix}"

    def run_baseline(self, script_name, *arguments, python=None):
        """Time `script_name` in `baselines/`. A final JSON line of its output gives its metrics."""
        script_path = Path(__file__).with_name("baselines") / script_name
        run = run_timed_command(python or self.args.baseline_python, script_path, *arguments)
        if run.stdout.endswith("}\n"):
            run.metrics = json.loads(run.stdout.splitlines()[-1])
        return run

    def train_on_brno(self, *overrides, run_directory=None, cwd=None):
        """Time a training run on brno31 with `overrides`."""
        dataset = ("dataset=sur", f"dataset.root={self.brno_directory}")
        return time_training(run_directory or self.generate_path(), *overrides, *dataset, cwd=cwd)

    @cached_property
    def face_model(self):
        """The path of a `pretrained` model with sixty enrolled faces."""
        return self._create_model(self.workloads.enrollment_photos)

    @cached_property
    def voice_model(self):
        """The path of a `pretrained` model with four of the meeting's speakers."""
        return self._create_model(self.workloads.meeting / "hosts")

    def _create_model(self, people_directory):
        run_timed_command(
            *PERSID_COMMAND, "new", model_path := self.generate_path(), people_directory
        )
        return model_path


def print_row(task, baseline_name, persid_runs, baseline_runs):
    """Print a Markdown row from the medians of `persid_runs` and `baseline_runs`."""
    runs = select_median_run(persid_runs), select_median_run(baseline_runs)
    cells = [task, baseline_name, f"{runs[1].seconds / runs[0].seconds:.2f}"]
    cells += [f"{run.seconds:.2f}" for run in runs]
    # CPU time shows whether a tool left cores idle.
    cells += [f"{run.cpu_seconds:.1f}" for run in runs]
    cells += [f"{run.peak_megabytes:.0f}" for run in runs]
    cells += [f"{100 * run.metrics['accuracy']:.1f}" if run.metrics else "" for run in runs]
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    """Run the selected cases and print a Markdown table."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("corpora", type=Path)
    parser.add_argument("baseline_python", help="the interpreter of the baselines' environment")
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--old", type=Path, help="an older checkout, for `cascade` and `before*`")
    parser.add_argument("--work", type=Path, help="a directory that keeps the generated inputs")
    parser.add_argument("--cnn-epochs", type=int, default=30)
    parser.add_argument("--mlp-epochs", type=int, default=2)
    args = parser.parse_intermixed_args()
    if unknown_cases := set(args.cases) - set(CASES):
        parser.error(f"unknown case: {min(unknown_cases)}")
    unavailable_cases = set() if args.old else trained_cases.CASES_REQUIRING_OLD_CHECKOUT
    if requested_cases := unavailable_cases & set(args.cases):
        parser.error(f"the case {min(requested_cases)} requires --old")
    headers = [
        f"{implementation} {column}"
        for column in COLUMNS
        for implementation in ("persid", "baseline")
    ]
    print(f"| task | baseline | speedup | {' | '.join(headers)} |\n{'|---' * 11}|")
    with tempfile.TemporaryDirectory() as scratch_directory:
        context = BenchmarkContext(args, Path(scratch_directory))
        for name in args.cases or [name for name in CASES if name not in unavailable_cases]:
            repeats = [list(CASES[name](context)) for _ in range(args.runs)]
            for row_repeats in zip(*repeats, strict=True):
                tasks, baseline_names, persid_runs, baseline_runs = zip(*row_repeats, strict=True)
                print_row(tasks[0], baseline_names[0], persid_runs, baseline_runs)


if __name__ == "__main__":
    main()
