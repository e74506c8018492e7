"""Kaldi's log mel filter bank as a batched torch module, for training on a GPU and for export."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchaudio.compliance.kaldi import get_mel_banks

from persid.core.sample import SAMPLE_RATE
from persid.features.filter_bank import HOP_LENGTH, MEL_BAND_COUNT, WINDOW_LENGTH

_FFT_SIZE = 512
_PREEMPHASIS = 0.97


class LogMelFilterBank(nn.Module):
    """The features of `compute_log_mel`, less the mean of each band over time.

    `floor_db` replaces Kaldi's fixed energy floor with one that many dB below the mean energy.
    """

    window: Tensor
    mel_filters: Tensor

    def __init__(self, floor_db: float | None = None) -> None:
        super().__init__()
        self.floor_db = floor_db
        povey_window = torch.hann_window(WINDOW_LENGTH, periodic=False) ** 0.85
        filters, _ = get_mel_banks(MEL_BAND_COUNT, _FFT_SIZE, SAMPLE_RATE, 20, 0, 100, -500, 1)
        self.register_buffer("window", povey_window, persistent=False)
        self.register_buffer("mel_filters", F.pad(filters, (0, 1)).T.contiguous(), persistent=False)

    def forward(self, waveforms: Tensor) -> Tensor:
        """Map `waveforms`, (batch, samples), to features of shape (batch, frames, 80)."""
        frames = waveforms.float().unfold(1, WINDOW_LENGTH, HOP_LENGTH)
        frames = frames - frames.mean(2, keepdim=True)
        # The window is 0 at the first sample, so that sample is dropped. The shift does not
        # change the power spectrum.
        emphasized_frames = (frames[..., 1:] - _PREEMPHASIS * frames[..., :-1]) * self.window[
            1:
        ].float()
        spectra = torch.view_as_real(
            torch.fft.rfft(F.pad(emphasized_frames, (0, _FFT_SIZE - WINDOW_LENGTH + 1)))
        )
        power = spectra[..., 0].square() + spectra[..., 1].square()
        with torch.autocast(waveforms.device.type, enabled=False):
            # Half precision would underflow.
            energies = power @ self.mel_filters.float()
        if self.floor_db is None:
            energies = energies.clamp_min(torch.finfo(torch.float32).eps)
        else:
            floor = energies.mean((1, 2), keepdim=True) * 10 ** (-self.floor_db / 10)
            energies = energies + floor.clamp_min(1e-30)
        features = energies.log()
        return (features - features.mean(1, keepdim=True)).to(waveforms.dtype)
