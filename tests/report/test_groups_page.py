"""The pages of `cluster` and `compare --trials`, in Chromium."""

from dataclasses import replace

import pytest
from inference.mosaics import create_model, create_photo, write_photo, write_voice

from persid.cli.main import main
from persid.core.sample import Modality
from persid.inference.cluster_results import Clustering, ClusterMember
from persid.report import groups_page

MARKUP = '"><script>alert(1)<'


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("collection")
    photo_directory = directory / "photos"
    for variant in range(4):
        path = photo_directory / f"{MARKUP}{variant}.png"
        write_photo(path, 1, 2 + variant, variant=variant, blur_radius=5 * (variant == 0))
    for seconds in (1, 5):
        write_voice(photo_directory / f"{MARKUP}call{seconds}.wav", 1, seconds)
    model = create_model().enroll(MARKUP, create_photo(1, variant=9)).save(directory / "model")

    def run_command(*arguments, output):
        assert (
            main([*map(str, arguments), "--model", str(model), "-o", str(directory / output)]) == 0
        )

    run_command("embed", photo_directory, output="index.npz")
    run_command("cluster", directory / "index.npz", output="groups.html")
    write_photo(photo_directory / f"{MARKUP}3.png")
    lines = (
        f"{variant % 2}\tphotos/{MARKUP}1.png\tphotos/{MARKUP}{variant}.png\n"
        for variant in (1, 2, 3)
    )
    (directory / "trials.txt").write_text("".join(lines))
    run_command("compare", "--trials", directory / "trials.txt", output="trials.html")
    return directory


@pytest.mark.parametrize("width", [1400, 360])
@pytest.mark.parametrize("name", ["groups.html", "trials.html"])
def test_page_is_private_self_contained_and_fits_the_viewport(browser, directory, name, width):
    page = browser.new_page(viewport={"width": width, "height": 2000})
    events = []
    for event_type in ("console", "pageerror", "dialog"):
        page.on(event_type, lambda event: events.append(str(event)))
    page.on(
        "request", lambda request: request.url.startswith("data:") or events.append(request.url)
    )
    page.goto((directory / name).as_uri())

    assert (directory / name).stat().st_mode & 0o077 == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("script").count() == 0 and MARKUP in page.text_content("main")
    if name == "trials.html":
        assert "Detection error trade-off" in page.locator("h3").all_inner_texts()
    else:
        assert page.locator("h2").first.text_content() == f"{MARKUP} group-1, 3 faces"
        assert page.locator(".low-quality img").first.get_attribute("alt") == f"{MARKUP}0"
        for tag, attribute, expected_count in (
            ("img", "naturalWidth", 8),
            ("audio", "duration", 2),
        ):
            assert page.locator(tag).count() == expected_count
            elements = page.evaluate_handle(f"[...document.querySelectorAll('{tag}')]")
            page.wait_for_function(f"all => all.every(e => e.{attribute} > 0)", arg=elements)
    assert events == [page.url]
    page.close()


def test_page_beyond_its_limit_shows_both_ends_of_every_group(tmp_path, monkeypatch):
    monkeypatch.setitem(groups_page.MAX_SHOWN_MEMBERS, Modality.FACE, 10)
    [row] = create_model().embed(create_photo(1))
    rows = [replace(row, sample=f"face{index}.") for index in range(40)]
    rows[0] = replace(rows[0], source=None, file=str(tmp_path / "missing.png"))
    members = [
        ClusterMember(row, 1 + index // 20, None, 1 - index / 100) for index, row in enumerate(rows)
    ]
    groups_page.write_groups(Clustering(tuple(members)), tmp_path / "groups.html")
    text = (tmp_path / "groups.html").read_text()
    shown_indices = [index for index in range(40) if f"face{index}." in text]
    assert shown_indices == [0, 1, 18, 19, 20, 21, 38, 39]
    assert "32 members are not shown" in text and "face0. (no preview)" in text


def test_page_shows_no_preview_of_a_file_that_changed(tmp_path):
    paths = [write_photo(tmp_path / f"{variant}.png", 1, variant=variant) for variant in range(2)]
    clustering = create_model().cluster(paths)
    write_photo(paths[0], 2)
    groups_page.write_groups(clustering, tmp_path / "groups.html")
    assert (tmp_path / "groups.html").read_text().count("(no preview)") == 1
