"""Embedding files that persid 0.2 wrote must keep matching their models."""

from pathlib import Path

import pytest

import persid
from persid.store.encoder_ids import compute_encoder_id

RELEASED_IDS = {
    "brno_cnn": ["face_network-abd72919fd03"],
    "brno_svm": ["face_encoder-e01d053fa2f5"],
    "face_cnn": ["face_network-27687ed6a0d1"],
    "fusion": ["face_encoder-c40ec03322b5", "supervectors-49c9fac8f4c6"],
    "stanford_mlp": ["voice_network-284eca852e42"],
    "voice_mlp": ["voice_network-e290964199d4"],
}


def list_encoder_ids(model):
    return sorted(map(compute_encoder_id, model.recognizer.encoders.values()))


@pytest.mark.parametrize("name", RELEASED_IDS)
def test_encoder_ids_of_format_2_models_are_unchanged(name):
    model = persid.load(Path(__file__).parent / "released" / "format-2" / name)
    assert list_encoder_ids(model) == RELEASED_IDS[name]


def test_pretrained_encoder_ids_are_unchanged():
    assert list_encoder_ids(persid.new()) == ["campplus-9a66396f8d47", "sface-f8baf6d6bb8b"]
