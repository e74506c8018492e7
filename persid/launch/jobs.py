"""Expand the arguments of `persid train` into a plan of jobs."""

import uuid
from argparse import Namespace
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from persid.core.console import print_status
from persid.core.errors import PersidError
from persid.launch.arguments import make_path_absolute, unquote_path
from persid.launch.compose import (
    NESTED_GROUPS,
    PRESET_GROUPS,
    ConfigComposer,
    format_config_error,
    parse_override,
)
from persid.launch.overrides import JobConfig, ValueOverride, apply_overrides, get_member_nodes
from persid.store.plugins import load_plugin

_COMMON_HYDRA_KEYS = ("hydra.mode", "hydra.job.name")
_RUN_HYDRA_KEYS = ("hydra.run.dir", *_COMMON_HYDRA_KEYS)
_SWEEP_HYDRA_KEYS = (
    *("hydra.sweep.", "hydra.sweeper.params", "hydra.launcher", "hydra/launcher"),
    *_COMMON_HYDRA_KEYS,
)


@dataclass(frozen=True)
class Job:
    """One run. It holds only plain values, so it can be sent to another process or machine.

    Attributes:
        directory: The run directory.
        overrides: Arguments that reproduce this job as a single run.
        label: The swept values, or the name of the experiment or model.
        command_id: Equal for the jobs of one command, which may share loaded data.
        config: The resolved config.
        choices: The selected file of each config group.
        is_representative: Whether every job of the command has this dataset and these model
            classes, so that a member for which the data has no input is unused in all of them.
    """

    directory: Path
    overrides: list[str]
    label: str
    command_id: str
    config: JobConfig
    choices: dict[str, Any]
    is_representative: bool = True


@dataclass(frozen=True)
class Plan:
    """The jobs of one command. `launcher` is Hydra's launcher node, or None for a single run."""

    directory: Path
    jobs: list[Job]
    launcher: dict[str, Any] | None


def create_plan(arguments: Namespace) -> Plan:
    """Compose the config of each job that the parsed `arguments` describe."""
    try:
        return _Planner(arguments).create_plan(arguments.multirun)
    except OmegaConfBaseException as error:
        raise PersidError(format_config_error(error)) from error


class _Planner:
    def __init__(self, arguments: Namespace) -> None:
        self.config_flags = [f"--config-dir={directory}" for directory in arguments.config_dir]
        self.composer = ConfigComposer(arguments.config_dir)
        self.command_id = uuid.uuid4().hex
        overrides = [parse_override(text) for text in arguments.overrides]
        self.hydra_overrides = [
            parsed_override for parsed_override in overrides if parsed_override.is_hydra_override()
        ]
        self.job_overrides = [
            parsed_override
            for parsed_override in overrides
            if not parsed_override.is_hydra_override()
        ]
        for override in self.hydra_overrides:
            if override.is_sweep_override():
                raise PersidError(f"{override.key_or_group} takes one value and cannot be swept")
            if override.key_or_group == "hydra.searchpath":
                raise PersidError("hydra.searchpath is not supported; use --config-dir DIR")

    def create_plan(self, multirun: bool) -> Plan:
        fixed_choices = [
            override
            for override in self.job_overrides
            if self.composer.is_group_override(override) and not override.is_sweep_override()
        ]
        config = self.composer.compose_config([*fixed_choices, *self.hydra_overrides])
        is_sweep = multirun or config.hydra.mode == RunMode.MULTIRUN
        for key in (override.key_or_group for override in self.hydra_overrides):
            if not key.startswith(_SWEEP_HYDRA_KEYS if is_sweep else _RUN_HYDRA_KEYS):
                mode = "sweep" if is_sweep else "single run"
                print_status(f"warning: {key} has no effect on a {mode}")
        if is_sweep:
            return self._create_sweep_plan(deepcopy(config))
        directory = make_path_absolute(config.hydra.run.dir)
        return Plan(directory, [self._create_job(directory, self.job_overrides, "")], None)

    def _create_sweep_plan(self, config: DictConfig) -> Plan:
        directory = make_path_absolute(config.hydra.sweep.dir)
        launcher: Any = OmegaConf.to_container(config.hydra.launcher, resolve=True)
        jobs = []
        for index, (overrides, label) in enumerate(self._expand_grid(config)):
            with open_dict(config):
                config.hydra.job.num, config.hydra.job.override_dirname = index, label
            job_directory = directory / str(config.hydra.sweep.subdir)
            try:
                jobs.append(self._create_job(job_directory, overrides, label))
            except PersidError as error:
                raise PersidError(f"job {job_directory.name} ({label}): {error}") from error
        if not jobs:
            raise PersidError("the sweep has no jobs")
        if len({job.directory for job in jobs}) < len(jobs):
            raise PersidError("hydra.sweep.subdir assigns two jobs the same directory")
        if len(set(map(_describe_inputs, jobs))) > 1:
            jobs = [replace(job, is_representative=False) for job in jobs]
        return Plan(directory, jobs, launcher)

    def _expand_grid(self, config: DictConfig) -> Iterator[tuple[list[Override], str]]:
        """Yield the overrides of each job of `config`, and a label of its swept values."""
        parameters = config.hydra.sweeper.get("params") or {}
        preset_overrides = [parse_override(f"{key}={value}") for key, value in parameters.items()]
        # The command line takes precedence over a sweep preset, whichever of them has a `+`.
        overrides = {
            (override.key_or_group, override.package): override
            for override in [*preset_overrides, *self.job_overrides]
        }.values()
        axes = [
            grid_override
            for grid_override in overrides
            if grid_override.is_sweep_override() and grid_override.is_discrete_sweep()
        ]
        fixed_overrides = [
            grid_override for grid_override in overrides if grid_override not in axes
        ]
        for grid_point in product(*map(self.composer.expand_sweep, axes)):
            label = " ".join(unquote_path(text.lstrip("+")) for text in grid_point)
            yield [*fixed_overrides, *map(parse_override, grid_point)], label

    def _create_job(self, directory: Path, overrides: Sequence[Override], label: str) -> Job:
        has_search = any(override.key_or_group == "search" for override in overrides)
        group_overrides, value_overrides, search_ranges = [], [], {}
        for override in overrides:
            is_group = self.composer.is_group_override(override)
            if override.is_sweep_override():
                if is_group or not has_search:
                    required_argument = "-m" if override.is_discrete_sweep() else "search=NAME"
                    raise PersidError(
                        f"{override.input_line} has several values; add {required_argument}"
                    )
                search_ranges[override.key_or_group] = override.get_value_string()
            elif is_group:
                group_overrides.append(override)
            else:
                value_overrides.append(_convert_override(override))

        compose_overrides = [*group_overrides, *self.hydra_overrides]
        values = self.composer.compose_values(compose_overrides)
        assigned_values = {override.key: override.value for override in value_overrides}
        if (plugin := assigned_values.get("plugin", values["plugin"])) is not None:
            load_plugin(str(plugin))
        if values.get("search"):
            fixed_keys = set(assigned_values)
            for member in get_member_nodes(values):  # model.X also fixes model.face.X.
                fixed_keys |= {key.replace("model.", f"model.{member}.", 1) for key in fixed_keys}
            search_space = values["search"]["space"]
            free_keys = (key for key in search_space if key not in fixed_keys)
            values["search"]["space"] = {
                key: search_space[key] for key in free_keys
            } | search_ranges

        all_choices = self.composer.compose_config(compose_overrides).hydra.runtime.choices
        choices = {
            group: name
            for group, name in all_choices.items()
            if name and (group in values or group in (*PRESET_GROUPS, "debug"))
        }
        choices |= {
            override.key_or_group: override.value()
            for override in group_overrides
            if override.key_or_group in choices
        }
        value_overrides = [
            self._load_referenced_file(value_override, values) for value_override in value_overrides
        ]
        config = apply_overrides(values, value_overrides)
        config.override_keys = [
            *(override.key_or_group for override in group_overrides),
            *(override.key for override in value_overrides),
            *search_ranges,
        ]
        arguments = [unquote_path(str(override.input_line)) for override in overrides]
        label = label or choices.get("experiment") or choices.get("model", "")
        return Job(
            directory, [*self.config_flags, *arguments], label, self.command_id, config, choices
        )

    def _load_referenced_file(
        self, override: ValueOverride, values: dict[str, Any]
    ) -> ValueOverride:
        """Convert `override`, such as `model.face=NAME`, into a replacement by that file."""
        key = f"model.{override.key}" if override.key in NESTED_GROUPS else override.key
        parent_key, _, name = key.rpartition(".")
        is_member = parent_key in ("model", "model.members") and name in get_member_nodes(values)
        is_nested_group = key.startswith("model.") and name in NESTED_GROUPS
        if not (is_member or is_nested_group) or not isinstance(override.value, str):
            return override
        node = self.composer.load_option("model" if is_member else name, override.value)
        return ValueOverride(key, node, is_replacement=True)


def _convert_override(override: Override) -> ValueOverride:
    is_add = override.is_add() or override.is_force_add()
    return ValueOverride(override.key_or_group, override.value(), is_add, override.is_delete())


def _describe_inputs(job: Job) -> str:
    """Return a key for `job` that is equal for jobs with the same dataset and model classes."""
    values = job.config.values
    targets = {name: node.get("_target_") for name, node in get_member_nodes(values).items()}
    return repr([values["dataset"], targets])
