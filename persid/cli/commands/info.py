"""The `info` command, which describes a saved model."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from typing import Any

from persid.cli import arguments
from persid.cli.arguments import Subparsers, add_command, add_output_arguments
from persid.cli.output import (
    escape_unprintable,
    format_json,
    format_score,
    format_table,
    write_lines,
)
from persid.core.names import format_name_list

_MAX_LINE_LENGTH = 100
_MAX_LISTED_PEOPLE = 100
_SETTING_GROUPS = (
    "model",
    "calibration",
    "selection",
    "augmentation",
    "dataset",
    "protocol",
    "seed",
)


def register_commands(subparsers: Subparsers) -> None:
    """Declare `info`."""
    parser = add_command(
        subparsers,
        "info",
        run_info,
        "show a model's people, thresholds and error rates",
        arguments.MODEL,
    )
    parser.add_argument(
        "--settings", action="store_true", help="also list its training run's settings"
    )
    add_output_arguments(parser, ["table", "json"])


def run_info(args: Namespace) -> int:
    """Run `persid info` and return its exit status."""
    from persid.cli.model_loading import load_command_model

    model_info = load_command_model(args, print_notes=False).info()
    lines = (
        [format_json(model_info, 2)]
        if args.format == "json"
        else _format_info(model_info, args.settings)
    )
    write_lines(lines, args.output)
    return 0


def _format_info(model_info: Mapping[str, Any], with_settings: bool) -> Iterator[str]:
    from persid.cli.model_loading import CLOSED_SET_NOTE, SYNTHETIC_DATA_NOTE

    people = escape_unprintable(format_name_list(model_info["people"], _MAX_LISTED_PEOPLE))
    yield f"People ({len(model_info['people'])}): {people or 'none enrolled'}"
    yield f"Inputs: {' and '.join(model_info['inputs'])}"
    detectors = (
        f"{name or 'none'} for {modality}s" for modality, name in model_info["detectors"].items()
    )
    yield f"Detectors: {escape_unprintable(', '.join(detectors))}"
    for key, note in (("synthetic", SYNTHETIC_DATA_NOTE), ("closed_set", CLOSED_SET_NOTE)):
        if model_info[key]:
            yield f"Note: {note}"
    if model_info["calibration"].get("thresholds"):
        yield from ("", *_format_thresholds(model_info["calibration"]))
    yield from ("", *_format_metrics(model_info))
    if with_settings:
        settings = {
            key: model_info["settings"][key]
            for key in _SETTING_GROUPS
            if key in model_info["settings"]
        }
        yield from ("", "Settings:" if settings else "It has no training run.")
        yield from _format_settings(settings)


def _format_thresholds(calibration: Mapping[str, Any]) -> Iterator[str]:
    rates = calibration["aims"]
    yield (
        f"Thresholds, set to identify {100 * rates['strangers_named']:g}% of unknown people and "
        f"accept {100 * rates['false_claims_accepted']:g}% of non-target trials:"
    )
    rows = (
        (
            inputs,
            format_score(threshold_info["name"]),
            format_score(threshold_info["verify"]),
            threshold_info["basis"],
        )
        for inputs, threshold_info in calibration["thresholds"].items()
    )
    for line in format_table(("sample", "predict", "verify", "basis"), rows):
        yield f"  {line}"


def _format_metrics(model_info: Mapping[str, Any]) -> Iterator[str]:
    from persid.experiment.metrics_table import format_metrics_table
    from persid.metrics.summary import PRIMARY_METRICS

    names = (*PRIMARY_METRICS, "claim_miss_rate", "claim_false_accept_rate")
    metrics = {
        name: metric_summary
        for name, metric_summary in model_info["metrics"].items()
        if name in names
    }
    if not metrics:
        yield "Its error rates have not been measured. `persid evaluate` measures them."
        return
    edit_note = ", before the gallery was edited" if model_info["edited"] else ""
    yield f"Measured by its training run{edit_note}:"
    yield from (f"  {line}" for line in format_metrics_table(metrics))


def _format_settings(settings: Mapping[str, Any], indent: str = "  ") -> Iterator[str]:
    """Yield `settings` as nested blocks, with each block that fits on one line."""
    for key, value in settings.items():
        line = f"{indent}{escape_unprintable(key)}: {_format_inline(value)}"
        if isinstance(value, Mapping) and len(line) > _MAX_LINE_LENGTH:
            yield f"{indent}{escape_unprintable(key)}:"
            yield from _format_settings(value, f"{indent}  ")
        elif value != {}:
            yield line


def _format_inline(value: Any) -> str:
    if isinstance(value, Mapping):
        formatted_entries = (
            f"{escape_unprintable(key)}: {_format_inline(child)}" for key, child in value.items()
        )
        return f"{{{', '.join(formatted_entries)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_format_inline, value))}]"
    return f"{value:.4g}" if isinstance(value, float) else escape_unprintable(value)
