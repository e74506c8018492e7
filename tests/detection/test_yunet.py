"""Tests of the YuNet detector, and of SFace embeddings of its detections."""

from itertools import pairwise

import numpy as np
import pytest
import skimage.data
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scenes import PORTRAIT_IMAGE, find_dominant_face, preprocess_image, render_scene

from persid.core.cache import Cache
from persid.core.context import RunContext
from persid.core.sample import ImageSource, Sample
from persid.data.discovery import find_samples
from persid.detection.cascade import Cascade
from persid.detection.detectors import Detectors
from persid.detection.preprocessing import preprocess_samples
from persid.detection.yunet import YuNet, _split_into_tiles, compute_rotation
from persid.encoders.sface import SFace, load_aligned_faces
from persid.media.face_crops import ARCFACE_TEMPLATE, compute_alignment_box
from persid.media.image_decoder import LazyImage

SCENE = render_scene((200, (200, 150), 0), size=(400, 300))


def apply_side_lighting(image):
    gain = 0.2 + 0.8 / (1 + np.exp(-(np.arange(image.width) - 200) / 8))
    return Image.fromarray((np.asarray(image) * gain[:, None]).astype(np.uint8))


DIFFICULT_IMAGES = {
    "thumbnail": SCENE.resize((120, 90)),
    "close-up": PORTRAIT_IMAGE.crop((40, 50, 170, 165)).resize((1950, 1725)),
    "truncated face": SCENE.crop((0, 0, 222, 300)),
    "side-lit": apply_side_lighting(SCENE),
    "dark": SCENE.point(lambda level: level // 9),
    **{f"rotated {angle}": SCENE.rotate(angle, expand=True) for angle in (45, 90, 180, 270)},
}


def encode_faces(*faces, context=None):
    return SFace().encode([Sample("a", face=face) for face in faces], context or RunContext())


@pytest.fixture(scope="module")
def reference_face(weights):
    return find_dominant_face(SCENE, YuNet())


@pytest.mark.parametrize("condition", DIFFICULT_IMAGES)
def test_yunet_preserves_identity_in_difficult_image(reference_face, condition):
    face = find_dominant_face(DIFFICULT_IMAGES[condition], YuNet())
    expected, actual = encode_faces(reference_face, face)
    assert not face.other_faces
    assert expected @ actual > 0.55


def test_yunet_skips_refinement_of_accurate_proposal_without_moving_landmarks(weights, monkeypatch):
    image = LazyImage(
        ImageSource.from_array(np.asarray(render_scene((280, (200, 150), -3), size=(400, 300))))
    )
    [refined_face] = YuNet().detect(image, is_video_frame=True)
    monkeypatch.setattr("persid.detection.yunet.detect_in_region", None)
    [unrefined_face] = YuNet().detect(image)
    assert (
        np.abs(np.subtract(unrefined_face.landmarks, refined_face.landmarks)).max()
        < refined_face.box.width / 25
    )


def test_yunet_detects_larger_face_at_edge(weights):
    scene = render_scene((180, (100, 150), 0), (300, (375, 150), 0), size=(400, 300))
    assert len(find_dominant_face(scene, YuNet()).other_faces) == 1


@pytest.mark.parametrize("name", ["coffee", "coins", "rocket", "text"])
def test_yunet_detects_no_face_in_clutter(weights, name):
    image = Image.fromarray(getattr(skimage.data, name)())
    assert not preprocess_image(image, YuNet()).faces_by_digest


def test_yunet_detects_small_and_large_faces_in_large_jpeg(reference_face, tmp_path):
    sizes = (1600, 800, 400, 200, 110)
    image = Image.new("RGB", (8000, 6000), "gray")
    for index, size in enumerate(sizes):
        image.paste(PORTRAIT_IMAGE.resize((size, size)), (1650 * index, 1200 * index))
    image.save(tmp_path / "a.jpg", quality=90)
    [sample] = preprocess_samples(find_samples([tmp_path]), Cache(), Detectors(YuNet())).samples
    faces = sorted([sample.face, *sample.face.other_faces], key=lambda face: -face.box.width)
    assert [face.box.width for face in faces] == pytest.approx(np.divide(sizes, 2), rel=0.2)
    assert (encode_faces(*faces) @ encode_faces(reference_face)[0]).min() > 0.55


@pytest.mark.parametrize("detect_faces", [True, False])
def test_sface_aligns_face_without_landmarks(reference_face, detect_faces):
    image = SCENE if detect_faces else SCENE.crop((130, 60, 280, 230))
    face = find_dominant_face(image, Cascade(), detect_faces)
    assert face.landmarks is None
    expected, actual = encode_faces(reference_face, face)
    assert expected @ actual > 0.9
    assert load_aligned_faces([Sample("a", face=face)], 64, Cache()).shape == (1, 3, 64, 64)


def test_sface_embedding_is_independent_of_batch_and_cached(reference_face, monkeypatch):
    context, dark_face = RunContext(), find_dominant_face(DIFFICULT_IMAGES["dark"], YuNet())
    expected = encode_faces(reference_face, context=context)[0]
    assert encode_faces(*[dark_face] * 9, reference_face)[-1] == pytest.approx(expected, abs=1e-5)
    monkeypatch.setattr("persid.onnx_models.sface.run_sface", None)
    assert (encode_faces(reference_face, context=context)[0] == expected).all()


@given(st.complex_numbers(max_magnitude=5000), st.floats(0.1, 30), st.floats(-179, 179))
def test_compute_alignment_box_recovers_similarity_transform(shift, zoom, tilt):
    step = zoom * compute_rotation(tilt)
    points = [shift + step * (point - (55.5 + 55.5j)) for point in ARCFACE_TEMPLATE]
    box = compute_alignment_box(tuple((point.real, point.imag) for point in points))
    expected = (shift.real + 0.5, shift.imag + 0.5, 112 * zoom, tilt)
    assert (*box.center, box.width, box.tilt) == pytest.approx(expected, abs=1e-6)


@given(st.integers(1, 200))
def test_split_into_tiles_covers_length_with_overlap(block_count):
    length = 32 * block_count
    tiles = [range(length)[tile] for tile in _split_into_tiles(length)]
    assert (tiles[0].start, tiles[-1].stop) == (0, length)
    assert all(len(tile) % 32 == 0 and 0 < len(tile) <= 1280 for tile in tiles)
    assert all(previous_tile.stop - tile.start >= 256 for previous_tile, tile in pairwise(tiles))
