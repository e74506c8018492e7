"""Tests of image preprocessing that hold for both face detectors."""

import numpy as np
import pytest
import skimage.data
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image
from scenes import CROP, correlate_faces, find_dominant_face, preprocess_image, render_scene

from persid.core.cache import Cache
from persid.core.sample import AudioSource, Box, ImageSource, Sample
from persid.data.discovery import find_samples
from persid.detection.cascade import Cascade
from persid.detection.detectors import Detectors
from persid.detection.faces import compute_prominence
from persid.detection.preprocessing import NoFaceError, preprocess_samples
from persid.detection.yunet import YuNet

CENTERED_SCENE = render_scene((300, (450, 300), 0))


@pytest.fixture(scope="module", params=["cascade", "yunet"])
def detector(request):
    if request.param == "cascade":
        return Cascade()
    request.getfixturevalue("weights")
    return YuNet()


@pytest.fixture(scope="module")
def reference_face():
    """Return the cascade's detection, so that YuNet is held to the same framing."""
    return find_dominant_face(CENTERED_SCENE, Cascade())


@pytest.mark.parametrize(
    ("size", "center", "tilt"), [(260, (200, 400), 20), (420, (600, 250), -20)]
)
def test_face_crop_is_invariant_to_position_size_and_tilt(
    detector, reference_face, size, center, tilt
):
    face = find_dominant_face(render_scene((size, center, tilt)), detector)
    assert face.box.tilt - reference_face.box.tilt == pytest.approx(tilt, abs=6)
    assert face.box.width / size == pytest.approx(reference_face.box.width / 300, rel=0.15)
    assert correlate_faces(face, reference_face) > 0.7


@pytest.mark.parametrize("size", [(200, 150), (160, 160), (210, 150)])
def test_preprocessing_detects_face_in_small_image(detector, reference_face, size):
    face = find_dominant_face(render_scene((110, (70, 70), 0), size=size), detector)
    assert correlate_faces(face, reference_face) > 0.7


def test_central_face_dominates_larger_peripheral_face(detector):
    result = preprocess_image(render_scene((290, (140, 200), 0), (240, (470, 310), 5)), detector)
    face = result.samples[0].face
    central_face, peripheral_face = result.faces_by_digest[face.digest]
    assert (face, face.other_faces) == (central_face, (peripheral_face,))
    assert peripheral_face.box.left < 140 < central_face.box.left
    assert peripheral_face.box.width > central_face.box.width


def test_box_is_in_upright_coordinates_and_cached(detector, tmp_path, monkeypatch, reference_face):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    stored_image = CENTERED_SCENE.resize((3600, 2400)).transpose(Image.Transpose.ROTATE_90)
    stored_image.save(tmp_path / "a.jpg", exif=exif)
    faces = []
    for _ in range(2):
        samples = find_samples([tmp_path / "a.jpg"])
        preprocessing_result = preprocess_samples(
            samples, Cache(tmp_path / "cache"), Detectors(detector)
        )
        faces.append(preprocessing_result.samples[0].face)
        monkeypatch.setattr(type(detector), "detect", None)
    detected_fields, cached_fields = ((face.key, face.landmarks, face.score) for face in faces)
    assert detected_fields == cached_fields
    assert np.divide(faces[0].box[:4], 4) == pytest.approx(reference_face.box[:4], rel=0.15)


@pytest.mark.parametrize("size", [(64, 80), (420, 520)])
def test_preprocessing_gives_face_crop_no_box(detector, size):
    result = preprocess_image(CROP.resize(size), detector)
    [sample] = result.samples
    assert (sample.face.box, sample.face.empty, result.faces_by_digest) == (None, False, {})


def test_preprocessing_reports_image_without_face(detector):
    result = preprocess_image(render_scene(size=(400, 250)), detector)
    assert not result.samples
    assert [type(error) for error in result.errors] == [NoFaceError]
    crop_shaped_face = find_dominant_face(render_scene(size=(250, 250)), detector)
    assert crop_shaped_face.unconfirmed == detector.misses_crops != crop_shaped_face.empty


@pytest.mark.parametrize("detect_faces", [True, False])
def test_preprocessing_marks_blank_image_as_empty(detector, detect_faces):
    noise = np.random.default_rng(0).integers(0, 256, (80, 80, 3), np.uint8)
    for image in (Image.new("L", (1, 1)), Image.linear_gradient("L"), Image.fromarray(noise)):
        assert find_dominant_face(image, detector, detect_faces).empty


@pytest.mark.parametrize("size", [(1, 3000), (5000, 2), (9, 30)])
def test_preprocessing_finds_no_face_at_extreme_aspect_ratio(detector, size):
    result = preprocess_image(Image.fromarray(skimage.data.coffee()).resize(size), detector)
    assert not result.faces_by_digest


def test_preprocessing_uses_whole_image_if_detection_is_disabled(detector):
    face = find_dominant_face(CENTERED_SCENE, detector, detect_faces=False)
    assert (face.box, face.empty, face.unconfirmed) == (None, False, False)


def test_preprocess_samples_is_idempotent():
    face = ImageSource.from_array(np.asarray(CROP.resize((64, 80))))
    sample = Sample("a", face=face, voice=AudioSource.from_array(np.ones(99, np.float32)))
    [preprocessed_sample] = preprocess_samples(
        preprocess_samples([sample], Cache()).samples, Cache()
    ).samples
    assert (preprocessed_sample.face.key, preprocessed_sample.voice.key) == (
        sample.face.key,
        sample.voice.key,
    )


@given(st.floats(0, 1), st.floats(0, 1), st.floats(10, 300), st.floats(0.1, 0.9))
def test_prominence_increases_with_size_and_centrality(x, y, size, factor):
    def score_box(x, y, size):
        return compute_prominence(Box.from_center(800 * x, 600 * y, size, size), (800, 600))

    assert score_box(x, y, size * factor) < score_box(x, y, size)
    closer_x, closer_y = 0.5 + (x - 0.5) * factor, 0.5 + (y - 0.5) * factor
    assert score_box(x, y, size) <= score_box(closer_x, closer_y, size) + 1e-9
