"""Parity of the rebuilt graphs with the unmodified networks.

The tests on synthetic inputs need only the weights. The others compare with OpenCV's outputs.
"""

import json

import numpy as np
import pytest
import torch
from PIL import Image

from persid.core.errors import PersidError
from persid.core.sample import SAMPLE_RATE
from persid.data.demo import Demo
from persid.features.filter_bank import compute_log_mel
from persid.models.backbones.campplus import CamPlusPlusNetwork
from persid.onnx_models.campplus import run_campplus
from persid.onnx_models.runtime import create_session
from persid.onnx_models.sface import run_sface
from persid.onnx_models.silero import CONTEXT_LENGTH, FRAME_SIZE, SileroNetwork, get_model_path
from persid.onnx_models.weights import CAMPPLUS, SFACE, YUNET, fetch_weights
from persid.onnx_models.yunet import CENTER, SCORE, SIZE, STRIDES, run_yunet

pytestmark = pytest.mark.usefixtures("weights")

SAMPLE = next(Demo(seconds=3).generate_samples())
REQUIRES_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA GPU")
TORCH_DEVICES = ["cpu:0", pytest.param("cuda", marks=REQUIRES_CUDA)]  # "cpu" is ONNX Runtime


@pytest.fixture
def reference(corpora):
    return json.loads((corpora.parent / "reference" / "published.json").read_text())


@pytest.fixture
def real_face(corpora):
    return Image.open(corpora / "brno31/train/1/f401_01_r10_i0_0.png")


def center_on_gray(face, size):
    image = Image.new("RGB", (size, size), (128, 128, 128))
    image.paste(face, ((size - face.width) // 2, (size - face.height) // 2))
    return np.asarray(image)


def run_unmodified_model(weights_file, input_name, pixels, output_names=None):
    planes = np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)
    return create_session(fetch_weights(weights_file.sha256)).run(
        output_names, {input_name: planes}
    )


def compute_cosine(first_vector, second_vector):
    return (
        first_vector @ second_vector / np.linalg.norm(first_vector) / np.linalg.norm(second_vector)
    )


def test_run_yunet_matches_unmodified_model_on_synthetic_face():
    pixels = center_on_gray(Image.fromarray(SAMPLE.face.array), 640)
    names = [f"{head}_{stride}" for head in ("cls", "obj", "bbox") for stride in STRIDES]
    outputs = run_unmodified_model(YUNET, "input", pixels[..., ::-1], names)
    classes, objectness_scores, boxes = (
        np.concatenate(outputs[index : index + 3], 1)[0] for index in (0, 3, 6)
    )
    scores = np.sqrt(classes * objectness_scores).ravel()
    strides = np.repeat(STRIDES, [(640 // stride) ** 2 for stride in STRIDES])
    indices = np.argsort(-scores)[:5]
    detections = run_yunet(pixels, 0.1, YUNET.sha256)[:5]
    np.testing.assert_allclose(detections[:, SCORE], scores[indices], atol=1e-4)
    expected_sizes = np.exp(boxes[indices, 2:]) * strides[indices, None]
    np.testing.assert_allclose(detections[:, SIZE], expected_sizes, atol=0.01)
    assert detections[0, CENTER] == pytest.approx([320, 320], abs=15)


@pytest.mark.parametrize("device", ["cpu", *TORCH_DEVICES])
def test_run_sface_matches_unmodified_model_on_synthetic_faces(device):
    face = np.asarray(Image.fromarray(SAMPLE.face.array).resize((112, 112)))
    faces = np.stack([face, face[:, ::-1]])
    [[expected]] = run_unmodified_model(SFACE, "data", faces[1])
    tolerance = 0.02 if device == "cuda" else 1e-3  # cuDNN uses TensorFloat-32
    assert run_sface(faces, SFACE.sha256, 32, device)[1] == pytest.approx(expected, abs=tolerance)
    assert compute_cosine(run_sface(faces, SFACE.sha256, 8, device)[1], expected) > 0.99


@pytest.mark.parametrize("device", ["cpu", *TORCH_DEVICES])
def test_run_campplus_matches_torch_module_on_synthetic_voice(device):
    features = compute_log_mel(SAMPLE.voice.array, floor_db=35)
    with torch.inference_mode():
        inputs = torch.from_numpy(features - features.mean(0))[None]
        expected = CamPlusPlusNetwork().eval()(inputs)[0].numpy()
    tolerance = 0.02 if device == "cuda" else 1e-3
    [actual] = run_campplus(features, CAMPPLUS.sha256, 32, device)
    assert actual == pytest.approx(expected, abs=tolerance)
    assert compute_cosine(run_campplus(features, CAMPPLUS.sha256, 8, device)[0], expected) > 0.98


def test_create_session_rejects_cuda_without_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(PersidError, match="no CUDA GPU"):
        create_session(b"", "cuda")


def test_run_yunet_matches_opencv(real_face, reference):
    detection = run_yunet(center_on_gray(real_face, 160), 0.5, YUNET.sha256)[0]
    size, center, expected = detection[SIZE], detection[CENTER], reference["yunet"]
    assert detection[SCORE] == pytest.approx(expected["score"], abs=1e-3)
    assert [*(center - size / 2), *size] == pytest.approx(expected["box"], abs=0.05)
    assert detection[5:] == pytest.approx(expected["landmarks"], abs=0.05)


def test_run_sface_matches_opencv(real_face, reference):
    faces = center_on_gray(real_face, 112)[None]
    exact_embedding, quantized_embedding = (
        run_sface(faces, SFACE.sha256, bits)[0] for bits in (32, 8)
    )
    assert exact_embedding == pytest.approx(reference["sface"], abs=1e-3)
    assert compute_cosine(exact_embedding, quantized_embedding) > 0.995


def test_silero_network_carries_state_across_blocks():
    waveform = SAMPLE.voice.array[: 2 * SAMPLE_RATE // FRAME_SIZE * FRAME_SIZE]
    padded_waveform = np.pad(waveform, (CONTEXT_LENGTH, 0))
    frames = np.lib.stride_tricks.sliding_window_view(padded_waveform, CONTEXT_LENGTH + FRAME_SIZE)
    state = np.zeros((1, 1, 128), np.float32)
    inputs = {"input": frames[::FRAME_SIZE].copy(), "h": state, "c": state}
    [expected] = create_session(get_model_path()).run(["speech_probs"], inputs)

    blocks = np.split(waveform, [index * FRAME_SIZE for index in (1, 2, 2, 40)])
    actual = np.concatenate(list(map(SileroNetwork(), blocks)))
    assert np.ptp(expected) > 0.2
    np.testing.assert_allclose(actual, expected, atol=1e-4)
