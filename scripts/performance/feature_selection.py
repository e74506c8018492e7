"""Time IG, GR and SU against scikit-learn's `mutual_info_classif`, on one table of frames.

python scripts/performance/feature_selection.py [--frames 100000] [--people 74]
"""

import argparse
import time

import numpy as np
from scipy.stats import spearmanr
from sklearn.feature_selection import mutual_info_classif

from persid.selection.filters import GainRatio, InformationGain, SymmetricalUncertainty

FEATURE_COUNT = 33


def main() -> None:
    """Print the CPU time and the rank correlation of each selector."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--frames", type=int, default=100_000)
    parser.add_argument("--people", type=int, default=74)
    args = parser.parse_args()

    # Synthetic frames, with features from as discriminative as pitch to nearly uninformative.
    generator = np.random.default_rng(0)
    people = generator.integers(args.people, size=args.frames)
    means = generator.normal(size=(args.people, FEATURE_COUNT)) * np.geomspace(
        2, 0.1, FEATURE_COUNT
    )
    frames = (means[people] + generator.normal(size=(args.frames, FEATURE_COUNT))).astype(
        np.float32
    )

    start = time.process_time()
    baseline_scores = mutual_info_classif(frames, people, random_state=0)
    baseline_seconds = time.process_time() - start
    print(f"{args.frames:,} synthetic frames, {FEATURE_COUNT} features, {args.people} people")
    print(f"{'':24}{'CPU seconds':>12}{'faster':>9}{'rank correlation':>18}")
    print(f"{'mutual_info_classif':24}{baseline_seconds:12.2f}")
    for selector in (InformationGain, GainRatio, SymmetricalUncertainty):
        start = time.process_time()
        scores = selector().fit(frames, people).scores_
        seconds = time.process_time() - start
        correlation = spearmanr(scores, baseline_scores).statistic
        speedup = baseline_seconds / seconds
        print(f"{selector.__name__:24}{seconds:12.2f}{speedup:8.0f}×{correlation:18.3f}")


if __name__ == "__main__":
    main()
