"""Measure error rates on degraded faces, with and without the face-quality check.

python scripts/accuracy/face_quality.py CORPORA [--people 100]

Impostor pairs are all pairs of equally degraded photos of different people from lfw/strangers.
Target pairs are a degraded and an original photo of each person in lfw/people.
"""

import argparse
import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

import persid
from persid.calibration.pair_scorer import create_pair_scorer
from persid.core.sample import Modality
from persid.models.pretrained import create_pretrained_recognizer


def compress_image(image, quality):
    """Return `image` after JPEG compression at `quality`."""
    content = io.BytesIO()
    image.save(content, "JPEG", quality=quality)
    return Image.open(content)


def pixelate_image(image, size):
    """Return `image` with `size` blocks on each side."""
    return image.resize((size, size), Image.Resampling.BOX).resize(image.size, Image.NEAREST)


def add_noise(image, std, generator=np.random.default_rng(0)):  # noqa: B008
    """Return `image` with Gaussian noise of `std` gray levels."""
    pixels = np.asarray(image) + generator.normal(0, std, np.shape(image))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


DEGRADATIONS = {
    "none": lambda image: image,
    "pixelated to 62 × 62": lambda image: pixelate_image(image, 62),
    "pixelated to 48 × 48": lambda image: pixelate_image(image, 48),
    "pixelated to 36 × 36": lambda image: pixelate_image(image, 36),
    "JPEG quality 8": lambda image: compress_image(image, 8),
    "JPEG quality 3": lambda image: compress_image(image, 3),
    "blur of radius 3": lambda image: image.filter(ImageFilter.GaussianBlur(3)),
    "blur of radius 7": lambda image: image.filter(ImageFilter.GaussianBlur(7)),
    "noise of 40 gray levels": lambda image: add_noise(image, 40),
}


def embed_dominant_faces(files, apply_degradation, scorer):
    """Return the normalized embedding (zero without a face) and `clear` flag of each of `files`."""
    embeddings = persid.embed(
        [apply_degradation(Image.open(file).convert("RGB")) for file in files]
    )
    vectors, is_usable = np.zeros((len(files), 128)), np.zeros(len(files), bool)
    for row in reversed(embeddings):
        index = int(row.sample.removeprefix("image-")) - 1
        vectors[index], is_usable[index] = scorer.standardize_embeddings(row.vector), row.clear
    return vectors, is_usable


def main():
    """Print a Markdown table with a row for each degradation."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("--people", type=int, default=100, help="the number of impostors")
    args = parser.parse_args()
    impostor_files = sorted((args.corpora / "lfw" / "strangers").iterdir())[-args.people :]
    people = [sorted(path.iterdir()) for path in sorted(args.corpora.glob("lfw/people/*"))]
    scorer = create_pair_scorer(create_pretrained_recognizer(), Modality.FACE)
    threshold = scorer.compute_threshold()
    references, _ = embed_dominant_faces(
        [files[8] for files in people], lambda image: image, scorer
    )
    pairs = np.triu_indices(len(impostor_files), 1)
    print(
        "| faces | usable | false accepts, no check | with it | true accepts, no check | with it |"
    )
    print(f"{'|---' * 6}|")
    for name, apply_degradation in DEGRADATIONS.items():
        impostors, is_usable = embed_dominant_faces(impostor_files, apply_degradation, scorer)
        probes, is_probe_usable = embed_dominant_faces(
            [files[9] for files in people], apply_degradation, scorer
        )
        false_accepts = (impostors @ impostors.T >= threshold)[pairs]
        true_accepts = np.vecdot(probes, references) >= threshold
        outcomes = (
            is_usable,
            false_accepts,
            false_accepts & np.outer(is_usable, is_usable)[pairs],
            true_accepts,
            true_accepts & is_probe_usable,
        )
        rates = " | ".join(f"{100 * outcome.mean():.1f}" for outcome in outcomes)
        print(f"| {name} | {rates} |", flush=True)


if __name__ == "__main__":
    main()
