"""The rows of a comparison: runs pooled over their seeds, and grouped by their trials."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath

import numpy as np

from persid.core.errors import PersidError
from persid.metrics.detection import DetCurve
from persid.metrics.significance import Difference, RunEstimates
from persid.metrics.summary import Metrics, aggregate_repeats, summarise
from persid.metrics.table import ScoreTable
from persid.metrics.trial_table import TrialTable
from persid.report.plots import compute_det_curve
from persid.report.runs import SCORING_SETTINGS, SavedRun
from persid.report.setting_variation import IGNORED_SETTINGS, SettingValues, find_varying_settings

_SEED_SETTINGS = ("seed", "repeats")
_TRIAL_SETTINGS = ("dataset", "protocol")
_SCORING_KEYS = tuple(f"protocol.{name}" for name in SCORING_SETTINGS)

type _Repeat = tuple[SavedRun, int]


@dataclass
class RunEntry:
    """One row of a comparison: a run, or several runs that differ only in their seeds."""

    run_names: list[str]  # The runs' directories, relative to the common parent of all runs.
    run: SavedRun  # The first run, with the metrics and records of all of them.
    values: SettingValues = field(default_factory=dict)
    error_message: str | None = None
    estimates: RunEstimates | None = None
    det_curve: DetCurve | None = None
    seed_count: int = 1
    rank: int | None = None
    reference: RunEntry | None = None  # The row against which `differences` are tested.
    differences: dict[str, Difference] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The names of the runs, abbreviated if there are more than three."""
        names = self.run_names
        return ", ".join(names if len(names) < 4 else [*names[:2], "…", names[-1]])

    @property
    def method_values(self) -> SettingValues:
        """The settings that distinguish this row from others on the same trials."""
        excluded_settings = (*_SEED_SETTINGS, *_TRIAL_SETTINGS)
        return {
            key: value
            for key, value in self.values.items()
            if key in _SCORING_KEYS or key.partition(".")[0] not in excluded_settings
        }

    @property
    def label(self) -> str:
        """The distinguishing settings as overrides, or else the model's name."""
        values = self.values if self.error_message else self.method_values
        return " ".join(f"{key}={value}" for key, value in values.items()) or self.run.model_name

    def summarize_scores(self, table: ScoreTable | TrialTable) -> None:
        """Keep what the comparison needs of `table`, which is too large to keep for every row."""
        if isinstance(table, TrialTable):
            self.estimates = RunEstimates(table.fingerprint, table.compute_estimates())
            repeats = table.repeats
            trial_scores = table.scores[table.targets], table.scores[~table.targets]
        else:
            self.estimates = RunEstimates.from_table(table)
            repeats, trial_scores = table["repeat"], table.trials()
        self.seed_count = len(np.unique(repeats))
        if all(map(len, trial_scores)):
            self.det_curve = compute_det_curve(*trial_scores)


@dataclass(frozen=True)
class TrialGroup:
    """Rows that were tested on the same trials, and the names of their dataset and protocol."""

    entries: list[RunEntry]
    dataset: str
    protocol: str

    @property
    def title(self) -> str:
        """The dataset and the protocol."""
        return ", ".join(filter(None, (self.dataset, self.protocol)))


def load_entries(directories: Sequence[Path]) -> list[RunEntry]:
    """Read the runs in `directories` and pool their seeds. A corrupt run becomes a failed row."""
    common_parents = set.intersection(*(set(path.resolve().parents) for path in directories))
    root = max(common_parents, key=lambda parent: len(parent.parts), default=None)
    entries = [
        _load_entry(path.resolve().relative_to(root) if root else path, path)
        for path in directories
    ]
    pools: dict[str, list[RunEntry]] = {}
    values_by_run = find_varying_settings([entry.run for entry in entries])
    for entry, values in zip(entries, values_by_run, strict=True):
        entry.values = values
        pools.setdefault(_compute_pooling_key(entry), []).append(entry)
    return [_pool_entries(pool) if len(pool) > 1 else pool[0] for pool in pools.values()]


def group_by_trials(entries: Sequence[RunEntry]) -> list[TrialGroup]:
    """Group the `entries` that had the same trials, in the order of each group's first entry."""
    partitions: list[list[RunEntry]] = []
    for entry in entries:
        for partition in partitions:
            if all(_have_same_trials(entry, other_entry) for other_entry in partition):
                partition.append(entry)
                break
        else:
            partitions.append([entry])
    roots = {root for partition in partitions if (root := partition[0].run.data_source.get("root"))}
    groups = [
        TrialGroup(partition, _format_dataset(partition[0], roots), _format_protocol(partition))
        for partition in partitions
    ]
    title_counts = Counter(group.title for group in groups)
    return [
        replace(group, dataset=f"{group.dataset} (as in run {group.entries[0].run_names[0]})")
        if title_counts[group.title] > 1
        else group
        for group in groups
    ]


def _load_entry(relative_path: Path, directory: Path) -> RunEntry:
    entry = RunEntry([relative_path.as_posix()], SavedRun(directory, {}, {}))
    try:
        entry.run = SavedRun.read(directory)
        entry.error_message = entry.run.error_message
        if not entry.error_message and (directory / "scores.csv").exists():
            entry.summarize_scores(ScoreTable.read(directory, auxiliary=False))
        elif not entry.error_message and TrialTable.exists(directory):
            entry.summarize_scores(TrialTable.read(directory))
    except PersidError as error:
        entry.error_message = str(error)
    if entry.error_message:
        entry.run = replace(entry.run, metrics={})
    return entry


def _compute_pooling_key(entry: RunEntry) -> str:
    """Return a key for `entry`, equal for finished runs that differ only in their seeds."""
    metadata, settings = entry.run.metadata, entry.run.settings
    if entry.error_message or not entry.estimates or "seed" not in settings:
        return str(entry.run.directory)
    # The fingerprint replaces the dataset settings, and `reading` the detector settings.
    excluded_settings = (*_SEED_SETTINGS, *IGNORED_SETTINGS, "dataset", "detector", "vad")
    relevant_settings = {
        key: value for key, value in settings.items() if key not in excluded_settings
    }
    normalized_settings = json.loads(json.dumps(relevant_settings), parse_int=float)
    provenance = entry.run.data.get("fingerprint"), metadata.get("code"), metadata.get("reading")
    return json.dumps([normalized_settings, entry.method_values, *provenance], sort_keys=True)


def _pool_entries(entries: Sequence[RunEntry]) -> RunEntry:
    """Return one row with the repeats of all `entries`. A seed that was run twice counts once."""
    repeats_by_seed: dict[int, _Repeat] = {}
    for entry in entries:
        for index in range(entry.seed_count):
            repeats_by_seed.setdefault(entry.run.settings["seed"] + index, (entry.run, index))
    repeats = [repeats_by_seed[seed] for seed in sorted(repeats_by_seed)]
    first_run = entries[0].run
    run_names = [name for entry in entries for name in entry.run_names]
    pooled_entry = RunEntry(run_names, replace(first_run, metrics={}), entries[0].values)
    try:
        test_table, metrics = _summarize_repeats(repeats)
    except PersidError as error:  # A score file that only pooling reads is corrupt.
        return replace(pooled_entry, error_message=str(error))
    for name in first_run.metrics:  # Values that the fits logged, such as `features_kept`.
        if name not in metrics:
            summaries = [
                (run.metrics[name], index) for run, index in repeats if name in run.metrics
            ]
            values = [
                (summary["runs"][index], *summary["ci95"])
                for summary, index in summaries
                if index < len(summary["runs"])
            ]
            metrics[name] = aggregate_repeats(name, values)
    records = {
        name.replace("/", f"/{index}/", 1): record
        for index, entry in enumerate(entries)
        for name, record in entry.run.metadata.get("records", {}).items()
    }
    pooled_entry.run = SavedRun(
        first_run.directory, {**first_run.metadata, "records": records}, metrics
    )
    pooled_entry.summarize_scores(test_table)
    return pooled_entry


def _summarize_repeats(repeats: Sequence[_Repeat]) -> tuple[ScoreTable | TrialTable, Metrics]:
    """Return the test scores of `repeats` as one table, and their test and validation metrics."""

    def all_have_file(name: str) -> bool:
        return all((run.directory / name).exists() for run, _ in repeats)

    if all_have_file("trial_scores.csv"):
        trial_table = _concatenate_trials(repeats, "")
        metrics = trial_table.summarize()
        if all_have_file("val_trial_scores.csv"):
            metrics |= _concatenate_trials(repeats, "val_").summarize("val_")
        return trial_table, metrics
    score_table = _concatenate_scores(repeats, "scores")
    metrics = summarise(score_table)
    if all_have_file("val_scores.csv"):
        metrics |= summarise(_concatenate_scores(repeats, "val_scores"), "val_")
    return score_table, metrics


def _concatenate_trials(repeats: Sequence[_Repeat], prefix: str) -> TrialTable:
    directories = dict.fromkeys(run.directory for run, _ in repeats)
    tables = {directory: TrialTable.read(directory, prefix) for directory in directories}
    repeat_tables = []
    for new_index, (run, index) in enumerate(repeats):
        table = tables[run.directory]
        in_repeat = table.repeats == index
        repeat_tables.append(
            replace(
                table,
                repeats=np.full(in_repeat.sum(), new_index),
                pairs=table.pairs[in_repeat],
                targets=table.targets[in_repeat],
                scores=table.scores[in_repeat],
            )
        )
    return TrialTable.concat(repeat_tables)


def _concatenate_scores(repeats: Sequence[_Repeat], table_name: str) -> ScoreTable:
    directories = dict.fromkeys(run.directory for run, _ in repeats)
    tables = {directory: ScoreTable.read(directory, table_name) for directory in directories}
    repeat_tables = []
    for new_index, (run, index) in enumerate(repeats):
        table = tables[run.directory].where(tables[run.directory]["repeat"] == index)
        columns = {**table.columns, "repeat": np.full(len(table), new_index)}
        repeat_tables.append(replace(table, columns=columns))
    return ScoreTable.concat(repeat_tables)


def _have_same_trials(first_entry: RunEntry, second_entry: RunEntry) -> bool:
    if (
        len(
            {
                entry.estimates and entry.estimates.trial_fingerprint
                for entry in (first_entry, second_entry)
            }
        )
        > 1
    ):
        return False
    # Two protocols may test the same samples against different templates.
    protocols = first_entry.run.protocol_settings, second_entry.run.protocol_settings
    if all(protocols) and protocols[0] != protocols[1]:
        return False
    # The data fingerprints of different formats are not comparable.
    if first_entry.run.format_version != second_entry.run.format_version:
        return (
            bool(first_entry.run.data_source)
            and first_entry.run.data_source == second_entry.run.data_source
        )
    return bool(first_entry.run.data.get("fingerprint") == second_entry.run.data.get("fingerprint"))


def _format_dataset(entry: RunEntry, roots: set[str]) -> str:
    """Return the shortest suffix of the dataset's path that is unique among `roots`."""
    source = entry.run.data_source
    if (root := source.get("root")) is None:
        name = source.get("_target_", "data").rpartition(".")[2].lower()
    else:
        root_parts, other_parts = (
            PurePath(root).parts,
            [PurePath(path).parts for path in roots - {root}],
        )
        unique_lengths = (
            length
            for length in range(1, len(root_parts))
            if all(
                other_root_parts[-length:] != root_parts[-length:]
                for other_root_parts in other_parts
            )
        )
        name = PurePath(*root_parts[-next(unique_lengths, len(root_parts)) :]).as_posix()
    return " ".join([name, *_list_varying_overrides(entry, "dataset.")])


def _format_protocol(entries: Sequence[RunEntry]) -> str:
    entry = next((entry for entry in entries if entry.run.protocol_name), entries[0])
    return " ".join([entry.run.protocol_name, *_list_varying_overrides(entry, "protocol.")]).strip()


def _list_varying_overrides(entry: RunEntry, prefix: str) -> list[str]:
    keys = (
        key
        for key in entry.values
        if key.startswith(prefix) and key not in ("dataset.root", *_SCORING_KEYS)
    )
    return [f"{key.removeprefix(prefix)}={entry.values[key]}" for key in keys]
