import numpy as np
import pytest
from scipy.signal import lfilter, resample_poly

from persid.core.cache import Cache
from persid.core.sample import SAMPLE_RATE, AudioSource
from persid.features.bandwidth import is_narrowband


@pytest.mark.parametrize("seconds", [0.02, 1, 45])
@pytest.mark.parametrize("gain", [1e-3, 0.1])
def test_is_narrowband_detects_upsampled_telephone_audio(seconds, gain):
    noise = np.random.default_rng(0).normal(size=round(seconds * SAMPLE_RATE))
    wideband_audio = gain * lfilter([0.1], [1, -0.9], noise) * np.hanning(len(noise))
    narrowband_audio = resample_poly(resample_poly(wideband_audio, 1, 2), 2, 1)
    sources = [
        AudioSource.from_array(audio.astype(np.float32))
        for audio in (wideband_audio, narrowband_audio)
    ]
    assert [is_narrowband(source, Cache()) for source in sources] == [False, True]
