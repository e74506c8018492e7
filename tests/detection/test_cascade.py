"""Tests of the LBP cascade."""

import numpy as np
import skimage.data
import skimage.feature
from hypothesis import given
from hypothesis import strategies as st
from scenes import CROP, PORTRAIT_IMAGE, find_dominant_face, render_scene

from persid.core.sample import ImageSource
from persid.data.demo import Demo
from persid.detection.cascade import Cascade, contains_face
from persid.detection.lbp import detect_windows
from persid.media.image_decoder import LazyImage

REFERENCE_CASCADE = skimage.feature.Cascade(skimage.data.lbp_frontal_face_cascade_filename())


@given(st.lists(st.tuples(st.integers(20, 70), st.integers(20, 70)), max_size=4), st.integers(1, 2))
def test_detect_windows_matches_scikit_image(sizes, stride):
    images = [
        np.asarray(PORTRAIT_IMAGE.getchannel("R").resize(size)) for size in [(48, 48), *sizes]
    ]
    expected = [
        [index, window["c"] + 12 - image.shape[1] / 2, window["r"] + 12 - image.shape[0] / 2]
        for index, image in enumerate(images)
        for window in REFERENCE_CASCADE.detect_multi_scale(
            image - 128.0, 2, stride, (24, 24), (25, 25), 0, 2
        )
    ]
    assert expected
    assert sorted(detect_windows(images, stride).tolist()) == sorted(expected)


def test_contains_face_checks_small_crop_that_detect_leaves_unconfirmed():
    face, background = CROP.resize((64, 80)), render_scene(size=(80, 80))
    assert find_dominant_face(background, Cascade()).unconfirmed
    images = [LazyImage(ImageSource.from_array(np.asarray(image))) for image in (face, background)]
    assert list(map(contains_face, images)) == [True, False]


def test_cascade_treats_demo_faces_as_crops():
    samples = Demo(voices=False).load().samples
    assert len(samples) == 96
    assert not any(sample.face.box or sample.face.empty for sample in samples)
