"""Measure a detector's recall on synthetic group photos and on degraded single-person photos.

Usage: python scripts/accuracy/face_detection.py CORPORA [--detector cascade]
"""

import argparse
import io
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter
from synthetic_scenes import render_clutter

from persid.core.cache import Cache
from persid.core.context import RunContext
from persid.core.sample import ImageSource, Sample
from persid.detection.cascade import Cascade
from persid.detection.detectors import Detectors
from persid.detection.preprocessing import preprocess_samples
from persid.detection.yunet import YuNet
from persid.encoders.sface import SFace
from persid.media.sources import spool_to_file

HEAD_BOX, FACE_WIDTH = (55, 35, 195, 215), 100  # Both are in pixels of an lfw photo.
PHOTO_SIZES = ((1600, 1200), (2400, 1600), (4000, 3000))


def apply_side_lighting(photo):
    """Darken the left half of `photo`."""
    gain = 0.15 + 0.85 / (1 + np.exp(-(np.arange(photo.width) - photo.width / 2) / 8))
    return Image.fromarray((np.asarray(photo) * gain[:, None]).astype(np.uint8))


CONDITIONS = {
    "unmodified": lambda photo: photo,
    "64 pixels wide": lambda photo: photo.resize((64, 64)),
    "32 pixels wide": lambda photo: photo.resize((32, 32)),
    "filling 2,000 pixels": lambda photo: photo.crop((75, 70, 175, 190)).resize((1667, 2000)),
    "filling a wide frame": lambda photo: photo.crop((35, 75, 215, 180)).resize((1800, 1050)),
    "a third cut off": lambda photo: photo.crop((0, 0, 142, 250)),
    "side-lit": apply_side_lighting,
    "dark": lambda photo: photo.point(lambda level: level * 0.12),
    "blurred": lambda photo: photo.filter(ImageFilter.GaussianBlur(3)),
    "tilted by 40 degrees": lambda photo: photo.rotate(40, Image.Resampling.BICUBIC),
    "rotated by 90 degrees": lambda photo: photo.rotate(90),
    "upside down": lambda photo: photo.rotate(180),
}


def create_group_photo(paths, generator):
    """Return up to 20 `paths`, 40 to 400 pixels wide on clutter, and their centers and widths."""
    size = PHOTO_SIZES[generator.integers(len(PHOTO_SIZES))]
    photo, occupied_boxes, faces = render_clutter(generator).resize(size), [], []
    for width in np.sort(40 * 10 ** generator.uniform(size=generator.integers(2, 21)))[::-1]:
        head = Image.open(paths[generator.integers(len(paths))]).crop(HEAD_BOX)
        extent = np.round(np.multiply(head.size, width / FACE_WIDTH)).astype(int)
        for _ in range(50):
            corner = generator.integers(0, size - extent)
            if not any(
                (corner < end).all() and (start < corner + extent).all()
                for start, end in occupied_boxes
            ):
                photo.paste(head.resize(extent.tolist()), corner.tolist())
                occupied_boxes.append((corner, corner + extent))
                faces.append((corner + extent / 2, width))
                break
    return photo, faces


def preprocess_as_jpeg(photo, detectors, cache):
    """Return the sample of `photo` in a list, or no sample if it has no face."""
    file = io.BytesIO()
    photo.save(file, "JPEG", quality=90)
    sample = Sample("photo", face=ImageSource("", spool_to_file(file.getvalue())))
    return [
        face_sample
        for face_sample in preprocess_samples([sample], cache, detectors).samples
        if not face_sample.face.empty
    ]


def measure_group_photos(paths, detectors, photo_count, generator):
    """Print the recall and the false positives on `photo_count` group photos."""
    detected_count = face_count = false_positive_count = cpu_seconds = 0
    for _ in range(photo_count):
        photo, faces = create_group_photo(paths, generator)
        start_time = time.process_time()
        samples = preprocess_as_jpeg(photo, detectors, Cache())
        cpu_seconds += time.process_time() - start_time
        boxes = [
            face.box
            for sample in samples
            for face in (sample.face, *sample.face.other_faces)
            if face.box
        ]
        is_match = np.reshape(
            [
                np.hypot(*(box.center - center)) < width / 2
                for box in boxes
                for center, width in faces
            ],
            (len(boxes), len(faces)),
        )
        detected_count += is_match.any(axis=0).sum()
        false_positive_count += (~is_match.any(axis=1)).sum()
        face_count += len(faces)
    print(f"group photos: {detected_count} of {face_count} faces detected")
    print(
        f"{false_positive_count} false positives, {cpu_seconds / photo_count:.2f} CPU s per photo\n"
    )


def measure_conditions(paths, detectors):
    """Print recall on `paths` per condition. A match has an SFace cosine over 0.5 to its source."""
    print("| condition | detected, % | matches the original, % |\n|---|---|---|")
    context, original_embeddings = RunContext(), {}
    for name, transform in CONDITIONS.items():
        detected_count = match_count = 0
        for path in paths:
            photo = transform(Image.open(path).convert("RGB"))
            if samples := preprocess_as_jpeg(photo, detectors, context.cache):
                embedding = SFace().encode(samples, context)[0]
                detected_count += not samples[0].face.unconfirmed
                match_count += embedding @ original_embeddings.setdefault(path, embedding) > 0.5
        detected_percent, matched_percent = (
            100 * photo_count / len(paths) for photo_count in (detected_count, match_count)
        )
        print(f"| {name} | {detected_percent:.0f} | {matched_percent:.0f} |")


def main():
    """Run both measurements."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpora", type=Path)
    parser.add_argument("--detector", choices=("yunet", "cascade"), default="yunet")
    parser.add_argument("--groups", type=int, default=50, help="the number of group photos")
    parser.add_argument("--singles", type=int, default=100, help="photos per condition")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    paths = sorted(args.corpora.glob("lfw/people/*/*.jpg"))
    generator = np.random.default_rng(args.seed)
    detectors = Detectors(YuNet() if args.detector == "yunet" else Cascade())
    if args.groups:
        measure_group_photos(paths, detectors, args.groups, generator)
    if args.singles:
        measure_conditions(generator.choice(paths, args.singles, replace=False), detectors)


if __name__ == "__main__":
    main()
