"""Detection of the settings that differ among runs, compared by value and not by spelling."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from persid.report.runs import SavedRun

type SettingValues = dict[str, str]
"""A run's value of each varying setting. A setting that its model lacks is absent."""

type _ConfigPath = tuple[str, ...]

IGNORED_SETTINGS = ("save_model", "report", "report_media", "threads", "logger", "plugin", "sweep")
"""Settings that affect no metric, or affect one only through other settings and the code."""

# Format 1 records no choices, and had only these detectors.
_FORMAT_1_CHOICES = {"detector": "cascade", "vad": "energy"}
_PRESET_GROUPS = ("experiment", "search")


def find_varying_settings(runs: Sequence[SavedRun]) -> list[SettingValues]:
    """Return, for each of `runs`, its values of the overridden settings that vary."""
    overridden_keys = dict.fromkeys(key for run in runs for key in run.overrides)
    keys = [
        key
        for key in overridden_keys
        if not key.startswith("-") and key.partition(".")[0] not in IGNORED_SETTINGS
    ]
    keys.sort(key=lambda key: (key not in ("experiment", "model"), "." in key))
    values_by_run: list[SettingValues] = [{} for _ in runs]
    for key in keys:
        spellings: dict[object, str] = {}
        for run in runs:
            if key in run.overrides:
                spellings.setdefault(_normalize_value(run.overrides[key]), run.overrides[key])
        texts = [_get_value_text(run, key, runs, keys) for run in runs]
        texts = [text and spellings.setdefault(_normalize_value(text), text) for text in texts]
        # A single value also varies if it is no run's default, because the other runs lack it.
        is_never_default = all(
            key in run.overrides for run, text in zip(runs, texts, strict=True) if text
        )
        if len(set(texts) - {None}) > 1 or (is_never_default and None in texts):
            for run_values, text in zip(values_by_run, texts, strict=True):
                if text:
                    run_values[key] = text
    return values_by_run


def _get_value_text(
    run: SavedRun, key: str, runs: Sequence[SavedRun], keys: Sequence[str]
) -> str | None:
    """Return the value of `key` in `run` as an override would spell it, or None if it has none."""
    if key in run.overrides:
        return run.overrides[key]
    if not run.settings:
        return None
    if choice := run.metadata.get("choices", _FORMAT_1_CHOICES).get(key):
        return str(choice)
    if key in _PRESET_GROUPS:
        return "none"
    if key in _FORMAT_1_CHOICES:  # The detector of a modality that the model does not use.
        return None
    values = list(_resolve_override(run.settings, key).values())
    if not any(isinstance(value, dict) for value in values):
        texts = (value if isinstance(value, str) else json.dumps(value) for value in values)
        return "/".join(dict.fromkeys(texts)).replace(", ", ",") or None
    # The key names a config group, so reuse the name by which another run chose the same node.
    nodes = _extract_nodes(run, key, keys)
    for other_run in runs:
        if key in other_run.overrides and _extract_nodes(other_run, key, keys) == nodes:
            return other_run.overrides[key]
    return "default"


def _resolve_override(settings: Mapping[str, Any], key: str) -> dict[_ConfigPath, Any]:
    """Return the values that the override `key` sets, by path. A fusion may have one a member."""
    key_path = tuple(key.split("."))
    suffix = key_path[1:] if key_path[0] == "model" else key_path
    members_path = ("model", "members")
    paths = [key_path]
    if suffix and (key_path[0] == "model" or key_path[0] not in settings):
        member_names = settings.get("model", {}).get("members", ())
        paths += [("model", *suffix), (*members_path, *suffix)]
        paths += [(*members_path, name, *suffix) for name in member_names]
    values_by_path = {}
    for path in paths:
        node: Any = settings
        with suppress(KeyError, TypeError, IndexError, ValueError):
            for component in path:
                node = node[int(component) if isinstance(node, list) else component]
            values_by_path[path] = node
    return values_by_path


def _extract_nodes(run: SavedRun, key: str, keys: Sequence[str]) -> list[Any]:
    """Return the config nodes that `key` names, without the values that other `keys` set."""
    other_keys = (other_key for other_key in keys if other_key != key)
    excluded_paths = {
        path for other_key in other_keys for path in _resolve_override(run.settings, other_key)
    }

    def prune_node(node: Any, path: _ConfigPath) -> Any:
        if not isinstance(node, dict):
            return node
        names = (name for name in node if (*path, name) not in excluded_paths)
        return {name: prune_node(node[name], (*path, name)) for name in names}

    return [prune_node(node, path) for path, node in _resolve_override(run.settings, key).items()]


def _normalize_value(text: str) -> object:
    """Return a key for `text`, equal for `1e-3` and `0.001`, and for `True` and `true`."""
    text = text.strip("'\"")
    with suppress(ValueError):
        return float(text)
    with suppress(ValueError):
        return json.dumps(json.loads(text.lower(), parse_int=float))
    return text
