"""The Brno GMM in librosa and scikit-learn.

Usage: librosa_gmm.py CORPUS REPEATS
"""

import sys

import librosa
import numpy as np
import soundfile
from common import list_labeled_files, print_metrics
from sklearn.mixture import GaussianMixture

GATE_LENGTH = 12_000  # The length in samples.


def extract_mfcc(path):
    """Return the MFCCs of the segments of `path` that pass an energy gate."""
    waveform, sample_rate = soundfile.read(path, dtype="float32")
    if len(waveform) > 5 * sample_rate:
        waveform = waveform[2 * sample_rate : -2 * sample_rate]
    windows = waveform[: len(waveform) // GATE_LENGTH * GATE_LENGTH].reshape(-1, GATE_LENGTH)
    energy = np.square(windows).mean(axis=1)
    waveform = windows[energy > 0.15 * energy.mean()].ravel()
    options = {"n_fft": 512, "win_length": 400, "hop_length": 160, "window": "hamming"}
    return librosa.feature.mfcc(
        y=waveform, sr=sample_rate, n_mfcc=13, n_mels=23, htk=True, **options
    ).T


(train_paths, labels), (dev_paths, dev_labels) = (
    list_labeled_files(f"{sys.argv[1]}/{split}", ".flac") for split in ("train", "dev")
)
names = np.unique(labels)
speaker_frames = [
    np.vstack([extract_mfcc(path) for path in np.array(train_paths)[labels == name]])
    for name in names
]
probes = [extract_mfcc(path) for path in dev_paths]
probe_indices = np.repeat(np.arange(len(probes)), [len(probe) for probe in probes])
accuracies = []
for seed in range(int(sys.argv[2])):
    settings = {"max_iter": 30, "tol": 0, "init_params": "random_from_data", "random_state": seed}
    mixtures = [
        GaussianMixture(6, **settings).fit(frames.astype(float)) for frames in speaker_frames
    ]
    scores = [
        np.bincount(probe_indices, mixture.score_samples(np.vstack(probes))) for mixture in mixtures
    ]
    accuracies.append(np.mean(names[np.argmax(scores, axis=0)] == dev_labels))
print_metrics(accuracy=np.mean(accuracies))
