import hydra
import pytest

from persid.launch.arguments import parse_arguments
from persid.launch.compose import CONFIG_DIRECTORY, ConfigComposer
from persid.launch.jobs import Plan, create_plan
from persid.launch.main import format_help
from persid.launch.validation import validate_plan

CHOICES = sorted(f"{path.parent.name}={path.stem}" for path in CONFIG_DIRECTORY.glob("*/*.yaml"))
NETWORK_GROUPS = ("optimizer", "scheduler", "loss", "sampler", "trainer", "logger", "callbacks")
REQUIRED_OVERRIDES = {
    **{group: ["model=face_cnn"] for group in (*NETWORK_GROUPS, "debug")},
    "calibration": ["model=face_svm"],
    "dataset=demo": [],
    "dataset": ["dataset.root=."],
    "search=custom": ["model.ridge=0.1,1"],
    "experiment=voxceleb_ecapa": ["dataset.root=.", "protocol.trials=trials.txt"],
}


@pytest.fixture(scope="module")
def help_options():
    text = format_help(ConfigComposer()).replace(",\n" + " " * 22, ",").replace("*", "")
    rows = (line.replace(",", " ").split() for line in text.splitlines() if line.strip())
    return {row[0]: row[1:] for row in rows}


@pytest.mark.parametrize("choice", CHOICES)
def test_builtin_choice_is_valid_and_listed_in_help(choice, help_options, monkeypatch):
    # The packages of the optional loggers are not installed.
    monkeypatch.setattr("persid.launch.validation.find_spec", lambda package: package)
    group, name = choice.split("=")
    assert name in help_options[group]
    overrides = REQUIRED_OVERRIDES.get(choice, REQUIRED_OVERRIDES.get(group, []))
    plan = create_plan(parse_arguments([choice, *overrides]))
    jobs = plan.jobs[:: len(plan.jobs) // 16 + 1]
    validate_plan(Plan(plan.directory, jobs, plan.launcher))


def test_command_line_takes_precedence_over_experiment(compose_values):
    preset = compose_values("experiment=stanford_mlp")
    values = compose_values("experiment=stanford_mlp", "protocol=kfold", "model.front_end.hop=123")
    assert values["protocol"] == compose_values("protocol=kfold")["protocol"]
    assert values["model"]["front_end"].pop("hop") == 123
    del preset["model"]["front_end"]["hop"]
    assert values["model"] == preset["model"]
    values = compose_values("+experiment=stanford_mlp", "model=voice_gmm", "augmentation=auto")
    assert values["model"] == compose_values("model=voice_gmm")["model"]


def test_trainer_choice_keeps_trainer_options_of_experiment(compose_values, tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/clipped.yaml").write_text(
        "# @package _global_\ntrainer: {gradient_clip_val: 2, accelerator: cpu}\n"
    )
    arguments = [f"--config-dir={tmp_path}", "experiment=clipped", "trainer=gpu"]
    values = compose_values(*arguments, "trainer.max_epochs=3")
    expected = {"gradient_clip_val": 2, "accelerator": "gpu", "devices": 1, "max_epochs": 3}
    assert values["trainer"] == expected


def test_user_config_takes_precedence_over_builtin_option(compose_values, tmp_path):
    (tmp_path / "logger").mkdir()
    (tmp_path / "logger/wandb.yaml").write_text("wandb: {project: custom}")
    (tmp_path / "config.yaml").write_text("seed: 7")
    values = compose_values(f"--config-dir={tmp_path}", "logger=wandb")
    assert (values["logger"], values["seed"]) == ({"wandb": {"project": "custom"}}, 0)


def test_loggers_and_callbacks_accept_lists_and_overrides(compose_values):
    values = compose_values(
        "+logger=csv",
        "callbacks=[early_stopping,lr_monitor]",
        "callbacks.early_stopping.patience=5",
        "+callbacks.custom._target_=custom.Callback",
    )
    assert list(values["logger"]) == ["csv"]
    assert list(values["callbacks"]) == ["early_stopping", "lr_monitor", "custom"]
    assert values["callbacks"]["early_stopping"]["patience"] == 5


def test_glob_sweep_matches_user_options(create_jobs, toy):
    jobs = create_jobs("-m", *toy, "model=glob([toy,voice_g*])")
    assert [job.label for job in jobs] == ["model=toy", "model=voice_gmm"]


def test_composer_preserves_host_hydra_application(create_jobs, tmp_path):
    (tmp_path / "host.yaml").write_text("value: 1")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert create_jobs("model=face_svm")[0].label == "face_svm"
        assert hydra.compose("host") == {"value": 1}
