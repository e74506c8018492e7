"""The report section on feature selection."""

import copy
import html
import re
from dataclasses import replace

import pytest

import persid
from persid.report.comparison_page import compare_runs
from persid.report.runs import SavedRun
from persid.report.selection_page import render_selection_section

BASE_OVERRIDES = (
    "experiment=patras_selection",
    "dataset.people=4",
    "model.codebook=8",
    "model.background_codebook=16",
    "report=false",
    "save_model=false",
)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    overrides_by_run = {
        "baseline": [],
        "searched": ["selection=ig", "selection.step=8", "repeats=2"],
        "fixed": ["selection=su", "selection.count=5"],
    }
    directory = tmp_path_factory.mktemp("selection")
    for name, overrides in overrides_by_run.items():
        persid.train(*BASE_OVERRIDES, *overrides, f"hydra.run.dir={directory / name}")
    return {name: SavedRun.read(directory / name) for name in overrides_by_run}


def list_selection_records(run):
    return [
        record for name, record in run.metadata["records"].items() if name.endswith("/selection")
    ]


def parse_tables(page):
    def parse_row(row):
        cells = re.findall("<td.*?>(.*?)</td>", row)
        return [html.unescape(re.sub("<.*?>", "", cell)) for cell in cells]

    bodies = re.findall("<tbody>(.*?)</tbody>", page, re.DOTALL)
    return [[parse_row(row) for row in body.split("<tr>")[1:]] for body in bodies]


def test_comparison_page_has_every_selection_chart(runs):
    page = compare_runs([run.directory for run in runs.values()], format="html")
    section = page[page.index('<section id="selection">') :]
    for title in ("EER against the number", "minDCF against the number", "subsets on the test set"):
        assert title in section
    assert "nan" not in re.findall("[a-z]+", section.lower())


def test_selection_tables_match_the_run_records(runs):
    subset_rows, ranking_rows = parse_tables(render_selection_section(list(runs.values())))
    searched_row, fixed_row, baseline_row = subset_rows
    assert searched_row[1] == f"{runs['searched'].metrics['features_kept']['mean']:g} of 33"
    assert (fixed_row[1], baseline_row[1]) == ("5 of 33", "all")
    fits = list_selection_records(runs["searched"])
    selected_bytes = sum(fit_record["chosen"]["bytes"] for fit_record in fits)
    total_bytes = sum(fit_record["trials"][-1]["bytes"] for fit_record in fits)
    assert searched_row[-1].startswith(f"{1 - selected_bytes / total_bytes:.0%} ")
    assert fixed_row[-1] == ""

    (record,) = list_selection_records(runs["fixed"])
    assert [row[2].removesuffix(" ✓") for row in ranking_rows] == record["ranking"]
    assert [row[2].endswith("✓") for row in ranking_rows] == [True] * 5 + [False] * 28


def test_selection_section_is_empty_without_selection(runs):
    assert render_selection_section([runs["baseline"]]) == ""


def test_selection_section_omits_a_baseline_of_another_model(runs):
    metadata = copy.deepcopy(runs["baseline"].metadata)
    metadata["settings"]["model"]["width"] = 9
    section = render_selection_section(
        [runs["fixed"], replace(runs["baseline"], metadata=metadata)]
    )
    assert len(parse_tables(section)[0]) == 1


def test_selection_section_escapes_and_numbers_equal_labels(runs):
    run = replace(runs["searched"], metadata={**runs["searched"].metadata, "label": "<script>"})
    section = render_selection_section([run, run])
    assert "<script>" not in section
    assert [row[0] for row in parse_tables(section)[0]] == ["<script> (1)", "<script> (2)"]
