"""Comparison of runs: ranking, pooling, grouping, and the exported tables and figures."""

import csv
import io
import json
import shutil
import statistics
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from score_tables import create_closed_set_table, create_table, save_run

from persid.cli.main import main
from persid.core.errors import PersidError
from persid.metrics.summary import PRIMARY_METRICS, summarise
from persid.metrics.table import ScoreTable
from persid.report.comparison_page import compare_runs
from persid.report.effect_charts import create_effect_charts
from persid.report.ranking import Ranking


def read_rows(*directories, **options):
    return list(csv.DictReader(io.StringIO(compare_runs(directories, format="csv", **options))))


def get_interval(row, metric):
    return [float(row[f"{metric}{suffix}"]) for suffix in ("", "_low", "_high")]


def list_effect_charts(directory):
    groups = Ranking.from_directories([directory]).groups
    return [chart for group in groups for chart in create_effect_charts(group.entries)]


def save_configured_run(
    directory, table, *overrides, root="/data/orl", fingerprint=None, **metadata
):
    """Save a run whose settings agree with its `overrides`."""
    values = dict(override.split("=") for override in overrides)
    settings = {
        "seed": int(values.get("seed", 0)),
        "dataset": {"root": root},
        "protocol": {"_target_": values.get("protocol", "persid.Holdout")},
        "model": {
            "members": {"face": {"c": float(values.get("model.c", 0.001))}},
            "name": values.get("model", "fusion"),
        },
    }
    metadata = {"format": 2, "settings": settings, "label": "fusion"} | metadata
    data_description = {"fingerprint": fingerprint or root}
    return save_run(directory, table, None, overrides, data_description, **metadata)


@pytest.fixture
def sweep_directory(tmp_path):
    """Three finished jobs and one failed job."""
    for index, (value, score_gap) in enumerate([("0.01", 6), ("1e-3", 1), ("10", 5.5)]):
        save_run(
            tmp_path / str(index),
            create_closed_set_table(score_gap=score_gap),
            overrides=[f"model.c={value}", "seed=1"],
        )
    (tmp_path / "3").mkdir()
    metadata = {
        "status": "failed",
        "error": "c must be positive",
        "overrides": ["model.c=-1", "seed=1"],
    }
    (tmp_path / "3" / "run.json").write_text(json.dumps(metadata))
    return tmp_path


@pytest.fixture
def seeded_directory(tmp_path):
    """Two models with three seeds each."""
    for model, score_gap in (("voice_gmm", 2), ("face_svm", 3)):
        for seed in range(3):
            table, directory = (
                create_closed_set_table(score_gap=score_gap, seed=seed),
                tmp_path / f"{model}{seed}",
            )
            save_configured_run(directory, table, f"model={model}", f"seed={seed}")
    return tmp_path


def test_ranking_orders_a_sweep_and_lists_its_failed_job(sweep_directory):
    rows = read_rows(sweep_directory)
    assert [row["run"] for row in rows] == ["0", "2", "1", "3"]
    assert [row["rank"] for row in rows] == ["1", "2", "3", ""]
    assert (rows[3]["settings"], rows[3]["note"]) == ("model.c=-1", "failed: c must be positive")
    accuracy = json.loads((sweep_directory / "0" / "metrics.json").read_text())["accuracy"]
    assert get_interval(rows[0], "accuracy") == [accuracy["mean"], *accuracy["ci95"]]


def test_paired_test_finds_only_the_large_difference_significant(sweep_directory):
    _, similar_row, worse_row, _ = read_rows(sweep_directory)
    assert float(worse_row["p_accuracy"]) < 0.01 < 0.05 < float(similar_row["p_accuracy"])
    page = compare_runs([sweep_directory], format="html")
    assert page.count("Significant: Accuracy is worse") == page.count("Not significant") == 1


def test_ranking_uses_validation_and_never_breaks_ties_by_test_metrics(tmp_path):
    for name, test_gap, validation_gap in (("a", 9, 1), ("b", 1, 4), ("c", 5, 4), ("d", 9, None)):
        validation_table = validation_gap and create_closed_set_table(score_gap=validation_gap)
        save_run(tmp_path / name, create_closed_set_table(score_gap=test_gap), validation_table)
    assert [row["run"] + row["rank"] for row in read_rows(tmp_path)] == ["b1", "c1", "a3", "d"]


def test_grouping_compares_only_runs_with_the_same_trials(tmp_path):
    save_configured_run(tmp_path / "a", create_closed_set_table(score_gap=9), "model=svm")
    save_configured_run(tmp_path / "b", create_closed_set_table(score_gap=3), "model=gmm")
    save_configured_run(
        tmp_path / "c", create_closed_set_table(score_gap=12), "model=cnn", root="/data/easy/people"
    )
    save_configured_run(
        tmp_path / "d", create_closed_set_table(), "model=cnn", root="/data/hard/people"
    )
    save_configured_run(
        tmp_path / "e", create_closed_set_table(), "model=cnn", "protocol=persid.OneSession"
    )
    save_configured_run(tmp_path / "f", create_closed_set_table(samples_per_person=5), "model=cnn")
    save_configured_run(
        tmp_path / "g", create_closed_set_table(), "model=cnn", fingerprint="changed files"
    )
    columns = ("rank", "against", "dataset", "protocol")
    assert [tuple(map(row.get, columns)) for row in read_rows(tmp_path)] == [
        ("1", "", "orl (as in run a)", "holdout"),
        ("2", "a", "orl (as in run a)", "holdout"),
        ("1", "", "easy/people", "holdout"),
        ("1", "", "hard/people", "holdout"),
        ("1", "", "orl", "one_session"),
        ("1", "", "orl (as in run f)", "holdout"),
        ("1", "", "orl (as in run g)", "holdout"),
    ]
    (chart,) = list_effect_charts(tmp_path)
    assert [text for _, text in chart.x.ticks] == ["gmm", "svm"]


def test_grouping_matches_a_format_1_run_by_its_dataset_root(tmp_path):
    save_configured_run(tmp_path / "new", create_closed_set_table(score_gap=9), "detector=yunet")
    save_configured_run(
        tmp_path / "old", create_closed_set_table(), fingerprint="format 1 hash", format=1
    )
    save_configured_run(tmp_path / "other", create_closed_set_table(), root="/data/lfw", format=1)
    assert [(row["settings"], row["against"]) for row in read_rows(tmp_path)] == [
        ("detector=yunet", ""),
        ("detector=cascade", "new"),
        ("detector=cascade", ""),
    ]


def test_grouping_ignores_the_module_of_the_protocol_class(tmp_path):
    for name, module in (("new", "persid.data.protocols"), ("old", "persid.data.timeline")):
        directory = save_configured_run(tmp_path / name, create_closed_set_table(), f"model={name}")
        metadata = json.loads((directory / "run.json").read_text())
        metadata["settings"]["protocol"]["_target_"] = f"{module}.Holdout"
        (directory / "run.json").write_text(json.dumps(metadata))
    assert [row["against"] for row in read_rows(tmp_path)] == ["", "new"]


def test_pooling_equals_one_run_with_repeats(tmp_path):
    tables = [create_closed_set_table(seed=seed) for seed in range(3)]
    for index, seed in enumerate([0, 1, 2, 1]):
        save_configured_run(tmp_path / str(index), tables[seed], f"seed={seed}")
    save_configured_run(tmp_path / "4", create_closed_set_table(score_gap=1), "seed=0", "model.c=5")
    pooled_row, single_row = read_rows(tmp_path)
    assert (pooled_row["run"], pooled_row["seeds"], single_row["seeds"]) == ("0, 1, …, 3", "3", "1")
    repeats = [
        replace(table, columns={**table.columns, "repeat": table["repeat"] + index})
        for index, table in enumerate(tables)
    ]
    expected = summarise(ScoreTable.concat(repeats))["eer"]
    assert get_interval(pooled_row, "eer") == [expected["mean"], *expected["ci95"]]
    assert (float(pooled_row["eer_std"]), single_row["eer_std"]) == (expected["std"], "")
    for output_format in ("html", "md", "tex"):
        assert "seed=" not in compare_runs([tmp_path], format=output_format).replace(" ", "")


def test_pooling_separates_runs_of_different_code(tmp_path):
    for seed in range(2):
        table = create_closed_set_table(seed=seed)
        save_configured_run(tmp_path / str(seed), table, f"seed={seed}", code={"version": seed})
    assert len(read_rows(tmp_path)) == 2


def test_default_and_explicit_equal_value_share_a_row(tmp_path):
    save_configured_run(tmp_path / "a", create_closed_set_table())
    save_configured_run(tmp_path / "b", create_closed_set_table(), "model.c=1e-3", "model=fusion")
    save_configured_run(tmp_path / "c", create_closed_set_table(score_gap=1), "model.c=0.5")
    rows = [(row["run"], row["settings"]) for row in read_rows(tmp_path)]
    assert rows == [("a, b", "model.c=1e-3"), ("c", "model.c=0.5")]
    (chart,) = list_effect_charts(tmp_path)
    assert [text for _, text in chart.x.ticks] == ["1e-3", "0.5"]


def test_untested_fpir_is_not_shown_as_zero(tmp_path):
    save_run(tmp_path / "a", create_table("ab", "ab", [[2, 0], [0, 0.5]], threshold=1))
    (row,) = read_rows(tmp_path)
    assert [row[name] for name in PRIMARY_METRICS[:3]] == ["1.0", "0.5", ""]
    for output_format in ("html", "md", "tex"):
        assert "not tested" in compare_runs([tmp_path], format=output_format)


def test_effect_chart_orders_values_numerically(sweep_directory):
    (chart,) = list_effect_charts(sweep_directory)
    assert [text for _, text in chart.x.ticks] == ["1e-3", "0.01", "10"]
    metrics = [json.loads((sweep_directory / job / "metrics.json").read_text()) for job in "102"]
    assert chart.series[0].y == [job_metrics["accuracy"]["mean"] for job_metrics in metrics]


def test_corrupt_or_unfinished_run_fails_only_its_row(sweep_directory):
    (sweep_directory / "0" / "metrics.json").write_text("{")
    (sweep_directory / "1" / "run.json").write_text('{"status": "running"}')
    (sweep_directory / "3" / "run.json").write_text('{"settings": "of another program"}')
    notes = {row["run"]: row["note"] for row in read_rows(sweep_directory, sweep_directory / "2")}
    assert "metrics.json is corrupt" in notes["0"]
    assert "not finished" in notes["1"]
    assert notes["2"] == "synthetic data"
    assert "does not describe a run" in notes["3"]


@pytest.mark.parametrize(
    ("name", "expected_prefix"),
    [
        ("a.html", "<!doctype"),
        ("a.CSV", "rank,"),
        ("a.md", "| rank"),
        ("a.tex", r"\begin{tabular}"),
        ("a.svg", "<svg"),
    ],
)
def test_output_extension_selects_the_format(sweep_directory, name, expected_prefix):
    assert main(["report", str(sweep_directory), "-o", str(sweep_directory / name)]) == 0
    assert (sweep_directory / name).read_text().startswith(expected_prefix)


@pytest.mark.parametrize(
    ("subdirectory", "options", "expected_message"),
    [
        ("absent", {}, "is not a directory"),
        ("empty", {}, "contains no run"),
        (".", {"format": "pdf"}, "not one of html, csv, md, tex, svg"),
        (".", {"columns": ["err"]}, "unknown column 'err'; choose from .*eer"),
        (".", {"labels": {"model.x": "x"}}, "unknown label 'model.x'; choose from .*model.c"),
        (".", {"uncertainty": "sem"}, "uncertainty must be one of ci, std, none"),
        ("3", {"format": "svg"}, "no DET curve"),
        ("3", {"format": "tex"}, "no run has finished"),
    ],
)
def test_compare_runs_rejects_invalid_arguments(
    sweep_directory, subdirectory, options, expected_message
):
    (sweep_directory / "empty").mkdir()
    with pytest.raises(PersidError, match=expected_message):
        compare_runs([sweep_directory / subdirectory], **options)


def test_latex_table_has_chosen_columns_row_names_and_standard_deviations(seeded_directory, capsys):
    options = ["--format", "tex", "--columns", "eer,seeds", "--label", "face_svm=HOG + SVM"]
    assert main(["report", str(seeded_directory), *options]) == 0
    lines = capsys.readouterr().out.splitlines()
    metrics_paths = seeded_directory.glob("face_svm*/metrics.json")
    eers = [100 * json.loads(path.read_text())["eer"]["mean"] for path in metrics_paths]
    mean, std = statistics.mean(eers), statistics.stdev(eers)
    assert lines[2] == r"System & EER & seeds \\"
    assert lines[5] == rf"HOG + SVM & {mean:.1f} $\pm$ {std:.1f}\% & 3 \\"
    assert lines[6].startswith(r"voice\_gmm & ")


@pytest.mark.parametrize(
    ("uncertainty", "expected_markers"), [("ci", {"–"}), ("std", {"±"}), ("none", set())]
)
def test_uncertainty_selects_what_follows_the_mean(seeded_directory, uncertainty, expected_markers):
    assert (
        set(compare_runs([seeded_directory], uncertainty=uncertainty)) & {"–", "±"}
        == expected_markers
    )


def test_latex_table_mentions_a_failed_run_only_in_a_comment(sweep_directory):
    latex_source, comments = compare_runs([sweep_directory], format="tex").split(r"\end{tabular}")
    assert "c = 0.01 & " in latex_source
    assert "failed" not in latex_source and "positive" not in latex_source
    assert "% Run 3 (model.c=-1) failed and is omitted." in comments.splitlines()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_table_compiles_without_packages(tmp_path):
    names = ["Zoe\u0308_100%", "[Žofie] & --x `#1`", "\x1b{~^}\\"]
    for index, name in enumerate(names):
        table = create_closed_set_table(score_gap=index + 1, repeats=2)
        save_configured_run(tmp_path / "runs" / name, table, f"model={name}", root="/Brněnský")
    save_run(tmp_path / "runs" / "failed\n\\undefined", None, status="failed", error="$ <b> " * 30)
    for uncertainty in ("ci", "std"):
        compare_runs([tmp_path / "runs"], tmp_path / f"{uncertainty}.tex", uncertainty=uncertainty)
    document = r"\documentclass{article}\begin{document}\input{ci}\input{std}\end{document}"
    (tmp_path / "paper.tex").write_text(document)
    subprocess.run(["pdflatex", "-halt-on-error", "-draftmode", "paper"], cwd=tmp_path, check=True)


def test_det_figure_is_valid_svg_with_a_curve_for_each_row(seeded_directory):
    svg_text = compare_runs([seeded_directory], format="svg", labels={"voice_gmm": "<GMM> &\x1b"})
    root = ElementTree.fromstring(svg_text)
    assert {"face_svm", "<GMM> &?"} <= {text.text for text in root.iterfind(".//{*}text")}
    assert len(root.findall(".//{*}path[@stroke-width='1.8']")) == 2
