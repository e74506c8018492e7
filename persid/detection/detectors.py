"""The face and speech detectors that are saved with a model."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Self

from persid.core.registry import serializable
from persid.core.sample import Modality
from persid.detection.cascade import Cascade
from persid.detection.energy_vad import Energy
from persid.detection.faces import FaceDetector
from persid.detection.voice_activity import SpeechDetector


@serializable("detectors")
@dataclass(frozen=True)
class Detectors:
    """One detector per modality. Files of a modality without a detector are not decoded."""

    face: FaceDetector | None = field(default_factory=Cascade)
    speech: SpeechDetector | None = field(default_factory=Energy)
    detect_faces: bool = True  # If False, each whole image is treated as a face crop.

    def restrict_modalities(self, modalities: Collection[Modality]) -> Self:
        """Return a copy that has detectors only for `modalities`."""
        return replace(
            self,
            face=self.face if Modality.FACE in modalities else None,
            speech=self.speech if Modality.VOICE in modalities else None,
        )

    def with_face_detection(self, detect_faces: bool | None) -> Self:
        """Return a copy with `detect_faces` overridden, unless it is None."""
        return self if detect_faces is None else replace(self, detect_faces=detect_faces)


DEFAULT_DETECTORS = Detectors()
"""The detectors that need no pretrained network."""
