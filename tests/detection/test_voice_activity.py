"""Tests of the Silero and energy voice activity detectors."""

import subprocess
import sys

import numpy as np
import pytest

from persid.core.cache import Cache
from persid.core.sample import SAMPLE_RATE, AudioSource
from persid.data.synthetic_voices import sample_channel, sample_speaker, synthesize_speech
from persid.detection.energy_vad import Energy
from persid.detection.silero_vad import Silero
from persid.detection.voice_activity import FRAME_SIZE, mark_speech
from persid.media.speech_segments import get_speech_duration

TIMES = np.arange(4 * SAMPLE_RATE) / SAMPLE_RATE
HISS = np.random.default_rng(0).normal(0, 3e-4, len(TIMES))


def create_speech():
    generator = np.random.default_rng(1)
    speaker, channel = sample_speaker(generator), sample_channel(generator)
    return synthesize_speech(speaker, channel, 4, generator)[: len(TIMES)]


def create_melody(base_pitch):
    """Return a plucked note every 0.4 s, in the octave above `base_pitch`."""
    notes = base_pitch * 2 ** (np.random.default_rng(2).integers(0, 12, 10) / 12)
    pitches, note_times = notes[(TIMES / 0.4).astype(int).clip(0, 9)], TIMES % 0.4
    partials = (
        np.sin(2 * np.pi * harmonic_number * pitches * note_times)
        * np.exp(-harmonic_number * note_times)
        / harmonic_number
        for harmonic_number in range(1, 15)
    )
    return 0.1 * sum(partials)


SOUNDS = {
    "silence": 0 * TIMES,
    "hiss": 100 * HISS,
    "hum": 0.05 * np.sign(np.sin(2 * np.pi * 100 * TIMES)) + HISS,
    "ringing": 0.1 * np.sin(880 * np.pi * TIMES) * np.sin(40 * np.pi * TIMES) * (TIMES < 2) + HISS,
    "bass": create_melody(80) + HISS,
    "tune": create_melody(150) + HISS,
}


def detect_speech(waveform, detector=None):
    source = AudioSource.from_array(waveform.astype(np.float32))
    return mark_speech(source, detector or Silero(), Cache())


@pytest.mark.parametrize("sound", SOUNDS)
def test_silero_rejects_tones_and_music_alone_and_around_speech(sound):
    assert detect_speech(SOUNDS[sound]).empty
    spans = detect_speech(np.concatenate([SOUNDS[sound], create_speech(), SOUNDS[sound]])).speech
    assert spans[0][0] > 3.8 and spans[-1][1] < 8.5


def test_silero_detects_speech_over_music_and_at_low_levels():
    speech = create_speech()
    music = SOUNDS["tune"] * speech.std() / SOUNDS["tune"].std() / 5
    waveforms = speech, speech + music, speech / 1000
    durations = [get_speech_duration(detect_speech(waveform)) for waveform in waveforms]
    assert durations[0] > 2 and min(durations) > 0.75 * durations[0]


def test_silero_does_not_import_torch():
    code = (
        "import sys, numpy; from persid.detection.silero_vad import Silero;"
        "Silero().detect_speech([numpy.zeros(9999, 'f4')]); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("seconds", [0.5, 4])
@pytest.mark.parametrize("sound", ["silence", "hiss", "hum"])
def test_energy_rejects_stationary_sounds(sound, seconds):
    assert detect_speech(SOUNDS[sound][: round(seconds * SAMPLE_RATE)], Energy()).empty


def test_energy_passes_a_whole_recording_with_a_voice():
    assert detect_speech(create_speech(), Energy()).speech is None


def test_energy_passes_a_trimmed_word_that_has_no_noise_floor():
    times = TIMES[: SAMPLE_RATE // 2]
    harmonics = np.arange(1, 30)[:, None]
    formant_gains = 1 / (1 + ((120 * harmonics - 500 - 3000 * times) / 300) ** 2)
    diphthong = formant_gains * np.sin(2 * np.pi * 120 * harmonics * times)
    constant_level_waveform = 0.05 * diphthong.sum(0) / np.linalg.norm(formant_gains, axis=0)
    assert detect_speech(constant_level_waveform, Energy()).speech is None


@pytest.mark.parametrize("detector", [Silero(), Energy()])
def test_frame_labeler_does_not_depend_on_the_block_sizes(detector):
    waveform = np.concatenate([create_speech(), SOUNDS["tune"]], dtype=np.float32)
    waveform, label_frames = waveform[: 240 * FRAME_SIZE], detector.create_frame_labeler()
    blocks = np.split(waveform, FRAME_SIZE * np.array([1, 1, 8, 100]))
    labels = np.concatenate([label_frames(block) for block in blocks])
    np.testing.assert_array_equal(labels, detector.create_frame_labeler()(waveform))
