"""Measure the pairwise precision and recall of `persid cluster`.

python scripts/accuracy/clustering.py CORPORA [faces] [voices] [group_photos]
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

import persid

CORPUS_NAMES = {"face": ("lfw", "brno31", "orl"), "voice": ("brno31", "libri17", "an4")}


def format_pairwise_metrics(groups, people):
    """Return the pairwise precision, recall and F1 of `groups`, in which None is a singleton."""

    def count_pairs(labels):
        return sum(label_count * (label_count - 1) // 2 for label_count in Counter(labels).values())

    grouped_pairs = [pair for pair in zip(groups, people, strict=True) if pair[0] is not None]
    precision = count_pairs(grouped_pairs) / max(
        1, count_pairs(group for group, _ in grouped_pairs)
    )
    recall = count_pairs(grouped_pairs) / count_pairs(people)
    f1 = 2 * precision * recall / (precision + recall)
    return f"precision {precision:.2%}, recall {recall:.2%}, F1 {f1:.2%}"


def measure_corpora(corpora, modality):
    """Cluster the `modality` samples of each corpus. A file with none is a singleton."""
    for name in CORPUS_NAMES[modality]:
        clustering = persid.cluster(corpora / name, only=modality)
        groups = {member.files[0]: member.group for member in reversed(clustering)}
        noted_files = (note.partition(": ")[0] for note in clustering.notes)
        groups |= {file: None for file in noted_files if Path(file).is_file()}
        paths = map(Path, groups)
        people = [path.stem[:-5] if name == "lfw" else path.parent.name for path in paths]
        metrics = format_pairwise_metrics(groups.values(), people)
        print(f"{name}, {len(groups)} {modality}s: {metrics}", flush=True)


def create_group_photo(files, generator):
    """Return a 12-megapixel photo of 5 to 20 `files`, and each face's center, width and person."""
    photo, faces = Image.new("RGB", (4000, 3000), tuple(generator.integers(40, 200, 3))), []
    for cell in generator.choice(20, generator.integers(5, 21), replace=False):
        file, width = files[generator.integers(len(files))], 40 * 10 ** generator.random()
        size = round(width * 170 / 110)  # The face is about 110 pixels of the 170-pixel crop.
        head = Image.open(file).crop((40, 40, 210, 210)).resize((size, size))
        x, y = 400 + 800 * (cell % 5), 375 + 750 * (cell // 5)
        photo.paste(head, (x - size // 2, y - size // 2))
        faces.append(((x, y), width, file.parent.name))
    return photo, faces


def measure_group_photos(corpora, photo_count=20):
    """Cluster LFW faces of 40 to 400 pixels that are pasted into `photo_count` large photos."""
    generator = np.random.default_rng(0)
    files, faces_by_sample = sorted((corpora / "lfw" / "people").rglob("*.jpg")), {}
    with tempfile.TemporaryDirectory() as directory:
        for sample in map(str, range(photo_count)):
            photo, faces_by_sample[sample] = create_group_photo(files, generator)
            photo.save(Path(directory, f"{sample}.jpg"), quality=90)
        clustering = persid.cluster(directory)
    groups, people, detected_count = [], [], 0
    for sample, faces in faces_by_sample.items():
        for center, width, person in faces:
            matches = [
                member
                for member in clustering
                if member.sample == sample
                and np.hypot(*np.subtract(member.embedding.box.center, center)) < width / 3
            ]
            detected_count += bool(matches)
            groups.append(matches[0].group if matches else None)
            people.append(person)
    print(
        f"group photos: {detected_count} of {len(people)} faces detected, and "
        f"{len(clustering) - detected_count} others; {format_pairwise_metrics(groups, people)}"
    )


def main():
    """Run the measurements that the command line selects."""
    measurements = {
        "faces": lambda corpora: measure_corpora(corpora, "face"),
        "voices": lambda corpora: measure_corpora(corpora, "voice"),
        "group_photos": measure_group_photos,
    }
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
        measurements[name](args.corpora)


if __name__ == "__main__":
    main()
