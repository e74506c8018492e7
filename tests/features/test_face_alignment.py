import math

import pytest
import torch

from persid.augment.images import apply_affine_warp
from persid.core.context import RunContext
from persid.data.demo import Demo
from persid.features.extraction import load_face_images
from persid.features.face_alignment import Aligner

SAMPLES = Demo(people=12, sessions=2, samples=2, voices=False).load().samples
TRAIN_IMAGES, TEST_IMAGES = load_face_images(SAMPLES, 80, RunContext()).split(32)
ALIGNER = Aligner.fit(TRAIN_IMAGES)


def compute_center_distance(images, reference):
    return float((images - reference)[..., 16:64, 16:64].abs().mean())


@pytest.mark.parametrize(
    ("degrees", "zoom", "shift"), [(12, 1, 0), (-12, 1, 0), (0, 0.88, 0), (0, 1, 0.12)]
)
def test_aligner_reduces_similarity_transform(degrees, zoom, shift):
    cos, sin = zoom * math.cos(math.radians(degrees)), zoom * math.sin(math.radians(degrees))
    matrices = torch.tensor([[cos, -sin, shift], [sin, cos, 0]]).expand(len(TEST_IMAGES), 2, 3)
    warped_images = apply_affine_warp(TEST_IMAGES, matrices)
    aligned_distance = compute_center_distance(ALIGNER(warped_images), ALIGNER(TEST_IMAGES))
    assert aligned_distance < 0.6 * compute_center_distance(warped_images, TEST_IMAGES)


def test_aligner_commutes_with_horizontal_flip():
    expected = ALIGNER(TEST_IMAGES).flip(-1)
    assert compute_center_distance(ALIGNER(TEST_IMAGES.flip(-1)), expected) < 1e-4


@pytest.mark.parametrize("train_images", [TRAIN_IMAGES[:1], torch.full((2, 3, 80, 80), 0.5)])
def test_aligner_fitted_on_degenerate_data_returns_finite_images(train_images):
    blank_image, aligner = torch.full((1, 3, 80, 80), 0.3), Aligner.fit(train_images)
    torch.testing.assert_close(aligner(blank_image), blank_image)
    assert aligner(TEST_IMAGES).isfinite().all()
