"""Compare enrollment after training with retraining, in accuracy on a new session and in time.

    python scripts/accuracy/late_enrollment.py CORPUS [--seeds 0 1 2] [--late 8] [OVERRIDE ...]

Each recording session is the test set in turn. One model is trained on all people. Another is
trained without some people, saved and loaded, and then enrolls them one at a time. Times are CPU
seconds, and every fit and enrollment starts with an empty cache.
"""

import argparse
import csv
import os
import random
import tempfile
import time
from pathlib import Path

import numpy as np

import persid
from persid.core.context import RunContext
from persid.core.sample import list_people
from persid.data.dataset_factory import open_dataset
from persid.data.protocols import CrossSession
from persid.detection.detectors import Detectors
from persid.detection.silero_vad import Silero
from persid.inference.inputs import list_input_files


def train_model(samples, overrides):
    """Train on `samples`; return the model as a user would load it, and the CPU seconds."""
    with tempfile.TemporaryDirectory() as directory:
        os.environ["PERSID_CACHE"] = f"{directory}/cache"
        rows = [
            (
                sample.person,
                sample.session,
                *(source and source.path.resolve() for source in (sample.face, sample.voice)),
            )
            for sample in samples
        ]
        manifest_path = Path(directory, "train.csv")
        with manifest_path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("person", "session", "image", "audio"), *rows])
        dataset = ["dataset=manifest", f"dataset.root={manifest_path}", "protocol=all"]
        start_time = time.process_time()
        run = persid.train(*dataset, "report=false", f"hydra.run.dir={directory}/run", *overrides)
        seconds = time.process_time() - start_time
        return persid.load(run.folder), seconds


def compute_outcomes(model, samples, context):
    """Return for each of `samples` whether its top candidate and its decision are correct."""
    scores = model.recognizer.score(samples, context)
    targets = np.array([scores.people.index(sample.person) for sample in samples])
    decisions = np.stack([scores.get_top_indices(), scores.get_identified_indices()], axis=1)
    return decisions == targets[:, None]


def main():
    """Run the comparison and print its results."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("overrides", nargs="*", help="training overrides, such as model=face_svm")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--late", type=int, default=8, help="the number of people enrolled later")
    parser.add_argument("--folds", type=int, help="run only this many folds, counted from the last")
    args = parser.parse_intermixed_args()

    context = RunContext()
    samples = open_dataset(args.corpus).load(context.cache, Detectors(speech=Silero())).samples
    outcomes = {"trained": [], "enrolled afterwards": []}
    is_late, training_seconds, enrollment_seconds = [], [], []
    for seed in args.seeds:
        overrides = [f"seed={seed}", *args.overrides]
        for fold in CrossSession().create_folds(samples, seed)[-(args.folds or 0) :]:
            generator = random.Random(f"{seed}/{fold.name}")
            late_people = generator.sample(list_people(samples), args.late)
            model, seconds = train_model(fold.train, overrides)
            training_seconds.append(seconds)
            outcomes["trained"].append(compute_outcomes(model, fold.test, context))
            model, _ = train_model(
                [sample for sample in fold.train if sample.person not in late_people], overrides
            )
            for person in late_people:
                files = list_input_files(sample for sample in fold.train if sample.person == person)
                start_time = time.process_time()
                model.enroll(person, files, force=True)
                model.predict(files[0])  # The prediction runs any work that enrollment defers.
                enrollment_seconds.append(time.process_time() - start_time)
            outcomes["enrolled afterwards"].append(compute_outcomes(model, fold.test, context))
            is_late += [sample.person in late_people for sample in fold.test]

    for subset, rows in (("all people", slice(None)), (f"the {args.late}", np.array(is_late))):
        for method, tables in outcomes.items():
            table = np.concatenate(tables)[rows]
            accuracy, tpir = table.mean(axis=0)
            print(
                f"{subset}, {method}: accuracy {accuracy:.1%}, identified {tpir:.1%} "
                f"({len(table)} trials)"
            )
    median_training_seconds, median_enrollment_seconds = (
        np.median(training_seconds),
        np.median(enrollment_seconds),
    )
    print(
        f"retraining {median_training_seconds:.1f} s, "
        f"enrolling one person {median_enrollment_seconds:.2f} s: "
        f"{median_training_seconds / median_enrollment_seconds:.0f}x faster"
    )


if __name__ == "__main__":
    main()
