"""Tests of custom networks and estimators, and of the files in examples/."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from skops.io import dumps
from torch import nn

import persid
from persid.augment.audio import AudioAugment
from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.core.sample import SAMPLE_RATE, AudioSource, Sample
from persid.data.demo import Demo
from persid.models.network import network
from persid.models.own_estimator import OwnFaceEstimator, OwnVoiceEstimator
from persid.models.own_network import OwnFaceNetwork, OwnWaveNetwork
from persid.store.model_directory import load_recognizer, save_model
from persid.training.module import RegisteredNetworkModule

REPOSITORY = Path(__file__).parents[2]
EXAMPLES = REPOSITORY / "examples"
CONTEXT = RunContext()

PREDICT_SCRIPT = """
import json, sys
import persid
from persid.core.errors import PersidError

for directory, plugin, *files in json.loads(sys.argv[1]):
    try:
        persid.load(directory)
    except PersidError as error:
        print(error)
    print(repr(persid.load(directory, plugins=[plugin]).predict(*files)))
"""


@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("*.py")))
def test_example_is_short_and_is_listed_or_linked_in_the_manual(name):
    paths = (f"{name}.py", f"conf/model/{name}.yaml")
    texts = [(EXAMPLES / path).read_text() for path in paths]
    assert len("".join(texts).splitlines()) <= (25 if name.endswith("_faces") else 50)
    manual_text = (REPOSITORY / "docs/own-models.md").read_text()
    for text, path in zip(texts, paths, strict=True):
        assert text in manual_text or f"](../examples/{path})" in manual_text


def test_examples_train_with_calibration_and_load_in_a_new_process(tmp_path):
    root = Demo(people=4, sessions=3, samples=2, seconds=2).write(tmp_path / "data")
    files = [str(path) for path in sorted(root.glob("person-02/session-1/1.*"))]
    jobs, expected = [], []
    # test_own_encoder.py covers the other examples.
    for name in ("fisherfaces", "small_cnn", "voice_gru"):
        plugin = str(EXAMPLES / f"{name}.py")
        persid.train(
            *(f"--config-dir={EXAMPLES / 'conf'}", f"plugin={plugin}", f"model={name}"),
            *("dataset=folder", f"dataset.root={root}", f"hydra.run.dir={tmp_path / name}"),
            *([] if name == "fisherfaces" else ["trainer.max_steps=20"]),
            "report=false",
        )
        predictions = persid.load(tmp_path / name).predict(*files)
        assert predictions[0].best == "person-02"
        expected.append(repr(predictions))
        jobs.append([str(tmp_path / name), plugin, *files])
    command = [sys.executable, "-c", PREDICT_SCRIPT, json.dumps(jobs)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert all("--plugin FILE" in line for line in lines[::2])
    assert lines[1::2] == expected


def test_estimator_refits_on_enroll_and_remove(train_samples, test_samples):
    trainer = OwnVoiceEstimator(estimator=make_pipeline(StandardScaler(), LogisticRegression()))
    samples = [replace(sample, background=sample.person == "person-01") for sample in train_samples]
    full_model, partial_model = trainer.fit(samples, CONTEXT), trainer.fit(samples[:8], CONTEXT)
    assert (partial_model.people, len(full_model.people)) == (("person-02",), 3)
    scores = partial_model.score(test_samples[:4], CONTEXT).values[:, 0]
    assert scores[:2].max() < scores[2:].min()
    for models in (
        (partial_model.enroll(samples[8:], CONTEXT), full_model),
        (full_model.remove("person-03", "person-04"), partial_model),
    ):
        np.testing.assert_allclose(*(model.score(test_samples, CONTEXT).values for model in models))
    with pytest.raises(PersidError, match="two people"):
        partial_model.remove("person-02")


def halve_values(values):
    return values / 2


def test_estimator_with_untrusted_code_is_neither_saved_nor_loaded(train_samples, test_samples):
    estimator = make_pipeline(FunctionTransformer(halve_values), LogisticRegression())
    with pytest.raises(PersidError, match="halve_values"):
        OwnFaceEstimator(estimator=estimator, size=8).fit(train_samples, CONTEXT)
    fitted_model = OwnFaceEstimator(estimator=LogisticRegression(), size=8).fit(
        train_samples, CONTEXT
    )
    with pytest.raises(PersidError, match="@trusted"):
        replace(fitted_model, estimator=dumps(estimator)).score(test_samples, CONTEXT)
    with pytest.raises(PersidError, match="must be a classifier"):
        OwnFaceEstimator(estimator=LinearRegression())


@network("test_mean_spectrum")
class MeanSpectrumNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.BatchNorm1d(129), nn.Linear(129, 16))

    def forward(self, waveforms):
        spectrogram = torch.stft(waveforms, 256, window=torch.hann_window(256), return_complex=True)
        return self.layers((spectrogram.abs().mean(2) + 1e-4).log())


def test_waveform_network_trains_and_is_saved(
    train_samples, test_samples, create_context, tmp_path
):
    first_sample = train_samples[0]
    short_sample = replace(first_sample, name="short", voice=first_sample.voice.get_segment(1, 0.3))
    trainer = OwnWaveNetwork(
        network=MeanSpectrumNetwork,
        crop=0.5,
        epochs=1,
        epoch_steps=40,
        augmentation=AudioAugment(copies=1, speed=0.05),
    )
    context = create_context(validation_samples=test_samples, checkpoint_directory=tmp_path)
    save_model(trainer.fit([*train_samples, short_sample], context), tmp_path / "model", {})
    assert context.logger.curves["val_accuracy"][0][1] > 0.6
    silence = Sample("silence", voice=AudioSource.from_array(np.zeros(SAMPLE_RATE, np.float32)))
    scores = load_recognizer(tmp_path / "model")[0].score(
        [*test_samples, short_sample, silence], CONTEXT
    )
    assert scores.get_top_indices().tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 0, -1]
    module = RegisteredNetworkModule.load_from_checkpoint(tmp_path / "best.ckpt")
    assert isinstance(module.network, MeanSpectrumNetwork)


@network("test_wrong_size")
class WrongSizeNetwork(nn.Linear):
    def __init__(self):
        super().__init__(3, 3)


def test_custom_network_errors_name_the_cause(train_samples):
    with pytest.raises(PersidError, match="decorated with @network"):
        OwnFaceNetwork(network=nn.Flatten)
    with pytest.raises(PersidError, match="_partial_: true"):
        OwnFaceNetwork(network=WrongSizeNetwork())
    with pytest.raises(PersidError, match=r"cannot embed a batch of shape \(batch, 1, 80, 80\)"):
        OwnFaceNetwork(network=WrongSizeNetwork).fit(train_samples, CONTEXT)
    with pytest.raises(PersidError, match="WrongSizeNetwork has changed"):
        WrongSizeNetwork.Saved({}, {})(None, "cpu")
