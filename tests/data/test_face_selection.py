"""In most of these tests a face is a letter. Equal letters have equal embeddings."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from persid.core.cache import Cache
from persid.core.hashing import compute_file_digest
from persid.core.sample import Box, ImageSource, Modality, Sample
from persid.data import face_selection
from persid.data.demo import Demo
from persid.data.directory_dataset import DirectoryDataset
from persid.data.face_hints import write_face_hints
from persid.data.face_selection import select_labeled_faces
from persid.detection.detectors import DEFAULT_DETECTORS, Detectors
from persid.detection.yunet import YuNet


def embed_letters(faces, cache):
    return np.eye(26, dtype=np.float32)[[int(face.box.left) for face in faces]]


@pytest.fixture
def letter_encoder(monkeypatch):
    monkeypatch.setattr(face_selection, "embed_faces", embed_letters)


def get_letter(face):
    return chr(ord("a") + int(face.box.left))


def create_photo(person, letters, digest, path=None):
    """Return a sample with a face for each of `letters`. A capital letter is a dominant face."""
    first_face, *other_faces = (
        ImageSource(
            digest,
            path,
            box=Box(ord(letter.lower()) - ord("a"), 0, 1, 1),
            landmarks=((0, 0),) * 5,
            prominence=2 if letter.isupper() else 1,
        )
        for letter in letters
    )
    return Sample(digest, person, replace(first_face, other_faces=tuple(other_faces)))


def select_letters(photos, identify_faces=None):
    """Return the letter that is selected for `a` in each photo, or `-`, and the note count."""
    samples = [create_photo("a", letters, str(index)) for index, letters in enumerate(photos)]
    selected_samples, notes = select_labeled_faces(samples, Cache(), identify_faces)
    letters = {sample.name: get_letter(sample.face) for sample in selected_samples}
    return "".join(letters.get(sample.name, "-") for sample in samples), len(notes)


@pytest.mark.parametrize(
    ("photos", "expected_letters", "note_count"),
    [
        ("a Ba cda", "aaa", 0),  # Agreement takes precedence over dominance.
        ("Ba ca dea", "aaa", 0),  # No photo has a single face.
        ("Ab", "a", 1),
        ("ab", "-", 1),
        ("ab ba Ab", "--a", 3),  # Two people who always appear together.
        ("a ab bc", "aa-", 1),  # A recurring companion is not selected.
    ],
)
def test_select_labeled_faces_prefers_agreement_then_dominance(
    letter_encoder, photos, expected_letters, note_count
):
    assert select_letters(photos.split()) == (expected_letters, note_count)


def test_select_labeled_faces_prefers_face_that_model_identifies(letter_encoder):
    assert select_letters(
        ["Ba"], lambda samples: [get_letter(sample.face) for sample in samples]
    ) == ("a", 0)


def test_select_labeled_faces_prefers_face_hint(letter_encoder, tmp_path):
    (path := tmp_path / "party.jpg").write_bytes(b"photo")
    write_face_hints(tmp_path, {compute_file_digest(path): [Box(2, 0, 1, 1)]})
    [sample], notes = select_labeled_faces([create_photo("Cy", "Abc", "party", path)], Cache())
    assert (get_letter(sample.face), notes) == ("c", [])


def test_select_labeled_faces_shares_a_photo_but_not_a_face(letter_encoder):
    shared_photos = [create_photo(person, "Ab", "both") for person in "ab"]
    assert not select_labeled_faces(shared_photos, Cache()).samples
    portraits = [create_photo(person, person, person) for person in "ab"]
    samples = select_labeled_faces([*portraits, *shared_photos], Cache()).samples
    assert [get_letter(sample.face) for sample in samples] == [*"abab"]


@given(st.lists(st.sets(st.sampled_from("bcdef")), max_size=8), st.randoms())
def test_select_labeled_faces_finds_person_given_one_portrait(other_faces_by_photo, generator):
    photos = [
        generator.sample([*sorted(other_letters), "a"], len(other_letters) + 1)
        for other_letters in [set(), *other_faces_by_photo]
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(face_selection, "embed_faces", embed_letters)
        assert select_letters(photos) == ("a" * len(photos), 0)


def test_select_labeled_faces_overrides_dominant_face_of_real_photo(corpora, weights, tmp_path):
    def open_face(person, photo_number):
        return Image.open(corpora / f"orl/s{person}/{photo_number}.pgm")

    def list_left_side_flags(samples):
        return [sample.face.box.left < 100 for sample in samples if sample.name.endswith("both")]

    group_photo = Image.new("L", (500, 300), 60)
    group_photo.paste(open_face(1, 1).resize((184, 224)), (160, 40))
    group_photo.paste(open_face(2, 1), (10, 90))
    for person in (1, 2):
        (tmp_path / str(person)).mkdir()
        open_face(person, 2).save(tmp_path / f"{person}/alone.png")
        group_photo.save(tmp_path / f"{person}/both.png")
    samples = DirectoryDataset(tmp_path).load(Cache(), Detectors(YuNet())).samples
    assert list_left_side_flags(samples) == [False, False]
    assert list_left_side_flags(select_labeled_faces(samples, Cache()).samples) == [False, True]


def test_dataset_skips_unused_modality_and_keeps_fingerprint(tmp_path, monkeypatch):
    Demo(people=2, sessions=1, seconds=0.5).write(tmp_path)
    next(tmp_path.rglob("*.png")).unlink()
    full_corpus = DirectoryDataset(tmp_path).load(Cache())
    monkeypatch.setattr("persid.detection.preprocessing.index_audio_file", None)
    face_detectors = DEFAULT_DETECTORS.restrict_modalities([Modality.FACE])
    face_corpus = DirectoryDataset(tmp_path, detect=False).load(Cache(), face_detectors)
    assert (len(face_corpus.samples), len(face_corpus.unread_samples)) == (3, 1)
    assert face_corpus.fingerprint == full_corpus.fingerprint
