"""Blockwise downmixing and resampling of audio to `SAMPLE_RATE`."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from persid.core.errors import PersidError, UnreadableFileError
from persid.core.sample import SAMPLE_RATE
from persid.media.file_checks import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE

Waveform = NDArray[np.float32]
AudioBlock = tuple[NDArray[np.float32], int]
"""Samples of shape (frames, channels), and their sample rate."""

_BLOCK_SECONDS = 2  # Over this duration, the mean of speech is near zero.
_MAX_DC_OFFSET = 0.005
_MAX_AMPLITUDE = 2.0**32  # Some programs write floats on the scale of integers.


class Resampler:
    """A streaming resampler of mono audio from `sample_rate` to `SAMPLE_RATE`.

    Call it with each block in order, and then call `flush`.
    """

    def __init__(self, sample_rate: int) -> None:
        if not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE:
            raise PersidError(
                f"the sample rate of {sample_rate} Hz is outside "
                f"{MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE} Hz"
            )
        self.sample_rate = sample_rate
        self._resampler: Any = None
        if sample_rate != SAMPLE_RATE:
            import av

            self._resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE)

    def __call__(self, block: Waveform) -> Waveform:
        """Return the resampled audio that is available after `block`."""
        if self._resampler is None or not len(block):
            return block
        import av

        samples = np.ascontiguousarray(block, np.float32)[None]
        frame = av.AudioFrame.from_ndarray(samples, format="flt", layout="mono")
        frame.sample_rate = self.sample_rate
        return self._resample_frame(frame)

    def flush(self) -> Waveform:
        """Return the samples that remain in the filter, about one millisecond."""
        return self._resample_frame(None) if self._resampler else concatenate_blocks([])

    def _resample_frame(self, frame: Any) -> Waveform:
        output_frames = self._resampler.resample(frame)
        return concatenate_blocks(output.to_ndarray()[0] for output in output_frames)


def convert_to_float(samples: NDArray[Any]) -> NDArray[np.float32]:
    """Return `samples` as float32, with the range of an integer type scaled to [-1, 1]."""
    if samples.dtype.kind not in "iu":
        return samples.astype(np.float32, copy=False)
    scaled_samples = samples * np.float32(2.0 ** (1 - 8 * samples.dtype.itemsize))
    return (scaled_samples - 1 if samples.dtype.kind == "u" else scaled_samples).astype(
        np.float32, copy=False
    )


def concatenate_blocks(blocks: Iterable[Waveform]) -> Waveform:
    """Concatenate mono `blocks`. No blocks give an empty waveform."""
    return np.concatenate([np.zeros(0, np.float32), *blocks])


def convert_audio_blocks(blocks: Iterable[AudioBlock], source_name: str) -> Iterator[Waveform]:
    """Yield mono blocks at `SAMPLE_RATE`, without DC offset. Errors name `source_name`.

    The output does not depend on the sizes of the input `blocks`.
    """
    for sample_rate, channel_count, format_blocks in _group_by_format(blocks):
        resampler = Resampler(sample_rate)
        scatter_matrix = np.zeros((channel_count, channel_count))
        has_offset = False
        for block in format_blocks:
            check_finite_samples(block, source_name)
            if channel_count > 1:
                scatter_matrix += compute_scatter_matrix(block)
                waveform = block @ _compute_downmix_weights(scatter_matrix)
            else:
                waveform = block[:, 0]
            offset = waveform.mean()
            has_offset = has_offset or bool(abs(offset) > min(_MAX_DC_OFFSET, 2 * waveform.std()))
            yield resampler(waveform - offset if has_offset else waveform)
        if len(flushed_samples := resampler.flush()):
            yield flushed_samples


def resample_channels(blocks: Iterable[AudioBlock]) -> Iterator[Waveform]:
    """Yield `blocks` with shape (frames, channels), resampled to `SAMPLE_RATE`.

    If the channel count changes, the mean of the new channels fills each of the initial ones.
    """
    output_count = 0
    for sample_rate, channel_count, format_blocks in _group_by_format(blocks):
        output_count = output_count or channel_count
        resamplers = [Resampler(sample_rate) for _ in range(output_count)]
        for block in format_blocks:
            channels = block.T if channel_count == output_count else [block.mean(1)] * output_count
            pairs = zip(resamplers, channels, strict=True)
            yield np.stack([resampler(channel) for resampler, channel in pairs], axis=1)
        if len(
            flushed_samples := np.stack([resampler.flush() for resampler in resamplers], axis=1)
        ):
            yield flushed_samples


def _group_by_format(blocks: Iterable[AudioBlock]) -> Iterator[tuple[int, int, Iterator[Waveform]]]:
    """Yield the sample rate, channel count and arrays of each run of `blocks` in one format.

    A broadcast or a concatenated file may change its format midstream.
    """
    groups = groupby(blocks, lambda block: (block[1], block[0].shape[1]))
    for (sample_rate, channel_count), group in groups:
        arrays = (samples for samples, _ in group)
        block_size = _BLOCK_SECONDS * sample_rate
        yield sample_rate, channel_count, resize_blocks(arrays, block_size, sample_rate)


def check_finite_samples(block: Waveform, source_name: str) -> None:
    """Raise `UnreadableFileError` for `source_name` if `block` has NaN or infinite samples."""
    if not np.abs(block).max() <= _MAX_AMPLITUDE:
        raise UnreadableFileError(source_name, "it contains samples that are not finite numbers")


def compute_scatter_matrix(block: Waveform) -> NDArray[np.float64]:
    """Return the covariance of the channels of `block`, times its number of frames."""
    centered_block = np.array(block.T, np.float64, order="C")
    centered_block -= centered_block.mean(axis=1, keepdims=True)
    return centered_block @ centered_block.T


def _compute_downmix_weights(scatter_matrix: NDArray[np.float64]) -> Waveform:
    """Return weights that average the active channels of `scatter_matrix`, matching polarity."""
    power = scatter_matrix.diagonal()
    is_active = power >= 1e-4 * power.max()
    reference_channel = is_active.argmax()
    is_inverted = scatter_matrix[reference_channel] < -0.5 * np.sqrt(
        power[reference_channel] * power
    )
    return np.asarray(np.where(is_inverted, -1, 1) * is_active / is_active.sum(), np.float32)


def resize_blocks(
    blocks: Iterable[Waveform], size: int, min_last_size: int = 0
) -> Iterator[Waveform]:
    """Yield the frames of `blocks` in blocks of `size`.

    A remainder shorter than `min_last_size` is appended to the last full block.
    """
    pending_blocks: list[Waveform] = []
    pending_size = 0
    for block in blocks:
        pending_blocks.append(block)
        pending_size += len(block)
        if pending_size >= size + min_last_size:
            buffer = np.concatenate(pending_blocks) if len(pending_blocks) > 1 else block
            end = (pending_size - min_last_size) // size * size
            yield from (buffer[start : start + size] for start in range(0, end, size))
            pending_blocks, pending_size = [buffer[end:]], pending_size - end
    if pending_size:
        yield np.concatenate(pending_blocks)
