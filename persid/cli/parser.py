"""The top-level argument parser. It imports no heavy library, so that help is fast."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from persid.cli.commands import (
    cache,
    cluster,
    compare,
    diarize,
    embed,
    evaluate,
    export,
    gallery,
    identify,
    info,
    report,
    search,
    serve,
    transcribe,
    weights,
)
from persid.cli.path_arguments import OutputFile, find_path_arguments

# In the order of `persid --help`.
_COMMAND_MODULES = (
    identify,
    gallery,
    info,
    compare,
    search,
    embed,
    cluster,
    diarize,
    transcribe,
    serve,
    evaluate,
    export,
    report,
    cache,
    weights,
)


def build_parser() -> ArgumentParser:
    """Return the parser of `persid`. Its default `command_parsers` maps names to subparsers."""
    parser = ArgumentParser(
        prog="persid",
        description="Identify people by face, by voice or by both.",
        epilog="`persid COMMAND --help` describes a command. Exit status: 0 for success, 1 for a "
        "rejected claim or two different people, 2 for an error.",
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND")
    # Hydra parses the arguments of `train`, so this entry only appears in the help.
    summary = "train and test a model; `persid train --help` lists the settings"
    subparsers.add_parser("train", help=summary, description=summary)
    for module in _COMMAND_MODULES:
        module.register_commands(subparsers)
    for command_parser in subparsers.choices.values():
        path_arguments = find_path_arguments(command_parser)
        command_parser.set_defaults(path_arguments=path_arguments)
        if any(isinstance(argument.output_type, OutputFile) for argument in path_arguments):
            command_parser.add_argument(
                "--overwrite",
                action="store_true",
                help="replace an output file even if it is not an unchanged earlier result",
            )
    parser.set_defaults(command_parsers=subparsers.choices)
    return parser


def parse_arguments(argv: Sequence[str]) -> Namespace:
    """Parse `argv`. The result's `command` is None for `--version`."""
    parser = build_parser()
    if argv and (command_parser := parser.get_default("command_parsers").get(argv[0])):
        # Options may appear between paths, which argparse does not support through subparsers.
        args: Namespace = command_parser.parse_intermixed_args(argv[1:], Namespace(command=argv[0]))
        if hasattr(args, "formats") and args.format is None and args.output:
            args.format = OutputFile(*args.formats).infer_format(args.output)
        return args
    args = parser.parse_args(argv)
    if not args.version:
        parser.print_help()
        parser.exit(2)
    return args
