"""The result of one fold, saved losslessly so that a resumed run equals an uninterrupted one."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from persid.core.cache import Arrays
from persid.core.filesystem import replace_atomically
from persid.core.scores import Floats, Scores, SegmentPredictions
from persid.metrics.summary import Metrics, aggregate_repeats

EXPECTED_IDENTIFICATION_RATE = "expected_named_rate"
"""The record of calibration's estimate from training samples, which is not a test metric."""

CALIBRATION_SCOPE = "calibration"
"""The child context of calibration's fit on part of the training data, which is not tested."""

_SCORE_ARRAY_NAMES = ("values", "identification_thresholds", "verification_thresholds", "conflicts")


@dataclass
class FitLog:
    """Everything that one fit logged, as JSON values."""

    curves: dict[str, list[tuple[int, float]]] = field(default_factory=dict)
    records: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    fit_seconds: float = 0.0
    score_seconds: float = 0.0


@dataclass(frozen=True)
class FoldResult:
    """The log of a fit, and its gallery or trial scores for each evaluation split."""

    scores: dict[str, Scores | Floats]
    log: FitLog

    def write(self, path: Path) -> None:
        """Write this result atomically to the safetensors file `path`."""
        arrays: Arrays = {}
        scores = {
            split: _pack_scores(split_scores, arrays) for split, split_scores in self.scores.items()
        }
        metadata = {"result": json.dumps({"scores": scores, "log": asdict(self.log)})}
        with replace_atomically(path) as temporary_path:
            temporary_path.write_bytes(safetensors.numpy.save(arrays, metadata=metadata))

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """Read `path`. Return None if it is missing or corrupt, so that the fold runs again."""
        try:
            with safe_open(path, "numpy") as file:
                content = json.loads(file.metadata()["result"])
            arrays = safetensors.numpy.load_file(path)
        except OSError, SafetensorError, ValueError:
            return None
        scores = {split: _unpack_scores(tree, arrays) for split, tree in content["scores"].items()}
        return cls(scores, FitLog(**content["log"]))


def summarize_records(repeats: Sequence[Sequence[Mapping[str, Any]]]) -> Metrics:
    """Convert the numeric records of each fold in `repeats`, such as `features_kept`, to metrics.

    A numeric record is a number, or `{"mean": …, "ci95": […, …]}` if it has its own interval.
    """
    repeat_means = defaultdict(list)
    for fold_records in repeats:
        folds = [_extract_estimates(records) for records in fold_records]
        for name in dict.fromkeys(name for fold in folds for name in fold):
            estimates = [fold[name] for fold in folds if name in fold]
            repeat_means[name].append(np.mean(estimates, axis=0).tolist())
    return {name: aggregate_repeats(name, means) for name, means in repeat_means.items()}


def _extract_estimates(records: Mapping[str, Any]) -> dict[str, Sequence[float]]:
    """Return (mean, low, high) by name in `records`, qualified by member if several log it."""
    estimates_by_name: dict[str, dict[str, Sequence[float]]] = defaultdict(dict)
    for key, record in records.items():
        _repeat, _fold, *scopes, name = key.split("/")
        if name == EXPECTED_IDENTIFICATION_RATE or CALIBRATION_SCOPE in scopes:
            continue
        if type(record) in (int, float):
            record = {"mean": record, "ci95": (record, record)}
        if isinstance(record, dict) and record.keys() == {"mean", "ci95"}:
            estimates_by_name[name]["_".join([*scopes, name])] = (record["mean"], *record["ci95"])
    return {
        qualified_name if len(estimates) > 1 else name: estimate
        for name, estimates in estimates_by_name.items()
        for qualified_name, estimate in estimates.items()
    }


def _pack_scores(scores: Scores | Floats, arrays: Arrays) -> Any:
    """Move the arrays of `scores` into `arrays`, and return a JSON tree of their keys."""

    def add_array(array: Any) -> str:
        arrays[key := str(len(arrays))] = np.ascontiguousarray(array)
        return key

    def add_attributes(instance: object, names: Iterable[str]) -> dict[str, str]:
        attributes = ((name, getattr(instance, name)) for name in names)
        return {name: add_array(array) for name, array in attributes if array is not None}

    if not isinstance(scores, Scores):
        return add_array(scores)
    segment_fields = [segment_field.name for segment_field in fields(SegmentPredictions)]
    return {
        "people": scores.people,
        "arrays": add_attributes(scores, _SCORE_ARRAY_NAMES),
        "members": {name: _pack_scores(member, arrays) for name, member in scores.members.items()},
        "segments": {
            name: add_attributes(predictions, segment_fields)
            for name, predictions in scores.segment_predictions.items()
        },
    }


def _unpack_scores(tree: Any, arrays: Arrays) -> Any:
    def get_arrays(keys: dict[str, str]) -> Arrays:
        return {name: arrays[key] for name, key in keys.items()}

    if isinstance(tree, str):
        return arrays[tree]
    return Scores(
        people=tuple(tree["people"]),
        members={name: _unpack_scores(member, arrays) for name, member in tree["members"].items()},
        segment_predictions={
            name: SegmentPredictions(**get_arrays(keys)) for name, keys in tree["segments"].items()
        },
        **get_arrays(tree["arrays"]),
    )
