"""Measure one fitted model's accuracy on the test files saved in each format.

Usage: python scripts/accuracy/file_formats.py CORPORA/brno31
"""

import argparse
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

from persid.core.cache import Cache
from persid.core.context import RunContext
from persid.core.sample import Modality
from persid.data.dataset_factory import open_dataset
from persid.data.discovery import find_samples
from persid.data.protocols import CrossSession, Holdout
from persid.detection.preprocessing import preprocess_samples
from persid.launch.api import build_trainer
from persid.media.audio import load_audio
from persid.media.face_crops import decode_source

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests"))

import file_writers

WRITERS = {
    Modality.FACE: file_writers.COLOR_WRITERS | file_writers.GRAY_WRITERS,
    Modality.VOICE: file_writers.LOSSLESS_WRITERS
    | file_writers.LOSSY_WRITERS
    | file_writers.DISTORTING_WRITERS,
}


def evaluate_fold(trainer, fold, selected_formats):
    """Return the correct count for each of `selected_formats`, and the size of the test set."""
    [modality] = trainer.inputs
    context = RunContext()
    recognizer = trainer.fit(fold.train, context)
    test_samples = [sample for sample in fold.test if sample.has_modality(modality)]
    if modality is Modality.FACE:
        decoded_inputs = [decode_source(sample.face).image for sample in test_samples]
    else:
        decoded_inputs = [load_audio(sample.voice, context.cache) for sample in test_samples]

    def count_correct(probes):  # An unreadable file gives no probe, so it counts as an error.
        scores = recognizer.score(probes, context)
        names = [scores.people[index] if index >= 0 else None for index in scores.get_top_indices()]
        return sum(name == probe.person for name, probe in zip(names, probes, strict=True))

    correct_counts = {"original": count_correct(test_samples)}
    for format_name, write_file in WRITERS[modality].items():
        if selected_formats and format_name not in selected_formats:
            continue
        with tempfile.TemporaryDirectory() as directory:
            probes = []
            for index, (sample, content) in enumerate(
                zip(test_samples, decoded_inputs, strict=True)
            ):
                write_file(content, path := Path(directory, f"{index}-{format_name}"))
                probes += [replace(probe, person=sample.person) for probe in find_samples([path])]
            correct_counts[format_name] = count_correct(
                preprocess_samples(probes, context.cache).samples
            )
    return correct_counts, len(test_samples)


def main():
    """Print one Markdown table per model."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus")
    parser.add_argument("--models", nargs="+", default=["face_svm", "voice_svm"])
    parser.add_argument("--formats", nargs="+", help="only these formats, such as plain.mp3")
    parser.add_argument("--sessions", action="store_true", help="test on each session in turn")
    args = parser.parse_args()
    protocol = CrossSession() if args.sessions else Holdout()
    folds = protocol.create_folds(open_dataset(args.corpus).load(Cache()).samples, seed=0)
    for name in args.models:
        trainer = build_trainer(f"model={name}", "calibration=none")
        total_correct_counts, trial_count = Counter(), 0
        for fold in folds:
            correct_counts, sample_count = evaluate_fold(trainer, fold, args.formats)
            total_correct_counts.update(correct_counts)
            trial_count += sample_count
        print(f"| {name}, {trial_count} trials | accuracy | change |\n|---|---|---|")
        for format_name, correct_count in total_correct_counts.items():
            accuracy_change = (correct_count - total_correct_counts["original"]) / trial_count
            print(
                f"| {format_name} | {100 * correct_count / trial_count:.1f} | "
                f"{100 * accuracy_change:+.1f} |"
            )
        print(flush=True)


if __name__ == "__main__":
    main()
