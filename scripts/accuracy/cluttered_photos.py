"""Measure accuracy on faces pasted into large cluttered images, beside the same faces as crops.

python scripts/accuracy/cluttered_photos.py CORPORA/orl
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from synthetic_scenes import paste_face, render_clutter

from persid.core.cache import Cache
from persid.core.context import RunContext
from persid.core.sample import ImageSource, Modality
from persid.data.dataset_factory import open_dataset
from persid.data.protocols import KFold
from persid.detection.preprocessing import preprocess_samples
from persid.launch.api import build_trainer
from persid.media.face_crops import decode_source


def is_correct_detection(box, true_box):
    """Return whether the center of `box` is within a third of a width from that of `true_box`."""
    return bool(box and np.hypot(*np.subtract(box.center, true_box.center)) < true_box.width / 3)


def count_correct(recognizer, samples, context):
    """Return the number of `samples` whose top candidate is their person."""
    scores = recognizer.score(samples, context)
    pairs = zip(samples, scores.get_top_indices(), strict=True)
    return sum(index >= 0 and scores.people[index] == sample.person for sample, index in pairs)


def main():
    """Create the photos, and print the accuracy of each training and test condition."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("crops", help="a corpus of face crops")
    parser.add_argument("--model", default="face_svm")
    parser.add_argument("--tilt", type=float, default=20, help="the maximum tilt, in degrees")
    parser.add_argument("--folds", type=int, default=5, help="the number of folds to run, up to 5")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--work",
        type=Path,
        default=Path("outputs/photos"),
        help="the output directory of the photos",
    )
    args = parser.parse_args()

    cache = Cache(args.work / "cache")
    corpus = open_dataset(args.crops).load(cache)
    crops = [sample.select_modality(Modality.FACE) for sample in corpus.samples if sample.face]
    args.work.mkdir(parents=True, exist_ok=True)
    unread_photos, true_boxes = [], {}
    for index, crop in enumerate(crops):
        generator = np.random.default_rng([args.seed, index])
        image = render_clutter(generator)
        face = decode_source(crop.face).image
        true_boxes[crop.name] = paste_face(face, image, generator, args.tilt)
        image.save(path := args.work / f"{index}.jpg", quality=90)
        unread_photos.append(replace(crop, face=ImageSource("", path)))
    start_time = time.process_time()
    photos = preprocess_samples(unread_photos, cache).samples
    seconds = (time.process_time() - start_time) / len(crops)
    detected_count = sum(
        is_correct_detection(sample.face.box, true_boxes[sample.name]) for sample in photos
    )
    print(f"face detected in {detected_count} of {len(crops)} photos, in {seconds:.2f} CPU s each")

    trainer = build_trainer(f"model={args.model}", "calibration=none")
    context = RunContext(seed=args.seed, cache=cache)
    conditions = {
        "crops": {sample.name: sample for sample in crops},
        "photos": {sample.name: sample for sample in photos},
    }
    folds = KFold().create_folds(crops, args.seed)[: args.folds]
    trial_count = sum(len(fold.test) for fold in folds)  # A photo with no detection is an error.

    def select_samples(condition, samples):
        return [
            conditions[condition][sample.name]
            for sample in samples
            if sample.name in conditions[condition]
        ]

    print("| trained on | tested on crops | tested on photos |\n|---|---|---|")
    for training_condition in conditions:
        correct_counts = dict.fromkeys(conditions, 0)
        for fold in folds:
            recognizer = trainer.fit(select_samples(training_condition, fold.train), context)
            for condition in conditions:
                test_samples = select_samples(condition, fold.test)
                correct_counts[condition] += count_correct(recognizer, test_samples, context)
        cells = (
            f"{100 * correct_count / trial_count:.2f}" for correct_count in correct_counts.values()
        )
        print(f"| {training_condition} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
