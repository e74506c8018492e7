"""Peak memory of `experiment=voxceleb_ecapa` on synthetic corpora of growing size.

    python scripts/performance/streaming_memory.py [--sizes 5000 20000] [OVERRIDE ...]

A size is the number of 3 s recordings, 100 for each speaker. The network is narrow and briefly
trained, so that the memory of the corpus is what differs. 20,000 files need 2 GB of disk.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from timing import time_training

from persid.core.sample import SAMPLE_RATE
from persid.data.demo import Demo

FILES_PER_PERSON = 100
SEGMENTS_PER_FILE = 12
SEGMENT_LENGTH = SAMPLE_RATE // 4
SHORT_FIT = [
    *("model.width=16", "model.epochs=1", "model.epoch_steps=50", "model.batch_size=32"),
    *("model.workers=0", "save_model=false", "report=false"),
]


def write_corpus(root, file_count):
    """Write `file_count` distinct recordings, each spliced from one synthetic speaker's speech."""
    generator = np.random.default_rng(0)
    for sample in Demo(file_count // FILES_PER_PERSON, 1, 1, 6, faces=False).generate_samples():
        (directory := root / sample.person).mkdir(parents=True)
        speech = sample.voice.array
        for index in range(FILES_PER_PERSON):
            starts = generator.integers(len(speech) - SEGMENT_LENGTH, size=SEGMENTS_PER_FILE)
            waveform = speech[starts[:, None] + np.arange(SEGMENT_LENGTH)].ravel()
            soundfile.write(directory / f"{index}.wav", waveform, SAMPLE_RATE)


def main():
    """Print one Markdown row for each size."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--sizes", nargs="+", type=int, default=[5000, 20000])
    args = parser.parse_intermixed_args()
    print("| files | audio, MB | peak memory, MB | CPU seconds |\n|---|---|---|---|")
    for file_count in args.sizes:
        with tempfile.TemporaryDirectory() as directory:
            root, people_path = Path(directory, "corpus"), Path(directory, "test_people.txt")
            write_corpus(root, file_count)
            people_path.write_text("\n".join(sorted(path.name for path in root.iterdir())[:4]))
            run = time_training(
                Path(directory, "run"),
                *("experiment=voxceleb_ecapa", f"dataset.root={root}"),
                *(f"protocol.test_people={people_path}", *SHORT_FIT, *args.overrides),
                metric="eer",
            )
            audio_megabytes = sum(path.stat().st_size for path in root.glob("*/*")) / 2**20
        print(
            f"| {file_count:,} | {audio_megabytes:,.0f} | {run.peak_megabytes:,.0f} | "
            f"{run.cpu_seconds:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
