"""Builds Lightning's Trainer from the user's `trainer.*` options and persid's defaults."""

import inspect
import os
import re
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any, Literal

import pytorch_lightning as pl
import torch
from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate
from pytorch_lightning.callbacks import Checkpoint, ProgressBar
from pytorch_lightning.loggers import Logger, TensorBoardLogger
from pytorch_lightning.plugins import CheckpointIO, ClusterEnvironment
from pytorch_lightning.plugins.environments import (
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from pytorch_lightning.plugins.precision import Precision
from pytorch_lightning.profilers import Profiler
from pytorch_lightning.strategies import DDPStrategy, Strategy
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.training.checkpoints import AtomicCheckpointIO
from persid.training.isolation import isolate_process_state, suppress_lightning_logs
from persid.training.options import flatten_nodes, get_external_rank, is_torchrun_process

_LIST_OPTION_TYPES = {"logger": Logger, "callbacks": pl.Callback, "plugins": object}
# These options depend on the machine that runs the job, or create objects with side effects.
_DEFERRED_OPTIONS = {
    *_LIST_OPTION_TYPES,
    *("accelerator", "devices", "num_nodes", "strategy", "profiler"),
}


class QuietDDPStrategy(DDPStrategy):
    """DDP that silences Lightning in each spawned process."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        suppress_lightning_logs()
        super().__setstate__(state)


def validate_trainer_options(options: Mapping[str, Any]) -> None:
    """Raise `PersidError` for an unknown name in `options`, or for text in place of a number."""
    parameters = inspect.signature(pl.Trainer).parameters
    for name, value in options.items():
        if name not in parameters:
            raise PersidError(f"there is no setting trainer.{name}")
        annotation = str(parameters[name].annotation)
        accepts_text = name in _LIST_OPTION_TYPES or "str" in annotation or "Literal" in annotation
        if isinstance(value, str) and not accepts_text:
            raise PersidError(f"trainer.{name} must be a number, true or false, got {value!r}")
    if options.get("num_nodes", 1) != 1 and get_external_rank(options) is None:
        raise PersidError(
            f"trainer.num_nodes={options['num_nodes']} requires a process for each device; "
            "start the command with torchrun or srun"
        )


def validate_trainer_values(options: Mapping[str, Any]) -> None:
    """Raise `PersidError` if Lightning rejects a plain value in `options`, such as `precision`."""
    plain_options = {
        name: value for name, value in options.items() if name not in _DEFERRED_OPTIONS
    }
    device = torch.device("cpu")
    with isolate_process_state(device):
        create_trainer(plain_options | {name: [] for name in _LIST_OPTION_TYPES}, device)


def instantiate_trainer_options(context: RunContext) -> dict[str, Any]:
    """Return the Trainer arguments for `context.lightning_options`, with new objects for one fit.

    `logger`, `callbacks` and `plugins` are always present, as lists.
    """
    options = context.lightning_options
    validate_trainer_options(options)
    directory = options.get("default_root_dir") or _get_log_directory(context)
    arguments = {"default_root_dir": directory}
    for name, value in {**dict.fromkeys(_LIST_OPTION_TYPES), **options}.items():
        if name in _LIST_OPTION_TYPES:
            nodes = flatten_nodes(value)
            arguments[name] = [_instantiate_list_item(name, node, directory) for node in nodes]
        elif name != "default_root_dir":
            arguments[name] = _instantiate_option(value, directory, _select_start_method(options))
    return arguments


def select_precision(accelerator: str) -> str:
    """Return mixed bfloat16 where `accelerator` has it in hardware. Emulating it is very slow."""
    if accelerator == "cuda":
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bf16 = accelerator == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return "bf16-mixed" if has_bf16 else "32-true"


def create_trainer(arguments: Mapping[str, Any], device: torch.device) -> pl.Trainer:
    """Return a Trainer on `device`, with persid's defaults for whatever `arguments` omits."""

    def has_instance(name: str, cls: type) -> bool:
        return any(isinstance(instance, cls) for instance in arguments[name])

    is_external = get_external_rank(arguments) is not None
    plugins = list(arguments["plugins"])
    if not has_instance("plugins", CheckpointIO):
        plugins.append(AtomicCheckpointIO())
    if not has_instance("plugins", ClusterEnvironment):
        plugins.append(_create_cluster_environment(is_external))
    options: dict[str, Any] = {
        **_get_default_layout(device),
        "precision": None if has_instance("plugins", Precision) else select_precision(device.type),
        "enable_checkpointing": has_instance("callbacks", Checkpoint),
        "enable_progress_bar": has_instance("callbacks", ProgressBar),
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
        "use_distributed_sampler": False,
        **arguments,
        "accelerator": device.type,
        "plugins": plugins,
    }
    strategy = options.pop("strategy", "auto")
    if is_external and strategy == "auto":
        strategy = "ddp"

    def build_trainer(strategy: Strategy | str) -> pl.Trainer:
        options["callbacks"] = list(arguments["callbacks"])  # The Trainer appends to its list.
        return pl.Trainer(**options, strategy=strategy)

    try:
        trainer = build_trainer(strategy)
        if isinstance(trainer.strategy, DDPStrategy):
            if isinstance(strategy, Strategy):
                return trainer
            return build_trainer(
                QuietDDPStrategy(
                    start_method=_select_start_method(arguments),
                    find_unused_parameters="find_unused_parameters_true" in strategy,
                )
            )
    except (MisconfigurationException, ValueError, TypeError, RuntimeError, ImportError) as error:
        raise PersidError(f"trainer: {' '.join(str(error).split())}") from error
    if trainer.strategy.launcher is not None:
        raise PersidError(f"trainer.strategy must be auto or ddp, got {strategy!r}")
    return trainer


def _select_start_method(options: Mapping[str, Any]) -> Literal["popen", "spawn"]:
    """Return DDP's start method for the trainer `options`.

    "popen" starts nothing under torchrun or srun. Elsewhere it would run the whole script again,
    with all its folds, repeats and jobs.
    """
    return "spawn" if get_external_rank(options) is None else "popen"


def _get_default_layout(device: torch.device) -> dict[str, Any]:
    """Return the default `devices` and `num_nodes` for `device`, or those of torchrun."""
    if is_torchrun_process():
        local_size = int(os.environ["LOCAL_WORLD_SIZE"])
        return {"devices": local_size, "num_nodes": int(os.environ["WORLD_SIZE"]) // local_size}
    return {"devices": 1 if device.index is None else [device.index]}


def _create_cluster_environment(is_external: bool) -> ClusterEnvironment:
    if not is_external:  # Inside a Slurm job, Lightning's own detection would wait for more tasks.
        return LightningEnvironment()
    if is_torchrun_process():
        return TorchElasticEnvironment()
    try:
        return SLURMEnvironment(auto_requeue=False)  # A rerun resumes from the run's checkpoint.
    except RuntimeError as error:  # The job was not started with --ntasks-per-node.
        raise PersidError(f"trainer: {error}") from error


def _get_log_directory(context: RunContext) -> Path | None:
    if context.log_directory is None:
        return context.checkpoint_directory
    # A fold may be named after a user's session, which must not escape the directory.
    components = (re.sub(r"[^\w+-]", "_", name) for name in context.log_prefix.split("/"))
    return context.log_directory.joinpath(*components)


def _instantiate_list_item(name: str, node: Any, directory: Path | None) -> Any:
    if name == "logger" and node is True:  # Lightning's default logger
        return TensorBoardLogger(directory or Path.cwd())
    instance = _instantiate_option(node, directory)
    if isinstance(instance, str | int | float) or not isinstance(
        instance, _LIST_OPTION_TYPES[name]
    ):
        raise PersidError(
            f"each item of trainer.{name} requires a _target_ that is a Lightning "
            f"{name.removesuffix('s')}, got {node!r}"
        )
    return instance


def _instantiate_option(node: Any, directory: Path | None, start_method: str = "spawn") -> Any:
    if not (isinstance(node, Mapping) and "_target_" in node):
        return deepcopy(node)
    try:
        target = get_object(node["_target_"])
        parameters = inspect.signature(target).parameters
        # Strings bypass Hydra, which would interpolate `${` in a path.
        string_arguments = {
            key: value
            for key, value in node.items()
            if isinstance(value, str) and not key.startswith("_")
        }
        if "save_dir" in parameters and node.get("save_dir") is None:
            string_arguments["save_dir"] = str(directory or Path.cwd())
        if inspect.isclass(target) and issubclass(target, Profiler) and not node.get("dirpath"):
            string_arguments["dirpath"] = str(directory or Path.cwd())
        if "start_method" in parameters:
            string_arguments["start_method"] = start_method
        other_arguments = {key: value for key, value in node.items() if key not in string_arguments}
        return instantiate(other_arguments, _convert_="all", _partial_=True)(**string_arguments)
    except Exception as error:
        cause = error.__cause__ if isinstance(error, InstantiationException | ImportError) else None
        reason = " ".join(str(cause or error).split())
        raise PersidError(f"cannot create {node['_target_']}: {reason}") from error
