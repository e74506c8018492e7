"""Live audio from a microphone or a pipe, as blocks of 16-bit mono PCM."""

import io
import queue
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from persid.core.errors import PersidError

PcmBlock = NDArray[np.int16]

_MAX_READ_BYTES = 1 << 19
_BLOCKS_PER_SECOND = 20
_MAX_QUEUED_BLOCKS = 10 * _BLOCKS_PER_SECOND
_TIMEOUT_SECONDS = 5
_CONTAINER_SIGNATURES = (b"RIFF", b"fLaC", b"OggS", b"\x1a\x45\xdf\xa3")
_PIPE_HINT = "pipe 16-bit mono PCM into `persid listen MODEL -` instead"


def read_pcm_blocks(stream: io.BufferedIOBase) -> Iterator[PcmBlock]:
    """Yield the samples of `stream` as soon as they arrive, without waiting for a full buffer."""
    odd_byte, is_first_read = b"", True
    while chunk := stream.read1(_MAX_READ_BYTES):
        if is_first_read and chunk.startswith(_CONTAINER_SIGNATURES):
            raise PersidError(
                "the input is an audio file, not raw PCM. Use `persid caption`, or convert it: "
                "ffmpeg -i FILE -f s16le -ac 1 -ar 16000 -"
            )
        pcm_bytes, is_first_read = odd_byte + chunk, False
        sample_count = len(pcm_bytes) // 2
        odd_byte = pcm_bytes[2 * sample_count :]
        yield np.frombuffer(pcm_bytes, "<i2", sample_count)


def open_microphone(
    sample_rate: int | None, warn: Callable[[str], object]
) -> tuple[Iterator[PcmBlock], int]:
    """Return the blocks of the default microphone, and their sample rate.

    A `sample_rate` of None selects the device's native rate. `warn` reports dropped audio.
    """
    try:
        import sounddevice
    except OSError as error:
        raise PersidError(
            "cannot open the microphone: PortAudio is not installed (libportaudio2 on Debian). "
            f"Install it, or {_PIPE_HINT}"
        ) from error
    except Exception as error:  # PortAudioError cannot be named if the import fails
        raise PersidError(f"cannot open the microphone ({error}); {_PIPE_HINT}") from error
    try:
        device = sounddevice.query_devices(kind="input")
    except (sounddevice.PortAudioError, ValueError) as error:
        raise PersidError(f"no microphone was found; {_PIPE_HINT}") from error
    sample_rate = sample_rate or round(device["default_samplerate"])
    return _record_blocks(sounddevice, sample_rate, warn), sample_rate


def _record_blocks(
    sounddevice: Any, sample_rate: int, warn: Callable[[str], object]
) -> Iterator[PcmBlock]:
    blocks: queue.Queue[PcmBlock] = queue.Queue(_MAX_QUEUED_BLOCKS)
    has_overflowed = has_warned = False

    def enqueue_block(block: PcmBlock, frame_count: int, time: object, status: Any) -> None:
        nonlocal has_overflowed
        has_overflowed = has_overflowed or bool(status and status.input_overflow)
        try:
            blocks.put_nowait(block[:, 0].copy())
        except queue.Full:
            has_overflowed = True

    options = {"channels": 1, "dtype": "int16", "blocksize": sample_rate // _BLOCKS_PER_SECOND}
    try:
        with sounddevice.InputStream(samplerate=sample_rate, callback=enqueue_block, **options):
            while True:
                first_block = blocks.get(timeout=_TIMEOUT_SECONDS)
                yield np.concatenate([first_block, *(blocks.get() for _ in range(blocks.qsize()))])
                if has_overflowed and not has_warned:
                    has_warned = True
                    warn("processing is slower than real time, so some microphone audio is dropped")
    except sounddevice.PortAudioError as error:
        raise PersidError(f"cannot record from the microphone: {error}") from error
    except queue.Empty:
        raise PersidError(f"the microphone sent no audio for {_TIMEOUT_SECONDS} s") from None
