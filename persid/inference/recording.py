"""Long recordings as multichannel streams that can be read more than once."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from persid.core.context import Logger
from persid.core.errors import PersidError
from persid.core.sample import SAMPLE_RATE
from persid.inference.inputs import is_path, stream_audio_blocks
from persid.media.channels import stream_independent_channels
from persid.media.file_checks import MAX_STREAM_HOURS
from persid.media.media_type import describe_unused_audio_tracks
from persid.media.resampling import Waveform, concatenate_blocks, resize_blocks
from persid.media.sources import resolve_input_path

_BLOCK_SIZE = 60 * SAMPLE_RATE


class Excerpt(NamedTuple):
    """A range of samples on one channel of a recording."""

    start: int
    end: int
    channel: int


@dataclass(frozen=True)
class Recording:
    """A recording whose `open_stream` yields blocks of shape (samples, channels) from its start."""

    open_stream: Callable[[], Iterator[Waveform]]
    logger: Logger
    path: Path | None = None
    name: str = "audio"

    def stream_minutes(
        self, description: str, total_minutes: int | None = None
    ) -> Iterator[Waveform]:
        """Yield blocks of one minute, showing progress as `description`."""
        blocks = resize_blocks(self.open_stream(), _BLOCK_SIZE)
        return self.logger.track_progress(blocks, description, total_minutes)

    def stream_excerpts(
        self, groups: Sequence[Sequence[Excerpt]], description: str
    ) -> Iterator[tuple[int, Waveform]]:
        """Yield the index and the concatenated audio of each of `groups`, in one pass.

        A group is yielded as soon as it is complete, so that only unfinished ones are in memory.
        """
        if not groups:
            return
        rows = [(*excerpt, index) for index, group in enumerate(groups) for excerpt in group]
        starts, ends, channels, group_indices = np.array(rows).T
        group_ends = np.array([max(excerpt.end for excerpt in group) for group in groups])
        waveforms_by_excerpt: dict[int, list[Waveform]] = defaultdict(list)

        def pop_groups(is_complete: NDArray[np.bool_]) -> Iterator[tuple[int, Waveform]]:
            for index in np.flatnonzero(is_complete).tolist():
                group_rows = np.flatnonzero(group_indices == index).tolist()
                blocks = (
                    audio_block
                    for row in group_rows
                    for audio_block in waveforms_by_excerpt.pop(row, ())
                )
                yield index, concatenate_blocks(blocks)

        offset = 0
        for block in self.stream_minutes(description, -(-int(ends.max()) // _BLOCK_SIZE)):
            block_end = offset + len(block)
            for row in np.flatnonzero((starts < block_end) & (ends > offset)).tolist():
                samples = block[max(0, starts[row] - offset) : ends[row] - offset, channels[row]]
                waveforms_by_excerpt[row].append(samples.copy())
            yield from pop_groups((group_ends > offset) & (group_ends <= block_end))
            offset = block_end
            if offset >= ends.max():
                break
        yield from pop_groups(group_ends > offset)  # Padding may extend past the recording's end.


@contextmanager
def open_recording(
    source: Any, sample_rate: int, logger: Logger, rereadable: bool = True
) -> Iterator[Recording]:
    """Open `source`: a file, an array, an (array, rate) pair or an iterable of mono blocks.

    If `rereadable`, an iterable is spooled to an unnamed temporary file as it is read.
    """
    if path := resolve_input_path(source):
        if warning := describe_unused_audio_tracks(path):
            logger.warn(warning)
        name = path.stem if is_path(source) else "audio"
        yield Recording(partial(stream_independent_channels, path), logger, path, name)
    elif isinstance(source, np.ndarray) or _is_array_with_rate(source):
        channels = _convert_array(*(source if isinstance(source, tuple) else (source, sample_rate)))
        yield Recording(lambda: iter([channels]), logger)
    elif not rereadable:
        yield Recording(partial(_stream_mono_blocks, source, sample_rate), logger)
    else:
        with tempfile.TemporaryFile() as spool_file:
            blocks = _stream_mono_blocks(source, sample_rate)
            yield Recording(partial(_stream_spooled_blocks, blocks, spool_file), logger)


def _is_array_with_rate(source: Any) -> bool:
    return (
        isinstance(source, tuple) and len(source) == 2 and isinstance(source[1], int | np.integer)
    )


def _convert_array(samples: Any, sample_rate: int) -> Waveform:
    """Return `samples` at `SAMPLE_RATE`, with shape (samples, channels)."""
    # This call validates the array.
    [downmix] = stream_audio_blocks((samples, sample_rate), sample_rate)
    array = np.asarray(samples)
    if array.ndim == 1 or min(array.shape) == 1:
        return downmix[:, None]
    channels = array.T if array.shape[0] >= array.shape[1] else array
    streams = (stream_audio_blocks((channel, sample_rate), sample_rate) for channel in channels)
    return np.stack([concatenate_blocks(stream) for stream in streams], 1)


def _stream_mono_blocks(source: Any, sample_rate: int) -> Iterator[Waveform]:
    sample_count = 0
    for block in stream_audio_blocks(source, sample_rate):
        sample_count += len(block)
        if sample_count > MAX_STREAM_HOURS * 3600 * SAMPLE_RATE:
            raise PersidError(f"the stream is over the limit of {MAX_STREAM_HOURS} hours")
        yield block[:, None]


def _stream_spooled_blocks(blocks: Iterator[Waveform], spool_file: IO[bytes]) -> Iterator[Waveform]:
    """Yield the content of `spool_file`, and then the remaining `blocks`, appending them to it."""
    spool_file.seek(0)
    while audio_bytes := spool_file.read(4 * _BLOCK_SIZE):
        yield np.frombuffer(audio_bytes, np.float32)[:, None]
    for block in blocks:
        try:
            spool_file.write(block.astype(np.float32).tobytes())
        except OSError as error:
            raise PersidError(
                f"cannot write the stream to a temporary file: {error.strerror}"
            ) from error
        yield block
