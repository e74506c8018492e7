"""Tests of training curves, validation metrics, and the user's loggers and callbacks."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import pytorch_lightning as pl

import persid
from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.metrics.detection import eer
from persid.training.checkpoints import read_checkpoint
from persid.training.options import merge_trainer_options

CSV_LOGGER = {"_target_": "pytorch_lightning.loggers.CSVLogger"}
EARLY_STOPPING = {"_target_": "pytorch_lightning.callbacks.EarlyStopping", "monitor": "val_loss"}


def test_config_groups_write_private_logs_for_each_fit(tmp_path):
    persid.train(
        *("model=face_cnn", "logger=csv", "callbacks=[early_stopping,lr_monitor]", "repeats=2"),
        *("callbacks.early_stopping.patience=1", "callbacks.early_stopping.min_delta=100"),
        *("model.size=24", "model.filters=[8]", "model.epoch_steps=5", "model.align=false"),
        *("calibration=none", "augmentation=none", "report=false", "dataset.people=3"),
        *("dataset.voices=false", f"hydra.run.dir={tmp_path}"),
    )
    paths = sorted(tmp_path.glob("logs/repeat*/*/csv/version_0/metrics.csv"))
    assert len(paths) == 2
    for path in paths:
        rows = list(csv.DictReader(path.read_text().splitlines()))
        value_counts = {name: sum(bool(row[name]) for row in rows) for name in rows[0]}
        assert (
            value_counts["loss"] == value_counts["accuracy"] == value_counts["lr-AdamW/pg1"] == 10
        )
        # The fit stopped after 2 of 6 epochs.
        assert value_counts["val_loss"] == value_counts["val_accuracy"] == 2
        assert "size: 24" in path.with_name("hparams.yaml").read_text()
    assert not any(path.stat().st_mode & 0o077 for path in tmp_path.glob("logs/**/*"))
    assert any("lr-Adam" in name for name in json.loads((tmp_path / "curves.json").read_text()))


def test_curves_have_about_a_hundred_points(trainers, score_after_fitting, create_context):
    context = create_context()
    trainer = replace(trainers["frames"], epochs=2, epoch_steps=100, batch_size=32)
    score_after_fitting(trainer, context)
    loss, accuracy, learning_rate = (
        np.array(context.logger.curves.pop(name)) for name in ("loss", "accuracy", "learning_rate")
    )
    assert not context.logger.curves and loss[:, 0].tolist() == list(range(2, 201, 2))
    assert loss[-10:, 1].mean() < loss[0, 1] and accuracy[-10:, 1].mean() > 0.6 > accuracy[0, 1]
    assert learning_rate[:, 1].max() == pytest.approx(trainer.lr, rel=0.02)
    assert learning_rate[-1, 1] < 1e-5


def test_validation_adds_curves_without_changing_training(
    trainers, score_after_fitting, test_samples, create_context
):
    contexts = [create_context(validation_samples=samples) for samples in ((), test_samples)]
    for context in contexts:
        score_after_fitting(trainers["blocks"], context)
    plain_curves, validated_curves = (context.logger.curves for context in contexts)
    assert validated_curves.keys() - plain_curves.keys() == {"val_loss", "val_accuracy"}
    assert validated_curves["loss"] == plain_curves["loss"]
    assert [step for step, _ in validated_curves["val_loss"]] == [6, 12, 18]
    assert not contexts[1].logger.warnings


def test_early_stopping_holds_out_training_samples(trainers, score_after_fitting, create_context):
    context = create_context()
    score_after_fitting(replace(trainers["regions"], patience=1), context)
    assert context.logger.curves["val_loss"]


@pytest.mark.parametrize("name", ["regions", "frames"])
def test_validation_eer_is_logged_each_epoch_and_selects_the_encoder(
    trainers, demo_samples, create_context, tmp_path, name
):
    unseen_samples = demo_samples[12:]
    context = create_context(
        checkpoint_directory=tmp_path, unseen_validation_samples=unseen_samples
    )
    encoder = trainers[name].fit_encoder(demo_samples[:12], context)
    steps, eers = zip(*context.logger.curves["val_eer"], strict=True)
    assert steps == (4, 8, 12)
    assert read_checkpoint(tmp_path / "best.ckpt")["epoch"] == 2 - np.argmin(eers[::-1])
    embeddings = encoder.encode(unseen_samples, context)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    cosines = embeddings @ embeddings.T
    targets = [cosines[start:, start:][np.triu_indices(6, 1)] for start in (0, 6)]
    assert eer(np.ravel(targets), cosines[:6, 6:].ravel()) == pytest.approx(min(eers))


class StepCounter(pl.Callback):
    """Records the step count and the checkpoint plug-in of each fit."""

    results = ()

    def __init__(self):
        self.step_count = 0

    def on_train_batch_end(self, *_):
        self.step_count += 1

    def on_train_end(self, trainer, module):
        StepCounter.results += ((self.step_count, type(trainer.strategy.checkpoint_io).__name__),)


def test_trainer_options_are_instantiated_anew_for_each_fit(
    trainers, score_after_fitting, tmp_path
):
    checkpoint = {"_target_": "pytorch_lightning.callbacks.ModelCheckpoint", "monitor": "loss"}
    options = {
        "logger": CSV_LOGGER,
        "callbacks": [StepCounter(), checkpoint],
        "plugins": {"_target_": "pytorch_lightning.plugins.io.TorchCheckpointIO"},
        "profiler": {"_target_": "pytorch_lightning.profilers.SimpleProfiler", "filename": "p"},
    }
    context = RunContext(lightning_options=options, log_directory=tmp_path / "logs")
    for name in ("fold", ".."):
        score_after_fitting(trainers["frames"], context.create_child(name))
    assert StepCounter.results == ((12, "TorchCheckpointIO"),) * 2
    assert [path.name for path in tmp_path.iterdir()] == ["logs"]
    for pattern in ("metrics.csv", "*.ckpt", "fit-p.txt"):
        assert len(list(tmp_path.rglob(pattern))) == 2


def test_merge_trainer_options_prepends_the_groups():
    group = {"custom": EARLY_STOPPING, "disabled": None}
    options = merge_trainer_options({"logger": CSV_LOGGER, "max_epochs": 1}, group, {})
    assert options == {"logger": [EARLY_STOPPING, CSV_LOGGER], "max_epochs": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"logger": "csv"}, "trainer.logger requires a _target_.*got 'csv'"),
        ({"callbacks": [CSV_LOGGER]}, "a Lightning callback"),
        ({"logger": {"_target_": "no_such.Logger"}}, "cannot create no_such.Logger: No module"),
        ({"callbacks": EARLY_STOPPING | {"patiense": 1}}, "keyword argument 'patiense'"),
    ],
)
def test_fit_rejects_invalid_logger_or_callback(trainers, score_after_fitting, options, message):
    with pytest.raises(PersidError, match=message):
        score_after_fitting(trainers["frames"], RunContext(lightning_options=options))
