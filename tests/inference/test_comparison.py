import json
from pathlib import Path

import numpy as np
import pytest
from inference.mosaics import (
    MosaicEncoder,
    create_model,
    create_photo,
    create_voice,
    write_photo,
    write_voice,
)

from persid import PersidError


def test_compare_exit_status_gives_the_decision(run_command, collection):
    target_pair = "photos/a/1.png", "photos/a/2.png"
    comparison = json.loads(run_command("compare", *target_pair, "--format", "json").out)
    assert comparison["same"] is True and comparison["score"] > comparison["threshold"]
    nontarget_pair = "photos/a/1.png", "photos/b/1.png"
    assert "different" in run_command("compare", *nontarget_pair, expected_status=1).out
    run_command("compare", *target_pair, "--claim-rate", "1e-15", expected_status=1)


def test_compare_accepts_bytes_images_and_arrays(collection):
    model = create_model()
    assert model.compare((collection / "a/1.png").read_bytes(), create_photo(1, variant=9))
    assert not model.compare(create_voice(1), create_voice(2))


def test_compare_requires_both_face_and_voice_to_match(collection):
    for person in (1, 2):
        write_voice(collection / f"a/{person}.wav", person)
    first_paths, second_paths = ([*collection.glob(f"a/{stem}.*")] for stem in "12")
    assert create_model().compare(first_paths, second_paths, only="face")
    comparison = create_model().compare(first_paths, second_paths)
    assert (comparison.same, comparison.modality) == (False, "voice")


@pytest.mark.parametrize(
    ("second_path", "message"),
    [
        ("empty.png", "no face found"),
        ("blurred.png", "face quality is too low"),
        ("speech.wav", "two faces or two voices"),
        ("missing.png", "no such file"),
        ("notes.txt", "not an image or a recording"),
        ("photos", "one sample on each side"),
    ],
)
def test_compare_reports_an_unusable_input_as_an_error(
    run_command, collection, second_path, message
):
    write_photo(Path("empty.png"))
    write_photo(Path("blurred.png"), 1, blur_radius=6)
    write_voice("speech.wav", 1)
    Path("notes.txt").write_text("hello")
    assert message in run_command("compare", "photos/a/1.png", second_path, expected_status=2).err


def test_compare_rejects_a_face_that_is_embedded_like_a_uniform_image(monkeypatch):
    model, encode = create_model(), MosaicEncoder.encode
    collapsed_vector = model.embed(create_photo(1)).vectors()

    def encode_with_collapse(encoder, samples, context):
        vectors = encode(encoder, samples, context)
        is_uniform = [sample.face.box is None for sample in samples]
        return np.where(np.c_[is_uniform], collapsed_vector, vectors)

    monkeypatch.setattr(MosaicEncoder, "encode", encode_with_collapse)
    assert model.compare(create_photo(2), create_photo(2, variant=1))
    with pytest.raises(PersidError, match="face quality is too low"):
        model.compare(create_photo(1), create_photo(1, variant=1))
