from dataclasses import replace

import numpy as np
import pytest

from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.core.sample import SAMPLE_RATE, AudioSource, Sample
from persid.data.demo import Demo
from persid.data.directory_dataset import DirectoryDataset
from persid.data.protocols import Holdout
from persid.features.frontend import FrontEnd
from persid.launch.api import build_trainer
from persid.metrics.detection import eer
from persid.metrics.table import ScoreTable

DEFAULT_TRAINER = build_trainer("model=voice_pnn", "calibration=none")
PATRAS_PRESET = build_trainer("experiment=patras_selection", "selection=none")
CONTEXT = RunContext()
DEMO = Demo(people=4, sessions=2, samples=3, seconds=2, faces=False).load().samples
PROBES = DEMO[::3]
SAMPLES = [sample for sample in DEMO if sample not in PROBES]
LABELS = [probe.person for probe in PROBES]


def create_recording(waveform, person=None):
    return Sample("recording", person, voice=AudioSource.from_array(np.float32(waveform)))


def predict_names(model):
    return [model.people[index] for index in model.score(PROBES, CONTEXT).get_top_indices()]


@pytest.mark.parametrize("trainer", [DEFAULT_TRAINER, PATRAS_PRESET])
def test_front_end_has_features_of_patras_study(trainer):
    cepstra = (f"c{index}" for index in range(1, 32))
    assert trainer.front_end.names == ("log_f0", "log_energy", *cepstra)


@pytest.mark.parametrize(
    ("decision", "relevance"),
    [("share", None), ("mean", None), ("posterior", None), ("mean", 4), ("posterior", 4)],
)
def test_each_decision_rule_identifies_speakers(decision, relevance):
    trainer = replace(DEFAULT_TRAINER, decision=decision, relevance=relevance)
    assert predict_names(trainer.fit(SAMPLES, CONTEXT)) == LABELS


def test_score_is_nan_only_without_voiced_frames():
    noise = np.random.default_rng(0).normal(0, 0.1, SAMPLE_RATE)
    phase = np.arange(int(0.15 * SAMPLE_RATE)) * 2 * np.pi * 140 / SAMPLE_RATE
    short_vowel = sum(0.1 * np.sin(harmonic * phase) / harmonic for harmonic in range(1, 20))
    waveforms = short_vowel, np.zeros(SAMPLE_RATE), noise, noise[:10]
    probes = [*map(create_recording, waveforms), Sample("no voice")]
    scores = PATRAS_PRESET.fit(SAMPLES, CONTEXT).score(probes, CONTEXT).values
    assert ((scores[0] >= 0) & (scores[0] <= 1)).all()
    assert np.isnan(scores[1:]).all()


def test_fit_skips_silence_and_rejects_data_without_speech():
    silence = create_recording(np.zeros(SAMPLE_RATE), "quiet")
    assert "quiet" not in PATRAS_PRESET.fit([*SAMPLES, silence], CONTEXT).people
    for samples in ([silence], []):
        with pytest.raises(PersidError, match="no speech"):
            PATRAS_PRESET.fit(samples, CONTEXT)


@pytest.mark.parametrize("whiten", [False, True])
def test_fit_tolerates_constant_and_duplicated_features(whiten):
    class DegenerateFrontEnd(FrontEnd):
        def select_columns(self, features):
            features = features.clone()
            features[:, 1], features[:, 2] = 0.1, features[:, 3]
            return features

    trainer = replace(
        DEFAULT_TRAINER,
        front_end=DegenerateFrontEnd(**vars(DEFAULT_TRAINER.front_end)),
        whiten=whiten,
    )
    assert predict_names(trainer.fit(SAMPLES, CONTEXT)) == LABELS


@pytest.mark.parametrize("relevance", [None, 4])
def test_enrolling_removed_person_restores_scores(relevance):
    model = replace(DEFAULT_TRAINER, relevance=relevance).fit(SAMPLES, CONTEXT)
    reduced_model = model.remove("person-02", "missing-person")
    assert "person-02" not in (*reduced_model.people, *reduced_model.codebooks)
    samples = [sample for sample in SAMPLES if sample.person == "person-02"]
    restored_model = reduced_model.enroll(samples, replace(CONTEXT, seed=9))
    expected = model.score(PROBES, CONTEXT).values
    np.testing.assert_allclose(restored_model.score(PROBES, CONTEXT).values, expected, atol=1e-3)


@pytest.mark.parametrize("relevance", [None, 4])
def test_enroll_merges_new_frames_into_fixed_size_codebook(relevance):
    original_model = replace(DEFAULT_TRAINER, relevance=relevance).fit(SAMPLES, CONTEXT)
    samples = [
        replace(sample, person="person-01") for sample in SAMPLES if sample.person == "person-02"
    ]
    merged_model = original_model.remove("person-02").enroll(samples, CONTEXT)
    codebook = merged_model.codebooks["person-01"]
    assert len(codebook.vectors) <= DEFAULT_TRAINER.codebook
    frame_count = sum(
        original_model.codebooks[name].counts.sum() for name in ("person-01", "person-02")
    )
    assert codebook.counts.sum().item() == pytest.approx(frame_count.item())
    assert predict_names(merged_model) == [label.replace("02", "01") for label in LABELS]


@pytest.mark.parametrize("trainer", [DEFAULT_TRAINER, PATRAS_PRESET])
def test_single_target_outscores_background_people(trainer):
    samples = [replace(sample, background=sample.person != "person-01") for sample in SAMPLES]
    model = trainer.fit(samples, CONTEXT)
    assert model.people == ("person-01",)
    scores, is_target = model.score(PROBES, CONTEXT).values[:, 0], np.equal(LABELS, "person-01")
    assert scores[is_target].min() > scores[~is_target].max()


@pytest.mark.parametrize(
    "settings", [{"width": 0}, {"codebook": 0}, {"decision": "vote"}, {"relevance": 0}]
)
def test_invalid_setting_is_named_in_error(settings):
    with pytest.raises(PersidError, match=next(iter(settings))):
        replace(DEFAULT_TRAINER, **settings)


def test_patras_preset_eer_is_at_most_four_percent_on_an4(corpora):
    samples = DirectoryDataset(corpora / "an4").load(CONTEXT.cache).samples
    [fold] = Holdout().create_folds(samples, 0)
    scores = PATRAS_PRESET.fit(fold.train, CONTEXT).score(fold.test, CONTEXT)
    assert eer(*ScoreTable.from_scores(fold.test, scores).trials()) <= 0.04
