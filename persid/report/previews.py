"""Face crops and speech clips as small media files, and as data URIs for self-contained pages."""

import base64
import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from persid.core.cache import Cache
from persid.core.sample import SAMPLE_RATE, AudioSource
from persid.media.speech_segments import load_speech, split_into_chunks

_CLIP_SECONDS = 3.0


def encode_face(pixels: NDArray[np.uint8], quality: int = 88) -> bytes:
    """Return `pixels`, one face from `load_faces`, as a JPEG file."""
    file = io.BytesIO()
    Image.fromarray(pixels.transpose(1, 2, 0)).save(file, "JPEG", quality=quality, optimize=True)
    return file.getvalue()


def encode_voice(source: AudioSource, cache: Cache) -> bytes:
    """Return the middle chunk of the speech in `source`, peak-normalized, as a FLAC file."""
    import soundfile

    chunks, file = split_into_chunks(source, _CLIP_SECONDS), io.BytesIO()
    waveform = load_speech(chunks[len(chunks) // 2], cache)
    peak = max(float(np.abs(waveform).max(initial=0)), 1e-3)
    # Eight-bit FLAC is small and fast to encode, and every current browser plays it.
    soundfile.write(file, 0.9 * waveform / peak, SAMPLE_RATE, "PCM_S8", format="FLAC")
    return file.getvalue()


def encode_face_uri(pixels: NDArray[np.uint8], quality: int = 88) -> str:
    """Return the result of `encode_face` for `pixels` as a data URI."""
    return _format_data_uri("image/jpeg", encode_face(pixels, quality))


def encode_voice_uri(source: AudioSource, cache: Cache) -> str:
    """Return the result of `encode_voice` for `source` as a data URI."""
    return _format_data_uri("audio/flac", encode_voice(source, cache))


def _format_data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
