import numpy as np
from PIL import Image, ImageFilter

from persid.calibration.quality import compute_face_quality, compute_voice_quality
from persid.data.demo import Demo

SAMPLE = next(Demo(people=1).generate_samples())


def test_face_quality_decreases_with_blur_and_noise():
    image = Image.fromarray(SAMPLE.face.array).resize((80, 80))
    noisy_pixels = (np.asarray(image) + np.random.default_rng(0).normal(0, 40, (80, 80, 1))).clip(
        0, 255
    )
    clean_quality, *degraded_qualities = (
        compute_face_quality(np.asarray(version, np.uint8).transpose(2, 0, 1))
        for version in (image, image.filter(ImageFilter.GaussianBlur(3)), noisy_pixels)
    )
    assert 0 < max(degraded_qualities) < 0.7 * clean_quality < 1


def test_voice_quality_decreases_with_noise_and_short_duration():
    waveform = SAMPLE.voice.array
    noisy_waveform = waveform + np.random.default_rng(0).normal(0, waveform.std(), len(waveform))
    degraded_qualities = (
        compute_voice_quality(waveform, 0.5),
        compute_voice_quality(noisy_waveform, 4),
    )
    assert max(degraded_qualities) < 0.6 * compute_voice_quality(waveform, 4)
