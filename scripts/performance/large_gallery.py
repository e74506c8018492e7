"""Measure the size of a large gallery, and its cost to `predict` and `enroll` as whole processes.

    python scripts/performance/large_gallery.py LFW [--people 100 10000] [--samples 10] [--runs 3]

LFW holds people/NAME/ and strangers/. Each gallery has those people, from one photo each. It is
padded with random embeddings, which cost as much to store and score as real ones.
"""

import argparse
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from timing import PERSID_COMMAND, run_timed_command, select_median_run

import persid
from persid.backends.base import l2_normalize
from persid.backends.sample_table import SampleRow
from persid.core.sample import Modality
from persid.data.sample_hashes import SAMPLE_HASHES_KEY, derive_sample_id
from persid.inference.galleries import get_galleries, replace_galleries


def pad_gallery(model, person_count, sample_count):
    """Return `model` padded to `person_count` people with `sample_count` samples each."""
    generator, rows, hashes = np.random.default_rng(0), [], {}
    for person_number in range(person_count - len(model.people)):
        name = f"Person {person_number}"
        hashes[name] = [f"{generator.bytes(6).hex()}@1250,1250" for _ in range(sample_count)]
        embeddings = generator.normal(size=128) + 0.7 * generator.normal(size=(sample_count, 128))
        for sample_hash, embedding in zip(hashes[name], l2_normalize(embeddings), strict=True):
            file = Path(f"/home/user/Pictures/{name}/IMG_{generator.integers(10**8)}.jpg")
            box = tuple(generator.uniform(0, 2000, 4))
            rows.append(
                SampleRow(name, derive_sample_id(sample_hash), embedding, 1, 1.5, file, box)
            )
    gallery = get_galleries(model.recognizer)[Modality.FACE]
    table = gallery.samples.append(rows)
    # The files do not exist, and equal digests would be stored more compactly than real ones.
    table = replace(table, file_digests=generator.integers(1, 2**63, len(table), np.uint64))
    recognizer = replace_galleries(
        model.recognizer, {Modality.FACE: replace(gallery, samples=table)}
    )
    metadata = {SAMPLE_HASHES_KEY: model.metadata[SAMPLE_HASHES_KEY] | hashes}
    return persid.Model(recognizer, metadata, model.detectors)


def print_median(label, runs):
    """Print the time and memory of the median of `runs`."""
    run = select_median_run(runs)
    usage_text = f"{run.seconds:.2f} s, {run.cpu_seconds:.2f} CPU s, {run.peak_megabytes:.0f} MB"
    print(f"{label}: {usage_text}", flush=True)


def main():
    """Build each gallery, and time the commands on it."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--people", type=int, nargs="+", default=[100, 10_000])
    parser.add_argument(
        "--samples", type=int, default=10, help="the sample count of each added person"
    )
    parser.add_argument("--photos", type=int, default=1000, help="the number of photos to predict")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    runs, photos = range(args.runs), sorted(args.corpus.resolve().rglob("*.jpg"))
    print_median(
        "import torch", [run_timed_command(sys.executable, "-c", "import torch") for _ in runs]
    )
    with tempfile.TemporaryDirectory() as directory:
        people_directory, probe_directory = Path(directory, "people"), Path(directory, "probes")
        people_directory.mkdir()
        probe_directory.mkdir()
        for person in (args.corpus / "people").resolve().iterdir():
            (people_directory / f"{person.name}.jpg").symlink_to(min(person.iterdir()))
        for photo in photos[: args.photos]:
            (probe_directory / photo.name).symlink_to(photo)
        base_model = persid.new(people=people_directory)
        for person_count in args.people:
            path = pad_gallery(base_model, person_count, args.samples).save(
                Path(directory, str(person_count))
            )
            megabytes = sum(file.stat().st_size for file in path.iterdir()) / 1e6
            print(f"{person_count} people: {megabytes:.1f} MB on disk")
            command = (*PERSID_COMMAND, "predict", path, probe_directory)
            print_median(
                f"{person_count} people, predict", [run_timed_command(*command) for _ in runs]
            )
            copies = (
                shutil.copytree(path, Path(directory, f"{person_count}-{run_index}"))
                for run_index in runs
            )
            commands = (
                (*PERSID_COMMAND, "enroll", model_copy, "Guest", photos[-1])
                for model_copy in copies
            )
            print_median(
                f"{person_count} people, enroll",
                [run_timed_command(*command) for command in commands],
            )


if __name__ == "__main__":
    main()
