"""Describe and compare what determines a run's results: its settings, data and code."""

import platform
from collections.abc import Iterable, Mapping
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from persid.core.hashing import compute_file_digest, compute_fingerprint
from persid.core.names import format_name_list
from persid.core.sample import list_people
from persid.data.corpus import Corpus

_NUMERICAL_LIBRARIES = (
    "torch",
    "torchaudio",
    "torchvision",
    "pytorch-lightning",
    "scikit-learn",
    "numpy",
    "onnxruntime",
)
# Files are compared by content instead of by path, and a run may resume on other hardware.
_IGNORED_KEYS = {"dataset.root", "plugin", "threads"}


def describe_code(user_files: Iterable[Path] = ()) -> dict[str, Any]:
    """Return library versions, and a fingerprint of them, persid's source and `user_files`."""
    source_fingerprint, versions = _describe_installation()
    digests = sorted(compute_file_digest(path) for path in user_files)
    fingerprint = compute_fingerprint(source_fingerprint, versions, digests)
    return {"fingerprint": fingerprint, "versions": versions}


@cache
def _describe_installation() -> tuple[str, dict[str, str]]:
    """Read the source once, because editing it does not change the code that this process runs."""
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    # A wheel has conf/ inside the package and a checkout does not.
    digests = [compute_file_digest(path) for path in paths if path.parent.name != "conf"]
    versions = {name: metadata.version(name) for name in _NUMERICAL_LIBRARIES}
    return compute_fingerprint(digests), {"python": platform.python_version(), **versions}


def describe_corpus(corpus: Corpus) -> dict[str, Any]:
    """Return the `data` entry of run.json for `corpus`."""
    return {
        "fingerprint": corpus.fingerprint,
        "synthetic": corpus.synthetic,
        "target": corpus.target,
        "people": len(list_people(corpus.samples)),
        "samples": len(corpus.samples),
        "skipped": [str(error) for error in corpus.file_errors],
        "notes": list(corpus.notes),
    }


def flatten_config(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the leaves of the nested `config` by their dotted keys."""
    leaf_values = {}
    for key, value in config.items():
        if isinstance(value, Mapping):
            leaf_values.update(flatten_config(value, f"{prefix}{key}."))
        else:
            leaf_values[f"{prefix}{key}"] = value
    return leaf_values


def find_changed_settings(
    old_config: Mapping[str, Any], new_config: Mapping[str, Any]
) -> list[str]:
    """Return the result-affecting dotted keys that differ between `old_config` and `new_config`."""
    old_config, new_config = flatten_config(old_config), flatten_config(new_config)
    keys = (old_config.keys() | new_config.keys()) - _IGNORED_KEYS
    return sorted(key for key in keys if old_config.get(key, ...) != new_config.get(key, ...))


def describe_difference(
    old_metadata: Mapping[str, Any], new_metadata: Mapping[str, Any]
) -> str | None:
    """Describe how two contents of run.json differ, considering only `new_metadata`'s keys."""
    if keys := find_changed_settings(old_metadata.get("settings", {}), new_metadata["settings"]):
        return f"other settings ({format_name_list(keys)})"
    for section in ("data", "code"):
        if (
            section in new_metadata
            and old_metadata.get(section, {}).get("fingerprint")
            != new_metadata[section]["fingerprint"]
        ):
            return f"other {section}"
    return None
