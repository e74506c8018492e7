"""Reports and comparisons of `protocol=trials` runs."""

import csv
import io
import json

import numpy as np

from persid.core.cache import Cache
from persid.core.sample import Sample
from persid.metrics.trial_table import TrialTable
from persid.report.comparison_page import compare_runs
from persid.report.error_examples import find_worst_trials
from persid.report.run_page import write_report

SAMPLES = [
    Sample(f"{person}/{index}", str(person), conditions={"sex": "fm"[person % 2]})
    for person in range(12)
    for index in range(4)
]
PAIRS = np.transpose(np.triu_indices(len(SAMPLES), 1))
TARGETS = PAIRS[:, 0] // 4 == PAIRS[:, 1] // 4


def create_trial_table(score_gap, seed=0, repeat=0):
    scores = np.random.default_rng(seed).normal(size=len(PAIRS)) + score_gap * TARGETS
    return TrialTable.from_scores(SAMPLES, PAIRS, TARGETS, scores, repeat)


def save_trial_run(directory, table, backend="cosine", seed=0):
    table.write(directory)
    protocol = {"_target_": "persid.data.trial_protocol.Trials", "backend": backend}
    metadata = {
        "label": "voice_campp",
        "overrides": [f"protocol.backend={backend}", f"seed={seed}"],
        "settings": {"seed": seed, "protocol": protocol},
    }
    (directory / "run.json").write_text(json.dumps(metadata))
    (directory / "metrics.json").write_text(json.dumps(table.summarize()))
    return directory


def test_write_report_shows_the_curves_errors_and_subgroups_of_trials(tmp_path):
    page = write_report(save_trial_run(tmp_path, create_trial_table(score_gap=2))).read_text()
    for text in (
        "1,128 trials",
        "Detection error trade-off",
        "False accept rate",
        ">sex<",
        "Miss <",
    ):
        assert text in page
    assert "Nothing was tested" not in page


def test_find_worst_trials_starts_with_the_highest_nontarget_score():
    table = create_trial_table(score_gap=2)
    examples = find_worst_trials(table, [], Cache())
    assert [example.error_type for example in examples] == ["False accept"] * 3 + ["Miss"] * 3
    assert examples[0].previews[1].score == table.scores[~TARGETS].max()
    assert examples[3].previews[1].score == table.scores[TARGETS].min()
    assert find_worst_trials(create_trial_table(score_gap=20), [], Cache()) == []


def test_comparison_ranks_and_tests_backends_on_the_same_trials(tmp_path):
    for backend, score_gap in (("cosine", 1), ("plda", 4)):
        for seed in range(2):
            table = create_trial_table(score_gap, seed)
            save_trial_run(tmp_path / f"{backend}{seed}", table, backend, seed)
    best_row, other_row = csv.DictReader(io.StringIO(compare_runs([tmp_path], format="csv")))
    assert (best_row["settings"], best_row["seeds"], other_row["rank"]) == (
        "protocol.backend=plda",
        "2",
        "2",
    )
    assert float(other_row["p_eer"]) < 0.05
    pooled_table = TrialTable.concat(
        [create_trial_table(4, seed, repeat=seed) for seed in range(2)]
    )
    assert float(best_row["eer"]) == pooled_table.summarize()["eer"]["mean"]
    assert ">plda<" in compare_runs([tmp_path], format="svg")


def test_latex_row_names_omit_none_null_and_auto_overrides(tmp_path):
    overrides_by_run = {
        "plain": ["model=voice_campp", "protocol.score_norm=none", "ckpt_path=null", "loss=auto"],
        "normalized": ["model=voice_campp", "protocol.score_norm=as_norm"],
        "trained": ["experiment=small", "ckpt_path=a", "loss=triplet"],
    }
    for name, overrides in overrides_by_run.items():
        path = save_trial_run(tmp_path / name, create_trial_table(score_gap=2)) / "run.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"overrides": overrides}))
    table = compare_runs([tmp_path], format="tex", columns=["eer"], uncertainty="none")
    row_names = {line.partition(" & ")[0] for line in table.splitlines()}
    assert {r"voice\_campp", r"voice\_campp, as\_norm"} <= row_names
