import dataclasses
import json
import pickle

import numpy as np
import pytest
import torch
from inference.tones import (
    PatchDetector,
    ToneRecognizer,
    create_face,
    create_noise,
    create_photo,
    create_silence,
    create_voice,
    write_sample,
)
from PIL import Image

import persid
from persid.core.errors import PersidError
from persid.detection.detectors import Detectors
from persid.inference.model import Model


@pytest.fixture
def model():
    return Model(ToneRecognizer.from_people("2", "10"))


def list_identities(predictions):
    return [prediction.person for prediction in predictions]


def test_predict_pairs_files_with_one_stem(model, tmp_path):
    write_sample(tmp_path / "visitor", "10")
    files = (str(tmp_path / "visitor.png"), tmp_path / "visitor.wav")
    [prediction] = model.predict(*files)
    assert (prediction.sample, prediction.person) == ("visitor", "10")
    assert prediction.files == tuple(map(str, files))
    modality_scores = [model.predict(files, only=only)[0].score for only in ("face", "voice")]
    assert prediction.score == pytest.approx(sum(modality_scores))


def test_predict_accepts_arrays_tensors_and_pil_images(model):
    narrowband_waveform = create_voice("10", 1)[::2]
    inputs = [
        create_face("2"),
        Image.fromarray(create_face("10")),
        torch.tensor(create_voice("2", 1)),
        (narrowband_waveform, 8000),
    ]
    assert list_identities(model.predict(*inputs)) == ["2", "10"] * 2
    assert list_identities(model.predict(inputs)) == ["2", "10"] * 2
    assert list_identities(model.predict(narrowband_waveform, rate=8000)) == ["10"]


def test_predict_identifies_impostor_only_in_closed_set(model):
    [open_prediction], [closed_prediction] = (
        model.predict(create_face(None), closed_set=closed_set) for closed_set in (False, True)
    )
    assert (open_prediction.person, open_prediction.closed_set, open_prediction.threshold) == (
        None,
        False,
        3,
    )
    assert (closed_prediction.person, closed_prediction.closed_set) == (open_prediction.best, True)


def test_predict_gives_silence_no_score_in_closed_set(model):
    [prediction] = model.predict(create_silence(1), closed_set=True)
    assert prediction.best is prediction.person is prediction.score is None
    assert prediction.notes and not prediction.errors and prediction.scores == {}


def test_predict_without_calibration_ignores_noise_and_blank_image():
    model = Model(ToneRecognizer.from_people("2", "10", calibrated=False))
    blank_image = np.full((80, 80, 3), 128, np.uint8)
    predictions = model.predict(create_noise(2) / 10, blank_image, create_face("2"))
    assert list_identities(predictions) == [None, None, "2"]


def test_predict_together_averages_within_each_modality(model):
    inputs = [create_face("2"), create_face("10"), create_voice("2", 1)]
    first_face_score, second_face_score, voice_score = (
        prediction.scores["2"] for prediction in model.predict(*inputs)
    )
    [pooled_prediction] = model.predict(*inputs, together=True)
    assert pooled_prediction.scores["2"] == pytest.approx(
        (first_face_score + second_face_score) / 2 + voice_score
    )


def test_predict_batches_are_bounded_and_do_not_affect_results(model, monkeypatch):
    inputs = [create_face(person) for person in ("2", "10", None, "2", "10")]
    expected, batch_sizes, original_score = model.predict(inputs), [], ToneRecognizer.score

    def record_batch_size(self, samples, context):
        batch_sizes.append(len(samples))
        return original_score(self, samples, context)

    monkeypatch.setattr("persid.inference.inputs._BATCH_SIZE", 2)
    # A second thread enables prefetching.
    monkeypatch.setattr("persid.core.parallel.get_thread_count", lambda: 2)
    monkeypatch.setattr(ToneRecognizer, "score", record_batch_size)
    assert model.predict(inputs) == expected
    assert batch_sizes == [2, 2, 1]


def test_predict_lists_every_face_of_a_photo():
    model = Model(ToneRecognizer.from_people("2", "10"), detectors=Detectors(PatchDetector()))
    group_photo = create_photo(("2", 20, 50), (None, 400, 40), ("10", 200, 80))
    [prediction] = model.predict(group_photo)
    assert (prediction.person, prediction.people) == ("10", ("10", "2"))
    assert list_identities(prediction.faces) == ["10", "2", None]
    assert prediction.faces[0].box == (200, 80, 80, 80)
    assert model.predict(group_photo, detect=False)[0].faces == ()
    [pooled_prediction] = model.predict(create_photo(("2", 200, 80)), group_photo, together=True)
    assert (pooled_prediction.person, pooled_prediction.people) == (None, ("2", "10"))


def test_prediction_scores_are_a_lazily_built_dict(model):
    [prediction] = model.predict(create_face("2"))
    assert not isinstance(vars(prediction)["scores"], dict)
    restored_prediction = pickle.loads(pickle.dumps(prediction))
    assert json.loads(json.dumps(prediction.scores)).keys() == {"2", "10"}
    assert (
        restored_prediction == prediction
        and dataclasses.asdict(restored_prediction)["scores"] == prediction.scores
    )


@pytest.mark.parametrize("closed_set", [False, True])
@pytest.mark.parametrize(
    ("speaker", "voice_person", "people"), [("10", "10", ("2", "10")), ("b", None, ("2",))]
)
def test_face_with_another_voice_is_a_conflict(speaker, voice_person, people, closed_set):
    model = Model(ToneRecognizer.from_people("2", "10", fused=True, threshold=-1.0))
    inputs, options = (
        (create_face("2"), create_voice(speaker, 1)),
        {"together": True, "closed_set": closed_set},
    )
    [prediction] = model.predict(*inputs, **options)
    assert (prediction.conflict, prediction.person, prediction.people) == (True, None, people)
    assert list_identities(prediction.members.values()) == ["2", voice_person]
    for name in model.people:
        [claim] = model.verify(name, *inputs, **options).claims
        assert claim.conflict and not claim.accepted


def test_face_with_matching_or_missing_voice_is_no_conflict():
    model = Model(ToneRecognizer.from_people("2", "10", fused=True))
    for inputs in ([create_face("2"), create_voice("2", 1)], [create_face("2")]):
        [prediction] = model.predict(inputs, together=True)
        assert (prediction.conflict, prediction.person, prediction.people) == (False, "2", ("2",))
    assert prediction.as_dict()["members"]["voice"] == {"best": None, "person": None, "score": None}


def test_verify_together_keeps_conflict_of_one_file():
    model = Model(ToneRecognizer.from_people("2", "10", fused=True))
    voices = [create_voice("2", 1), create_voice("2", 2), create_voice("2", 3)]
    assert model.verify("2", create_face("2"), voices, together=True)
    assert not model.verify("2", create_face("2"), voices, create_voice("b", 1), together=True)


def test_stranger_rate_applies_to_one_call_and_needs_calibration(model):
    assert list_identities(model.predict(create_face("2"), stranger_rate=1e-9)) == [None]
    assert list_identities(model.predict(create_face("2"))) == ["2"]
    with pytest.raises(PersidError, match="require a calibrated model"):
        Model(ToneRecognizer.from_people("2", "10", calibrated=False)).predict(
            create_face("2"), stranger_rate=0.1
        )


def test_predict_notes_photo_without_face(model):
    [prediction] = model.predict(np.full((240, 400, 3), 128, np.uint8))
    assert (prediction.person, prediction.errors) == (None, ())
    assert "no face" in prediction.notes[0]


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ((), {}, "inputs must contain"),
        ((None,), {}, "expected a path"),
        (("x",), {"only": "ear"}, "got 'ear'"),
        (("x",), {"only": np.zeros(999)}, "^only must be face or voice, got (?s:.{0,40})$"),
        (("x",), {"device": "tpu"}, "got 'tpu'"),
    ],
)
def test_predict_rejects_invalid_arguments(model, inputs, options, message):
    with pytest.raises(PersidError, match=message):
        model.predict(*inputs, **options)


def test_verify_uses_verification_threshold_and_requires_every_sample(tmp_path):
    model = Model(ToneRecognizer.from_people("2", "10", threshold=20.0))
    assert list_identities(model.predict(create_face("2"))) == [None]
    assert model.verify("2", create_face("2"))
    assert not model.verify("10", create_face("2"))
    assert not model.verify("2", create_silence(1))
    assert not model.verify("2", create_face("2"), create_face("10"))
    assert not model.verify("2", create_face("2"), tmp_path / "missing.wav", together=True)


def test_verify_without_calibration_needs_closed_set():
    model = Model(ToneRecognizer.from_people("2", "10", calibrated=False))
    with pytest.raises(PersidError, match="not calibrated"):
        model.verify("2", create_face("2"))
    assert model.verify("2", create_face("2"), closed_set=True)
    assert not model.verify("10", create_face("2"), closed_set=True)
    with pytest.raises(PersidError, match="would accept every claim; got 1"):
        model.remove("10").verify("2", create_face("b"), closed_set=True)


def test_edits_reach_the_directory_only_on_save(model, tmp_path):
    model.save(tmp_path)
    model.enroll("Zoe\u0308", create_face("b"), create_voice("b", 1)).remove("10")
    assert persid.load(tmp_path).people == ("2", "10")
    model.save()
    predictions = persid.load(tmp_path).predict(create_voice("b", 2), create_face("10"))
    assert list_identities(predictions) == ["Zo\xeb", None]
    model.remove("Zoe\u0308").save()
    assert "Zo" not in (tmp_path / "model.json").read_text()


def test_enroll_takes_content_once_and_for_one_person(model):
    recognizer = model.enroll("b", create_face("b")).recognizer
    with pytest.warns(UserWarning, match="already enrolled") as records:
        assert model.enroll("b", create_face("b")).recognizer is recognizer
    assert records[0].filename == __file__
    with pytest.raises(PersidError, match="already enrolled as b"):
        model.enroll("c", create_face("b"), force=True)
    assert "c" in model.remove("b").enroll("c", create_face("b")).people


@pytest.mark.filterwarnings("ignore:.*image-1")
def test_enroll_selects_face_of_group_photo():
    model = Model(ToneRecognizer.from_people("2"), detectors=Detectors(PatchDetector()))
    with pytest.raises(PersidError, match="no usable"):  # No face dominates.
        model.enroll("b", create_photo(("b", 100, 80), ("10", 300, 80)))
    group_photo = create_photo(("2", 20, 50), ("b", 200, 90))
    # The first call selects the dominant face, and the second call the known face.
    model.enroll("b", group_photo).enroll("2", group_photo)
    assert list_identities(
        model.predict(create_photo(("b", 0, 80)), create_photo(("2", 0, 80)))
    ) == ["b", "2"]
    assert [len(hashes) for hashes in model.metadata["trained_on"].values()] == [1, 1]
    with pytest.raises(PersidError, match="identified as b"):
        model.enroll("10", create_photo(("10", 20, 50), ("b", 200, 90)))
    with pytest.raises(PersidError, match="no usable"):
        model.enroll("10", create_photo())


@pytest.mark.parametrize(
    ("name", "input_value", "message"),
    [
        (" ", create_face("b"), "name"),
        ("a\nb", create_face("b"), "name"),
        ("b", create_silence(1), "no usable"),
        ("b", "missing.wav", "no such file"),
    ],
)
@pytest.mark.filterwarnings("ignore:audio-1")
def test_failed_enroll_changes_nothing(model, name, input_value, message):
    with pytest.raises(PersidError, match=message):
        model.enroll(name, input_value)
    assert (model.people, model.metadata) == (("2", "10"), {})


def test_remove_refuses_unknown_name_and_last_person(model):
    with pytest.raises(PersidError, match="did you mean 10"):
        model.remove("100")
    with pytest.raises(PersidError, match="only person"):
        model.remove("10").remove("2")


def test_save_of_stale_model_keeps_other_writers_edits(model, tmp_path):
    model.save(tmp_path / "model")
    persid.load(tmp_path).enroll("b", create_voice("b", 1)).save(tmp_path)
    model.save()
    assert model.people == persid.load(tmp_path).people == ("2", "10", "b")


def test_evaluate_uses_test_split_and_reports_training_overlap(model, tmp_path):
    for person in ("2", "10", "b"):
        write_sample(tmp_path / "train" / person / "a", person)
        write_sample(tmp_path / "dev" / person / "a", person, seconds=2)
    evaluation = model.enroll("b", tmp_path / "train/b").evaluate(tmp_path)
    assert (evaluation.metrics["accuracy"]["mean"], len(evaluation.table)) == (1, 3)
    assert evaluation.corpus.notes[-1] == "only the dev split was tested"
    notes = model.evaluate(tmp_path / "train").corpus.notes
    assert "1 of the 3 samples were in training" in notes[-1]
