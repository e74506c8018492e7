"""The Stanford frame classifier in librosa and Keras.

Usage: keras_mlp.py CORPUS EPOCHS
"""

import sys

import keras
import librosa
import numpy as np
import soundfile
from common import list_labeled_files, print_metrics
from keras import layers


def extract_features(path):
    """Return MFCCs with deltas for the frames of `path` that pass an energy gate."""
    waveform, sample_rate = soundfile.read(path, dtype="float32")
    waveform = librosa.util.normalize(waveform)
    options = {"n_fft": 512, "win_length": 400, "hop_length": 160}
    mfcc = librosa.feature.mfcc(y=waveform, sr=sample_rate, n_mfcc=13, n_mels=26, **options)
    deltas = [librosa.feature.delta(mfcc, width=5, order=order) for order in (1, 2)]
    energy = librosa.feature.rms(y=waveform, frame_length=400, hop_length=160)[0] ** 2
    return np.vstack([mfcc, *deltas]).T[energy > 0.05 * energy.mean()]


def stack_frames(speaker_frames, mean, scale):
    """Return normalized windows of ten `speaker_frames`, and the speaker index of each."""
    view = np.lib.stride_tricks.sliding_window_view
    windows = [
        view((frames - mean) / scale, (10, 39))[::3].reshape(-1, 390) for frames in speaker_frames
    ]
    return np.vstack(windows), np.repeat(
        np.arange(len(speaker_frames)), [len(window) for window in windows]
    )


keras.utils.set_random_seed(0)
paths, labels = list_labeled_files(sys.argv[1], ".opus")
speaker_features = [
    np.vstack([extract_features(path) for path in np.array(paths)[labels == name]])
    for name in np.unique(labels)
]
splits = list(
    zip(
        *(
            np.split(features, [int(0.95 * len(features)), int(0.975 * len(features))])
            for features in speaker_features
        ),
        strict=True,
    )
)
training_frames = np.vstack(splits[0])
train_windows, dev_windows, test_windows = (
    stack_frames(split, training_frames.mean(0), training_frames.std(0)) for split in splits
)

model = keras.Sequential([keras.Input((390,))])
for _ in range(7):
    regularizer = keras.regularizers.L2(0.7 / len(train_windows[0]))
    model.add(layers.Dense(390, use_bias=False, kernel_regularizer=regularizer))
    model.add(layers.BatchNormalization())
    model.add(layers.ReLU())
model.add(layers.Dense(len(speaker_features), "softmax"))
learning_rate = keras.optimizers.schedules.InverseTimeDecay(1e-3, 1, 1e-5)
model.compile(
    keras.optimizers.Adam(learning_rate), "sparse_categorical_crossentropy", metrics=["accuracy"]
)
options = {"batch_size": 64, "epochs": int(sys.argv[2]), "verbose": 0}
model.fit(*train_windows, validation_data=dev_windows, **options)
accuracy = model.evaluate(*test_windows, batch_size=1024, verbose=0)[1]
print_metrics(accuracy=accuracy)
