"""End-to-end runs of a small network: checkpoints, debug modes and external launchers."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest

TRAIN_SCRIPT = Path(__file__).parents[2] / "train.py"
NETWORK_OVERRIDES = [
    *("model=face_cnn", "model.size=24", "model.filters=[8]", "model.align=false"),
    *("model.epoch_steps=3", "augmentation=none", "calibration=none", "report=false"),
    *("dataset.voices=false", "dataset.people=8", "dataset.sessions=2"),
]


def list_checkpoints(directory):
    root = Path(directory, "checkpoints")
    return {path.relative_to(root).as_posix() for path in root.rglob("*.ckpt")}


def test_run_keeps_last_and_best_checkpoint_of_each_fit(train, read_json, tmp_path):
    arguments = ["protocol=trials", "repeats=2", "model.epochs=2", "hydra.run.dir=run"]
    assert train(*NETWORK_OVERRIDES, *arguments)[0] == 0
    names = {"last.ckpt", "best.ckpt"}
    assert list_checkpoints("run") == names | {f"repeat1/trials/{name}" for name in names}
    assert len(read_json("run/curves.json")["repeat0/trials/network/val_eer"]) == 2
    assert not [path for path in (tmp_path / "run").rglob("*") if path.stat().st_mode & 0o077]


def test_ckpt_path_is_refused_when_checkpoint_was_trained_on_test_samples(train):
    assert train(*NETWORK_OVERRIDES, "model.epochs=1", "hydra.run.dir=first")[0] == 0
    assert list_checkpoints("first") == {"last.ckpt"}
    arguments = [*NETWORK_OVERRIDES, "model.epochs=2", "ckpt_path=first/checkpoints/last.ckpt"]
    status, stdout, _ = train(*arguments)
    assert status == 0 and "ckpt_path" not in stdout.partition("Run:")[0]
    status, _, stderr = train(*arguments, "protocol=one_session", "hydra.run.dir=second")
    assert status == 2 and "ckpt_path was trained on test data" in stderr
    assert not Path("second").exists()


def test_calibration_warns_when_checkpoint_was_trained_on_its_impostors(train):
    assert train(*NETWORK_OVERRIDES, "model.epochs=1", "hydra.run.dir=first")[0] == 0
    arguments = [argument for argument in NETWORK_OVERRIDES if argument != "calibration=none"]
    status, stdout, _ = train(*arguments, "model.epochs=2", "ckpt_path=first/checkpoints/last.ckpt")
    assert status == 0 and "trained on the people that calibration holds out" in stdout


@pytest.mark.parametrize(
    ("choice", "expected_pattern"),
    [
        ("debug=fast", "metrics.json"),
        ("debug=overfit trainer.max_epochs=2", "metrics.json"),
        ("debug=profiler", "logs/repeat0/holdout/fit-profile.txt"),
        ("logger=tensorboard model.epochs=1", "logs/repeat0/holdout/tensorboard/*/events.*"),
        ("callbacks=model_checkpoint model.epochs=2", "logs/repeat0/holdout/**/epoch_001.ckpt"),
    ],
)
def test_lightning_choice_writes_expected_output(train, tmp_path, choice, expected_pattern):
    assert train(*NETWORK_OVERRIDES, *choice.split(), "hydra.run.dir=run")[0] == 0
    assert list((tmp_path / "run").glob(expected_pattern))


def test_train_script_exits_without_leak_warnings(tmp_path):
    command = [sys.executable, TRAIN_SCRIPT, *NETWORK_OVERRIDES, "model.epochs=1"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert process.stderr == "repeat 1 of 1, fold 1 of 1: training on 16 samples\n"


def test_two_torchrun_nodes_train_every_fold_and_write_one_run(read_json, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    arguments = [
        *NETWORK_OVERRIDES,
        "model.epochs=2",
        "protocol=trials",
        "repeats=2",
        "trainer.num_nodes=2",
    ]
    processes = [
        subprocess.Popen(
            [*torchrun, f"--node-rank={rank}", TRAIN_SCRIPT, *arguments],
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        outputs = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.terminate()
    assert [process.returncode for process in processes] == [0, 0]
    assert ["Run: " in output for output in outputs] == [True, False]
    [directory] = (tmp_path / "outputs").iterdir()
    assert len(read_json(directory / "metrics.json")["eer"]["runs"]) == 2
    assert "repeat1/trials/best.ckpt" in list_checkpoints(directory)
