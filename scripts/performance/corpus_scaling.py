"""Measure how time and memory grow with the numbers of people and samples, on synthetic files.

    python scripts/performance/corpus_scaling.py [--models fusion ...] [--sizes 100x4 1000x4]

A size is people × samples per person, in two recording sessions: one for training and one for
testing. Prediction covers all files. Each measurement is a whole process with a cold cache.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from timing import PERSID_COMMAND, run_timed_command, time_training

from persid.data.demo import Demo


def measure_model(model_name, corpus, run_directory):
    """Return the table cells for training `model_name` on `corpus` and predicting all of it."""
    overrides = f"model={model_name}", "dataset=folder", f"dataset.root={corpus}"
    training_run = time_training(run_directory, *overrides)
    prediction = run_timed_command(*PERSID_COMMAND, "predict", run_directory, corpus)
    model_bytes = sum(path.stat().st_size for path in (run_directory / "model").iterdir())
    shutil.rmtree(run_directory)
    values = [training_run.seconds, training_run.peak_megabytes]
    values += [prediction.seconds, prediction.peak_megabytes, model_bytes / 2**20]
    cells = [f"{value:.1f}" if value < 100 else f"{value:.0f}" for value in values]
    return [*cells, f"{100 * training_run.metrics['accuracy']:.1f}"]


def main():
    """Print one Markdown row per size and model."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", nargs="+", default=["fusion"])
    parser.add_argument("--sizes", nargs="+", default=["100x4", "300x4", "1000x4", "100x40"])
    args = parser.parse_args()
    print("| model | people × samples | train, s | MB | predict, s | MB | model, MB | accuracy |")
    print("|---|---|---|---|---|---|---|---|")
    for size in args.sizes:
        person_count, sample_count = map(int, size.split("x"))
        with tempfile.TemporaryDirectory() as directory:
            demo = Demo(person_count, 2, sample_count // 2, seconds=3)
            corpus = demo.write(Path(directory, "people"))
            for name in args.models:
                cells = " | ".join(measure_model(name, corpus, Path(directory, name)))
                print(f"| `{name}` | {person_count} × {sample_count} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
