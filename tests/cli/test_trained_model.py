"""Run the commands on a fusion that is trained on demo data, which is then deleted."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

import persid
from persid.cli.main import main
from persid.data.demo import Demo

NEW_PERSON = "person-05"


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    """Train run/ on four people; new/ has a fourth session, and new_person/ a fifth person."""
    root = tmp_path_factory.mktemp("trained")
    Demo(people=5, sessions=4, samples=2, seconds=3).write(root / "people")
    for session in root.glob("people/*/session-4"):
        shutil.move(session, root / "new" / session.parent.name)
    shutil.move(root / "people" / NEW_PERSON, root / "new_person")
    shutil.copytree(root / "people/person-01/session-1", root / "seen/person-01")
    shutil.copytree(root / "new/person-02", root / "seen/person-02")
    dataset_overrides = [
        "dataset=folder",
        f"dataset.root={root / 'people'}",
        "protocol=all",
        "report=false",
    ]
    assert main(["train", *dataset_overrides, f"hydra.run.dir={root / 'run'}"]) == 0
    shutil.rmtree(root / "people")
    return root


@pytest.fixture(autouse=True)
def working_directory(trained_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(trained_directory, tmp_path / "copy"))


def test_enroll_and_remove_work_without_training_files(run_command):
    def get_top_candidates():
        entries = json.loads(
            run_command("predict", "run", f"new/{NEW_PERSON}", "--format", "json").out
        )
        return {entry["best"] for entry in entries}

    def get_model_size():
        return sum(path.stat().st_size for path in Path("run/model").iterdir())

    original_size = get_model_size()
    run_command("enroll", "run", NEW_PERSON, "new_person")
    assert get_top_candidates() == {NEW_PERSON}
    assert get_model_size() > original_size
    run_command("remove", "run", NEW_PERSON)
    assert NEW_PERSON not in get_top_candidates()
    assert get_model_size() == pytest.approx(original_size, rel=0.01)


def test_predict_identifies_no_person_in_silence_noise_or_blank_image():
    noise = np.random.default_rng(0).normal(0, 0.1, 32_000)
    model = persid.load("run")
    predictions = model.predict(np.zeros(32_000), noise, Image.new("RGB", (80, 80), "gray"))
    assert [prediction.person for prediction in predictions] == [None] * 3
    assert model.caption(noise).turns == ()


def test_caption_uses_voice_member_of_fusion():
    voices = [soundfile.read(f"new/person-0{person_number}/1.wav")[0] for person_number in (1, 2)]
    audio = np.concatenate([voices[0], np.zeros(48_000), voices[1]])
    turns = persid.load("run").caption(audio, closed_set=True).turns
    assert turns[0].start < 1 and turns[-1].end > 8
    assert not any(turn.start < 5.5 and turn.end > 3.5 for turn in turns)


def test_info_shows_threshold_that_predict_applies(run_command):
    stdout = run_command("info", "run").out
    [prediction, _] = json.loads(
        run_command("predict", "run", "new/person-01", "--format", "json").out
    )
    [row] = [line.split() for line in stdout.splitlines() if line.startswith("  face+voice")]
    assert row[1] == f"{prediction['threshold']:.2f}" and prediction["members"].keys() == {
        "face",
        "voice",
    }
    assert len(stdout.splitlines()) < 20 and "not been measured" in stdout
    assert "augmentation" in run_command("info", "run", "--settings").out


def test_evaluate_writes_run_that_report_reads(run_command):
    stdout, stderr = run_command("evaluate", "run", "new", "-o", "first")
    assert (
        "accuracy" in stdout
        and f"impostors: {NEW_PERSON}" in stderr
        and "in training" not in stderr
    )
    assert json.loads(Path("first/metrics.json").read_text())["accuracy"]["mean"] > 0.7
    assert "<html" in Path("first/report.html").read_text()
    assert "never overwritten" in run_command("evaluate", "run", "new", "-o", "first", status=2).err
    assert "run on new" in run_command("report", "first").out
    assert len(list(Path("outputs").glob("report_*.html"))) == 1


def test_evaluate_reports_training_overlap_and_unreadable_files(run_command):
    Path("seen/person-02/truncated.wav").write_bytes(b"RIFF")
    stderr = run_command("evaluate", "run", "seen", "-o", "page.html", "--no-media", status=2).err
    assert "2 of the 4 samples were in training" in stderr and "truncated.wav" in stderr
    assert Path("page.html").exists() and not Path("outputs").exists()


def test_check_counts_samples_and_writes_contact_sheet(run_command):
    Path("new/person-01/empty.jpg").touch()
    summary = json.loads(run_command("check", "new", "--format", "json", status=2).out)
    assert [(row["faces"], row["recordings"]) for row in summary["people"]] == [(2, 2)] * 5
    assert "empty.jpg" in summary["skipped"][0]
    with Image.open(summary["sheet"]) as contact_sheet:
        assert min(contact_sheet.size) > 80
    assert "5 people, 10 samples" in run_command("check", "new", "-o", "crops.png", status=2).out
