"""Tests of the optimizer, scheduler, loss and sampler groups, and of the recipes."""

import json
from pathlib import Path

import numpy as np
import pytest

import persid
from persid.core.errors import PersidError
from persid.data.demo import Demo
from persid.launch.api import build_trainer
from persid.training.checkpoints import read_checkpoint

CONFIG_DIRECTORY = Path(__file__).parents[2] / "conf"
CHOICES = [
    f"{group}={path.stem}"
    for group in ("optimizer", "scheduler", "loss", "sampler")
    for path in sorted((CONFIG_DIRECTORY / group).glob("*.yaml"))
    if path.stem != "auto"
]
FACE_CNN = [
    *("model=face_cnn", "model.size=24", "model.filters=[8]", "model.align=false"),
    *("model.epochs=1", "model.epoch_steps=4", "augmentation=none", "calibration=none"),
]
DEFAULT_CHOICES = {"optimizer=adamw", "scheduler=one_cycle", "sampler=random"}


@pytest.mark.parametrize("choice", CHOICES)
def test_choice_changes_the_fit_unless_it_is_the_model_default(choice, score_after_fitting):
    expected = score_after_fitting(build_trainer(*FACE_CNN))
    actual = score_after_fitting(build_trainer(*FACE_CNN, choice))
    assert np.isfinite(actual).all()
    assert np.array_equal(actual, expected) == (choice in DEFAULT_CHOICES)


def test_triplet_loss_defaults_to_balanced_sampler(score_after_fitting):
    default_scores, balanced_scores = (
        score_after_fitting(build_trainer(*FACE_CNN, "loss=triplet", f"sampler={sampler}"))
        for sampler in ("auto", "balanced")
    )
    assert np.array_equal(default_scores, balanced_scores)


@pytest.mark.parametrize("override", ["model.lr=0.25", "optimizer.lr=0.25"])
def test_learning_rate_comes_from_the_model_or_the_group(
    override, score_after_fitting, create_context
):
    context = create_context()
    score_after_fitting(
        build_trainer(*FACE_CNN, "optimizer=sgd", "scheduler=constant", override), context
    )
    assert {learning_rate for _, learning_rate in context.logger.curves["learning_rate"]} == {0.25}


@pytest.mark.parametrize("recipe", ["voice_trials_small", "voxceleb_ecapa"])
def test_recipe_logs_validation_eer_and_trains_longer_from_its_checkpoint(recipe, tmp_path):
    root = Demo(people=8, sessions=1, samples=2, seconds=1, faces=False).write(tmp_path / "data")
    overrides = [
        *(f"experiment={recipe}", "dataset=folder", f"dataset.root={root}", "report=false"),
        "augmentation.audio.speed_classes=[0.8]",
        *("model.width=8", "model.epoch_steps=2", "model.batch_size=4", "model.workers=0"),
    ]
    persid.train(*overrides, "model.epochs=1", f"hydra.run.dir={tmp_path / 'first'}")
    checkpoint_override = f"ckpt_path={tmp_path / 'first/checkpoints/last.ckpt'}"
    run_directory = tmp_path / "second"
    persid.train(
        *overrides, "model.epochs=3", checkpoint_override, f"hydra.run.dir={run_directory}"
    )
    curves = json.loads((run_directory / "curves.json").read_text())
    assert [len(points) for name, points in curves.items() if name.endswith("val_eer")] == [3]
    assert read_checkpoint(run_directory / "checkpoints/last.ckpt")["global_step"] == 6
    assert (run_directory / "checkpoints/best.ckpt").exists()


def test_speed_classes_are_refused_for_a_model_that_ignores_them(tmp_path):
    with pytest.raises(PersidError, match="trained on waveforms"):
        persid.train(
            "model=voice_mlp", "augmentation.audio.speed_classes=[0.9]", f"hydra.run.dir={tmp_path}"
        )
