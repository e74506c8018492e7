from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter
from trainers import build_small_trainer

from persid.augment.audio import AudioAugment
from persid.augment.rng import create_generator
from persid.calibration.calibrated_trainer import CalibratedTrainer
from persid.calibration.fusion import Fusion
from persid.calibration.llr import Calibration
from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.core.interfaces import ModelTrainer
from persid.core.sample import AudioSource, ImageSource, Modality, Sample
from persid.core.scores import Scores
from persid.data.demo import Demo
from persid.media.speech_segments import get_speech_duration

CONTEXT = RunContext()
FACE, VOICE = Modality
SAMPLES = Demo(people=15, sessions=3, samples=2, seconds=2).load().samples
PROBES = [sample for sample in SAMPLES if sample.session == "session-3"]
TRAINER = build_small_trainer("fusion")


def select_training_samples(person_count):
    last_person = f"person-{person_count:02}"
    return [
        sample
        for sample in SAMPLES
        if sample.session != "session-3" and sample.person <= last_person
    ]


def compute_accuracy(model):
    probes = [probe for probe in PROBES if probe.person in model.people]
    predictions = np.take(model.people, model.score(probes, CONTEXT).get_top_indices())
    return np.mean(predictions == [probe.person for probe in probes])


@pytest.fixture(scope="module")
def model():
    return TRAINER.fit(select_training_samples(13), CONTEXT)


@pytest.fixture(scope="module")
def extended_model(model):
    new_samples = [
        sample for sample in select_training_samples(15) if sample.person not in model.people
    ]
    return model.enroll(new_samples, CONTEXT)


def test_fusion_sums_llrs_of_available_members(model):
    fused_scores = model.score(PROBES, CONTEXT)
    np.testing.assert_allclose(
        fused_scores.values,
        sum(member_scores.values for member_scores in fused_scores.members.values()),
    )
    face_only_scores = model.score([probe.select_modality(FACE) for probe in PROBES], CONTEXT)
    np.testing.assert_allclose(face_only_scores.values, fused_scores.members["face"].values)
    assert np.isnan(face_only_scores.members["voice"].values).all()


def test_score_multimodal_embeddings_sums_members_and_skips_nan_rows(model):
    vectors = {key: encoder.encode(PROBES[:2], CONTEXT) for key, encoder in model.encoders.items()}
    vectors[VOICE][1] = np.nan
    seconds = [get_speech_duration(probe.voice) for probe in PROBES[:2]]
    face, voice = (model.score_embeddings(key, vectors[key], seconds).values for key in Modality)
    fused_scores = model.score_multimodal_embeddings(vectors, seconds)
    np.testing.assert_allclose(fused_scores.values, [face[0] + voice[0], face[1]])


def test_identification_threshold_follows_gallery_size(model, extended_model):
    reduced_thresholds, original_thresholds, extended_thresholds = (
        recognizer.describe_thresholds()["thresholds"]["face+voice"]
        for recognizer in (model.remove(*model.people[:5]), model, extended_model)
    )
    assert reduced_thresholds["name"] < original_thresholds["name"] < extended_thresholds["name"]
    assert (
        extended_thresholds["verify"] == original_thresholds["verify"] < reduced_thresholds["name"]
    )
    assert "13 people held out" in original_thresholds["basis"]
    assert (
        model.score(PROBES, CONTEXT).identification_thresholds.min() == original_thresholds["name"]
    )


def test_mismatch_margin_raises_threshold_and_preserves_ranking(extended_model):
    scores = extended_model.score(PROBES, CONTEXT)
    for name, member in extended_model.members.items():
        raw_ranking = member.score(PROBES, CONTEXT).values.argsort()
        np.testing.assert_array_equal(scores.members[name].values.argsort(), raw_ranking)
    base_threshold = extended_model.describe_thresholds()["thresholds"]["face"]["verify"]
    assert (scores.verification_thresholds[:, -2:] > base_threshold).all()


def test_margins_in_scores_gives_same_member_decisions(extended_model):
    current_scores = extended_model.score(PROBES, CONTEXT)
    migrated_scores = replace(extended_model, margins_in_scores=True).score(PROBES, CONTEXT)
    assert np.ptp(migrated_scores.verification_thresholds) == 0
    assert (migrated_scores.values < current_scores.values - 0.1).any()
    for name, scores in current_scores.members.items():
        expected = migrated_scores.members[name].get_accepted_mask()
        np.testing.assert_array_equal(scores.get_accepted_mask(), expected)


@pytest.mark.parametrize("model_name", ["face_svm", "voice_svm", "voice_pnn"])
def test_calibration_preserves_raw_scores_of_uncalibrated_model(model_name):
    samples = select_training_samples(4)
    [member] = build_small_trainer(model_name).fit(samples, CONTEXT).members.values()
    uncalibrated_model = build_small_trainer(model_name, "calibration=none").fit(samples, CONTEXT)
    expected = uncalibrated_model.score(PROBES, CONTEXT).values
    np.testing.assert_allclose(member.score(PROBES, CONTEXT).values, expected, atol=2e-3)


def test_rename_preserves_scores_and_thresholds(extended_model):
    renamed_model = extended_model.rename("person-15", "Ann")
    assert renamed_model.people == ("Ann", *extended_model.people[:-1])
    assert not any("person-15" in name for name in renamed_model.members["voice"].backend.templates)
    original_scores, renamed_scores = (
        recognizer.score(PROBES, CONTEXT) for recognizer in (extended_model, renamed_model)
    )
    for name in ("values", "identification_thresholds"):
        expected = np.roll(getattr(original_scores, name), 1, axis=1)
        np.testing.assert_allclose(getattr(renamed_scores, name), expected, atol=1e-3)


def test_higher_stranger_rate_identifies_more_probes(model):
    voices = [probe.select_modality(VOICE) for probe in PROBES]
    strict_indices, lenient_indices = (
        model.with_target_rates(stranger_rate).score(voices, CONTEXT).get_identified_indices()
        for stranger_rate in (1e-4, 0.3)
    )
    assert (strict_indices >= 0).sum() < (lenient_indices >= 0).sum()


def test_target_rate_outside_unit_interval_is_rejected(model):
    with pytest.raises(PersidError, match=r"claim_rate must be in the range \(0, 1\), got 5"):
        model.with_target_rates(claim_rate=5)


@pytest.mark.parametrize(("blur_radius", "is_accepted"), [(0, False), (6, True)])
def test_conflict_requires_high_quality_face(blur_radius, is_accepted):
    def create_member(modality, z_score):
        scores = Scores(("Ann",), np.array([[z_score]]))
        return SimpleNamespace(
            people=("Ann",),
            inputs={modality},
            encoders={},
            score=lambda *_: scores,
            impostor_means=0,
        )

    members = {"face": create_member(FACE, 0.0), "voice": create_member(VOICE, 8.0)}
    fusion = Fusion(members, dict.fromkeys(members, Calibration()))
    image = Image.fromarray(PROBES[0].face.array).filter(ImageFilter.GaussianBlur(blur_radius))
    probe = replace(PROBES[0], face=ImageSource.from_array(np.asarray(image)))
    scores = fusion.score([probe], CONTEXT)
    assert scores.values > scores.identification_thresholds
    assert scores.get_accepted_mask() == is_accepted
    assert (scores.get_identified_indices() == 0) == ~scores.conflicts == is_accepted


def test_small_gallery_identifies_few_impostors():
    small_model = TRAINER.fit(select_training_samples(3), CONTEXT)
    similar_people = ("person-07", "person-08", "person-09")  # The demo gives them the same voices.
    impostors = [
        probe for probe in PROBES if probe.person not in (*small_model.people, *similar_people)
    ]
    assert (small_model.score(impostors, CONTEXT).get_identified_indices() >= 0).mean() < 0.1


def test_remove_deletes_cohort_entry_and_pseudo_impostors(extended_model):
    reduced_model = extended_model.remove("person-01")
    assert all(
        set(cohort.people) == set(reduced_model.people) for cohort in reduced_model.cohorts.values()
    )
    assert not any("person-01" in name for name in reduced_model.members["voice"].backend.templates)


def test_enroll_refuses_voice_with_unseen_bandwidth(model):
    telephone_waveform = AudioAugment(telephone=1)(
        torch.tensor(PROBES[-1].voice.array), create_generator(0)
    )
    sample = Sample("call", "caller", voice=AudioSource.from_array(telephone_waveform.numpy()))
    with pytest.raises(PersidError, match=r"cannot enroll 'caller'.*bandwidth.*persid new"):
        model.enroll([sample], CONTEXT)


def test_fit_accepts_unpaired_photos_and_one_long_recording():
    recordings = Demo(people=6, sessions=1, samples=1, seconds=20, faces=False).load().samples
    photos = [sample.select_modality(FACE) for sample in select_training_samples(6)]
    samples = [replace(sample, session=None) for sample in (*photos, *recordings)]
    fitted_model = TRAINER.fit(samples, CONTEXT)
    assert set(fitted_model.members) == {"face", "voice"} and compute_accuracy(fitted_model) > 0.8


def test_person_without_face_is_scored_by_voice():
    samples = [
        sample.select_modality(VOICE) if sample.person == "person-02" else sample
        for sample in select_training_samples(4)
    ]
    scores = TRAINER.fit(samples, CONTEXT).score(PROBES, CONTEXT)
    np.testing.assert_allclose(scores.values[:, 1], scores.members["voice"].values[:, 1])
    assert np.isfinite(scores.identification_thresholds).all()


@pytest.mark.parametrize("person_count", [2, 5])
@pytest.mark.parametrize("sample_count", [1, 2])
def test_fit_works_with_one_or_two_samples_per_person(person_count, sample_count):
    all_samples = select_training_samples(15)
    samples = [sample for index, sample in enumerate(all_samples) if index % 4 < sample_count]
    accuracies = []  # One gallery has too few trials, so several are pooled.
    for first_index in range(0, 16 - person_count, person_count):
        subset = samples[first_index * sample_count : (first_index + person_count) * sample_count]
        fitted_model = TRAINER.fit(subset, CONTEXT)
        scores = fitted_model.score(PROBES, CONTEXT)
        assert len(fitted_model.people) == person_count
        assert np.abs(scores.values).max() < 60
        assert np.isfinite(scores.identification_thresholds).all()
        accuracies.append(compute_accuracy(fitted_model))
    assert np.mean(accuracies) > 1 / person_count + 0.1


def test_fit_rejects_person_with_only_silence():
    silence = Sample("quiet", "person-99", voice=AudioSource.from_array(np.zeros(32000, "f4")))
    with pytest.raises(PersidError, match="silent or only noise for person-99"):
        TRAINER.fit([*select_training_samples(3), silence], CONTEXT)


def test_fit_rejects_single_person():
    with pytest.raises(PersidError, match="at least two people"):
        TRAINER.fit(select_training_samples(1), CONTEXT)


@pytest.mark.parametrize(("learns_identities", "fit_count"), [(False, 1), (True, 2)])
def test_calibration_withholds_labels_and_adds_at_most_one_fit(learns_identities, fit_count):
    @dataclass
    class RecordingTrainer(ModelTrainer):
        learns_identities: bool = False
        inputs: frozenset = frozenset({FACE})
        labeled_sessions: list = field(default_factory=list)

        def fit(self, samples, context):
            labeled_samples = (sample for sample in samples if sample.person)
            self.labeled_sessions.append(
                {(sample.person, sample.session) for sample in labeled_samples}
            )
            return TRAINER.members["face"].fit(samples, context)

    member = RecordingTrainer(learns_identities)
    CalibratedTrainer({"face": member}).fit(select_training_samples(5), CONTEXT)
    first_fit = member.labeled_sessions[0]
    assert len(member.labeled_sessions) == fit_count
    assert {session for _, session in first_fit} == {"session-1"}
    assert len(first_fit) == 5 - learns_identities  # Such a model also holds out one impostor.
