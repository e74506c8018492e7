from pathlib import Path

import pytest
from inference.mosaics import MosaicEncoder, create_model, create_photo, write_photo

from persid.cli.main import main


@pytest.fixture
def run_command(tmp_path, capsys, monkeypatch):
    """Return a function that runs a command in `tmp_path` with the mosaic model in `model/`."""
    monkeypatch.chdir(tmp_path)
    create_model().save(tmp_path / "model")

    def run_command(command, *arguments, expected_status=0):
        model_arguments = ["model"] if command == "predict" else ["--model", "model"]
        status = main([command, *model_arguments, *map(str, arguments)])
        output = capsys.readouterr()
        assert status == expected_status, output.err
        return output

    return run_command


@pytest.fixture
def collection(tmp_path):
    """Return `photos/`, with person 1 in four photos, 2 in three, and 3 and 4 in one each."""
    people = {"a/1": [1], "a/2": [1, 2], "a/3": [3], "b/1": [2, 1, 4], "b/2": [2], "b/=3": [1]}
    for variant, name in enumerate(people):
        write_photo(tmp_path / "photos" / f"{name}.png", *people[name], variant=variant)
    return tmp_path / "photos"


@pytest.fixture
def enrolled_model(run_command):
    """Save and return the mosaic model with person 1 as Ann and person 2 as Bob."""
    model = create_model()
    for name, person in (("Ann", 1), ("Bob", 2)):
        model.enroll(name, create_photo(person, variant=20))
    model.save(Path("model"))
    return model


@pytest.fixture
def encoded_faces(monkeypatch):
    """Return a list that receives every photo file that the mosaic encoder encodes."""
    samples, original_encode = [], MosaicEncoder.encode

    def encode_batch(encoder, batch, context):
        samples.extend(sample for sample in batch if sample.face.path)
        return original_encode(encoder, batch, context)

    monkeypatch.setattr(MosaicEncoder, "encode", encode_batch)
    return samples
