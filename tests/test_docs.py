"""Runs the manual's `sh` and `python` examples on a small demo corpus, and checks its links."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

import persid
from persid.cli.main import main
from persid.data.demo import Demo
from persid.onnx_models.download import download_file

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SMALL_DEMO = ["dataset.people=3", "dataset.sessions=3", "dataset.samples=1", "dataset.seconds=2"]


def extract_examples(page):
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    # A block that starts with a docstring is the listing of a file, and is not run.
    return [(language, code) for language, code in blocks if not code.startswith('"""')]


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory):
    """A directory with the files that the examples refer to."""
    directory = tmp_path_factory.mktemp("examples-directory")
    people = Demo(people=3, sessions=2, samples=2, seconds=2).write(directory / "people")
    unenrolled_directory = Demo(people=2, sessions=1, samples=1, seed=7).write(
        tmp_path_factory.mktemp("guests")
    )
    shutil.copy(min(unenrolled_directory.rglob("*.png")), directory / "visitor.jpg")
    shutil.copy(min(unenrolled_directory.rglob("*.wav")), directory / "visitor.wav")
    for photo_number, photo in enumerate(sorted(people.rglob("*.png")), 1):
        collection_directory = directory / ("photos" if photo_number % 4 else "new-photos")
        collection_directory.mkdir(exist_ok=True)
        shutil.copy(photo, collection_directory / f"{photo_number}.png")
    (directory / "trials.txt").write_text(
        "1 1.png 2.png\n0 1.png 5.png\n1 5.png 6.png\n0 2.png 9.png\n"
    )
    turns = [soundfile.read(path)[0] for path in sorted(people.rglob("*.wav"))[::3]]
    soundfile.write(directory / "meeting.wav", np.concatenate(turns), 16000)
    (directory / "meeting.srt").write_text("1\n00:00:00,000 --> 00:00:02,000\nGood morning.\n")
    persid.train("dataset=folder", f"dataset.root={people}", f"hydra.run.dir={directory / 'MODEL'}")
    return directory


@pytest.fixture
def skip_without_weights(request, monkeypatch):
    """Without the pretrained weights, skip a page at its first example that needs them."""

    def download_if_enabled(*arguments):
        request.getfixturevalue("weights")
        download_file(*arguments)

    monkeypatch.setattr("persid.onnx_models.download.download_file", download_if_enabled)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if extract_examples(page)], ids=lambda page: page.name
)
def test_examples_run(page, example_directory, skip_without_weights, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(example_directory, tmp_path / "examples-directory"))
    # To SFace, different synthetic faces are as similar as two photos of one real person.
    monkeypatch.setattr("persid.backends.cosine._CERTAIN_Z_SCORE", np.inf)
    Path("examples").symlink_to(ROOT / "examples")  # A process loads a plug-in from one path only.
    namespace = {"persid": persid, "model": persid.load("MODEL"), "blocks": [np.zeros(48000)]}
    namespace["run"] = persid.Run(Path("MODEL"), {})
    for language, code in extract_examples(page):
        if language == "python":
            exec(code, namespace)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            program, *arguments = shlex.split(line, comments=True)
            if [program, arguments[0]] == ["python", "-c"]:
                exec(arguments[1], {})
                continue
            if program == "mv":
                shutil.move(*arguments)
                continue
            if [program, arguments[0]] == ["python", "train.py"]:
                program, arguments[0] = "persid", "train"
            assert program == "persid", line
            if arguments[0] == "train" and "dataset=" not in line:
                arguments += SMALL_DEMO
            assert main(arguments) == 0, f"{line}\n{capsys.readouterr().err}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_generated_reference_is_current():
    renderers = runpy.run_path(str(ROOT / "scripts/generate_reference.py"))["PAGE_RENDERERS"]
    for file_name, render_page in renderers.items():
        assert (ROOT / "docs" / file_name).read_text("utf-8") == render_page(), "run make docs"
