"""Tests of a fit under Lightning's Trainer options, devices and processes."""

import json
import logging
import os
import signal
import socket
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import persid
from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.training.checkpoints import read_checkpoint
from persid.training.fit import force_contiguous_format
from persid.training.options import get_external_rank, select_accelerator, select_feature_device
from persid.training.trainer_factory import select_precision


def test_fit_depends_on_seed_and_restores_process_state(
    trainers, score_after_fitting, capfd, recwarn, tmp_path
):
    rng_state, environment = torch.get_rng_state(), dict(os.environ)
    log_level = logging.getLogger("pytorch_lightning").level
    handler, umask = signal.getsignal(signal.SIGTERM), os.umask(0o022)
    contexts = [
        RunContext(seed=seed, checkpoint_directory=tmp_path / str(seed), lightning_options=options)
        for seed, options in enumerate([{"deterministic": True}, {"benchmark": True}])
    ]
    assert not np.array_equal(
        *(score_after_fitting(trainers["blocks"], context) for context in contexts)
    )
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert os.umask(umask) == 0o022 and signal.getsignal(signal.SIGTERM) is handler
    assert dict(os.environ) == environment
    assert not torch.are_deterministic_algorithms_enabled() and not torch.backends.cudnn.benchmark
    assert logging.getLogger("pytorch_lightning").level == log_level
    assert capfd.readouterr() == ("", "")
    assert not recwarn.list


def test_trainer_options_override_model_settings(trainers, score_after_fitting, create_context):
    context = create_context(lightning_options={"max_epochs": 2, "limit_train_batches": 3})
    score_after_fitting(trainers["regions"], context)
    assert [step for step, _ in context.logger.curves["loss"]] == [1, 2, 3, 4, 5, 6]
    assert context.logger.images["augmented"].shape == (32, 1, 40, 40)


def test_overfit_batches_repeats_the_same_batches(trainers, score_after_fitting, create_context):
    context = create_context(lightning_options={"overfit_batches": 2})
    score_after_fitting(replace(trainers["frames"], lr=1e-9), context)
    losses = [loss for _, loss in context.logger.curves["loss"]]
    assert losses == pytest.approx(losses[:2] * 3, abs=1e-3) and losses[0] != losses[1]


@pytest.mark.parametrize("precision", ["64", "bf16-true"])
def test_fit_supports_other_precisions(trainer, score_after_fitting, precision):
    context = RunContext(lightning_options={"precision": precision, "max_steps": 2})
    assert np.isfinite(score_after_fitting(trainer, context)).all()


def test_gradient_clipping_changes_the_fit(trainers, score_after_fitting):
    clipping_context = RunContext(lightning_options={"gradient_clip_val": 1e-9})
    trainer = trainers["frames"]
    assert not np.array_equal(
        score_after_fitting(trainer), score_after_fitting(trainer, clipping_context)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_epoch": 2}, "no setting trainer.max_epoch"),
        ({"precision": "17"}, "trainer: Precision"),
        ({"max_epochs": "many"}, "max_epochs must be a number.*'many'"),
        ({"strategy": "dpp"}, "trainer: "),
        ({"devices": 8}, "batch_size must be at least 16 for 8 devices"),
        ({"num_nodes": 2}, "torchrun or srun"),
    ],
)
def test_fit_rejects_invalid_trainer_options(trainers, score_after_fitting, options, message):
    with pytest.raises(PersidError, match=message):
        score_after_fitting(trainers["frames"], RunContext(lightning_options=options))


def test_fit_reports_divergence(trainers, score_after_fitting):
    with pytest.raises(PersidError, match="diverged"):
        score_after_fitting(replace(trainers["frames"], lr=1e30))


@pytest.mark.parametrize(("has_bf16", "expected"), [(True, "bf16-mixed"), (False, "32-true")])
def test_select_precision_uses_bf16_only_with_hardware_support(monkeypatch, has_bf16, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", {"avx512_bf16": has_bf16}.copy)
    assert select_precision("cpu") == expected


@pytest.mark.parametrize(
    ("available_accelerator", "requested_accelerator", "expected_accelerator", "expected_device"),
    [
        ("mps", "gpu", "mps", "cpu"),
        ("mps", "auto", "mps", "cpu"),
        ("mps", "cpu", "cpu", "cpu"),
        ("mps", "cuda", None, None),
        ("cuda", "gpu", "cuda", "cuda"),
        ("cuda", "auto", "cuda", "cuda"),
        (None, "auto", "cpu", "cpu"),
        (None, "gpu", None, None),
    ],
)
def test_select_accelerator_matches_lightning(
    monkeypatch, available_accelerator, requested_accelerator, expected_accelerator, expected_device
):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: available_accelerator == "mps")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: available_accelerator == "cuda")
    options = {"accelerator": requested_accelerator}
    if expected_accelerator:
        assert select_accelerator(options) == expected_accelerator
        assert select_feature_device(options) == expected_device
    else:
        with pytest.raises(PersidError, match="no such GPU"):
            select_feature_device(options)


def test_get_external_rank_ignores_independent_slurm_tasks(monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    monkeypatch.setenv("SLURM_PROCID", "3")
    assert get_external_rank({}) is None
    assert get_external_rank({"num_nodes": 2, "devices": 2}) == 3


@pytest.mark.parametrize("name", ["regions", "blocks"])
def test_force_contiguous_format_covers_batch_norm_inputs_and_gradients(trainers, name):
    trainer = trainers[name]
    network, contiguity = trainer.create_network_factory()(), []

    def record_contiguity(layer, inputs, output):
        contiguity.append(inputs[0].is_contiguous())
        output.grad_fn.register_prehook(lambda grads: contiguity.append(grads[0].is_contiguous()))

    def is_all_contiguous():
        contiguity.clear()
        network(torch.rand(4, 3, trainer.size, trainer.size)).square().sum().backward()
        return contiguity and all(contiguity)

    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.register_forward_hook(record_contiguity)
    assert not is_all_contiguous()
    force_contiguous_format(network)
    assert is_all_contiguous()


def test_two_devices_match_one_device_in_a_sweep_over_folds(tmp_path):
    persid.train(
        *("-m", "trainer.devices=1,2", "model=voice_mlp", "protocol=cross_session", "logger=csv"),
        *("calibration=none", "augmentation=none", "save_model=false", "report=false"),
        *("dataset.people=3", "dataset.sessions=2", "dataset.seconds=2", "dataset.faces=false"),
        *("model.epochs=2", "model.epoch_steps=10", "model.input_noise=0"),
        f"hydra.sweep.dir={tmp_path}",
    )
    directories = sorted(path.parent for path in tmp_path.glob("*/metrics.json"))
    single_curves, parallel_curves = (
        json.loads((path / "curves.json").read_text()) for path in directories
    )
    assert single_curves.keys() == parallel_curves.keys() and len(parallel_curves) == 6
    assert len(list(directories[1].glob("logs/repeat0/*/csv/version_0/metrics.csv"))) == 2
    for name in (name for name in single_curves if name.endswith("/loss")):
        # The batches are the same, but batch normalization sees half of each.
        assert single_curves[name] != parallel_curves[name]
        np.testing.assert_allclose(parallel_curves[name], single_curves[name], rtol=0.1)
    single_rows, parallel_rows = (
        [line.split(",")[:4] for line in (path / "scores.csv").read_text().splitlines()]
        for path in directories
    )
    assert single_rows == parallel_rows


def test_two_slurm_nodes_train_together_on_loopback(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    command = [
        *(sys.executable, "-m", "persid", "train", "model=voice_mlp", "trainer.num_nodes=2"),
        *("model.epochs=2", "model.epoch_steps=3", "calibration=none", "augmentation=none"),
        *("dataset.people=3", "dataset.seconds=1", "dataset.faces=false", "report=false"),
        f"hydra.run.dir={tmp_path}",
    ]
    step_variables = {"NTASKS": 2, "NTASKS_PER_NODE": 1, "STEP_NUM_TASKS": 2, "JOB_ID": 1}
    processes = []
    for rank in range(2):
        variables = step_variables | {"PROCID": rank, "NODEID": rank, "LOCALID": 0}
        environment = {f"SLURM_{name}": str(value) for name, value in variables.items()}
        environment |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
        processes.append(subprocess.Popen(command, env=os.environ | environment))
    try:
        assert [process.wait(timeout=300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    assert json.loads((tmp_path / "run.json").read_text())["status"] == "finished"
    assert read_checkpoint(tmp_path / "checkpoints/last.ckpt")["global_step"] == 6
