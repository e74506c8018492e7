import csv
import errno
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import persid
from persid.data.demo import Demo
from persid.detection.cascade import Cascade
from persid.detection.detectors import Detectors
from persid.experiment import run_directory
from persid.launch import execution
from persid.store.model_directory import load_recognizer, load_saved_model

TRAIN_SCRIPT = Path(__file__).parents[2] / "train.py"
USER_FILE_CONTENT = '{"overrides": "user"}'
RESERVED_PATHS = [
    *("report.html", "run.json", "metrics.json", "curves.json", "sweep.json", "model.json"),
    *("scores.csv", "scores_of_face.csv", "val_scores_by_day.csv", "Breakdowns.csv", ".lock"),
    *("model/notes", "unfinished/thesis", "tensorboard/events.out.tfevents.1.persid"),
    "trial_scores.csv",
]


def write_user_file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(USER_FILE_CONTENT)
    return path


def test_run_writes_directory_and_summary(train, toy, read_json, tmp_path):
    status, stdout, _ = train(*toy, "repeats=3", "report=true", "hydra.run.dir=run")
    assert status == 0
    names = {path.name for path in (tmp_path / "run").iterdir()}
    assert {"metrics.json", "scores.csv", "model", "tensorboard", "report.html"} <= names
    assert "unfinished" not in names
    metrics = read_json("run/metrics.json")
    assert set(metrics["accuracy"]) == {"mean", "std", "best", "ci95", "runs"}
    assert metrics["features_kept"]["runs"] == [20 * 20 * 3] * 3
    metadata = read_json("run/run.json")
    assert (metadata["status"], metadata["settings"]["repeats"]) == ("finished", 3)
    assert metadata["code"]["fingerprint"] and metadata["data"]["fingerprint"]
    assert "synthetic" in stdout and "95% interval" in stdout and "protocol=all" in stdout


def test_repeat_k_equals_run_with_seed_plus_k(train, toy, read_json):
    train(*toy, "protocol=kfold", "seed=3", "repeats=2", "hydra.run.dir=both")
    train(*toy, "protocol=kfold", "seed=4", "hydra.run.dir=second")
    first_cllr, second_cllr = read_json("both/metrics.json")["cllr"]["runs"]
    assert [second_cllr] == read_json("second/metrics.json")["cllr"]["runs"]
    assert first_cllr != second_cllr


def test_holdout_saves_model_of_first_repeat(train, toy, tmp_path, fit_calls):
    train(*toy, "repeats=3", "hydra.run.dir=three")
    assert len(fit_calls) == 3
    train(*toy, "hydra.run.dir=one")
    repeated_model, single_model = (
        load_recognizer(tmp_path / name)[0] for name in ("three", "one")
    )
    assert (repeated_model.means == single_model.means).all()


@pytest.mark.parametrize(("protocol", "fit_count"), [("cross_session", 5), ("all", 1)])
def test_other_protocols_save_fit_on_all_samples(train, toy, fit_calls, protocol, fit_count):
    assert train(*toy, f"protocol={protocol}", "hydra.run.dir=run")[0] == 0
    assert (len(fit_calls), len(fit_calls[-1][1])) == (fit_count, 40)
    assert len(load_recognizer(Path("run"))[0].people) == 5


def test_save_model_false_skips_final_fit(train, toy, fit_calls, tmp_path):
    train(*toy, "protocol=cross_session", "save_model=false", "hydra.run.dir=run")
    assert len(fit_calls) == 4
    assert not (tmp_path / "run/model").exists()


def test_dev_split_validates_when_test_split_exists(
    train, use_dataset, fit_calls, read_json, tmp_path
):
    Demo(people=3, sessions=3, voices=False).write(tmp_path)
    rows = [
        (path.parts[-3], path, ("train", "dev", "test")[int(path.parent.name[-1]) - 1])
        for path in tmp_path.rglob("*.png")
    ]
    with (tmp_path / "all.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("person", "image", "split"), *rows])
    assert train(*use_dataset("all.csv", "manifest"), "hydra.run.dir=run")[0] == 0
    [(context, names)] = fit_calls
    assert all("session-1" in name for name in names)
    assert {sample.split for sample in context.validation_samples} == {"dev"}
    assert {"accuracy", "val_accuracy", "val_eer"} <= read_json("run/metrics.json").keys()


def test_face_model_excludes_voice_only_samples(train, use_dataset, read_json, tmp_path):
    root = Demo(people=4, sessions=2, seconds=0.5).write(tmp_path / "people")
    for photo in [*root.rglob("1.png"), *root.glob("person-04/*/2.png")]:
        photo.unlink()
    status, stdout, _ = train(*use_dataset(root), "hydra.run.dir=run")
    assert status == 0 and "10 samples are only recordings" in stdout and "person-04" in stdout
    assert read_json("run/metrics.json")["unscored_rate"]["mean"] == 0


def test_printed_command_quotes_special_paths(train, use_dataset, tmp_path):
    root = Demo(people=3, voices=False).write(tmp_path / "Zoë's, [a=b] ${x} (1)")
    (root / "person-01/session-1/truncated.png").write_bytes(b"")
    status, stdout, _ = train(*use_dataset(root.name), "hydra.run.dir=é, [x=1]/run")
    assert status == 0
    assert (tmp_path / "é, [x=1]/run/metrics.json").exists()
    assert "Skipped 1 file" in stdout and "truncated.png" in stdout and "synthetic" not in stdout
    command = shlex.split(stdout.splitlines()[-1])
    assert command[:2] == ["persid", "train"] and command[-1] == "protocol=all"
    assert train(*command[2:])[0] == 0
    assert len(list(tmp_path.glob("outputs/*/model"))) == 1


def test_train_function_is_repeatable_in_one_process(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first_run, second_run = persid.train(*toy), persid.train(*toy)
    assert first_run.folder != second_run.folder
    assert first_run.metrics == second_run.metrics and "accuracy" in first_run.metrics
    with pytest.raises(persid.PersidError, match="did you mean step"):
        persid.train(*toy, "model.stepp=1")


@pytest.mark.parametrize("fault", ["interrupt", "error", "kill"])
def test_resumed_run_equals_uninterrupted_run(train, toy, inject_fault, fit_calls, tmp_path, fault):
    arguments = [*toy, "protocol=cross_session", "repeats=2"]
    train(*arguments, "hydra.run.dir=expected")
    prefixes = [context.log_prefix for context, _ in fit_calls]
    inject_fault(fault, prefixes[6])
    arguments.append("hydra.run.dir=resumed")
    if fault == "kill":
        process = subprocess.run([sys.executable, TRAIN_SCRIPT, *arguments])
        assert process.returncode == -signal.SIGKILL
    else:
        status, _, stderr = train(*arguments)
        assert (status, "to resume" in stderr) == (
            (130, True) if fault == "interrupt" else (2, False)
        )
    fit_calls.clear()
    assert train(*arguments)[0] == 0
    assert [context.log_prefix for context, _ in fit_calls] == prefixes[6:]
    for name in ("metrics.json", "scores.csv", "curves.json", "model/model.json"):
        assert (tmp_path / "resumed" / name).read_text() == (
            tmp_path / "expected" / name
        ).read_text()


def test_resume_keeps_first_model_and_repeats_corrupt_fold(
    train, toy, inject_fault, fit_calls, tmp_path
):
    inject_fault("interrupt", "repeat2")
    train(*toy, "repeats=3", "hydra.run.dir=run")
    (tmp_path / "run/unfinished/1-0.safetensors").write_bytes(b"truncated")
    fit_calls.clear()
    assert train(*toy, "repeats=3", "hydra.run.dir=run")[0] == 0
    prefixes = [context.log_prefix for context, _ in fit_calls]
    assert prefixes == ["repeat1/holdout/", "repeat2/holdout/"]
    assert load_recognizer(tmp_path / "run")[0].people


@pytest.mark.parametrize("is_finished", [True, False])
@pytest.mark.parametrize("difference", ["settings", "data", "code"])
def test_run_rejects_directory_of_different_run(
    train, use_dataset, inject_fault, take_snapshot, tmp_path, monkeypatch, difference, is_finished
):
    root = Demo(people=3, voices=False).write(tmp_path / "people")
    arguments = [*use_dataset(root), "repeats=2", "hydra.run.dir=run"]
    if not is_finished:
        inject_fault("interrupt", "repeat1")
    train(*arguments)
    snapshot = take_snapshot("run")
    if difference == "settings":
        arguments.append("model.step=2")
    elif difference == "data":
        next(root.rglob("*.png")).unlink()
    else:
        monkeypatch.setattr(execution, "describe_code", lambda files: {"fingerprint": "edited"})
    status, _, stderr = train(*arguments)
    assert status == 2 and f"other {difference}" in stderr
    assert take_snapshot("run") == snapshot


def test_finished_run_is_summarized_without_writes(train, toy, fit_calls, take_snapshot):
    _, expected_stdout, _ = train(*toy, "hydra.run.dir=run")
    snapshot = take_snapshot("run")
    assert train(*toy, "hydra.run.dir=run")[:2] == (0, expected_stdout)
    assert len(fit_calls) == 1 and take_snapshot("run") == snapshot


def test_failed_run_without_results_is_replaced(train, toy, tmp_path):
    status, _, stderr = train(*toy, "model.fault=crash", "protocol=kfold", "hydra.run.dir=run")
    assert status == 2 and "injected crash" in stderr and "Traceback" not in stderr
    assert "Traceback" in (tmp_path / "run/error.log").read_text()
    assert train(*toy, "hydra.run.dir=run")[0] == 0
    assert not (tmp_path / "run/error.log").exists()
    assert [path.name for path in tmp_path.glob("run/tensorboard/*/*/")] == ["holdout"]


@pytest.mark.parametrize("name", RESERVED_PATHS)
def test_run_rejects_user_file_with_reserved_name(train, toy, tmp_path, name):
    paths = [write_user_file(tmp_path / directory / name) for directory in ("user", "sweep/0")]
    outputs = ["hydra.run.dir=user", "-m hydra.sweep.dir=user", *["-m hydra.sweep.dir=sweep"] * 2]
    for output in outputs:
        status, stdout, stderr = train(*toy, *output.split())
        assert status == 2 and "choose a new directory" in stdout + stderr
    assert {path.read_text() for path in paths} == {USER_FILE_CONTENT}


def test_run_preserves_other_user_files(train, toy, tmp_path):
    names = ("error.log", "notes.txt", "logs/a", "checkpoints/last.ckpt")
    paths = [write_user_file(tmp_path / "run" / name) for name in names]
    assert "injected crash" in train(*toy, "model.fault=crash", "hydra.run.dir=run")[2]
    assert train(*toy, "hydra.run.dir=run")[0] == 0
    assert {path.read_text() for path in paths} == {USER_FILE_CONTENT}


def test_resume_preserves_file_created_during_interruption(train, toy, inject_fault, tmp_path):
    arguments = [*toy, "repeats=2", "hydra.run.dir=run"]
    inject_fault("interrupt", "repeat1")
    train(*arguments)
    path = write_user_file(tmp_path / "run/breakdowns.csv")
    assert train(*arguments)[0] == 2 and path.read_text() == USER_FILE_CONTENT
    path.unlink()
    assert train(*arguments)[0] == 0


def test_run_files_are_private(train, toy, tmp_path):
    (tmp_path / "run").mkdir(mode=0o755)
    train(*toy, "report=true", "hydra.run.dir=run")
    assert not [path for path in (tmp_path / "run").rglob("*") if path.stat().st_mode & 0o077]


def test_summary_suggests_pretrained_model_for_low_identification_rate(train, toy):
    assert "pretrained" not in train(*toy, "dataset.sessions=1", "dataset.samples=5")[1]
    stdout = train(*toy, "model.noise=1")[1]
    assert "will identify few" in stdout
    assert "persid train model=pretrained" in stdout and "dataset.people=5" in stdout
    untested_overrides = [*toy, "protocol=all", "dataset.samples=1"]
    assert "pretrained" not in train(*untested_overrides)[1]
    assert "model=pretrained" in train(*untested_overrides, "dataset.sessions=1")[1]


def test_faceless_photo_counts_as_error_and_is_not_trained_on(
    train, use_dataset, fit_calls, read_json, tmp_path
):
    root = Demo(people=3, sessions=2, voices=False).write(tmp_path / "people")
    for gray_level, session in enumerate(("session-1", "session-2")):
        Image.new("L", (80, 80), gray_level).save(root / "person-01" / session / "blank.png")
    assert train(*use_dataset(root), "hydra.run.dir=run")[0] == 0
    assert not any("blank" in name for name in fit_calls[0][1])
    assert read_json("run/metrics.json")["unscored_rate"]["mean"] == pytest.approx(1 / 7)


def test_face_model_decodes_no_audio_and_saves_its_detector(
    train, use_dataset, tmp_path, monkeypatch
):
    root = Demo(people=3, sessions=2, seconds=0.5).write(tmp_path / "people")
    monkeypatch.setattr("av.open", None)
    monkeypatch.setattr("soundfile.SoundFile", None)
    assert train(*use_dataset(root), "hydra.run.dir=run")[0] == 0
    assert load_saved_model(tmp_path / "run/model").detectors == Detectors(Cascade(), None)


def test_run_rejects_locked_directory(train, toy, tmp_path, monkeypatch, fit_calls):
    monkeypatch.setattr(run_directory, "LOCK_TIMEOUT_SECONDS", 0.05)
    with run_directory.lock_directory(tmp_path / "run"):
        status, _, stderr = train(*toy, "hydra.run.dir=run")
    assert status == 2 and "another process" in stderr and not fit_calls


@pytest.mark.parametrize("write_count", range(1, 19, 2))
def test_run_resumes_after_disk_full_error(train, toy, read_json, monkeypatch, write_count):
    train(*toy, "repeats=2", "hydra.run.dir=expected")
    remaining_writes = iter(range(write_count))

    def fsync_until_full(descriptor):
        if next(remaining_writes, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync_until_full)
        status, _, stderr = train(*toy, "repeats=2", "hydra.run.dir=run")
    assert status == 2 and "No space left" in stderr
    assert train(*toy, "repeats=2", "hydra.run.dir=run")[0] == 0
    assert read_json("run/metrics.json") == read_json("expected/metrics.json")
