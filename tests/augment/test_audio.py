"""Tests of waveform augmentation."""

import shutil

import pytest
import soundfile
import torch

from persid.augment.audio import AudioAugment, resample_to_length
from persid.augment.rng import create_generator
from persid.augment.spec_augment import apply_spec_augment
from persid.core.errors import PersidError
from persid.store.codec import deserialize_object, serialize_object


def create_tone(frequency):
    return 0.1 * torch.sin(torch.arange(32000) * 2 * torch.pi * frequency / 16000)


def get_peak_bin(waveform):
    return int(torch.fft.rfft(waveform).abs().argmax())


def compute_snr_db(clean_waveform, noisy_waveform):
    return float(20 * (clean_waveform.norm() / (noisy_waveform - clean_waveform).norm()).log10())


TONE = create_tone(1000)
CLICK = torch.zeros(16000).index_fill(0, torch.tensor([1000]), 1)


def test_audio_augment_defaults_are_identity():
    torch.testing.assert_close(AudioAugment()(TONE, create_generator(0)), TONE)


def test_noise_has_requested_snr():
    noisy_waveform = AudioAugment(noise=1, snr_low=10, snr_high=10)(TONE, create_generator(0))
    assert compute_snr_db(TONE, noisy_waveform) == pytest.approx(10, abs=0.5)


def test_speed_changes_length_and_pitch_together():
    augmented_waveform = AudioAugment(speed=0.2)(TONE, create_generator(2))
    assert abs(len(augmented_waveform) - len(TONE)) > 300
    # The number of cycles is unchanged.
    assert get_peak_bin(augmented_waveform) == pytest.approx(2000, abs=2)


def test_resample_to_length_keeps_cycle_count_and_amplitude():
    resampled_waveform = resample_to_length(TONE, 28800)
    assert len(resampled_waveform) == 28800 and get_peak_bin(resampled_waveform) == 2000
    assert float(resampled_waveform.max()) == pytest.approx(0.1, rel=0.01)


def test_reverb_is_causal_and_adds_a_tail():
    reverberant_waveform = AudioAugment(reverb=1)(CLICK, create_generator(0))
    assert reverberant_waveform[:999].norm() < 1e-4 and reverberant_waveform[1001:].norm() > 0.2


def test_telephone_passes_only_its_band():
    augment = AudioAugment(telephone=1)
    assert augment(create_tone(5000), create_generator(0)).norm() < 0.02 * TONE.norm()
    assert augment(TONE, create_generator(0)).norm() > 0.98 * TONE.norm()


def test_quantization_leaves_few_levels():
    quantized_waveform = AudioAugment(quantise=1)(TONE, create_generator(0))
    assert (
        len(quantized_waveform.unique()) < 16 and 3 < compute_snr_db(TONE, quantized_waveform) < 25
    )


@pytest.mark.parametrize("seed", range(5))
def test_numbered_copies_get_each_transform_once(seed):
    noise = torch.randn(8000, generator=create_generator(0))
    augment = AudioAugment(copies=3, noise=1, quantise=1 / 3, telephone=1 / 3)
    copies = [
        augment(noise, create_generator(seed, copy_number), copy_number)
        for copy_number in (1, 2, 3)
    ]
    assert [len(augmented_copy.unique()) < 50 for augmented_copy in copies] == [False, True, False]
    assert [bool(augmented_copy.norm() < 0.7 * noise.norm()) for augmented_copy in copies] == [
        False,
        False,
        True,
    ]


def test_noise_directory_adds_its_recordings_at_requested_snr(tmp_path):
    (tmp_path / "nested").mkdir()
    soundfile.write(tmp_path / "nested/hum.wav", create_tone(300)[:8000].numpy(), 16000)
    (tmp_path / "README.txt").write_text("not audio")
    augment = AudioAugment(1, noise=1, snr_low=5, snr_high=5, noise_directory=str(tmp_path))
    noisy_waveform = augment(TONE, create_generator(0))
    assert get_peak_bin(noisy_waveform - TONE) == 600
    assert compute_snr_db(TONE, noisy_waveform) == pytest.approx(5, abs=0.5)


def test_rir_directory_convolves_without_delay(tmp_path):
    response = torch.zeros(2000)
    response[[100, 900]] = torch.tensor([0.8, 0.4])
    soundfile.write(tmp_path / "room.wav", response.numpy(), 16000)
    augment = AudioAugment(copies=1, reverb=1, rir_directory=str(tmp_path))
    reverberant_waveform = augment(CLICK, create_generator(0))
    assert (reverberant_waveform.abs() > 0.01).nonzero()[:, 0].tolist() == [1000, 1800]


def test_directory_content_changes_cache_key_and_is_not_saved(tmp_path):
    (directory := tmp_path / "noise").mkdir()
    cache_keys = []
    for name in ("first.wav", "second.wav"):
        soundfile.write(directory / name, TONE.numpy(), 16000)
        augment = AudioAugment(copies=1, noise=1, noise_directory=str(directory))
        cache_keys.append(repr(augment))
    assert cache_keys[0] != cache_keys[1]
    serialized_augment = serialize_object(augment)
    shutil.rmtree(directory)
    assert deserialize_object(*serialized_augment) == AudioAugment(copies=1, noise=1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"noise": 1, "noise_directory": "missing"}, "noise_directory must be a directory"),
        ({"noise": 1, "noise_directory": "."}, "must contain audio files"),
        ({"rir_directory": "."}, "no effect with copies=1 and reverb=0"),
        ({"speed_classes": [0.9, 1.0]}, "other than 1"),
        ({"speed": 1.1}, "below 1, got 1.1"),
    ],
)
def test_audio_augment_rejects_invalid_settings(settings, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(PersidError, match=message):
        AudioAugment(copies=1, **settings)


def test_spec_augment_masks_bounded_runs_of_frames_and_bands():
    is_masked = apply_spec_augment(torch.ones(64, 200, 80), create_generator(0)) == 0
    frames, bands = is_masked.all(2), is_masked.all(1)
    assert torch.equal(is_masked, frames[:, :, None] | bands[:, None])
    assert frames.sum(1).max() == 10 and bands.sum(1).max() == 8
    assert (frames.int().diff().abs().sum(1) <= 2).all()


def test_spec_augment_attenuates_part_of_a_waveform():
    noise = torch.randn(32000, generator=create_generator(0))
    masked_waveform = AudioAugment(spec_augment=True)(noise, create_generator(1))
    assert (
        masked_waveform.shape == noise.shape and 0.9 < masked_waveform.norm() / noise.norm() < 0.995
    )
