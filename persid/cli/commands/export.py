"""The `export` command, which writes a neural encoder as an ONNX file."""

from argparse import Namespace

from persid.cli import arguments
from persid.cli.arguments import Subparsers, add_command
from persid.cli.path_arguments import OutputFile


def register_commands(subparsers: Subparsers) -> None:
    """Declare `export`."""
    parser = add_command(
        subparsers,
        "export",
        run_export,
        "write a model's neural encoder as an ONNX file, without its people",
        arguments.MODEL,
        arguments.ONLY,
    )
    parser.add_argument(
        "-o",
        "--output",
        type=OutputFile("onnx"),
        metavar="FILE",
        required=True,
        help="the .onnx file to write; its metadata describes the input",
    )
    parser.add_argument(
        "--float32",
        action="store_true",
        help="export a pretrained encoder without 8-bit quantization, for any ONNX runtime",
    )


def run_export(args: Namespace) -> int:
    """Run `persid export` and return its exit status."""
    from persid.cli.model_loading import load_command_model

    load_command_model(args, print_notes=False).export(
        args.output, only=args.only, float32=args.float32
    )
    return 0
