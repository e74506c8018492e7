"""The `weights` command, which lists and downloads the pretrained networks."""

from argparse import Namespace

from persid.cli.arguments import Subparsers, add_command, add_output_arguments
from persid.cli.output import format_json, format_table, write_lines


def register_commands(subparsers: Subparsers) -> None:
    """Declare `weights`."""
    parser = add_command(
        subparsers,
        "weights",
        run_weights,
        "list the pretrained networks, or download them in advance",
    )
    parser.add_argument(
        "action",
        nargs="?",
        choices=["list", "download"],
        default="list",
        help="`list` (the default), or `download` the missing files",
    )
    add_output_arguments(parser, ["table", "json"])


def run_weights(args: Namespace) -> int:
    """Run `persid weights` and return its exit status."""
    from persid.onnx_models.weights import get_weights_directory, weights

    networks = weights(download=args.action == "download")
    if args.format == "json":
        write_lines([format_json(networks, indent=1)], args.output)
        return 0
    rows = [
        (
            *(network[key] for key in ("name", "job", "licence")),
            f"{network['size'] / 1e6:.1f} MB",
            "yes" if network["present"] else "no",
            network["url"],
        )
        for network in networks
    ]
    lines = format_table(("network", "task", "license", "size", "present", "url"), rows)
    write_lines([*lines, f"directory: {get_weights_directory()}"], args.output)
    return 0
