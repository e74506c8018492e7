"""The report pages in Chromium."""

import json
from dataclasses import replace

import numpy as np
import pytest
from score_tables import (
    create_closed_set_table,
    create_edge_case_samples,
    create_fusion_table,
    save_run,
)

from persid.core.sample import AudioSource, ImageSource
from persid.report.comparison_page import compare_runs
from persid.report.run_page import write_report

SCRIPT = "<script>alert(1)</script>"
HEADINGS_BY_PAGE = {
    "0/report.html": [
        "Detection error trade-off",
        "Cumulative match",
        "Score histograms",
        "Calibration",
        "Confusion matrix",
        "The most confident errors",
        "Breakdowns",
        "network › loss",
    ],
    "report.html": [
        "Failed",
        "Ranking",
        "Significance tests",
        "Detection error trade-off",
        "Accuracy against model.c",
    ],
}


@pytest.fixture(scope="module")
def sweep_directory(tmp_path_factory):
    directory, generator = tmp_path_factory.mktemp("sweep"), np.random.default_rng(0)
    face = ImageSource.from_array(generator.integers(256, size=(80, 80, 3), dtype=np.uint8))
    voices = [
        AudioSource.from_array(generator.normal(0, 0.1, 16_000 * seconds).astype(np.float32))
        for seconds in (1, 5)
    ]
    samples = [
        replace(sample, face=face, voice=voices[index % 2])
        for index, sample in enumerate(create_edge_case_samples())
    ]
    root, table = f"dataset.root={SCRIPT}{'/long' * 30}", create_fusion_table(samples)
    data_description = {"skipped": [f"{SCRIPT}.png: empty"]}
    save_run(
        directory / "0", table, create_closed_set_table(), [root, "model.c=1"], data_description
    )
    curves = {"repeat0/a/network/loss": [[0, 2], [1, 1], [2, 0.7]]}
    (directory / "0" / "curves.json").write_text(json.dumps(curves))
    write_report(directory / "0", samples=samples)
    save_run(
        directory / "1", table, create_closed_set_table(score_gap=2), [root, f"model.c={SCRIPT}"]
    )
    save_run(directory / "2", None, overrides=[root, "model.c=3"], status="failed", error=SCRIPT)
    compare_runs([directory], directory / "report.html")
    return directory


@pytest.mark.parametrize("width", [1400, 360])
@pytest.mark.parametrize("name", HEADINGS_BY_PAGE)
def test_page_is_self_contained_and_fits_the_viewport(browser, sweep_directory, name, width):
    page = browser.new_page(viewport={"width": width, "height": 800})
    errors, request_urls = [], []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda error: errors.append(str(error)))
    page.on("request", lambda request: request_urls.append(request.url))
    page.goto((sweep_directory / name).as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")

    assert set(HEADINGS_BY_PAGE[name]) <= set(page.locator("h2, h3").all_inner_texts())
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("script").count() == 0
    assert SCRIPT in page.inner_text("main")
    assert "synthetic" in page.inner_text("header")
    if name.startswith("0/"):
        for tag, size_property in (("img", "naturalWidth"), ("audio", "duration")):
            assert page.locator(tag).count() > 0
            elements = page.evaluate_handle(f"[...document.querySelectorAll('{tag}')]")
            is_loaded = f"elements => elements.every(element => element.{size_property} > 0)"
            page.wait_for_function(is_loaded, arg=elements)
    assert [url for url in request_urls if not url.startswith("data:")] == [page.url]
    assert errors == []
    page.close()
