"""Build a job's model trainer from its config, and find the settings that it does not use."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from persid.core.errors import PersidError
from persid.core.interfaces import ModelTrainer
from persid.core.sample import Modality
from persid.launch.instantiation import has_target, instantiate_node, validate_node
from persid.launch.overrides import (
    NETWORK_GROUPS,
    SINGLE_MEMBER,
    JobConfig,
    find_augmentation_key,
    get_member_nodes,
)

_INPUT_DESCRIPTIONS = {Modality.FACE: "face images", Modality.VOICE: "speech recordings"}
_NO_NETWORK_REASON = "this run trains no network"


@dataclass(frozen=True)
class TrainerBuilder:
    """The instantiated members of a job's model, before feature selection and calibration."""

    config: JobConfig
    members: dict[str, ModelTrainer]

    @classmethod
    def from_config(cls, config: JobConfig) -> Self:
        """Instantiate and validate each member of the model in `config`."""
        values, members = config.values, {}
        for name, node in get_member_nodes(values).items():
            key = "model" if name == SINGLE_MEMBER else f"model.{name}"
            members[name] = instantiate_node(node, key)
            if not isinstance(members[name], ModelTrainer):
                raise PersidError(
                    f"{key}._target_ must be a subclass of ModelTrainer, got {node['_target_']}"
                )
        if len(members) > 1 and not has_target(values["calibration"]):
            raise PersidError("a fusion sums calibrated scores; use calibration=default")
        for group in ("selection", "calibration"):
            validate_node(values[group] or {}, group)
        return cls(config, members)

    @property
    def modalities(self) -> set[Modality]:
        """The modalities that at least one member uses."""
        return {modality for member in self.members.values() for modality in member.inputs}

    @property
    def uses_lightning(self) -> bool:
        """Whether at least one member trains a network."""
        return any(member.uses_lightning for member in self.members.values())

    def restrict_modalities(self, modalities: Collection[Modality]) -> Self:
        """Return a builder without the members that use none of `modalities`."""
        members = {
            name: member
            for name, member in self.members.items()
            if not set(member.inputs).isdisjoint(modalities)
        }
        if not members:
            inputs = " or ".join(_INPUT_DESCRIPTIONS[name] for name in sorted(self.modalities))
            raise PersidError(f"the model requires {inputs}, but the dataset has none")
        return type(self)(self.config, members)

    def build_trainer(self, calibrate: bool = True) -> ModelTrainer:
        """Wrap the members in feature selection and, if `calibrate` or in a fusion, calibration."""
        values, members = self.config.values, {}
        for name, member in self.members.items():
            if has_target(values["selection"]) and Modality.VOICE in member.inputs:
                member = instantiate_node(values["selection"], "selection", trainer=member)
            members["+".join(sorted(member.inputs)) if name == SINGLE_MEMBER else name] = member
        if len(members) == 1 and not (calibrate and has_target(values["calibration"])):
            return next(iter(members.values()))
        trainer: ModelTrainer = instantiate_node(
            values["calibration"], "calibration", members=members
        )
        return trainer

    def find_unused_settings(self) -> dict[str, str]:
        """Return a message for each config key that cannot affect this job's results."""
        reasons = [*self._find_unused_overrides(), *self._find_unused_groups()]
        messages = {key: f"{key} has no effect: {reason}" for key, reason in reasons}
        return messages | self.config.unapplied_overrides

    def find_augmentation_warnings(self) -> Iterator[str]:
        """Yield a warning for each member that the selected augmentation does not cover."""
        values = self.config.values
        enabled_keys = _list_enabled_augmentations(values)
        for name in self.members if enabled_keys else ():
            node = get_member_nodes(values)[name]
            model_label = "the model" if name == SINGLE_MEMBER else f"the {name} member"
            if (key := find_augmentation_key(node)) is None:
                if len(self.members) > 1:  # Otherwise the whole group is reported as unused.
                    yield f"augmentation does not apply to {model_label}, which has no such setting"
            elif key not in enabled_keys and not _is_enabled(node.get("augmentation")):
                yield f"{key} is empty, so {model_label} trains without augmentation"

    def _find_unused_overrides(self) -> Iterator[tuple[str, str]]:
        """Yield the overrides that are inactive in every member that they were applied to."""
        values = self.config.values
        for key, paths in self.config.destinations.items():
            group = key.partition(".")[0]
            if key == "augmentation" and not _list_enabled_augmentations(values):
                continue  # augmentation=none states what a model without augmentation does.
            if not paths:
                if group not in NETWORK_GROUPS:
                    yield key, "the model has no such augmentation"
                elif not self.uses_lightning:
                    yield key, _NO_NETWORK_REASON
                else:
                    yield key, f"also select {group}=NAME"
            elif self.members.keys().isdisjoint(paths):
                yield key, f"the dataset has no input for the {' or '.join(paths)} member"
            else:
                reasons = [
                    self._explain_inactive_setting(self.members[name], path)
                    for name, path in paths.items()
                    if name in self.members
                ]
                if all(reasons):
                    yield key, str(reasons[0])

    def _explain_inactive_setting(self, member: ModelTrainer, path: Sequence[str]) -> str | None:
        """Return why the setting at `path` in `member` is inactive, or None if it is active."""
        lightning_options = self.config.values["trainer"]
        if member.uses_lightning and [*path] == ["epochs"] and "max_epochs" in lightning_options:
            return "trainer.max_epochs takes precedence"
        # A trainer may itself apply a setting that its nested component reports as inactive.
        if ".".join(path) in getattr(member, "applied_nested_settings", ()):
            return None
        node: Any = member
        for name in path:
            if reason := get_inactive_settings(node).get(name):
                return str(reason)
            node = getattr(node, name, None)
        return None

    def _find_unused_groups(self) -> Iterator[tuple[str, str]]:
        values = self.config.values
        if not self.uses_lightning:
            options = values["trainer"]
            # Feature extraction and EM also run on the selected CUDA device.
            uses_cuda = options.get("accelerator") in ("gpu", "cuda")
            for name, value in options.items():
                if not (
                    uses_cuda if name == "devices" else name == "accelerator" and value != "mps"
                ):
                    yield f"trainer.{name}", _NO_NETWORK_REASON
            for key in filter(values.get, ("logger", "callbacks", "ckpt_path")):
                yield key, _NO_NETWORK_REASON
        if Modality.FACE not in self.modalities and values["detector"]:
            yield "detector", "this run has no face model"
        if Modality.VOICE not in self.modalities and has_target(values["selection"]):
            yield "selection", "this run has no voice model"
        elif has_target(values["selection"]):
            member = next(
                member for member in self.members.values() if Modality.VOICE in member.inputs
            )
            selection = instantiate_node(values["selection"], "selection", trainer=member)
            for name, reason in get_inactive_settings(selection).items():
                if f"selection.{name}" in self.config.override_keys:
                    yield f"selection.{name}", reason


def get_inactive_settings(component: object) -> Mapping[str, str]:
    """Return the reasons by field name from `component.find_inactive_settings`, if it exists."""
    find_inactive_settings = getattr(component, "find_inactive_settings", None)
    return find_inactive_settings() if find_inactive_settings else {}


def _list_enabled_augmentations(values: Mapping[str, Any]) -> list[str]:
    nodes = values["augmentation"] or {}
    return [f"augmentation.{name}" for name, node in nodes.items() if _is_enabled(node)]


def _is_enabled(augmentation: Mapping[str, Any] | None) -> bool:
    return any(value for key, value in (augmentation or {}).items() if key != "_target_")
