"""End-to-end runs of `protocol=trials`."""

import csv
import itertools
import shutil

import numpy as np
import pytest
from PIL import Image

from persid.calibration.fusion import Fusion
from persid.data.demo import Demo
from persid.metrics.trial_table import TrialTable
from persid.store.model_directory import load_recognizer


@pytest.fixture
def trials(toy):
    return [*toy, "protocol=trials", "dataset.people=12", "dataset.sessions=2"]


def get_people(sample_names):
    return {name.partition("/")[0] for name in sample_names}


def test_trials_run_scores_cosines_of_unseen_people(train, trials, fit_calls, read_json, tmp_path):
    status, stdout, _ = train(*trials, "repeats=2", "report=true", "hydra.run.dir=run")
    assert status == 0 and "eer" in stdout and (tmp_path / "run/report.html").exists()
    table = TrialTable.read(tmp_path / "run")
    test_groups = []
    for repeat, (context, names) in enumerate(fit_calls):
        pairs = table.pairs[table.repeats == repeat]
        test_people = set(table.people[pairs].ravel())
        validation_people = {sample.person for sample in context.unseen_validation_samples}
        groups = (get_people(names), validation_people, test_people)
        assert [len(group) for group in groups] == [7, 2, 3] and len(set.union(*groups)) == 12
        assert len(pairs) == 12 * 11 // 2
        test_groups.append(test_people)
    assert test_groups[0] != test_groups[1]
    demo_samples = Demo(people=12, sessions=2, voices=False).generate_samples()
    images = {sample.name: sample.face.array[::4, ::4].ravel() for sample in demo_samples}
    expected = np.corrcoef([images[name] for name in table.names])[*table.pairs.T]
    np.testing.assert_allclose(table.scores, expected, atol=1e-5)
    metrics = read_json("run/metrics.json")
    assert {"eer", "min_dcf", "val_eer"} <= metrics.keys() and "accuracy" not in metrics
    assert metrics["eer"] == table.summarize()["eer"] and len(metrics["eer"]["runs"]) == 2


def test_trials_sweep_compares_backends_on_same_trials(train, trials, tmp_path):
    axes = ["protocol.backend=cosine,wccn,plda", "protocol.score_norm=none,as_norm"]
    status, stdout, _ = train(
        "-m", *trials, "model.step=8", *axes, "report=true", "hydra.sweep.dir=s"
    )
    assert status == 0 and stdout.split()[:4] == ["job", "settings", "eer", "min_dcf"]
    tables = [TrialTable.read(tmp_path / f"s/{index}") for index in range(6)]
    assert len({table.fingerprint for table in tables}) == 1
    assert len({table.scores.tobytes() for table in tables}) == 6
    assert "plda" in (tmp_path / "s/report.html").read_text()


def test_trial_scores_are_independent_of_other_test_samples(train, use_dataset, tmp_path):
    root = Demo(people=9, sessions=2, voices=False).write(tmp_path / "people")
    (tmp_path / "test.txt").write_text("\ufeffperson-01\r\n\r\nperson-02 \r\nperson-03\r\n")
    arguments = [*use_dataset(root), "protocol=trials", "protocol.test_people=test.txt"]
    arguments += ["protocol.backend=wccn", "protocol.score_norm=as_norm", "model.step=8"]
    train(*arguments, "hydra.run.dir=full")
    shutil.rmtree(root / "person-03/session-2")
    train(*arguments, "hydra.run.dir=reduced")
    full_scores, reduced_scores = (
        dict(zip(map(tuple, table.names[table.pairs]), table.scores, strict=True))
        for table in map(TrialTable.read, (tmp_path / "full", tmp_path / "reduced"))
    )
    assert (len(full_scores), len(reduced_scores)) == (66, 45)
    assert reduced_scores == pytest.approx(
        {pair: full_scores[pair] for pair in reduced_scores}, abs=1e-4
    )


def test_trial_list_people_are_excluded_from_training(
    train, use_dataset, fit_calls, read_json, tmp_path
):
    root = Demo(people=7, sessions=2, voices=False).write(tmp_path / "people")
    # person-01 is recognizable only by file content, and person-02 only by directory name.
    shutil.copytree(root / "person-01/session-1", tmp_path / "eval/anonymous")
    shutil.move(root / "person-02/session-1", tmp_path / "eval/person-02")
    (tmp_path / "eval/person-02/corrupt.png").write_bytes(b"corrupt")
    Image.new("L", (80, 80)).save(tmp_path / "eval/person-02/blank.png")
    names = sorted(path.relative_to(tmp_path / "eval") for path in tmp_path.glob("eval/*/*.png"))
    pairs = list(itertools.combinations(names, 2))
    lines = [
        f"{int(first_path.parent == second_path.parent)} {first_path} {second_path}"
        for first_path, second_path in pairs
    ]
    (tmp_path / "list.txt").write_text("\n".join(lines))
    arguments = [*use_dataset(root), "protocol=trials", "protocol.trials=list.txt"]
    assert "protocol.root=DIR" in train(*arguments, "protocol.root=people")[2]
    arguments += ["protocol.root=eval", "hydra.run.dir=run"]
    status, stdout, _ = train(*arguments)
    assert status == 0 and "2 people of the dataset are in the trial list" in stdout
    assert "corrupt.png" in stdout
    [(context, training_names)] = fit_calls
    seen_people = get_people(training_names) | {
        sample.person for sample in context.unseen_validation_samples
    }
    assert seen_people == {f"person-0{person_number}" for person_number in range(3, 8)}
    table = TrialTable.read(tmp_path / "run")
    assert table.names[table.pairs].tolist() == [
        [str(first_path), str(second_path)] for first_path, second_path in pairs
    ]
    assert read_json("run/metrics.json")["failure_to_acquire_rate"]["mean"] == pytest.approx(9 / 15)
    (tmp_path / "list.txt").write_text("\n".join(lines[:-1]))
    assert "other data" in train(*arguments)[2]


def test_trials_run_reports_subgroup_error_rates(train, use_dataset, tmp_path):
    Demo(people=12, sessions=2, voices=False).write(tmp_path)
    rows = [(path.parts[-3], path, path.stem) for path in sorted(tmp_path.rglob("*.png"))]
    with (tmp_path / "all.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("person", "image", "camera"), *rows])
    assert (
        train(*use_dataset("all.csv", "manifest"), "protocol=trials", "hydra.run.dir=run")[0] == 0
    )
    with (tmp_path / "run/breakdowns.csv").open() as file:
        keys = {(row["by"], row["value"], row["metric"]) for row in csv.DictReader(file)}
    rates = ("claim_miss_rate", "claim_false_accept_rate")
    assert keys == {("camera", value, rate_name) for value in "12" for rate_name in rates}


def test_trials_search_selects_on_validation_people(train, trials, fit_calls, read_json, tmp_path):
    search_overrides = [
        "search=custom",
        "search.trials=4",
        "search.metric=eer",
        "model.step=2,8,20",
    ]
    assert train(*trials, *search_overrides, "hydra.run.dir=run")[0] == 0
    test_people = set(TrialTable.read(tmp_path / "run").people)
    assert len(fit_calls) > 2
    assert all(test_people.isdisjoint(get_people(names)) for _, names in fit_calls)
    record = read_json("run/run.json")["records"]["repeat0/trials/search"]
    best_eer = min(trial["figures"]["eer"][0] for trial in record["trials"])
    assert TrialTable.read(tmp_path / "run", "val_").summarize()["eer"]["mean"] == best_eer


def test_resumed_trials_run_equals_uninterrupted_run(train, trials, inject_fault, tmp_path):
    train(*trials, "repeats=2", "hydra.run.dir=expected")
    inject_fault("interrupt", "repeat1")
    assert train(*trials, "repeats=2", "hydra.run.dir=run")[0] == 130
    assert train(*trials, "repeats=2", "hydra.run.dir=run")[0] == 0
    for name in ("metrics.json", "trial_scores.csv", "val_trial_scores.csv"):
        assert (tmp_path / "run" / name).read_text() == (tmp_path / "expected" / name).read_text()


def test_trials_run_calibrates_a_network_without_a_second_fit(train, tmp_path):
    dataset = [
        "dataset.people=12",
        "dataset.sessions=2",
        "dataset.samples=2",
        "dataset.voices=false",
    ]
    network = ["model=face_cnn", "model.size=16", "model.epochs=1", "model.epoch_steps=2"]
    status, _, _ = train(*dataset, *network, "protocol=trials", "report=false", "hydra.run.dir=run")
    assert status == 0
    assert len(list((tmp_path / "run/checkpoints").rglob("last.ckpt"))) == 1
    recognizer = load_recognizer(tmp_path / "run/model")[0]
    assert isinstance(recognizer, Fusion) and len(recognizer.people) == 7
