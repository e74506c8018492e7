from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st

from persid.core.cache import Cache
from persid.core.errors import PersidError
from persid.data.demo import Demo
from persid.features.cepstra import fill_empty_bands
from persid.features.frontend import FrontEnd
from persid.launch.api import build_trainer
from persid.media.audio import load_audio

SPEECH = torch.tensor(load_audio(Demo(people=2, seconds=6).load().samples[0].voice, Cache()))
VOICE_SVM_FRONT_END = build_trainer("model=voice_svm", "calibration=none").front_end
IKRLIB = build_trainer("experiment=brno_gmm").front_end


def test_mfcc_matches_ikrlib(corpora):
    waveform, _ = soundfile.read(corpora / "brno31/train/1/f401_01_r10_i0_0.flac", dtype="float32")
    expected = np.loadtxt(corpora.parent / "reference/mfcc_ikrlib.csv", delimiter=",")
    front_end = replace(IKRLIB, trim=0, speech="all", floor_db=None)
    frames = front_end.compute_frames(torch.tensor(waveform[40000:48000]))
    np.testing.assert_allclose(frames.values, expected, atol=1e-3)


@pytest.mark.parametrize(
    "front_end", [VOICE_SVM_FRONT_END, IKRLIB, FrontEnd(rate=8000, speech="voiced", energy=True)]
)
@given(st.integers(0, 20000))
def test_frames_are_finite_and_inside_waveform_of_any_length(front_end, length):
    features, times = front_end.compute_frames(SPEECH[8000 : 8000 + length])
    assert features.shape == (len(times), len(front_end.names)) and features.isfinite().all()
    assert (times >= 0).all() and (times < length / 16000).all()


def test_trim_leaves_one_second_of_short_recording():
    assert IKRLIB.compute_frames(SPEECH).times.min() >= 2
    assert len(IKRLIB.compute_frames(SPEECH[:40000]).times) > 50


def test_frames_are_invariant_to_gain():
    loud_frames, quiet_frames = (
        VOICE_SVM_FRONT_END.compute_frames(SPEECH),
        VOICE_SVM_FRONT_END.compute_frames(SPEECH / 1024),
    )
    torch.testing.assert_close(loud_frames, quiet_frames, atol=1e-3, rtol=1e-3)


def test_speech_selection_ignores_digital_silence():
    padded_frames = VOICE_SVM_FRONT_END.compute_frames(torch.cat([torch.zeros(320 * 1000), SPEECH]))
    assert padded_frames.times.min() > 19.9
    assert len(padded_frames.times) == pytest.approx(
        len(VOICE_SVM_FRONT_END.compute_frames(SPEECH).times), rel=0.05
    )


def test_fill_empty_bands_copies_highest_intact_bands():
    bands = torch.rand(50, 20, generator=torch.Generator().manual_seed(0)) + 0.5
    assert torch.equal(fill_empty_bands(bands, 55), bands)
    low_passed_bands = bands * torch.tensor([1.0] * 14 + [1e-2] + [1e-9] * 5)
    filled_bands = fill_empty_bands(low_passed_bands, 55)
    assert torch.equal(filled_bands[:, :13], bands[:, :13])
    torch.testing.assert_close(filled_bands[:, 19], bands[:, 10:13].mean(1))
    assert torch.equal(fill_empty_bands(0 * bands, 55), 0 * bands)


def test_keep_selects_columns_and_names():
    subset = replace(VOICE_SVM_FRONT_END, keep=[3, 0])
    assert subset.names == ("c1", "log_f0")
    expected = VOICE_SVM_FRONT_END.compute_frames(SPEECH).values[:, [3, 0]]
    assert torch.equal(subset.compute_frames(SPEECH).values, expected)


@pytest.mark.parametrize("speech", ["all", "energy", "snr", "voiced"])
@pytest.mark.parametrize("name", ["snr_db", "energy_level", "energy_frames"])
def test_setting_is_reported_inactive_exactly_if_it_has_no_effect(speech, name):
    front_end = FrontEnd(speech=speech)
    default_times, changed_times = (
        variant.compute_frames(SPEECH).times
        for variant in (front_end, replace(front_end, **{name: 40}))
    )
    assert (name in front_end.find_inactive_settings()) == torch.equal(default_times, changed_times)


@pytest.mark.parametrize(
    "settings", [{"keep": []}, {"keep": [13]}, {"high": 10}, {"fft": 128}, {"floor_db": -1}]
)
def test_invalid_setting_is_named_in_error(settings):
    with pytest.raises(PersidError, match=next(iter(settings))):
        FrontEnd(**settings)
