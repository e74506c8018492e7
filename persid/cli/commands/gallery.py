"""The commands that create, list and edit a model's gallery."""

from argparse import Namespace
from dataclasses import astuple, fields
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from persid.cli import arguments
from persid.cli.arguments import Argument, Subparsers, add_command, add_output_arguments
from persid.cli.commands.identify import format_box, format_time_span
from persid.cli.output import (
    escape_unprintable,
    format_json_list,
    format_score,
    format_table,
    print_messages,
    write_lines,
)
from persid.cli.path_arguments import OutputDirectory
from persid.core.console import print_status
from persid.core.csv_io import format_csv_row
from persid.core.errors import UnreadableFileError

if TYPE_CHECKING:
    from persid.inference.galleries import EnrolledSample
    from persid.inference.model import Model

_FORCE_ARGUMENT = Argument(
    "--force",
    action="store_true",
    help="enroll samples that the model identifies as another person, such as a twin",
)
_VIDEO_VOICE_ARGUMENT = Argument(
    "--video-voice",
    action="store_true",
    help="enroll all the audio of each video; by default only a speaker who matches the person's "
    "other recordings is enrolled",
)


class _ErrorReporter:
    """Prints the error of each unreadable file, and sets the exit status accordingly."""

    exit_status = 0

    def __call__(self, error: UnreadableFileError) -> None:
        self.exit_status = 2
        print_messages("error", [error])


def register_commands(subparsers: Subparsers) -> None:
    """Declare `new`, `enroll`, `samples`, `remove`, `rename` and `merge`."""
    summary = "create a model from the pretrained encoders, without training"
    parser = add_command(
        subparsers,
        "new",
        run_new,
        summary,
        arguments.NO_DETECT,
        _FORCE_ARGUMENT,
        _VIDEO_VOICE_ARGUMENT,
    )
    parser.add_argument(
        "model",
        metavar="MODEL",
        type=OutputDirectory(),
        help="a new directory to save the model in",
    )
    parser.add_argument(
        "people",
        metavar="DIR",
        nargs="?",
        help="the people to enroll: a subdirectory for each, files named after them, or a manifest",
    )

    summary = "add a person, or more samples of one"
    shared_arguments = arguments.MODEL, arguments.NAME, arguments.PATHS, arguments.NO_DETECT
    parser = add_command(
        subparsers,
        "enroll",
        run_enroll,
        summary,
        *shared_arguments,
        _FORCE_ARGUMENT,
        _VIDEO_VOICE_ARGUMENT,
    )
    parser.add_argument(
        "--confirm",
        action="store_true",
        help="use samples that are outliers for the person, such as photos from another "
        "decade; it also clears the suspect flag of samples that are enrolled already",
    )
    parser.add_argument(
        "--face",
        metavar="N",
        type=int,
        help="enroll the Nth face that predict lists for the photo, counting from 1",
    )
    parser.add_argument(
        "--speaker",
        metavar="LABEL",
        help="use only this speaker's turns of the recording, such as unknown-2 from caption",
    )
    parser.add_argument(
        "--speakers", metavar="N", type=int, help="the --speakers that caption or diarize was given"
    )

    summary = "list the enrolled samples, and show which are suspect"
    parser = add_command(subparsers, "samples", run_samples, summary, arguments.MODEL)
    parser.add_argument("name", metavar="NAME", nargs="?", help="list only this person's samples")
    add_output_arguments(parser, ["table", "csv", "json"])

    summary = "remove a person, or some of their samples"
    parser = add_command(subparsers, "remove", run_remove, summary, arguments.MODEL, arguments.NAME)
    parser.add_argument(
        "--sample",
        metavar="ID",
        action="append",
        help="remove only the sample with this ID, which persid samples lists; may be repeated",
    )

    parser = add_command(subparsers, "rename", run_rename, "rename a person", arguments.MODEL)
    parser.add_argument("old_name", metavar="OLD", help="the person's current name")
    parser.add_argument("new_name", metavar="NEW", help="the new name, which must be unused")

    summary = "merge two names of one person"
    parser = add_command(subparsers, "merge", run_merge, summary, arguments.MODEL)
    parser.add_argument("name", metavar="NAME", help="the name to keep")
    parser.add_argument(
        "other_name", metavar="OTHER", help="the name whose samples are reassigned to NAME"
    )


def run_new(args: Namespace) -> int:
    """Run `persid new` and return its exit status."""
    from persid.cli.model_loading import ConsoleLog
    from persid.inference.api import new

    error_reporter = _ErrorReporter()
    model = new(
        args.model,
        args.people,
        detect=args.detect,
        on_error=error_reporter,
        log=ConsoleLog(),
        force=args.force,
        video_voice=args.video_voice,
    )
    _print_outcome(f"Created {args.model}", model)
    return error_reporter.exit_status


def run_enroll(args: Namespace) -> int:
    """Run `persid enroll` and return its exit status."""
    model, error_reporter = _load_model(args), _ErrorReporter()
    model.enroll(
        args.name,
        *args.paths,
        detect=args.detect,
        on_error=error_reporter,
        speaker=args.speaker,
        speakers=args.speakers,
        face=args.face,
        force=args.force,
        confirm=args.confirm,
        video_voice=args.video_voice,
    ).save()
    _print_outcome(f"Enrolled {args.name}", model)
    return error_reporter.exit_status


def run_samples(args: Namespace) -> int:
    """Run `persid samples` and return its exit status."""
    from persid.inference.galleries import EnrolledSample

    samples = _load_model(args).samples(args.name)
    if args.format == "json":
        lines = format_json_list(samples)
    elif args.format == "csv":
        rows = (
            [_format_csv_cell(field_value) for field_value in astuple(sample)] for sample in samples
        )
        columns = [dataclass_field.name for dataclass_field in fields(EnrolledSample)]
        lines = chain([format_csv_row(columns)], map(format_csv_row, rows))
    else:
        header = ("id", "person", "modality", "similarity", "suspect", "file", "location")
        lines = format_table(header, map(_format_sample_row, samples))
    write_lines(lines, args.output)
    return 0


def run_remove(args: Namespace) -> int:
    """Run `persid remove` and return its exit status."""
    from persid.store.model_directory import delete_stale_files, find_model_directory

    model = _load_model(args)
    # An interrupted removal may have left stale template files of a name that is removed.
    delete_stale_files(find_model_directory(args.model))
    directory = model.remove(args.name, sample=args.sample).save()
    if args.sample:
        _print_outcome(f"Removed {', '.join(args.sample)} from the samples of {args.name}", model)
    else:
        _print_outcome(f"Removed {args.name} and their templates", model)
    _print_run_note(directory, "the removed data")
    return 0


def run_rename(args: Namespace) -> int:
    """Run `persid rename` and return its exit status."""
    model = _load_model(args).rename(args.old_name, args.new_name)
    directory = model.save()
    _print_outcome(f"Renamed {args.old_name} to {args.new_name}", model)
    _print_run_note(directory, "the old name")
    return 0


def run_merge(args: Namespace) -> int:
    """Run `persid merge` and return its exit status."""
    model = _load_model(args).merge(args.name, args.other_name)
    directory = model.save()
    _print_outcome(f"Merged {args.other_name} into {args.name}", model)
    _print_run_note(directory, "the old name")
    return 0


def _load_model(args: Namespace) -> Model:
    from persid.cli.model_loading import load_command_model

    return load_command_model(args, print_notes=False)


def _print_outcome(action_text: str, model: Model) -> None:
    print_status(f"{escape_unprintable(action_text)}. People in the model: {len(model.people)}.")


def _print_run_note(model_directory: Path, subject_text: str) -> None:
    """Print a note that the files of the run that trained `model_directory` are not edited."""
    if (model_directory.parent / "run.json").exists():
        note = (
            f"{subject_text} may still appear in the run's report, scores and TensorBoard files in "
            f"{model_directory.parent}, and in the cache (`persid cache clear`)"
        )
        print_messages("note", [note])


def _format_csv_cell(value: object) -> object:
    return " ".join(map(str, value)) if isinstance(value, tuple) else value


def _format_sample_row(sample: EnrolledSample) -> tuple[str, ...]:
    location = ""
    if sample.box:
        location = format_box(sample.box)
    elif sample.start is not None and sample.end is not None:
        location = format_time_span(sample.start, sample.end)
    return (
        sample.id,
        sample.person,
        sample.modality,
        format_score(sample.similarity),
        "suspect" if sample.suspect else "",
        sample.file or "",
        location,
    )
