"""Format the summary of a run or a sweep as plain text, so that no name is read as markup."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from persid.core.console import format_table
from persid.core.hashing import compute_file_digest
from persid.core.names import format_name_list
from persid.experiment.fold_results import EXPECTED_IDENTIFICATION_RATE
from persid.experiment.metrics_table import format_interval, format_metrics_table
from persid.experiment.provenance import find_changed_settings
from persid.experiment.run_directory import RunDirectory
from persid.launch.compose import CONFIG_DIRECTORY
from persid.launch.execution import JobResult
from persid.launch.jobs import Job, Plan
from persid.metrics.summary import (
    PRIMARY_METRICS,
    filter_reported_metrics,
    format_metric,
    get_missing_label,
)
from persid.report.shell_quoting import format_command_line

_MAX_SKIPPED_FILES = 10
_SYNTHETIC_DATA_NOTE = "The data is synthetic: these metrics say nothing about real people."
_EVALUATION_GROUPS = ("protocol", "repeats", "save_model", "sweep")
_DATA_GROUPS = ("dataset", "protocol", "report_media")
_SWEEP_METRICS = (
    *PRIMARY_METRICS,
    *("cllr", "val_accuracy", "val_eer", "dir_at_1pct", "features_kept", "window_accuracy"),
)
_TRIAL_SWEEP_METRICS = ("eer", "min_dcf", "val_eer", "features_kept")
_SCORE_FILE_NAMES = ("scores.csv", "trial_scores.csv")
_LOW_IDENTIFICATION_RATE = 0.5
# With at most this many samples of a person, a model trained from scratch seldom identifies them.
_LOW_SAMPLE_COUNT = 3


def format_run_summary(job: Job) -> Iterator[str]:
    """Yield the lines that summarize the finished `job`."""
    directory = RunDirectory(job.directory)
    metadata, metrics = directory.read_metadata(), directory.read_metrics()
    data_description, settings, protocol = (
        metadata["data"],
        metadata["settings"],
        job.choices.get("protocol"),
    )
    person_noun = "person" if data_description["people"] == 1 else "people"
    repeat_text = f", {settings['repeats']} repeats" if settings["repeats"] > 1 else ""
    yield (
        f"{job.label}, {protocol}: {data_description['people']} {person_noun}, "
        f"{data_description['samples']} samples{repeat_text}"
    )
    yield ""
    yield from format_metrics_table(metrics) if metrics else ["Nothing tested."]
    yield ""
    yield from _format_notes([metadata])
    if reason := _explain_low_identification_rate(metadata, metrics):
        yield f"This model will identify few of its people: {reason}."
        yield from _suggest_pretrained_model(job)
    yield f"Run: {_format_path(job.directory)}"
    if settings["report"]:
        yield f"Report: {_format_path(job.directory / 'report.html')}"
    if protocol == "holdout":
        overrides = [text for text in job.overrides if _get_group(text) not in _EVALUATION_GROUPS]
        yield "For a model to deploy, train on all samples:"
        yield f"  {format_train_command([*overrides, 'protocol=all'])}"


def format_sweep_summary(plan: Plan, results: Sequence[JobResult]) -> Iterator[str]:
    """Yield the lines that summarize the jobs of `plan`, given their `results`."""
    job_results = list(zip(plan.jobs, results, strict=True))
    finished_jobs = [job for job, job_result in job_results if not job_result.error]
    metrics = {job.directory: RunDirectory(job.directory).read_metrics() for job in finished_jobs}
    metadata = {path: RunDirectory(path).read_metadata() for path in metrics}
    has_only_trials = all(job.choices.get("protocol") == "trials" for job in plan.jobs)
    candidates = _TRIAL_SWEEP_METRICS if has_only_trials else _SWEEP_METRICS
    names = filter_reported_metrics(candidates, list(metrics.values()))
    rows = [
        [job.directory.name, job.label, f"failed: {job_result.error}"]
        if job_result.error
        else [job.directory.name, job.label, *_format_cells(names, metrics[job.directory])]
        for job, job_result in job_results
    ]
    is_failed = [bool(job_result.error) for job_result in results]
    yield from format_table(["job", "settings", *names], rows, ragged=is_failed)
    yield ""
    if len({job.config.values["seed"] for job in finished_jobs}) > 1:
        yield from _format_pooled_table(list(metrics), names)
    if low_rate_jobs := [
        job
        for job in finished_jobs
        if _explain_low_identification_rate(metadata[job.directory], metrics[job.directory])
    ]:
        job_noun = "job" if len(low_rate_jobs) == 1 else "jobs"
        job_names = format_name_list(job.directory.name for job in low_rate_jobs)
        yield f"The model of {job_noun} {job_names} will identify few of its people."
        yield from _suggest_pretrained_model(low_rate_jobs[0])
    yield from _format_notes(list(metadata.values()))
    yield from _format_identical_score_warnings(finished_jobs)
    if any(is_failed):
        yield f"{sum(is_failed)} of {len(results)} jobs failed."
    yield f"Sweep: {_format_path(plan.directory)}"
    if (plan.directory / "report.html").exists():
        yield f"Report: {_format_path(plan.directory / 'report.html')}"


def format_train_command(arguments: Sequence[str]) -> str:
    """Return a shell command with `arguments`, using the entry point of the current process."""
    script = sys.argv[0]
    if Path(script).resolve() == (CONFIG_DIRECTORY.parent / "train.py").resolve():
        entry_point = [_format_path(Path(sys.executable)), script]
    else:
        entry_point = [script if Path(script).name == "persid" else "persid", "train"]
    return format_command_line([*entry_point, *arguments])


def _format_cells(names: Sequence[str], metrics: Mapping[str, Any]) -> list[str]:
    """Format the metrics `names`, with the confidence interval of the first."""
    cells = [
        format_metric(name, metrics[name]["mean"])
        if name in metrics
        else get_missing_label(name, metrics)
        for name in names
    ]
    if names and names[0] in metrics:
        cells[0] += f" ({format_interval(names[0], metrics[names[0]])})"
    return cells


def _format_pooled_table(directories: Sequence[Path], names: Sequence[str]) -> Iterator[str]:
    """Yield a table in which jobs in `directories` that differ only in their seeds share a row."""
    from persid.report.run_grouping import load_entries

    rows = []
    for entry in load_entries(directories):
        values = (f"{key}={value}" for key, value in entry.values.items() if key != "seed")
        label = " ".join(values) or entry.label
        rows.append(
            [entry.name, label, str(entry.seed_count), *_format_cells(names, entry.run.metrics)]
        )
    if len(rows) < len(directories):
        yield "With the seeds pooled:"
        yield from format_table(["jobs", "settings", "seeds", *names], rows)
        yield ""


def _format_identical_score_warnings(jobs: Sequence[Job]) -> Iterator[str]:
    """Yield a warning for `jobs` with different model settings and identical scores.

    This detects unused settings that a model does not declare, as a custom model may not.
    """
    jobs_by_digest = defaultdict(list)
    for job in jobs:
        for path in filter(Path.exists, map(job.directory.joinpath, _SCORE_FILE_NAMES)):
            jobs_by_digest[compute_file_digest(path)].append(job)
    for first_job, *other_jobs in jobs_by_digest.values():
        keys = {
            key
            for job in other_jobs
            for key in find_changed_settings(first_job.config.values, job.config.values)
            if key.startswith("model.")
        }
        if keys:
            job_names = format_name_list(job.directory.name for job in (first_job, *other_jobs))
            key_names = format_name_list(sorted(keys))
            yield f"Warning: jobs {job_names} have identical scores but differ in {key_names}"


def _explain_low_identification_rate(
    metadata: Mapping[str, Any], metrics: Mapping[str, Any]
) -> str | None:
    """Return any evidence in `metrics` that a model trained from scratch identifies few people."""
    if not metadata["from_nothing"] or metadata["choices"].get("protocol") == "trials":
        return None
    estimates = [
        value
        for key, value in metadata["records"].items()
        if key.endswith(f"/{EXPECTED_IDENTIFICATION_RATE}")
    ]
    if name := next((name for name in ("known_named_rate", "accuracy") if name in metrics), None):
        identification_rate, source = metrics[name]["mean"], "their test samples"
    elif estimates:
        identification_rate, source = estimates[-1], "the samples that it held out"
    elif "eer" not in metrics and metadata["samples_each"] <= _LOW_SAMPLE_COUNT:
        return f"most of them have {_LOW_SAMPLE_COUNT} training samples or fewer"
    else:
        return None
    if identification_rate > _LOW_IDENTIFICATION_RATE:
        return None
    return f"it correctly identified {identification_rate:.0%} of {source}"


def _suggest_pretrained_model(job: Job) -> Iterator[str]:
    overrides = [
        text for text in job.overrides if _get_group(text) in _DATA_GROUPS or text.startswith("-")
    ]
    protocol_override = f"protocol={job.choices.get('protocol', 'holdout')}"
    if protocol_override not in [*overrides, "protocol=holdout"]:
        overrides.append(protocol_override)  # An experiment preset selected it.
    yield "The pretrained encoders identify people from one photo or a few seconds of speech:"
    yield f"  {format_train_command(['model=pretrained', *overrides])}"


def _get_group(override: str) -> str:
    return override.lstrip("+~").partition("=")[0].partition(".")[0]


def _format_notes(runs: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """Yield the distinct skipped files, notes and warnings in the run.json contents `runs`."""
    if skipped_files := _merge_unique_messages(run["data"]["skipped"] for run in runs):
        yield f"Skipped {len(skipped_files)} {'file' if len(skipped_files) == 1 else 'files'}:"
        yield from (f"  {line}" for line in skipped_files[:_MAX_SKIPPED_FILES])
        if len(skipped_files) > _MAX_SKIPPED_FILES:
            yield "  and more, listed in run.json"
    yield from (
        f"Note: {note}" for note in _merge_unique_messages(run["data"]["notes"] for run in runs)
    )
    yield from (
        f"Warning: {text}" for text in _merge_unique_messages(run["warnings"] for run in runs)
    )
    if any(run["data"]["synthetic"] for run in runs):
        yield _SYNTHETIC_DATA_NOTE


def _merge_unique_messages(message_lists: Iterable[Sequence[str]]) -> list[str]:
    return list(dict.fromkeys(line for lines in message_lists for line in lines))


def _format_path(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
