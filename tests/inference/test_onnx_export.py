"""Tests that an exported encoder reproduces the model's embeddings."""

import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from trainers import PRETRAINED_MODELS, build_small_trainer

from persid.cli.main import main
from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.data.demo import Demo
from persid.encoders.neural import FaceNetworkEncoder
from persid.encoders.sface import load_aligned_faces
from persid.features.extraction import load_face_images
from persid.features.filter_bank import compute_log_mel
from persid.inference.onnx_export import export_encoder
from persid.media.speech_segments import load_speech
from persid.onnx_models.runtime import create_session
from persid.store.model_directory import save_model

SAMPLES = [
    replace(sample, voice=replace(sample.voice, speech=None))
    for sample in Demo(people=3, sessions=1, samples=2, seconds=2.3).load().samples
]
CONTEXT = RunContext()


def load_inputs(encoder, sample, metadata):
    """Prepare the graph's input for `sample`, as its `metadata` describes it."""
    if metadata["input_name"] == "waveforms":
        return load_speech(sample.voice, CONTEXT.cache)[None]
    if metadata["input_name"] == "features":
        windows = encoder.extract_windows(sample, CONTEXT)
        return encoder.stacking.gather_windows(windows.rows, windows.starts).numpy()
    _, channel_count, _, image_size = json.loads(metadata["input_shape"])
    if isinstance(encoder, FaceNetworkEncoder):
        return load_face_images([sample], image_size, CONTEXT, channel_count == 3).numpy()
    return load_aligned_faces([sample], image_size, CONTEXT.cache).astype(np.float32) / 255


@pytest.mark.parametrize("name", ["face_cnn", "voice_mlp", "voice_xvector", "face_iresnet"])
def test_export_command_reproduces_the_embeddings(name, tmp_path, request):
    if name in PRETRAINED_MODELS:
        request.getfixturevalue("weights")
    recognizer = build_small_trainer(name, "calibration=none").fit(SAMPLES, CONTEXT)
    save_model(recognizer, tmp_path / "model", {})
    path = tmp_path / "encoder.onnx"
    assert main(["export", str(tmp_path / "model"), "-o", str(path)]) == 0
    session = onnxruntime.InferenceSession(path)
    metadata = session.get_modelmeta().custom_metadata_map
    inputs = {metadata["input_name"]: load_inputs(recognizer.encoder, SAMPLES[0], metadata)}
    [[actual]], [expected] = (
        session.run(None, inputs),
        recognizer.encoder.encode(SAMPLES[:1], CONTEXT),
    )
    assert actual @ expected / np.linalg.norm(expected) == pytest.approx(1, abs=1e-4)
    assert b"person-0" not in path.read_bytes() and b".py" not in path.read_bytes()


def test_export_reproduces_the_quantized_face_encoder(tmp_path, weights):
    recognizer = build_small_trainer("face_sface", "calibration=none").fit(SAMPLES, CONTEXT)
    export_encoder(recognizer, tmp_path / "encoder.onnx")
    faces = load_aligned_faces(SAMPLES, 112, CONTEXT.cache).astype(np.float32) / 255
    [actual] = onnxruntime.InferenceSession(tmp_path / "encoder.onnx").run(None, {"faces": faces})
    expected, _ = recognizer.encoder.encode_with_norms(SAMPLES, CONTEXT)
    assert np.vecdot(actual, expected) == pytest.approx(1, abs=1e-5)


def test_export_reproduces_the_quantized_voice_encoder_at_any_length(tmp_path, weights):
    recognizer = build_small_trainer("voice_campp", "calibration=none").fit(SAMPLES[:1], CONTEXT)
    export_encoder(recognizer, tmp_path / "encoder.onnx")
    encoder, session = recognizer.encoder, create_session(tmp_path / "encoder.onnx")
    for sample_count in (8000, 32240, 32400, 70000):  # The middle two give 200 and 201 frames.
        waveform = np.resize(SAMPLES[0].voice.array, sample_count)
        features = compute_log_mel(waveform, encoder.floor_db)
        [[actual]] = session.run(None, {"features": (features - features.mean(0))[None]})
        expected = encoder.embed(waveform, encoder.floor_db)
        assert actual @ expected / np.linalg.norm(expected) == pytest.approx(1, abs=1e-5)


def test_export_rejects_a_model_without_a_neural_encoder(tmp_path):
    recognizer = build_small_trainer("face_svm", "calibration=none").fit(SAMPLES, CONTEXT)
    with pytest.raises(PersidError, match="only a neural encoder"):
        export_encoder(recognizer, tmp_path / "encoder.onnx")
    assert not list(tmp_path.iterdir())
