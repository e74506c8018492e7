"""Models and runs of every released format, from scripts/create_format_fixtures.py, still work."""

import json
from pathlib import Path

import numpy as np
import pytest

import persid
from persid.cli.main import main
from persid.core.sample import Modality
from persid.data.demo import Demo
from persid.store.manifest import FORMAT_VERSION

FORMAT_DIRECTORIES = sorted(Path(__file__).parent.glob("released/format-*"))
TRAINED_MODELS = [
    path.with_name(name)
    for path in (directory / "answers.json" for directory in FORMAT_DIRECTORIES)
    for name in json.loads(path.read_text())
]
PRETRAINED_MODELS = sorted(Path(__file__).parent.glob("released/format-*/pretrained"))
# These are too small to separate a fourth person from pseudo-impostors.
MODELS_REJECTING_ENROLLMENT = {"format-2/fusion", "format-3/fusion", "format-3/voice_pnn"}


def format_model_id(directory):
    return f"{directory.parent.name}/{directory.name}"


def predict_probe(model, directory):
    [prediction] = model.predict(
        directory.with_name("probe.png"), directory.with_name("probe.flac")
    )
    return prediction


def rank_people(scores):
    return sorted(scores, key=scores.get)


@pytest.fixture(scope="module")
def guest_directory(tmp_path_factory):
    """A fourth person, recorded like the three on whom the models were trained."""
    corpus = Demo(people=4, sessions=3, samples=1, seconds=1).write(tmp_path_factory.mktemp("demo"))
    return corpus / "person-04"


@pytest.mark.parametrize("directory", TRAINED_MODELS, ids=format_model_id)
def test_released_model_scores_as_it_did(directory):
    expected = json.loads(directory.with_name("answers.json").read_text())[directory.name]
    prediction = predict_probe(persid.load(directory), directory)
    assert prediction.closed_set == expected["closed_set"]
    assert rank_people(prediction.scores) == rank_people(expected["scores"])
    # A migration may recalibrate, which changes the scores but not their ranking.
    if expected["closed_set"] or directory.parent.name == f"format-{FORMAT_VERSION}":
        assert prediction.scores == pytest.approx(expected["scores"], abs=0.01)


@pytest.mark.parametrize("directory", TRAINED_MODELS, ids=format_model_id)
@pytest.mark.filterwarnings("ignore:'guest' will rarely be identified")
def test_released_model_can_be_edited_and_saved(directory, guest_directory, tmp_path):
    model = persid.load(directory)
    expected_score = predict_probe(model, directory).scores["person-02"]
    model.rename("person-02", "renamed")
    assert predict_probe(model, directory).scores["renamed"] == pytest.approx(expected_score, 1e-3)
    expected_people = ("person-03", "renamed")
    if format_model_id(directory) in MODELS_REJECTING_ENROLLMENT:
        with pytest.raises(persid.PersidError, match="cannot enroll 'guest'"):
            model.enroll("guest", guest_directory, force=True)
    else:
        model.enroll("guest", guest_directory, force=True)
        expected_people = ("guest", *expected_people)
    assert persid.load(model.remove("person-01").save(tmp_path / "model")).people == expected_people


@pytest.mark.parametrize("directory", PRETRAINED_MODELS, ids=format_model_id)
def test_released_gallery_scores_as_it_did_and_can_be_edited(directory, tmp_path):
    expected = json.loads((directory / "embedding_scores.json").read_text())
    model = persid.load(directory)
    scores = model.recognizer.score_embeddings(Modality.VOICE, np.float32(expected["embeddings"]))
    assert scores.values == pytest.approx(np.array(expected["scores"]), abs=0.01)
    assert {sample.person for sample in model.samples()} == set(model.people)

    first_person, second_person, third_person = model.people
    sample_ids = {sample.id for sample in model.samples()}
    removed_ids = {sample.id for sample in model.samples(third_person)}
    model.merge(first_person, second_person).remove(third_person, sample=removed_ids).save(tmp_path)
    saved_model = persid.load(tmp_path)
    assert {sample.id for sample in saved_model.samples(first_person)} == sample_ids - removed_ids
    assert saved_model.people == tuple(saved_model.metadata["trained_on"]) == (first_person,)


@pytest.mark.parametrize("directory", FORMAT_DIRECTORIES, ids=lambda directory: directory.name)
def test_released_run_can_be_reported(directory, tmp_path):
    assert main(["report", str(directory / "fusion"), "-o", str(tmp_path / "runs.csv")]) == 0
    assert "fusion" in (tmp_path / "runs.csv").read_text("utf-8")
