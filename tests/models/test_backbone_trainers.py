"""Tests of the filter bank module, and of fine-tuning."""

import numpy as np
import pytest
import torch
from trainers import build_small_trainer

from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.data.demo import Demo
from persid.encoders.sface import load_aligned_faces
from persid.features.filter_bank import compute_log_mel
from persid.features.log_mel import LogMelFilterBank
from persid.models.backbone_networks import XVectorSpeakerNetwork
from persid.models.backbones.sface import SFaceNetwork
from persid.training.checkpoints import read_checkpoint


@pytest.mark.parametrize("floor_db", [None, 35.0])
def test_log_mel_filter_bank_matches_numpy(floor_db):
    waveform = np.random.default_rng(0).normal(0.1, 0.1, 5000).cumsum().astype(np.float32) / 500
    expected = compute_log_mel(waveform, floor_db)
    [actual] = LogMelFilterBank(floor_db)(torch.from_numpy(waveform)[None])
    np.testing.assert_allclose(actual, expected - expected.mean(0), atol=2e-3)


def test_speaker_network_applies_spec_augment_only_in_training():
    network, waveforms = XVectorSpeakerNetwork(35, True, width=8), torch.randn(4, 16000)
    assert not torch.equal(network(waveforms), network(waveforms))
    assert torch.equal(network.eval()(waveforms), network(waveforms))


def test_fine_tuning_changes_only_unfrozen_layers(weights):
    overrides = "calibration=none", "model.frozen_layers=[layers]", "model.epoch_steps=2"
    samples = Demo(people=2, sessions=1, samples=2, voices=False).load().samples
    encoder = build_small_trainer("face_sface_finetune", *overrides).fit_encoder(
        samples, RunContext()
    )
    assert encoder.embedder.settings == {"pretrained": False}
    for name, pretrained_parameter in SFaceNetwork().named_parameters():
        if pretrained_parameter.ndim > 1:
            assert torch.equal(
                encoder.embedder.weights[name], pretrained_parameter
            ) == name.startswith("layers")


def test_fine_tuning_averages_the_last_checkpoint_with_the_pretrained_weights(weights, tmp_path):
    samples = Demo(people=2, sessions=1, samples=2, voices=False).load().samples
    overrides = "calibration=none", "model.pretrained_fraction=0.25"
    trainer = build_small_trainer("face_sface_finetune", *overrides)
    encoder = trainer.fit_encoder(samples, RunContext(checkpoint_directory=tmp_path))
    trained_weights = read_checkpoint(tmp_path / "last.ckpt")["state_dict"]
    for name, pretrained_tensor in SFaceNetwork().state_dict().items():
        if pretrained_tensor.is_floating_point():
            expected = 0.25 * pretrained_tensor + 0.75 * trained_weights[f"network.{name}"]
            torch.testing.assert_close(encoder.embedder.weights[name], expected)


def test_fine_tuning_starts_with_class_weights_that_fit_the_pretrained_network(weights, tmp_path):
    samples = Demo(people=3, sessions=1, samples=2, voices=False).load().samples
    trainer = build_small_trainer("face_sface_finetune", "calibration=none", "model.lr=1e-9")
    trainer.fit_encoder(samples, RunContext(checkpoint_directory=tmp_path))
    class_weights = read_checkpoint(tmp_path / "last.ckpt")["state_dict"]["loss.weight"]
    faces = torch.from_numpy(load_aligned_faces(samples, 112, RunContext().cache)) / 255
    embeddings = torch.nn.functional.normalize(SFaceNetwork().eval()(faces))
    scores = (embeddings - embeddings.mean(0)) @ class_weights.T
    assert scores.argmax(1).tolist() == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize(
    ("name", "override", "message"),
    [
        ("voice_ecapa", "model.width=12", "multiple of 8"),
        ("face_iresnet", "model.depth=19", "depth must be"),
        ("voice_campp_finetune", "model.frozen_layers=[head]", "such as 'backbone'"),
    ],
)
def test_backbone_trainer_rejects_invalid_settings_before_training(name, override, message):
    with pytest.raises(PersidError, match=message):
        build_small_trainer(name, override)
