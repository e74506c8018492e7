"""Tests of the check for images that are not faces."""

import numpy as np
import skimage.data
from PIL import Image
from scenes import CROP

from persid.core.context import RunContext
from persid.core.sample import ImageSource, Sample
from persid.data.demo import Demo
from persid.encoders.face_descriptors import flag_non_faces
from persid.features.extraction import load_face_images
from persid.features.face_alignment import Aligner


def test_flag_non_faces_flags_objects_and_accepts_faces_from_another_domain():
    context = RunContext()
    synthetic_faces = list(Demo(voices=False, sessions=2, samples=1).generate_samples())
    aligner = Aligner.fit(load_face_images(synthetic_faces[:18], 80, context))
    object_images = [
        Image.fromarray(getattr(skimage.data, name)()) for name in ("grass", "brick", "cat")
    ]
    arrays = [np.asarray(image.convert("RGB").resize((80, 80))) for image in (CROP, *object_images)]
    photos = [Sample("a", face=ImageSource.from_array(array)) for array in arrays]
    non_face_flags = flag_non_faces(aligner, [*synthetic_faces[18:], *photos], context)
    assert non_face_flags == [False] * 7 + [True] * 3
    assert not any(flag_non_faces(None, photos, context))
