import csv
import io
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from persid.core.cache import Cache
from persid.core.errors import PersidError
from persid.core.names import normalize_name
from persid.data.demo import Demo
from persid.data.manifest_dataset import ManifestDataset, read_manifest

CLEAN_MANIFEST = (
    "person,image,audio,session,split,place\n"
    "007,a/1.png,a/1.wav,01,train,car\n"
    "NA,,b/é.wav,02,val,\n"
)
VARIANTS = {
    "clean": CLEAN_MANIFEST,
    "semicolons": CLEAN_MANIFEST.replace(",", ";"),
    "tabs": CLEAN_MANIFEST.replace(",", "\t"),
    "spaces": CLEAN_MANIFEST.replace(",", " , "),
    "byte-order mark": "\ufeff" + CLEAN_MANIFEST,
    "windows": CLEAN_MANIFEST.replace("\n", "\r\n").replace("/", "\\"),
    "old mac": CLEAN_MANIFEST.replace("\n", "\r"),
    "capitals": CLEAN_MANIFEST.replace("person,image", "Person,IMAGE").replace("train", "Train"),
    "empty rows": "\n" + CLEAN_MANIFEST.replace("\n", "\n\n,,,,,\n"),
    "title": 'Each person, image by image\n"Spring",,\n\n' + CLEAN_MANIFEST,
    "excel's hint": "sep=;\n" + CLEAN_MANIFEST.replace(",", ";"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN_MANIFEST.splitlines()),
    "short rows": CLEAN_MANIFEST.replace("val,\n", "val"),
    "repeated header": CLEAN_MANIFEST.replace("NA,", CLEAN_MANIFEST.splitlines()[0] + "\nNA,"),
    "quoted": "".join(
        '"' + line.replace(",", '","') + '"\n' for line in CLEAN_MANIFEST.splitlines()
    ),
    "decomposed": unicodedata.normalize("NFD", CLEAN_MANIFEST),
}


def parse_manifest(directory, text):
    (directory / "list.csv").write_text(text, encoding="utf-8", newline="")
    return read_manifest(directory / "list.csv")


@pytest.mark.parametrize("variant", VARIANTS)
def test_manifest_variants_give_the_same_samples(tmp_path, variant):
    (tmp_path / "b").mkdir()
    (tmp_path / "b/é.wav").touch()
    first_sample, second_sample = parse_manifest(tmp_path, VARIANTS[variant])
    assert [
        (sample.name, sample.person, sample.session, sample.split, sample.conditions)
        for sample in (first_sample, second_sample)
    ] == [
        ("a/1", "007", "01", "train", {"place": "car"}),
        ("b/é", "NA", "02", "dev", {}),
    ]
    assert (first_sample.face.path, first_sample.voice.path) == (
        tmp_path / "a/1.png",
        tmp_path / "a/1.wav",
    )
    assert second_sample.face is None
    assert second_sample.voice.path.exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("name,file\na,1.png\n", "no header"),
        ("person,image\n", "no rows"),
        ("person,image,Image\n", "more than one column is named image"),
        ("Title\nperson,image\na,1.png\n,2.png\n", "line 4: the `person` cell is empty"),
        ("person,image\na,\n", "line 2: no image or audio"),
        ("person,image\nb, a,1.png\n", "line 2: more cells"),
        ("person,image,split\na,1.png,tset\n", "line 2: split must be .* got 'tset'"),
        ('person,image\n"a\nb",1.png\n', "line 2: .*a line break"),
        ("person,image\na\x1b[2J,1.png\n", "line 2: .*a control character"),
        ('person,image\n"a,1.png\nb,2.png\n', "line 2: .*quotes"),
    ],
)
def test_ambiguous_manifest_is_refused_with_its_line_number(tmp_path, text, message):
    with pytest.raises(PersidError, match=message):
        parse_manifest(tmp_path, text)


def test_manifest_normalizes_whitespace_in_names(tmp_path):
    names = ["Ann Lee", "Ann\u00a0Lee", "Ann  Lee", "Ann Lee\u200b", "\u202aAnn Lee\u202c"]
    rows = "".join(f"{name},{index}.png\n" for index, name in enumerate(names))
    assert {sample.person for sample in parse_manifest(tmp_path, f"person,image\n{rows}")} == {
        "Ann Lee"
    }


@pytest.mark.parametrize("label", ["_background\\Bob", "_Background/Bob", "_BACKGROUND"])
def test_manifest_accepts_any_spelling_of_the_background_label(tmp_path, label):
    [sample] = parse_manifest(tmp_path, f"person,image\n{label},Bob.png\n")
    assert (sample.person, sample.background) == ("_background/Bob", True)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_non_utf8_manifest_is_refused_with_a_remedy(tmp_path, encoding):
    (tmp_path / "list.csv").write_text(CLEAN_MANIFEST, encoding=encoding)
    with pytest.raises(PersidError, match="save it as CSV UTF-8"):
        read_manifest(tmp_path / "list.csv")


CELLS = st.text("aé0 ,;\t\n\"'=<|", min_size=1, max_size=6).map(str.strip).filter(bool)


NAMES = CELLS.map(normalize_name)


@given(st.lists(st.tuples(NAMES, CELLS, NAMES), min_size=1), st.sampled_from(",;\t"))
def test_manifest_round_trips_through_the_csv_writer(tmp_path_factory, rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("person", "audio", "place"), *rows])
    samples = parse_manifest(tmp_path_factory.mktemp("table"), text.getvalue())
    assert [
        (sample.person, sample.voice.path.name, sample.conditions["place"]) for sample in samples
    ] == rows


@given(st.text('ab,;"\n\r\0./\\'))
def test_arbitrary_manifest_text_raises_only_persid_error(tmp_path_factory, body):
    directory = tmp_path_factory.mktemp("table")
    (directory / "list.csv").write_text(f"person,image\n{body}")
    with pytest.raises(PersidError):  # No such image exists.
        ManifestDataset(directory).load(Cache())


def test_manifest_skips_missing_and_mismatched_files(tmp_path):
    Demo(people=2, sessions=1, samples=2, seconds=0.5).write(tmp_path)
    first_directory, second_directory = (
        f"person-0{person_number}/session-1" for person_number in (1, 2)
    )
    parse_manifest(
        tmp_path,
        f"person,image,audio\na,{first_directory}/1.png,{first_directory}/1.wav\na,{first_directory}/2.wav,absent.wav\n"
        f"_background/x,{second_directory}/1.png,\n",
    )
    corpus = ManifestDataset(tmp_path).load(Cache())
    assert [(sample.person, sample.background) for sample in corpus.samples] == [
        ("a", 0),
        ("_background/x", 1),
    ]
    assert [error.cause for error in corpus.file_errors] == [
        "expected an image, got a recording or video",
        "no such file or directory",
    ]
