"""Enrollment checks and gallery edits. Equal integers are the same person's face or voice."""

import copy
import json
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from inference import tones
from inference.mosaics import (
    create_face,
    create_model,
    create_photo,
    create_voice,
    write_photo,
    write_voice,
)
from PIL import Image

import persid
from persid import ConflictError, Model, NotFoundError, PersidError
from persid.media.sources import spool_to_file
from persid.store.model_directory import read_revision

NAMES = {1: "Ann", 2: "Bob", 3: "Cy"}


def create_photos(person, *variants):
    return [create_photo(person, variant=variant) for variant in variants]


def create_gallery(people=NAMES):
    model = create_model()
    for person in people:
        model.enroll(NAMES[person], create_photos(person, 0, 1))
    return model


def identify_people(model, *people):
    return [
        prediction.person
        for prediction in model.predict([create_photo(person, variant=9) for person in people])
    ]


def compute_scores(model):
    return [
        prediction.scores
        for prediction in model.predict([create_photo(person, variant=9) for person in range(1, 6)])
    ]


def get_suspect_ids(model):
    return [sample.id for sample in model.samples() if sample.suspect]


@pytest.fixture(scope="module")
def base_model():
    return create_gallery()


@pytest.fixture
def model(base_model):
    return copy.copy(base_model)


@pytest.fixture(autouse=True)
def fail_on_unexpected_warning():
    with warnings.catch_warnings(action="error", category=UserWarning):
        yield


def test_samples_record_provenance_and_survive_save(tmp_path):
    paths = [write_photo(tmp_path / f"{variant}.png", 1, variant=variant) for variant in range(2)]
    model = create_model().enroll("Ann", paths, create_voice(1))
    model.save(tmp_path / "model")
    first_face, second_face, voice = persid.load(tmp_path / "model").samples("Ann")
    assert [first_face.file, second_face.file, voice.file] == [*map(str, paths), None]
    assert (first_face.modality, first_face.box, first_face.suspect) == (
        "face",
        (192, 72, 96, 96),
        False,
    )
    assert first_face.similarity == second_face.similarity > 0.7 and voice.similarity is None
    assert json.loads(json.dumps(first_face.as_dict(), allow_nan=False))["id"] == first_face.id
    write_photo(paths[1], 2)
    assert [sample.is_file_unchanged() for sample in (first_face, second_face, voice)] == [
        True,
        False,
        False,
    ]


def test_enroll_refuses_another_persons_face(model):
    with pytest.raises(
        ConflictError, match=r"given as Ann, but identified as Bob.*--force"
    ) as error:
        model.enroll("Ann", create_photos(2, 5))
    assert error.value.other_person == "Bob"
    with pytest.raises(ConflictError):  # The new samples would outnumber Ann's samples.
        model.enroll("Ann", create_photos(2, 5, 6, 7))
    with pytest.warns(UserWarning, match="identified as Bob"):
        model.enroll("Ann", create_photos(2, 5), create_photos(1, 5))
    assert len(model.samples("Ann")) == 3 and not get_suspect_ids(model)


def test_enroll_refuses_second_name_together_with_its_voice(model):
    with pytest.raises(ConflictError, match=r"Annie, but identified as Ann.*merge"):
        model.enroll("Annie", create_photos(1, 5, 6), create_voice(1))
    assert model.people == ("Ann", "Bob", "Cy")


def test_enroll_accepts_lookalike_with_a_warning(model):
    outcomes = []
    for fraction in np.linspace(0.2, 0.45, 21):
        photo = Image.blend(create_photo(4), create_photo(1, variant=5), fraction)
        with warnings.catch_warnings(record=True, action="always") as records:
            try:
                copy.copy(model).enroll("Dee", photo)
            except ConflictError:
                outcomes.append("refused")
            else:
                outcomes.append(str(records[0].message)[:17] if records else "accepted")
    assert [key for key, _ in groupby(outcomes)] == ["accepted", "Dee resembles Ann", "refused"]


def test_enroll_with_force_leaves_other_scores_unchanged(model):
    expected = compute_scores(model)
    model.enroll("Twin", create_photos(1, 5), force=True)
    for scores, expected_scores in zip(compute_scores(model), expected, strict=True):
        assert {name: scores[name] for name in NAMES.values()} == pytest.approx(expected_scores)
    assert identify_people(model, 1)[0] in ("Ann", "Twin")


def test_enroll_marks_outlier_suspect_and_does_not_use_it(model):
    expected = compute_scores(model)
    with pytest.warns(UserWarning, match="marked suspect and is not used"):
        model.enroll("Ann", create_photos(4, 0))
    assert [sample.person for sample in model.samples() if sample.suspect] == ["Ann"]
    for scores, expected_scores in zip(compute_scores(model), expected, strict=True):
        assert scores == pytest.approx(expected_scores, abs=1e-4)


@pytest.mark.parametrize("by_id", [False, True])
def test_confirm_adds_outlier_to_the_template(model, by_id):
    with pytest.warns(UserWarning, match="suspect"):
        model.enroll("Ann", create_photos(4, 0, 1))
    if by_id:
        model.confirm("Ann", sample=get_suspect_ids(model))
    else:
        model.enroll("Ann", create_photos(4, 0, 1), confirm=True)
    assert identify_people(model, 1, 4) == ["Ann", "Ann"] and not get_suspect_ids(model)


def test_enroll_of_two_mismatched_photos_identifies_neither_until_one_is_removed(model):
    with pytest.warns(UserWarning, match="Dee cannot be identified by face"):
        model.enroll("Dee", create_photos(4, 0), create_photos(5, 0))
    assert identify_people(model, 1, 4, 5) == ["Ann", None, None]
    model.remove("Dee", sample=get_suspect_ids(model)[0])
    assert identify_people(model, 4, 5).count("Dee") == 1 and not get_suspect_ids(model)


def test_enroll_selects_face_by_number(model):
    photo = create_photo(1, 4, 5)
    [prediction] = model.predict(photo)
    model.enroll("Dee", photo, face=2)
    assert model.samples("Dee")[0].box == prediction.faces[1].box
    for face_number, inputs in ((0, [photo]), (4, [photo]), (1, [photo, create_photo(5)])):
        with pytest.raises(PersidError, match=r"^face "):
            model.enroll("Eve", inputs, face=face_number)


def test_enroll_takes_the_face_of_an_embedding_unless_its_file_changed(model, tmp_path):
    path = write_photo(tmp_path / "party.png", 1, 4, 5)
    _, second_row, third_row = model.embed(path)
    model.enroll("Dee", second_row)
    assert model.samples("Dee")[0].box == second_row.box[:4]
    write_photo(path, 1, 6, 7)
    with pytest.raises(persid.UnreadableFileError, match="changed"):
        model.enroll("Eve", third_row)


def test_enroll_skips_low_quality_face_and_predict_reports_it(corpora, weights):
    photo = Image.open(min((corpora / "lfw/people").glob("*/*.jpg")))
    pixelated_photo = photo.resize((36, 36), Image.Resampling.BOX).resize((252, 252), 0)
    with pytest.warns(UserWarning, match="quality is too low"):
        model = persid.new().enroll("Ann", photo, pixelated_photo)
    assert len(model.samples()) == len(model.metadata["trained_on"]["Ann"]) == 1
    [prediction] = model.predict(pixelated_photo)
    assert prediction.best is None and "quality is too low" in prediction.notes[0]


@settings(max_examples=8)
@given(st.permutations(range(3)))
def test_corrected_gallery_scores_exactly_as_a_correct_one(base_model, order):
    model = create_model().enroll("Ann", create_photos(1, 0)).enroll("Bobb", create_photos(2, 0, 1))
    model.enroll("Cy", create_photos(3, 0, 1)).enroll("Annie", create_photos(1, 1), force=True)
    with pytest.warns(UserWarning, match="suspect"):
        model.enroll("Cy", create_photos(4, 0))
    corrections = [
        lambda: model.merge("Ann", "Annie"),
        lambda: model.rename("Bobb", "Bob"),
        lambda: model.remove("Cy", sample=get_suspect_ids(model)),
    ]
    for index in order:
        corrections[index]()
    assert compute_scores(model) == compute_scores(base_model)
    assert model.samples() == base_model.samples()
    assert model.metadata == base_model.metadata


def test_remove_sample_deletes_all_of_its_data(model, tmp_path):
    revision = read_revision(model.save(tmp_path / "model"))
    model.enroll("Ann", write_photo(tmp_path / "secret.png", 1, variant=5)).save()
    [sample_id] = [sample.id for sample in model.samples() if sample.file]
    assert read_revision(model.remove("Ann", sample=sample_id).save()) == revision
    assert len(list(model.directory.glob("arrays-*"))) == 1


def test_remove_of_last_sample_removes_the_person(model):
    model.remove("Bob", sample=[sample.id for sample in model.samples("Bob")])
    assert model.people == tuple(model.metadata["trained_on"]) == ("Ann", "Cy")


@pytest.mark.parametrize(
    ("edit", "error_type", "message"),
    [
        (lambda model: model.rename("Ann", " Bob"), ConflictError, "already has.*merge"),
        (lambda model: model.rename("Ann", "Ann"), PersidError, "already has that name"),
        (lambda model: model.rename("Eve", "Bob"), NotFoundError, "no person named Eve"),
        (lambda model: model.rename("Ann", ""), PersidError, "name"),
        (lambda model: model.rename("Anne", "Eve"), NotFoundError, "did you mean Ann"),
        (lambda model: model.merge("Ann", "Ann"), PersidError, "two different names"),
        (lambda model: model.merge("Ann", "Eve"), NotFoundError, "no person named Eve"),
        (lambda model: model.samples("x" * 999), NotFoundError, "^.{0,300}$"),
        (lambda model: model.remove("Ann", sample="x" * 999), NotFoundError, "^.{0,300}$"),
        (lambda model: model.remove("Ann", sample=model.samples("Bob")[0].id), NotFoundError, "ID"),
        (lambda model: model.reload(), PersidError, "never been saved"),
    ],
)
def test_invalid_edit_raises_and_changes_nothing(model, base_model, edit, error_type, message):
    with pytest.raises(error_type, match=message):
        edit(model)
    assert model.recognizer is base_model.recognizer


def test_model_trained_from_scratch_explains_why_it_has_no_samples():
    model = Model(tones.ToneRecognizer.from_people("2", "10"))
    for edit in (
        model.samples,
        lambda: model.merge("2", "10"),
        lambda: model.remove("2", sample="0"),
    ):
        with pytest.raises(PersidError, match="trained from scratch"):
            edit()


def test_model_trained_from_scratch_refuses_another_persons_face():
    model = Model(tones.ToneRecognizer.from_people("2", "10"))
    with pytest.raises(ConflictError, match="identified as 2"):
        model.enroll("b", tones.create_face("2"))
    assert "b" in model.enroll("b", tones.create_face("2"), force=True).people


def test_edits_from_threads_are_all_kept(tmp_path):
    model = create_model()
    model.save(tmp_path)

    def enroll_person(person):
        model.enroll(str(person), create_face(person), detect=False, force=True).save()
        return model.predict(create_face(person, variant=1), detect=False)[0].person

    with ThreadPoolExecutor(4) as executor:
        names = tuple(executor.map(enroll_person, range(12)))
    assert names == model.people == persid.load(tmp_path).people == tuple(map(str, range(12)))


def test_save_applies_every_kind_of_edit_to_another_writers_model(model, tmp_path):
    model.save(tmp_path)
    writers = [persid.load(tmp_path) for _ in range(4)]
    writers[0].rename("Cy", "Cyril")
    writers[1].remove("Bob", sample=model.samples("Bob")[0].id)
    writers[2].enroll("Dee", create_photos(4, 0))
    writers[3].enroll("Annie", create_photos(1, 5), force=True).merge("Ann", "Annie")
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(Model.save, writers))
    people = [sample.person for sample in model.remove("Ann").reload().samples()]
    assert people == ["Ann", "Ann", "Ann", "Bob", "Cyril", "Cyril", "Dee"]


def test_save_keeps_a_model_that_a_newer_version_saved_after_loading(model, tmp_path):
    manifest_path = model.save(tmp_path) / "model.json"
    manifest_path.write_text(newer_manifest := json.dumps({"persid_format": 99}))
    with pytest.raises(persid.PersidError, match="from a newer persid"):
        model.rename("Cy", "Cyril").save()
    assert manifest_path.read_text() == newer_manifest


def test_model_with_unsaved_edits_can_be_pickled(model):
    restored_model = pickle.loads(pickle.dumps(model.rename("Ann", "Anna")))
    assert identify_people(restored_model.remove("Bob"), 1, 2) == ["Anna", None]


def test_predict_lists_second_speaker_of_a_recording():
    model = create_model().enroll("Ann", create_voice(1)).enroll("Bob", create_voice(2))
    dialogue = np.concatenate([create_voice(1, 6), create_voice(None), create_voice(2, 4)])
    dialogue_prediction, monologue_prediction = model.predict(dialogue, create_voice(1, 9))
    assert dialogue_prediction.people == ("Ann", "Bob")
    assert [track.person for track in dialogue_prediction.tracks] == ["Ann", "Bob"]
    assert (monologue_prediction.people, monologue_prediction.tracks) == (("Ann",), ())


@pytest.mark.parametrize("second_speaker", [2, 4], ids=["enrolled", "unknown"])
def test_enroll_skips_a_conversation_of_a_new_person(second_speaker):
    model = create_model().enroll("Bob", create_voice(2))
    turns = create_voice(3, 6), create_voice(None), create_voice(second_speaker, 4)
    with pytest.warns(match="Skipped .* several speakers"), pytest.raises(PersidError):
        model.enroll("Cy", dialogue := np.concatenate(turns))
    [sample] = copy.copy(model).enroll("Cy", dialogue, speaker="speaker-1").samples("Cy")
    assert (sample.start, sample.end) == pytest.approx((0, 6), abs=0.3)
    assert model.enroll("Cy", dialogue, force=True).people == ("Bob", "Cy")


def test_enroll_selects_the_turns_that_match_another_recording():
    dialogue = np.concatenate([create_voice(2, 6), create_voice(None), create_voice(1, 4)])
    with pytest.warns(match="only the turns that match Ann"):
        model = create_model().enroll("Ann", dialogue, create_voice(1, 5))
    [excerpt] = [sample for sample in model.samples() if sample.end]
    assert (excerpt.start, excerpt.end) == pytest.approx((7, 11), abs=0.3)
    assert model.predict(create_voice(2))[0].person is None


def test_enroll_records_no_file_for_a_speaker_of_an_upload(tmp_path):
    with write_voice(tmp_path / "talk.wav", 1, seconds=4).open("rb") as file:
        upload = spool_to_file(file, "talk.wav")
    [sample] = create_model().enroll("Ann", upload, speaker="speaker-1").samples()
    assert sample.file is None


def test_predict_identifies_a_person_who_is_most_names_of_the_gallery():
    model = create_model().enroll("Bob", create_photo(2))
    for variant in range(4):
        model.enroll(f"Ann {variant}", create_photo(1, variant=variant), force=True)
    ann_name, bob_name, impostor_name = identify_people(model, 1, 2, 3)
    assert (ann_name[:3], bob_name, impostor_name) == ("Ann", "Bob", None)


def test_new_keeps_one_name_if_every_directory_is_one_person(tmp_path, monkeypatch):
    monkeypatch.setattr("persid.inference.api.create_pretrained_model", create_model)
    for variant in range(4):
        write_photo(tmp_path / f"Ann {variant}/photo.png", 1, variant=variant)
    with pytest.warns(match="but identified as Ann"):
        model = persid.new(people=tmp_path)
    assert model.people == ("Ann 0",)
