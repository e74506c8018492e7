"""The gallery commands, with synthetic encoders in place of the pretrained ones."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from inference.mosaics import create_model, create_voice, write_photo, write_voice

import persid
from persid.backends.gallery_recognizer import GalleryRecognizer
from persid.core.sample import SAMPLE_RATE


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("people/Ann").mkdir(parents=True)


@pytest.fixture
def synthetic_people(monkeypatch):
    monkeypatch.setattr("persid.inference.api.create_pretrained_model", create_model)
    write_photo(Path("people/Ann/1.png"), 1)
    write_photo(Path("people/Bob.png"), 2)
    write_photo(Path("party.png"), 2, 1, variant=1)


def run_json_command(run_command, *arguments):
    return json.loads(run_command(*arguments, "--format", "json").out)


def test_new_enrolls_directories_and_named_files_in_one_batch(
    run_command, synthetic_people, monkeypatch
):
    calls, original_enroll = [], GalleryRecognizer.enroll
    monkeypatch.setattr(
        GalleryRecognizer, "enroll", lambda *args: calls.append(1) or original_enroll(*args)
    )
    run_command("new", "model", "people")
    [prediction] = run_json_command(run_command, "predict", "model", "party.png")
    assert (prediction["people"], len(calls)) == (["Bob", "Ann"], 1)


def test_new_replaces_neither_a_model_nor_other_files(run_command, synthetic_people):
    run_command("new", "run/model")
    expected_manifest = Path("run/model/model.json").read_bytes()
    for path in ("run/model", "run", "people", "party.png"):
        run_command("new", path, "people", status=2)
        with pytest.raises(persid.PersidError):
            persid.new(path)
    assert Path("run/model/model.json").read_bytes() == expected_manifest
    assert sorted(path.name for path in Path("people").iterdir()) == ["Ann", "Bob.png"]


def test_new_skips_unusable_files_and_fails_if_none_is_left(run_command, synthetic_people):
    write_photo(Path("people/Cy.png"))
    assert "of Cy to enroll" in run_command("new", "first", "people").err
    Path("people/Ann/2.png").touch()
    assert "2.png: the file is empty" in run_command("new", "second", "people", status=2).err
    assert persid.load("first").people == persid.load("second").people == ("Ann", "Bob")
    for path in ("people/Cy.png", "missing"):
        run_command("new", "third", path, status=2)
    assert not Path("third").exists()


def test_new_reports_mislabeled_files_and_continues(run_command, synthetic_people):
    write_photo(Path("people/Ann/2.png"), 1, variant=2)
    write_photo(Path("people/Ann/bob.png"), 2, variant=2)
    write_photo(Path("people/Ann/visitor.png"), 4)
    write_photo(Path("people/Anna/1.png"), 1, variant=3)
    for name in ("Ann", "Bob"):
        write_photo(Path(f"people/{name}/shared.png"), 2, variant=4)
    messages = run_command("new", "model", "people").err
    assert "bob.png: given as Ann, but identified as Bob" in messages
    assert "given as Anna, but identified as Ann" in messages
    assert "shared.png: the same face is given for Ann, Bob" in messages
    assert "visitor.png does not match the other face samples of Ann" in messages
    samples = run_json_command(run_command, "samples", "model")
    assert [
        (sample["person"], Path(sample["file"]).stem, sample["suspect"]) for sample in samples
    ] == [
        ("Ann", "1", False),
        ("Ann", "2", False),
        ("Ann", "visitor", True),
        ("Bob", "Bob", False),
    ]
    run_command("new", "forced", "people", "--force")
    assert persid.load("forced").people == ("Ann", "Anna", "Bob")


def test_new_enrolls_the_face_that_cluster_recorded(run_command, synthetic_people):
    for variant in range(3):  # The second person is never alone, and never the dominant face.
        write_photo(Path(f"collection/{variant}.png"), 1, 3, variant=variant)
    run_command("new", "empty")
    run_command("cluster", "collection", "--model", "empty", "--copy-to", "groups")
    run_command("new", "model", "groups")
    write_photo(Path("probe.png"), 1, 3, variant=9)
    [prediction] = run_json_command(run_command, "predict", "model", "probe.png")
    assert sorted(prediction["people"]) == sorted(path.name for path in Path("groups").iterdir())


def test_new_enrolls_only_the_train_split(synthetic_people):
    write_photo(Path("data/train/Ann/1.png"), 1)
    write_photo(Path("data/test/Bob/1.png"), 2)
    with pytest.warns(UserWarning, match="only the train split"):
        assert persid.new(people="data").people == ("Ann",)


def test_commands_correct_a_gallery(run_command, synthetic_people):
    run_command("new", "model", "people")
    enroll_second_face = ("enroll", "model", "=Anna", "party.png", "--face", "2")
    assert "identified as Ann" in run_command(*enroll_second_face, status=2).err
    run_command(*enroll_second_face, "--force")
    run_command("rename", "model", "Ann", "Bob", status=2)
    run_command("merge", "model", "=Anna", "Ann")
    rows = list(csv.DictReader(run_command("samples", "model", "--format", "csv").out.splitlines()))
    assert [row["person"] for row in rows] == ["'=Anna", "'=Anna", "Bob"]
    run_command("rename", "model", "=Anna", "Ann")
    assert (
        "suspect" in run_command("enroll", "model", "Ann", str(write_photo(Path("old.png"), 5))).err
    )
    [line] = [
        line
        for line in run_command("samples", "model", "Ann").out.splitlines()
        if "old.png" in line
    ]
    assert "suspect" in line.split() and "at 192,72, 96x96" in line
    run_command("enroll", "model", "Ann", "old.png", "--confirm")
    assert not any(
        sample["suspect"] for sample in run_json_command(run_command, "samples", "model")
    )
    run_command("remove", "model", "Ann", "--sample", line.split()[0], "--sample", rows[0]["id"])
    assert [sample["person"] for sample in run_json_command(run_command, "samples", "model")] == [
        "Ann",
        "Bob",
    ]


def test_enroll_reports_unreadable_file_and_uses_the_others(run_command, synthetic_people):
    run_command("new", "model")
    Path("people/Ann/2.jpg").touch()
    write_voice(Path("people/Ann/1.wav"), 1)
    assert "2.jpg" in run_command("enroll", "model", "007", "people/Ann", status=2).err
    assert run_json_command(run_command, "info", "model")["people"] == ["007"]
    run_command("verify", "model", "007", "people/Ann/1.wav")


def test_enroll_takes_one_speaker_of_a_recording(run_command, synthetic_people):
    pause = create_voice(None, 2)
    turns = [create_voice(3, 4), pause, create_voice(1, 4), pause, create_voice(2, 4)]
    soundfile.write("talk.flac", np.concatenate(turns), SAMPLE_RATE)
    run_command("new", "model")
    run_command("enroll", "model", "first", "talk.flac", "--speaker", "speaker-1")
    run_command("enroll", "model", "third", "talk.flac", "--speaker", "unknown-3")
    model = persid.load("model")
    predictions = model.predict([create_voice(person) for person in (3, 1, 2)])
    assert [prediction.person for prediction in predictions] == ["first", None, "third"]
    assert {sample.file for sample in model.samples()} == {str(Path("talk.flac").absolute())}
    for arguments in (["speaker-9"], ["Ann"], ["speaker-2", "party.png"]):
        run_command("enroll", "model", "other", "talk.flac", "--speaker", *arguments, status=2)


def test_remove_completes_an_interrupted_removal(run_command, synthetic_people):
    run_command("new", "model", "people")
    (stale_path := Path(f"model/arrays-{'0' * 16}.safetensors")).touch()
    run_command("remove", "model", "removed", status=2)
    assert not stale_path.exists()


def test_commands_handle_an_empty_gallery(run_command, synthetic_people):
    run_command("new", "model")
    run_command("enroll", "model", "Ann", "people/Ann")
    run_command("remove", "model", "Ann")
    assert "none enrolled" in run_command("info", "model").out
    assert run_json_command(run_command, "samples", "model") == []
    stdout, stderr = run_command("predict", "model", "party.png", "--format", "json")
    [prediction] = json.loads(stdout)
    assert (prediction["best"], prediction["people"], len(prediction["faces"])) == (None, [], 2)
    assert "no enrolled person" in stderr
    run_command("predict", "model", "party.png", "--closed-set", "--format", "csv")
    for command in (
        ("predict", "model", "party.png", "--format", "sur"),
        ("verify", "model", "Ann", "party.png"),
        ("remove", "model", "Ann"),
        ("evaluate", "model", "people"),
    ):
        assert "no enrolled person" in run_command(*command, status=2).err


def test_pretrained_model_identifies_real_photos_without_torch(run_command, corpora, weights):
    directories = sorted((corpora / "lfw/people").iterdir())[:3]
    for directory in directories:
        shutil.copy(min(directory.iterdir()), f"people/{directory.name}.jpg")
    run_command("new", "model", "people")
    probes = [str(max(directories[0].iterdir())), str(min((corpora / "lfw/strangers").iterdir()))]
    code = (
        "import sys; from persid.cli.main import main;"
        f"main(['predict', 'model', *{probes!r}, '--format', 'json']);"
        "sys.exit(' '.join({'torch', 'scipy', 'sklearn', 'av'} & set(sys.modules)) or 0)"
    )
    process = subprocess.run([sys.executable, "-c", code], capture_output=True)
    assert process.returncode == 0, process.stderr
    target, impostor = json.loads(process.stdout)
    assert (target["person"], impostor["person"]) == (directories[0].name, None)
    assert f" {target['threshold']:.2f} " in run_command("info", "model").out
    [lenient_prediction] = run_json_command(
        run_command, "predict", "model", probes[0], "--stranger-rate", "0.2"
    )
    assert lenient_prediction["threshold"] < target["threshold"]
    run_command("verify", "model", directories[0].name, probes[0], "--claim-rate", "2", status=2)
