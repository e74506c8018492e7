"""Measure the CPU time of updating, searching and clustering an index.

python scripts/performance/index.py CORPORA [update] [search] [cluster]
"""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from timing import PERSID_COMMAND, run_timed_command

import persid
from persid.backends.base import l2_normalize
from persid.core.sample import Box, Modality
from persid.encoders.sface import SFace
from persid.formats.embeddings import Embedding, Embeddings
from persid.store.encoder_ids import compute_encoder_id


def write_photos(corpora, directory, indices):
    """Write a distinct photo for each of `indices`, by rotating LFW's photos slightly."""
    files = sorted((corpora / "lfw").rglob("*.jpg"))
    for index in indices:
        angle, file_index = divmod(index, len(files))
        path = directory / f"{index % 50}" / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.open(files[file_index]).rotate(2 * angle).save(path, quality=90)


def measure_update(corpora, directory, photo_count=5000, new_count=10):
    """Compare `embed --update` after adding `new_count` photos with a full pass."""
    photo_directory, index_path = directory / "photos", directory / "photos.npz"
    write_photos(corpora, photo_directory, range(photo_count))
    full_seconds = run_timed_command(
        *PERSID_COMMAND, "embed", photo_directory, "-o", index_path
    ).cpu_seconds
    update_seconds = []
    for batch in itertools.batched(
        range(photo_count, photo_count + 3 * new_count), new_count, strict=True
    ):
        write_photos(corpora, photo_directory, batch)
        update_seconds.append(
            run_timed_command(
                *PERSID_COMMAND, "embed", photo_directory, "-o", index_path, "--update"
            ).cpu_seconds
        )
    seconds = np.median(update_seconds)
    print(
        f"{new_count} new photos among {photo_count:,}: {seconds:.2f} CPU s, "
        f"{seconds / full_seconds:.1%} of the {full_seconds:.0f} s of a full pass"
    )


def write_synthetic_index(path, face_count=100_000, person_count=60_000):
    """Write `face_count` embeddings with SFace's statistics; most people appear once."""
    generator, encoder_id = np.random.default_rng(0), compute_encoder_id(SFace())
    people = (person_count * generator.random(face_count) ** 4).astype(int)
    vectors = l2_normalize(
        0.3 * generator.normal(size=128)
        + 0.77 * generator.normal(size=(person_count, 128))[people]
        + 0.56 * generator.normal(size=(face_count, 128))
    ).astype(np.float32)
    names = (f"2024/holiday-{index // 500}/IMG_{index:06}" for index in range(face_count))
    rows = tuple(
        Embedding(name, f"photos/{name}.jpg", Modality.FACE, encoder_id, vector, Box(0, 0, 9, 9))
        for name, vector in zip(names, vectors, strict=True)
    )
    Embeddings(rows).save(path)


def measure_search(corpora, directory):
    """Compare `search` in an index of 100,000 faces in `directory` with importing torch."""
    index_path, model_directory = directory / "faces.npz", directory / "model"
    write_synthetic_index(index_path)
    model, examples = persid.new(), sorted(corpora.glob("lfw/people/*/*_0001.jpg"))[:20]
    for example in examples:
        model.enroll(example.parent.name, example)
    model.save(model_directory)
    search_command = *PERSID_COMMAND, "search", index_path
    commands = {
        "import torch": (sys.executable, "-c", "import torch"),
        "search by example": (*search_command, "--like", examples[0]),
        "search by name": (
            *search_command,
            "--model",
            model_directory,
            "--person",
            model.people[0],
        ),
    }
    seconds = {
        name: np.median([run_timed_command(*command).cpu_seconds for _ in range(3)])
        for name, command in commands.items()
    }
    for name, cpu_seconds in seconds.items():
        print(
            f"{name}: {cpu_seconds:.2f} CPU s, "
            f"{cpu_seconds / seconds['import torch']:.2f} of import torch"
        )


def measure_cluster(_corpora, directory):
    """Time `cluster` on an index of 100,000 faces in `directory`."""
    write_synthetic_index(directory / "faces.npz")
    run = run_timed_command(*PERSID_COMMAND, "cluster", directory / "faces.npz", "--format", "json")
    print(f"cluster of 100,000 faces: {run.cpu_seconds:.0f} CPU s, {run.peak_megabytes:.0f} MB")


def main():
    """Run the measurements that the command line selects."""
    measurements = {"update": measure_update, "search": measure_search, "cluster": measure_cluster}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    parser.add_argument(
        "measurements",
        nargs="*",
        choices=measurements,
        help="the measurements to run; by default all",
    )
    args = parser.parse_args()
    for name in args.measurements or measurements:
        with tempfile.TemporaryDirectory() as directory:
            measurements[name](args.corpora, Path(directory))


if __name__ == "__main__":
    main()
