"""Measure cross-session accuracy on degraded probes, with a model trained on clean files.

    python scripts/accuracy/robustness.py CORPUS [--seeds 0 1 2] [OVERRIDE ...]

The rows whose degradation is absent from the model's augmentation show how robustness generalizes.
"""

import argparse
import math
from collections import defaultdict
from dataclasses import replace

import numpy as np
import torch

from persid.augment.audio import AudioAugment
from persid.augment.images import apply_affine_warp, apply_gaussian_blur, create_image_source
from persid.augment.rng import create_generator
from persid.core.cache import Cache, get_cache_directory
from persid.core.context import RunContext
from persid.core.sample import SAMPLE_RATE, AudioSource, Modality
from persid.data.dataset_factory import open_dataset
from persid.data.protocols import CrossSession
from persid.detection.detectors import Detectors
from persid.detection.silero_vad import Silero
from persid.detection.voice_activity import mark_speech
from persid.features.extraction import load_face_images
from persid.launch.api import build_trainer
from persid.media.audio import load_audio

IMAGE_SIZE, PATCH_SIZE = 80, 32


def add_pixel_noise(images, generator):
    """Add Gaussian noise to `images`, with a σ of 40 gray levels."""
    return images + torch.randn(images.shape, generator=generator) * 40 / 255


def occlude_patch(images, generator):
    """Fill a square of `images` at a random position with a random color."""
    left, top = torch.randint(0, IMAGE_SIZE - PATCH_SIZE + 1, (2,), generator=generator)
    color = torch.rand(3, 1, 1, generator=generator)
    images[..., top : top + PATCH_SIZE, left : left + PATCH_SIZE] = color
    return images


def rotate_images(images, generator):
    """Rotate `images` by 15° in a random direction."""
    angle = math.radians(15 if torch.rand((), generator=generator) < 0.5 else -15)
    cos, sin = math.cos(angle), math.sin(angle)
    return apply_affine_warp(images, torch.tensor([[[cos, -sin, 0], [sin, cos, 0]]]))


def add_white_noise(waveform, generator):
    """Add white noise to `waveform` at an SNR of 15 dB."""
    noise_std = waveform.square().mean().sqrt() * 10 ** (-15 / 20)
    return waveform + noise_std * torch.randn(len(waveform), generator=generator)


def crop_middle(waveform, _):
    """Keep the middle three seconds of `waveform`."""
    length = 3 * SAMPLE_RATE
    return waveform[max(0, len(waveform) - length) // 2 :][:length]


DEGRADATIONS = {
    Modality.FACE: {
        "none": lambda images, _: images,
        "pixel noise, σ 40": add_pixel_noise,
        "blur, radius 2": lambda images, _: apply_gaussian_blur(images, torch.tensor([2.0])),
        "a 32-pixel occlusion": occlude_patch,
        "a 15° rotation": rotate_images,
    },
    Modality.VOICE: {
        "none": lambda waveform, _: waveform,
        "white noise at 15 dB": add_white_noise,
        "an equalizer of ±10 dB": AudioAugment(channel_db=10),
        "reverberation up to 0.6 s": AudioAugment(reverb=1),
        "the middle 3 s": crop_middle,
        "telephone bandwidth": AudioAugment(telephone=1),
    },
}


def degrade_sample(sample, modality, apply_degradation, context):
    """Return `sample` with only `modality`, after applying `apply_degradation` to it."""
    sample = sample.select_modality(modality)
    generator = create_generator(sample.name, context.seed)
    if modality is Modality.FACE:
        [image] = apply_degradation(load_face_images([sample], IMAGE_SIZE, context), generator)
        return replace(sample, face=create_image_source(image.clamp(0, 1)))
    waveform = apply_degradation(torch.tensor(load_audio(sample.voice, context.cache)), generator)
    voice = mark_speech(AudioSource.from_array(waveform.numpy()), Silero(), Cache())
    return replace(sample, voice=voice)


def main():
    """Print one Markdown table row for each degradation."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    args, overrides = parser.parse_known_args()
    cache = Cache(get_cache_directory())
    samples = open_dataset(args.corpus).load(cache, Detectors(speech=Silero())).samples
    trainer = build_trainer(*overrides)
    outcomes = defaultdict(list)
    for seed in args.seeds:
        for fold in CrossSession().create_folds(samples, seed):
            context = RunContext(seed, cache=cache).create_child(fold.name)
            model = trainer.fit(fold.train, context)
            for modality in sorted(model.inputs):
                clean_samples = [sample for sample in fold.test if sample.has_modality(modality)]
                targets = np.array([model.people.index(sample.person) for sample in clean_samples])
                for name, apply_degradation in DEGRADATIONS[modality].items():
                    probes = [
                        degrade_sample(clean_sample, modality, apply_degradation, context)
                        for clean_sample in clean_samples
                    ]
                    scores = model.score(probes, replace(context, cache=Cache()))
                    is_correct = scores.get_top_indices() == targets
                    is_identified = scores.get_identified_indices() >= 0
                    columns = is_correct, is_identified & is_correct, is_identified & ~is_correct
                    outcomes[modality, name] += zip(*columns, strict=True)
    print("| input | degradation | accuracy | identified correctly | misidentified |")
    print("|---|---|---|---|---|")
    for (modality, name), rows in outcomes.items():
        cells = " | ".join(f"{100 * mean_rate:.1f}" for mean_rate in np.mean(rows, axis=0))
        print(f"| {modality} | {name} | {cells} |")


if __name__ == "__main__":
    main()
