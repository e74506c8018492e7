from dataclasses import dataclass, field, replace

import numpy as np
import pytest
from sklearn.feature_selection import RFE
from sklearn.linear_model import RidgeClassifier

from persid.calibration.calibrated_trainer import CalibratedTrainer
from persid.core.context import Logger, RunContext
from persid.core.errors import PersidError
from persid.core.sample import SAMPLE_RATE, AudioSource, Sample
from persid.data.demo import Demo
from persid.features.frontend import FrontEnd
from persid.launch.api import build_trainer
from persid.models.feature_selection import FeatureSelectionTrainer
from persid.models.voice_pnn import VoicePNN
from persid.selection.cfs import CFS
from persid.selection.filters import InformationGain

FRONT_END = FrontEnd(window=512, cepstra=6, pitch=True, speech="voiced")
SMALL_TRAINER = VoicePNN(FRONT_END, codebook=8, background_codebook=16)


class RecordingLogger(Logger):
    def __init__(self):
        self.records, self.warnings = {}, []

    def log_record(self, name, value):
        self.records[name] = value

    def warn(self, message):
        self.warnings.append(message)


@dataclass(frozen=True)
class RecordingTrainer(VoicePNN):
    """Records the sample names of every fit."""

    fits: list = field(default_factory=list)

    def fit(self, samples, context):
        self.fits.append({sample.name for sample in samples})
        return super().fit(samples, context)


@pytest.fixture(scope="module")
def samples():
    return Demo(people=4, sessions=3, samples=2, seconds=2, faces=False).load().samples


@pytest.fixture
def context():
    return RunContext(logger=RecordingLogger())


@pytest.mark.parametrize("name", ["ig", "gr", "su", "cfs", "svm_rfe"])
def test_selection_is_reported_and_deterministic(samples, context, name):
    selection_trainer = build_trainer("model=voice_pnn", f"selection={name}", "calibration=none")
    selection_trainer = replace(selection_trainer, trainer=SMALL_TRAINER)
    names = selection_trainer.fit(samples, context).normalizer.front_end.names
    selection_record = context.logger.records["selection"]
    assert sorted(selection_record["ranking"]) == sorted(FRONT_END.names)
    assert (
        set(names)
        == set(selection_record["kept"])
        == set(selection_record["ranking"][: len(names)])
    )
    assert (
        context.logger.records["features_kept"]
        == len(names)
        == selection_record["chosen"]["count"]
        <= 4
    )
    assert [trial["count"] for trial in selection_record["trials"]] == list(range(1, 8))
    assert selection_record["trials"][0]["bytes"] < selection_record["trials"][-1]["bytes"]
    assert selection_trainer.tune_hyperparameters(samples, context).front_end.names == names


@pytest.mark.parametrize("search", ["full", "forward", "bidirectional"])
@pytest.mark.parametrize("metric", ["eer", "min_dcf"])
def test_search_selects_minimum_validation_cost(samples, context, search, metric):
    FeatureSelectionTrainer(
        SMALL_TRAINER, InformationGain(), search, metric=metric
    ).tune_hyperparameters(samples, context)
    selection_record = context.logger.records["selection"]
    assert selection_record["chosen"][metric] == min(
        trial[metric] for trial in selection_record["trials"]
    )


@pytest.mark.parametrize("model", ["voice_gmm", "voice_svm", "voice_mlp", "voice_pnn"])
def test_fixed_count_works_for_every_voice_model(samples, model):
    context = RunContext(logger=RecordingLogger(), lightning_options={"max_steps": 3})
    trainer = build_trainer(f"model={model}", "calibration=none")
    fitted_model = FeatureSelectionTrainer(trainer, InformationGain(), count=5).fit(
        samples, context
    )
    assert np.isfinite(fitted_model.score(samples[:2], context).values).all()
    assert context.logger.records["features_kept"] == 5
    assert not context.logger.records["selection"]["trials"]


def test_subsets_are_evaluated_on_held_out_samples(samples, context):
    last_session_samples = [sample for sample in samples if sample.session == samples[-1].session]
    all_names = {sample.name for sample in samples}
    earlier_names = all_names - {sample.name for sample in last_session_samples}

    splitting_trainer = RecordingTrainer(FRONT_END, codebook=8)
    FeatureSelectionTrainer(splitting_trainer, InformationGain()).fit(samples, context)
    assert splitting_trainer.fits == [earlier_names] * 7 + [all_names]

    presplit_trainer = RecordingTrainer(FRONT_END, codebook=8)
    train_samples = [sample for sample in samples if sample not in last_session_samples]
    FeatureSelectionTrainer(presplit_trainer, InformationGain()).fit(
        train_samples, replace(context, validation_samples=last_session_samples)
    )
    assert presplit_trainer.fits == [earlier_names] * 8


def test_search_runs_once_and_excludes_calibration_samples(samples, context):
    trainer = RecordingTrainer(FRONT_END, codebook=8)
    CalibratedTrainer({"voice": FeatureSelectionTrainer(trainer, InformationGain())}).fit(
        samples, context
    )
    *earlier_fits, last_fit = trainer.fits
    assert len(earlier_fits) == 8 and set(last_fit) == {sample.name for sample in samples}
    assert not set().union(*earlier_fits) & {
        sample.name for sample in samples if sample.session == samples[-1].session
    }


def test_features_are_extracted_once(samples, context, monkeypatch):
    calls, compute_frames = [], FrontEnd.compute_frames
    monkeypatch.setattr(
        FrontEnd, "compute_frames", lambda *args: calls.append(1) or compute_frames(*args)
    )
    FeatureSelectionTrainer(SMALL_TRAINER, InformationGain(), "bidirectional").fit(samples, context)
    assert len(calls) == len(samples)


def test_selection_composes_with_front_end_keep(samples, context):
    narrowed_trainer = replace(SMALL_TRAINER, front_end=replace(FRONT_END, keep=[6, 0, 3]))
    tuned_trainer = FeatureSelectionTrainer(
        narrowed_trainer, InformationGain(), count=1
    ).tune_hyperparameters(samples, context)
    assert tuned_trainer.front_end.names == ("log_f0",)


def test_selector_determines_count_without_search(samples, context):
    selection_trainer = FeatureSelectionTrainer(
        SMALL_TRAINER, RFE(RidgeClassifier(), n_features_to_select=2), "none"
    )
    assert len(selection_trainer.tune_hyperparameters(samples, context).front_end.names) == 2


def test_all_features_are_kept_without_validation_data(samples, context):
    single_samples = {sample.person: sample for sample in samples}.values()
    FeatureSelectionTrainer(SMALL_TRAINER, InformationGain()).fit(list(single_samples), context)
    assert context.logger.records["features_kept"] == 7
    assert "all features are kept" in context.logger.warnings[0]


def test_invalid_settings_raise_persid_error(samples, context):
    for feature_count in (0, 8):
        with pytest.raises(PersidError, match=r"count must be in the range \[1, 7\]"):
            FeatureSelectionTrainer(SMALL_TRAINER, InformationGain(), count=feature_count)
    with pytest.raises(PersidError, match="requires a voice model"):
        FeatureSelectionTrainer(
            build_trainer("model=face_svm", "calibration=none"), InformationGain()
        )
    with pytest.raises(PersidError, match="population"):
        FeatureSelectionTrainer(SMALL_TRAINER, CFS(population=0)).fit(samples, context)
    silence = AudioSource.from_array(np.zeros(SAMPLE_RATE, np.float32))
    with pytest.raises(PersidError, match="requires speech of at least 2 people"):
        FeatureSelectionTrainer(SMALL_TRAINER, InformationGain()).fit(
            [Sample(name, name, voice=silence) for name in "ab"], context
        )
