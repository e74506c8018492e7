import numpy as np
import pytest
import soundfile
import torch
from torchaudio.functional import resample

from persid.core.sample import SAMPLE_RATE
from persid.features.frontend import FrontEnd

SHORT_SECONDS = 0.15
SHORT_LENGTH = int(SHORT_SECONDS * SAMPLE_RATE)
PITCHES_HZ = np.geomspace(90, 480, 15)

FRAMINGS = {
    "telephone": {"rate": 8000, "window": 256, "hop": 80, "fft": 512, "taper": "hamming"},
    "wideband": {"rate": SAMPLE_RATE, "window": 800, "hop": 160, "fft": 1024, "taper": "hann"},
}
HARMONIC_SERIES = {
    "complete": lambda f0: np.arange(1, 3900 // f0),
    "missing fundamental": lambda f0: np.arange(max(2, 300 // f0 + 1), 3400 // f0),
}


@pytest.fixture(params=FRAMINGS)
def front_end(request):
    return FrontEnd(**FRAMINGS[request.param], pitch=True, speech="voiced")


def estimate_pitch(front_end, waveform):
    """Return the center time in seconds and the pitch in Hz of each voiced frame."""
    features, times = front_end.compute_frames(torch.as_tensor(waveform).float())
    pitches = features[:, front_end.names.index("log_f0")].exp()
    return times.numpy() + front_end.window / front_end.rate / 2, pitches.numpy()


def synthesize_tone(f0_contour, harmonics):
    """Return a harmonic tone whose pitch at each sample is `f0_contour`."""
    phase = 2 * np.pi * np.cumsum(f0_contour) / SAMPLE_RATE
    return 0.1 * sum(np.sin(harmonic * (phase + 1)) / harmonic for harmonic in harmonics)


@pytest.mark.parametrize("series", HARMONIC_SERIES)
def test_pitch_of_short_tone_is_within_two_percent_in_every_frame(front_end, series):
    frame_count = int(1 + (SHORT_SECONDS * front_end.rate - front_end.window) // front_end.hop)
    for f0 in PITCHES_HZ:
        waveform = synthesize_tone(np.full(SHORT_LENGTH, f0), HARMONIC_SERIES[series](f0))
        _, pitches = estimate_pitch(front_end, waveform)
        assert pitches == pytest.approx([f0] * frame_count, rel=0.02)


def test_pitch_of_sinusoid_is_within_two_percent(front_end):
    for f0 in PITCHES_HZ[PITCHES_HZ > 150]:
        _, pitches = estimate_pitch(front_end, synthesize_tone(np.full(SHORT_LENGTH, f0), [1]))
        assert np.median(pitches) == pytest.approx(f0, rel=0.02)


def test_pitch_tracks_sweep_in_noise(front_end):
    waveform = synthesize_tone(np.linspace(110, 260, SAMPLE_RATE), range(1, 12))
    waveform += np.random.default_rng(0).normal(0, waveform.std() / 3, SAMPLE_RATE)
    times, pitches = estimate_pitch(front_end, waveform)
    assert len(times) > 90
    assert pitches == pytest.approx(110 + 150 * times, rel=0.02)


@pytest.mark.parametrize("noise_std", [0, 0.1])
def test_silence_and_noise_are_unvoiced(front_end, noise_std):
    times, _ = estimate_pitch(front_end, np.random.default_rng(0).normal(0, noise_std, SAMPLE_RATE))
    assert not len(times)


@pytest.fixture(scope="module", params=["an4/*/cen2-*.flac", "brno31/dev/*/*.flac"])
def reference_tracks(request, corpora):
    """Two-second clips of men and women, each with librosa's pYIN pitch at 10 ms intervals."""
    import librosa

    paths, tracks = sorted(corpora.glob(request.param)), []
    settings = {"sr": 8000, "frame_length": 512, "hop_length": 80, "resolution": 0.5}
    for path in paths[:: len(paths) // 8]:
        waveform, sample_rate = soundfile.read(path, dtype="float32")
        start = max(0, len(waveform) // 2 - sample_rate)
        clip = torch.from_numpy(waveform[start : start + 2 * sample_rate])
        pitches, *_ = librosa.pyin(
            resample(clip, sample_rate, 8000).numpy(), fmin=60, fmax=500, **settings
        )
        tracks.append((resample(clip, sample_rate, SAMPLE_RATE), pitches))
    return tracks


@pytest.mark.parametrize("chunk_seconds", [2, SHORT_SECONDS])
def test_pitch_matches_librosa_on_real_speech(front_end, reference_tracks, chunk_seconds):
    ratios, chunk_length = [], int(chunk_seconds * SAMPLE_RATE)
    for waveform, expected in reference_tracks:
        for start in range(0, len(waveform), chunk_length):
            times, pitches = estimate_pitch(front_end, waveform[start : start + chunk_length])
            indices = np.rint((start / SAMPLE_RATE + times) * 100).astype(int)
            ratios += list(pitches / expected[indices])
    errors = np.abs(np.array(ratios) - 1)
    errors = errors[~np.isnan(errors)]
    assert len(errors) > 0.4 * sum(np.isfinite(expected).sum() for _, expected in reference_tracks)
    assert np.median(errors) < 0.015
    assert np.mean(errors > 0.2) < 0.02  # Errors above 20% are octave errors.
