"""Overwrite protection for the outputs of every command, checked before the command starts.

An output replaces an existing file only if that file is an unchanged earlier result in the same
format, or with `--overwrite`. It never replaces an input, a media file, or a file of a model or a
run. Every input that a directory, a manifest or a trial list adds is a media file, so those inputs
are protected without being listed, through any link.
"""

import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from persid.cli.output import is_device_or_pipe, is_standard_output
from persid.cli.path_arguments import DIRECTORY_METAVARS, OutputFile, PathArgument
from persid.core.errors import PersidError
from persid.core.filesystem import (
    read_json,
    remove_stale_temporary_files,
    validate_output_directory,
)
from persid.core.output_records import get_recorded_format, record_output
from persid.data.discovery import is_directory
from persid.media.file_checks import get_file_size
from persid.media.media_type import detect_modality
from persid.media.sources import resolve_input_path
from persid.onnx_models.weights import get_weights_directory

_MANIFEST_NAMES = ("manifest.csv", "manifest.tsv")
_MODEL_PATTERNS = ("model.json", "arrays-*.safetensors", ".lock")
_RUN_PATTERNS = ("run.json", "error.log", ".lock")
# A sweep's report is omitted, because it can be regenerated.
_SWEEP_PATTERNS = ("sweep.json", ".submitit", ".lock")
# In other formats, such as CSV, each command has its own layout.
_COMMAND_INDEPENDENT_FORMATS = ("vtt", "srt", "rttm")


class _ManagedDirectory(NamedTuple):
    """A model, run or sweep directory. Files that match no pattern belong to the user."""

    type_name: str
    name_patterns: tuple[str, ...]

    def owns_name(self, name: str) -> bool:
        return any(fnmatchcase(name.lower(), pattern) for pattern in self.name_patterns)


@contextmanager
def protect_outputs(args: Namespace) -> Iterator[None]:
    """Check the outputs in `args`, and record those that the block writes, even if it fails."""
    output_formats = check_outputs(args)
    initial_versions = {path: _get_file_version(path) for path in output_formats}
    for path in output_formats:
        remove_stale_temporary_files(path.resolve().parent)
    try:
        yield
    finally:
        for path, output_format in output_formats.items():
            if _get_file_version(path) not in (None, initial_versions[path]):
                record_output(path, output_format)


def check_outputs(args: Namespace) -> dict[Path, str]:
    """Return the format of each output file in `args`, or raise if one must not be written."""
    paths = [
        (argument, path)
        for argument in args.path_arguments
        for path in map(resolve_input_path, argument.get_values(args))
        if path and not is_standard_output(path)
    ]
    inputs = [(argument, path) for argument, path in paths if not argument.output_type]
    output_formats: dict[Path, str] = {}
    real_paths: set[str] = set()
    for argument, path in paths:
        if not argument.output_type or is_device_or_pipe(path):
            continue
        if (real_path := os.path.realpath(path)) in real_paths:
            raise PersidError(f"{path} is specified for two outputs; choose another path for one")
        real_paths.add(real_path)
        recorded_format = get_recorded_format(path) if path.is_file() else None
        if reason := _find_protection_reason(path, inputs, is_result=bool(recorded_format)):
            raise PersidError(f"{path} {reason} and is never overwritten; choose another path")
        if not isinstance(argument.output_type, OutputFile):
            validate_output_directory(path)
        elif not path.is_dir():
            output_formats[path] = _resolve_format(args, argument.dest, argument.output_type, path)
            # `embed --update` reads and validates its output file, and keeps its content.
            if path.exists() and not (args.overwrite or getattr(args, "update", False)):
                _check_output_replaceable(path, recorded_format, output_formats[path])
    return output_formats


def _resolve_format(args: Namespace, dest: str, output_type: OutputFile, path: Path) -> str:
    """Return the format to record for `path`, or raise if its extension is unknown."""
    has_format_option = dest == "output" and hasattr(args, "formats")
    output_format = (has_format_option and args.format) or output_type.infer_format(path)
    if not output_format and path.suffix:
        raise PersidError(
            f"cannot write {path}: unknown extension {path.suffix!r}; the formats are "
            f"{', '.join(output_type.formats)}. Change the extension"
            + (", or specify --format." if has_format_option else ".")
        )
    output_format = output_format or output_type.formats[0]
    if output_format in _COMMAND_INDEPENDENT_FORMATS:
        return output_format
    return f"{args.command} {'' if dest == 'output' else f'--{dest} '}{output_format}"


def _check_output_replaceable(path: Path, recorded_format: str | None, output_format: str) -> None:
    if recorded_format == output_format:
        return
    reason = (
        f"contains a result in another format ({recorded_format})"
        if recorded_format
        else "exists and is not an unchanged result of persid"
    )
    raise PersidError(f"{path} {reason}; choose another path, or pass --overwrite to replace it")


def _get_file_version(path: Path) -> tuple[int, int] | None:
    """Return a value that changes when `path` is rewritten, or None if it is not a file."""
    return ((stat := path.stat()).st_ino, stat.st_mtime_ns) if path.is_file() else None


def _find_protection_reason(
    path: Path, inputs: list[tuple[PathArgument, Path]], is_result: bool
) -> str | None:
    """Return why `path` must not be written even with `--overwrite`, or None."""
    input_paths = [input_path for _, input_path in inputs]
    read_paths = chain(input_paths, _list_implicit_inputs(input_paths), [Path("/dev/stdin")])
    if path.exists() and any(_is_same_file(path, read_path) for read_path in read_paths):
        return "is one of the command's inputs"
    # A symbolic link may point to a model's file, or may itself be one.
    for real_path in (Path(os.path.realpath(path)), Path(os.path.realpath(path.parent), path.name)):
        if managed_directory := _identify_directory(real_path):
            return f"already contains a {managed_directory.type_name}"
        if owner_description := _find_owner(real_path):
            return f"belongs to the {owner_description}"
    if not path.is_file():
        return None
    for argument, input_path in inputs:
        managed_files = (
            _list_managed_files(input_path) if argument.metavar in DIRECTORY_METAVARS else ()
        )
        if any(_is_same_file(path, managed_file) for managed_file in managed_files):
            return "belongs to a model or a run"
    if path.suffix in (".onnx", ".pt") and _is_same_file(
        path.resolve().parent, get_weights_directory()
    ):
        return "contains pretrained weights"
    if not is_result and get_file_size(path) and detect_modality(path):
        return "is an image, a recording or a video"
    return None


def _is_same_file(first_path: Path, second_path: Path) -> bool:
    try:
        return first_path.samefile(second_path)
    except OSError, ValueError:
        return False


def _list_implicit_inputs(input_paths: list[Path]) -> Iterator[Path]:
    """Yield the manifests and Kaldi wav.scp files that a command reads along with `input_paths`."""
    directories = list(filter(is_directory, input_paths))
    parents = (path.parent for path in input_paths)
    yield from (directory / "wav.scp" for directory in {*directories, *parents})
    for directory in directories:
        yield from (path for path in directory.glob("*.*") if path.name.lower() in _MANIFEST_NAMES)


def _find_owner(path: Path) -> str | None:
    """Describe the model, run or sweep that has or may create a file at `path`."""
    for candidate_path in (path, *path.parents):
        if (
            managed_directory := _identify_directory(candidate_path.parent)
        ) and managed_directory.owns_name(candidate_path.name):
            return f"{managed_directory.type_name} in {candidate_path.parent}"
    return None


def _identify_directory(directory: Path) -> _ManagedDirectory | None:
    if "persid_format" in _read_json_keys(directory / "model.json"):
        return _ManagedDirectory("model", _MODEL_PATTERNS)
    if _read_json_keys(directory / "run.json") >= {"status", "label"}:
        from persid.experiment.run_directory import (
            LOG_DIRECTORY_NAME,
            RESULT_PATTERNS,
            WORK_DIRECTORY_NAMES,
        )

        return _ManagedDirectory(
            "run", (*_RUN_PATTERNS, *RESULT_PATTERNS, *WORK_DIRECTORY_NAMES, LOG_DIRECTORY_NAME)
        )
    if "jobs" in _read_json_keys(directory / "sweep.json"):
        return _ManagedDirectory("sweep", _SWEEP_PATTERNS)
    return None


def _read_json_keys(path: Path) -> set[str]:
    with suppress(PersidError):
        return set(read_json(path)) if path.is_file() else set()
    return set()


def _list_managed_files(directory: Path) -> Iterator[Path]:
    """Yield the model, run or sweep files in `directory`, so that hard links to them are found."""
    if directory.name == "model.json":
        directory = directory.parent
    if managed_directory := _identify_directory(directory):
        for path in directory.iterdir():
            if managed_directory.owns_name(path.name):
                yield from (path, *path.rglob("*"))
            elif not path.is_symlink():
                yield from _list_managed_files(path)
    elif "persid_format" in _read_json_keys(directory / "model" / "model.json"):
        yield from _list_managed_files(directory / "model")
