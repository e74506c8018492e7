"""Verification that a face track still shows the person with whom it started.

Tracking compares each frame with the previous one, so a dissolve between two faces at one position
would join them. A pose change also alters the appearance gradually, so only a face embedding can
distinguish the two cases. It is computed only when the appearance has drifted.
"""

import numpy as np

from persid.core.interfaces import Vectors
from persid.core.sample import Landmarks
from persid.media.face_crops import ALIGNED_FACE_SIZE, compute_alignment_box
from persid.media.image_decoder import LazyImage
from persid.onnx_models.sface import MIN_MATCH_COSINE, run_sface
from persid.onnx_models.weights import SFACE

_CONFIDENT_MATCH_COSINE = 0.7  # A dissolve between two people's faces rarely exceeds it.


class TrackIdentity:
    """The SFace template of one track, which starts from the face at `landmarks` in `image`."""

    def __init__(self, image: LazyImage, landmarks: Landmarks) -> None:
        self._first_face = image, landmarks
        self._embedding_sum: Vectors | None = None

    def match_face(self, image: LazyImage, landmarks: Landmarks) -> tuple[bool, bool]:
        """Return whether the face at `landmarks` matches the template, and whether confidently.

        A confident match is added to the template.
        """
        if self._embedding_sum is None:
            self._embedding_sum = _embed_face(*self._first_face)
        embedding = _embed_face(image, landmarks)
        cosine = float(embedding @ self._embedding_sum / np.linalg.norm(self._embedding_sum))
        if is_confident := cosine > _CONFIDENT_MATCH_COSINE:
            self._embedding_sum = self._embedding_sum + embedding
        return cosine > MIN_MATCH_COSINE, is_confident


def _embed_face(image: LazyImage, landmarks: Landmarks) -> Vectors:
    face = np.asarray(image.crop_square(compute_alignment_box(landmarks), ALIGNED_FACE_SIZE))
    [features] = run_sface(face[None], SFACE.sha256, bits=8)
    return np.asarray(features / np.linalg.norm(features))
