"""Time MFCC extraction against librosa and EM against scikit-learn, on the same arrays.

python scripts/performance/feature_extraction.py CORPORA/brno31
"""

import sys
import timeit
import warnings
from functools import partial
from pathlib import Path

import librosa
import soundfile
import torch
from sklearn.mixture import GaussianMixture

from persid.augment.rng import create_generator
from persid.core.context import RunContext
from persid.features.frontend import FrontEnd
from persid.features.gmm import fit_mixtures, initialize_mixtures

COMPONENT_COUNT, ITERATION_COUNT = 6, 30


def compute_persid_mfcc(recordings):
    """Return the concatenated MFCC frames of each person in `recordings`."""
    return [
        torch.cat(
            [FrontEnd().compute_frames(torch.from_numpy(waveform)).values for waveform in waveforms]
        )
        for waveforms in recordings
    ]


def compute_librosa_mfcc(recordings):
    """Return librosa's MFCC of `recordings`, with the settings of the default `FrontEnd`."""
    framing_options = {"n_fft": 512, "win_length": 400, "hop_length": 160, "window": "hamming"}
    mfcc = partial(
        librosa.feature.mfcc, sr=16000, n_mfcc=13, n_mels=23, center=False, **framing_options
    )
    return [[mfcc(y=waveform) for waveform in waveforms] for waveforms in recordings]


def fit_sklearn_mixtures(frame_sets, covariance_type):
    """Fit one scikit-learn mixture to each of `frame_sets`."""
    mixture = GaussianMixture(COMPONENT_COUNT, covariance_type=covariance_type, tol=0)
    mixture.set_params(max_iter=ITERATION_COUNT, init_params="random_from_data", reg_covar=1e-3)
    return [mixture.fit(frames.numpy()) for frames in frame_sets]


def print_comparison(task, run_persid, run_baseline):
    """Time `run_persid` and `run_baseline`, and print a Markdown table row."""
    seconds, baseline_seconds = (
        min(timeit.repeat(function, number=1, repeat=2)) for function in (run_persid, run_baseline)
    )
    speedup = baseline_seconds / seconds
    print(f"| {task} | {seconds:.2f} | {baseline_seconds:.2f} | {speedup:.1f}× |", flush=True)


def main():
    """Print the timing table for the corpus that the command line names."""
    recordings = [
        [soundfile.read(path, dtype="float32")[0] for path in directory.glob("*.flac")]
        for directory in sorted(Path(sys.argv[1], "train").iterdir())
    ]
    print("| task | persid, s | baseline, s | speedup |\n|---|---|---|---|")
    print_comparison(
        "MFCC, against librosa",
        partial(compute_persid_mfcc, recordings),
        partial(compute_librosa_mfcc, recordings),
    )
    frame_sets = compute_persid_mfcc(recordings)
    std, mean = torch.std_mean(torch.cat(frame_sets), 0)
    frame_sets = [(frames - mean) / std for frames in frame_sets]
    warnings.simplefilter("ignore")  # EM is not expected to converge in so few iterations
    for covariance_type in ("diag", "full"):
        is_full = covariance_type == "full"
        initial_mixtures = initialize_mixtures(
            frame_sets, COMPONENT_COUNT, is_full, create_generator(0)
        )
        print_comparison(
            f"EM ({covariance_type}), against scikit-learn",
            partial(fit_mixtures, frame_sets, initial_mixtures, ITERATION_COUNT, RunContext()),
            partial(fit_sklearn_mixtures, frame_sets, covariance_type),
        )


if __name__ == "__main__":
    main()
