"""The pretrained SFace face encoder (Zhong et al., 2021)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import override

import numpy as np

from persid.core.cache import Cache
from persid.core.context import RunContext
from persid.core.interfaces import Encoder, Vectors
from persid.core.parallel import thread_map
from persid.core.registry import serializable
from persid.core.sample import ImageSource, Modality, Sample
from persid.core.validation import validate_choice
from persid.detection.yunet import YuNet
from persid.encoders.face_quality import MIN_FACE_QUALITY, assess_faces
from persid.media.face_crops import Pixels, align_face
from persid.media.image_decoder import LazyImage
from persid.onnx_models.sface import embed_faces
from persid.onnx_models.weights import SFACE

# Undegraded faces have feature norms of 8 to 15. With a lower limit, pixelated and noisy faces of
# different people reach the verification threshold more often than its stated rate.
_MIN_FEATURE_NORM = 7.75

# The mean unit-length embedding of 75 photos of 33 children aged 0 to 3, from the FG-NET Aging
# Database (Lanitis and others). SFace maps all infants close to this direction.
# fmt: off
_INFANT_MEAN = np.array([
    -0.0253, 0.0497, 0.0772, 0.0103, 0.0465, 0.0584, -0.0526, -0.0024, -0.0464, -0.0173,
    0.0847, 0.0773, 0.0729, 0.0293, 0.0255, 0.0183, -0.0640, 0.0266, 0.0370, -0.0008,
    0.0589, -0.0217, 0.0483, -0.0523, -0.0057, -0.0046, -0.0151, 0.0151, 0.0713, -0.0102,
    0.0308, -0.0102, 0.0367, -0.0028, -0.0650, -0.0279, 0.0195, 0.0045, -0.0032, -0.0547,
    -0.0045, 0.0145, -0.0331, -0.0724, 0.0734, -0.1022, 0.0114, -0.0713, 0.0427, 0.0931,
    0.0510, -0.0559, -0.0517, 0.0264, 0.0313, 0.0708, 0.0148, -0.1368, 0.0399, 0.0159,
    0.0152, -0.0243, -0.0716, 0.0088, 0.0941, 0.0344, 0.0629, -0.0409, -0.0975, 0.0715,
    -0.0848, -0.0019, 0.0297, -0.0945, 0.0449, 0.0360, 0.0576, -0.0664, -0.0618, -0.0589,
    -0.0276, -0.0418, -0.0739, -0.0533, -0.0845, 0.0042, 0.0644, -0.0890, 0.0276, -0.0467,
    -0.0680, 0.0588, 0.0465, 0.0621, 0.0110, -0.0804, -0.0499, 0.0408, -0.0427, 0.0282,
    -0.0682, -0.0342, -0.0415, -0.0203, -0.0297, -0.1312, -0.0306, -0.0659, -0.0047, 0.0284,
    0.0753, 0.0664, -0.0465, -0.0515, 0.0289, 0.0425, -0.0731, 0.0688, -0.0591, 0.1197,
    0.0407, -0.0288, 0.0308, -0.0132, 0.0241, 0.0024, -0.0125, -0.0295,
], np.float32)
# fmt: on
_INFANT_DIRECTION = _INFANT_MEAN / np.linalg.norm(_INFANT_MEAN)


@serializable("sface")
@dataclass(frozen=True)
class SFace(Encoder):
    """An encoder of aligned faces into 128-dimensional unit vectors.

    A face whose quality is below `MIN_FACE_QUALITY` is encoded as a row of NaN, so that no task
    scores or enrolls it.

    Attributes:
        sha256: Checksum of the weights file.
        bits: Precision of the widest layers, 8 or 32. With 32, the outputs equal those of the
            original network.
    """

    sha256: str = SFACE.sha256
    bits: int = 8

    rejects_low_quality = True

    def __post_init__(self) -> None:
        validate_choice(self, "bits", 8, 32)

    @property
    @override
    def modality(self) -> Modality:
        return Modality.FACE

    @override
    def encode(self, samples: Sequence[Sample], context: RunContext) -> Vectors:
        return self._encode_identifiable_faces(samples, context, augment=False)

    def encode_with_augmentation(self, samples: Sequence[Sample], context: RunContext) -> Vectors:
        """Return the normalized mean embedding of each face of `samples` and its mirror image."""
        return self._encode_identifiable_faces(samples, context, augment=True)

    @override
    def encode_for_enrollment(
        self, samples: Sequence[Sample], context: RunContext
    ) -> tuple[Vectors, Vectors]:
        return self.encode_with_augmentation(samples, context), np.ones(len(samples), np.float32)

    @override
    def encode_with_norms(
        self, samples: Sequence[Sample], context: RunContext, *, augment: bool = False
    ) -> tuple[Vectors, Vectors]:
        cache = context.cache
        faces = _add_missing_landmarks(samples, cache)
        features = embed_faces(
            faces, cache, self.sha256, self.bits, device=context.device, normalize=False
        )
        norms = np.linalg.norm(features, axis=1)
        embeddings = features / norms[:, None]
        if augment:
            embeddings += embed_faces(
                faces, cache, self.sha256, self.bits, mirror=True, device=context.device
            )
            embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
        return embeddings, norms / _MIN_FEATURE_NORM

    def remove_nuisance(self, vectors: Vectors) -> Vectors:
        """Remove the infant direction from `vectors` (nuisance attribute projection)."""
        return vectors - (vectors @ _INFANT_DIRECTION)[..., None] * _INFANT_DIRECTION

    def _encode_identifiable_faces(
        self, samples: Sequence[Sample], context: RunContext, *, augment: bool
    ) -> Vectors:
        embeddings, qualities = assess_faces(self, samples, context, augment=augment)
        embeddings[qualities < MIN_FACE_QUALITY] = np.nan
        return embeddings


def load_aligned_faces(samples: Sequence[Sample], size: int, cache: Cache) -> Pixels:
    """Return the ArcFace-aligned faces of `samples`, shaped (samples, 3, `size`, `size`)."""
    faces = thread_map(
        lambda face: align_face(face, cache, size=size), _add_missing_landmarks(samples, cache)
    )
    return np.reshape(faces, (-1, size, size, 3)).transpose(0, 3, 1, 2).astype(np.uint8, order="C")


def _add_missing_landmarks(samples: Sequence[Sample], cache: Cache) -> list[ImageSource]:
    """Return the faces of `samples` with landmarks, which cascade detections and crops lack."""

    def add_landmarks(face: ImageSource) -> ImageSource:
        points = cache.get_or_compute(
            ("landmarks", YuNet().version, face.key),
            lambda: {"points": np.array(YuNet().locate_landmarks(LazyImage(face), face.box))},
        )["points"]
        return replace(face, landmarks=tuple(map(tuple, points.tolist())))

    faces = [sample.face for sample in samples if sample.face]
    completed_faces = iter(
        thread_map(add_landmarks, [face for face in faces if face.landmarks is None])
    )
    return [face if face.landmarks else next(completed_faces) for face in faces]
