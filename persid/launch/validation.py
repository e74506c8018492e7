"""Validate every job of a plan before any of them loads data or trains."""

import inspect
import json
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from os import path as os_path
from pathlib import Path
from typing import Any

from persid.core.errors import PersidError
from persid.core.interfaces import ModelTrainer
from persid.core.sample import Modality
from persid.data.protocols import All
from persid.data.trial_protocol import Trials
from persid.experiment.provenance import flatten_config
from persid.experiment.run_directory import RunDirectory
from persid.launch.arguments import is_input_path_key
from persid.launch.builders import TrainerBuilder, get_inactive_settings
from persid.launch.corpus_loading import DetectorConfig
from persid.launch.instantiation import (
    UnknownSettingError,
    has_target,
    instantiate_node,
    validate_node,
    validate_type,
)
from persid.launch.jobs import Job, Plan
from persid.launch.overrides import get_member_nodes
from persid.store.codec import serialize_object
from persid.training.options import flatten_nodes

_OPTION_TYPES = {
    "seed": int,
    "repeats": int,
    "save_model": bool,
    "report": bool,
    "report_media": bool,
    "threads": int | None,
    "trainer": dict,
}
_OPTION_MINIMUMS = {"seed": 0, "repeats": 1, "threads": 1}
# Instantiating one of these loggers to validate it could write a database or contact a server.
_LOGGER_PACKAGES = {"WandbLogger": "wandb", "MLFlowLogger": "mlflow", "CometLogger": "comet_ml"}


def validate_plan(plan: Plan) -> None:
    """Raise `PersidError` if a job of `plan` is invalid, or an override has no effect in any job.

    Finished jobs were validated when they ran. Skipping them avoids importing torch.
    """
    unused_settings: list[dict[str, str]] = []
    for job in plan.jobs:
        if RunDirectory(job.directory).is_marked_finished() and not job.config.unapplied_overrides:
            unused_settings.append({})
            continue
        try:
            unused_settings.append(find_unused_settings(job, _validate_job(job)))
        except PersidError as error:
            if len(plan.jobs) == 1:
                raise
            raise PersidError(f"job {job.directory.name} ({job.label}): {error}") from error
    reject_unused_overrides(plan.jobs[0].config.override_keys, unused_settings)


def validate_input_paths(plan: Plan) -> None:
    """Raise `PersidError` if a file or directory that a job of `plan` reads does not exist."""
    for job in plan.jobs:
        for key, path in flatten_config(job.config.values).items():
            # Unlike Path.exists, this accepts any string without raising.
            if path is not None and is_input_path_key(key) and not os_path.exists(path):  # noqa: PTH110
                raise PersidError(f"{key}: no such file or directory: {path}")


def find_unused_settings(job: Job, builder: TrainerBuilder) -> dict[str, str]:
    """Return a message for each config key of `job` that cannot affect its results."""
    values = job.config.values
    if values.get("search"):
        from persid.launch.search import find_unused_search_settings

        messages = find_unused_search_settings(builder)
    else:
        messages = builder.find_unused_settings()
    reasons = {}
    if "debug" in job.choices and not builder.uses_lightning:
        reasons["debug"] = "this run trains no network"
    if "vad" in job.config.override_keys and Modality.VOICE not in builder.modalities:
        reasons["vad"] = "this run has no voice model"
    protocol = instantiate_node(values["protocol"], "protocol")
    if isinstance(protocol, All) and values["repeats"] > 1:
        reasons["repeats"] = "protocol=all tests nothing"
    for name, reason in get_inactive_settings(protocol).items():
        if f"protocol.{name}" in job.config.override_keys:
            reasons[f"protocol.{name}"] = reason
    return messages | {key: f"{key} has no effect: {reason}" for key, reason in reasons.items()}


def reject_unused_overrides(
    override_keys: Collection[str], unused_settings: Sequence[Mapping[str, str]]
) -> None:
    """Raise `PersidError` for an override that is among the `unused_settings` of every job."""
    for key in override_keys:
        group = key.partition(".")[0]
        messages = [
            unused_reasons.get(key) or unused_reasons.get(group)
            for unused_reasons in unused_settings
        ]
        if all(messages):
            raise PersidError(messages[0])


def _validate_job(job: Job) -> TrainerBuilder:
    """Instantiate every component of `job`, and return its trainer builder."""
    values = job.config.values
    for key, hint in _OPTION_TYPES.items():
        if key == "trainer" and not isinstance(values.get(key), hint):
            raise PersidError(
                "trainer must be a mapping of Lightning's options, as in trainer.max_epochs=5, "
                f"got {values.get(key)!r:.60}"
            )
        validate_type(key, values.get(key), hint)
    for key, minimum in _OPTION_MINIMUMS.items():
        if values[key] is not None and values[key] < minimum:
            raise PersidError(f"{key} must be at least {minimum}, got {values[key]}")
    for key, value in flatten_config(values).items():
        try:
            json.dumps(value)
        except TypeError as error:
            raise PersidError(f"{key} cannot be saved in run.json: {error}") from error

    protocol = instantiate_node(values["protocol"], "protocol")
    instantiate_node(values["dataset"], "dataset")
    builder = TrainerBuilder.from_config(job.config)
    builder.build_trainer()
    DetectorConfig.from_members(values, builder.members.values()).build_detectors()
    for name, member in builder.members.items():
        if isinstance(protocol, Trials) and not member.has_encoder:
            raise PersidError(
                f"protocol=trials compares embeddings, but {type(member).__name__} has no encoder; "
                "select another model or protocol"
            )
        if values["save_model"]:
            _validate_serializable_arguments(member, get_member_nodes(values)[name])
    if builder.uses_lightning:
        _validate_lightning_options(values)
    if values.get("search"):
        from persid.launch.search import validate_search

        validate_search(builder, protocol)
    return builder


def _validate_serializable_arguments(member: ModelTrainer, node: Mapping[str, Any]) -> None:
    """Check that the arguments of a user's network or encoder in `member` can be serialized."""
    for name in node:
        factory = getattr(member, name, None)
        if not (isinstance(factory, partial) and hasattr(factory.func, "Saved")):
            continue
        for parameter, value in factory.keywords.items():
            try:
                serialize_object(value)
            except PersidError as error:
                raise PersidError(
                    f"model.{name}.{parameter} cannot be saved with the model, because it is a "
                    f"{type(value).__name__}. Pass a number, string or list and create the object "
                    f"inside {node[name]['_target_']}, or set save_model=false"
                ) from error


def _validate_lightning_options(values: Mapping[str, Any]) -> None:
    """Check the Lightning options in `values`, except devices, as the job may run elsewhere."""
    import pytorch_lightning as pl

    from persid.training.checkpoints import read_checkpoint
    from persid.training.trainer_factory import validate_trainer_options, validate_trainer_values

    parameters = inspect.signature(pl.Trainer).parameters
    for name in values["trainer"]:
        if name not in parameters:
            raise UnknownSettingError(f"trainer.{name}", name, parameters)
    # `--cfg job` may inspect a multi-node config on a machine without a launcher.
    validate_trainer_options({**values["trainer"], "num_nodes": 1})
    validate_trainer_values(values["trainer"])
    if (ckpt_path := values["ckpt_path"]) and Path(ckpt_path).exists():
        read_checkpoint(Path(ckpt_path))
    for group in ("logger", "callbacks"):
        for node in filter(has_target, flatten_nodes(values[group])):
            validate_node(node, group)
    for node in filter(
        has_target, flatten_nodes([values["logger"], values["trainer"].get("logger")])
    ):
        package = _LOGGER_PACKAGES.get(node["_target_"].rpartition(".")[2])
        if package and not find_spec(package):
            raise PersidError(
                f"the logger {node['_target_']} requires the package {package}; "
                f"run pip install {package}"
            )
