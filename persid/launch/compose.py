"""Compose configs from `conf/` and the user's config directories with Hydra's compose API."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override, Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from persid.core.errors import PersidError
from persid.launch.instantiation import suggest_choice

PRESET_GROUPS = ("experiment", "sweep", "search")
"""Config groups whose files also select and modify other groups."""

NESTED_GROUPS = ("front_end",)
"""Config groups whose files are nodes inside a model's config."""

_MULTI_CHOICE_GROUPS = ("logger", "callbacks")
# Hydra's tutorials write +experiment=NAME, although these groups are in the defaults list.
_APPENDABLE_GROUPS = (*PRESET_GROUPS, *_MULTI_CHOICE_GROUPS, "debug")
_ROOT_CONFIG_NAME = "persid_root"

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
CONFIG_DIRECTORY = _PACKAGE_DIRECTORY / "conf"
"""The built-in configs: inside the package in a wheel, and beside it in a checkout."""
if not CONFIG_DIRECTORY.is_dir():
    CONFIG_DIRECTORY = _PACKAGE_DIRECTORY.parent / "conf"


def parse_override(text: str) -> Override:
    """Parse `text`, one `KEY=VALUE` argument, with Hydra's override grammar."""
    try:
        return OverridesParser.create().parse_override(text)
    except HydraException as error:
        raise PersidError(
            f"cannot parse {text[:200]!r}: overrides have the form KEY=VALUE, with quotes around "
            f"a value that has special characters ({str(error).strip().splitlines()[0][:200]})"
        ) from error


def format_config_error(error: Exception) -> str:
    """Return a Hydra or OmegaConf `error` on one line, without its debugging fields."""
    text = " ".join(str(cause) for cause in (error, error.__cause__) if cause is not None)
    text = re.sub(r"\n\s+(full_key|object_type|reference_type)[:=].*", "", text)
    return " ".join(text.split())


class ConfigComposer:
    """Lists and composes config files, caching the results for the duration of one command."""

    def __init__(self, user_directories: Sequence[Path] = ()) -> None:
        """Search `user_directories` in order, and then the built-in configs."""
        for directory in user_directories:
            if not directory.is_dir():
                raise PersidError(f"--config-dir must be a directory, got {directory}")
        self._directories = [*user_directories, CONFIG_DIRECTORY]
        uris = (
            QuotedString(f"file://{directory}", Quote.single).with_quotes()
            for directory in self._directories
        )
        self._search_path = [f"hydra.searchpath=[{','.join(uris)}]"]
        self._groups = sorted({
            path.parent.name
            for directory in self._directories
            for path in directory.glob("*/*.yaml")
        })  # fmt: skip
        self._options: dict[str, list[str]] = {}
        self._configs: dict[tuple[str, ...], DictConfig] = {}
        # Hydra prefers the directory of the root config. Storing it under a name of its own lets
        # the user's directories come first without their config.yaml replacing it.
        root_config = OmegaConf.load(CONFIG_DIRECTORY / "config.yaml")
        ConfigStore.instance().store(_ROOT_CONFIG_NAME, root_config)

    def list_groups(self) -> list[str]:
        """Return the names of the top-level config groups."""
        return [group for group in self._groups if group != "hydra"]

    def list_options(self, group: str) -> list[str]:
        """Return the names of the config files in `group`."""
        if group not in self._options:
            with self._initialize_hydra() as hydra:
                loader = hydra.config_loader()
                self._options[group] = loader.get_group_options(
                    group, config_name=_ROOT_CONFIG_NAME, overrides=self._search_path
                )
        return self._options[group]

    def expand_sweep(self, override: Override) -> list[str]:
        """Return one `KEY=VALUE` string for each value of the discrete sweep `override`."""
        sweep = override.value()
        if isinstance(sweep, Glob):
            values = sweep.filter(self.list_options(override.key_or_group))
        else:
            values = list(override.sweep_string_iterator())
        return [f"{override.get_key_element()}={value}" for value in values]

    def is_group_override(self, override: Override) -> bool:
        """Return whether `override` selects a config file, as opposed to setting a value."""
        key = override.key_or_group
        if key in NESTED_GROUPS and not override.package:
            return False
        return ("/" in key or key in self._groups) and not isinstance(override.value(), dict)

    def compose_config(self, overrides: Sequence[Override]) -> DictConfig:
        """Return the config for `overrides`, with its `hydra` node.

        The caller must not modify it.
        """
        last_overrides = {override.get_key_element(): override for override in overrides}
        if "experiment" in last_overrides:
            # The experiment's model settings may not fit another model; see `compose_values`.
            last_overrides.pop("model", None)
        # Sorted, because one command requests the same overrides in several orders.
        cache_key = tuple(sorted(map(self._normalize_override, last_overrides.values())))
        if cache_key not in self._configs:
            try:
                with self._initialize_hydra():
                    self._configs[cache_key] = compose(
                        _ROOT_CONFIG_NAME,
                        [*self._search_path, *cache_key],
                        return_hydra_config=True,
                    )
            except MissingConfigException as error:
                raise PersidError(str(error).strip().splitlines()[0]) from error
            except (HydraException, OmegaConfBaseException, YAMLError, ValueError) as error:
                raise PersidError(format_config_error(error)) from error
        return self._configs[cache_key]

    def compose_values(self, overrides: Sequence[Override]) -> dict[str, Any]:
        """Return the config for `overrides` as plain containers, with interpolations unresolved."""
        config = self.compose_config(overrides)
        values = _convert_to_containers(config)
        if not (experiment := config.hydra.runtime.choices.get("experiment")):
            return values
        # An experiment's values for its own protocol, for example, must not be merged into a
        # protocol that the user selected.
        preset = self.compose_config([parse_override(f"experiment={experiment}")])
        user_overrides = [
            user_override
            for user_override in overrides
            if user_override.key_or_group not in PRESET_GROUPS
        ]
        for override in user_overrides:
            group = override.key_or_group
            is_replaced = preset.hydra.runtime.choices.get(group) != override.value()
            if is_replaced and group in values.keys() - {"dataset"} and not override.package:
                node = _convert_to_containers(self.compose_config(user_overrides))[group]
                # trainer=gpu selects hardware, so the experiment's other options still apply.
                values[group] = values[group] | node if group == "trainer" else node
        return values

    def load_option(self, group: str, name: str) -> dict[str, Any]:
        """Return the content of the config file `name` in `group`."""
        config = self.compose_config([parse_override(f"+{group}@option={name}")])
        node: dict[str, Any] = _convert_to_containers(config)["option"]
        return node

    @contextmanager
    def _initialize_hydra(self) -> Iterator[GlobalHydra]:
        """Initialize Hydra temporarily, preserving the global state of a host application."""
        global_hydra = GlobalHydra.instance()
        host_hydra, global_hydra.hydra = global_hydra.hydra, None
        try:
            initialize_config_dir(str(self._directories[0]), version_base="1.3")
            yield global_hydra
        finally:
            global_hydra.hydra = host_hydra

    def _normalize_override(self, override: Override) -> str:
        """Return `override` as text for Hydra, after checking that the files it selects exist."""
        text = str(override.input_line)
        if not self.is_group_override(override) or override.is_delete():
            return text
        group, value = override.key_or_group, override.value()
        for name in value if isinstance(value, list) and group in _MULTI_CHOICE_GROUPS else [value]:
            if str(name) not in (options := self.list_options(group)):
                raise PersidError(f"unknown {group} {name!r}; {suggest_choice(str(name), options)}")
        return text.lstrip("+") if group in _APPENDABLE_GROUPS else text


def _convert_to_containers(config: DictConfig) -> dict[str, Any]:
    return {
        str(key): OmegaConf.to_container(node) if OmegaConf.is_config(node) else deepcopy(node)
        for key, node in config.items_ex(resolve=False)
        if key != "hydra"
    }
