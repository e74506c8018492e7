"""Utilities that the baselines share: listing a corpus and reporting metrics."""

import json
from pathlib import Path

import numpy as np


def list_labeled_files(directory, suffix):
    """Return the paths under `directory`/<person>/ with `suffix`, and an array of their labels."""
    paths = sorted(Path(directory).glob(f"*/*{suffix}"))
    return paths, np.array([path.parent.name for path in paths])


def load_images(paths):
    """Return the equally sized images at `paths` as one RGB array."""
    from PIL import Image

    return np.stack([np.asarray(Image.open(path).convert("RGB")) for path in paths])


def print_metrics(**metrics):
    """Print `metrics` as the final JSON line that the benchmark parses."""
    print(json.dumps({name: float(value) for name, value in metrics.items()}))
