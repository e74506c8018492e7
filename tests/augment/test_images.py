"""Tests of image augmentation."""

import pytest
import torch

from persid.augment.images import ImageAugment
from persid.augment.rng import create_generator

IMAGES = (0.2 + 0.6 * torch.rand(1, 3, 32, 32, generator=create_generator(0))).expand(6, -1, -1, -1)
GEOMETRIC_SETTINGS = {"rotation": 15, "shift_x": 0.1, "shift_y": 0.1, "shear": 0.1, "zoom": 0.1}
PHOTOMETRIC_SETTINGS = {"brightness": 0.2, "lighting": 0.4}
DEGRADATIONS = {"noise": 0.1, "blur": 0.04, "patch": 0.4, "coarsen": 3}


@pytest.mark.parametrize(
    ("name", "magnitude"), (GEOMETRIC_SETTINGS | PHOTOMETRIC_SETTINGS | DEGRADATIONS).items()
)
def test_image_augment_samples_seeded_parameters_for_each_image(name, magnitude):
    augment, original = ImageAugment(damage=1, **{name: magnitude}), IMAGES.clone()
    augmented_images = augment(IMAGES, create_generator(1))
    assert torch.equal(augmented_images, augment(IMAGES, create_generator(1)))
    assert torch.equal(IMAGES, original)
    assert len(augmented_images.flatten(1).unique(dim=0)) > len(IMAGES) / 2
    assert (
        augmented_images.shape == IMAGES.shape
        and 0 <= augmented_images.min() <= augmented_images.max() <= 1
    )


def test_image_augment_flip_mirrors_and_defaults_are_identity():
    torch.testing.assert_close(ImageAugment(flip=1)(IMAGES, create_generator(0)), IMAGES.flip(-1))
    assert torch.equal(ImageAugment()(IMAGES, create_generator(0)), IMAGES)


def test_find_inactive_settings_follows_copies_and_damage():
    assert ImageAugment().find_inactive_settings()["rotation"] == "copies is 0"
    assert "blur" in ImageAugment(copies=1, blur=0.1).find_inactive_settings()
    assert not ImageAugment(copies=1, blur=0.1, damage=0.5).find_inactive_settings()
