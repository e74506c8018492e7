"""A directory of noise recordings or room impulse responses, decoded on demand."""

from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from torch import Generator, Tensor

from persid.core.cache import Arrays, Cache
from persid.core.errors import PersidError
from persid.core.hashing import compute_fingerprint
from persid.core.sample import SAMPLE_RATE, Modality
from persid.media.audio import stream_audio
from persid.media.media_type import detect_modality

_MAX_LENGTH = 60 * SAMPLE_RATE  # The number of samples read from the start of each file.
_DECODED_FILES = Cache(max_memory_bytes=256 << 20)


class AudioDirectory:
    """The audio files under `directory`, at any depth. `setting_name` is for error messages."""

    def __init__(self, directory: str | Path, setting_name: str) -> None:
        root = Path(directory).expanduser()
        if not root.is_dir():
            raise PersidError(f"{setting_name} must be a directory, got {root}")
        self.paths = sorted(
            path
            for path in root.rglob("[!.]*")
            if path.is_file() and detect_modality(path) is Modality.VOICE
        )
        if not self.paths:
            raise PersidError(f"{setting_name} must contain audio files, but {root} has none")
        statuses = ((str(path), path.stat()) for path in self.paths)
        self.fingerprint = compute_fingerprint(
            *((name, status.st_size, status.st_mtime_ns) for name, status in statuses)
        )

    def __repr__(self) -> str:
        # Cache keys include this text, so cached features expire when a file changes.
        return f"AudioDirectory({self.fingerprint})"

    def sample_waveform(self, generator: Generator) -> Tensor:
        """Return the waveform of a random file. The caller must not modify it in place."""
        index = int(torch.randint(len(self.paths), (), generator=generator))
        cache_entry = _DECODED_FILES.get_or_compute(
            (self.fingerprint, index), lambda: _decode_waveform_prefix(self.paths[index])
        )
        return torch.from_numpy(cache_entry["waveform"])


def _decode_waveform_prefix(path: Path) -> Arrays:
    """Decode at most the first `_MAX_LENGTH` samples of `path`."""
    waveform = np.zeros(0, np.float32)
    with closing(stream_audio(path)) as blocks:  # type: ignore[type-var]
        for block in blocks:
            waveform = np.concatenate([waveform, block])
            if len(waveform) >= _MAX_LENGTH:
                break
    if not waveform.any():
        raise PersidError(f"{path} is empty or silent and cannot be used for augmentation")
    return {"waveform": waveform[:_MAX_LENGTH]}
