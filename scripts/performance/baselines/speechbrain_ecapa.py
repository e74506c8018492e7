"""ECAPA-TDNN training with SpeechBrain's modules: speechbrain_ecapa.py DIRECTORY STEPS BATCH_SIZE.

DIRECTORY holds speech/PERSON/*.wav, noise/*.wav and rir/*.wav. The modules and their order are
those of SpeechBrain's VoxCeleb recipe, at 512 channels. It prints the CPU seconds of each step.
"""

import csv
import json
import random
import sys
import time
from pathlib import Path

import soundfile
import torch
from speechbrain.augment.augmenter import Augmenter
from speechbrain.augment.time_domain import AddNoise, AddReverb, SpeedPerturb
from speechbrain.dataio.dataio import read_audio
from speechbrain.lobes.features import Fbank
from speechbrain.lobes.models.ECAPA_TDNN import ECAPA_TDNN, Classifier
from speechbrain.nnet.losses import AdditiveAngularMargin, LogSoftmaxWrapper
from speechbrain.processing.features import InputNormalization

SAMPLE_RATE = 16000
CROP_LENGTH = 2 * SAMPLE_RATE


def write_manifest(directory):
    """Write the CSV file of the recordings in `directory`, and return its path."""
    manifest_path = directory.with_suffix(".csv")
    with manifest_path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["ID", "duration", "wav", "wav_format", "wav_opts"])
        for path in directory.glob("*.wav"):
            writer.writerow([path.stem, soundfile.info(path).duration, path, "wav", ""])
    return str(manifest_path)


def read_crop(path):
    """Return a random crop of the recording at `path`."""
    start = random.randrange(soundfile.info(path).frames - CROP_LENGTH)
    return read_audio({"file": str(path), "start": start, "stop": start + CROP_LENGTH})


def main():
    """Train for the given number of steps, and print their durations as JSON."""
    directory, step_count, batch_size = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    paths = sorted(directory.glob("speech/*/*.wav"))
    people = sorted({path.parent.name for path in paths})
    perturb_speed = SpeedPerturb(SAMPLE_RATE)
    transforms = [
        AddReverb(write_manifest(directory / "rir")),
        AddNoise(write_manifest(directory / "noise"), snr_low=8, snr_high=25),
    ]
    augmenter = Augmenter(min_augmentations=1, max_augmentations=2, augmentations=transforms)
    filter_bank = Fbank(n_mels=80)
    input_normalization = InputNormalization(norm_type="sentence", std_norm=False)
    network = ECAPA_TDNN(80, channels=[512, 512, 512, 512, 1536], lin_neurons=192)
    classifier = Classifier(192, out_neurons=len(people))
    compute_loss = LogSoftmaxWrapper(AdditiveAngularMargin(0.2, 32))
    optimizer = torch.optim.Adam([*network.parameters(), *classifier.parameters()], 1e-3)
    step_seconds = []
    for _ in range(step_count):
        start = time.process_time()
        batch_paths = random.choices(paths, k=batch_size)
        labels = torch.tensor([[people.index(path.parent.name)] for path in batch_paths])
        waveforms = perturb_speed(torch.stack([read_crop(path) for path in batch_paths]))
        waveforms, lengths = augmenter(waveforms, torch.ones(batch_size))
        features = input_normalization(filter_bank(waveforms), lengths)
        loss = compute_loss(classifier(network(features, lengths)), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        step_seconds.append(time.process_time() - start)
    print(json.dumps(step_seconds))


if __name__ == "__main__":
    main()
