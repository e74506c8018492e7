import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from score_tables import EDGE_CASE_NAMES, create_closed_set_table, create_fusion_table, create_table

from persid.core.csv_io import escape_formula, unescape_formula
from persid.core.errors import PersidError
from persid.metrics.detection import compute_cllr, eer
from persid.metrics.export import write_results
from persid.metrics.summary import summarise
from persid.metrics.table import ScoreTable


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    write_results(directory, create_fusion_table(), create_closed_set_table())
    return directory


def test_metrics_recomputed_from_files_are_identical(directory):
    recomputed_metrics = summarise(ScoreTable.read(directory))
    recomputed_metrics |= summarise(ScoreTable.read(directory, "val_scores"), "val_")
    assert recomputed_metrics == json.loads((directory / "metrics.json").read_text())
    assert {"window_accuracy", "voice_eer", "dir_at_1pct", "claim_miss_rate", "val_eer"} < set(
        recomputed_metrics
    )


def test_scores_csv_reproduces_metrics_with_standard_library(directory):
    metrics = json.loads((directory / "metrics.json").read_text())
    rows = [row for row in read_rows(directory / "scores.csv") if row["repeat"] == "1"]
    assert list(rows[0])[:4] == ["repeat", "fold", "sample", "truth"]
    targets, nontargets, correct_flags = [], [], []
    for row in rows:
        fold = [other_row for other_row in rows if other_row["fold"] == row["fold"]]
        columns = [
            column
            for column in row
            if column.startswith("score:") and any(other_row[column] for other_row in fold)
        ]
        target_column = "score:" + unescape_formula(row["truth"])
        for column in columns:
            (targets if column == target_column else nontargets).append(float(row[column] or "nan"))
        if row["enrolled"] == "1":
            correct_flags.append(
                bool(row[target_column])
                and target_column == max(columns, key=lambda column: float(row[column]))
            )
    assert metrics["accuracy"]["runs"][1] == pytest.approx(np.mean(correct_flags))
    assert metrics["eer"]["runs"][1] == pytest.approx(eer(targets, nontargets))
    assert metrics["cllr"]["runs"][1] == pytest.approx(compute_cllr(targets, nontargets))


def test_edge_case_names_survive_round_trip(directory):
    original_table, loaded_table = create_fusion_table(), ScoreTable.read(directory)
    assert loaded_table.people == original_table.people
    assert set(loaded_table.people) == set(EDGE_CASE_NAMES)
    assert list(loaded_table.columns) == list(original_table.columns)
    for name in original_table.columns:
        np.testing.assert_array_equal(loaded_table[name], original_table[name])
    np.testing.assert_array_equal(loaded_table.values, original_table.values)


def test_csv_files_contain_no_formula(directory):
    for path in directory.glob("*.csv"):
        for row in read_rows(path):
            for cell in (*row, *row.values()):
                assert not cell.startswith(("=", "@", "+", "-<")), path


@given(st.text("'=+-@1.a\t", max_size=5))
def test_formula_escaping_is_invertible(text):
    assert unescape_formula(escape_formula(text)) == text
    assert not escape_formula(text).startswith(("=", "@", "\t"))


def test_where_keeps_segments_of_selected_rows():
    table = create_fusion_table()
    selected_table = table.where(table["truth"] == "NA")
    assert len(selected_table.segment_predictions["window"]["row"]) == 3 * len(selected_table)
    segment_mask = table["truth"][table.segment_predictions["window"]["row"]] == "NA"
    assert list(selected_table.segment_predictions["window"]["best"]) == list(
        table.segment_predictions["window"]["best"][segment_mask]
    )


def test_infinite_scores_give_finite_metrics(tmp_path):
    table = create_table("ab", "ab", [[-np.inf, 0], [-np.inf, np.inf]])
    assert write_results(tmp_path, table)["accuracy"]["mean"] == 0.5


@pytest.mark.parametrize(
    "corrupt_content",
    [
        lambda text: "",
        lambda text: text[: text.rindex(",")],
        lambda text: text.replace("truth", "name"),
        lambda text: text.replace("score:", ""),
        lambda text: text + "0,1\n",
    ],
)
def test_read_reports_path_of_corrupt_table(tmp_path, corrupt_content):
    create_closed_set_table().write(tmp_path)
    path = tmp_path / "scores.csv"
    path.write_text(corrupt_content(path.read_text()))
    with pytest.raises(PersidError, match=r"scores\.csv is corrupt"):
        ScoreTable.read(tmp_path)
