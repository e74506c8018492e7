"""Measure identification and the enrollment checks of the pretrained model, through its Python API.

    python scripts/accuracy/gallery.py CORPORA [--corpora lfw calls] [--sizes 2] [--draws 5]

People are enrolled one call at a time, in a random order, as a user would enroll them. On `lfw`,
the impostors are `strangers/`. On the other corpora, each draw holds out a third of the people.
Each channel of a call is one sample. A `brno31` sample is a face with a recording, or one of them
in `brno31-face` and `brno31-voice`. A sample with no detection counts as not identified.
"""

import argparse
import copy
import random
import tempfile
from collections import defaultdict
from pathlib import Path
from unittest import mock

import numpy as np
import soundfile

import persid
from persid.core.cache import Cache
from persid.core.context import Logger, RunContext
from persid.core.hashing import compute_fingerprint
from persid.inference.context import InferenceContext
from persid.inference.diarization import pipeline

BRNO31_SUFFIXES = {
    "brno31": (".png", ".flac"),
    "brno31-face": (".png",),
    "brno31-voice": (".flac",),
}
ENROLLMENT_SIZES = {"lfw": (1, 3), **dict.fromkeys([*BRNO31_SUFFIXES, "calls"], (1, 2))}
FORCED_GALLERY_SIZE = 4  # The smaller a gallery, the more one duplicate affects it.


def list_samples(corpora, name, work_directory):
    """Return each person's samples in corpus `name`, as file lists, and additional impostors."""
    root, samples = corpora / name.split("-")[0], defaultdict(list)
    if name == "lfw":
        for path in sorted(root.glob("people/*/*.jpg")):
            samples[path.parent.name].append([path])
        return samples, [[path] for path in sorted(root.glob("strangers/*.jpg"))]
    if name in BRNO31_SUFFIXES:
        for path in sorted(root.glob("*/*/*.png")):
            samples[path.parent.name].append(list(map(path.with_suffix, BRNO31_SUFFIXES[name])))
        return samples, []
    lines = (root / "transcript.stm").read_text().splitlines()
    for call_id, channel, speaker in sorted({tuple(line.split()[:3]) for line in lines}):
        if not (path := work_directory / f"{call_id}-{channel}.wav").exists():
            audio, sample_rate = soundfile.read(root / f"{call_id}.opus")
            soundfile.write(path, audio[:, int(channel) - 1], sample_rate)
        samples[speaker].append([path])
    return samples, []


def try_enroll_samples(model, name, samples, **options):
    """Enroll `samples`, and return the error if that fails."""
    try:
        model.enroll(name, [path for paths in samples for path in paths], **options)
    except persid.PersidError as error:
        return error
    return None


def build_gallery(samples, sample_count):
    """Return a model with the first `sample_count` samples of each person."""
    model = persid.new(log=Logger())
    for person, person_samples in samples.items():
        try_enroll_samples(model, person, person_samples[:sample_count])
    return model


def predict_samples(model, samples):
    """Return the prediction for each of `samples`."""
    return model.predict([path for paths in samples for path in paths])


def measure_identification(model, samples, sample_count, impostors):
    """Yield the name and 0/1 outcome of each identification and false-alarm trial of `model`."""
    for person, person_samples in samples.items():
        for prediction in predict_samples(model, person_samples[sample_count:]):
            yield "identified", prediction.person == person
            yield "identified as another person", prediction.person not in (None, person)
        used_files = {
            sample.file
            for sample in (model.samples(person) if person in model.people else ())
            if not sample.suspect
        }
        for paths in person_samples[:sample_count]:
            yield from (("correct samples not used", str(path) not in used_files) for path in paths)
    for prediction in predict_samples(model, impostors):
        yield "impostors identified", prediction.person is not None
        yield "impostors with a name in people", bool(prediction.people)


def measure_label_errors(model, samples, sample_count, impostors, generator):
    """Yield the outcomes of adding a wrong sample and a second name for each person of `model`."""
    for person in model.people:
        edited_model, [wrong_path, *_] = copy.copy(model), generator.choice(impostors)
        try_enroll_samples(edited_model, person, [[wrong_path]])
        wrong_samples = [
            sample for sample in edited_model.samples(person) if sample.file == str(wrong_path)
        ]
        yield "wrong samples suspect or refused", all(sample.suspect for sample in wrong_samples)
        other_samples = samples[person][sample_count : 2 * sample_count]
        error = try_enroll_samples(copy.copy(model), "duplicate", other_samples)
        yield "second names refused", isinstance(error, persid.ConflictError)


def measure_forced_duplicate(samples, sample_count):
    """Return the largest change in others' mean scores when `samples` gains a duplicate name."""
    (_, duplicated_samples), *other_people = list(samples.items())[:FORCED_GALLERY_SIZE]
    model = build_gallery(dict(list(samples.items())[:FORCED_GALLERY_SIZE]), sample_count)

    def compute_mean_scores():
        return np.array(
            [
                np.nanmean(
                    [
                        prediction.scores.get(name, np.nan)
                        for prediction in predict_samples(model, probes)
                    ]
                )
                for name, probes in (
                    (name, person_samples[sample_count:]) for name, person_samples in other_people
                )
            ]
        )

    scores = compute_mean_scores()
    try_enroll_samples(
        model, "duplicate", duplicated_samples[sample_count : 2 * sample_count], force=True
    )
    return np.nanmax(np.abs(compute_mean_scores() - scores))


def measure_corpus(samples, impostor_samples, sample_count, draw_count):
    """Print each metric, pooled over `draw_count` random galleries."""
    outcomes, score_changes = defaultdict(list), []
    for draw_index in range(draw_count):
        generator = random.Random(draw_index)
        people = [person for person in samples if len(samples[person]) > sample_count]
        people = generator.sample(
            people, len(people) if impostor_samples else 2 * len(samples) // 3
        )
        enrolled_samples = {
            person: generator.sample(samples[person], len(samples[person])) for person in people
        }
        impostors = impostor_samples or [
            sample
            for person in samples
            if person not in enrolled_samples
            for sample in samples[person]
        ]
        model = build_gallery(enrolled_samples, sample_count)
        for metric, outcome in (
            *measure_identification(model, enrolled_samples, sample_count, impostors),
            *measure_label_errors(model, enrolled_samples, sample_count, impostors, generator),
        ):
            outcomes[metric].append(outcome)
        score_changes.append(measure_forced_duplicate(enrolled_samples, sample_count))
    for metric, values in outcomes.items():
        print(f"  {metric}: {100 * np.mean(values):.1f}% ({sum(values)} of {len(values)})")
    print(f"  largest score change from a forced second name: {max(score_changes):.2f}", flush=True)


def cache_diarization_windows():
    """Return a patch that extracts each recording's windows once, as no gallery affects them."""
    extract_windows, windows_by_hash = pipeline.extract_windows, {}

    def get_windows(blocks, *arguments):
        key = compute_fingerprint(np.concatenate(blocks := list(blocks)))
        if key not in windows_by_hash:
            windows_by_hash[key] = extract_windows(iter(blocks), *arguments)
        return windows_by_hash[key]

    return mock.patch.object(pipeline, "extract_windows", get_windows)


def main():
    """Measure each corpus."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("root", type=Path, help="the directory of the corpora")
    parser.add_argument("--corpora", nargs="+", choices=ENROLLMENT_SIZES, default=ENROLLMENT_SIZES)
    parser.add_argument("--sizes", nargs="+", type=int, help="the samples to enroll per person")
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--work", type=Path, help="a directory that keeps the cache between runs")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_directory = (args.work or Path(temporary_directory)).resolve()
        work_directory.mkdir(parents=True, exist_ok=True)
        # One shared cache lets every draw reuse the detections and the embeddings.
        context = RunContext(cache=Cache(work_directory / "cache", max_memory_bytes=2 << 30))
        with (
            mock.patch.object(InferenceContext, "create_run_context", return_value=context),
            cache_diarization_windows(),
        ):
            for name in args.corpora:
                samples, impostor_samples = list_samples(args.root.resolve(), name, work_directory)
                for sample_count in args.sizes or ENROLLMENT_SIZES[name]:
                    print(f"{name}, enrolled from {sample_count}:")
                    measure_corpus(samples, impostor_samples, sample_count, args.draws)


if __name__ == "__main__":
    main()
