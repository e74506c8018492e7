"""Discovery of run directories, and read access to their run.json and metrics.json."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from persid.core.errors import PersidError
from persid.core.filesystem import read_json
from persid.core.names import get_natural_sort_key
from persid.metrics.summary import Metrics

RUN_FORMAT = 2
"""The version of run.json. Format 1 has no `choices`, and its data fingerprint depends on the
detectors."""

SCORING_SETTINGS = ("backend", "score_norm", "cohort_size")
"""The settings of `protocol=trials` that change the scores but not the trials."""

_KEY_TYPES = {"format": int, "overrides": list, "choices": dict, "settings": dict, "data": dict}


@dataclass(frozen=True)
class SavedRun:
    """The directory of a run or of an evaluation. An evaluation may have no run.json."""

    directory: Path
    metadata: Mapping[str, Any]  # The content of run.json.
    metrics: Metrics

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Read and validate the run in `directory`."""
        metadata_path, metrics_path = directory / "run.json", directory / "metrics.json"
        metadata, metrics = read_json(metadata_path), read_json(metrics_path)
        for summary in metrics.values():
            if not (isinstance(summary, dict) and {"mean", "ci95"} <= summary.keys()):
                raise PersidError(f"{metrics_path} does not contain persid's metrics")
        for key, expected_type in _KEY_TYPES.items():
            if key in metadata and not isinstance(metadata[key], expected_type):
                raise PersidError(f"{metadata_path} does not describe a run: invalid {key!r}")
        return cls(directory, metadata, metrics)

    @property
    def label(self) -> str:
        """The recorded label, or else the name of the directory."""
        return str(self.metadata.get("label") or self.directory.resolve().name)

    @property
    def data(self) -> Mapping[str, Any]:
        """The description of the corpus: its fingerprint, counts and notes."""
        return self.metadata.get("data", {})

    @property
    def format_version(self) -> int:
        """The format of run.json."""
        return int(self.metadata.get("format", 1))

    @property
    def settings(self) -> Mapping[str, Any]:
        """The resolved config."""
        return self.metadata.get("settings", {})

    @property
    def is_synthetic(self) -> bool:
        """Whether the corpus was generated."""
        return bool(self.data.get("synthetic"))

    @property
    def data_source(self) -> Mapping[str, Any]:
        """The corpus's `root`, or the settings of a generated dataset."""
        dataset = self.settings.get("dataset", self.data)
        return {"root": dataset["root"]} if "root" in dataset else self.settings.get("dataset", {})

    @property
    def protocol_name(self) -> str:
        """The protocol's name in conf/protocol/, derived from its class name."""
        class_name = self.settings.get("protocol", {}).get("_target_", "").rpartition(".")[2]
        return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", class_name.removesuffix("Protocol")).lower()

    @property
    def protocol_settings(self) -> dict[str, Any]:
        """The protocol's name and the settings that determine its trials."""
        # `_target_` includes the module, which differs among versions.
        excluded_keys = ("_target_", *SCORING_SETTINGS)
        node = self.settings.get("protocol", {})
        parameters = {key: value for key, value in node.items() if key not in excluded_keys}
        return {**parameters, "name": self.protocol_name} if "protocol" in self.settings else {}

    @property
    def model_name(self) -> str:
        """The selected experiment or model, or else the label."""
        choices = {**self.metadata.get("choices", {}), **self.overrides}
        # The label of a sweep's job is its swept override, such as its seed, which names no model.
        fallback_name = "default" if self.label.partition("=")[0] in self.overrides else self.label
        return str(choices.get("experiment") or choices.get("model") or fallback_name)

    @property
    def overrides(self) -> dict[str, str]:
        """The command-line overrides by key, without those of Hydra itself."""
        override_parts = (
            text.lstrip("+").partition("=") for text in self.metadata.get("overrides", ())
        )
        return {
            key: value or "(set)" for key, _, value in override_parts if not key.startswith("hydra")
        }

    @property
    def error_message(self) -> str | None:
        """Why the run has no results, or None if it finished."""
        if self.metadata.get("status", "finished") == "finished":
            return None
        return str(
            self.metadata.get("error") or "not finished: it was stopped, or is still running"
        )


def find_runs(directories: Sequence[Path]) -> list[Path]:
    """Return the run directories in or below `directories`, without duplicates."""
    runs_by_real_path: dict[Path, Path] = {}
    for directory in directories:
        if not directory.is_dir():
            raise PersidError(f"{directory} is not a directory")
        if not (run_directories := list(_walk_runs(directory))):
            raise PersidError(f"{directory} contains no run: no run.json or metrics.json was found")
        for run_directory in run_directories:
            runs_by_real_path.setdefault(run_directory.resolve(), run_directory)
    return list(runs_by_real_path.values())


def _walk_runs(directory: Path) -> Iterator[Path]:
    for path, subdirectory_names, file_names in os.walk(directory):
        subdirectory_names.sort(key=get_natural_sort_key)
        if "run.json" in file_names or "metrics.json" in file_names:
            subdirectory_names.clear()
            yield Path(path)
