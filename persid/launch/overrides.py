"""Apply value overrides to a composed config, broadcasting them to the members of a fusion."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from omegaconf import OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from persid.core.errors import PersidError
from persid.launch.arguments import is_input_path_key, make_path_absolute
from persid.launch.compose import format_config_error
from persid.launch.instantiation import (
    UnknownSettingError,
    has_target,
    import_target,
    instantiate_node,
    list_parameters,
)

Node = dict[str, Any]

SINGLE_MEMBER = "model"
"""The member name of a model that is not a fusion."""

OPTIONAL_GROUPS = ("selection", "calibration", "detector", "search")
"""Config groups whose node is empty or absent by default, or under `none` or `auto`."""

LIGHTNING_GROUPS = ("trainer", "logger", "callbacks")
"""Config groups that are passed to Lightning unchanged."""

NETWORK_GROUPS = ("optimizer", "scheduler", "loss", "sampler")
"""Config groups whose node becomes the parameter of the same name of each network."""

_AUGMENTATION_KEYS = {"face": "augmentation.image", "voice": "augmentation.audio"}
_AUGMENTATION_MODALITIES = {
    "persid.augment.images.ImageAugment": "face",
    "persid.augment.audio.AudioAugment": "voice",
}


class ValueOverride(NamedTuple):
    """An override that sets a config value, as opposed to selecting a config file."""

    key: str
    value: Any
    is_add: bool = False  # +KEY=VALUE
    is_delete: bool = False  # ~KEY
    is_replacement: bool = False  # `value` is a whole config file, as in model.face=face_cnn.


@dataclass
class JobConfig:
    """The config of one job, with a record of where its overrides were applied.

    Attributes:
        values: The config as plain containers.
        override_keys: The keys and groups that the command line or the sweep sets.
        destinations: For each override of a model setting, its path in each member that has it.
        unapplied_overrides: The error message of each override that matches no setting.
    """

    values: Node
    override_keys: list[str] = field(default_factory=list)
    destinations: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    unapplied_overrides: dict[str, str] = field(default_factory=dict)


def get_member_nodes(values: Mapping[str, Any]) -> dict[str, Node]:
    """Return the config node of each member of `values["model"]`, by member name."""
    model = values["model"]
    if not isinstance(model, dict):
        raise PersidError(f"model must be selected with model=NAME, got {model!r:.60}")
    is_fusion = not has_target(model) and "members" in model
    return model["members"] if is_fusion else {SINGLE_MEMBER: model}


def apply_overrides(values: Node, overrides: Sequence[ValueOverride]) -> JobConfig:
    """Apply `overrides` to `values` in place, and resolve interpolations and input paths."""
    config = JobConfig(values)
    # Members are replaced first, shared nodes are then copied into them, and `model.*` overrides
    # come last, so that `augmentation.image.X` and `model.augmentation.X` both take effect.
    shared_overrides, model_overrides = [], []
    for override in overrides:
        group, separator, _ = override.key.partition(".")
        if override.is_replacement:
            apply_override(config, override)
        elif separator and group in ("augmentation", *NETWORK_GROUPS):
            shared_overrides.append(override)
        elif separator and group == "model":
            model_overrides.append(override)
        else:
            apply_override(config, override)
    _distribute_shared_nodes(config, shared_overrides)
    for override in model_overrides:
        apply_override(config, override)
    config.values = resolve_interpolations(values)
    _make_paths_absolute(config.values)
    return config


def apply_override(config: JobConfig, override: ValueOverride) -> None:
    """Apply one override to `config`, or record it as unapplied."""
    key, values = override.key, config.values
    group, *path = key.split(".")
    if key == "dataset.root" and "root" not in values["dataset"]:
        raise PersidError("this dataset has no dataset.root; add dataset=folder, sur or manifest")
    if path and group in OPTIONAL_GROUPS and not values.get(group):
        config.unapplied_overrides[key] = f"{key} has no effect: also select {group}=NAME"
        return
    try:
        if path and group == "model":
            config.destinations[key] = _apply_model_override(values, path, override)
        else:
            _set_value(values, [group, *path], override)
    except UnknownSettingError as error:
        # Another job of a sweep may select a model or a protocol that has this setting.
        config.unapplied_overrides[key] = str(error)


def resolve_interpolations(values: Node) -> Node:
    """Return `values` with interpolations resolved; raise if a mandatory value is missing."""
    if not any(marker in repr(values) for marker in ("${", "???")):
        return values  # OmegaConf is slow, and a sweep may have thousands of jobs.
    try:
        resolved_values: Any = OmegaConf.to_container(
            OmegaConf.create(values), resolve=True, throw_on_missing=True
        )
    except MissingMandatoryValue as error:
        placeholder = "PATH" if is_input_path_key(str(error.full_key)) else "VALUE"
        raise PersidError(
            f"a mandatory setting is missing: add {error.full_key}={placeholder}"
        ) from error
    except OmegaConfBaseException as error:
        raise PersidError(format_config_error(error)) from error
    return dict(resolved_values)


def find_augmentation_key(member: Node) -> str | None:
    """Return `augmentation.image` or `augmentation.audio`, whichever applies to `member`."""
    target = (member.get("augmentation") or {}).get("_target_")
    # The table avoids importing the model, and with it torch.
    if target in _AUGMENTATION_MODALITIES:
        return _AUGMENTATION_KEYS[_AUGMENTATION_MODALITIES[target]]
    if "augmentation" not in list_parameters(member):
        return None
    modality, *other_modalities = instantiate_node(member, "model").inputs
    return None if other_modalities else _AUGMENTATION_KEYS[modality]


def _find_shared_key(member: Node, group: str) -> str | None:
    """Return the key of the top-level node of `group` that applies to `member`, if any."""
    if group == "augmentation":
        return find_augmentation_key(member)
    # face_svm also has a `loss`, but it is not a network's.
    is_network = getattr(import_target(member), "uses_lightning", False) is True
    return group if is_network and group in list_parameters(member) else None


def _distribute_shared_nodes(config: JobConfig, overrides: Sequence[ValueOverride]) -> None:
    """Copy the selected augmentation, optimizer and so on into the members, with `overrides`.

    Under `auto`, no node is selected and `overrides` modify each member's own node.
    """
    values = config.values
    for group in ("augmentation", *NETWORK_GROUPS):
        group_overrides = [
            value_override
            for value_override in overrides
            if value_override.key.startswith(f"{group}.")
        ]
        if is_selected := bool(values.get(group)):
            for override in group_overrides:
                apply_override(config, override)
        elif not group_overrides:
            continue
        for name, member in get_member_nodes(values).items():
            if (shared_key := _find_shared_key(member, group)) is None:
                continue
            if is_selected:
                parent, depth = _find_parent(values, shared_key.split("."))
                if not (node := parent.get(shared_key.split(".")[depth])):
                    continue
                member[group] = deepcopy(node)
                config.destinations.setdefault(group, {})[name] = [group]
            for override in group_overrides:
                if not override.key.startswith(f"{shared_key}."):
                    continue
                path = [group, *override.key.removeprefix(f"{shared_key}.").split(".")]
                if not is_selected:
                    if not _insert_default_node(member, group):
                        continue
                    _set_value(member, path, override)
                config.destinations.setdefault(override.key, {})[name] = path
        for key in [group] * is_selected + [override.key for override in group_overrides]:
            config.destinations.setdefault(key, {})


def _insert_default_node(member: Node, name: str) -> bool:
    """Write the default of parameter `name` into `member` if its YAML file omits it.

    Returns:
        Whether `member` now has a config node for `name`.
    """
    if name not in member:
        default_value: Any = getattr(instantiate_node(member, "model"), name, None)
        if dataclasses.is_dataclass(type(default_value)):
            target = f"{type(default_value).__module__}.{type(default_value).__qualname__}"
            fields = json.loads(json.dumps(dataclasses.asdict(default_value), default=str))
            member[name] = {"_target_": target, **fields}
    return isinstance(member.get(name), dict)


def _apply_model_override(
    values: Node, path: list[str], override: ValueOverride
) -> dict[str, list[str]]:
    """Set `path` in each member that has it, and return the path by member name."""
    members = get_member_nodes(values)
    if SINGLE_MEMBER not in members:
        path = path[1:] if path[0] == "members" and path[1:] else path
        if path[0] in members:
            _set_value(members, path, override)
            return {path[0]: path[1:]}
    names = [name for name, member in members.items() if _accepts_path(member, path)]
    if not names and not override.is_add:
        parents = [_find_parent(member, path) for member in members.values()]
        max_depth = max(depth for _, depth in parents)
        if len(members) > 1 or max_depth == len(path) - 1:
            keys = {
                key for node, depth in parents if depth == max_depth for key in _list_keys(node)
            }
            raise UnknownSettingError(override.key, path[max_depth], keys)
    for name in names or members:
        _set_value(members[name], path, override)
    return dict.fromkeys(names or members, path)


def _set_value(root: Node, path: Sequence[str], override: ValueOverride) -> None:
    """Set, merge or delete the value at `path` below `root`."""
    node, depth = _find_parent(root, path)
    is_leaf = depth == len(path) - 1
    # Lightning validates its own options, and `instantiate_node` validates those of a class.
    allows_new_keys = override.is_add or path[0] in LIGHTNING_GROUPS
    if not _contains_key(node, path[depth]):
        is_parameter = is_leaf and has_target(node) and path[depth] in list_parameters(node)
        if override.is_delete or isinstance(node, list) or not (allows_new_keys or is_parameter):
            raise UnknownSettingError(override.key, path[depth], _list_keys(node))
    if not is_leaf and not allows_new_keys:
        raise UnknownSettingError(override.key, path[depth + 1], ())
    for name in path[depth:-1]:
        node[name] = {}
        node = node[name]
    key: Any = int(path[-1]) if isinstance(node, list) else path[-1]
    value = deepcopy(override.value)
    previous_value = node[key] if _contains_key(node, path[-1]) else None
    if override.is_delete:
        del node[key]
    elif isinstance(value, dict) and isinstance(previous_value, dict):
        node[key] = (
            value
            if override.is_replacement
            else OmegaConf.to_container(OmegaConf.merge(previous_value, value))
        )
    else:
        node[key] = value


def _find_parent(root: Node, path: Sequence[str]) -> tuple[Any, int]:
    """Return the deepest existing dict or list on the way to `path`, and its depth."""
    node: Any = root
    for depth, name in enumerate(path[:-1]):
        if not _contains_key(node, name):
            return node, depth
        child = node[int(name) if isinstance(node, list) else name]
        if not isinstance(child, dict | list):
            return node, depth
        node = child
    return node, len(path) - 1


def _contains_key(node: Any, key: str) -> bool:
    return key in node if isinstance(node, dict) else key.isdigit() and int(key) < len(node)


def _list_keys(node: Any) -> list[str]:
    return list_parameters(node) if isinstance(node, dict) else [*map(str, range(len(node)))]


def _accepts_path(member: Node, path: Sequence[str]) -> bool:
    node, depth = _find_parent(member, path)
    # The YAML keys are checked first, because inspecting the class imports torch.
    return depth == len(path) - 1 and (
        _contains_key(node, path[-1]) or path[-1] in _list_keys(node)
    )


def _make_paths_absolute(node: Node, prefix: str = "") -> None:
    for name, value in node.items():
        if isinstance(value, dict):
            _make_paths_absolute(value, f"{prefix}{name}.")
        elif value is not None and is_input_path_key(f"{prefix}{name}"):
            node[name] = str(make_path_absolute(value))
