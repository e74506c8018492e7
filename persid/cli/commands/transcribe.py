"""The `transcribe` command, which recognizes words and attributes them to speakers."""

from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from persid.cli import arguments
from persid.cli.arguments import Subparsers, add_command, add_output_arguments
from persid.cli.commands.diarize import SPEAKERS
from persid.cli.output import format_json_list, open_output, print_messages, write_lines
from persid.cli.path_arguments import OutputDirectory
from persid.core.errors import PersidError, UnreadableFileError

if TYPE_CHECKING:
    from persid.formats.transcripts import Transcript


def register_commands(subparsers: Subparsers) -> None:
    """Declare `transcribe`."""
    parser = add_command(
        subparsers,
        "transcribe",
        run_transcribe,
        "transcribe audio or video files, with the speaker of each word",
        arguments.OPTIONAL_MODEL,
        arguments.CLOSED_SET,
        arguments.STRANGER_RATE,
        SPEAKERS,
    )
    parser.add_argument(
        "files", metavar="FILE", nargs="+", help="a recording; - reads standard input"
    )
    parser.add_argument(
        "--asr",
        metavar="NAME",
        help="a Whisper model on the Hugging Face hub, or its directory; by default "
        "openai/whisper-small",
    )
    parser.add_argument(
        "--language", metavar="CODE", help="the language, such as en; by default it is detected"
    )
    add_output_arguments(parser, ["txt", "md", "vtt", "srt", "json"])
    parser.add_argument(
        "--output-directory",
        metavar="DIR",
        type=OutputDirectory(),
        help="write one file for each recording into this directory, named after the recording",
    )


def run_transcribe(args: Namespace) -> int:
    """Run `persid transcribe` and return its exit status, which is 2 if a file is unreadable."""
    from persid.cli.model_loading import load_command_model
    from persid.cli.overwrite_check import protect_outputs
    from persid.inference.api import transcribe

    args.format = args.format or "txt"
    _validate_arguments(args)
    file_arguments = _create_file_arguments(args) if args.output_directory else []
    model = load_command_model(args, print_notes=args.model is not None)
    options = {"asr": args.asr, "language": args.language, "speakers": args.speakers}
    if args.model is None:
        transcribe_file = partial(transcribe, log=model.log, **options)
    else:
        transcribe_file = partial(model.transcribe, closed_set=args.closed_set, **options)

    errors: list[UnreadableFileError] = []
    if not args.output_directory:
        transcripts = _transcribe_files(args.files, transcribe_file, errors)
        _write_transcripts(transcripts, args.format, args.output)
    for path, output_args in zip(args.files, file_arguments, strict=False):
        with protect_outputs(output_args):
            transcripts = _transcribe_files([path], transcribe_file, errors)
            _write_transcripts(transcripts, args.format, output_args.output)
    return 2 if errors else 0


def _validate_arguments(args: Namespace) -> None:
    if args.model is None and (args.closed_set or args.stranger_rate is not None):
        raise PersidError("--closed-set and --stranger-rate require --model")
    if args.output and args.output_directory:
        raise PersidError("specify either -o or --output-directory, not both")
    if len(args.files) > 1 and args.format in ("vtt", "srt") and not args.output_directory:
        raise PersidError(
            f"a {args.format} file can contain only one recording; specify --output-directory"
        )


def _create_file_arguments(args: Namespace) -> list[Namespace]:
    """Return `args` with the `output` of each file in `--output-directory`, which is checked."""
    from persid.cli.overwrite_check import check_outputs

    names = [f"{Path(path).stem}.{args.format}" for path in args.files]
    [(name, occurrence_count)] = Counter(name.casefold() for name in names).most_common(1)
    if occurrence_count > 1:
        raise PersidError(
            f"{occurrence_count} recordings would be written to {name}; rename one of them"
        )
    file_arguments = [
        Namespace(**vars(args) | {"output": args.output_directory / name}) for name in names
    ]
    for output_args in file_arguments:
        check_outputs(output_args)
    return file_arguments


def _transcribe_files(
    paths: list[str],
    transcribe_file: Callable[[str], Transcript],
    errors: list[UnreadableFileError],
) -> Iterator[Transcript]:
    """Yield the transcript of each readable file. Report the others, and add them to `errors`."""
    for path in paths:
        try:
            transcript = transcribe_file(path)
        except UnreadableFileError as error:
            print_messages("error", [error])
            errors.append(error)
            continue
        if not transcript.segments:
            print_messages("note", [f"{path}: no speech found"])
        yield transcript


def _write_transcripts(transcripts: Iterator[Transcript], format: str, path: Path | None) -> None:
    """Write `transcripts` as they arrive. If there are none, an existing `path` is kept."""
    if (first_transcript := next(transcripts, None)) is None:
        return
    if format == "json":
        write_lines(format_json_list(chain([first_transcript], transcripts)), path)
        return
    with open_output(path) as file:
        file.write(first_transcript.text(format))
        for transcript in transcripts:
            file.write(f"\n{transcript.text(format)}")
