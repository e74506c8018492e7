"""Short-time spectra, filter banks and the other steps of cepstral analysis."""

import math
from functools import cache

import torch
from torch import Tensor

_REFERENCE_BAND_COUNT = 3  # The number of intact bands whose mean power replaces the empty bands.


@cache
def create_window(window_type: str, length: int) -> Tensor:
    """Return a symmetric window of `length` samples; `window_type` is "hamming" or "hann"."""
    window_function = torch.hamming_window if window_type == "hamming" else torch.hann_window
    return window_function(length, periodic=False)


def compute_power_spectra(frames: Tensor, window: Tensor, fft_size: int) -> Tensor:
    """Map `frames` of shape (frames, samples) to spectra of shape (frames, fft_size // 2 + 1)."""
    padded_frames = frames.new_zeros(len(frames), fft_size)
    torch.mul(frames, window.to(frames), out=padded_frames[:, : len(window)])
    squares = torch.view_as_real(torch.fft.rfft(padded_frames)).square_()
    return squares[..., 0] + squares[..., 1]


@cache
def create_filter_bank(
    sample_rate: int,
    fft_size: int,
    band_count: int,
    low_hz: float,
    high_hz: float,
    knee_hz: float,
    snap_to_bins: bool,
) -> Tensor:
    """Return triangular filters of height 1, with shape (bins, bands).

    The filters are evenly spaced on the scale log(1 + f / knee_hz), which is the mel scale at
    700 Hz. `snap_to_bins` rounds their corners to FFT bins, as ikrlib does.
    """
    limits = math.log1p(low_hz / knee_hz), math.log1p(high_hz / knee_hz)
    warped_corners = torch.linspace(*limits, band_count + 2, dtype=torch.float64)
    corners = knee_hz * warped_corners.expm1() * fft_size / sample_rate
    if snap_to_bins:
        corners = corners.round()
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = torch.arange(fft_size // 2 + 1)[:, None]
    rising_slopes = (bins - left + 1e-9) / (peak - left + 1e-9)
    falling_slopes = (right - bins + 1e-9) / (right - peak + 1e-9)
    return torch.minimum(rising_slopes, falling_slopes).clamp(0, 1).float()


@cache
def create_dct_matrix(band_count: int, coefficient_count: int) -> Tensor:
    """Return the orthonormal DCT-II matrix, with shape (`band_count`, `coefficient_count`)."""
    from torchaudio.functional import create_dct

    return create_dct(coefficient_count, band_count, "ortho")


def compute_deltas(features: Tensor) -> Tensor:
    """Return the regression slope of each column of `features` over five frames, edge-padded."""
    padded_features = torch.cat(
        [features[:1], features[:1], features, features[-1:], features[-1:]]
    )
    return (
        (padded_features[3:-1] - padded_features[1:-3])
        .add_(padded_features[4:] - padded_features[:-4], alpha=2)
        .div_(10)
    )


def compute_moving_average(features: Tensor, width: int) -> Tensor:
    """Return the mean of each column of `features` over `width` frames, edge-padded."""
    if width <= 1:
        return features
    left_padding = features[:1].expand(width // 2, -1)
    right_padding = features[-1:].expand((width - 1) // 2, -1)
    padded_features, frame_count = torch.cat([left_padding, features, right_padding]), len(features)
    shifted_features = (
        padded_features[offset : offset + frame_count] for offset in range(1, width)
    )
    return sum(shifted_features, padded_features[:frame_count]) / width


def fill_empty_bands(band_powers: Tensor, empty_db: float) -> Tensor:
    """Replace the top bands of `band_powers` that are over `empty_db` below the mean band power.

    A codec or a telephone channel leaves such bands constant while the others vary, which never
    happens in wideband speech. They are set to the mean of the highest intact bands.
    """
    mean_powers = band_powers.mean(0)
    cutoff = int((mean_powers >= mean_powers.mean() * 10 ** (-empty_db / 10)).nonzero()[-1]) - 1
    if not _REFERENCE_BAND_COUNT <= cutoff < len(mean_powers) - 2:
        return band_powers
    reference_powers = band_powers[:, cutoff - _REFERENCE_BAND_COUNT : cutoff].mean(1, keepdim=True)
    return torch.cat(
        [band_powers[:, :cutoff], reference_powers.expand(-1, len(mean_powers) - cutoff)], 1
    )
