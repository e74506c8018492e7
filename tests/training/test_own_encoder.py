"""Tests of custom encoders, and of fine-tuning a network from the hub."""

import json
import os
import pickle
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import soundfile
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from onnx import TensorProto, helper
from safetensors.torch import load_file

import persid
from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.core.sample import SAMPLE_RATE, AudioSource, Sample
from persid.data.demo import Demo
from persid.models.own_encoder import OwnVoiceEncoder, encoder
from persid.store.model_directory import load_recognizer

EXAMPLES = Path(__file__).parents[2] / "examples"
CONTEXT = RunContext()

SPECTRA_PLUGIN = """
import numpy as np

from persid.features.filter_bank import compute_log_mel
from persid.models.own_encoder import encoder


@encoder("test_spectra")
class Spectra:
    def __call__(self, waveforms):
        return [np.diff(compute_log_mel(waveform).mean(0)) for waveform in waveforms]
"""
SPECTRA_CONFIG = """
_target_: persid.models.own_encoder.OwnVoiceEncoder
encoder: {_target_: spectra.Spectra, _partial_: true}
"""


@pytest.fixture(scope="module")
def corpus_root(tmp_path_factory):
    return Demo(people=4, sessions=2, samples=2, seconds=3).write(tmp_path_factory.mktemp("data"))


def train_plugin(name, corpus_root, run_directory, *overrides, plugin_directory=EXAMPLES):
    persid.train(
        *(f"--config-dir={plugin_directory / 'conf'}", f"plugin={plugin_directory / name}.py"),
        *(f"model={name}", "dataset=folder", f"dataset.root={corpus_root}", "report=false"),
        *(f"hydra.run.dir={run_directory}", *overrides),
    )
    return run_directory


def assert_tasks_work(model, corpus_root, suffix):
    """Run each task on one session of two people, whom any working encoder distinguishes."""
    names = [
        f"person-0{person}/session-1/{sample_number}.{suffix}"
        for person in (1, 2)
        for sample_number in (1, 2)
    ]
    paths = [corpus_root / name for name in names]
    assert model.predict(paths[2])[0].best == "person-02"
    target, nontarget = model.compare(*paths[:2]), model.compare(*paths[1:3])
    assert target.score > nontarget.score and not nontarget.same
    assert model.compare(*paths[:2], claim_rate=0.1).same and target.threshold < 1
    trial_path = corpus_root.parent / "trials.txt"
    trial_path.write_text("1 {0} {1}\n1 {2} {3}\n0 {0} {2}\n0 {1} {3}\n".format(*names))
    assert model.compare_trials(trial_path, corpus_root).as_dict()["eer"]["mean"] == 0
    groups = [member.group for member in model.cluster(*paths).members]
    assert groups[0] == groups[1] != groups[2] == groups[3]


def test_onnx_example_supports_every_task(weights, corpus_root, tmp_path):
    nodes = [
        helper.make_node("AveragePool", ["face"], ["pooled"], kernel_shape=[8, 8], strides=[8, 8]),
        helper.make_node("Flatten", ["pooled"], ["embedding"]),
    ]
    inputs = [helper.make_tensor_value_info("face", TensorProto.FLOAT, [1, 3, 112, 112])]
    outputs = [helper.make_tensor_value_info("embedding", TensorProto.FLOAT, [1, 588])]
    graph = helper.make_graph(nodes, "thumbnail", inputs, outputs)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    (path := tmp_path / "custom.onnx").write_bytes(model.SerializeToString())
    train_example = partial(train_plugin, "onnx_faces", corpus_root)

    run_directory = train_example(tmp_path / "run", f"model.file={path}")
    with pytest.raises(PersidError, match=r"cannot embed a batch of shape \(\d+, 3, 64, 64\)"):
        train_example(tmp_path / "wrong_size", f"model.file={path}", "model.size=64")
    path.unlink()
    assert_tasks_work(persid.load(run_directory), corpus_root, "png")
    with pytest.raises(PersidError, match=r"model\.file: no such file .*custom\.onnx"):
        train_example(tmp_path / "missing", f"model.file={path}")


def test_fine_tuned_model_loads_without_the_pretrained_weights(weights, corpus_root, tmp_path):
    try:
        pretrained_weights = load_file(
            hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
        )
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        pytest.skip(f"the Hugging Face hub is unreachable: {error}")
    overrides = "model.size=48", "model.batch_size=4", "trainer.max_steps=3", "calibration=none"
    run_directory = train_plugin("resnet_faces", corpus_root, tmp_path / "run", *overrides)
    fine_tuned_weight = load_recognizer(run_directory / "model")[0].encoder.embedder.weights[
        "1.conv1.weight"
    ]
    assert 0 < (fine_tuned_weight - pretrained_weights["conv1.weight"]).abs().max() < 0.02

    photo_path = corpus_root / "person-02/session-1/1.png"
    command = [
        sys.executable,
        "-m",
        "persid",
        "predict",
        run_directory,
        photo_path,
        "--format",
        "json",
    ]
    command += ["--plugin", EXAMPLES / "resnet_faces.py"]
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    [actual], [expected] = (
        json.loads(process.stdout),
        persid.load(run_directory).predict(photo_path),
    )
    assert actual["best"] == "person-02"
    assert actual["score"] == pytest.approx(expected.score, abs=1e-3)


def test_waveform_encoder_supports_every_task(corpus_root, tmp_path):
    (tmp_path / "conf/model").mkdir(parents=True)
    (tmp_path / "spectra.py").write_text(SPECTRA_PLUGIN)
    (tmp_path / "conf/model/spectra.yaml").write_text(SPECTRA_CONFIG)
    run_directory = train_plugin(
        "spectra", corpus_root, tmp_path / "run", plugin_directory=tmp_path
    )
    model = persid.load(run_directory)
    assert_tasks_work(model, corpus_root, "wav")
    names = [
        f"person-0{person}/session-1/{sample_number}.wav"
        for sample_number in (1, 2)
        for person in (1, 4)
    ]
    meeting = np.concatenate([soundfile.read(corpus_root / name)[0] for name in names])
    turns = model.diarize(meeting, speakers=2).turns
    speakers = [
        next(turn.speaker for turn in turns if turn.start < time < turn.end)
        for time in (1.5, 4.5, 7.5, 10.5)
    ]
    assert speakers == ["speaker-1", "speaker-2"] * 2


@encoder("test_duration_recorder")
class DurationRecorder:
    """Records the duration of each input, and cannot be pickled."""

    durations = ()

    def __init__(self, flatten=False):
        self.flatten, self.unpicklable = flatten, lambda: None

    def __call__(self, waveforms):
        DurationRecorder.durations += (waveforms.shape[1] / SAMPLE_RATE,)
        return np.ones(2) if self.flatten else [[1, waveforms.std()]]


def test_long_speech_is_embedded_in_chunks_once_per_run(monkeypatch):
    monkeypatch.setattr(DurationRecorder, "durations", ())
    noise = np.random.default_rng(0).normal(0, 0.1, 9 * SAMPLE_RATE).astype(np.float32)
    samples = [
        Sample(name, name, voice=AudioSource.from_array(waveform))
        for name, waveform in {"Ann": noise, "Bob": 5 * noise[:4000]}.items()
    ]
    trainer, context = OwnVoiceEncoder(encoder=DurationRecorder, piece=4), RunContext()
    first_recognizer, second_recognizer = (trainer.fit(samples, context) for _ in range(2))
    assert DurationRecorder.durations == (3, 3, 3, 0.5)
    unpickled_copy = pickle.loads(pickle.dumps(first_recognizer))
    np.testing.assert_array_equal(
        unpickled_copy.score(samples, CONTEXT).values,
        second_recognizer.score(samples, context).values,
    )


@pytest.mark.parametrize("scoring", ["cosine", "head"])
def test_custom_encoder_requires_two_people(train_samples, scoring):
    trainer = OwnVoiceEncoder(encoder=DurationRecorder, scoring=scoring)
    assert len(trainer.fit(train_samples, CONTEXT).people) == 4
    for samples in ([], train_samples[:2]):
        with pytest.raises(PersidError, match="at least two people"):
            trainer.fit(samples, CONTEXT)


def test_custom_encoder_errors_name_the_cause(train_samples):
    with pytest.raises(PersidError, match="Demo must be decorated with @encoder"):
        OwnVoiceEncoder(encoder=Demo)
    with pytest.raises(PersidError, match="_partial_: true"):
        OwnVoiceEncoder(encoder=DurationRecorder())
    with pytest.raises(PersidError, match=r"one row for each input, got shape \(2,\)"):
        OwnVoiceEncoder(encoder=partial(DurationRecorder, flatten=True)).fit(train_samples, CONTEXT)
