"""EER of the cosine between raw pixels, on the trials of a `protocol=trials` run of faces.

    python scripts/accuracy/pixel_baseline.py RUN_DIRECTORY DATASET_ROOT

The images must all have the same size, as those of the ORL database do.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from persid.backends.base import l2_normalize
from persid.metrics.detection import eer
from persid.metrics.trial_table import TrialTable


def main():
    """Print the EER of the run and of the baseline, for each repeat."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run_directory", type=Path)
    parser.add_argument("dataset_root", type=Path)
    args = parser.parse_args()
    table = TrialTable.read(args.run_directory)
    paths = (
        next(args.dataset_root.glob(f"{Path(name).with_suffix('')}.*")) for name in table.names
    )
    pixels = l2_normalize(
        np.stack([np.ravel(Image.open(path)) for path in paths], dtype=np.float32)
    )
    pixel_scores = (pixels @ pixels.T)[tuple(table.pairs.T)]
    print("| repeat | run, EER % | pixels, EER % |\n|---|---|---|")
    for repeat in np.unique(table.repeats):
        in_repeat = table.repeats == repeat
        run_eer, pixel_eer = (
            100 * eer(scores[in_repeat & table.targets], scores[in_repeat & ~table.targets])
            for scores in (table.scores, pixel_scores)
        )
        print(f"| {repeat} | {run_eer:.1f} | {pixel_eer:.1f} |")


if __name__ == "__main__":
    main()
