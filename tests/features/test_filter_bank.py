"""Tests of the log mel filter bank."""

import numpy as np
import torch
from torchaudio.compliance.kaldi import fbank

from persid.features.filter_bank import compute_log_mel


def test_compute_log_mel_matches_kaldi():
    waveform = np.random.default_rng(0).normal(0.01, 0.1, 5000).astype(np.float32)
    expected = fbank(torch.from_numpy(waveform)[None], num_mel_bins=80)
    np.testing.assert_allclose(compute_log_mel(waveform), expected, atol=2e-3)
