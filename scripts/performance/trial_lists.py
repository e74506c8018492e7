"""Measure the CPU time of scoring a trial list of VoxCeleb1-E's size, beside importing torch.

python scripts/performance/trial_lists.py
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import run_timed_command

from persid.backends.verification import TrialScorer
from persid.data.trial_lists import read_trial_list
from persid.metrics.trial_metrics import compute_trial_metrics

TRIAL_COUNT = 580_000
PERSON_COUNT = 1251
FILES_PER_PERSON = 116
DIMENSIONS = 192


def main():
    """Time parsing, scoring and all metrics, with synthetic embeddings."""
    generator, targets = np.random.default_rng(0), np.arange(TRIAL_COUNT) % 2
    file_count = PERSON_COUNT * FILES_PER_PERSON
    first_indices, second_indices = generator.integers(file_count, size=(2, TRIAL_COUNT))
    same_person_indices = (
        first_indices - first_indices % FILES_PER_PERSON + second_indices % FILES_PER_PERSON
    )
    second_indices = np.where(targets, same_person_indices, second_indices)
    names = [
        f"id{10000 + index // FILES_PER_PERSON}/x6uYqmx31kE/{index % FILES_PER_PERSON:05}.wav"
        for index in range(file_count)
    ]
    centers = generator.normal(size=(PERSON_COUNT, DIMENSIONS)).repeat(FILES_PER_PERSON, axis=0)
    vectors = (centers + 1.3 * generator.normal(size=centers.shape)).astype(np.float32)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "trials.txt")
        trials = zip(targets, first_indices, second_indices, strict=True)
        path.write_text(
            "".join(
                f"{label} {names[first_index]} {names[second_index]}\n"
                for label, first_index, second_index in trials
            )
        )
        vectors_by_name = dict(zip(names, vectors, strict=True))
        vectors = np.array([vectors_by_name[name] for name in read_trial_list(path).names])

        start_time = time.process_time()
        trial_list = read_trial_list(path)
        scores = TrialScorer().score_pairs(vectors, trial_list.pairs)
        metrics = compute_trial_metrics(
            scores, trial_list.targets, trial_list.pairs, trial_list.fold_count
        )
        seconds = time.process_time() - start_time
    torch_seconds = min(
        run_timed_command(sys.executable, "-c", "import torch").cpu_seconds for _ in range(2)
    )
    print(
        f"{TRIAL_COUNT:,} trials (EER {metrics['eer']['mean']:.2%}): {seconds:.1f} CPU s, "
        f"{seconds / torch_seconds:.1f} times the {torch_seconds:.1f} s of importing torch"
    )


if __name__ == "__main__":
    main()
