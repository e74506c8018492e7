import csv
import json
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from inference.tones import (
    PatchDetector,
    ToneRecognizer,
    create_photo,
    create_silence,
    write_sample,
)

import persid
from persid.core.sample import SAMPLE_RATE
from persid.detection.detectors import Detectors
from persid.inference.model import Model


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PERSID_CACHE", str(tmp_path / "cache"))
    Model(ToneRecognizer.from_people("2", "10")).save("run/model")
    write_sample(Path("probes/a"), "2")
    write_sample(Path("probes/more/b c"), "10", image=False)
    write_sample(Path("probes/impostor"), None)


def test_predict_prints_json_and_caches_nothing(run_command):
    entries = json.loads(run_command("predict", "run", "probes", "--format", "json").out)
    identities = [(entry["sample"], entry["person"]) for entry in entries]
    assert identities == [("a", "2"), ("impostor", None), ("more/b c", "10")]
    assert [Path(file).name for file in entries[0]["files"]] == ["a.png", "a.wav"]
    assert all(
        entry["score"] == entry["scores"][entry["best"]] == max(entry["scores"].values())
        for entry in entries
    )
    assert not Path("cache").exists()


def test_predict_accepts_options_between_paths(run_command):
    stdout = run_command(
        "predict", "run/model", "probes/a.png", "--only", "face", "probes/impostor.png"
    ).out
    assert [line.split()[1] for line in stdout.splitlines()] == ["person", "2", "(nobody"]


def test_predict_lists_and_copies_every_person_in_a_photo(run_command):
    Model(ToneRecognizer.from_people("2", "10"), detectors=Detectors(PatchDetector())).save("group")
    create_photo(("2", 20, 50), ("10", 200, 80)).save("probes/party.png")
    Path("probes/corrupt.png").write_bytes(b"")
    command = ("predict", "group", "probes/party.png", "--format")
    assert json.loads(run_command(*command, "json").out)[0]["people"] == ["10", "2"]
    [row] = csv.DictReader(run_command(*command, "csv").out.splitlines())
    assert (row["people"], Path(row["file"])) == ("10; 2", Path("probes/party.png"))
    assert "10, 2" in run_command(*command, "table").out
    expected_copies = ["10/b c.wav", "10/party.png", "2/a.png", "2/a.wav", "2/party.png"]
    for _ in range(2):
        run_command("predict", "group", "probes", "--copy-to", "sorted", status=2)
        copies = sorted(path.as_posix() for path in Path("sorted").glob("*/*"))
        assert copies == [f"sorted/{name}" for name in expected_copies]


def test_table_shows_conflict(run_command):
    Model(ToneRecognizer.from_people("2", "10", fused=True)).save("fused")
    arguments = ("probes/a.png", "probes/more/b c.wav", "--together")
    assert "conflict: face is 2, voice is 10" in run_command("predict", "fused", *arguments).out
    assert "conflict" in run_command("verify", "fused", "2", *arguments, status=1).out


def test_predict_infers_format_from_output_and_escapes_formulas(run_command):
    write_sample(Path("b"), "b")
    run_command("enroll", "run", "=1+1", "b.png")
    assert run_command("predict", "run", "b.wav", "b.png", "-o", "out/result.csv").out == ""
    [row] = csv.DictReader(Path("out/result.csv").read_text().splitlines())
    assert (row["sample"], row["person"]) == ("b", "'=1+1")
    assert float(row["score"]) == float(row["score:=1+1"])


def test_failed_command_keeps_existing_output(run_command):
    Path("out.json").write_text("earlier")
    run_command("caption", "run", "missing.wav", "-o", "out.json", "--overwrite", status=2)
    assert Path("out.json").read_text() == "earlier"


def test_sur_format_has_closed_set_line_for_every_sample(run_command):
    Path("probes/corrupt.wav").write_bytes(b"RIFF")
    stdout, stderr = run_command("predict", "run", "probes", "--format", "sur", status=2)
    lines = {line.split(" ")[0]: line.split(" ")[1:] for line in stdout.splitlines()}
    assert list(lines) == ["a", "corrupt", "impostor", "b_c"]
    for top_class, *fields in lines.values():
        log_probabilities = list(map(float, fields))
        assert sum(map(math.exp, log_probabilities)) == pytest.approx(1, abs=1e-5)
        assert top_class == ["2", "10"][np.argmax(log_probabilities)]
    assert lines["corrupt"][1] == lines["corrupt"][2]
    assert lines["b_c"][0] == "10"
    assert "corrupt.wav" in stderr


def test_sur_format_of_target_model_decides_at_zero(run_command):
    Model(ToneRecognizer.from_people("2", threshold=100.0), {"target": "2"}).save("target")
    soundfile.write("probes/silent.wav", create_silence(1), SAMPLE_RATE)
    stdout, stderr = run_command("predict", "target", "probes", "--format", "sur")
    lines = (line.split(" ") for line in stdout.splitlines())
    signs = [(stem, np.sign(float(score)), decision) for stem, score, decision in lines]
    assert signs == [("a", 1, "1"), ("impostor", -1, "0"), ("b_c", -1, "0"), ("silent", 0, "0")]
    assert "silent.wav" in stderr


def test_predict_names_unreadable_files_and_reports_the_rest(run_command):
    Path("probes/a.png").write_bytes(b"")
    paths = ("probes/a.png", "probes/a.wav", "missing.jpg")
    stdout, stderr = run_command("predict", "run", *paths, "--format", "json", status=2)
    voice_entry, missing_entry = json.loads(stdout)
    assert (voice_entry["person"], missing_entry["best"]) == ("2", None)
    assert voice_entry["errors"] and missing_entry["errors"]
    assert "a.png: the file is empty" in stderr and "missing.jpg: no such file" in stderr


def test_predict_fails_only_if_no_file_has_the_modality(run_command):
    assert "only images" in run_command("predict", "run", "probes", "--only", "face").err
    run_command("predict", "run", "probes/a.wav", "--only", "face", status=2)


def test_predict_names_non_media_file_once(run_command):
    Path("notes.txt").write_text("text")
    assert run_command("predict", "run", "notes.txt", status=2).err.count("notes.txt") == 1


def test_uncalibrated_synthetic_model_prints_both_notes(run_command):
    Model(ToneRecognizer.from_people("2", "10", calibrated=False), {"synthetic": True}).save("raw")
    stdout, stderr = run_command("predict", "raw", "probes", "--format", "json")
    assert all(entry["closed_set"] and entry["person"] for entry in json.loads(stdout))
    for text in (stderr, run_command("info", "raw").out):
        assert "closed-set" in text and "synthetic" in text


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["2", "probes/a.png"], 0),
        (["2", "probes/a.png", "probes/a.wav", "--together", "--format", "csv"], 0),
        (["10", "probes/a.png", "--format", "json"], 1),
        (["2", "probes"], 1),
        (["2", "probes/a.png", "missing.png"], 2),
        (["not-enrolled", "probes/a.png"], 2),
    ],
)
def test_verify_exit_status_gives_the_decision(run_command, arguments, status):
    run_command("verify", "run", *arguments, status=status)


def test_verify_crash_has_error_status_and_not_rejection_status(run_command, monkeypatch):
    monkeypatch.setattr(ToneRecognizer, "score", lambda *_: 1 / 0)
    monkeypatch.setattr(sys, "excepthook", sys.__excepthook__)
    run_command("verify", "run", "2", "probes/a.png", status=2)


def test_predict_in_new_process_loads_plugin_and_prints_utf8():
    write_sample(Path("b"), "b")
    persid.load("run").enroll("Zoë", "b.wav").save()
    argv = [
        "persid",
        "predict",
        "run",
        "b.wav",
        "--plugin",
        sys.modules[ToneRecognizer.__module__].__file__,
    ]
    code = (
        f"import sys; sys.argv = {argv!a}; from persid.cli.main import main; status = main();"
        "modules = {'sklearn', 'scipy', 'hydra', 'pytorch_lightning', 'matplotlib', 'torchvision'};"
        "sys.exit(status or ' '.join(modules & set(sys.modules)) or 0)"
    )
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    process = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    assert process.returncode == 0, process.stderr
    assert "Zoë" in process.stdout.decode()
