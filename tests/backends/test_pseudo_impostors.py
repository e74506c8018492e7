import numpy as np
import pytest

from persid.backends.pseudo_impostors import PseudoImpostorGenerator
from persid.core.context import RunContext
from persid.core.sample import SAMPLE_RATE, AudioSource, Sample


@pytest.mark.parametrize(("seconds", "expected_count"), [(2, 2), (50, 2), (70, 4)])
def test_generator_makes_two_short_negatives_per_enrollment_segment(seconds, expected_count):
    waveform = np.random.default_rng(0).standard_normal(seconds * SAMPLE_RATE, np.float32)
    sample = Sample("recording", "person", voice=AudioSource.from_array(waveform))
    negatives = PseudoImpostorGenerator(stretch=1.1)([sample], RunContext())
    assert len(negatives) == expected_count
    assert max(negative.voice.duration for negative in negatives) < 15 * 1.11
