"""Tests of resuming, of the best checkpoint and of `ckpt_path`."""

import signal
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from persid.core.errors import PersidError
from persid.models.face_cnn import FaceCNNModule
from persid.models.voice_mlp import VoiceMLPModule
from persid.training.checkpoints import read_checkpoint
from persid.training.datamodule import BatchRequestSampler
from persid.training.losses import AAMSoftmaxLoss
from persid.training.schedulers import create_inverse_time_scheduler


def read_network_weights(path):
    state_dict = read_checkpoint(path)["state_dict"]
    return {
        name.removeprefix("network."): tensor
        for name, tensor in state_dict.items()
        if name.startswith("network.")
    }


def test_resumed_fit_equals_uninterrupted_fit(
    trainer, score_after_fitting, create_context, tmp_path, monkeypatch
):
    uninterrupted_context, handler = create_context(), signal.getsignal(signal.SIGINT)
    expected = score_after_fitting(trainer, uninterrupted_context)
    step_in_second_epoch = uninterrupted_context.logger.curves["loss"][-1][0] // 2
    with pytest.raises(KeyboardInterrupt):
        score_after_fitting(
            trainer, create_context(step_in_second_epoch, checkpoint_directory=tmp_path)
        )
    assert signal.getsignal(signal.SIGINT) is handler

    epochs, original_iterate = [], BatchRequestSampler.__iter__
    monkeypatch.setattr(
        BatchRequestSampler,
        "__iter__",
        lambda self: epochs.append(self.epoch) or original_iterate(self),
    )
    resumed_context = create_context(checkpoint_directory=tmp_path)
    np.testing.assert_array_equal(score_after_fitting(trainer, resumed_context), expected)
    assert resumed_context.logger.curves == uninterrupted_context.logger.curves
    assert set(epochs) == {1, 2}
    finished_context = create_context(checkpoint_directory=tmp_path)
    np.testing.assert_array_equal(score_after_fitting(trainer, finished_context), expected)


def test_corrupt_checkpoint_restarts_the_fit(
    trainers, score_after_fitting, create_context, tmp_path
):
    context = create_context(checkpoint_directory=tmp_path)
    expected = score_after_fitting(trainers["frames"], context)
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-200])
    np.testing.assert_array_equal(score_after_fitting(trainers["frames"], context), expected)
    assert "from the start" in context.logger.warnings[0]


def test_early_stopping_holds_after_resume(
    trainers, score_after_fitting, test_samples, create_context, tmp_path
):
    trainer = replace(trainers["frames"], epochs=9, patience=2, min_delta=100)
    contexts = [
        create_context(checkpoint_directory=tmp_path, validation_samples=test_samples)
        for _ in range(2)
    ]
    np.testing.assert_array_equal(*(score_after_fitting(trainer, context) for context in contexts))
    assert [len(context.logger.curves["val_loss"]) for context in contexts] == [3, 3]


@pytest.mark.parametrize("has_directory", [True, False])
def test_fit_keeps_the_epoch_with_lowest_validation_loss(
    trainers, train_samples, test_samples, create_context, tmp_path, has_directory
):
    # With wrong labels the validation loss rises, so the best epoch is not the last.
    people = [sample.person for sample in test_samples]
    mislabeled_samples = [
        replace(sample, person=person)
        for sample, person in zip(test_samples, people[::-1], strict=True)
    ]
    trainer = replace(trainers["frames"], epochs=4, epoch_steps=20, batch_size=32)
    context = create_context(checkpoint_directory=tmp_path, validation_samples=mislabeled_samples)
    encoder = trainer.fit_encoder(train_samples, context)
    if not has_directory:
        encoder = trainer.fit_encoder(
            train_samples, create_context(validation_samples=mislabeled_samples)
        )
    best_epoch = np.argmin([loss for _, loss in context.logger.curves["val_loss"]])
    assert read_checkpoint(tmp_path / "best.ckpt")["epoch"] == best_epoch < 3
    assert read_checkpoint(tmp_path / "last.ckpt")["epoch"] == 3
    expected = read_network_weights(tmp_path / "best.ckpt")
    torch.testing.assert_close(encoder.network.weights, expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "module_class"), [("blocks", FaceCNNModule), ("frames", VoiceMLPModule)]
)
def test_load_from_checkpoint_restores_the_network_and_holds_no_names(
    trainers, train_samples, create_context, tmp_path, name, module_class
):
    context = create_context(checkpoint_directory=tmp_path)
    encoder = trainers[name].fit_encoder(train_samples, context)
    module = module_class.load_from_checkpoint(tmp_path / "last.ckpt", weights_only=True).eval()
    inputs = torch.rand(3, *module.hparams.input_shape)
    torch.testing.assert_close(module(inputs), encoder.network(inputs, "cpu"))
    assert b"person-0" not in (tmp_path / "last.ckpt").read_bytes()


def test_ckpt_path_with_more_epochs_equals_one_longer_fit(
    trainers, score_after_fitting, create_context, tmp_path
):
    trainer = replace(trainers["frames"], scheduler=partial(create_inverse_time_scheduler))
    score_after_fitting(trainer, create_context(checkpoint_directory=tmp_path))
    context, longer_trainer = (
        create_context(ckpt_path=tmp_path / "last.ckpt"),
        replace(trainer, epochs=5),
    )
    np.testing.assert_array_equal(
        score_after_fitting(longer_trainer, context), score_after_fitting(longer_trainer)
    )
    score_after_fitting(trainer, context)
    assert "raise model.epochs" in context.logger.warnings[0]


def test_ckpt_path_fine_tunes_with_other_settings_and_people(
    trainers, train_samples, create_context, tmp_path
):
    trainers["frames"].fit_encoder(train_samples, create_context(checkpoint_directory=tmp_path))
    context = create_context(ckpt_path=tmp_path / "last.ckpt", seed=1)
    trainer = replace(trainers["frames"], epochs=1, lr=1e-6, loss=partial(AAMSoftmaxLoss))
    weight = trainer.fit_encoder(train_samples[4:], context).network.weights["each.0.0.weight"]
    initial_weight = read_network_weights(context.ckpt_path)["each.0.0.weight"]
    assert 0 < (weight - initial_weight).abs().max() < 1e-4
    assert [step for step, _ in context.logger.curves["loss"]] == [1, 2, 3, 4]
    with pytest.raises(PersidError, match="contains another network"):
        replace(trainer, width=16).fit(train_samples, context)


def test_ckpt_path_gives_a_child_fit_its_own_checkpoint(
    trainers, train_samples, create_context, tmp_path
):
    trainer, subset = trainers["frames"], train_samples[4:]
    context = create_context(checkpoint_directory=tmp_path)
    trainer.fit_encoder(train_samples, context)
    expected = trainer.fit_encoder(subset, context.create_child("calibration"))
    actual = trainer.fit_encoder(subset, create_context(ckpt_path=tmp_path / "last.ckpt"))
    torch.testing.assert_close(actual.network.weights, expected.network.weights)


@pytest.mark.parametrize("content", [b"", b"plain text", None])
def test_read_checkpoint_rejects_other_files(tmp_path, content):
    if content is not None:
        (tmp_path / "other.ckpt").write_bytes(content)
    with pytest.raises(PersidError, match=r"other\.ckpt"):
        read_checkpoint(tmp_path / "other.ckpt")


@pytest.mark.parametrize("group", ["loss", "optimizer", "scheduler"])
def test_checkpoint_cannot_name_arbitrary_callable(
    trainers, train_samples, create_context, tmp_path, group
):
    trainers["frames"].fit_encoder(train_samples, create_context(checkpoint_directory=tmp_path))
    checkpoint = read_checkpoint(tmp_path / "last.ckpt")
    checkpoint["hyper_parameters"][group] = {"_target_": "builtins.print"}
    torch.save(checkpoint, tmp_path / "modified.ckpt")
    with pytest.raises(PersidError, match=rf"{group}\._target_ must be a subclass"):
        VoiceMLPModule.load_from_checkpoint(tmp_path / "modified.ckpt")
