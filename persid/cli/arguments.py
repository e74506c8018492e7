"""Helpers that declare a command, and the arguments that several commands share."""

from argparse import ArgumentParser, Namespace, _SubParsersAction
from collections.abc import Callable, Sequence
from typing import Any

from persid.cli.path_arguments import OutputFile

type Subparsers = _SubParsersAction[ArgumentParser]


class Argument:
    """A reusable argument declaration, with the parameters of `ArgumentParser.add_argument`."""

    def __init__(self, name: str, **options: Any) -> None:
        self.name = name
        self.options = options


MODEL = Argument("model", metavar="MODEL", help="a directory created by persid new or persid train")
OPTIONAL_MODEL = Argument(
    "--model", metavar="MODEL", help="a saved model; by default the pretrained encoders"
)
NAME = Argument("name", metavar="NAME", help="the person's name")
PATHS = Argument(
    "paths",
    metavar="PATH",
    nargs="+",
    help="an image, a recording, a video or a directory; - reads a file from standard input",
)
DATA = Argument(
    "data", metavar="DIR", help="labeled files in a training layout, or a manifest file"
)
ONLY = Argument("--only", choices=["face", "voice"], help="use only this modality")
TOGETHER = Argument("--together", action="store_true", help="treat all the files as one sample")
CLOSED_SET = Argument(
    "--closed-set",
    action="store_true",
    help="assume that all people are enrolled, and return the top candidate without a threshold",
)
STRANGER_RATE = Argument(
    "--stranger-rate",
    metavar="R",
    type=float,
    help="the target false positive identification rate, such as 0.05; by default the model's",
)
CLAIM_RATE = Argument(
    "--claim-rate",
    metavar="R",
    type=float,
    help="the target false accept rate of verification; by default the model's",
)
NO_DETECT = Argument(
    "--no-detect",
    dest="detect",
    action="store_const",
    const=False,
    help="skip face detection, and treat each whole image as a face crop",
)
DEVICE = Argument(
    "--device", default="cpu", help="where the encoders run: cpu (the default), cuda or cuda:N"
)
NO_MEDIA = Argument(
    "--no-media",
    dest="media",
    action="store_false",
    help="omit faces and audio from the report, so that it can be shared",
)
PLUGIN = Argument(
    "--plugin",
    metavar="FILE",
    action="append",
    default=[],
    help="import this Python file, which defines a custom model type",
)


def add_command(
    subparsers: Subparsers,
    name: str,
    run_command: Callable[[Namespace], int],
    summary: str,
    *arguments: Argument,
) -> ArgumentParser:
    """Declare the command `name` with the shared `arguments`, and return its parser.

    `run_command` takes the parsed arguments and returns the exit status. A command that loads a
    model also gets `--plugin`.
    """
    description = f"{summary[0].upper()}{summary[1:]}."
    parser = subparsers.add_parser(name, help=summary, description=description)
    parser.set_defaults(run_command=run_command)
    loads_model = MODEL in arguments or OPTIONAL_MODEL in arguments
    for argument in (*arguments, PLUGIN) if loads_model else arguments:
        parser.add_argument(argument.name, **argument.options)
    return parser


def add_output_arguments(
    parser: ArgumentParser,
    formats: Sequence[str],
    output_help: str = "write the result to this file instead of standard output",
    extra_extensions: Sequence[str] = (),
) -> None:
    """Add `--format` and `-o` to `parser`. The first of `formats` is the default.

    `extra_extensions` are extensions of `-o` that the command handles without `--format`.
    """
    parser.add_argument(
        "--format",
        choices=formats,
        help=f"the output format; by default the extension of -o, or else {formats[0]}",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        type=OutputFile(*formats, *extra_extensions),
        help=output_help,
    )
    parser.set_defaults(formats=formats)
