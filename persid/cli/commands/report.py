"""The `persid report` command."""

from argparse import ArgumentTypeError, Namespace
from pathlib import Path

from persid.cli.arguments import Subparsers, add_command, add_output_arguments
from persid.cli.output import generate_output_path, open_output
from persid.core.console import print_status


def register_commands(subparsers: Subparsers) -> None:
    """Declare `report`."""
    parser = add_command(
        subparsers, "report", run_report, "compare runs or sweeps in a page, a table or a figure"
    )
    parser.add_argument(
        "directories",
        metavar="DIR",
        nargs="+",
        type=Path,
        help="the directory of a run, a sweep or an evaluation",
    )
    add_output_arguments(
        parser,
        ["html", "csv", "md", "tex", "svg"],
        "write the page to this file, its table to FILE.csv, FILE.md or FILE.tex, or the "
        "overlaid DET curves to FILE.svg",
    )
    table_options = parser.add_argument_group("tables")
    table_options.add_argument(
        "--columns",
        metavar="NAMES",
        type=_parse_columns,
        default=[],
        help="the comma-separated metrics to show, such as eer,min_dcf; "
        "also seeds, p_accuracy and p_eer",
    )
    table_options.add_argument(
        "--uncertainty",
        choices=["ci", "std", "none"],
        help="show each mean with its 95%% interval, its standard deviation or neither; "
        "by default ci, or std in a LaTeX table whose rows all have several seeds",
    )
    table_options.add_argument(
        "--label",
        dest="labels",
        metavar="OLD=NEW",
        type=_parse_label,
        action="append",
        default=[],
        help="show NEW in place of a run name, setting or value in the row names; repeatable",
    )


def run_report(args: Namespace) -> int:
    """Run `persid report` and return its exit status."""
    from persid.report.comparison_page import compare_runs

    def write_comparison(path: Path | None, output_format: str) -> None:
        text = compare_runs(
            args.directories,
            format=output_format,
            columns=args.columns,
            uncertainty=args.uncertainty,
            labels=dict(args.labels),
        )
        with open_output(path) as file:
            file.write(text)

    page_path = args.output
    if page_path is None or str(page_path) == "-":
        write_comparison(None, args.format or "md")
        if page_path or args.format:
            return 0
        page_path = generate_output_path("report", ".html")
    write_comparison(page_path, args.format or "html")
    print_status(f"Report: {page_path}")
    return 0


def _parse_columns(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _parse_label(text: str) -> tuple[str, str]:
    old_label, separator, new_label = text.partition("=")
    if not separator:
        raise ArgumentTypeError(f"expected OLD=NEW, got {text!r}")
    return old_label, new_label
