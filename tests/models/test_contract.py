"""The contract that every model must satisfy, whatever its method."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from trainers import PRETRAINED_MODELS, SCRATCH_MODELS, build_small_trainer

import persid
from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.core.sample import AudioSource, ImageSource, Sample
from persid.data.demo import Demo
from persid.data.protocols import Holdout
from persid.detection.detectors import DEFAULT_DETECTORS
from persid.detection.preprocessing import preprocess_samples
from persid.launch.api import build_trainer
from persid.models.pretrained import PRETRAINED_DETECTORS
from persid.store.model_directory import load_recognizer, save_model

MODELS = SCRATCH_MODELS | PRETRAINED_MODELS
PRESETS = {
    "brno_svm": ["model.size=24"],
    "brno_gmm": ["model.components=2", "model.iterations=5"],
    "brno_cnn": ["model.size=24", "model.epochs=6", "model.lr=0.003", "model.momentum=0.5"],
    "stanford_mlp": ["model.epochs=3", "model.layers=2", "model.width=48", "model.momentum=0.5"],
    "patras_selection": ["selection=none", "model.codebook=16", "model.background_codebook=32"],
}
SAMPLES = Demo(people=5, sessions=3, samples=2, seconds=3, background=1).load().samples
NEW_PERSON = "person-05"
PEOPLE = ("person-01", "person-02", "person-03", "person-04")
TRAIN_SAMPLES = [
    sample for sample in SAMPLES if sample.session != "session-3" and sample.person != NEW_PERSON
]
TEST_SAMPLES = [
    sample for sample in SAMPLES if sample.session == "session-3" and sample.person in PEOPLE
]
CONTEXT = RunContext(seed=3)


def get_overrides(name):
    if name in PRESETS:
        return [f"experiment={name}", *PRESETS[name]]
    is_fusion = name in ("fusion", "pretrained")
    return [f"model={name}", *MODELS[name], *([] if is_fusion else ["calibration=none"])]


@pytest.fixture(scope="module", params=[*MODELS, *PRESETS])
def model(request):
    if request.param in PRETRAINED_MODELS:
        request.getfixturevalue("weights")
    trainer = build_trainer(*get_overrides(request.param))
    recognizer = trainer.fit(TRAIN_SAMPLES, CONTEXT)
    scores = recognizer.score(TEST_SAMPLES, CONTEXT)
    return SimpleNamespace(
        name=request.param, trainer=trainer, recognizer=recognizer, scores=scores
    )


def compute_accuracy(recognizer, samples):
    predicted_people = np.array(recognizer.people)[
        recognizer.score(samples, CONTEXT).get_top_indices()
    ]
    return np.mean(predicted_people == [sample.person for sample in samples])


def create_voice_sample(name, waveform):
    return Sample(name, voice=AudioSource.from_array(waveform.astype(np.float32)))


def test_suite_covers_every_model_config():
    paths = (Path(__file__).parents[2] / "conf/model").glob("*.yaml")
    assert {path.stem for path in paths} == MODELS.keys()


def test_score_covers_every_person_except_background(model):
    assert model.recognizer.people == model.scores.people == PEOPLE
    assert model.scores.values.shape == (len(TEST_SAMPLES), len(PEOPLE))
    assert np.isfinite(model.scores.values).all()
    assert model.recognizer.inputs == model.trainer.inputs


def test_fit_learns_the_training_samples(model):
    samples = [sample for sample in TRAIN_SAMPLES if not sample.background]
    assert compute_accuracy(model.recognizer, samples) > 0.7


def test_score_is_independent_of_label_and_other_samples(model):
    unlabeled_sample = replace(TEST_SAMPLES[3], person=None, name="probe", session=None)
    scores = model.recognizer.score([unlabeled_sample], CONTEXT)
    np.testing.assert_allclose(scores.values[0], model.scores.values[3], rtol=0.02, atol=0.02)


def test_score_is_nan_without_usable_input(model):
    silence = create_voice_sample("silence", np.zeros(32000))
    click = create_voice_sample("click", np.ones(20))
    scores = model.recognizer.score([Sample("empty"), silence, click, TEST_SAMPLES[0]], CONTEXT)
    assert np.isnan(scores.values[:3]).all() and np.isfinite(scores.values[3]).all()
    assert model.recognizer.score([], CONTEXT).values.shape == (0, len(PEOPLE))


def test_score_is_unchanged_by_saving(model, tmp_path):
    save_model(model.recognizer, tmp_path, {})
    scores = load_recognizer(tmp_path)[0].score(TEST_SAMPLES, RunContext())
    np.testing.assert_allclose(scores.values, model.scores.values, atol=1e-4)


def test_loaded_model_enrolls_and_removes_a_person(model, tmp_path):
    save_model(model.recognizer, tmp_path, {})
    samples = [sample for sample in SAMPLES if sample.person == NEW_PERSON]
    enrolled_model = (
        load_recognizer(tmp_path)[0].enroll(samples[:3], CONTEXT).enroll(samples[3:], CONTEXT)
    )
    assert enrolled_model.people == (*PEOPLE, NEW_PERSON)
    assert compute_accuracy(enrolled_model, samples) > 0.5
    restored_model = enrolled_model.remove(NEW_PERSON, "missing-person")
    assert restored_model.people == PEOPLE
    if getattr(model.trainer, "scoring", None) != "softmax":  # Enrollment replaces an output layer.
        scores = restored_model.score(TEST_SAMPLES, CONTEXT)
        np.testing.assert_allclose(scores.values, model.scores.values, atol=0.05)
    save_model(restored_model, tmp_path, {})
    assert NEW_PERSON not in (tmp_path / "model.json").read_text()


def test_fit_rejects_data_without_its_modality(model):
    with pytest.raises(PersidError):
        model.trainer.fit([Sample(sample.name, sample.person) for sample in TRAIN_SAMPLES], CONTEXT)


def test_saved_model_is_deterministic_and_independent_of_test_data(model, tmp_path):
    demo = Demo(people=3, sessions=2, samples=2, seconds=2)
    # The corpus is shared, because a gallery records its source paths.
    root = demo.write(tmp_path / "corpus")
    replacement_root = replace(demo, seed=9).write(tmp_path / "replacement")
    saved_arrays, score_tables = [], []
    for name in ("original", "modified"):
        run_directory = tmp_path / "runs" / name
        persid.train(
            *get_overrides(model.name),
            *["dataset=folder", f"dataset.root={root}", "protocol=holdout"],
            *["report=false", f"hydra.run.dir={run_directory}"],
        )
        saved_arrays.append(
            [path.read_bytes() for path in run_directory.glob("model/*.safetensors")]
        )
        score_tables.append((run_directory / "scores.csv").read_text())
        for path in root.glob("*/session-2/*"):  # The test split.
            path.write_bytes((replacement_root / path.relative_to(root)).read_bytes())
    assert saved_arrays[0] and saved_arrays[0] == saved_arrays[1]
    assert score_tables[0] != score_tables[1]


@pytest.mark.parametrize("name", MODELS)
def test_default_model_is_calibrated_and_identifies_no_person_in_noise(name, request):
    detectors = DEFAULT_DETECTORS
    if name in PRETRAINED_MODELS:
        request.getfixturevalue("weights")
        detectors = PRETRAINED_DETECTORS
    fold = Holdout().create_folds(SAMPLES, 0)[0]
    recognizer = build_small_trainer(name).fit(fold.train, CONTEXT)
    generator = np.random.default_rng(0)
    white_noise = generator.normal(0, 0.1, 48000)
    random_pixels = generator.integers(0, 256, (80, 80, 3), np.uint8)
    noise_samples = [
        create_voice_sample("white noise", white_noise),
        create_voice_sample("tone", np.sin(np.arange(48000) * 0.05) * 0.2 + white_noise / 50),
        Sample("blank", face=ImageSource.from_array(np.full((80, 80, 3), 200, np.uint8))),
        Sample("random pixels", face=ImageSource.from_array(random_pixels)),
    ]
    noise_samples = preprocess_samples(noise_samples, CONTEXT.cache, detectors).samples
    scores = recognizer.score([sample.drop_empty_sources() for sample in noise_samples], CONTEXT)
    assert scores.get_identified_indices().tolist() == [-1] * 4
    scores = recognizer.score(fold.test, CONTEXT)
    thresholds = scores.identification_thresholds, scores.verification_thresholds
    assert np.isfinite([scores.values, *thresholds]).all()
    assert (scores.identification_thresholds >= scores.verification_thresholds).all()
