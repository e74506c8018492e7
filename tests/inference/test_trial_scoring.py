import csv
import json
import shutil
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from inference.mosaics import create_model, write_photo, write_voice

from persid import PersidError
from persid.backends.verification import fit_trial_scorer

TRIALS = [("Ann", 1, "Ann", 2), ("Ann", 1, "Bo", 1), ("Bo", 1, "Bo", 2), ("Bo", 2, "Ann", 2)]
LAYOUTS = ["lfw", "voxceleb", "windows", "kaldi", "kaldi recipe", "wav.scp"]


def format_trial(layout, person_a, variant_a, person_b, variant_b):
    id_a, id_b = f"{person_a}_{variant_a:04}", f"{person_b}_{variant_b:04}"
    path_a, path_b, is_target = f"{person_a}/{id_a}", f"{person_b}/{id_b}", person_a == person_b
    label = "target" if is_target else "nontarget"
    return {
        "lfw": f"{person_a}\t{variant_a}\t" + f"{person_b}\t" * (not is_target) + str(variant_b),
        "voxceleb": f"{is_target:d} {path_a}.png {path_b}.png",
        "windows": f'{is_target:d} "{path_a}.png"  {path_b}.png \r'.replace("/", "\\"),
        "kaldi": f"{id_a} {id_b} {label}",
        "kaldi recipe": f"{path_a} {path_b} {label}".replace("/", "-"),
        "wav.scp": f"{person_a}{variant_a} {person_b}{variant_b} {label}",
    }[layout]


def write_trial_list(root, layout="voxceleb", trials=TRIALS):
    path, lines = root.parent / "trials.txt", [format_trial(layout, *trial) for trial in trials]
    path.write_text("2\t1\n" * (layout == "lfw") + "\n".join(lines) + "\n\n")
    return path


def write_people(directory, people):
    """Write two photos of each of `people`, a mapping from name to mosaic, and a wav.scp."""
    lines = [
        f"{name}{variant} "
        + str(write_photo(directory / name / f"{name}_{variant:04}.png", person, variant=variant))
        for name, person in people.items()
        for variant in (1, 2)
    ]
    (directory / "wav.scp").write_text("\n".join(lines))
    return directory


@pytest.fixture
def root(tmp_path):
    return write_people(tmp_path / "root", {"Ann": 0, "Bo": 1})


@pytest.fixture
def cohort(tmp_path):
    return write_people(tmp_path / "cohort", {f"other{index}": index for index in range(10, 19)})


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_trials_and_embeds_each_file_once(root, layout, encoded_faces):
    results = create_model().compare_trials(write_trial_list(root, layout), root)
    assert results.trials.targets.tolist() == (results.scores > 0.5).tolist() == [1, 0, 1, 0]
    assert (results.metrics["eer"]["mean"], results.metrics["accuracy"]["mean"]) == (0, 1)
    assert len(encoded_faces) == 4 and not results.notes


def test_missing_and_ambiguous_files_are_refused(root):
    for file in list(root.rglob("*.png")):
        write_voice(file.with_suffix(".wav"), 1)
    model, trials = create_model(), write_trial_list(root, "kaldi")
    with pytest.raises(PersidError, match="select one with --only"):
        model.compare_trials(trials, root)
    assert model.compare_trials(trials, root, only="voice").scores.min() > 0.9
    write_photo(root / "old" / "Ann_0001.png", 5)
    with pytest.raises(PersidError, match="could be"):
        model.compare_trials(trials, root, only="face")
    with pytest.raises(PersidError, match="4 of the list's 4 files are not under"):
        model.compare_trials(write_trial_list(root, "wav.scp"), root / "old")


@pytest.mark.parametrize(("people", "note"), [((), "no face found"), ((1,), "face quality is too")])
def test_unscored_trials_count_as_rejections(run_command, root, people, note):
    write_photo(root / "Bo" / "Bo_0002.png", *people, blur_radius=6)
    create_model().enroll("Ann", root / "Ann" / "Ann_0001.png").save("model")
    command = ["compare", "--trials", write_trial_list(root), "--root", root, "--format", "json"]
    output = run_command(*command, "--scores", "scores.csv")
    results = json.loads(output.out)
    assert (results["trials"], results["unscored"]) == (4, 2)
    assert results["failure_to_acquire_rate"]["mean"] == 0.5 and results["min_dcf"]["mean"] == 0.5
    assert f"Bo_0002.png: {note}" in output.err and "1 of the 4 samples" in output.err
    rows = csv.DictReader(Path("scores.csv").read_text().splitlines())
    scored_flags = [(row["target"], bool(row["score"])) for row in rows]
    assert scored_flags == [("1", True), ("0", True), ("1", False), ("0", False)]
    (root / "Bo" / "Bo_0002.png").write_bytes(b"corrupt")
    assert json.loads(run_command(*command, expected_status=2).out)["unscored"] == 2


@pytest.mark.parametrize(
    ("backend", "score_norm"), [("cosine", "as_norm"), ("wccn", "none"), ("plda", "as_norm")]
)
def test_backend_is_fitted_on_the_cohort_without_trial_people(root, cohort, backend, score_norm):
    model, trials = create_model(), write_trial_list(root)
    embeddings = model.embed(cohort)
    labels = [row.sample.partition("/")[0] for row in embeddings]
    scorer = fit_trial_scorer(embeddings.vectors(), labels, backend, score_norm)
    pairs = np.array([(0, 1), (0, 2), (2, 3), (3, 1)])
    expected = scorer.score_pairs(model.embed(root).vectors(), pairs)

    write_photo(cohort / "Ann" / "another.png", 0, variant=7)
    shutil.copytree(root / "Bo", cohort / "renamed")
    results = model.compare_trials(
        trials, root, cohort=cohort, backend=backend, score_norm=score_norm
    )
    np.testing.assert_allclose(results.scores, expected, atol=1e-3)
    assert (
        results.notes[0].startswith("2 people were excluded") and "Ann, renamed" in results.notes[0]
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--backend", "plda"], "specify their directory with --cohort"),
        (["--cohort", "root"], "cohort (--cohort) has no effect"),
        (["--cohort", "root", "--backend", "wccn"], "every cohort person is in the trial list"),
    ],
)
def test_invalid_cohort_options_are_refused(run_command, root, options, message):
    command = "compare", "--trials", write_trial_list(root), "--root", root
    assert message in run_command(*command, *options, expected_status=2).err


def test_subgroups_report_rates_at_the_shared_threshold(run_command, tmp_path):
    # Cy and Di have the same face, so every false accept is in their subgroup.
    root = write_people(tmp_path / "root", {"Ann": 0, "Bo": 1, "Cy": 2, "Di": 2})
    samples = [(name, variant) for name in ("Ann", "Bo", "Cy", "Di") for variant in (1, 2)]
    trials = write_trial_list(
        root,
        trials=[
            (*first_sample, *second_sample)
            for first_sample, second_sample in combinations(samples, 2)
        ],
    )
    Path("people.tsv").write_text("Speaker ID\tSite\nAnn\tx\nBo\tx\nCy\ty\nDi\ty\n")
    command = "compare", "--trials", trials, "--root", root, "--subgroups", "people.tsv"
    groups = json.loads(run_command(*command, "--format", "json").out)["subgroups"]
    assert [(group["by"], group["value"], group["samples"]) for group in groups] == [
        ("site", "x", 4),
        ("site", "y", 4),
    ]
    rates = [group["claim_false_accept_rate"]["mean"] for group in groups]
    assert rates[0] == 0 and rates[1] >= 0.5
    assert "claim_miss_rate (site=y)" in run_command(*command).out
