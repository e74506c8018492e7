"""Measure the peak memory of a whole training run on synthetic corpora of growing size.

    python scripts/performance/large_corpora.py faces [--sizes 10000 100000] [OVERRIDE ...]
    python scripts/performance/large_corpora.py hours [--sizes 5 50] [OVERRIDE ...]

All sizes have the same people in five sessions, one of which is tested. To save time, the samples
are remixed from a few demo samples, and the networks are small and trained briefly. Overrides are
passed to `persid train`. Fifty hours need 12 GB of disk space.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from PIL import Image
from timing import time_training

from persid.core.sample import SAMPLE_RATE
from persid.data.demo import Demo

SESSION_COUNT = 5
IMAGE_SIZE = 64
RECORDING_SECONDS = 30
DEFAULT_SIZES = {"faces": [10_000, 100_000], "hours": [5, 50]}
SHORT_TRAINING_OVERRIDES = ["augmentation=none", "model.epochs=2", "model.epoch_steps=20"]
MODEL_OVERRIDES = {
    "faces": ["model=face_cnn", "model.size=40", "model.filters=[32]", "dataset.detect=false"],
    "hours": ["model=voice_mlp", "model.width=64", "model.last_width=64", "vad=energy"],
}


def write_face(sample, path, generator):
    """Write the face of `sample` under random lighting, so that no two are duplicates."""
    image = Image.fromarray(sample.face.array).resize((IMAGE_SIZE, IMAGE_SIZE), Image.NEAREST)
    block_size = IMAGE_SIZE // 8
    gains = generator.uniform(0.6, 1.0, (8, 8, 1)).repeat(block_size, 0).repeat(block_size, 1)
    Image.fromarray((np.asarray(image) * gains).astype(np.uint8)).save(path.with_suffix(".bmp"))


def write_recording(sample, path, generator):
    """Write a recording that is spliced from random quarter seconds of `sample`."""
    waveform, length = sample.voice.array, SAMPLE_RATE // 4
    starts = generator.integers(len(waveform) - length, size=4 * RECORDING_SECONDS)
    spliced_waveform = np.concatenate([waveform[start : start + length] for start in starts])
    soundfile.write(
        path.with_suffix(".wav"), (spliced_waveform * 32767).astype(np.int16), SAMPLE_RATE
    )


def write_corpus(directory, unit, size, person_count):
    """Write a corpus of `size` faces or hours, depending on `unit`."""
    is_faces, generator = unit == "faces", np.random.default_rng(0)
    file_count = size if is_faces else size * 3600 // RECORDING_SECONDS
    write_file = write_face if is_faces else write_recording
    demo = Demo(person_count, SESSION_COUNT, 1, 6, faces=is_faces, voices=not is_faces)
    for sample in demo.generate_samples():
        (session_directory := directory / sample.person / sample.session).mkdir(parents=True)
        for index in range(max(1, file_count // (person_count * SESSION_COUNT))):
            write_file(sample, session_directory / str(index), generator)


def main():
    """Print a Markdown table with a row for each corpus size."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("unit", choices=MODEL_OVERRIDES)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--sizes", nargs="+", type=int)
    parser.add_argument("--people", type=int, default=40)
    parser.add_argument("--keep", type=Path, help="a directory in which the corpora are reused")
    args = parser.parse_intermixed_args()
    overrides = [*MODEL_OVERRIDES[args.unit], *SHORT_TRAINING_OVERRIDES, *args.overrides]
    print(f"| {args.unit} | peak MB | relative | CPU seconds | accuracy, % |\n{'|---' * 5}|")
    first_megabytes = None
    for size in args.sizes or DEFAULT_SIZES[args.unit]:
        with tempfile.TemporaryDirectory() as directory:
            corpus_directory = Path(args.keep or directory, f"{size}-{args.unit}-of-{args.people}")
            if not corpus_directory.exists():
                write_corpus(corpus_directory, args.unit, size, args.people)
            dataset = "dataset=folder", f"dataset.root={corpus_directory}"
            run = time_training(Path(directory, "run"), *dataset, *overrides)
        first_megabytes = first_megabytes or run.peak_megabytes
        print(
            f"| {size:,} | {run.peak_megabytes:,.0f} | {run.peak_megabytes / first_megabytes:.2f} "
            f"| {run.cpu_seconds:.0f} | {100 * run.metrics['accuracy']:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
