"""Samples: one person's face, voice or both, referenced by lazily decoded sources."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from persid.core.hashing import compute_fingerprint
from persid.core.names import get_natural_sort_key

SAMPLE_RATE = 16_000
"""The sample rate of all decoded audio, in Hz."""


class Modality(StrEnum):
    """A biometric modality."""

    FACE = "face"
    VOICE = "voice"


class Box(NamedTuple):
    """The bounding box of a face in pixels, with its in-plane rotation `tilt` in degrees."""

    left: float
    top: float
    width: float
    height: float
    tilt: float = 0.0

    @classmethod
    def from_center(
        cls, x: float, y: float, width: float, height: float, tilt: float = 0.0
    ) -> Self:
        """Create a box centered on (`x`, `y`)."""
        return cls(x - width / 2, y - height / 2, width, height, tilt)

    @property
    def center(self) -> tuple[float, float]:
        """The (x, y) coordinates of the center."""
        return self.left + self.width / 2, self.top + self.height / 2

    def is_centered_near(self, x: float, y: float) -> bool:
        """Return whether (`x`, `y`) may be the center of another detection of the same face."""
        center_x, center_y = self.center
        return abs(x - center_x) < self.width / 4 and abs(y - center_y) < self.height / 4


TimeSpan = tuple[float, float]
"""A start and an end time, in seconds."""

Landmarks = tuple[tuple[float, float], ...]
"""Pixel coordinates of the eyes, the nose and the mouth corners, each pair left to right."""


@dataclass(frozen=True, eq=False, slots=True)
class ImageSource:
    """A face in an image file or array. Without a `box`, the whole image is the face."""

    digest: str
    path: Path | None = None
    array: NDArray[np.uint8] | None = None  # (height, width, 3)
    box: Box | None = None
    landmarks: Landmarks | None = None
    score: float | None = None  # Detector confidence, in [0, 1].
    empty: bool = False  # Whether no face was detected, so that no model receives the image.
    # Whether the image is assumed to be a face crop, after a low-recall detector found no face.
    unconfirmed: bool = False
    prominence: float = 0.0  # Size and centrality, relative to the other faces of the image.
    # The other faces of the image, by descending prominence.
    other_faces: tuple[ImageSource, ...] = ()
    preprocessed: bool = False
    # The time span of the face's track, if `array` is a crop from a video.
    span: TimeSpan | None = None

    @classmethod
    def from_array(cls, array: NDArray[np.uint8]) -> Self:
        """Create a source from `array`, RGB pixels of shape (height, width, 3)."""
        return cls(compute_fingerprint(array), array=array)

    @property
    def key(self) -> str:
        """A hash of the content and the box, independent of the file's path."""
        return compute_fingerprint(self.digest, self.box)


@dataclass(frozen=True, eq=False, slots=True)
class AudioSource:
    """`duration` seconds of an audio file or array, beginning at `start`."""

    digest: str
    duration: float
    path: Path | None = None
    array: NDArray[np.float32] | None = None  # Mono, at SAMPLE_RATE, in [-1, 1].
    start: float = 0.0
    # The speech spans, relative to the recording. None selects the whole source.
    speech: tuple[TimeSpan, ...] | None = None
    # The longest excerpt's time span in `path`, if `array` joins excerpts of one speaker.
    span: TimeSpan | None = None

    @property
    def empty(self) -> bool:
        """Whether no speech was detected in this segment, so that no model receives it."""
        end = self.start + self.duration
        return self.speech is not None and not any(
            speech_start < end and speech_end > self.start
            for speech_start, speech_end in self.speech
        )

    @classmethod
    def from_array(cls, array: NDArray[np.float32]) -> Self:
        """Create a source from `array`, a mono waveform at `SAMPLE_RATE`."""
        return cls(compute_fingerprint(array), len(array) / SAMPLE_RATE, array=array)

    @property
    def key(self) -> str:
        """A hash of the content and the time span, independent of the file's path."""
        span = round(self.start * SAMPLE_RATE), round(self.duration * SAMPLE_RATE)
        return compute_fingerprint(self.digest, *span, *(self.speech or ()))

    def get_segment(self, start: float, duration: float) -> Self:
        """Return up to `duration` seconds from `start`, which is relative to this source."""
        return replace(
            self, start=self.start + start, duration=min(duration, self.duration - start)
        )


@dataclass(frozen=True, eq=False, slots=True)
class Sample:
    """A face, a voice or both, with its label and metadata."""

    name: str
    person: str | None = None  # None for an unlabeled probe
    face: ImageSource | None = None
    voice: AudioSource | None = None
    session: str | None = None
    split: str | None = None  # "train", "dev" or "test", if the dataset defines it
    background: bool = False  # Whether the person is used only for training, and never identified.
    conditions: Mapping[str, str] = field(default_factory=dict)

    def has_modality(self, modality: Modality) -> bool:
        """Return whether this sample has a source of `modality`."""
        return (self.face if modality is Modality.FACE else self.voice) is not None

    def drop_empty_sources(self) -> Self:
        """Return this sample without any source in which no face or speech was detected."""
        face, voice = self.face, self.voice
        if not ((face and face.empty) or (voice and voice.empty)):
            return self
        return replace(
            self,
            face=None if face and face.empty else face,
            voice=None if voice and voice.empty else voice,
        )

    def select_modality(self, modality: Modality) -> Self:
        """Return a copy that has only the source of `modality`."""
        return replace(self, voice=None) if modality is Modality.FACE else replace(self, face=None)


def list_people(samples: Iterable[Sample]) -> tuple[str, ...]:
    """Return the names in `samples` in natural sort order, excluding background people."""
    names = {
        sample.person for sample in samples if sample.person is not None and not sample.background
    }
    return tuple(sorted(names, key=get_natural_sort_key))
