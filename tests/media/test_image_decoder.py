"""Tests of image decoding, from a file to its face crop."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from file_writers import COLOR_WRITERS, GRAY_WRITERS, write_dng
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from persid.core.cache import Cache
from persid.core.errors import UnreadableFileError
from persid.core.sample import Box, ImageSource
from persid.data.demo import Demo
from persid.data.discovery import find_samples
from persid.detection.detectors import Detectors
from persid.detection.preprocessing import preprocess_samples
from persid.media.face_crops import decode_source, load_faces
from persid.media.image_decoder import decode_image, read_stored_geometry

PIXELS = next(Demo(voices=False).generate_samples()).face.array
FACE = Image.fromarray(PIXELS)


def preprocess_file(path, cache=None, detect_faces=True):
    detectors = Detectors(detect_faces=detect_faces)
    preprocessing_result = preprocess_samples(find_samples([path]), cache or Cache(), detectors)
    assert not preprocessing_result.errors
    return preprocessing_result.samples[0].face


def load_face(source, cache=None):
    return load_faces([source], 80, cache or Cache())[0].transpose(1, 2, 0)


def compute_mean_error(actual, expected):
    return np.abs(np.asarray(actual, float) - np.asarray(expected, float)).mean()


@pytest.mark.parametrize("name", [*COLOR_WRITERS, *GRAY_WRITERS])
def test_decoding_gives_same_face_for_every_format(tmp_path, name):
    (COLOR_WRITERS | GRAY_WRITERS)[name](FACE, tmp_path / name)
    expected, tolerance = (
        (FACE.convert("L").convert("RGB"), 1) if name in GRAY_WRITERS else (FACE, 6)
    )
    assert compute_mean_error(load_face(preprocess_file(tmp_path)), expected) < tolerance


@pytest.mark.parametrize("name", [name for name in COLOR_WRITERS if name.startswith("exif6")])
def test_decoding_applies_orientation_to_stored_geometry(tmp_path, name):
    COLOR_WRITERS[name](FACE.resize((96, 128)), tmp_path / name)
    assert decode_image(tmp_path / name).image.size == (96, 128)
    assert read_stored_geometry(tmp_path / name) == (128, 96, 6)


@pytest.mark.parametrize("name", ["a.dng", "a.tif", "no-extension"])
def test_decode_image_develops_raw_sensor_data_instead_of_thumbnail(tmp_path, name):
    expected = FACE.resize((240, 320))
    write_dng(expected.transpose(Image.Transpose.ROTATE_90), tmp_path / name, orientation=6)
    actual = decode_image(tmp_path / name).image
    assert actual.size == expected.size
    assert np.corrcoef(np.ravel(actual.convert("L")), np.ravel(expected.convert("L")))[0, 1] > 0.97
    assert read_stored_geometry(tmp_path / name) == (320, 240, 6)


def test_decode_image_rejects_raw_file_with_only_thumbnail(tmp_path):
    tifffile.imwrite(tmp_path / "a.nef", PIXELS, subfiletype=1)
    with pytest.raises(UnreadableFileError, match="camera RAW data is corrupt or unsupported"):
        decode_image(tmp_path / "a.nef")


@given(
    st.sampled_from([1, 8, 9, 48, 64, 600]), st.sampled_from([8, 32, 36, 48, 520]), st.booleans()
)
def test_read_stored_geometry_parses_jpeg_xl_header(tmp_path_factory, width, height, use_container):
    path, pixels = tmp_path_factory.mktemp("jxl") / "a", np.zeros((height, width, 3), np.uint8)
    path.write_bytes(imagecodecs.jpegxl_encode(pixels, effort=1, usecontainer=use_container))
    assert read_stored_geometry(path) == (width, height, 1)


@pytest.mark.parametrize("name", ["plain.png", "plain.bmp"])
def test_decoding_preserves_crop_and_hashes_its_pixels(tmp_path, name):
    COLOR_WRITERS[name](FACE, tmp_path / name)
    source = preprocess_file(tmp_path / name)
    assert np.array_equal(load_face(source), PIXELS)
    assert source.key == ImageSource.from_array(PIXELS).key


def test_decoding_composites_transparency_over_white(tmp_path):
    pixels = np.dstack([PIXELS, np.full((80, 80), 255, np.uint8)])
    pixels[:10, :, 3] = 0
    Image.fromarray(pixels).save(tmp_path / "a.png")
    assert (load_face(preprocess_file(tmp_path / "a.png"))[:10] == 255).all()


@pytest.mark.parametrize("size", [(1, 1), (12, 12), (3, 190), (4000, 1)])
def test_load_faces_accepts_extreme_sizes(tmp_path, size):
    FACE.resize(size).save(tmp_path / "a.jpg")
    assert load_face(preprocess_file(tmp_path / "a.jpg", detect_faces=False)).shape == (80, 80, 3)


def test_large_jpeg_is_decoded_once_at_reduced_size(tmp_path, monkeypatch):
    FACE.resize((7100, 7100), Image.Resampling.BILINEAR).save(path := tmp_path / "a.jpg")
    source = preprocess_file(path, Cache(tmp_path / "cache"), detect_faces=False)
    assert max(decode_source(source).image.size) < 3000
    monkeypatch.setattr("persid.media.image_decoder.decode_image", None)
    cached_source = preprocess_file(path, Cache(tmp_path / "cache"), detect_faces=False)
    assert compute_mean_error(load_face(cached_source, Cache(tmp_path / "cache")), PIXELS) < 6


@pytest.mark.parametrize(("tilt", "zoom"), [(0, 1), (-25, 1), (12, 3), (30, 12)])
def test_load_faces_inverts_translation_scale_and_tilt(tilt, zoom):
    size = 80 * zoom
    image = Image.new("RGB", (2 * size + 60, 2 * size))
    image.paste(FACE.resize((size, size)), (size // 2 + 30, size // 2))
    image = image.rotate(-tilt, Image.Resampling.BICUBIC)
    source = ImageSource(
        "x", array=np.asarray(image), box=Box(size // 2 + 30, size // 2, size, size, tilt)
    )
    assert compute_mean_error(load_face(source), PIXELS) < 7


def test_load_faces_replicates_border_outside_image():
    uniform_pixels = np.full((50, 50, 3), 200, np.uint8)
    assert (
        load_face(ImageSource("x", array=uniform_pixels, box=Box(-30, 20, 60, 60, 10))) == 200
    ).all()
