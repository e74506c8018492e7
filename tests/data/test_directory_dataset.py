import shutil
import unicodedata
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from file_writers import COLOR_WRITERS, DISTORTING_WRITERS, LOSSY_WRITERS
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from persid.core.cache import Cache
from persid.core.errors import PersidError
from persid.core.hashing import derive_seed
from persid.core.sample import SAMPLE_RATE, list_people
from persid.data.dataset_factory import open_dataset
from persid.data.demo import Demo
from persid.data.directory_dataset import DirectoryDataset
from persid.data.discovery import find_samples
from persid.data.enrollment_set import list_enrollment_samples
from persid.data.manifest_dataset import ManifestDataset
from persid.data.protocols import Holdout
from persid.data.sur_dataset import SurDataset


def write_files(root, names):
    """Write a tiny file with unique content for each of `names`."""
    for name in names.split() if isinstance(names, str) else names:
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        generator = np.random.default_rng(derive_seed(name))
        if name.lower().endswith((".wav", ".flac")):
            soundfile.write(path, generator.uniform(-0.1, 0.1, 4000), SAMPLE_RATE)
        elif name.endswith((".txt", ".db", ".json")):
            path.write_text("BMW notes")
        else:
            Image.fromarray(generator.integers(0, 256, (8, 8, 3), np.uint8)).save(path, "PNG")
    return root


def load_corpus(root, dataset=DirectoryDataset):
    return dataset(root).load(Cache())


def map_sample_field(corpus, field):
    return {sample.name: getattr(sample, field) for sample in corpus.samples}


def test_files_with_the_same_stem_and_directory_are_paired(tmp_path):
    corpus = load_corpus(
        write_files(tmp_path, "a/1.png a/1.WAV a/2.png a/x/2.wav b/1.jpg b/1.png b/1.wav")
    )
    assert [(sample.name, bool(sample.face), bool(sample.voice)) for sample in corpus.samples] == [
        ("a/1", True, True),
        ("a/2", True, False),
        ("a/x/2", False, True),
        ("b/1", True, True),
        ("b/1.png", True, False),
    ]


@pytest.mark.parametrize(
    ("files", "sessions"),
    [
        ("1.png 2.wav", {None}),
        ("may/1.png may/1.wav june/1.png", {"may", "june"}),
        ("video-a/1.wav video-b/deep/1.wav", {"video-a", "video-b"}),
        ("photos/1.png Audio/1.wav", {None}),
        ("fotky/1.png zvuk/1.wav", {None}),
        ("1.png zvuk/1.wav", {None}),
        ("photos/may/1.png photos/june/1.png", {"may", "june"}),
        ("fotky/may/1.png zvuk/june/1.wav", {"may", "june"}),
        ("may/photos/1.png may/audio/1.wav june/photos/1.png", {"may", "june"}),
    ],
)
def test_sessions_are_inferred_from_subdirectories(tmp_path, files, sessions):
    corpus = load_corpus(
        write_files(tmp_path, [f"{person}/{name}" for person in "ab" for name in files.split()])
    )
    assert set(map_sample_field(corpus, "session").values()) == sessions


def test_splits_and_background_people_are_parsed(tmp_path):
    names = "Train/a/1.png Train/_background/x/1.png val/a/1.png test/a/1.png _background/y.wav"
    corpus = load_corpus(write_files(tmp_path, f"{names} eval/1.png old/a/1.png"))
    assert {(sample.person, sample.split, sample.background) for sample in corpus.samples} == {
        ("a", "train", False),
        ("a", "dev", False),
        ("a", "test", False),
        ("_background/x", "train", True),
        ("_background/y", None, True),
    }
    assert corpus.notes == ["skipped directories that are not a split: old"]


def test_split_names_are_people_without_a_train_directory(tmp_path):
    assert list_people(load_corpus(write_files(tmp_path, "Dev/1.png Val/1.png")).samples) == (
        "Dev",
        "Val",
    )


def test_hidden_and_system_files_are_skipped_silently(tmp_path):
    ignored_files = "a/._1.png a/Thumbs.db a/notes.txt .git/x/1.png __MACOSX/a/1.png README.txt"
    corpus = load_corpus(write_files(tmp_path, f"a/1.png b/1.png {ignored_files}"))
    assert (list(map_sample_field(corpus, "person")), corpus.file_errors, corpus.notes) == (
        ["a/1", "b/1"],
        [],
        [],
    )


def test_special_characters_are_kept_in_names(tmp_path):
    special_name = "a, b [x] (é)=1"
    write_files(
        tmp_path,
        [
            f"{special_name}/subject01.happy",
            f"{special_name}/subject01.sad",
            f"{special_name}/bare",
            "007/1.PNG",
        ],
    )
    write_files(tmp_path, [unicodedata.normalize("NFD", f"{special_name}/2.png")])
    corpus = load_corpus(tmp_path)
    assert list_people(corpus.samples) == ("007", special_name)
    names = {
        "007/1",
        *(f"{special_name}/{name}" for name in ("subject01.happy", "subject01.sad", "bare", "2")),
    }
    assert set(map_sample_field(corpus, "person")) == names


def test_non_utf8_name_is_escaped(tmp_path):
    write_files(tmp_path, "a/1.wav b/1.wav")
    try:
        (tmp_path / "a").rename(tmp_path / "caf\udce9")
    except OSError:
        pytest.skip("this file system accepts only UTF-8 names")
    assert list_people(load_corpus(tmp_path).samples) == ("b", "caf\\xe9")


@pytest.mark.parametrize("wrapper", ["archive", "people/people", "photos/photos"])
def test_archive_wrapper_directory_is_ignored(tmp_path, wrapper):
    write_files(tmp_path / "plain", "a/1.png b/1.png")
    shutil.copytree(tmp_path / "plain", tmp_path / "zip" / wrapper)
    write_files(tmp_path / "zip", "__MACOSX/a/._1.png")
    assert load_corpus(tmp_path / "zip").fingerprint == load_corpus(tmp_path / "plain").fingerprint


@pytest.mark.parametrize(
    "files", ["a/1.png", "a/photos/1.png a/audio/1.wav", "a/day1/1.png a/day2/1.png"]
)
def test_single_person_is_not_treated_as_a_wrapper(tmp_path, files):
    corpus = load_corpus(write_files(tmp_path, files))
    assert list_people(corpus.samples) == ("a",)


def test_symbolic_links_are_followed_except_cycles(tmp_path):
    root = write_files(tmp_path / "root", "a/1.png")
    (root / "b").symlink_to(write_files(tmp_path / "elsewhere", "2.png"))
    for name, target in [("a/up", ".."), ("a/out", "../.."), ("a/me", "me"), ("b/back", root)]:
        (root / name).symlink_to(target)
    assert map_sample_field(load_corpus(root), "person") == {"a/1": "a", "b/2": "b"}


def test_unreadable_file_is_skipped_unless_it_is_a_persons_last(tmp_path):
    write_files(tmp_path, "a/1.png a/2.png b/1.png")
    (tmp_path / "a/2.png").write_bytes(b"")
    assert [str(error) for error in load_corpus(tmp_path).file_errors] == [
        f"{tmp_path}/a/2.png: the file is empty"
    ]
    (tmp_path / "b/1.png").write_bytes(b"")
    with pytest.raises(PersidError, match=r"no usable file is left for b\. .*empty"):
        load_corpus(tmp_path)


def test_person_without_a_usable_training_file_is_an_error(tmp_path):
    write_files(tmp_path, "train/a/1.png train/b/1.png dev/a/1.png dev/b/1.png dev/c/1.png")
    assert "unknown under protocol=holdout: c" in load_corpus(tmp_path).notes[0]
    (tmp_path / "train/b/1.png").write_bytes(b"")
    with pytest.raises(PersidError, match="no usable training file is left for b"):
        load_corpus(tmp_path)


def test_duplicate_is_kept_only_in_the_training_split(tmp_path):
    write_files(tmp_path, "train/a/1.png train/a/1.wav train/b/1.png dev/a/2.png")
    Image.open(tmp_path / "train/a/1.png").save(tmp_path / "dev/a/copy.bmp")
    soundfile.write(tmp_path / "dev/a/2.flac", *soundfile.read(tmp_path / "train/a/1.wav"))
    corpus = load_corpus(tmp_path)
    assert [(sample.name, sample.voice) for sample in corpus.samples if sample.split == "dev"] == [
        ("dev/a/2", None)
    ]
    assert ["a duplicate of" in error.cause for error in corpus.file_errors] == [True, True]
    assert not corpus.unreadable_file_errors


@pytest.mark.parametrize(
    "file_name",
    ["plain.jpg", "plain.gif", "double-size.png", "plain.mp3", "plain.opus", "bare.aac"],
)
def test_lossy_copy_is_a_duplicate_but_another_recording_is_not(tmp_path, file_name):
    demo = Demo(people=1, sessions=1, samples=3, seconds=3)
    directory = demo.write(tmp_path) / "person-01/session-1"
    first_sample = next(demo.generate_samples())
    if file_name in COLOR_WRITERS:
        COLOR_WRITERS[file_name](Image.fromarray(first_sample.face.array), directory / file_name)
    else:
        (LOSSY_WRITERS | DISTORTING_WRITERS)[file_name](
            first_sample.voice.array, directory / file_name
        )
    [error] = load_corpus(tmp_path).file_errors
    assert error.name == str(directory / file_name)
    assert error.cause.startswith(f"a duplicate of {directory / '1.'}")


def test_content_under_two_people_is_reported_and_skipped(tmp_path):
    write_files(tmp_path, "a/1.png a/2.png b/1.png")
    shutil.copy(tmp_path / "a/2.png", tmp_path / "b/2.png")
    corpus = load_corpus(tmp_path)
    assert list(map_sample_field(corpus, "person")) == ["a/1", "b/1"]
    assert ["the same content is under both" in error.cause for error in corpus.file_errors] == [
        True,
        True,
    ]


@pytest.mark.parametrize(
    ("files", "root", "message"),
    [
        ("", "absent", "no such directory"),
        ("notes.txt", ".", "no images or recordings"),
        ("1.png 2.png", ".", "not in a directory for each person"),
        ("1.png", "1.png", "not a directory"),
        ("b/1.png " + "a/" * 40 + "1.png", ".", "deeper than the limit of 32"),
    ],
)
def test_invalid_root_is_refused_with_its_cause(tmp_path, files, root, message):
    with pytest.raises(PersidError, match=message):
        load_corpus(write_files(tmp_path, files) / root)


def test_fingerprint_covers_every_field_that_affects_results(tmp_path):
    corpus = load_corpus(write_files(tmp_path, "a/1.png a/1.wav b/1.png"))
    first_sample, second_sample = corpus.samples
    changes = [
        {},
        {"person": "c"},
        {"session": "2"},
        {"split": "dev"},
        {"background": True},
        {"conditions": {"location": "car"}},
        {"face": second_sample.face},
        {"voice": first_sample.voice.get_segment(0, 0.1)},
    ]
    fingerprints = {
        replace(corpus, listed_samples=[replace(first_sample, **change), second_sample]).fingerprint
        for change in changes
    }
    assert len(fingerprints) == len(changes)


def test_sur_dataset_reads_the_class_layout(tmp_path):
    write_files(
        tmp_path, "train/2/f1_01_a.png train/10/m2_02_a.png dev/2/f1_04_a.png eval/eval_1.png"
    )
    assert open_dataset(tmp_path) == SurDataset(tmp_path)
    corpus = load_corpus(tmp_path, SurDataset)
    rows = {(sample.person, sample.session, sample.split) for sample in corpus.samples}
    assert rows == {("2", "01", "train"), ("10", "02", "train"), ("2", "04", "dev")}
    assert (corpus.target, corpus.notes) == (None, [])
    with pytest.raises(PersidError, match="dataset=folder"):
        load_corpus(tmp_path / "train", SurDataset)


def test_sur_dataset_reads_the_target_layout(tmp_path):
    write_files(
        tmp_path, "target_train/m1_01_a.png target_train/m1_02_a.png target_dev/m1_03_a.png"
    )
    write_files(
        tmp_path, [f"non_target_train/f{person_number}_01_a.png" for person_number in (2, 3, 4)]
    )
    write_files(tmp_path, "non_target_dev/f5_01_a.png eval/eval_1.png")
    corpus = open_dataset(tmp_path).load(Cache())
    assert (corpus.target, list_people(corpus.samples)) == ("target", ("target",))
    [fold] = Holdout().create_folds(corpus.samples, 0)
    assert {sample.person for sample in fold.train if sample.background} == {"f2", "f3", "f4"}
    assert {(sample.person, sample.background) for sample in fold.test} == {
        ("target", False),
        ("f5", True),
    }

    for name in ("target_dev", "non_target_dev"):
        shutil.rmtree(tmp_path / name)
    [fold] = Holdout().create_folds(load_corpus(tmp_path, SurDataset).samples, 0)
    target, impostor = fold.test
    assert target.session == "02"
    assert impostor.person not in {sample.person for sample in fold.train}


def test_open_dataset_selects_the_class_by_layout(tmp_path):
    write_files(tmp_path, "train/a/IMG_1_x.png train/b/1.png")
    assert open_dataset(tmp_path, detect=False) == DirectoryDataset(tmp_path, detect=False)
    (tmp_path / "manifest.csv").touch()
    assert isinstance(open_dataset(tmp_path), ManifestDataset)
    assert isinstance(open_dataset(tmp_path / "manifest.csv"), ManifestDataset)


@pytest.mark.parametrize(
    ("files", "people", "has_notes"),
    [
        ("Ann.jpg|Ann.wav|Bob Lee.png", ["Ann", "Bob Lee"], False),
        ("Ann (1).jpg|Ann (2).jpg|J. Doe.png", ["Ann", "Ann", "J. Doe"], False),
        ("Ann.jpg|Ann_2.jpg", ["Ann", "Ann"], True),
        ("guest-1.jpg|guest-2.jpg", ["guest-1", "guest-2"], True),
        ("Ann.jpg|Ann/1.jpg|Bob/may/1.jpg|notes.txt", ["Ann", "Ann", "Bob"], False),
        ("Ann.jpg|Bob/may/1.jpg|Bob/june/1.jpg", ["Ann", "Bob", "Bob"], False),
        ("Ann/1.jpg", ["Ann"], False),
        ("train/Ann/1.jpg|dev/Ann/2.jpg|poster.jpg", ["Ann", "Ann"], False),
    ],
)
def test_enrollment_samples_are_labeled_by_file_or_directory_name(
    tmp_path, files, people, has_notes
):
    samples, notes = list_enrollment_samples(write_files(tmp_path, files.split("|")))
    assert (sorted(sample.person for sample in samples), bool(notes)) == (people, has_notes)


def test_enrollment_samples_come_from_a_manifest_or_one_file(tmp_path):
    (write_files(tmp_path, "Ann.jpg") / "manifest.csv").write_text("person,image\nBob,Ann.jpg\n")
    listings = [
        list_enrollment_samples(tmp_path / name)[0] for name in ("", "manifest.csv", "Ann.jpg")
    ]
    assert [sample.person for [sample] in listings] == ["Bob", "Bob", "Ann"]


def test_directory_names_are_normalized_and_validated(tmp_path):
    write_files(tmp_path, ["Ann Lee/1.png", "Ann\u00a0Lee/2.png"])
    assert list_people(load_corpus(tmp_path).samples) == ("Ann Lee",)
    with pytest.raises(PersidError, match="control character; rename it"):
        load_corpus(write_files(tmp_path, ["a\tb/1.png"]))


def test_find_samples_names_probes_by_path_or_stem(tmp_path):
    write_files(tmp_path, "d/sub/1.png d/sub/1.wav d/2.png v.jpg v.wav e/v.png")
    paths = [tmp_path / name for name in ("d", "v.jpg", "v.wav", "v.wav", "e/v.png")]
    assert [sample.name for sample in find_samples(paths)] == ["2", "sub/1", "v", "v~2"]
    [sample] = find_samples([tmp_path / "d/2.png", tmp_path / "v.wav"], together=True)
    assert (sample.face.path.name, sample.voice.path.name) == ("2.png", "v.wav")
    assert [sample.name for sample in find_samples([tmp_path / "d"], together=True)] == ["2", "2"]


NAMES = st.tuples(
    st.text("aAé1 ,.[]~2'", min_size=1, max_size=4).filter(lambda stem: stem[0] != "."),
    st.sampled_from(["", ".png", ".PNG", ".jpg", ".wav", ".happy", ".png.png"]),
).map("".join)


@given(st.lists(NAMES, min_size=1, max_size=8))
def test_find_samples_puts_each_file_in_one_uniquely_named_sample(tmp_path_factory, names):
    directory = write_files(tmp_path_factory.mktemp("names"), names)
    samples = find_samples([directory])
    paths = [source.path for sample in samples for source in (sample.face, sample.voice) if source]
    assert sorted(paths) == sorted(directory.iterdir())
    assert len({sample.name for sample in samples}) == len(samples)


@pytest.mark.parametrize(
    ("name", "person_count", "sample_count"),
    [("brno31", 31, 248), ("orl", 40, 400), ("an4", 84, 1078)],
)
def test_real_corpora_load_without_skipped_files(corpora, name, person_count, sample_count):
    corpus = load_corpus(corpora / name)
    assert (len(list_people(corpus.samples)), len(corpus.samples)) == (person_count, sample_count)
    assert not corpus.file_errors
